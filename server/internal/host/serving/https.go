package serving

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/call/rawsocket"
)

const idleTimeout = 90 * time.Second

// Listen binds an address; key is its name in the configuration.
func Listen(key, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address) //nolint:noctx // Binding does not block.
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s: %s is already in use; stop the program that has it, or choose another address", key, address)
	case err != nil:
		return nil, fmt.Errorf("%s: %w; choose an address of this machine and a port that this user may bind", key, err)
	}
	return rawsocket.Listener(listener), nil
}

// Server returns an HTTPS server for HTTP/2 and HTTP/1.1. It has no write timeout,
// which would cut streams.
func (i *Identity) Server(handler http.Handler, clientCAs func() []*x509.Certificate) *http.Server {
	base := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2", "http/1.1"},
		ClientAuth:     tls.RequestClientCert,
		GetCertificate: i.certificateFor,
	}
	outer := base.Clone()
	outer.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := base.Clone()
		// Only named, so that a client with several certificates picks the right one.
		current.ClientCAs = pki.Pool(clientCAs()...)
		return current, nil
	}
	//nolint:gosec // server sets the timeouts.
	return i.server(&http.Server{Handler: handler, ConnContext: call.WithConnection, TLSConfig: outer})
}

// server adds what the API's server and the console's have in common.
func (i *Identity) server(s *http.Server) *http.Server {
	limits := i.config.Limits
	if s.MaxHeaderBytes == 0 {
		// More than the limit, so that the chain gets to refuse a request in words that name it.
		s.MaxHeaderBytes = limits.HeaderBytes + min(limits.HeaderBytes+64<<10, 1<<20)
	}
	s.ReadHeaderTimeout, s.IdleTimeout = limits.HeaderTimeout.Duration(), idleTimeout
	s.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams:      limits.HTTP2Streams,
		MaxReceiveBufferPerStream: call.UploadWindow,
		// One window for each stream, so that a stalled upload blocks no other.
		MaxReceiveBufferPerConnection: call.UploadWindow * limits.HTTP2Streams,
		// The least that HTTP/2 allows, since each connection keeps a buffer for its largest frame.
		MaxReadFrameSize: 16 << 10,
		// Pings keep a silent watch open across a load balancer, and find clients that are gone.
		SendPingTimeout: i.config.PingInterval.Duration(), PingTimeout: time.Minute, WriteByteTimeout: time.Minute,
	}
	s.DisableGeneralOptionsHandler = true
	// Anyone can cause these, by a port scan for one.
	s.ErrorLog = slog.NewLogLogger(i.log.Handler(), slog.LevelDebug)
	return serveHTTP2(CountConnections(s))
}
