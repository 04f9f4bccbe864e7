package policycache

import (
	"iter"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// Subject is a user or a group. A service account is the user of its long name.
type Subject struct {
	Group bool
	Name  string
}

// Is reports whether the subject is a user, or one of their groups.
func (s Subject) Is(user string, groups []string) bool {
	if s.Group {
		return slices.Contains(groups, s.Name)
	}
	return user == s.Name
}

// RBAC returns the subject as a binding would name it.
func (s Subject) RBAC() rbacv1.Subject {
	if s.Group {
		return rbacv1.Subject{Kind: rbacv1.GroupKind, APIGroup: rbacv1.GroupName, Name: s.Name}
	}
	if namespace, name, err := serviceaccount.SplitUsername(s.Name); err == nil {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	return rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: s.Name}
}

// Change says whose rights may have changed.
type Change struct {
	Subjects []Subject
	// Namespace is where, or empty for everywhere.
	Namespace string
	// ClusterRole is set when the rules of that role have changed, bound or not.
	ClusterRole string
	// OnlyAdds is set if nobody can have lost a right.
	OnlyAdds bool
}

// Subjects returns whom a binding names. The slice must not be changed.
func (b *Binding) Subjects() []Subject { return b.subjects }

// Written returns a binding's subjects at the places that they have in its object. The slice must not be changed.
func (b *Binding) Written() (written []rbacv1.Subject) {
	if b.written != nil {
		return b.written
	}
	for _, s := range b.subjects {
		written = append(written, s.RBAC())
	}
	return written
}

// ClusterRole returns a ClusterRole's rules, which must not be changed, or false if
// there is no such role.
func (c *Cache) ClusterRole(name string) ([]rbacv1.PolicyRule, bool) {
	if rules := c.clusterRoles.load(name); rules != nil {
		return *rules, true
	}
	return nil, false
}

// ClusterRoleNames yields the name of every ClusterRole.
func (c *Cache) ClusterRoleNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		c.clusterRoles.each(func(name string, _ *[]rbacv1.PolicyRule) bool { return yield(name) })
	}
}

// ClusterRoles returns every ClusterRole, with its labels and its aggregation rule, which must not be changed. It takes the writers' lock.
func (c *Cache) ClusterRoles() (all []*rbacv1.ClusterRole) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for key, r := range c.roles {
		if rules := r.rules.Load(); key.namespace == "" && rules != nil {
			all = append(all, &rbacv1.ClusterRole{
				ObjectMeta: metav1.ObjectMeta{Name: key.name, Labels: r.labels}, Rules: *rules, AggregationRule: r.aggregation,
			})
		}
	}
	slices.SortFunc(all, func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Role returns the rules of a namespace's Role, which must not be changed, or none if there is no
// such role. It takes the writers' lock.
func (c *Cache) Role(namespace, name string) []rbacv1.PolicyRule {
	c.writing.Lock()
	defer c.writing.Unlock()
	if found := c.roles[objectKey{namespace, name}]; found != nil && namespace != "" {
		if rules := found.rules.Load(); rules != nil {
			return *rules
		}
	}
	return nil
}

// AllBindings returns every binding. It takes the writers' lock.
func (c *Cache) AllBindings() []*Binding {
	c.writing.Lock()
	defer c.writing.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.bindings)), (*Binding).isOrphaned)
}

// RoleBindings yields a user's RoleBindings in every namespace, at a cost that follows
// their number.
func (c *Cache) RoleBindings(user string, groups []string) iter.Seq[*Binding] {
	return func(yield func(*Binding) bool) {
		more := true
		visit := func(s *subject) {
			if s != nil && more {
				s.byNamespace.each(func(_ string, bindings *[]*Binding) bool {
					more = each(*bindings, yield)
					return more
				})
			}
		}
		visit(c.users.load(user))
		for _, group := range groups {
			visit(c.groups.load(group))
		}
	}
}
