package server

import (
	"context"
	"errors"

	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/kubernetes"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/grants"
)

type grantsState struct {
	index   grants.Index
	notices *grants.Notices
}

func (in *inputs) readGrants() (err error) {
	in.grants.notices, err = grants.NewNotices(in.config.Grants, in.log)
	return err
}

func (g *gateway) openGrants(context.Context) (feature, error) {
	_, stored := g.store.API()
	store, ok := stored[v1.GroupName][grants.Resource].(rest.StandardStorage)
	if !ok {
		return feature{}, errors.New("the store has no grants")
	}
	service := &grants.Service{
		Settings: g.config.Grants, Store: store, Index: &g.grants.index, Changed: g.grantChanged, Notices: g.grants.notices,
		Clusters: g.grantClusters, User: g.store.User, Own: func() call.Decider { return g.own }, Audit: g.audit.Own, Log: g.log,
	}
	return feature{resources: service.Resources(), run: []func(context.Context){service.Notices.Run}, lead: []func(context.Context){service.Keep}}, nil
}

func (g *gateway) grantClusters() (clusters []grants.Cluster, fallback string) {
	now := g.now()
	for _, c := range now.clusters {
		if *c.Config.Grants.Enabled {
			clusters = append(clusters, grants.Cluster{Decider: c, Name: c.Config.Name, Rehearse: c.Rehearse, Client: func() kubernetes.Interface {
				return c.ClientFor(grants.Component())
			}})
		}
	}
	return clusters, now.config.DefaultCluster
}

func (g *gateway) grantChanged(name string, grant *v1.Grant) {
	if loser := g.grants.index.Set(name, grant); loser != "" {
		g.streams.SubjectsChanged(policycache.Subject{Name: loser})
	}
}

// withGrants returns a caller with those that are active in a cluster, unless that takes none any more.
func (g *gateway) withGrants(caller *identity.Caller, cluster string) *identity.Caller {
	if with := g.grants.index.Apply(caller, cluster); with != caller {
		if c := g.now().cluster(cluster); c != nil && *c.Config.Grants.Enabled {
			return with
		}
	}
	return caller
}
