package server

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/grants"
)

func (g *gateway) openGrants() (feature, error) {
	_, stored := g.store.API()
	store, ok := stored[v1.GroupName][grants.Resource].(grants.Store)
	if !ok {
		return feature{}, errors.New("the store has no grants")
	}
	service := &grants.Service{
		Settings: func() config.Grants { return g.destinations.Current().Config.Grants },
		Store:    store, Index: &g.grants, Changed: g.grantChanged, Notices: g.grantNotices,
		Clusters: g.grantClusters, User: g.store.User, Issuers: g.store.Issuers,
		Own: g.destinations.Own, Audit: g.audit.Own, Log: g.log,
	}
	return feature{
		resources: service.Resources(),
		run:       []func(context.Context){service.Notices.Run},
		lead:      []func(context.Context){service.Reconcile},
	}, nil
}

func (g *gateway) grantClusters() (clusters []grants.Cluster, fallback string) {
	now := g.destinations.Current()
	for _, c := range now.Clusters {
		if *c.Config.Grants.Enabled {
			clusters = append(clusters, grants.Cluster{
				Name: c.Config.Name, Policy: c.Policy(), DryRunAs: c.DryRunAs,
				Client: func() kubernetes.Interface { return c.ClientFor(grant.Component()) },
			})
		}
	}
	return clusters, now.Config.DefaultCluster
}
