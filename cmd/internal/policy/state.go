package policy

import (
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/internal/policy/aggregation"
)

// state is the objects of a policy at one moment. It foresees what RBAC gives, and decides no request.
type state map[manifest.Key]*manifest.Object

// put stores an object, or with nil removes it.
func (s state) put(key manifest.Key, o *manifest.Object) {
	if o == nil {
		delete(s, key)
		return
	}
	s[key] = o
}

func (s state) after(changes []change) state {
	next := maps.Clone(s)
	for _, c := range changes {
		next.put(c.key(), c.new)
	}
	return next
}

// rulesOf returns what a role gives once it has been gathered.
func (s state) rulesOf(key manifest.Key) []rbacv1.PolicyRule {
	role := s[key]
	if role == nil {
		return nil
	}
	if role.AggregationRule == nil {
		return role.Rules
	}
	var roles []*rbacv1.ClusterRole
	for _, o := range s {
		if o.Kind == role.Kind {
			roles = append(roles, asClusterRole(o))
		}
	}
	return aggregation.Rules(asClusterRole(role), roles)
}

func asClusterRole(o *manifest.Object) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: o.ObjectMeta, Rules: o.Rules, AggregationRule: o.AggregationRule}
}

// right is one rule that one subject holds, in a namespace or with none everywhere.
type right struct {
	subject         rbacv1.Subject
	namespace, rule string
}

// rightsBy returns what a binding gives, with each right's rule.
func (s state) rightsBy(binding *manifest.Object) map[right]rbacv1.PolicyRule {
	rights := map[right]rbacv1.PolicyRule{}
	for _, rule := range s.rulesOf(binding.Role()) {
		text := rule.String()
		for _, subject := range binding.Subjects {
			rights[right{subject, binding.Namespace, text}] = rule
		}
	}
	return rights
}

func (s state) rights() map[right]rbacv1.PolicyRule {
	rights := map[right]rbacv1.PolicyRule{}
	for _, binding := range s.bindings() {
		maps.Copy(rights, s.rightsBy(binding))
	}
	return rights
}

func (s state) bindings() []*manifest.Object {
	return slices.DeleteFunc(slices.Collect(maps.Values(s)), func(o *manifest.Object) bool { return !o.IsBinding() })
}

// bindingsOn returns the bindings whose rights may depend on an object.
func (s state) bindingsOn(o *manifest.Object) []*manifest.Object {
	if o.IsBinding() {
		return []*manifest.Object{o}
	}
	return slices.DeleteFunc(s.bindings(), func(binding *manifest.Object) bool {
		role := s[binding.Role()]
		return role == nil || role.Key() != o.Key() && (role.AggregationRule == nil || role.Kind != o.Kind)
	})
}

func (s state) sorted() []*manifest.Object {
	return slices.SortedFunc(maps.Values(s), func(a, b *manifest.Object) int { return strings.Compare(a.Key().String(), b.Key().String()) })
}
