package call

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/server/internal/gather"
)

// Connection is what the calls of one client's connection share.
type Connection struct {
	Certificate authn.Connection
	// wire is nil unless the listener gathers writes.
	wire *gather.Conn
}

type connectionKey struct{}

// WithConnection is an http.Server's ConnContext.
func WithConnection(ctx context.Context, conn net.Conn) context.Context {
	shared := &Connection{}
	if secure, ok := conn.(*tls.Conn); ok {
		shared.wire, _ = secure.NetConn().(*gather.Conn)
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

// sendWhole begins gathering on HTTP/2. It has a short response leave in one write, where net/http makes one for the headers and one for the body.
func (c *Call) sendWhole() {
	if c.Connection.wire == nil || c.Request.ProtoMajor != 2 {
		return
	}
	wire, w := c.Connection.wire.Begin(), &c.writer
	if c.Request.Method != http.MethodHead && !w.flushed && w.written <= heldBack {
		wire.Expect(w.written)
	}
}
