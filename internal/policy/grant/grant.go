// Package grant is what every layer must agree on about a grant: its group, how it is worded, and
// which rights could outlast it.
//
// It trusts a stored grant. A wildcard on either side counts as a match, so no spelling of a
// lasting right is missed.
package grant

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// GroupPrefix begins each grant's group, which no source of identities may assert.
const GroupPrefix = "gatehouse:grant:"

// Group is the subject of a grant's binding, and that binding's name.
func Group(g *v1.Grant) string { return GroupPrefix + string(g.UID) }

// Describe words what a grant is for.
func Describe(spec *v1.GrantSpec) string {
	where := fmt.Sprintf("the namespace %q", spec.Namespace)
	if spec.ClusterWide {
		where = "the whole"
	}
	return fmt.Sprintf("the %s %q in %s of cluster %q for %s", spec.RoleKind, spec.Role, where, spec.Cluster, spec.Duration.Duration)
}

// LastingRights names those that some rules have any part of.
func LastingRights(rules ...rbacv1.PolicyRule) (names []string) {
	for name, right := range effect.LastingRights() {
		if slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return intersects(rule.Verbs, right.Verbs) && intersects(rule.APIGroups, right.APIGroups) &&
				intersects(rule.Resources, right.Resources)
		}) {
			names = append(names, name)
		}
	}
	return names
}

// LastingUse names those that a request would use.
func LastingUse(r *authorizer.AttributesRecord) []string {
	if !r.ResourceRequest || r.IsReadOnly() {
		return nil
	}
	return LastingRights(rbacv1.PolicyRule{
		Verbs:     []string{r.Verb},
		APIGroups: []string{r.APIGroup},
		Resources: []string{strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")},
	})
}

// intersects reports whether two lists have an entry in common. "*" matches anything, and a held "*/token"
// matches that subresource of any resource.
func intersects(held, lasting []string) bool {
	return slices.ContainsFunc(held, func(h string) bool {
		return slices.ContainsFunc(lasting, func(l string) bool {
			return h == l || h == "*" || l == "*" || strings.HasPrefix(h, "*/") && strings.HasSuffix(l, h[1:])
		})
	})
}

// Component keeps the grants' bindings in a cluster.
func Component() component.Component {
	return component.Component{Name: "grants", Rules: []rbacv1.PolicyRule{
		component.Rule("create get delete", rbacv1.GroupName, "rolebindings clusterrolebindings"),
		component.Rule("bind", rbacv1.GroupName, "roles clusterroles"),
		component.Rule("get", "", "namespaces"),
	}}
}

// Approver names who approved a grant. It is empty if nobody did, as on call.
func Approver(g *v1.Grant) string {
	for _, step := range g.Status.Steps {
		if step.Phase == v1.GrantActive && !g.Spec.OnCall {
			return step.By
		}
	}
	return ""
}
