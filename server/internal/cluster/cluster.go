// Package cluster is a Kubernetes cluster as a destination: a mirror of its RBAC,
// and the hand-off to its API server.
//
// It trusts the cluster's kubeconfig, and that a call has been sanitized and
// authenticated. The API server's address comes from that file or from endpoints, and its
// certificate is always verified. One function, last before the wire, writes the
// caller's identity, and sends nothing if it cannot: a request never runs as the
// gateway, save through a service. Each of the gateway's own parts has a client of its
// own, which sends only what that part declares.
package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/admit"
	"github.com/gatehouse/gatehouse/server/internal/admit/writes"
	"github.com/gatehouse/gatehouse/server/internal/balance"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/projects"
	"github.com/gatehouse/gatehouse/server/internal/relay"
	"github.com/gatehouse/gatehouse/server/internal/reload"
	"github.com/gatehouse/gatehouse/server/internal/renewal"
)

const (
	// firstTryLimit is how long a cluster that neither answers nor fails may hold up
	// the gateway's start.
	firstTryLimit = 10 * time.Second
	reviewTimeout = 10 * time.Second
)

// Cluster is one configured cluster.
type Cluster struct {
	Config config.Cluster
	// Identities is the cluster's own tokens and certificates.
	Identities *authn.Cluster
	ClientCAs  *reload.Value[pki.Bundle]
	// Shunned, which must be set before Run, gets each user whose token has been revoked.
	Shunned func(user string)
	// OwnsNamespaces is Config's, as reloads change it.
	OwnsNamespaces atomic.Bool

	upstream     *reload.Value[upstream]
	pingInterval time.Duration
	server       *url.URL
	// context is the kubeconfig's that was current at first.
	context   string
	endpoints *balance.Endpoints
	// members includes the namespace lifecycle, which a reload may move here.
	members []Member
	vault   renewal.Vault
	// These act as the gateway, and never for a caller.
	tokenReviewer, accessReviewer *kubernetes.Clientset

	policy     *policycache.Cache
	authorizer *authz.Authorizer
	catalog    catalog.Catalog
	// projects is nil if the project list is turned off.
	projects *projects.Projects
	relay    *relay.Relay
	// held counts the bytes of bodies that are kept for a retry.
	held atomic.Int64

	log *slog.Logger
	// failures keeps an outage from filling the log, one line for each request.
	failures rate.Sometimes
	tried    chan struct{}
}

// Options is what all clusters share.
type Options struct {
	MaxStaleness, PingInterval time.Duration
	DenyRules                  *authz.DenyRules
	Hooks                      *admit.Chain
	Log                        *slog.Logger
	// Replaces is the cluster that had the name before a reload, if any.
	Replaces *Cluster
}

// New reads a cluster's files. It connects to nothing.
func New(settings config.Cluster, options Options) (*Cluster, error) {
	owning := settings
	owning.OwnsNamespaces = true
	c := &Cluster{
		Config:       settings,
		members:      Members(owning),
		endpoints:    balance.New(settings.EndpointHosts()),
		pingInterval: options.PingInterval,
		policy:       policycache.New(options.MaxStaleness),
		log:          options.Log.With("cluster", settings.Name),
		failures:     rate.Sometimes{Interval: time.Second},
		tried:        make(chan struct{}),
	}
	c.authorizer = &authz.Authorizer{
		Cluster: settings.Name, Policy: c.policy, Modes: settings.Authorization.Modes, DenyRules: options.DenyRules,
		ClusterScoped: c.catalog.ClusterScoped, Namespaced: c.catalog.Namespaced,
	}
	c.OwnsNamespaces.Store(settings.OwnsNamespaces)
	sources := newSources(c)
	if old := options.Replaces; old != nil && old.Config.Kubeconfig == settings.Kubeconfig {
		sources.cluster.Prefer(old.context)
	}
	var upstreamErr, caErr error
	c.upstream, upstreamErr = reload.New(settings.KubeconfigKey,
		func() []string { return c.files(sources) }, func() (*upstream, error) { return c.loadUpstream(sources) })
	c.ClientCAs, caErr = reload.Bundle(settings.Key+".clientCAFiles", settings.ClientCAFiles...)
	if err := errors.Join(CheckMembers(settings), upstreamErr, caErr); err != nil {
		return nil, err
	}
	c.context = sources.cluster.Context()
	c.upstream.Replaced, c.server = (*upstream).closeIdle, c.upstream.Get().server
	c.tokenReviewer, c.accessReviewer = c.ClientFor(tokenReviewer()), c.ClientFor(accessReviewer())
	c.relay = relay.New(relay.Options{
		Where: fmt.Sprintf("cluster %q", settings.Name), Server: c.server, Inspect: c.inspect, PingInterval: c.pingInterval, Log: c.log,
		Transport: writes.NewGate(settings.Name, options.Hooks, c.ClientFor(writes.Component()).RESTClient(), c.handOff, c.log),
	})

	review := c.reviewToken
	if !*settings.TokenReview.Enabled {
		review = nil
	}
	c.Identities = authn.NewCluster(settings.Name, func() *x509.CertPool { return c.ClientCAs.Get().Pool }, review)
	var err error
	if *settings.Projects.Enabled {
		c.projects, err = projects.New(c.authorizer, options.MaxStaleness, c.log)
	}
	return c, err
}

