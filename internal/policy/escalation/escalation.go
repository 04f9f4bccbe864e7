// Package escalation bounds by a token's scopes what its holder may give to others, in a role, a binding or a grant.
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

// BeyondScopes returns the permissions among some rules that a token's scopes do not allow in a namespace, or
// with none in all. clusterRoles holds the rules of the scopes' roles.
func BeyondScopes(
	scopes scope.Set, clusterRoles map[string][]rbacv1.PolicyRule, namespace string, rules []rbacv1.PolicyRule,
) []rbacv1.PolicyRule {
	if len(scopes) == 0 {
		return nil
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
	_, beyond := validation.Covers(inFull, rules)
	return slices.DeleteFunc(beyond, func(permission rbacv1.PolicyRule) bool {
		covered, _ := validation.Covers(withoutCredentials, []rbacv1.PolicyRule{permission})
		return covered && !mayYieldCredential(RequestFor(permission, namespace))
	})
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
