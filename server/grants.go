package server

import (
	"cmp"
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/grants"
	"github.com/gatehouse/gatehouse/server/internal/feature/passkeys"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// storeOf returns where a feature's objects are kept. The store has each that is asked for, or no gateway would start.
func (g *gateway) storeOf(resource string) stored.Store {
	_, all := g.store.API()
	return all[v1.GroupName][resource].(stored.Store)
}

func (g *gateway) openGrants(keys *passkeys.Service) feature {
	service := &grants.Service{
		Settings: func() config.Grants { return g.destinations.Current().Config.Grants },
		Store:    g.storeOf(grants.Resource), Index: &g.grants, Policies: &g.grantPolicies, Passkeys: keys,
		Changed: g.grantChanged, Notices: g.notices,
		Clusters: g.grantClusters, Cluster: g.grantCluster, User: g.store.User, Issuers: g.store.Issuers,
		Own: g.destinations.Own, Audit: g.audit.Own, Log: g.log,
	}
	return feature{
		resources: service.Resources(),
		run:       []func(context.Context){service.Notices.Run},
		lead:      []func(context.Context){service.Reconcile},
	}
}

func (g *gateway) grantClusters() (clusters []grants.Cluster) {
	for _, c := range g.destinations.Current().AllClusters() {
		if taking, takes := g.grantCluster(c.Config.Name); takes {
			clusters = append(clusters, taking)
		}
	}
	return clusters
}

// grantCluster takes no name for the default cluster.
func (g *gateway) grantCluster(name string) (_ grants.Cluster, takesGrants bool) {
	now := g.destinations.Current()
	name = cmp.Or(name, now.Config.DefaultCluster)
	c := now.Cluster(name)
	if c == nil || !c.Policy().TakesGrants() {
		return grants.Cluster{Name: name}, false
	}
	return grants.Cluster{
		Name: name, Policy: c.Policy(), DryRunAs: c.DryRunAs, LacksNamespace: c.LacksNamespace,
		Client: func() component.Client { return c.ClientFor(grant.Component()) },
	}, true
}
