package tunnel

import (
	"context"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
)

// End is the connector's end of a tunnel.
type End struct {
	session *session
	// GatewayLeaving is closed when the gateway says that it is shutting down.
	GatewayLeaving chan struct{}

	sending sync.Mutex
	notices *json.Encoder
	// moved counts the reads from the API server.
	moved atomic.Uint64
}

// Serve takes a websocket over after its Welcome, and joins each stream of the gateway's to what dial returns.
func Serve(ws *websocket.Conn, welcome Welcome, dial func() (net.Conn, error)) (*End, error) {
	s := newSession(afterHandshake(ws), false, max(welcome.PingInterval.Duration, 100*time.Millisecond))
	control, err := s.AcceptStream()
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	e := &End{session: s, GatewayLeaving: make(chan struct{}), notices: json.NewEncoder(control)}
	go func() {
		defer e.Close()
		leaving := sync.OnceFunc(func() { close(e.GatewayLeaving) })
		readLines(control, maxNoticeBytes, func(n *Notice) {
			if n.Leaving {
				leaving()
			}
		})
	}()
	go func() {
		for {
			accepted, err := s.AcceptStream()
			if err != nil {
				e.Close()
				return
			}
			go serveStream(&stream{Stream: accepted}, func() (net.Conn, error) {
				conn, err := dial()
				return countedConn{conn, &e.moved}, err
			})
		}
	}()
	return e, nil
}

type countedConn struct {
	net.Conn
	reads *atomic.Uint64
}

func (c countedConn) Read(data []byte) (int, error) {
	defer c.reads.Add(1)
	return c.Conn.Read(data)
}

// Send tells the gateway something. A failure ends the tunnel.
func (e *End) Send(notice Notice) {
	e.sending.Lock()
	defer e.sending.Unlock()
	if e.notices.Encode(notice) != nil {
		e.Close()
	}
}

// Done is closed when the tunnel has ended.
func (e *End) Done() <-chan struct{} { return e.session.CloseChan() }

// Close ends the tunnel, with all that it carries.
func (e *End) Close() { _ = e.session.Close() }

// Leave has the gateway send new requests through another connector. It closes the tunnel once the
// API server has been quiet for a moment, or when the context ends.
func (e *End) Leave(ctx context.Context) {
	defer e.Close()
	defer context.AfterFunc(ctx, e.Close)()
	e.Send(Notice{Leaving: true})
	for before := e.moved.Load() - 1; before != e.moved.Load(); {
		before = e.moved.Load()
		select {
		case <-e.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
