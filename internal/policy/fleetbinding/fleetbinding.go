// Package fleetbinding is what every layer must agree on about fleet bindings: the group of
// each, and who is in it for which request.
//
// It trusts the stored objects. A cluster's real bindings name only that group, which no source
// of identities may assert. The gateway adds it to a request only while the fleet binding covers
// the user, the cluster and the namespace. So access ends at once, whatever a cluster still holds.
package fleetbinding

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
)

// Prefix begins each fleet binding's group, and the names of its real bindings and role.
const Prefix = "gatehouse:fleet:"

// RolesComponent keeps the roles of fleet bindings that have rules. Their bindings are kept by the component for grants.
func RolesComponent() component.Component {
	return component.Component{Name: "fleet-roles", Rules: []rbacv1.PolicyRule{
		component.Rule("create get delete escalate", rbacv1.GroupName, "clusterroles"),
	}}
}

// Binding is a stored fleet binding, ready to be matched. It is never changed.
type Binding struct {
	*v1.FleetBinding
	// Group is the one subject of its real bindings. It changes with the role, so that a cluster's
	// binding to the role from before counts for nobody.
	Group string

	selectors selector.Pair
}

func newBinding(stored *v1.FleetBinding) *Binding {
	spec := &stored.Spec
	role, _ := json.Marshal(v1.FleetBindingSpec{ClusterRole: spec.ClusterRole, Rules: spec.Rules, ClusterWide: spec.ClusterWide})
	digest := sha256.Sum256(append(role, stored.UID...))
	return &Binding{
		FleetBinding: stored, Group: fmt.Sprintf("%s%s:%x", Prefix, stored.Name, digest[:12]),
		selectors: selector.Compile(spec.ClusterSelector, spec.NamespaceSelector),
	}
}

// CoversCluster reports whether the binding gives anything in a cluster.
func (b *Binding) CoversCluster(labels *selector.Labels) bool {
	return b.Spec.ClusterSelector != nil && b.selectors.OpensCluster(labels)
}

// Covers reports whether the binding counts for a request in a cluster's namespace, or with none outside them.
func (b *Binding) Covers(labels *selector.Labels, namespace string) bool {
	switch {
	case !b.CoversCluster(labels):
		return false
	case b.Spec.ClusterWide:
		return true
	case b.selectors.SelectsNamespaces():
		return namespace != "" && b.selectors.OpensNamespace(labels, namespace)
	}
	return slices.Contains(b.Spec.Namespaces, namespace)
}

// SelectsNamespace reports whether a namespaceSelector, if the binding has one, matches a namespace.
func (b *Binding) SelectsNamespace(namespace metav1.Object) bool {
	return b.selectors.MatchesNamespace(namespace.GetLabels())
}

// Index is every fleet binding, read without a lock. Its zero value is empty.
type Index struct {
	byName   map[string]*Binding
	built    lazy.Index[lookup]
	revision atomic.Uint64
}

type lookup struct {
	all              []*Binding
	byGroupOfBinding map[string]*Binding
	byUser, byGroup  map[string][]*Binding
}

// Set adds or replaces a fleet binding, or with nil removes it. It returns the subjects of the old one
// and of the new, or none if only the metadata or the status differ.
func (x *Index) Set(name string, stored *v1.FleetBinding) (affected []rbacv1.Subject) {
	x.built.Change(func() {
		if x.byName == nil {
			x.byName = map[string]*Binding{}
		}
		old := x.byName[name]
		if old != nil {
			affected = old.Spec.Subjects
			delete(x.byName, name)
		}
		if stored == nil || stored.DeletionTimestamp != nil {
			return
		}
		x.byName[name], affected = newBinding(stored), slices.Concat(affected, stored.Spec.Subjects)
		if old != nil && old.UID == stored.UID && old.Generation == stored.Generation {
			affected = nil
		}
	})
	if len(affected) > 0 {
		x.revision.Add(1)
	}
	return affected
}

// Revision grows with each change of a spec.
func (x *Index) Revision() uint64 { return x.revision.Load() }

func (x *Index) build() lookup {
	l := lookup{byGroupOfBinding: map[string]*Binding{}, byUser: map[string][]*Binding{}, byGroup: map[string][]*Binding{}}
	for _, name := range slices.Sorted(maps.Keys(x.byName)) {
		b := x.byName[name]
		l.all, l.byGroupOfBinding[b.Group] = append(l.all, b), b
		for _, s := range b.Spec.Subjects {
			switch s.Kind {
			case rbacv1.UserKind:
				l.byUser[s.Name] = append(l.byUser[s.Name], b)
			case rbacv1.GroupKind:
				l.byGroup[s.Name] = append(l.byGroup[s.Name], b)
			}
		}
	}
	return l
}

// All returns the fleet bindings in the order of their names. The slice must not be changed.
func (x *Index) All() []*Binding { return x.built.Get(x.build).all }

// ByGroup returns the fleet binding whose real bindings name a group, or nil.
func (x *Index) ByGroup(group string) *Binding { return x.built.Get(x.build).byGroupOfBinding[group] }

// Naming returns the fleet bindings that name a user or one of their groups, and of which a test is true.
// No service account has any. x may be nil.
func (x *Index) Naming(u *user.DefaultInfo, counts func(*Binding) bool) (found []*Binding) {
	if x == nil {
		return nil
	}
	l := x.built.Get(x.build)
	if len(l.all) == 0 || strings.HasPrefix(u.Name, serviceaccount.ServiceAccountUsernamePrefix) {
		return nil
	}
	add := func(named []*Binding) {
		for _, b := range named {
			if counts(b) && !slices.Contains(found, b) {
				found = append(found, b)
			}
		}
	}
	add(l.byUser[u.Name])
	for _, group := range u.Groups {
		add(l.byGroup[group])
	}
	return found
}
