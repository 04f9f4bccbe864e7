package policycache

import (
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// FromObjects returns a cache of just these ClusterRoles, Roles, ClusterRoleBindings and
// RoleBindings, which must not be changed afterwards. It is never stale, and must not be Run.
func FromObjects(objects ...runtime.Object) (*Cache, error) {
	return newStatic().withChanges(objects, nil)
}

// CopyWith returns the policy as it would be with some objects added or replaced, and others
// deleted. The copy is as FromObjects makes it: it follows neither c nor its API, and aggregates
// no roles. CopyWith fails while Err does.
func (c *Cache) CopyWith(changed, deleted []runtime.Object) (*Cache, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	next := newStatic()
	next.Stands = c.Stands
	c.writing.Lock()
	defer c.writing.Unlock()
	for key, role := range c.roles {
		next.replaceRules(key, role.rules.Load())
		next.roles[key].labels, next.roles[key].aggregation = role.labels, role.aggregation
	}
	for key, binding := range c.bindings {
		next.setBinding(key, binding.RoleRef, binding.Written(), binding.namespaceUID, binding.Created)
	}
	return next.withChanges(changed, deleted)
}

func newStatic() *Cache {
	c := New(0)
	for i := range c.feeds {
		c.feeds[i].watching.Store(true)
	}
	return c
}

// withChanges needs no lock, since nobody else has the cache yet.
func (c *Cache) withChanges(changed, deleted []runtime.Object) (*Cache, error) {
	var errs []error
	for _, object := range slices.Concat(changed, deleted) {
		errs = append(errs, checkNamespace(object))
	}
	for _, object := range changed {
		_, err := c.set(object)
		errs = append(errs, err)
	}
	for _, object := range deleted {
		errs = append(errs, c.remove(object))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return c, nil
}

// checkNamespace refuses what an API server never sends. Without a namespace, a Role would
// replace a ClusterRole, and a RoleBinding would hold everywhere.
func checkNamespace(object runtime.Object) error {
	switch object.(type) {
	case *rbacv1.Role, *rbacv1.RoleBinding:
		if named, ok := object.(metav1.Object); ok && named.GetNamespace() == "" {
			return fmt.Errorf("the %T %q has no namespace", object, named.GetName())
		}
	}
	return nil
}
