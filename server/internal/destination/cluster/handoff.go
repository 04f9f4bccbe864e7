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

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

const forwarderName = "forwarder"

// forwarder is the account that callers' requests go under. Only handOff uses it.
func forwarder() component.Component {
	return component.Component{Name: forwarderName, Rules: []rbacv1.PolicyRule{
		component.Rule("impersonate", "", "users groups serviceaccounts"),
		// UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
		component.Rule("impersonate", authenticationv1.GroupName, "*"),
	}}
}

// sender sends callers' requests to the cluster.
type sender struct {
	*connections
}

// handOff is the one way from a caller to the cluster, and writes their identity. It runs last,
// after hop-by-hop headers have been dropped, for upgrades too.
func (s *sender) handOff(v *access.Verdict, out *http.Request) (*http.Response, error) {
	if !relay.Checked(v, out) || v.Waits() || v.Request.Target.UpstreamCluster() != s.Config.Name {
		return nil, relay.ErrUnchecked
	}
	upstream, as := s.upstream.Get(), &v.RunAs
	via := upstream.gatewayCredential
	switch {
	case as.Component != "":
		// The verdict has covered this already; it is the last hop's check.
		if !v.Effects.Has(effect.Discovery) && !s.Member(as.Component).Allows(v.Request.Action.Attributes()) {
			return nil, call.Forbidden("the request is outside the rules of the component %q", as.Component)
		}
		via = upstream.accounts[as.Component].pools
	case !usesGatewayCredential(as.Caller):
		via = upstream.anonymous
		if token := as.Caller.Credential.Secret; token != nil {
			via = upstream.passthrough
			out.Header["Authorization"] = []string{"Bearer " + token()}
		}
	case upstream.frontProxy != nil:
		proof, err := s.checkFrontProxy(out.Context(), upstream)
		if err != nil {
			return nil, err
		}
		out = out.WithContext(s.endpoints.Among(out.Context(), proof.proved))
		proof.aliases.drop(out.Header)
		remoteHeaders().write(out.Header, as.User, as.User.Groups, as.Caller.Impersonator)
	default:
		upstream.accounts[forwarderName].presentToken(out.Header)
		impersonationHeaders().write(out.Header, as.User, groupsToImpersonate(as.User), as.Caller.Impersonator)
	}
	return s.send(via, v, out)
}

// usesGatewayCredential reports whether a caller's requests carry the gateway's credential. A
// cluster's own token loses nothing by going as it is, and without a credential the
// cluster's own --anonymous-auth still decides.
func usesGatewayCredential(caller *identity.Caller) bool {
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
