package serving

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"golang.org/x/net/http2"

	"github.com/gatehouse/gatehouse/internal/budget"
)

// serveHTTP2 has a server count the memory that HTTP/2 takes before a handler is called. net/http has no hook for that,
// and lets nothing stand between TLS and its HTTP/2. x/net has the same HTTP/2, and does.
//
//nolint:staticcheck // The deprecation points to net/http, for which see above.
func serveHTTP2(server *http.Server) *http.Server {
	h2 := &http2.Server{}
	_ = http2.ConfigureServer(server, h2) // It fails only for a list of cipher suites, and there is none.
	server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		http2.NextProtoTLS: func(server *http.Server, conn *tls.Conn, handler http.Handler) {
			options := &http2.ServeConnOpts{BaseConfig: server, Handler: handler}
			if base, ok := handler.(interface{ BaseContext() context.Context }); ok {
				options.Context = base.BaseContext()
			}
			counted := budget.ConnOf(conn)
			counted.EndHeaders()
			frames := frameMeter{skip: len(http2.ClientPreface), maxHeaderBytes: server.MaxHeaderBytes}
			h2.ServeConn(&meteredConn{tlsConn: conn, counted: counted, frames: frames}, options)
		},
	}
	return server
}

// tlsConn is what HTTP/2 needs of a *tls.Conn. It leaves out NetConn, so that budget.ConnOf tells the two apart.
type tlsConn interface {
	net.Conn
	ConnectionState() tls.ConnectionState
}

type meteredConn struct {
	tlsConn
	counted *budget.Conn
	frames  frameMeter
	memory  int
}

func (c *meteredConn) Read(data []byte) (int, error) {
	n, err := c.tlsConn.Read(data)
	c.frames.see(data[:n])
	if memory := c.frames.memory(); memory != c.memory {
		c.memory = memory
		if refusal := c.counted.Buffer(int64(memory)); refusal != nil {
			_ = c.counted.Close()
			return 0, net.ErrClosed
		}
	}
	return n, err
}

// frameMeter follows the frames that a client sends, by their nine-byte headers alone.
type frameMeter struct {
	maxHeaderBytes int
	// skip is how many bytes come before the next frame's header, and filled how many of that have come.
	skip, filled int
	header       [9]byte
	// block is the size of the headers that are being received. endsBlock is set if the current frame is their last.
	block     int
	endsBlock bool
}

func (m *frameMeter) see(data []byte) {
	for len(data) > 0 {
		if m.skip > 0 {
			n := min(m.skip, len(data))
			m.skip, data = m.skip-n, data[n:]
		} else {
			n := copy(m.header[m.filled:], data)
			m.filled, data = m.filled+n, data[n:]
			if m.filled == len(m.header) {
				m.begin()
			}
		}
		if m.skip == 0 && m.endsBlock {
			m.block, m.endsBlock = 0, false
		}
	}
}

func (m *frameMeter) begin() {
	length := int(m.header[0])<<16 | int(m.header[1])<<8 | int(m.header[2])
	m.skip, m.filled = length, 0
	if kind := http2.FrameType(m.header[3]); kind == http2.FrameHeaders || kind == http2.FrameContinuation {
		m.block, m.endsBlock = m.block+length, http2.Flags(m.header[4]).Has(http2.FlagHeadersEndHeaders)
	}
}

// memory is the most that the frames so far can make the server hold, beyond what every connection does.
func (m *frameMeter) memory() int {
	// One byte can stand for a whole header. Each counts at least 32 towards the limit, and takes about twice that.
	const free, perByte = 2 << 10, 64
	return min(max(m.block-free, 0)*perByte, 2*m.maxHeaderBytes)
}
