package authz

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// checkAgentLimits keeps an agent to reading, and to the writes that its owner approves. Like scopes, these limits belong
// to the credential, so they hold under --as too.
func (a *Authorizer) checkAgentLimits(caller *identity.Caller, request *authorizer.AttributesRecord) (_ Decision, refused bool) {
	if caller.Credential.Agent == "" {
		return Decision{}, false
	}
	effects, now := effect.Of(request), &caller.Circumstances
	reads := effects.Has(effect.Reads|effect.Review) && !effects.Has(effect.Connects) ||
		!request.ResourceRequest && (request.Verb == "get" || request.Verb == "head")
	var why string
	switch {
	case request.Verb == "impersonate":
		return Decision{}, false
	case effects.Has(effect.Proxies | effect.ReachesKubelet):
		why = "an agent cannot use a proxy, since the gateway cannot tell what a request through one does or shows"
	case !request.ResourceRequest && effects.Has(effect.YieldsCredential),
		request.APIGroup == v1.GroupName && request.Resource == "recordings":
		why = "an agent cannot read recordings, or a server's logs and debugging pages, since those can show any secret"
	case reads, a.Cluster == routes.OwnAPIName && isTokenItself(&caller.Credential, request):
		return Decision{}, false
	case a.Cluster == routes.OwnAPIName:
		why = "an agent can only read the gateway's own API and its services: it cannot approve, issue credentials or open the console"
	case effects.Has(effect.IssuesCredential), request.APIGroup == certificatesv1.GroupName:
		why = "an agent cannot get itself another credential"
	case now.Approved != nil && now.Approved.Owner:
		return Decision{}, false
	case now.Awaited != nil:
		now.Awaited.Owner = true
		return Decision{}, false
	default:
		return Decision{cause: byAgent, remedy: byApproval, why: "an agent's write needs its owner's approval"}, true
	}
	return Decision{cause: byAgent, why: why}, true
}
