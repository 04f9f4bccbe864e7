// Package escalation bounds what someone may give to others, in a role, a binding or a grant, by their own rules and
// their token's scopes.
//
// It trusts the roles that it is given. A scope that leaves out whatever yields a credential covers
// no wildcard, which may stand for such a right.
package escalation

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// MaxPermissions bounds the checks that must look at each permission of a role by itself.
const MaxPermissions = 50_000

// BeyondScopes returns a permission among some rules that a token's scopes do not allow in a namespace, or
// with none in all. It returns nil if they allow all. clusterRoles holds the rules of the scopes' roles.
func BeyondScopes(
	scopes scope.Set, clusterRoles map[string][]rbacv1.PolicyRule, namespace string, rules []rbacv1.PolicyRule,
) (*rbacv1.PolicyRule, error) {
	if len(scopes) == 0 {
		return nil, nil
	}
	var inFull, withoutCredentials []rbacv1.PolicyRule
	for _, s := range scopes {
		switch {
		case !s.Covers(namespace):
		case s.Escalating:
			inFull = append(inFull, clusterRoles[s.Role]...)
		default:
			withoutCredentials = append(withoutCredentials, clusterRoles[s.Role]...)
		}
	}
	if beyond, err := Uncovered(slices.Concat(inFull, withoutCredentials), rules); beyond != nil || err != nil {
		return beyond, err
	}
	escalating := newComparison(inFull)
	if beyond, err := escalating.uncovered(rules); beyond == nil || err != nil {
		return nil, err
	}
	// Whether a permission yields a credential does not depend on its name.
	var yielding []rbacv1.PolicyRule
	unnamed := slices.Clone(rules)
	for i := range unnamed {
		unnamed[i].ResourceNames = nil
	}
	if CountPermissions(unnamed) > MaxPermissions {
		return nil, ErrTooComplex
	}
	for i, rule := range unnamed {
		for _, permission := range validation.BreakdownRule(rule) {
			if mayYieldCredential(RequestFor(permission, namespace)) {
				if len(permission.Resources) > 0 {
					permission.ResourceNames = rules[i].ResourceNames
				}
				yielding = append(yielding, permission)
			}
		}
	}
	return escalating.uncovered(yielding)
}

// CountPermissions is in floating point so that it cannot overflow.
func CountPermissions(rules []rbacv1.PolicyRule) (total float64) {
	for _, r := range rules {
		resources := float64(len(r.APIGroups)) * float64(len(r.Resources)) * float64(max(1, len(r.ResourceNames)))
		total += float64(len(r.Verbs)) * (resources + float64(len(r.NonResourceURLs)))
	}
	return total
}

func mayYieldCredential(r *authorizer.AttributesRecord) bool {
	return strings.Contains(r.Verb+r.APIGroup+r.Resource+r.Subresource+r.Path, "*") || effect.Of(r).Has(effect.YieldsCredential)
}

// RequestFor returns the request that one permission allows. A permission is a rule as validation.BreakdownRule returns it.
func RequestFor(permission rbacv1.PolicyRule, namespace string) *authorizer.AttributesRecord {
	r := &authorizer.AttributesRecord{Verb: permission.Verbs[0], Namespace: namespace}
	if len(permission.NonResourceURLs) > 0 {
		r.Path = permission.NonResourceURLs[0]
		return r
	}
	r.ResourceRequest, r.APIGroup = true, permission.APIGroups[0]
	r.Resource, r.Subresource, _ = strings.Cut(permission.Resources[0], "/")
	if len(permission.ResourceNames) > 0 {
		r.Name = permission.ResourceNames[0]
	}
	return r
}
