// Package destination holds the clusters and services that are in force, and routes each call to
// one of them or to the own API.
//
// It trusts the configuration and the stored Cluster objects. A request can choose among their
// destinations, and can never name an address. A reload builds a whole new Set and then swaps it in, so
// a call sees the old one or the new one, and a Set that fails to build changes nothing.
package destination

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// Registry is the Set that is in force, and the clusters that have joined.
type Registry struct {
	// Clusters is what each cluster is built with.
	Clusters cluster.Options
	// Own is the own API's policy, which decides for services too.
	Own       *access.Policy
	Lifecycle *lifecycle.Lifecycle
	Tunnels   *tunnel.Table

	current atomic.Pointer[Set]
	joined  joinedClusters
}

// NewRegistry returns one without a Set.
func NewRegistry(clusters cluster.Options, own *access.Policy, namespaces *lifecycle.Lifecycle) *Registry {
	return &Registry{
		Clusters: clusters, Own: own, Lifecycle: namespaces, Tunnels: tunnel.NewTable(clusters.PingInterval),
		joined: joinedClusters{changed: make(chan struct{}, 1)},
	}
}

// Current returns the Set that is in force, or nil before the first Activate.
func (r *Registry) Current() *Set { return r.current.Load() }

// Activate puts a Set in force.
func (r *Registry) Activate(s *Set) {
	for i, c := range s.Clusters {
		c.OwnsNamespaces.Store(c == s.owner)
		c.Relabel(s.Config.Clusters[i].Labels)
	}
	r.Lifecycle.SetDefaultCluster(s.DefaultCluster)
	r.current.Store(s)
}

// ClusterNames is in the order of AllClusters.
func (r *Registry) ClusterNames() (names []string) {
	for _, c := range r.Current().AllClusters() {
		names = append(names, c.Config.Name)
	}
	return names
}

// ClusterUID returns no UID for a cluster that has not told it.
func (r *Registry) ClusterUID(name string) (uid types.UID, served bool) {
	if c := r.Current().Cluster(name); c != nil {
		return c.UID(), true
	}
	return "", false
}

// PolicyOf finds the policy of a cluster, or of the own API, by name; empty means the default cluster.
func (r *Registry) PolicyOf(name string) (*access.Policy, error) {
	now := r.Current()
	if c := now.Cluster(cmp.Or(name, now.Config.DefaultCluster)); c != nil {
		return c.Policy(), nil
	}
	if name == routes.OwnAPIName || name == "" && len(now.AllClusters()) == 0 {
		return r.Own, nil
	}
	return nil, fmt.Errorf("must be one of the clusters that `gatehouse cluster list` shows, or %q", routes.OwnAPIName)
}

// LabelsOf returns nil for the own API, and for a cluster that has just been removed labels that are not known.
func (r *Registry) LabelsOf(name string) *selector.Labels {
	switch c := r.Current().Cluster(name); {
	case c != nil:
		return c.Policy().Labels
	case name == routes.OwnAPIName:
		return nil
	}
	return &selector.Labels{}
}

// PolicyOfService returns nil if there is no such service.
func (r *Registry) PolicyOfService(name string) *access.Policy {
	if s := r.Current().Services[name]; s != nil {
		return s.Policy()
	}
	return nil
}

// MayServe is false only if every destination is known to lack a resource. Clusters of a fleet are often away,
// so one that has never told its resources counts only while no cluster has.
func (r *Registry) MayServe(group, resource string) bool {
	told := slices.DeleteFunc(slices.Clone(r.Current().AllClusters()), func(c *cluster.Cluster) bool {
		return c.Object() != nil && c.Policy().Catalog.All() == nil
	})
	return r.Own.Catalog.MayServe(group, resource) || len(told) == 0 && group != v1.GroupName ||
		slices.ContainsFunc(told, func(c *cluster.Cluster) bool { return c.Policy().Catalog.MayServe(group, resource) })
}

// ClusterScoped is true only if some destination has a resource outside namespaces, and no cluster has it in them.
func (r *Registry) ClusterScoped(group, resource string) (known bool) {
	known = r.Own.Catalog.ClusterScoped(group, resource)
	for _, c := range r.Current().AllClusters() {
		if c.Policy().Catalog.Namespaced(group, resource) {
			return false
		}
		known = known || c.Policy().Catalog.ClusterScoped(group, resource)
	}
	return known
}
