package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/service"
)

// destinations is the part of the configuration that a reload replaces, as a whole. It is not
// changed once it is in force.
type destinations struct {
	config   *config.Config
	clusters []*cluster.Cluster
	services map[string]service.Service
	// home mirrors the namespaces of owner, which is nil if there is no default cluster.
	home   *lifecycle.Home
	owner  *cluster.Cluster
	router *router
}

// readDestinations takes over from old whatever has not changed, with its caches, connections
// and streams. It connects to nothing, and leaves old as it is.
func (in *inputs) readDestinations(settings *config.Config, old *destinations) (*destinations, error) {
	d := &destinations{config: settings}
	var faults []error
	for _, entry := range settings.Clusters {
		c := old.cluster(entry.Name)
		if c == nil || !c.Config.SameAs(entry) {
			var err error
			c, err = cluster.New(entry, cluster.Options{
				MaxStaleness: settings.Storage.MaxStaleness.Duration(), PingInterval: settings.PingInterval.Duration(),
				DenyRules: &in.denyRules, Hooks: in.hooks, Log: in.log, Replaces: c,
			})
			faults = append(faults, err)
		}
		if d.clusters = append(d.clusters, c); entry.OwnsNamespaces {
			d.owner = c
		}
	}
	err := errors.Join(faults...)
	if err == nil {
		d.services, err = service.New(settings, in.policy, d.clusters, in.log)
	}
	if err != nil {
		return nil, err
	}
	for _, entry := range settings.Services {
		if old.config != nil && old.config.HasService(entry, settings) && (entry.URL != "" || old.cluster(entry.Cluster) == d.cluster(entry.Cluster)) {
			d.services[entry.Name] = old.services[entry.Name]
		}
	}
	switch {
	case old.home != nil && old.owner == d.owner:
		d.home = old.home
	case d.owner == nil:
		d.home = in.lifecycle.NewHome("", nil)
	default:
		d.home = in.lifecycle.NewHome(d.owner.Config.Name, d.owner.ClientFor(lifecycle.Component()).CoreV1())
	}
	return d, nil
}

// cluster returns nil for a name that none has.
func (d *destinations) cluster(name string) *cluster.Cluster {
	if at := slices.IndexFunc(d.clusters, func(c *cluster.Cluster) bool { return c.Config.Name == name }); at >= 0 {
		return d.clusters[at]
	}
	return nil
}

// stillServes is false of a call whose cluster or service a reload has removed or replaced.
func (d *destinations) stillServes(c *call.Call) bool {
	if c.Service != "" {
		return d.services[c.Service] == c.Destination
	}
	return c.Cluster == routes.OwnAPIName || d.cluster(c.Cluster) == c.Destination
}

// routes returns the prefix of each cluster and service.
func (d *destinations) routes() (prefixes []string) {
	for _, c := range d.clusters {
		prefixes = append(prefixes, routes.Clusters+"/"+c.Config.Name)
	}
	for name := range d.services {
		prefixes = append(prefixes, routes.Services+"/"+name)
	}
	return prefixes
}

// task is something of a destination's that runs for as long as that is in force.
type task interface{ Run(context.Context) }

func (d *destinations) tasks() []task {
	tasks := []task{d.home}
	for _, c := range d.clusters {
		tasks = append(tasks, c)
	}
	for _, s := range d.services {
		if withFiles, ok := s.(task); ok {
			tasks = append(tasks, withFiles)
		}
	}
	return tasks
}

func (g *gateway) clusterNames() (names []string) {
	for _, c := range g.now().clusters {
		names = append(names, c.Config.Name)
	}
	return names
}

func (g *gateway) mayServe(group, resource string) bool {
	return g.own.Catalog().MayServe(group, resource) ||
		slices.ContainsFunc(g.now().clusters, func(c *cluster.Cluster) bool { return c.Catalog().MayServe(group, resource) })
}

func (g *gateway) clusterScoped(group, resource string) (known bool) {
	known = g.own.Catalog().ClusterScoped(group, resource)
	for _, c := range g.now().clusters {
		if c.Catalog().Namespaced(group, resource) {
			return false
		}
		known = known || c.Catalog().ClusterScoped(group, resource)
	}
	return known
}

// destination finds a cluster, or the own API, by name; empty means the default.
func (g *gateway) destination(name string) (string, call.Decider, error) {
	now := g.now()
	if name == "" {
		name = now.config.DefaultCluster
	}
	if c := now.cluster(name); c != nil {
		return name, c, nil
	}
	if name == routes.OwnAPIName || name == "" && len(now.clusters) == 0 {
		return routes.OwnAPIName, g.own, nil
	}
	return "", nil, fmt.Errorf("must be one of %q", append(g.clusterNames(), routes.OwnAPIName))
}
