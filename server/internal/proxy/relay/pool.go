package relay

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call/coalesce"
	"github.com/gatehouse/gatehouse/server/internal/call/rawsocket"
)

// receiveWindow is what a client that stops reading can hold. A thousand of them fit in a connection's window of 1 GiB.
const receiveWindow = 1 << 20

// distantWindow takes its place for requests that are no streams, to a server that may be far away. It is client-go's.
const distantWindow = 4 << 20

// ForDistance lets a pool carry a reply as fast as client-go would over a long round trip. Its relay must be Distant.
func ForDistance(pool *http.Transport) { pool.HTTP2.MaxReceiveBufferPerStream = distantWindow }

// dialed holds the connection that has been made for one upgrade. It is in the request's context, under dialedKey.
type dialed = atomic.Pointer[coalesce.Conn]

type dialedKey struct{}

// NewPool returns connections to one server. Those for upgrades speak only HTTP/1.1 and
// are never reused.
func NewPool(tlsConfig *tls.Config, pingInterval time.Duration, upgrades bool) *http.Transport {
	dialer := &net.Dialer{Timeout: 5 * time.Second, KeepAlive: pingInterval}
	t := NewPoolThrough(dialer.DialContext, tlsConfig, pingInterval, upgrades)
	t.Proxy = http.ProxyFromEnvironment
	return t
}

// NewPoolThrough is NewPool with another way to dial, and without the environment's proxy.
func NewPoolThrough(uncounted coalesce.Dial, tlsConfig *tls.Config, pingInterval time.Duration, upgrades bool) *http.Transport {
	var sockets rawsocket.Group
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return budget.Dial(ctx, func() (net.Conn, error) {
			conn, err := uncounted(ctx, network, address)
			return sockets.Wrap(conn), err
		})
	}
	onDial := func(ctx context.Context, conn *coalesce.Conn) {
		if !upgrades {
			conn.Begin()
		} else if upgrade, ok := ctx.Value(dialedKey{}).(*dialed); ok {
			upgrade.Store(conn)
		}
	}
	t := &http.Transport{
		DialContext:         new(coalesce.Pool).Dialing(dial, onDial),
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		// Encodings are between the client and the server.
		DisableCompression:  true,
		DisableKeepAlives:   upgrades,
		MaxIdleConnsPerHost: 256,
		// Under the minute after which many load balancers close a connection.
		IdleConnTimeout: 50 * time.Second,
		Protocols:       &http.Protocols{},
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: pingInterval, PingTimeout: max(pingInterval, 5*time.Second),
			MaxReceiveBufferPerStream: receiveWindow,
		},
	}
	t.Protocols.SetHTTP1(true)
	t.Protocols.SetHTTP2(!upgrades)
	return t
}
