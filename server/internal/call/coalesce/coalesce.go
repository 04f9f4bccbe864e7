// Package coalesce joins writes to a connection that are known to come close together, since a
// system call for each is the largest part of what forwarding costs.
//
// It relies on its guesses for speed alone. Bytes keep their order, none waits longer than maxDelay
// for others, and no more than maxBytes wait at once. A delayed write's failure is the next one's.
//
// Begin is only for connections that outlive what is sent on them, as HTTP/2's do. TLS ends with a write
// and an expired deadline, so a reply that ends with its connection could lose its tail. Tunnels use Feed.
package coalesce

import (
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullRecord is the least size of a TLS record that is full, after which there is usually more.
	fullRecord = 16 << 10
	maxBytes   = 128 << 10
	maxDelay   = 5 * time.Millisecond
	// closeTimeout is how long Close tries to send what is waiting.
	closeTimeout = time.Second
)

// Pool lends connections their buffers, so that an idle one seldom has any. Its zero value is ready.
type Pool struct{ buffers sync.Pool }

func (p *Pool) get() *[]byte {
	if buffer, ok := p.buffers.Get().(*[]byte); ok {
		return buffer
	}
	return new([]byte)
}

func (p *Pool) put(buffer **[]byte) {
	if lent := *buffer; lent != nil {
		*lent, *buffer = (*lent)[:0], nil
		p.buffers.Put(lent)
	}
}

// Conn is a connection that lies under TLS.
type Conn struct {
	net.Conn
	pool  *Pool
	begun atomic.Bool
	// expected is how many bytes are known to be on their way.
	expected atomic.Int64

	// delayed is set while there are bytes whose Write has returned, and that are not sent.
	delayed atomic.Bool

	// feed is the reader's alone. held is set while writes wait for the connection that feeds this one.
	feed feed
	held atomic.Bool

	mu         sync.Mutex
	waiting    *[]byte
	timer      *time.Timer
	armed      bool
	contention contention
	err        error
}

// Wrap takes a connection over. Until Begin, it passes each write on as it comes.
func (p *Pool) Wrap(conn net.Conn) *Conn { return &Conn{Conn: conn, pool: p} }

// NetConn returns the connection that was wrapped.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// Begin lets writes be delayed from now on.
func (c *Conn) Begin() *Conn {
	c.begun.Store(true)
	return c
}

// Expect holds writes back until they add up to some bytes, which are sure to come at once.
func (c *Conn) Expect(bytes int) { c.expected.Store(int64(bytes)) }

func (c *Conn) moreIsComing(data []byte) bool {
	return c.expected.Load() > 0 && c.expected.Add(-int64(len(data))) > 0 || len(data) >= fullRecord
}

func (c *Conn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return 0, c.err
	case c.held.Load():
		return c.hold(data)
	case !c.begun.Load():
		return c.Conn.Write(data)
	}
	more := c.moreIsComing(data)
	switch {
	case c.waiting == nil && !more && !c.contention.worthWaiting():
		return c.Conn.Write(data)
	case c.waiting == nil:
		c.waiting = c.pool.get()
	}
	*c.waiting = append(*c.waiting, data...)
	switch {
	case more && len(*c.waiting) < maxBytes:
		c.delayed.Store(true)
		c.arm()
	case c.contention.credit > 0 && len(*c.waiting) < maxBytes:
		c.delayed.Store(true)
		c.contention.writes++
		if c.contention.writes == 1 {
			go c.flushAfterOthers()
		}
	default:
		c.flush()
		if c.err != nil {
			return 0, c.err
		}
	}
	return len(data), nil
}

// contention learns whether a connection has so many writers that letting them catch up pays.
type contention struct {
	// credit is positive while it does.
	credit int
	// writes is how many flushAfterOthers has coalesced so far, and alone how many have gone without it.
	writes, alone int
}

const (
	// tryEvery is rare enough to stay out of a lone client's 99th percentile.
	tryEvery  = 200
	maxCredit = 16
)

func (c *contention) worthWaiting() bool {
	c.alone++
	if c.credit == 0 && c.alone >= tryEvery {
		c.credit, c.alone = 1, 0
	}
	return c.credit > 0
}

func (c *contention) learn() {
	// One request alone often makes two.
	if c.writes > 2 {
		c.credit = min(c.credit+4, maxCredit)
	} else if c.credit > 0 {
		c.credit--
	}
	c.writes, c.alone = 0, 0
}

func (c *Conn) flushAfterOthers() {
	runtime.Gosched()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.contention.learn()
	if c.waiting != nil {
		c.flush()
	}
}

// arm leaves a timer that is running alone: setting one often wakes another thread.
func (c *Conn) arm() {
	switch {
	case c.armed:
	case c.timer == nil:
		c.timer = time.AfterFunc(maxDelay, c.flushOnTimeout)
	default:
		c.timer.Reset(maxDelay)
	}
	c.armed = true
}

func (c *Conn) flushOnTimeout() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = false
	if c.waiting != nil {
		c.expected.Store(0)
		c.flush()
	}
}

func (c *Conn) flush() {
	if _, c.err = c.Conn.Write(*c.waiting); c.err != nil && c.delayed.Load() {
		// A writer who was told that all is well may be waiting for an answer.
		_ = c.Conn.Close()
	}
	c.pool.put(&c.waiting)
	c.delayed.Store(false)
}

// Close sends what is waiting, for a moment. That also ends a write that is stuck.
func (c *Conn) Close() error {
	giveUp := time.AfterFunc(closeTimeout, func() { _ = c.Conn.Close() })
	defer giveUp.Stop()
	// A write that does not wait is its writer's to lose, as on any connection.
	if c.delayed.Load() {
		c.mu.Lock()
		if c.waiting != nil {
			c.flush()
		}
		c.mu.Unlock()
	}
	return c.Conn.Close()
}

// Listener wraps each connection that a listener accepts.
func Listener(listener net.Listener) net.Listener { return &wrapping{Listener: listener} }

type wrapping struct {
	net.Listener
	pool Pool
}

func (l *wrapping) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.pool.Wrap(conn), nil
}

// Dial is an http.Transport's DialContext.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Dialing returns a Dial that wraps each new connection, and shows it to a function.
func (p *Pool) Dialing(dial Dial, dialed func(context.Context, *Conn)) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		wrapped := p.Wrap(conn)
		dialed(ctx, wrapped)
		return wrapped, nil
	}
}
