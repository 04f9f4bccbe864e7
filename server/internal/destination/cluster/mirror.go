package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/projects"
)

// firstTryLimit is how long a cluster that neither answers nor fails may hold up the gateway's start.
const firstTryLimit = 10 * time.Second

// mirror is the gateway's copy of a cluster's RBAC, resources and namespaces.
type mirror struct {
	source *connections
	*uidReader
	policy *access.Policy
	// These two are nil if the project list is turned off.
	namespaces *policycache.Namespaces
	projects   *projects.Projects
	tried      chan struct{}
	// discovered is set once discovery has been read, or that has failed.
	discovered atomic.Bool
	revision   atomic.Uint64

	// turns is Options.Starts. wanted holds a signal from a request that waits for the mirror, which then goes first.
	turns      *rate.Limiter
	wanted     chan struct{}
	awaitsTurn atomic.Bool
}

func newMirror(source *connections, review access.Reviewer, options Options) *mirror {
	name, rbac := source.Config.Name, policycache.New(options.MaxStaleness)
	m := &mirror{
		source: source, uidReader: &uidReader{source: source, changed: options.UIDChanged},
		policy: options.Rules.ForCluster(source.Config, rbac, review),
		tried:  make(chan struct{}), turns: options.Starts, wanted: make(chan struct{}, 1),
	}
	rbac.OnChange = func(change policycache.Change) {
		m.revision.Add(1)
		change.Subjects = options.Rules.WithFleetSubjects(change.Subjects)
		options.Streams.PolicyChanged(name, change)
	}
	namespaces := policycache.NewNamespaces(options.MaxStaleness)
	if source.joined != nil {
		rbac.LimitTo(options.MirrorBytes)
		namespaces.LimitTo(options.MirrorBytes)
	}
	if *source.Config.Projects.Enabled {
		m.mirrorNamespaces(namespaces, options.Streams)
	}
	return m
}

// mirrorNamespaces serves the project list and namespace selectors.
func (m *mirror) mirrorNamespaces(namespaces *policycache.Namespaces, open *streams.Registry) {
	m.namespaces, m.projects = namespaces, projects.New(m.policy, namespaces, m.source.log)
	if m.source.Config.Projects.AllNamespaces {
		m.policy.AllNamespaces = namespaces.Names
	}
	namespaces.OnChange = func(name string) {
		if m.policy.AllNamespaces != nil {
			open.CheckAll(func(c *call.Call) bool {
				return c.Verdict.View == access.Namespaces && c.Access.Target == m.policy.Target
			})
		}
		m.revision.Add(1)
		m.projects.NamespaceChanged(name)
	}
	namespaces.OnRelabel = func(name string) {
		open.CheckAll(func(c *call.Call) bool {
			return c.Access.Target.UpstreamCluster() == m.source.Config.Name &&
				(c.Access.Action.Namespace == name || c.Access.Action.Resource == "namespaces" || c.Access.As != nil)
		})
	}
	m.policy.Labels.OfNamespace = func(name string) (map[string]string, bool) {
		if found := namespaces.Get(name); found != nil && namespaces.Err() == nil {
			return found.Labels, true
		}
		return nil, false
	}
}

// Namespaces is nil if the project list is turned off.
func (m *mirror) Namespaces() *policycache.Namespaces { return m.namespaces }

// Revision grows with each change of the cluster's labels, RBAC or namespaces.
func (m *mirror) Revision() uint64 { return m.revision.Load() }

// awaitTurn comes before follow.
func (m *mirror) awaitTurn(ctx context.Context) {
	if m.turns == nil {
		return
	}
	m.awaitsTurn.Store(true)
	select {
	case <-ctx.Done():
	case <-m.wanted:
	case <-time.After(m.turns.Reserve().Delay()):
	}
}

func (m *mirror) hurry() {
	select {
	case m.wanted <- struct{}{}:
	default:
	}
}

// Policy decides by the mirror, the caller's limits and the deny rules.
func (m *mirror) Policy() *access.Policy { return m.policy }

// follow lasts until the context ends.
func (m *mirror) follow(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	via := m.source.unrestrictedTransport(policycache.Component().Name)
	if m.source.joined == nil {
		via = m.before(via)
		running.Go(func() { m.keepRetrying(ctx) })
	}
	running.Go(func() { m.policy.RBAC.Run(ctx, m.source.clientVia(policycache.Component(), via).RbacV1().RESTClient()) })
	if m.namespaces != nil {
		running.Go(func() { m.namespaces.Run(ctx, m.source.ClientFor(projects.Component()).CoreV1().RESTClient()) })
	}
	m.policy.Catalog.Follow(ctx, m.source.unrestrictedClient(catalog.Component().Name), func() { m.discovered.Store(true) })
}

// Tried is closed once the cluster's policy has been read, or that has failed.
func (m *mirror) Tried() <-chan struct{} { return m.tried }

// Err returns nil while the cluster's routes can be served.
func (m *mirror) Err() error { return m.policy.RBAC.Err() }

// NamespacesUnusable reports whether the mirror of the namespaces has fallen too far behind, or has yet to be read.
func (m *mirror) NamespacesUnusable() bool { return m.namespaces != nil && m.namespaces.Err() != nil }

func (m *mirror) awaitFirstTry(ctx context.Context, examined func() bool) {
	defer m.awaitsTurn.Store(false)
	defer close(m.tried)
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < firstTryLimit; time.Sleep(10 * time.Millisecond) {
		projectsTried := m.namespaces == nil || !errors.Is(m.namespaces.Err(), policycache.ErrNotSynced)
		if m.policy.RBAC.Err() == nil && m.discovered.Load() && examined() && projectsTried || m.policy.RBAC.LastFailure() != nil {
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
		sleep.UntilTick(ctx, time.Second)
	}
}
