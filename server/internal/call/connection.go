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
	// spared counts the refusals of strangers that have not ended it. mostSpared is its limit on
	// streams: as many requests as a client can send anyway, before its first is answered.
	spared     atomic.Int64
	mostSpared int64
}

// closeAfterUnauthenticated reports whether an answer to a stranger ends their HTTP/2 connection, so that opening and
// resetting streams costs them handshakes. A refusal costs far less than a handshake does, so from a
// 429 on, which is a flood, closing after each would only make that dearer for the gateway.
func (c *Connection) closeAfterUnauthenticated(status int) bool {
	flood := status == http.StatusTooManyRequests || status == http.StatusUnauthorized && c.spared.Load() > 0
	return !flood || c.spared.Add(1) >= c.mostSpared
}

type connectionKey struct{}

// WithConnection is an http.Server's ConnContext.
func WithConnection(ctx context.Context, conn net.Conn) context.Context {
	shared := &Connection{}
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && server.HTTP2 != nil {
		shared.mostSpared = int64(server.HTTP2.MaxConcurrentStreams)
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

// heldBack is how much of an HTTP/2 response net/http keeps until it is flushed or its handler returns.
const heldBack = 4 << 10

// sendWhole begins coalescing on HTTP/2, so that a short response leaves in one write.
// By itself, net/http makes one write for the headers and one for the body.
func (c *Call) sendWhole() {
	if c.Connection.Wire == nil || c.Request.ProtoMajor != 2 {
		return
	}
	wire, w := c.Connection.Wire.Begin(), &c.writer
	if c.Request.Method != http.MethodHead && !w.flushed && w.written <= heldBack {
		wire.Expect(w.written)
	}
}
