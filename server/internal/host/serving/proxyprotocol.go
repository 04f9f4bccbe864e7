package serving

import (
	"io"
	"net"

	"github.com/pires/go-proxyproto"

	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// WithProxyProtocol takes each connection's address from its PROXY header, version 1
// or 2, if it comes from a trusted proxy. From those the header is required: were it
// optional, a client could send its own through a proxy that adds none.
func WithProxyProtocol(listener net.Listener, trusted sanitize.Networks) net.Listener {
	return &proxyproto.Listener{
		Listener: listener,
		ConnPolicy: func(options proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) {
			if peer, ok := options.Upstream.(*net.TCPAddr); ok && trusted.Contain(peer.AddrPort().Addr().Unmap().WithZone("")) {
				return proxyproto.REQUIRE, nil
			}
			return proxyproto.SKIP, nil
		},
	}
}

// AnnounceNoProxy is for a connection to another replica, which demands a header if this one's address is among the trusted proxies'.
func AnnounceNoProxy(conn net.Conn, trusted sanitize.Networks) {
	if own, ok := conn.LocalAddr().(*net.TCPAddr); ok && trusted.Contain(own.AddrPort().Addr().Unmap().WithZone("")) {
		_, _ = io.WriteString(conn, "PROXY UNKNOWN\r\n") // If it fails, so does the handshake.
	}
}