// Run keeps the mirror and the credentials current until the context ends. Recall must
// have come first.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { c.policy.Run(ctx, c.ClientFor(policycache.Component()).RbacV1().RESTClient()) })
	running.Go(func() { c.keepRenewing(ctx) })
	running.Go(func() { c.upstream.Run(ctx, c.log) })
	running.Go(func() { c.ClientCAs.Run(ctx, c.log) })
	running.Go(func() { c.keepProving(ctx) })
	running.Go(func() { c.endpoints.Run(ctx, c.checkHealth, c.log) })
	var discovered, examined atomic.Bool
	running.Go(func() { c.keepExamining(ctx, func() { examined.Store(true) }) })
	running.Go(func() {
		c.catalog.Follow(ctx, c.ClientFor(catalog.Component()).RESTClient(), func(error) { discovered.Store(true) })
	})
	if c.projects != nil {
		running.Go(func() { c.projects.Run(ctx, c.ClientFor(projects.Component()).CoreV1().RESTClient()) })
	}
	c.awaitFirstTry(ctx, func() bool { return discovered.Load() && examined.Load() })
	c.report(ctx)
	running.Wait()
	c.upstream.Get().closeIdle()
}

// Tried is closed once the cluster's policy has been read, or that has failed.
func (c *Cluster) Tried() <-chan struct{} { return c.tried }

// Err returns nil while the cluster's routes can be served.
func (c *Cluster) Err() error { return c.policy.Err() }

// ProjectsStale reports whether the project list has fallen too far behind to be served.
func (c *Cluster) ProjectsStale() bool {
	return c.projects != nil && errors.Is(c.projects.Err(), policycache.ErrStale)
}

func (c *Cluster) awaitFirstTry(ctx context.Context, restTried func() bool) {
	defer close(c.tried)
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < firstTryLimit; time.Sleep(10 * time.Millisecond) {
		projectsTried := c.projects == nil || !errors.Is(c.projects.Err(), policycache.ErrNotSynced)
		if c.policy.Err() == nil && restTried() && projectsTried || c.policy.LastFailure() != nil {
			return
		}
	}
}

// report logs when the mirror fails or recovers, and reminds while it is failing.
func (c *Cluster) report(ctx context.Context) {
	const reminder = time.Minute
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var warned time.Time
	for announced := false; ctx.Err() == nil; {
		err := c.policy.LastFailure()
		if err == nil {
			err = c.policy.Err()
		}
		switch {
		case err == nil && !announced:
			c.log.Info("mirroring the cluster's RBAC", "server", c.server.String())
			announced, warned = true, time.Time{}
		case err != nil && time.Since(warned) > reminder:
			c.log.Warn("waiting for the cluster; check that it runs and that its kubeconfig may list and watch RBAC",
				"kubeconfig", c.Config.Kubeconfig, "error", err)
			announced, warned = false, time.Now()
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
