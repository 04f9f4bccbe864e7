// Package fleetbindings keeps the real bindings of fleet bindings in the clusters, and writes down how far that has come.
//
// It trusts the stored fleet bindings and each cluster's mirror. It only gives and tidies: no loss of access
// waits for it. It deletes nothing but what has this gateway's name and label, and a slow cluster delays no other.
package fleetbindings

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// Resource is the name in the own API.
const Resource = "fleetbindings"

const (
	interval = 200 * time.Millisecond
	// retryPause follows a failure in a cluster.
	retryPause  = 10 * time.Second
	maxProblems = 20
)

// Cluster is one that this replica serves.
type Cluster interface {
	Policy() *access.Policy
	UID() types.UID
	// Namespaces may be nil.
	Namespaces() *policycache.Namespaces
	// Revision grows with each change of its labels, RBAC or namespaces.
	Revision() uint64
	// Unreachable says why its mirror is not current, or is empty.
	Unreachable() string
	ClientFor(component.Component) component.Client
	CureForRights() string
}

// Store is where fleet bindings are kept.
type Store interface {
	// Change is the gateway's own update. It calls change again after a conflict.
	Change(ctx context.Context, name string, change func(*v1.FleetBinding) error) error
}

// Keeper is the leader's part.
type Keeper struct {
	Index    *fleetbinding.Index
	Store    Store
	Clusters func() []Cluster
	// Gateway tells this gateway's bindings from those of another in front of the same cluster.
	Gateway string
	Log     *slog.Logger
}

// inputs is all that a cluster's bindings follow from.
type inputs struct {
	fleet, cluster uint64
	reachable      bool
}

// progress is one cluster's.
type progress struct {
	seen    inputs
	busy    bool
	retryAt time.Time
	// problems has an entry for each fleet binding that covers the cluster, which is empty if it is in force.
	problems map[version]string
}

// version is one spec of one fleet binding.
type version struct {
	uid        types.UID
	generation int64
}

func versionOf(b *fleetbinding.Binding) version { return version{b.UID, b.Generation} }

// round is one term as the leader.
type round struct {
	*Keeper
	running sync.WaitGroup

	mu       sync.Mutex
	clusters map[Cluster]*progress
	// changed is set if a status may be out of date.
	changed bool
	fleet   uint64
}

// Run lasts until the context ends.
func (k *Keeper) Run(ctx context.Context) {
	r := &round{Keeper: k, clusters: map[Cluster]*progress{}, changed: true}
	defer r.running.Wait()
	r.running.Go(func() { wait.UntilWithContext(ctx, r.storeStatuses, 2*interval) })
	wait.UntilWithContext(ctx, r.startWork, interval)
}

// startWork gives each cluster whose inputs have changed a goroutine.
func (r *round) startWork(ctx context.Context) {
	all, fleet := r.Clusters(), r.Index.Revision()
	// The configuration file may have one cluster under several names, each with labels of its own.
	namesOf := sync.OnceValue(func() map[types.UID][]Cluster {
		byUID := map[types.UID][]Cluster{}
		for _, c := range all {
			byUID[c.UID()] = append(byUID[c.UID()], c)
		}
		return byUID
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed, r.fleet = r.changed || r.fleet != fleet, fleet
	for _, c := range all {
		now, p := inputs{fleet, c.Revision(), c.Unreachable() == ""}, r.clusters[c]
		switch {
		case p == nil:
			p = &progress{}
			r.clusters[c] = p
		case p.busy, p.seen == now && (p.retryAt.IsZero() || time.Now().Before(p.retryAt)):
			continue
		}
		p.seen, p.busy = now, true
		pass := &pass{Keeper: r.Keeper, cluster: c, names: []Cluster{c}}
		if c.UID() != "" {
			pass.names = append(pass.names, namesOf()[c.UID()]...)
		}
		r.running.Go(func() { r.finish(p, pass, pass.run(ctx)) })
	}
	if len(r.clusters) > len(all) {
		served := sets.New(all...)
		maps.DeleteFunc(r.clusters, func(c Cluster, _ *progress) bool { return !served.Has(c) })
		r.changed = true
	}
}

func (r *round) finish(p *progress, done *pass, problems map[version]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed = r.changed || !maps.Equal(p.problems, problems)
	p.busy, p.problems, p.retryAt = false, problems, time.Time{}
	if done.mustRepeat {
		p.retryAt = time.Now().Add(retryPause)
	}
}

// storeStatuses leaves a failure for the next time; the store reports its own outages.
func (r *round) storeStatuses(ctx context.Context) {
	r.mu.Lock()
	changed := r.changed
	r.changed = false
	r.mu.Unlock()
	if !changed {
		return
	}
	all := r.Clusters()
	for _, b := range r.Index.All() {
		status := r.statusOf(b, all)
		if equality.Semantic.DeepEqual(status, b.Status) {
			continue
		}
		err := r.Store.Change(ctx, b.Name, func(stored *v1.FleetBinding) error {
			if stored.UID == b.UID {
				stored.Status = status
			}
			return nil
		})
		r.mu.Lock()
		r.changed = r.changed || err != nil
		r.mu.Unlock()
	}
}

func (r *round) statusOf(b *fleetbinding.Binding, all []Cluster) v1.FleetBindingStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := v1.FleetBindingStatus{ObservedGeneration: b.Generation}
	for _, c := range all {
		if !b.CoversCluster(c.Policy().Labels) {
			continue
		}
		status.Clusters++
		problem, known := "", false
		if p := r.clusters[c]; p != nil {
			problem, known = p.problems[versionOf(b)]
		}
		if !known {
			problem = underWay
		}
		if problem == "" {
			status.ReadyClusters++
		} else if len(status.Problems) < maxProblems {
			status.Problems = append(status.Problems, v1.ClusterProblem{Cluster: c.Policy().Target.Cluster, Message: problem})
		}
	}
	return status
}
