package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/feature/fleet"
	"github.com/gatehouse/gatehouse/server/internal/feature/fleetbindings"
	"github.com/gatehouse/gatehouse/server/internal/feature/grants"
)

// This file is the clusters that join through connectors, and the fleet bindings for all clusters.

func (g *gateway) openFleet() (feature, error) {
	_, stored := g.store.API()
	clusters, hasClusters := stored[v1.GroupName][fleet.Resource].(fleet.Store)
	bindings, hasBindings := stored[v1.GroupName][fleetbindings.Resource].(fleetbindings.Store)
	if !hasClusters || !hasBindings {
		return feature{}, errors.New("the store has no clusters or no fleet bindings")
	}
	if err := g.destinations.CheckNames(g.destinations.Current()); err != nil {
		return feature{}, config.Report(g.options.ConfigFile, err)
	}
	service := &fleet.Service{
		Store: clusters, Tunnels: g.destinations.Tunnels, Configured: g.configuredClusters, Reserve: g.reserveCluster,
		SharesMark: g.identity.SharesMark,
		Find: func(name string) fleet.Cluster {
			if c := g.destinations.Current().Cluster(name); c != nil {
				return c
			}
			return nil
		},
		Joined: func() (joined []fleet.Cluster) {
			for _, c := range g.destinations.Joined() {
				joined = append(joined, c)
			}
			return joined
		},
		Access: g.accessTo, Unready: g.takesNoConnectors, Audit: g.audit.Own, Log: g.log,
	}
	keeper := &fleetbindings.Keeper{
		Index: &g.rules.Fleet, Store: bindings, Gateway: hex.EncodeToString(g.store.keyFor("fleet bindings")[:4]), Log: g.log,
		Clusters: func() (all []fleetbindings.Cluster) {
			for _, c := range g.destinations.Current().AllClusters() {
				all = append(all, c)
			}
			return all
		},
	}
	// Tunnels outlast the server's shutdown, since its last requests need them.
	tunnels, closeTunnels := context.WithCancel(context.Background())
	return feature{
		resources: service.Resources(),
		paths: map[string]func(*call.Call) error{"GET " + routes.Connect: func(c *call.Call) error {
			return service.Connect(tunnels, c)
		}},
		run: []func(context.Context){func(ctx context.Context) {
			defer closeTunnels()
			g.runJoined(ctx)
		}},
		lead: []func(context.Context){service.Lead, keeper.Run},
	}, nil
}

// reserveCluster keeps a cluster's UID from other joins, on any replica, until release.
// It returns a name that the cluster has already, or "".
func (g *gateway) reserveCluster(ctx context.Context, uid types.UID) (name string, release func(), _ error) {
	key := fmt.Sprintf("joins/%x", sha256.Sum256([]byte(uid)))
	release, err := g.store.Lock(ctx, key, 30*time.Second)
	if err != nil {
		return "", nil, err
	}
	// Only a recent join can be one that this replica has not heard of. Reading all clusters for every join would cost too much.
	isFirst, err := g.store.Spend(ctx, key, g.config.Storage.MaxStaleness.Duration()+time.Minute)
	var stored []*v1.Cluster
	if err == nil && !isFirst {
		stored, err = g.store.Clusters(ctx)
	}
	if err != nil {
		release()
		return "", nil, err
	}
	if at := slices.IndexFunc(stored, func(c *v1.Cluster) bool { return c.Status.UID == uid }); at >= 0 {
		return stored[at].Name, release, nil
	}
	return g.clusters.NameOf(uid), release, nil
}

// takesNoConnectors does not wait for readiness, so that the clusters are back when that comes.
func (g *gateway) takesNoConnectors() error {
	if g.stopping.Load() {
		return g.ready()
	}
	return g.store.Err()
}

// runJoined runs the clusters of the Cluster objects, and keeps in step what names them.
func (g *gateway) runJoined(ctx context.Context) {
	var before []string
	g.destinations.RunJoined(ctx, func() {
		now := g.joinedNames(nil)
		for name := range sets.New(before...).Delete(now...) {
			g.monitor.requests.Forget(routes.Clusters + "/" + name)
		}
		if !slices.Equal(before, now) {
			g.identity.ServeJoined(now)
		}
		before = now
	})
}

// joinedNames takes nil for all.
func (p *policies) joinedNames(wanted func(*cluster.Cluster) bool) (names []string) {
	now := p.destinations.Current()
	for _, c := range now.AllClusters()[len(now.Clusters):] {
		if wanted == nil || wanted(c) {
			names = append(names, c.Config.Name)
		}
	}
	return names
}

// templateFor has the clusters of the configuration file, and of the others those that a caller sees.
func (g *gateway) templateFor(caller *identity.Caller) ([]byte, error) {
	// Whoever may list all clusters makes kubeconfigs for others too.
	seesAll, _ := g.destinations.Own.Allows(caller,
		&authorizer.AttributesRecord{ResourceRequest: true, Verb: "list", APIGroup: v1.GroupName, Resource: fleet.Resource})
	return g.identity.Template(g.joinedNames(func(c *cluster.Cluster) bool { return seesAll || g.accessTo(caller, c.Policy()) != "" }))
}

