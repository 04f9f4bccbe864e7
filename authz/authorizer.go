// Package authz decides whether a caller may do something, and says why.
//
// It trusts the user in a request, which authentication has checked, and the
// policy cache. Its RBAC gives the answers that Kubernetes' does. The zero
// Decision refuses, and a policy that cannot be used is an error, never a verdict.
package authz

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/identity"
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

	privileged Mode = user.SystemPrivilegedGroup
	reviewed   Mode = "SubjectAccessReview"
)

// Decision is the answer to one request.
type Decision struct {
	Allowed bool

	by Mode
	// binding is the one that allowed, or in a refusal one whose role is absent.
	binding *policycache.Binding
	rule    *rbacv1.PolicyRule
}

// Reviewed is the decision of a cluster's SubjectAccessReview.
func Reviewed(allowed bool) Decision { return Decision{Allowed: allowed, by: reviewed} }

// Reason words the decision. It is apart so that deciding allocates nothing.
func (d Decision) Reason() string {
	switch {
	case d.by == privileged:
		return "allowed for the group system:masters"
	case d.by == RBAC:
		return fmt.Sprintf("RBAC: allowed by %s of %s %q, rule %s",
			describe(d.binding), d.binding.RoleRef.Kind, d.binding.RoleRef.Name, describeRule(d.rule))
	case d.by == reviewed && d.Allowed:
		return "allowed by the cluster's SubjectAccessReview"
	case d.by == reviewed:
		return "neither an RBAC rule nor the cluster's SubjectAccessReview allows it"
	case d.Allowed:
		return fmt.Sprintf("%s mode: left to the cluster", d.by)
	case d.binding != nil:
		return fmt.Sprintf("no RBAC rule allows it; %s refers to the missing %s %q",
			describe(d.binding), d.binding.RoleRef.Kind, d.binding.RoleRef.Name)
	}
	return "no RBAC rule allows it"
}

// Authorizer decides the requests of one destination.
type Authorizer struct {
	policy *policycache.Cache
	modes  []Mode
}

// New returns an authorizer that tries the modes in order.
func New(policy *policycache.Cache, modes ...Mode) *Authorizer {
	return &Authorizer{policy: policy, modes: modes}
}

// Authorize decides a request that its destination will see, and may authorize
// again, as this caller.
func (a *Authorizer) Authorize(request *authorizer.AttributesRecord) (Decision, error) {
	return a.decide(request, true)
}

// AuthorizeAlone decides what no cluster will check again, such as --as. The
// modes that leave a request to the cluster do not count.
func (a *Authorizer) AuthorizeAlone(request *authorizer.AttributesRecord) (Decision, error) {
	return a.decide(request, false)
}

func (a *Authorizer) decide(request *authorizer.AttributesRecord, checkedAgain bool) (Decision, error) {
	isPrivileged := identity.Privileged(request.User)
	if err := a.policy.Err(); err != nil {
		// The administrator must be able to mend whatever made the policy stale.
		if !errors.Is(err, policycache.ErrStale) || !isPrivileged || request.User.GetName() != identity.Admin {
			return Decision{}, err
		}
	}
	if isPrivileged {
		return Decision{Allowed: true, by: privileged}, nil
	}
	var decision Decision
	for _, mode := range a.modes {
		if mode == RBAC {
			decision = rbac(a.policy, request)
		} else if checkedAgain && (mode == Upstream || mode == Node && isNode(request.User)) {
			decision = Decision{Allowed: true, by: mode}
		}
		if decision.Allowed {
			break
		}
	}
	return decision, nil
}

func isNode(u user.Info) bool {
	name, ok := strings.CutPrefix(u.GetName(), "system:node:")
	return ok && name != "" && slices.Contains(u.GetGroups(), user.NodesGroup)
}

// Rules returns every RBAC rule that a user holds in a namespace.
func (a *Authorizer) Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	if err := a.policy.Err(); err != nil {
		return nil, err
	}
	var held []rbacv1.PolicyRule
	for binding := range a.policy.Bindings(u.GetName(), u.GetGroups(), namespace) {
		rules, _ := binding.Rules()
		held = append(held, rules...)
	}
	return held, nil
}
