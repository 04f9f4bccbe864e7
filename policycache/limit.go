package policycache

import (
	"cmp"
	"fmt"
	"slices"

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

// LeftOut names a namespace that has passed its share of the limit since the last list, or is empty.
// The cache lacks some of its roles or bindings, which then allow nothing.
func (c *Cache) LeftOut() string {
	for i := range c.feeds {
		if namespace := c.feeds[i].crowded.Load(); namespace != nil {
			return *namespace
		}
	}
	return ""
}

// namespaceShare keeps a tenant from filling the mirror of a whole cluster: one namespace gets this fraction of it.
const namespaceShare = 16

// allowance counts what one list, and the watches after it, have put into a mirror.
type allowance struct {
	cache.ReflectorStore
	feed *feed
	// usedUp ends the list and the watch.
	usedUp func(error)

	total       int
	byObject    map[cache.ObjectName]int
	byNamespace map[string]int
}

func newAllowance(store cache.ReflectorStore, f *feed, usedUp func(error)) *allowance {
	f.crowded.Store(nil)
	return &allowance{ReflectorStore: store, feed: f, usedUp: usedUp, byObject: map[cache.ObjectName]int{}, byNamespace: map[string]int{}}
}

// set counts an object anew, or with no bytes forgets it.
func (a *allowance) set(name cache.ObjectName, bytes int) {
	more := bytes - a.byObject[name]
	a.total, a.byNamespace[name.Namespace], a.byObject[name] = a.total+more, a.byNamespace[name.Namespace]+more, bytes
	if bytes == 0 {
		delete(a.byObject, name)
	}
	if a.byNamespace[name.Namespace] == 0 {
		delete(a.byNamespace, name.Namespace)
	}
}

// take counts an object, unless its namespace has no room for it.
func (a *allowance) take(object runtime.Object) (fits bool) {
	name, _ := cache.ObjectToName(object) // The reflector has checked its type.
	a.set(name, memoryOf(object))
	if name.Namespace == "" || a.byNamespace[name.Namespace] <= a.feed.maxBytes/namespaceShare {
		return true
	}
	a.set(name, 0)
	a.feed.crowded.Store(&name.Namespace)
	return false
}

func (a *allowance) check() error {
	if a.total <= a.feed.maxBytes {
		return nil
	}
	err := fmt.Errorf("its %s take more than the %d MiB of limits.mirrorMiB", a.feed.resource, a.feed.maxBytes>>20)
	a.usedUp(err)
	return err
}

// takePage takes out of a page what does not fit.
func (a *allowance) takePage(list runtime.Object) error {
	if a.feed.maxBytes == 0 {
		return nil
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	// The reflector holds all pages at once, so what comes twice counts twice. So does a page, or empty ones could go on for ever.
	const perPage = 1 << 10
	a.total += perPage
	items = slices.DeleteFunc(items, func(item runtime.Object) bool {
		name, _ := cache.ObjectToName(item)
		delete(a.byObject, name)
		return !a.take(item)
	})
	return cmp.Or(a.check(), meta.SetList(list, items))
}

func (a *allowance) Add(object any) error { return a.Update(object) }

func (a *allowance) Update(object any) error {
	if changed, ok := object.(runtime.Object); ok && a.feed.maxBytes > 0 {
		if !a.take(changed) {
			return a.ReflectorStore.Delete(object)
		}
		if err := a.check(); err != nil {
			return err
		}
	}
	return a.ReflectorStore.Update(object)
}

func (a *allowance) Delete(object any) error {
	if name, err := cache.ObjectToName(object); err == nil {
		a.set(name, 0)
	}
	return a.ReflectorStore.Delete(object)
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
