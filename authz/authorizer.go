// Package authz decides whether a caller may do something, and says why.
//
// It trusts the caller, whom authentication has checked, the policy cache and the deny
// rules. In order come a token's limits, deny rules, and then the destination's modes,
// whose RBAC gives the answers that Kubernetes' does; the first two only ever refuse.
// The zero Decision refuses, and a policy that cannot be used is an error, never a
// verdict.
package authz

import (
	"errors"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
)

// Mode is one way in which a request can be let through.
type Mode string

// The modes.
const (
	// RBAC allows what the policy cache allows.
	RBAC Mode = "RBAC"
	// Node leaves node identities to the cluster's Node authorizer.
	Node Mode = "Node"
	// Upstream leaves whatever is still undecided to the cluster.
	Upstream Mode = "Upstream"
)

// Authorizer decides the requests of one destination.
type Authorizer struct {
	// Cluster is the destination's name, as tokens and deny rules give it.
	Cluster string
	// Clusters, if set, knows the clusters through changes of their names.
	Clusters *clusterid.Directory
	Policy   *policycache.Cache
	// Modes are tried in order.
	Modes     []Mode
	DenyRules *DenyRules
	// Labels is what selectors match, and nil where none does. FleetBindings is nil where none counts.
	Labels        *selector.Labels
	FleetBindings *fleetbinding.Index
	// ClusterScoped and Namespaced are both false of a resource that is not known.
	ClusterScoped, Namespaced func(group, resource string) bool
}

// Authorize decides a request of the caller's; the request's own User is not read.
func (a *Authorizer) Authorize(caller *identity.Caller, request *authorizer.AttributesRecord) (Decision, error) {
	if err := a.Policy.Err(); err != nil {
		// The administrator must be able to mend whatever made the policy stale.
		if !errors.Is(err, policycache.ErrStale) || !caller.Credential.BreakGlass {
			return Decision{}, err
		}
	}
	limit, refused := a.Limit(caller, request)
	if refused {
		limit.why += a.whyNotLifted(limit.deny, caller, request)
		return limit, nil
	}
	decision := a.authorizeByModes(a.UserFor(caller, request), request)
	decision.Notices = limit.Notices
	// The token does not go on under --as, so the cluster could not apply limits of its own to it, such as OpenShift's scopes.
	if decision.Allowed && a.Cluster != routes.OwnAPIName && caller.ImpersonatesWithClusterToken(request.Verb) {
		decision.cause, decision.mode = leftToCluster, ""
	}
	if !decision.Allowed {
		decision.why = a.whyGrantFallsShort(caller, request)
	}
	return decision, nil
}

// Limit applies only what the cluster knows nothing of: a token's limits, and deny rules.
func (a *Authorizer) Limit(caller *identity.Caller, request *authorizer.AttributesRecord) (decision Decision, refused bool) {
	if caller.Credential.Limited() {
		decision, refused = a.checkAgentLimits(caller, request)
		if refused {
			return decision, true
		}
		decision, refused = a.checkTokenLimits(&caller.Credential, request)
		if refused {
			return decision, true
		}
	}
	return a.Denies(caller, request)
}

func (a *Authorizer) authorizeByModes(u *user.DefaultInfo, request *authorizer.AttributesRecord) (decision Decision) {
	if identity.Privileged(u) {
		return Decision{Allowed: true, cause: byPrivilege}
	}
	for _, mode := range a.Modes {
		if mode == RBAC {
			decision = rbac(a.Policy, u, request)
			if decision.binding != nil && len(decision.binding.Subjects()) == 1 {
				decision.fleet = a.fleetBindingOf(decision.binding.Subjects()[0])
			}
		} else if mode == Upstream || isNode(u) {
			decision = Decision{Allowed: true, cause: leftToCluster, mode: mode}
		}
		if decision.Allowed {
			break
		}
	}
	return decision
}

// Defers reports whether any of a user's requests may be left to the cluster.
func (a *Authorizer) Defers(u *user.DefaultInfo) bool {
	return slices.Contains(a.Modes, Upstream) || slices.Contains(a.Modes, Node) && isNode(u)
}

func isNode(u *user.DefaultInfo) bool {
	name, ok := strings.CutPrefix(u.Name, "system:node:")
	return ok && name != "" && slices.Contains(u.Groups, user.NodesGroup)
}

// Rules returns every RBAC rule that a user holds in a namespace.
func (a *Authorizer) Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	if err := a.Policy.Err(); err != nil {
		return nil, err
	}
	var held []rbacv1.PolicyRule
	for binding := range a.Policy.Bindings(u.GetName(), u.GetGroups(), namespace) {
		rules, _ := binding.Rules()
		held = append(held, rules...)
	}
	return held, nil
}
