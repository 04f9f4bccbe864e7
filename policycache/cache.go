// Package policycache keeps one RBAC policy in memory, indexed by subject, and the
// namespaces from which the project list is served.
//
// It trusts the API that it mirrors. Readers take no lock and see each role and
// each binding whole; a change costs in proportion to the object that changed.
// The cache is as large as the policy, unless LimitTo bounds it. Err says when it must not be used: before
// all four kinds have been listed, and once a watch has been lost for longer
// than the staleness bound.
package policycache

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Cache is the index of one policy.
type Cache struct {
	// OnChange, if set before Run, is called after each change. It must not block, nor
	// call AllBindings.
	OnChange func(Change)
	// Stands, if set before Run, says whether a namespace is still the one whose UID a
	// RoleBinding records. The bindings of any other count for nothing.
	Stands func(namespace, uid string) bool

	// Users and groups are apart so that equal names share nothing. A service
	// account is the user that Kubernetes makes of its namespace and name.
	users, groups syncMap[string, *subject]
	clusterRoles  syncMap[string, *[]rbacv1.PolicyRule]

	seed         maphash.Seed
	maxStaleness time.Duration
	feeds        [4]feed

	// writing serializes writers and guards the maps below it.
	writing  sync.Mutex
	roles    map[objectKey]*role
	bindings map[objectKey]*Binding
}

// objectKey names a role or a binding; the cluster-wide ones have no namespace.
type objectKey struct{ namespace, name string }

// role is shared by the bindings that refer to it, whether it exists or not, so
// that a change of rules touches no binding.
type role struct {
	rules    atomic.Pointer[[]rbacv1.PolicyRule] // nil while the role is absent
	bindings map[*Binding]struct{}
	// These are a ClusterRole's, for foreseeing aggregation. Cache.writing guards them.
	labels      map[string]string
	aggregation *rbacv1.AggregationRule
}

// subject holds the bindings of one user or group. The slices are never changed
// within their length.
type subject struct {
	clusterWide atomic.Pointer[[]*Binding]
	byNamespace syncMap[string, *[]*Binding]
	// namespaceBits is a Bloom filter of the namespaces in which the subject has ever been bound. Most of a user's
	// groups are bound in few, so this spares most look-ups.
	namespaceBits atomic.Uint64
	count         int // guarded by Cache.writing
}

// Binding is a RoleBinding, or with no namespace a ClusterRoleBinding. It must
// not be changed.
type Binding struct {
	Namespace string
	Name      string
	RoleRef   rbacv1.RoleRef
	Created   time.Time

	role     *role
	subjects []Subject
	// written is nil unless it repeats a subject, or has one that matches nobody.
	written []rbacv1.Subject
	// namespaceExists is nil unless the binding records its namespace's UID.
	namespaceExists func(namespace, uid string) bool
	namespaceUID    string
}

func (b *Binding) isOrphaned() bool {
	return b.namespaceExists != nil && !b.namespaceExists(b.Namespace, b.namespaceUID)
}

// Rules returns the current rules of the binding's role, or false if there is no
// such role.
func (b *Binding) Rules() ([]rbacv1.PolicyRule, bool) {
	if rules := b.role.rules.Load(); rules != nil {
		return *rules, true
	}
	return nil, false
}

// New returns an empty cache, which Run fills.
func New(maxStaleness time.Duration) *Cache {
	c := &Cache{
		seed:         maphash.MakeSeed(),
		maxStaleness: maxStaleness,
		roles:        map[objectKey]*role{},
		bindings:     map[objectKey]*Binding{},
	}
	c.initFeeds()
	return c
}

// Bindings yields the bindings that apply to a user in a namespace, which is
// empty for cluster-wide and non-resource requests. One that names the user in
// several ways comes once for each.
func (c *Cache) Bindings(user string, groups []string, namespace string) iter.Seq[*Binding] {
	return func(yield func(*Binding) bool) {
		bit := c.namespaceBit(namespace)
		if !c.users.load(user).each(namespace, bit, yield) {
			return
		}
		for _, group := range groups {
			if !c.groups.load(group).each(namespace, bit, yield) {
				return
			}
		}
	}
}

// namespaceBit returns a namespace's bit in subject.namespaceBits, or 0 for no namespace.
func (c *Cache) namespaceBit(namespace string) uint64 {
	if namespace == "" {
		return 0
	}
	return 1 << (maphash.String(c.seed, namespace) % 64)
}

func (s *subject) each(namespace string, bit uint64, yield func(*Binding) bool) bool {
	if s == nil {
		return true
	}
	return each(s.in(""), yield) && (s.namespaceBits.Load()&bit == 0 || each(s.in(namespace), yield))
}

func each(bindings []*Binding, yield func(*Binding) bool) bool {
	for _, binding := range bindings {
		if !binding.isOrphaned() && !yield(binding) {
			return false
		}
	}
	return true
}

func (s *subject) in(namespace string) []*Binding {
	var list *[]*Binding
	if namespace == "" {
		list = s.clusterWide.Load()
	} else {
		list = s.byNamespace.load(namespace)
	}
	if list == nil {
		return nil
	}
	return *list
}

// syncMap types sync.Map, a hash trie whose reads take no lock.
type syncMap[K comparable, V comparable] struct{ m sync.Map }

func (m *syncMap[K, V]) load(key K) V {
	value, _ := m.m.Load(key)
	typed, _ := value.(V)
	return typed
}

// store sets a key, or removes it if the value is zero.
func (m *syncMap[K, V]) store(key K, value V) {
	var zero V
	if value == zero {
		m.m.Delete(key)
		return
	}
	m.m.Store(key, value)
}

func (m *syncMap[K, V]) each(visit func(K, V) bool) {
	m.m.Range(func(key, value any) bool {
		typedKey, _ := key.(K)
		typedValue, _ := value.(V)
		return visit(typedKey, typedValue)
	})
}
