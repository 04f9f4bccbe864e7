// Package http1 sends a busy server's short reads on plain HTTP/1.1 connections, which the request's own goroutine
// writes and reads. They use TLS like any other. Before a real API server, that takes less of the gateway's CPU than HTTP/2.
//
// It trusts its caller to send only what may be repeated, and to repeat that elsewhere. A request never waits for a
// connection: without a free one, it takes the transport below. On a connection that has been used before, a reply must
// carry its request's ID, so no caller gets another's.
package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/budget"
)

const (
	// maxConnections is for one pool, and also how many it may dial in a row. After those it dials one a second.
	maxConnections = 32
	// busyRate is how many requests a second must find no connection before another is worth its handshake.
	busyRate = 20
	// maxAge lets a load balancer spread the connections again, since HTTP/1.1 has no GOAWAY.
	maxAge = 5 * time.Minute
	// pauseTime is how long the pool is not used once it has proved unfit for its server.
	pauseTime = 5 * time.Minute
)

// Pool is the plain connections to one server. They are dialed and verified as those of the transport below.
type Pool struct {
	below *http.Transport
	tls   *tls.Config
	// A plain connection cannot be pinged. So it is closed after maxIdle, when HTTP/2 would send a ping. After maxSilence,
	// when that ping would count as lost, a request that still waits on it is sent over HTTP/2 as well.
	maxIdle, maxSilence time.Duration

	mu sync.Mutex
	// idle has the connection that was used last at its end, so that spare ones run out their time.
	idle []*connection
	// open includes those in use, and the one that is being dialed.
	open          int
	dialing       bool
	misses, dials *rate.Limiter
	pausedUntil   time.Time
}

// Over takes a transport of relay.NewPool that has not been used yet.
func Over(below *http.Transport) *Pool {
	p := &Pool{
		below: below, tls: below.TLSClientConfig.Clone(),
		maxIdle: below.HTTP2.SendPingTimeout, maxSilence: below.HTTP2.SendPingTimeout + below.HTTP2.PingTimeout,
		misses: rate.NewLimiter(busyRate, busyRate), dials: rate.NewLimiter(1, maxConnections),
	}
	p.tls.NextProtos = []string{"http/1.1"}
	return p
}

// RoundTrip makes one attempt. Nothing else may use the request's headers meanwhile.
func (p *Pool) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet || r.Body != nil || r.URL.Scheme != "https" || !survivesHTTP1(r) {
		return p.below.RoundTrip(r)
	}
	c := p.take(r)
	if c == nil {
		return p.below.RoundTrip(r)
	}
	res, err := c.roundTrip(r)
	if err != nil && r.Context().Err() == nil {
		p.CloseIdleConnections() // Whatever broke this one has most likely broken them too.
	}
	return res, err
}

// survivesHTTP1 reports whether the server would read a request as it is. Request.Write mends a header that
// net/http's transport refuses, and trims each value, which could turn one user's name into another's.
func survivesHTTP1(r *http.Request) bool {
	for name, values := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) || name == "Expect" {
			return false
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) != value {
				return false
			}
		}
	}
	return !strings.Contains(r.URL.RawQuery, " ")
}

// take returns nil if no connection is free, and may then dial one for later requests.
func (p *Pool) take(r *http.Request) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.pausedUntil.IsZero() && time.Now().Before(p.pausedUntil) {
		return nil
	}
	if last := len(p.idle) - 1; last >= 0 {
		c := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		return c
	}
	if p.open < maxConnections && !p.dialing && !p.misses.Allow() && p.dials.Allow() && !p.usesProxy(r) {
		p.open, p.dialing = p.open+1, true
		go p.add(context.WithoutCancel(r.Context()), *r.URL)
	}
	return nil
}

func (p *Pool) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pausedUntil = time.Now().Add(pauseTime)
}

func (p *Pool) usesProxy(r *http.Request) bool {
	if p.below.Proxy == nil {
		return false
	}
	proxy, err := p.below.Proxy(r)
	return proxy != nil || err != nil
}

// add reports no failure. If the server is unwell, the requests on the transport below find that out.
func (p *Pool) add(ctx context.Context, server url.URL) {
	conn, err := p.dial(ctx, &server)
	if err == nil {
		p.release(newConnection(p, conn))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dialing = false
	if err != nil {
		p.open--
	}
}

func (p *Pool) dial(ctx context.Context, server *url.URL) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(budget.Optional(ctx), p.below.TLSHandshakeTimeout)
	defer cancel()
	wire, err := p.below.DialContext(ctx, "tcp", net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")))
	if err != nil {
		return nil, err
	}
	config := p.tls.Clone()
	config.ServerName = cmp.Or(config.ServerName, server.Hostname())
	conn := tls.Client(wire, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = wire.Close()
		return nil, err
	}
	return conn, nil
}

// release takes back a connection that is fit for another request.
func (p *Pool) release(c *connection) {
	c.lastHeard = time.Now()
	if c.lastHeard.Sub(c.opened) > maxAge {
		p.discard(c)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	if c.expiry == nil {
		c.expiry = time.AfterFunc(p.maxIdle, func() { p.expire(c) })
	}
}

// expire closes a connection that has been idle for too long. Its timer is not moved for each request.
func (p *Pool) expire(c *connection) {
	p.mu.Lock()
	at := slices.Index(p.idle, c)
	expired := at >= 0 && time.Since(c.lastHeard) >= p.maxIdle
	switch {
	case expired:
		p.idle = slices.Delete(p.idle, at, at+1)
	case at >= 0:
		c.expiry.Reset(p.maxIdle - time.Since(c.lastHeard))
	default:
		c.expiry = nil
	}
	p.mu.Unlock()
	if expired {
		p.discard(c)
	}
}

// discard is called once for each connection, by whoever has it.
func (p *Pool) discard(c *connection) {
	c.abort()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
}

// CloseIdleConnections leaves the transport below alone.
func (p *Pool) CloseIdleConnections() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, c := range idle {
		p.discard(c)
	}
}
