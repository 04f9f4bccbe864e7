package policycache

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// LimitTo bounds the memory of each kind, for an API that is not trusted to have an end. It must come before Run.
func (c *Cache) LimitTo(bytes int) {
	for i := range c.feeds {
		c.feeds[i].maxBytes = bytes
	}
}

// LimitTo is as the Cache's.
func (n *Namespaces) LimitTo(bytes int) { n.feed.maxBytes = bytes }

// allowance counts all that one list, and the watches after it, have brought. The mirror cannot hold more than that,
// so nothing need be known of what it holds. When the allowance is used up by changes, a new list begins a new one.
type allowance struct {
	cache.ReflectorStore
	feed *feed
	left int
	// usedUp ends the list and the watch.
	usedUp func(error)
}

// take counts an object, and fails from the first one on that is too much.
func (a *allowance) take(object runtime.Object) error {
	if a.feed.maxBytes == 0 {
		return nil
	}
	a.left -= memoryOf(object)
	if a.left >= 0 {
		return nil
	}
	err := fmt.Errorf("its %s take more than the %d MiB of limits.mirrorMiB", a.feed.resource, a.feed.maxBytes>>20)
	a.usedUp(err)
	return err
}

func (a *allowance) takePage(list runtime.Object) error {
	if a.feed.maxBytes == 0 {
		return nil
	}
	// A page counts too, or empty ones could follow each other for ever.
	if err := a.take(list); err != nil {
		return err
	}
	return meta.EachListItem(list, a.take)
}

func (a *allowance) Add(object any) error { return a.Update(object) }

func (a *allowance) Update(object any) error {
	if changed, ok := object.(runtime.Object); ok {
		if err := a.take(changed); err != nil {
			return err
		}
	}
	return a.ReflectorStore.Update(object)
}

// memoryOf estimates what an object takes once it is decoded and indexed. Two bytes on the wire can become an entry of a list.
func memoryOf(object runtime.Object) int {
	const perObject, perEntry, perSubject, perString = 512, 128, 384, 16
	bytes := perObject
	ofMetadata := func(m *metav1.ObjectMeta, encoded int) {
		bytes += encoded + perEntry*(len(m.Labels)+len(m.Annotations)+len(m.ManagedFields)+len(m.OwnerReferences)+len(m.Finalizers))
	}
	ofRules := func(rules []rbacv1.PolicyRule) {
		for _, r := range rules {
			bytes += perEntry + perString*(len(r.Verbs)+len(r.APIGroups)+len(r.Resources)+len(r.ResourceNames)+len(r.NonResourceURLs))
		}
	}
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		ofMetadata(&o.ObjectMeta, o.Size())
		ofRules(o.Rules)
		bytes += perString * o.AggregationRule.Size()
	case *rbacv1.Role:
		ofMetadata(&o.ObjectMeta, o.Size())
		ofRules(o.Rules)
	case *rbacv1.ClusterRoleBinding:
		ofMetadata(&o.ObjectMeta, o.Size()+perSubject*len(o.Subjects))
	case *rbacv1.RoleBinding:
		ofMetadata(&o.ObjectMeta, o.Size()+perSubject*len(o.Subjects))
	case *corev1.Namespace:
		ofMetadata(&o.ObjectMeta, o.Size()+perEntry*(len(o.Spec.Finalizers)+len(o.Status.Conditions)))
	}
	return bytes
}
