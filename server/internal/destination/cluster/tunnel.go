package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// throughTunnel is the upstream of a cluster with a connector. It follows the link: new requests take
// the tunnel that is best now, with its connector's tokens, and those under way stay where they are.
type throughTunnel struct {
	*connections
	building sync.Mutex
	current  atomic.Pointer[tunnelUpstream]
}

type tunnelUpstream struct {
	upstream
	state *tunnel.State
	// forwarded and own present no credential. They are for callers' requests, and for all of the gateway's own.
	forwarded, own pools
	err            error
}

func (t *throughTunnel) Get() *upstream { return &t.get().upstream }

// Err says why the connector's credentials cannot be used, or is nil.
func (t *throughTunnel) Err() error { return t.get().err }

func (t *throughTunnel) get() *tunnelUpstream {
	if u := t.current.Load(); u != nil && u.state == t.joined.link.State() {
		return u
	}
	t.building.Lock()
	defer t.building.Unlock()
	old, state := t.current.Load(), t.joined.link.State()
	if old != nil && old.state == state {
		return old
	}
	next := &tunnelUpstream{}
	if old != nil && sameWay(old.state, state) {
		*next = *old
	} else {
		t.connect(next, state.Credentials)
		if old != nil {
			old.closeIdle()
		}
	}
	next.state = state
	t.openAccounts(next)
	t.current.Store(next)
	return next
}

func sameWay(a, b *tunnel.State) bool {
	return a.Route == b.Route && a.Credentials != nil && b.Credentials != nil &&
		a.Credentials.ServerName == b.Credentials.ServerName && bytes.Equal(a.Credentials.CA, b.Credentials.CA)
}

func (t *throughTunnel) connect(u *tunnelUpstream, supplied *tunnel.Credentials) {
	u.upstream = upstream{server: t.server, endpoints: t.endpoints, pingInterval: t.pingInterval, dial: t.dial}
	all := []*pools{&u.forwarded, &u.own, &u.passthrough, &u.anonymous}
	refusal := t.away
	if supplied != nil {
		way, err := readWay(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: supplied.CA, ServerName: supplied.ServerName}})
		for _, p := range all {
			if err == nil {
				*p, err = u.poolsOn(way)
			}
		}
		if err == nil {
			u.own = u.own.wrapped(limitReplies)
			return
		}
		u.err = fmt.Errorf("its connector has sent a CA that cannot be used: %w", err)
		refusal = func() error { return call.Unavailable("the gateway cannot reach cluster %q: %v", t.Config.Name, u.err) }
	}
	for _, p := range all {
		*p = refusing(refusal)
	}
}

func (t *throughTunnel) openAccounts(u *tunnelUpstream) {
	u.accounts = map[string]*account{}
	for _, m := range t.members {
		a := &account{origin: enrolled, pools: u.own}
		if m.Name == forwarderName {
			a.pools = u.forwarded
		}
		switch supplied := u.state.Credentials; {
		case supplied == nil:
		case supplied.Tokens[m.Name] == "":
			a.origin, a.pools = absent, refusing(func() error { return t.noCredential(m.Name) })
		default:
			token := supplied.Tokens[m.Name]
			a.fixedToken = []string{"Bearer " + token}
			a.pools = a.wrapped(func(next http.RoundTripper) http.RoundTripper {
				return transport.NewBearerAuthRoundTripper(token, next)
			})
		}
		u.accounts[m.Name] = a
	}
	u.gatewayCredential = u.accounts[forwarderName].pools
}

func (t *throughTunnel) dial(ctx context.Context, upgrade bool) (net.Conn, error) {
	conn, err := t.joined.link.Dial(ctx)
	if errors.Is(err, tunnel.ErrAway) {
		return nil, t.away()
	}
	if in := call.From(ctx); err == nil && upgrade && in != nil {
		conn = &backlogConn{Conn: conn, call: in}
	}
	return conn, err
}

// slowAfter is how long an upgraded connection may have unread bytes before it is counted as holding all that it can.
const slowAfter = time.Second

// backlogConn counts the memory in which a shell's output piles up while its client is slow, and ends the call if there is
// no room for that. On a connection of the gateway's own, the kernel would hold those bytes.
type backlogConn struct {
	net.Conn
	call *call.Call

	mu sync.Mutex
	// slow runs from a read's return until the reader has caught up.
	slow                     *time.Timer
	behind, running, counted bool
}

func (c *backlogConn) Read(data []byte) (int, error) {
	c.mu.Lock()
	if !c.behind {
		c.catchUp()
	}
	c.mu.Unlock()
	n, err := c.Conn.Read(data)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.behind = n == len(data)
	switch {
	case err != nil || c.running:
	case c.slow == nil:
		c.slow, c.running = time.AfterFunc(slowAfter, c.count), true
	default:
		c.running = true
		c.slow.Reset(slowAfter)
	}
	return n, err
}

// backlogBytes allows for a buffer that grows by doubling.
const backlogBytes = 2 * tunnel.Window

func (c *backlogConn) catchUp() {
	if c.running {
		c.running = false
		c.slow.Stop()
	}
	if c.counted {
		c.counted = false
		budget.Give(c.call.Context(), backlogBytes)
	}
}

func (c *backlogConn) count() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.running || c.counted || c.call.Context().Err() != nil {
		return
	}
	err := budget.Take(c.call.Context(), backlogBytes)
	c.counted = err == nil
	if err != nil {
		c.call.End(err)
	}
}
