// Package aggregation works out an aggregated ClusterRole's rules, for the gateway that fills them
// in and for the command that foresees them. It trusts the roles to have been validated.
package aggregation

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Rules follows a role's selectors down to the roles that have rules of their own. It never
// reads an aggregated role's rules, so a cycle cannot keep a withdrawn rule alive.
func Rules(aggregated *rbacv1.ClusterRole, roles []*rbacv1.ClusterRole) []rbacv1.PolicyRule {
	return gather(nil, aggregated, roles, map[string]bool{aggregated.Name: true})
}

func gather(rules []rbacv1.PolicyRule, into *rbacv1.ClusterRole, roles []*rbacv1.ClusterRole, visited map[string]bool) []rbacv1.PolicyRule {
	for i := range into.AggregationRule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&into.AggregationRule.ClusterRoleSelectors[i])
		if err != nil {
			continue // Refused when written; it selects nothing.
		}
		for _, role := range roles {
			if visited[role.Name] || !selector.Matches(labels.Set(role.Labels)) {
				continue
			}
			visited[role.Name] = true
			if role.AggregationRule != nil {
				rules = gather(rules, role, roles, visited)
				continue
			}
			for _, rule := range role.Rules {
				if !slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool { return equality.Semantic.DeepEqual(r, rule) }) {
					rules = append(rules, rule)
				}
			}
		}
	}
	return rules
}
