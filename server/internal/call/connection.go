package call

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/server/internal/call/coalesce"
)

// Connection is what the calls of one client's connection share.
type Connection struct {
	Certificate authn.Connection
	// Wire is nil unless the listener coalesces writes.
	Wire *coalesce.Conn
	// toleratedRefusals counts the refusals of unauthenticated callers after which the connection stayed open. Its
	// maximum is the connection's limit on streams: a client can send that many requests anyway before the first is
	// answered.
	toleratedRefusals    atomic.Int64
	maxToleratedRefusals int64
}

// closeAfterUnauthenticated reports whether an answer to an unauthenticated caller ends their HTTP/2 connection.
// Closing makes them pay a handshake for opening and resetting streams. But a refusal costs the gateway far less
// than a handshake does, so after a 429, which means a flood, the connection stays open for a while.
func (c *Connection) closeAfterUnauthenticated(status int) bool {
	flood := status == http.StatusTooManyRequests || status == http.StatusUnauthorized && c.toleratedRefusals.Load() > 0
	return !flood || c.toleratedRefusals.Add(1) >= c.maxToleratedRefusals
}

type connectionKey struct{}

// WithConnection is an http.Server's ConnContext.
func WithConnection(ctx context.Context, conn net.Conn) context.Context {
	shared := &Connection{}
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && server.HTTP2 != nil {
		shared.maxToleratedRefusals = int64(server.HTTP2.MaxConcurrentStreams)
	}
	if secure, ok := conn.(*tls.Conn); ok {
		shared.Wire, _ = secure.NetConn().(*coalesce.Conn)
	}
	return context.WithValue(ctx, connectionKey{}, shared)
}

func connectionOf(ctx context.Context) *Connection {
	if shared, ok := ctx.Value(connectionKey{}).(*Connection); ok {
		return shared
	}
	return &Connection{}
}

// http2ResponseBuffer is how much of an HTTP/2 response net/http keeps until it is flushed or its handler returns.
const http2ResponseBuffer = 4 << 10

// coalesceResponse begins coalescing on HTTP/2, so that a short response leaves in one write.
// By itself, net/http makes one write for the headers and one for the body.
func (c *Call) coalesceResponse() {
	if c.Connection.Wire == nil || c.Request.ProtoMajor != 2 {
		return
	}
	wire, w := c.Connection.Wire.Begin(), &c.writer
	if c.Request.Method != http.MethodHead && !w.flushed && w.written <= http2ResponseBuffer {
		wire.Expect(w.written)
	}
}
