package destination

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	Built time.Time
	// Clusters is those of the configuration file.
	Clusters []*cluster.Cluster
	Services map[string]call.Destination
	// DefaultCluster mirrors the namespaces of owner, which is nil if there is no default cluster.
	DefaultCluster *lifecycle.DefaultCluster
	owner          *cluster.Cluster

	// routes is by Route.Name, and byHost by a cluster's host name.
	routes, byHost map[string]call.Route
	// joined is the Registry's, and nil in a Set that it has not built.
	joined *joinedClusters
}

// Build reads the files of a configuration's destinations. It takes over from the current Set
// whatever has not changed, with its caches, connections and streams. It connects to nothing,
// and leaves the current Set as it is.
func (r *Registry) Build(settings *config.Config) (*Set, error) {
	old := cmp.Or(r.Current(), &Set{Config: &config.Config{}})
	s := &Set{
		Config: settings, Built: time.Now(), joined: &r.joined,
		Services: map[string]call.Destination{}, routes: map[string]call.Route{}, byHost: map[string]call.Route{},
	}
	if err := cmp.Or(r.CheckNames(s), r.buildClusters(s, old)); err != nil {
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
		c := clusterOf(old.routes[routes.Clusters+"/"+entry.Name])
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
		route := routeTo(c)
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

// route finds a cluster's or a service's by its Name. It returns the zero Route if there is none.
func (s *Set) route(name string) call.Route {
	route, configured := s.routes[name]
	if clusterName, isCluster := strings.CutPrefix(name, routes.Clusters+"/"); !configured && isCluster && s.joined != nil {
		return s.joined.route(clusterName)
	}
	return route
}

// Cluster returns one of the configuration file or one that has joined, or nil for a name that none has.
func (s *Set) Cluster(name string) *cluster.Cluster {
	return clusterOf(s.route(routes.Clusters + "/" + name))
}

// AllClusters returns those of the configuration file in its order, and then those that have joined by their names.
// Another replica, with another file, may have let an object take a name that this file has. The file's cluster then keeps it here.
func (s *Set) AllClusters() []*cluster.Cluster {
	all := slices.Clip(s.Clusters)
	for _, c := range s.joined.all() {
		if len(s.Clusters) == 0 || s.Cluster(c.Config.Name) == c {
			all = append(all, c)
		}
	}
	return all
}

// RouteNames returns the name of each cluster's and service's route.
func (s *Set) RouteNames() []string {
	names := slices.Collect(maps.Keys(s.routes))
	for _, c := range s.AllClusters()[len(s.Clusters):] {
		names = append(names, routeTo(c).Name)
	}
	return names
}
