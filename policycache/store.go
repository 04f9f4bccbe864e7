package policycache

import (
	"fmt"
	"iter"
	"maps"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// feedStore is what client-go's reflector writes one kind to. Its methods take
// `any` because that interface does.
type feedStore struct {
	cache *Cache
	feed  *feed
}

func (s feedStore) Add(object any) error { return s.Update(object) }

func (s feedStore) Update(object any) error {
	s.cache.writing.Lock()
	defer s.cache.writing.Unlock()
	_, err := s.cache.set(object)
	return err
}

func (s feedStore) Delete(object any) error {
	s.cache.writing.Lock()
	defer s.cache.writing.Unlock()
	return s.cache.remove(object)
}

// Replace follows a list. Whatever the list lacks was deleted while no watch ran.
func (s feedStore) Replace(objects []any, _ string) error {
	s.cache.writing.Lock()
	defer s.cache.writing.Unlock()
	listed := make(map[objectKey]bool, len(objects))
	for _, object := range objects {
		key, err := s.cache.set(object)
		if err != nil {
			return err
		}
		listed[key] = true
	}
	for key := range s.keys() {
		if (key.namespace != "") == s.feed.namespaced && !listed[key] {
			s.removeKey(key)
		}
	}
	s.feed.confirm()
	return nil
}

func (feedStore) Resync() error { return nil }

func (c *Cache) set(object any) (objectKey, error) {
	var key objectKey
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		key = objectKey{name: o.Name}
		c.setRole(key, o.Rules)
		c.roles[key].labels, c.roles[key].aggregation = o.Labels, o.AggregationRule
	case *rbacv1.Role:
		key = objectKey{o.Namespace, o.Name}
		c.setRole(key, o.Rules)
	case *rbacv1.ClusterRoleBinding:
		key = objectKey{name: o.Name}
		c.setBinding(key, o.RoleRef, o.Subjects, "", o.CreationTimestamp.Time)
	case *rbacv1.RoleBinding:
		key = objectKey{o.Namespace, o.Name}
		c.setBinding(key, o.RoleRef, o.Subjects, o.Annotations[v1.NamespaceUIDAnnotation],
			o.CreationTimestamp.Time)
	default:
		return key, fmt.Errorf("%T is neither a role nor a binding", object)
	}
	return key, nil
}

func (c *Cache) remove(object any) error {
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		c.deleteRole(objectKey{name: o.Name})
	case *rbacv1.Role:
		c.deleteRole(objectKey{o.Namespace, o.Name})
	case *rbacv1.ClusterRoleBinding:
		c.deleteBinding(objectKey{name: o.Name})
	case *rbacv1.RoleBinding:
		c.deleteBinding(objectKey{o.Namespace, o.Name})
	default:
		return fmt.Errorf("%T is neither a role nor a binding", object)
	}
	return nil
}

func (s feedStore) removeKey(key objectKey) {
	if s.feed.bindings {
		s.cache.deleteBinding(key)
	} else {
		s.cache.deleteRole(key)
	}
}

func (s feedStore) keys() iter.Seq[objectKey] {
	if s.feed.bindings {
		return maps.Keys(s.cache.bindings)
	}
	return maps.Keys(s.cache.roles)
}
