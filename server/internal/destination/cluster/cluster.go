// Package cluster is a Kubernetes cluster as a destination: a mirror of its RBAC,
// and the hand-off to its API server.
//
// It trusts the cluster's kubeconfig or its connector, and that a call has been sanitized and
// authenticated. The API server's address comes from that file or from endpoints, or only the
// connector knows it. Its certificate is always verified. One function, last before the wire, writes the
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

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/admission/writes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/allnamespaces"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

// Cluster is one cluster, put together from parts that each have one job.
type Cluster struct {
	// connections holds the credentials and the ways to the API server.
	*connections
	// mirror keeps what the gateway knows of the cluster current.
	*mirror
	// Identities is the cluster's own tokens and certificates.
	Identities *authn.Cluster
	// clientCAs is nil for a cluster with a connector.
	clientCAs *reload.Value[pki.Bundle]

	// relay sends callers' requests, through admission and the hand-off.
	relay          *relay.Relay
	admission      *writes.Gate
	streams        *streams.Registry
	someNamespaces *allnamespaces.Service
}

// Options is what all clusters share.
type Options struct {
	MaxStaleness, PingInterval time.Duration
	// MirrorBytes bounds each kind in the mirror of a cluster with a connector.
	MirrorBytes int
	// Starts paces the mirrors that begin, so that a fleet that comes at once takes no more than a share of the CPU.
	Starts *rate.Limiter
	Rules  *access.Rules
	Hooks  *admit.Chain
	// Streams is told of each change in a cluster that may end one.
	Streams *streams.Registry
	// Sealer is for what clients hand back, perhaps to another replica.
	Sealer func() seal.Sealer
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
	return assemble(connected, clientCAs, options), nil
}

func assemble(connected *connections, clientCAs *reload.Value[pki.Bundle], options Options) *Cluster {
	reviews := newReviewer(connected)
	reviewToken := reviews.reviewToken
	if !*connected.Config.TokenReview.Enabled {
		reviewToken = nil
	}
	c := &Cluster{
		connections: connected, mirror: newMirror(connected, reviews.reviewAccess, options), clientCAs: clientCAs, streams: options.Streams,
	}
	c.Identities = authn.NewCluster(c.Config.Name, func() *x509.CertPool { return c.ClientCAs().Pool }, reviewToken)
	c.admission = &writes.Gate{
		Policy: c.policy, Hooks: options.Hooks, Reader: c.ClientFor(writes.Component()).RESTClient(),
		HandOff: (&sender{connections: connected}).handOff, Log: c.log, Failures: &c.failures,
	}
	c.relay = relay.New(relay.Options{
		Where: c.policy.Target.String(), Server: c.server, HandOff: reply.Filter(c.admission.Send), Inspect: c.inspect,
		Distant: c.joined != nil, PingInterval: options.PingInterval, Log: c.log,
	})
	c.someNamespaces = &allnamespaces.Service{Policy: c.policy, Send: c.relay.Send, Sealer: options.Sealer}
	return c
}

// ClientCAs returns the CAs of the cluster's own client certificates.
func (c *Cluster) ClientCAs() pki.Bundle {
	if c.clientCAs == nil {
		return pki.Bundle{}
	}
	return *c.clientCAs.Get()
}

// Relabel replaces the cluster's labels. Its streams are decided again if those differ.
func (c *Cluster) Relabel(labels map[string]string) {
	if c.policy.Labels.SetCluster(labels) {
		c.revision.Add(1)
		c.streams.CheckAll(func(open *call.Call) bool { return open.Access.Target.UpstreamCluster() == c.Config.Name })
	}
}

// Run keeps the mirror and the credentials current until the context ends. For a cluster of the
// configuration file, LoadRenewedTokens must have come first.
func (c *Cluster) Run(ctx context.Context) {
	if c.joined != nil {
		c.runJoined(ctx)
		return
	}
	var running sync.WaitGroup
	var examined atomic.Bool
	running.Go(func() { c.fromFiles.Run(ctx, c.log) })
	if len(c.Config.ClientCAFiles) > 0 {
		running.Go(func() { c.clientCAs.Run(ctx, c.log) })
	}
	c.awaitTurn(ctx)
	running.Go(func() {
		for ; ctx.Err() == nil; sleep.UntilTick(ctx, time.Second) {
			c.renewTokens(ctx)
		}
	})
	if c.Config.Handoff == config.RequestHeader {
		running.Go(func() { c.keepProving(ctx) })
	}
	running.Go(func() { c.endpoints.Run(ctx, c.checkHealth, c.log) })
	running.Go(func() { c.keepExamining(ctx, func() { examined.Store(true) }) })
	running.Go(func() { c.follow(ctx) })
	c.awaitFirstTry(ctx, examined.Load)
	c.report(ctx)
	running.Wait()
	c.upstream.Get().closeIdle()
}
