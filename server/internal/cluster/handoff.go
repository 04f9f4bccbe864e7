package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/relay"
)

// forwarder is the account that callers' requests go under. Only handOff uses it.
func forwarder() component.Component {
	return component.Component{Name: "forwarder", Rules: []rbacv1.PolicyRule{
		component.Rule("impersonate", "", "users groups serviceaccounts"),
		// UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
		component.Rule("impersonate", authenticationv1.GroupName, "*"),
	}}
}

// handOff is the one way from a caller to the cluster. It is the proxy's transport,
// so it runs after hop-by-hop headers have been dropped, for upgrades too.
func (c *Cluster) handOff(out *http.Request) (*http.Response, error) {
	in := call.From(out.Context())
	if !relay.Checked(in, out) {
		return nil, relay.ErrUnchecked
	}
	upstream, u := c.upstream.Get(), in.Caller.User
	if len(in.Caller.Grants) > 0 {
		u = c.authorizer.UserFor(in.Caller, new(in.Question().AttributesRecord))
	}
	via := upstream.vouched
	switch {
	case in.Component != "":
		// Decide has asked already; this is the last hop's check.
		if asked := in.Question().AttributesRecord; !authz.IsDiscovery(&asked) && !c.Member(in.Component).Allows(&asked) {
			return nil, in.Forbid(&asked, authz.Refused("it is outside the component's rules"))
		}
		via = upstream.accounts[in.Component].pools
	case !vouchedFor(in.Caller):
		via = upstream.anonymous
		if token := in.Caller.Credential.Secret; token != nil {
			via = upstream.bare
			out.Header["Authorization"] = []string{"Bearer " + token()}
		}
	case upstream.frontProxy != nil:
		proof, err := c.checkFrontProxy(out.Context(), upstream)
		if err != nil {
			return nil, err
		}
		out = out.WithContext(c.endpoints.Among(out.Context(), proof.proved))
		proof.aliases.drop(out.Header)
		remoteHeaders().write(out.Header, u, u.Groups, in.Caller.Impersonator)
	default:
		impersonationHeaders().write(out.Header, u, groupsToImpersonate(u), in.Caller.Impersonator)
	}
	switch {
	case needsOwnConnection(out, in):
		return c.send(via.upgrades, out, in)
	case in.LongRunning():
		return c.send(via.streams, out, in)
	}
	return c.send(via.short, out, in)
}

// vouchedFor reports whether a caller's requests carry the gateway's credential. A
// cluster's own token loses nothing by going as it is, and without a credential the
// cluster's own --anonymous-auth still decides.
func vouchedFor(caller *identity.Caller) bool {
	kind := caller.Credential.Kind
	return caller.Impersonator != nil || kind != identity.Anonymous && kind != identity.ClusterToken
}

// identityHeaders names the headers of one kind of hand-off.
type identityHeaders struct{ user, uid, group, extraPrefix string }

func impersonationHeaders() identityHeaders {
	return identityHeaders{
		authenticationv1.ImpersonateUserHeader, authenticationv1.ImpersonateUIDHeader,
		authenticationv1.ImpersonateGroupHeader, authenticationv1.ImpersonateUserExtraHeaderPrefix,
	}
}

func remoteHeaders() identityHeaders {
	return identityHeaders{"X-Remote-User", "X-Remote-Uid", "X-Remote-Group", "X-Remote-Extra-"}
}

// write does not use client-go's wrappers, which defer to headers that are already there.
func (h identityHeaders) write(header http.Header, u *user.DefaultInfo, groups []string, impersonator *user.DefaultInfo) {
	header[h.user] = []string{u.Name}
	if u.UID != "" {
		header[h.uid] = []string{u.UID}
	}
	if len(groups) > 0 {
		header[h.group] = groups
	}
	for key, values := range u.Extra {
		header[h.extraPrefix+escapeKey(key)] = values
	}
	if impersonator != nil {
		header[h.extraPrefix+escapeKey(identity.OriginalUserExtra)] = []string{impersonator.Name}
	}
}

// escapeKey makes an extra's key part of a header's name. The API server lower-cases
// that before it decodes it, so capitals are encoded too.
func escapeKey(key string) string {
	var escaped strings.Builder
	for _, b := range []byte(key) {
		if b == '%' || 'A' <= b && b <= 'Z' || !httpguts.IsTokenRune(rune(b)) {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

// groupsToImpersonate leaves out the groups that the API server adds itself; each
// would cost it an authorization check, and need a grant.
func groupsToImpersonate(u *user.DefaultInfo) []string {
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