// accessTo is empty if a caller has no right in a cluster, and may not ask for one.
func (p *policies) accessTo(caller *identity.Caller, policy *access.Policy) v1.ClusterAccess {
	if !policy.TokenOpens(&caller.Credential) {
		return ""
	}
	if len(caller.Credential.Clusters) > 0 || policy.HasAnyRight(p.withGrants(caller, policy.Target.Cluster)) {
		return v1.ClusterAccessGranted
	}
	if _, hasUser := caller.Self(); !hasUser || !policy.TakesGrants() {
		return ""
	}
	asking := v1.Action{Verb: "create", APIGroup: v1.GroupName, Resource: grants.Resource}
	if verdict, _ := p.destinations.Own.Ask(context.Background(), access.Survey, caller, access.Action{Action: asking}); verdict.Allowed {
		return v1.ClusterAccessRequestable
	}
	return ""
}

func (p *policies) configuredClusters() (all []v1.Cluster) {
	now := p.destinations.Current()
	for _, entry := range now.Config.Clusters {
		all = append(all, v1.Cluster{
			// Clients that watch insist on some resource version.
			ObjectMeta: metav1.ObjectMeta{
				Name: entry.Name, Labels: entry.Labels, CreationTimestamp: metav1.NewTime(now.Built), ResourceVersion: "1",
			},
			Spec: entry.Spec(), Status: v1.ClusterStatus{Source: v1.ClusterOfConfiguration},
		})
	}
	return all
}

func (p *policies) clusterChanged(name string, object *v1.Cluster) {
	before, _ := p.destinations.ClusterUID(name)
	if p.destinations.SetObject(name, object) {
		p.streams.CheckAll(func(c *call.Call) bool { return c.Access.Target.Cluster == name })
	}
	if now, _ := p.destinations.ClusterUID(name); now != before {
		p.clustersChanged()
	}
}

func (p *policies) fleetBindingChanged(name string, binding *v1.FleetBinding) {
	if affected := p.rules.Fleet.Set(name, binding); len(affected) > 0 {
		p.streams.SubjectsChanged(policycache.SubjectsOf("", affected)...)
	}
}

// examineFleet takes a cluster that is away as normal, and one whose connector is there as one that should work.
func (p *policies) examineFleet() (findings []Finding) {
	joined, away := p.destinations.Joined(), 0
	for _, c := range joined {
		var status v1.ClusterStatus
		c.Describe(&status)
		switch check := "cluster " + c.Config.Name; {
		case status.Connectors == 0:
			away++
		case !status.Connected:
			findings = append(findings, finding.Fail(check, status.Message, "check that its API server runs; else "+c.CureForRights()))
		case c.Policy().RBAC.LeftOut() != "":
			findings = append(findings, finding.Warn(check,
				fmt.Sprintf("the roles or bindings of the namespace %q are past their share of "+
					"limits.mirrorMiB, so some of them allow nothing", c.Policy().RBAC.LeftOut()), "delete the largest, or raise that key"))
		case len(c.WithoutCredential()) > 0:
			findings = append(findings, finding.Warn(check, fmt.Sprintf("its connector has no account for the components %q",
				c.WithoutCredential()), "turn their features off in the Cluster's spec, or on in the connector's chart"))
		}
	}
	if len(joined) > 0 {
		findings = append(findings, finding.Pass("connectors", "%d of %d clusters have one attached", len(joined)-away, len(joined)))
	}
	findings = append(findings, p.examineLabels()...)
	for _, b := range p.rules.Fleet.All() {
		if status := &b.Status; len(status.Problems) > 0 {
			findings = append(findings, finding.Warn("fleet binding "+b.Name,
				fmt.Sprintf("it is in force in %d of %d clusters; in %q %s",
					status.ReadyClusters, status.Clusters, status.Problems[0].Cluster, status.Problems[0].Message),
				"see `kubectl --context gatehouse get fleetbinding "+b.Name+" -o yaml`"))
		}
	}
	return findings
}

// examineLabels finds a cluster that the configuration file has given a further name, with other labels.
func (p *policies) examineLabels() (findings []Finding) {
	first := map[types.UID]*cluster.Cluster{}
	for _, c := range p.destinations.Current().AllClusters() {
		other := first[c.UID()]
		if other == nil {
			first[c.UID()] = c
		} else if c.UID() != "" && !maps.Equal(c.Policy().Labels.OfCluster(), other.Policy().Labels.OfCluster()) {
			findings = append(findings, finding.Warn("cluster "+c.Config.Name,
				fmt.Sprintf("it is also served as %q, with other labels, so a rule's clusterSelector may hold under only one name",
					other.Config.Name),
				"give both the same labels, or remove one"))
		}
	}
	return findings
}
