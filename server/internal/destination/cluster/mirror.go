package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/projects"
)

// firstTryLimit is how long a cluster that neither answers nor fails may hold up the gateway's start.
const firstTryLimit = 10 * time.Second

// mirror is the gateway's copy of a cluster's RBAC, resources and namespaces.
type mirror struct {
	source *connections
	*uidReader
	policy *access.Policy
	// projects is nil if the project list is turned off.
	projects *projects.Projects
	tried    chan struct{}
}

func newMirror(source *connections, review access.Reviewer, options Options) (_ *mirror, err error) {
	rbac := policycache.New(options.MaxStaleness)
	rbac.OnChange = func(change policycache.Change) { options.Streams.PolicyChanged(source.Config.Name, change) }
	m := &mirror{source: source, policy: options.Rules.ForCluster(source.Config, rbac, review), tried: make(chan struct{})}
	m.uidReader = &uidReader{source: source, changed: options.UIDChanged}
	if *source.Config.Projects.Enabled {
		m.projects, err = projects.New(m.policy, options.MaxStaleness, source.log)
	}
	return m, err
}

// Policy decides by the mirror, the caller's limits and the deny rules.
func (m *mirror) Policy() *access.Policy { return m.policy }

// follow lasts until the context ends. The first try also waits for examined.
func (m *mirror) follow(ctx context.Context, examined func() bool) {
	var running sync.WaitGroup
	var discovered atomic.Bool
	rbac := m.source.clientVia(policycache.Component(), m.before(m.source.unrestrictedTransport(policycache.Component().Name)))
	running.Go(func() { m.policy.RBAC.Run(ctx, rbac.RbacV1().RESTClient()) })
	running.Go(func() { m.keepRetrying(ctx) })
	running.Go(func() {
		m.policy.Catalog.Follow(ctx, m.source.ClientFor(catalog.Component()).RESTClient(), func() { discovered.Store(true) })
	})
	if m.projects != nil {
		running.Go(func() { m.projects.Run(ctx, m.source.ClientFor(projects.Component()).CoreV1().RESTClient()) })
	}
	m.awaitFirstTry(ctx, func() bool { return discovered.Load() && examined() })
	m.report(ctx)
	running.Wait()
}

// Tried is closed once the cluster's policy has been read, or that has failed.
func (m *mirror) Tried() <-chan struct{} { return m.tried }

// Err returns nil while the cluster's routes can be served.
func (m *mirror) Err() error { return m.policy.RBAC.Err() }

// ProjectsStale reports whether the project list has fallen too far behind to be served.
func (m *mirror) ProjectsStale() bool {
	return m.projects != nil && errors.Is(m.projects.Err(), policycache.ErrStale)
}

func (m *mirror) awaitFirstTry(ctx context.Context, restTried func() bool) {
	defer close(m.tried)
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < firstTryLimit; time.Sleep(10 * time.Millisecond) {
		projectsTried := m.projects == nil || !errors.Is(m.projects.Err(), policycache.ErrNotSynced)
		if m.policy.RBAC.Err() == nil && restTried() && projectsTried || m.policy.RBAC.LastFailure() != nil {
			return
		}
	}
}

// report logs when the mirror fails or recovers, and reminds while it is failing.
func (m *mirror) report(ctx context.Context) {
	const reminder = time.Minute
	var warned time.Time
	for announced := false; ctx.Err() == nil; {
		err := cmp.Or(m.policy.RBAC.LastFailure(), m.policy.RBAC.Err())
		switch {
		case err == nil && !announced:
			m.source.log.Info("mirroring the cluster's RBAC", "server", m.source.server.String())
			announced, warned = true, time.Time{}
		case err != nil && time.Since(warned) > reminder:
			m.source.log.Warn("waiting for the cluster; check that it runs and that its kubeconfig may list and watch RBAC",
				"kubeconfig", m.source.Config.Kubeconfig, "error", err)
			announced, warned = false, time.Now()
		}
		sleep.For(ctx, time.Second)
	}
}
