package cluster

import (
	"errors"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
)

var errUnchecked = errors.New("a request reached the hand-off without a checked identity")

// handOff is the one way from a caller to the cluster. It is the proxy's transport,
// so it runs after hop-by-hop headers have been dropped, for upgrades too.
func (c *Cluster) handOff(out *http.Request) (*http.Response, error) {
	in := call.From(out.Context())
	if in == nil || in.Caller == nil || !in.Decision.Allowed || in.Caller.User.Name == "" ||
		sanitize.AsksToImpersonate(out.Header) || len(out.Header["Authorization"]) > 0 {
		return nil, errUnchecked
	}
	upstream := c.upstream.Get()
	via := upstream.bare
	if vouchedFor(in.Caller) {
		via = upstream.vouched
		impersonate(out.Header, in.Caller.User)
	}
	switch {
	case in.Upgrade != "":
		return via.upgrades.RoundTrip(out)
	case in.LongRunning():
		return via.streams.RoundTrip(out)
	}
	return via.short.RoundTrip(out)
}

// vouchedFor reports whether a caller's requests carry the gateway's credential.
// Anonymous ones do not, so the cluster's own --anonymous-auth still decides.
func vouchedFor(caller *identity.Caller) bool {
	return caller.Credential.Kind != identity.Anonymous
}

// impersonate writes the headers itself, because client-go's wrapper defers to any
// that are already there.
func impersonate(header http.Header, u *user.DefaultInfo) {
	header[authenticationv1.ImpersonateUserHeader] = []string{u.Name}
	if u.UID != "" {
		header[authenticationv1.ImpersonateUIDHeader] = []string{u.UID}
	}
	if groups := groupsToSend(u); len(groups) > 0 {
		header[authenticationv1.ImpersonateGroupHeader] = groups
	}
}

// groupsToSend leaves out the groups that the API server adds itself; each would
// cost it an authorization check, and need a grant.
func groupsToSend(u *user.DefaultInfo) []string {
	implied := user.AllAuthenticated
	if u.Name == user.Anonymous {
		implied = user.AllUnauthenticated
	} else if slices.Contains(u.Groups, user.AllUnauthenticated) {
		return u.Groups
	}
	groups := slices.DeleteFunc(slices.Clone(u.Groups), func(group string) bool { return group == implied })
	if namespace, _, err := serviceaccount.SplitUsername(u.Name); err == nil {
		// A service account gets its usual groups exactly when none is sent.
		if slices.Equal(groups, serviceaccount.MakeGroupNames(namespace)) {
			return nil
		}
		if len(groups) == 0 {
			return u.Groups
		}
	}
	return groups
}
