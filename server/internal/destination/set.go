package destination

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/service"
)

// Set is the part of the configuration that a reload replaces, as a whole. It is never changed.
type Set struct {
	Config *config.Config
	// Built is when the configuration was read.
	Built    time.Time
	Clusters []*cluster.Cluster
	Services map[string]call.Destination
	// DefaultCluster mirrors the namespaces of owner, which is nil if there is no default cluster.
	DefaultCluster *lifecycle.DefaultCluster
	owner          *cluster.Cluster

	// routes is by Route.Name, and byHost by a cluster's host name.
	routes, byHost map[string]call.Route
}

// Build reads the files of a configuration's destinations. It takes over from the current Set
// whatever has not changed, with its caches, connections and streams. It connects to nothing,
// and leaves the current Set as it is.
func (r *Registry) Build(settings *config.Config) (*Set, error) {
	old := cmp.Or(r.Current(), &Set{Config: &config.Config{}})
	s := &Set{
		Config: settings, Built: time.Now(),
		Services: map[string]call.Destination{}, routes: map[string]call.Route{}, byHost: map[string]call.Route{},
	}
	if err := r.buildClusters(s, old); err != nil {
		return nil, err
	}
	if err := r.buildServices(s, old); err != nil {
		return nil, err
	}
	switch {
	case old.DefaultCluster != nil && old.owner == s.owner:
		s.DefaultCluster = old.DefaultCluster
	case s.owner == nil:
		s.DefaultCluster = r.Lifecycle.NewDefaultCluster("", nil)
	default:
		s.DefaultCluster = r.Lifecycle.NewDefaultCluster(s.owner.Config.Name, s.owner.ClientFor(lifecycle.Component()).CoreV1())
	}
	return s, nil
}

func (r *Registry) buildClusters(s, old *Set) (faults error) {
	for _, entry := range s.Config.Clusters {
		c := old.Cluster(entry.Name)
		if c == nil || !c.Config.SameAs(entry) {
			var err error
			if c, err = cluster.New(entry, r.Clusters, c); err != nil {
				faults = errors.Join(faults, err)
				continue
			}
		}
		s.Clusters = append(s.Clusters, c)
		if entry.OwnsNamespaces {
			s.owner = c
		}
		route := call.Route{Destination: c, Identities: c.Identities, Name: routes.Clusters + "/" + entry.Name}
		s.routes[route.Name] = route
		for _, host := range entry.Hosts {
			s.byHost[host] = route
		}
	}
	return faults
}

func (r *Registry) buildServices(s, old *Set) (faults error) {
	for i, entry := range s.Config.Services {
		behind := s.Cluster(entry.Cluster)
		built, err := service.New(fmt.Sprintf("services[%d]", i), entry, s.Config, r.Own, behind, r.Clusters.Log)
		faults = errors.Join(faults, err)
		if old.Config.HasService(entry, s.Config) && (entry.URL != "" || old.Cluster(entry.Cluster) == behind) {
			built = old.Services[entry.Name]
		}
		name := routes.Services + "/" + entry.Name
		s.Services[entry.Name], s.routes[name] = built, call.Route{Destination: built, Name: name}
	}
	return faults
}

// Cluster returns nil for a name that none has.
func (s *Set) Cluster(name string) *cluster.Cluster {
	c, _ := s.routes[routes.Clusters+"/"+name].Destination.(*cluster.Cluster)
	return c
}

// RouteNames returns the name of each cluster's and service's route.
func (s *Set) RouteNames() []string { return slices.Collect(maps.Keys(s.routes)) }
