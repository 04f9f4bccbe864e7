package integration

import (
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// relay is a TCP hop on loopback that can be cut, as a network or a load balancer is.
type relay struct {
	t        testing.TB
	addr, to string
	// idleLimit, if set, resets a connection that has been silent for so long.
	idleLimit time.Duration
	// preamble goes to the server before the client's bytes.
	preamble []byte
	// deaf freezes new connections too.
	deaf atomic.Bool
	// shunned, if set, freezes each connection whose client's first bytes hold it.
	shunned atomic.Pointer[string]

	mu       sync.Mutex
	listener net.Listener
	links    []*link
}

// link is one relayed connection.
type link struct {
	client, server *net.TCPConn
	lastByte       atomic.Int64
	frozen         atomic.Bool
	greeting       atomic.Pointer[string]
}

// newRelay returns a relay that is not yet open.
func newRelay(t testing.TB, to string) *relay {
	t.Helper()
	r := &relay{t: t, addr: must(theLab.FreeAddr())(t), to: to}
	t.Cleanup(r.cut)
	return r
}

func (r *relay) open() *relay {
	r.t.Helper()
	listener := must((&net.ListenConfig{}).Listen(r.t.Context(), "tcp", r.addr))(r.t)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listener = listener
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.join(listener, client)
		}
	}()
	return r
}

func (r *relay) join(listener net.Listener, client net.Conn) {
	server, err := (&net.Dialer{}).DialContext(r.t.Context(), "tcp", r.to)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		client.Close()
		return
	}
	l := &link{}
	l.frozen.Store(r.deaf.Load())
	l.client, _ = client.(*net.TCPConn)
	l.server, _ = server.(*net.TCPConn)
	if r.listener != listener {
		l.reset()
		return
	}
	r.links = append(r.links, l)
	l.server.Write(r.preamble)
	go r.pump(l, l.client, l.server)
	go r.pump(l, l.server, l.client)
}

func (r *relay) pump(l *link, from, to *net.TCPConn) {
	buffer := make([]byte, 32<<10)
	for {
		if r.idleLimit > 0 {
			from.SetReadDeadline(time.Now().Add(r.idleLimit))
		}
		n, err := from.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if time.Since(time.Unix(0, l.lastByte.Load())) < r.idleLimit {
				continue
			}
			l.reset()
		}
		if from == l.client && l.greeting.Load() == nil {
			l.greeting.Store(new(string(buffer[:n])))
		}
		if shunned, greeting := r.shunned.Load(), l.greeting.Load(); shunned != nil && greeting != nil && strings.Contains(*greeting, *shunned) {
			l.frozen.Store(true)
		}
		if l.frozen.Load() {
			return
		}
		l.lastByte.Store(time.Now().UnixNano())
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			to.CloseWrite()
			return
		}
	}
}

func (l *link) reset() {
	l.client.SetLinger(0)
	l.client.Close()
	l.server.Close()
}

// cut resets every connection and refuses new ones.
func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil {
		r.listener.Close()
		r.listener = nil
	}
	for _, l := range r.links {
		l.reset()
	}
	r.links = nil
}

// freeze makes the open connections swallow everything, and lets new ones through.
func (r *relay) freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.frozen.Store(true)
	}
}

// isolate swallows everything until heal, as a network that has parted does.
func (r *relay) isolate() {
	r.deaf.Store(true)
	r.freeze()
}

// heal resets the frozen connections, whose bytes are lost.
func (r *relay) heal() {
	r.deaf.Store(false)
	r.shunned.Store(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		if l.frozen.Load() {
			l.reset()
		}
	}
}

// inFrontOf returns a copy of a kubeconfig that goes through the relay.
func (r *relay) inFrontOf(kubeconfig string) string {
	r.t.Helper()
	return writeFile(r.t, "kubeconfig", []byte(strings.ReplaceAll(readFile(r.t, kubeconfig), r.to, r.addr)))
}
