package budget

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	// handshakeTime is a generous measure of the CPU that a handshake takes. A new connection is safe from others of its
	// network for as long as a full house of handshakes would take, so that a burst is slowed down and not broken off.
	handshakeTime = 3 * time.Millisecond
	// floodMemory is how long a network counts as flooding after it has had too many connections.
	floodMemory = 10 * time.Second
	// A connection that waits for room looks again ever more seldom, since hundreds may.
	firstPause, longestPause = 5 * time.Millisecond, 160 * time.Millisecond

	// connectionBytes is what an open connection takes, mostly for TLS.
	connectionBytes = 32 << 10
	// freeHeaderBytes are covered by that, a handshake included.
	freeHeaderBytes = 8 << 10
	// headerFactor is the most memory that net/http makes of a byte of HTTP/1.1 headers, when the lines are very short.
	headerFactor = 24
)

// Listener counts each connection that it accepts as a stranger's, until a request on it proves an identity.
// While strangers have all their room, it evicts those of the busiest network, and else leaves new ones with the kernel.
func (b *Budget) Listener(inner net.Listener) net.Listener { return &listener{inner, b} }

type listener struct {
	net.Listener
	budget *Budget
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	// Behind a PROXY header, RemoteAddr would wait for that.
	peer := inner
	if proxied, ok := inner.(interface{ Raw() net.Conn }); ok {
		peer = proxied.Raw()
	}
	b := l.budget
	c := &Conn{Conn: inner, budget: b, memory: Hold{isConnection: true}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.owner.Store(new(strangerAt(peer.RemoteAddr())))
	grace := b.connectionGrace()
	// A real client speaks at once, so one that is silent gives way sooner.
	c.descriptor.safeUntil, c.memory.safeUntil = time.Now().Add(grace/10), time.Now().Add(grace)
	b.Descriptors.Open(&c.descriptor, c.currentOwner(), c.evict)
	b.Memory.Open(&c.memory, c.currentOwner(), c.evict)
	if c.await(&c.descriptor, 1) != nil {
		c.evict(nil)
	}
	c.descriptor.protectFor(grace / 10)
	time.AfterFunc(grace, c.closeIfOneOfTooMany)
	return c, nil
}

func (b *Budget) connectionGrace() time.Duration {
	return min(max(time.Duration(b.Descriptors.strangerLimit)*handshakeTime, time.Second), 3*time.Second)
}

func strangerAt(address net.Addr) Owner {
	peer, _ := netip.ParseAddrPort(address.String()) // Without one, all count as one network.
	return OwnerOf(nil, peer.Addr().Unmap().WithZone(""))
}

// Conn is a client's connection, below TLS.
type Conn struct {
	net.Conn
	budget             *Budget
	descriptor, memory Hold
	owner              atomic.Pointer[Owner]
	ctx                context.Context
	cancel             context.CancelFunc

	// pastHeaders is set while what is read is not part of an HTTP/1.1 request's headers.
	pastHeaders atomic.Bool
	hasTurn     atomic.Bool
	// The rest is for whoever reads, and for the handler.
	mu       sync.Mutex
	hasBegun bool
	// headerBytes is how much of the next request has been read, and buffered what is counted for that.
	headerBytes, buffered int64
}

// ConnOf finds the Conn below TLS and other wrappers that have its method NetConn. It returns nil if there is none.
func ConnOf(conn net.Conn) *Conn {
	for {
		switch c := conn.(type) {
		case *Conn:
			return c
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

type connKey struct{}

// NewContext returns the context for a connection's requests, in which Claim.Open finds it.
func (c *Conn) NewContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func (c *Conn) currentOwner() Owner { return *c.owner.Load() }

// await is Take for what has no client to refuse. It waits until those who are safe now have had their time.
func (c *Conn) await(h *Hold, amount int64) error {
	deadline := time.Now().Add(2 * c.budget.connectionGrace()).Add(evictionWait)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := h.Take(c.ctx, amount)
		if !apierrors.IsTooManyRequests(err) || time.Now().After(deadline) || !sleep.For(c.ctx, pause) {
			return err
		}
	}
}

func (c *Conn) closeIfOneOfTooMany() {
	tooMany := false
	c.descriptor.change(func(p *Pool) {
		a := c.descriptor.account
		tooMany = a.owner.IsStranger() && a.staying > c.budget.limits.UnauthenticatedPerAddress && !c.descriptor.evicted
		if tooMany {
			a.floodingUntil = time.Now().Add(floodMemory)
			// At once, so that the next to look finds one fewer.
			p.strangers.evictions++
			p.leave(&c.descriptor)
		}
	})
	if tooMany {
		c.evict(nil)
	}
}

// identify fails if the user has no descriptor left. The connection then stays whose it was.
func (c *Conn) identify(ctx context.Context, owner Owner) error {
	before := c.currentOwner()
	if before == owner {
		return nil
	}
	c.descriptor.Transfer(owner)
	c.memory.Transfer(owner)
	err := c.descriptor.Take(ctx, 0)
	if err == nil {
		err = c.memory.Take(ctx, 0)
	}
	if err != nil {
		owner = before
		c.descriptor.Transfer(owner)
		c.memory.Transfer(owner)
	}
	c.owner.Store(new(owner)) // With &owner, every request would allocate.
	return err
}

// Exempt is for a connection of the gateway's own that has proved itself in the TLS handshake, and carries no HTTP.
func (c *Conn) Exempt(ctx context.Context, name string) error {
	c.EndHeaders()
	return c.identify(ctx, Owner{User: name, Exempt: true})
}

// Read counts what may be headers before net/http parses it.
func (c *Conn) Read(data []byte) (int, error) {
	c.endTurn()
	n, err := c.Conn.Read(data)
	if n == 0 || c.pastHeaders.Load() {
		return n, err
	}
	c.mu.Lock()
	first := !c.hasBegun
	c.hasBegun, c.headerBytes = true, c.headerBytes+int64(n)
	cost := (c.headerBytes - freeHeaderBytes) * headerFactor
	c.mu.Unlock()
	if first && c.begin() != nil || c.Buffer(cost) != nil {
		c.evict(nil)
		return 0, net.ErrClosed
	}
	c.awaitTurnIfFlooding()
	return n, err
}

// begin follows the first bytes, before which a PROXY header has come, if there is one.
func (c *Conn) begin() error {
	owner := strangerAt(c.RemoteAddr())
	c.owner.Store(&owner)
	for _, h := range []*Hold{&c.descriptor, &c.memory} {
		h.Transfer(owner)
		h.protectFor(c.budget.connectionGrace())
	}
	return c.await(&c.memory, c.budget.overhead(connectionBytes))
}

// Buffer sets how much memory the connection counts for the headers that it is reading. It waits for room.
func (c *Conn) Buffer(bytes int64) error {
	c.mu.Lock()
	before := c.buffered
	c.buffered = max(bytes, 0)
	more := c.buffered - before
	c.mu.Unlock()
	if more != 0 && (before == 0 || bytes <= 0) {
		c.memory.change(func(*Pool) { c.memory.readsHeaders = bytes > 0 })
	}
	switch {
	case more < 0:
		c.memory.Give(-more)
	case more > 0:
		if before == 0 {
			defer c.memory.protectFor(strangerGrace)
		}
		if c.isOwing() {
			sleep.For(c.ctx, slowReadPause)
		}
		return c.await(&c.memory, more)
	}
	return nil
}

// EndHeaders says that what is read from now on is counted elsewhere: an HTTP/1.1 request's body, or HTTP/2's frames.
func (c *Conn) EndHeaders() {
	c.endTurn()
	c.pastHeaders.Store(true)
	_ = c.Buffer(0) // Giving back cannot fail.
}

// BeginHeaders says that the next bytes are another HTTP/1.1 request's.
func (c *Conn) BeginHeaders() {
	c.mu.Lock()
	c.headerBytes = 0
	c.mu.Unlock()
	c.pastHeaders.Store(false)
}

func (c *Conn) evict(error) { _ = c.Close() }

// Close gives back all that the connection holds.
func (c *Conn) Close() error {
	c.cancel()
	c.endTurn()
	c.mu.Lock()
	unfinished := c.buffered
	c.mu.Unlock()
	c.oweForLines(unfinished / lineMemory)
	err := c.Conn.Close()
	c.descriptor.Close()
	c.memory.Close()
	return err
}
