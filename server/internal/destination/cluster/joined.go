package cluster

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/proxy/balance"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// This file is what differs for a cluster that joins through a connector, and that may be away for any length of time.

// joined is such a cluster's own state.
type joined struct {
	link   *tunnel.Link
	object atomic.Pointer[v1.Cluster]
	// reached is when the mirror was last started, and left when the last connector went. Both are nil before that.
	reached, left atomic.Pointer[time.Time]
}

// NewJoined returns the cluster of an object. It reads no file, and connects to nothing.
func NewJoined(object *v1.Cluster, link *tunnel.Link, options Options) *Cluster {
	settings := config.OfObject(object)
	c := &connections{
		Config: settings, members: Members(settings), endpoints: balance.New(nil), pingInterval: options.PingInterval,
		// Nothing dials this name: the connector knows the address.
		server: &url.URL{Scheme: "https", Host: "kubernetes.default.svc"},
		joined: &joined{link: link},
		log:    options.Log.With("cluster", settings.Name), failures: rate.Sometimes{Interval: time.Second},
	}
	c.joined.object.Store(object)
	c.upstream = &throughTunnel{connections: c}
	return assemble(c, nil, options)
}

// Object returns the Cluster object as it is stored, or nil for a cluster of the configuration file.
func (c *connections) Object() *v1.Cluster {
	if c.joined == nil {
		return nil
	}
	return c.joined.object.Load()
}

// Update takes a later version of the cluster's object, unless that needs another Cluster.
func (c *Cluster) Update(object *v1.Cluster) (taken bool) {
	if c.Object().UID != object.UID || !c.Config.SameAs(config.OfObject(object)) {
		return false
	}
	c.joined.object.Store(object)
	c.Relabel(object.Labels)
	return true
}

// runJoined keeps the mirror while there is a connector, and otherwise only waits for one.
func (c *Cluster) runJoined(ctx context.Context) {
	defer func() { c.upstream.Get().closeIdle() }()
	link := c.joined.link
	for awaitLink(ctx, link, true) {
		c.awaitTurn(ctx)
		attached, stop := context.WithCancel(ctx)
		var mirroring sync.WaitGroup
		c.joined.reached.Store(new(time.Now()))
		mirroring.Go(func() { c.follow(attached) })
		awaitLink(ctx, link, false)
		c.joined.left.Store(new(time.Now()))
		stop()
		mirroring.Wait()
	}
}

// awaitLink waits until a link has a connector, or has none. It is false if the context ends first.
func awaitLink(ctx context.Context, link *tunnel.Link, connected bool) bool {
	for state := link.State(); ctx.Err() == nil && state.Connectors > 0 != connected; state = link.State() {
		select {
		case <-ctx.Done():
		case <-state.Changed:
		}
	}
	return ctx.Err() == nil
}

// lastSeen is zero for a cluster that never was.
func (j *joined) lastSeen() time.Time {
	stored := j.object.Load().Status.LastSeen.Time
	if left := j.left.Load(); left != nil && left.After(stored) {
		return *left
	}
	return stored
}

// whyAway is for a cluster without a connector.
func (j *joined) whyAway() string {
	status := &j.object.Load().Status
	switch seen := j.lastSeen(); {
	case status.UID == "":
		return "no connector has joined yet"
	case status.ConnectorKey == "":
		return "its connectors have been revoked, and none has joined since"
	case seen.IsZero():
		return "it has no connector"
	default:
		return "it has no connector, and was last seen at " + seen.UTC().Format(time.RFC3339)
	}
}

// away has no Retry-After, on which client-go would try ten times more.
func (c *connections) away() error {
	return call.Unavailable("the gateway cannot reach cluster %q: %s; the request was not carried out. "+
		"Check that `gatehouse connector` runs there, and read its log", c.Config.Name, c.joined.whyAway())
}

// Await holds a request for a moment while the cluster's connector is on its way back, or its mirror is about to be read.
// It refuses the request if the cluster is away.
func (c *Cluster) Await(ctx context.Context) error {
	var began time.Time
	for {
		expected, err := c.isExpected()
		if !expected {
			return err
		}
		if began.IsZero() {
			began = time.Now()
		}
		c.hurry()
		if time.Since(began) > firstTryLimit || !sleep.For(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// isExpected reports whether the cluster cannot be served now, and may be in a moment. The error is for a caller who cannot wait.
func (c *Cluster) isExpected() (bool, error) {
	if c.joined == nil {
		return c.awaitsTurn.Load() && c.Err() != nil, nil
	}
	state := c.joined.link.State()
	if state.Connectors == 0 {
		return time.Since(state.Since) < tunnel.ReturnGrace && c.Object().Status.ConnectorKey != "", c.away()
	}
	// Without its namespaces, a rule with a namespaceSelector would hold in all of them.
	if c.Err() == nil && (c.namespaces == nil || !isUnread(c.namespaces.Err())) {
		return false, nil
	}
	reached := c.joined.reached.Load()
	return reached == nil || reached.Before(state.Since) || time.Since(*reached) < tunnel.ReturnGrace, nil
}

func isUnread(err error) bool {
	return errors.Is(err, policycache.ErrNotSynced) || errors.Is(err, policycache.ErrStale)
}
