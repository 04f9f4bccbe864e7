package policycache

import (
	"reflect"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// The functions of this file need Cache.writing.

func (c *Cache) roleFor(key objectKey) *role {
	r := c.roles[key]
	if r == nil {
		r = &role{bindings: map[*Binding]struct{}{}}
		c.roles[key] = r
	}
	return r
}

func (c *Cache) notify(change Change) {
	if c.OnChange != nil {
		c.OnChange(change)
	}
}

func (c *Cache) setRole(key objectKey, rules []rbacv1.PolicyRule) { c.replaceRules(key, &rules) }

func (c *Cache) deleteRole(key objectKey) {
	c.replaceRules(key, nil)
	c.forgetRoleIfUnused(key)
}

func (c *Cache) replaceRules(key objectKey, rules *[]rbacv1.PolicyRule) {
	r := c.roleFor(key)
	old := r.rules.Load()
	if reflect.DeepEqual(old, rules) {
		return
	}
	r.rules.Store(rules)
	if key.namespace == "" {
		c.clusterRoles.store(key.name, rules)
		c.notify(Change{ClusterRole: key.name, OnlyAdds: old == nil})
	}
	for binding := range r.bindings {
		c.notify(Change{Subjects: binding.subjects, Namespace: binding.Namespace, OnlyAdds: old == nil})
	}
}

func (c *Cache) forgetRoleIfUnused(key objectKey) {
	if r := c.roles[key]; len(r.bindings) == 0 && r.rules.Load() == nil {
		delete(c.roles, key)
	}
}

// roleKey is the role that a binding refers to. A reference that Kubernetes
// cannot resolve gets a key that no role has.
func roleKey(namespace string, ref rbacv1.RoleRef) objectKey {
	switch {
	case ref.Kind == "ClusterRole":
		return objectKey{name: ref.Name}
	case ref.Kind == "Role" && namespace != "":
		return objectKey{namespace, ref.Name}
	}
	return objectKey{}
}

func (c *Cache) setBinding(key objectKey, ref rbacv1.RoleRef, written []rbacv1.Subject, namespaceUID string, created time.Time) {
	binding := &Binding{
		Namespace: key.namespace,
		Name:      key.name,
		RoleRef:   ref,
		Created:   created,
		subjects:  SubjectsOf(key.namespace, written),
	}
	if len(written) != len(binding.subjects) {
		binding.written = written
	}
	if namespaceUID != "" {
		binding.namespaceExists, binding.namespaceUID = c.Stands, namespaceUID
	}
	old := c.bindings[key]
	if old != nil && old.namespaceUID == namespaceUID && old.RoleRef == ref && slices.Equal(old.subjects, binding.subjects) &&
		old.Created.Equal(created) && slices.Equal(old.written, binding.written) {
		return
	}
	binding.role = c.roleFor(roleKey(key.namespace, ref))
	binding.role.bindings[binding] = struct{}{}
	// The new entries go in before the old ones come out, so that a subject of
	// both is not refused in between.
	for _, name := range binding.subjects {
		c.link(name, binding)
	}
	c.deleteBinding(key)
	c.bindings[key] = binding
	c.notify(Change{Subjects: binding.subjects, Namespace: key.namespace, OnlyAdds: true})
}

func (c *Cache) deleteBinding(key objectKey) {
	binding := c.bindings[key]
	if binding == nil {
		return
	}
	delete(c.bindings, key)
	for _, name := range binding.subjects {
		c.unlink(name, binding)
	}
	delete(binding.role.bindings, binding)
	c.forgetRoleIfUnused(roleKey(key.namespace, binding.RoleRef))
	c.notify(Change{Subjects: binding.subjects, Namespace: key.namespace})
}

// SubjectsOf returns the distinct subjects of a binding that can match anyone. It needs no lock.
func SubjectsOf(namespace string, subjects []rbacv1.Subject) []Subject {
	keys := make([]Subject, 0, len(subjects))
	seen := make(map[Subject]bool, len(subjects))
	for _, s := range subjects {
		key := Subject{Group: s.Kind == rbacv1.GroupKind, Name: s.Name}
		switch {
		case s.Kind == rbacv1.UserKind, s.Kind == rbacv1.GroupKind:
		case s.Kind == rbacv1.ServiceAccountKind && s.Namespace != "":
			key.Name = serviceaccount.MakeUsername(s.Namespace, s.Name)
		case s.Kind == rbacv1.ServiceAccountKind && namespace != "":
			key.Name = serviceaccount.MakeUsername(namespace, s.Name)
		default:
			continue
		}
		if !seen[key] {
			seen[key] = true
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *Cache) index(key Subject) *syncMap[string, *subject] {
	if key.Group {
		return &c.groups
	}
	return &c.users
}

func (c *Cache) link(key Subject, binding *Binding) {
	s := c.index(key).load(key.Name)
	if s == nil {
		s = &subject{}
		c.index(key).store(key.Name, s)
	}
	s.count++
	s.namespaceBits.Or(c.namespaceBit(binding.Namespace))
	// Appending in place is safe: readers stay within the length they loaded.
	s.set(binding.Namespace, append(s.in(binding.Namespace), binding))
}

func (c *Cache) unlink(key Subject, binding *Binding) {
	s := c.index(key).load(key.Name)
	rest := slices.DeleteFunc(slices.Clone(s.in(binding.Namespace)), func(b *Binding) bool { return b == binding })
	s.set(binding.Namespace, rest)
	s.count--
	if s.count == 0 {
		c.index(key).store(key.Name, nil)
	}
}

func (s *subject) set(namespace string, bindings []*Binding) {
	list := &bindings
	if len(bindings) == 0 {
		list = nil
	}
	if namespace == "" {
		s.clusterWide.Store(list)
	} else {
		s.byNamespace.store(namespace, list)
	}
}
