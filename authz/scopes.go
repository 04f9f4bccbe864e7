package authz

import (
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// checkTokenLimits checks a request against a token's clusters and scopes. They belong to the credential, so
// they apply under --as too.
func (a *Authorizer) checkTokenLimits(credential *identity.Credential, request *authorizer.AttributesRecord) (Decision, bool) {
	own, effects := a.Cluster == routes.OwnAPIName, effect.Of(request)
	if own && (effects.Has(effect.Discovery|effect.AsksWhoAmI) || isTokenItself(credential, request) || verifiesPasskey(request)) {
		return Decision{}, false
	}
	if len(credential.Clusters) > 0 && (own || !a.TokenOpens(credential)) {
		refusal := LimitedToClusters(credential)
		if !own && slices.Contains(credential.Clusters, a.Cluster) {
			refusal.why = fmt.Sprintf(
				"; %q is not known to be the cluster that had this name when the token was issued, so ask for a new token", a.Cluster)
		}
		return refusal, true
	}
	scopes := credential.Scopes
	if len(scopes) == 0 || effects.Has(effect.Discovery) ||
		effects.Has(effect.AsksWhoAmI) && scopes.Has(scope.Info) ||
		effects.Has(effect.AsksCanI) && scopes.Has(scope.CheckAccess) ||
		effects.Has(effect.ReadsNamespaces) && scopes.Has(scope.ListProjects) {
		return Decision{}, false
	}
	refusal := Decision{cause: byScopes, credential: credential}
	for _, s := range scopes {
		if !s.Covers(request.Namespace) {
			continue
		}
		rules, _ := a.Policy.ClusterRole(s.Role)
		if rule := firstAllowing(rules, request); rule != nil {
			if s.Escalating || !effects.Has(effect.YieldsCredential) {
				return Decision{}, false
			}
			refusal.rule = rule
		}
	}
	return refusal, true
}

// TokenOpens reports whether a credential counts in this cluster at all.
func (a *Authorizer) TokenOpens(credential *identity.Credential) bool {
	return len(credential.Clusters) == 0 ||
		slices.ContainsFunc(credential.Clusters, func(name string) bool { return a.Clusters.Opens(credential.ClusterPin(name), a.Cluster) })
}

// IsDiscovery reports the paths that say what an API has, and whether it is up.
func IsDiscovery(request *authorizer.AttributesRecord) bool {
	return effect.Of(request).Has(effect.Discovery)
}

func isTokenItself(credential *identity.Credential, r *authorizer.AttributesRecord) bool {
	return (r.Verb == "get" || r.Verb == "delete") && r.APIGroup == v1.GroupName &&
		r.Resource == "accesstokens" && r.Name == credential.Name
}

// verifiesPasskey is true of the way into the console, and of a touch there. Neither widens anything: a console's session
// has the limits of the token that asked, and a verified token keeps its own.
func verifiesPasskey(r *authorizer.AttributesRecord) bool {
	return !r.ResourceRequest && r.Verb == "post" && r.Path == routes.ConsoleLink ||
		r.Verb == "create" && r.APIGroup == v1.GroupName && (r.Resource == "passkeychallenges" || r.Resource == "passkeytouches")
}
