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
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/admission/writes"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

// Cluster is one configured cluster, put together from parts that each have one job.
type Cluster struct {
	// connections holds the credentials and the ways to the API server.
	*connections
	// mirror keeps what the gateway knows of the cluster current.
	*mirror
	// Identities is the cluster's own tokens and certificates.
	Identities *authn.Cluster
	ClientCAs  *reload.Value[pki.Bundle]

	// relay sends callers' requests, through admission and the hand-off.
	relay   *relay.Relay
	streams *streams.Registry
}

// Options is what all clusters share.
type Options struct {
	MaxStaleness, PingInterval time.Duration
	Rules                      *access.Rules
	Hooks                      *admit.Chain
	// Streams is told of each change in a cluster that may end one.
	Streams *streams.Registry
	// UIDChanged is called when a cluster has told its UID, or another one. It must not block.
	UIDChanged func()
	Log        *slog.Logger
}

// New reads a cluster's files. It connects to nothing. replaces is the cluster that had the name
// before a reload, if any.
func New(settings config.Cluster, options Options, replaces *Cluster) (*Cluster, error) {
	var preferredContext string
	if replaces != nil && replaces.Config.Kubeconfig == settings.Kubeconfig {
		preferredContext = replaces.context
	}
	connected, connectionsErr := newConnections(settings, preferredContext, options)
	clientCAs, caErr := reload.Bundle(settings.Key+".clientCAFiles", settings.ClientCAFiles...)
	if err := errors.Join(CheckMembers(settings), connectionsErr, caErr); err != nil {
		return nil, err
	}
	clientCAs.Replaced = options.Streams.CAsChanged

	reviews := newReviewer(connected)
	reviewToken := reviews.reviewToken
	if !*settings.TokenReview.Enabled {
		reviewToken = nil
	}
	mirrored, err := newMirror(connected, reviews.reviewAccess, options)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		connections: connected, mirror: mirrored, ClientCAs: clientCAs, streams: options.Streams,
		Identities: authn.NewCluster(settings.Name, func() *x509.CertPool { return clientCAs.Get().Pool }, reviewToken),
	}
	admission := &writes.Gate{
		Policy: c.policy, Hooks: options.Hooks, Reader: c.ClientFor(writes.Component()).RESTClient(),
		HandOff: (&sender{connections: connected}).handOff, Log: c.log, Failures: &c.failures,
	}
	c.relay = relay.New(relay.Options{
		Where: c.policy.Target.String(), Server: c.server, HandOff: reply.Filter(admission.Send), Inspect: c.inspect,
		PingInterval: options.PingInterval, Log: c.log,
	})
	return c, nil
}

// Run keeps the mirror and the credentials current until the context ends. LoadRenewedTokens must
// have come first.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	var examined atomic.Bool
	running.Go(func() { c.keepRenewing(ctx) })
	running.Go(func() { c.upstream.Run(ctx, c.log) })
	running.Go(func() { c.ClientCAs.Run(ctx, c.log) })
	running.Go(func() { c.keepProving(ctx) })
	running.Go(func() { c.endpoints.Run(ctx, c.checkHealth, c.log) })
	running.Go(func() { c.keepExamining(ctx, func() { examined.Store(true) }) })
	c.follow(ctx, examined.Load)
	running.Wait()
	c.upstream.Get().closeIdle()
}
