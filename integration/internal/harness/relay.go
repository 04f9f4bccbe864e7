package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Relay is a TCP hop on loopback that can be cut, as a network or a load balancer is.
type Relay struct {
	t        testing.TB
	Addr, To string
	// IdleLimit, if set, resets a connection that has been silent for so long.
	IdleLimit time.Duration
	// Preamble goes to the server before the client's bytes.
	Preamble []byte
	// Deaf freezes new connections too.
	Deaf atomic.Bool
	// Shunned, if set, freezes each connection whose client's first bytes hold it.
	Shunned atomic.Pointer[string]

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

// NewRelay returns a relay that is not yet open.
func NewRelay(t testing.TB, to string) *Relay {
	t.Helper()
	r := &Relay{t: t, Addr: Must(Lab(t).FreeAddr())(t), To: to}
	t.Cleanup(r.Cut)
	return r
}

func (r *Relay) Open() *Relay {
	r.t.Helper()
	listener := Must((&net.ListenConfig{}).Listen(r.t.Context(), "tcp", r.Addr))(r.t)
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

func (r *Relay) join(listener net.Listener, client net.Conn) {
	server, err := (&net.Dialer{}).DialContext(r.t.Context(), "tcp", r.To)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		client.Close()
		return
	}
	l := &link{}
	l.frozen.Store(r.Deaf.Load())
	l.client, _ = client.(*net.TCPConn)
	l.server, _ = server.(*net.TCPConn)
	if r.listener != listener {
		l.reset()
		return
	}
	r.links = append(r.links, l)
	l.server.Write(r.Preamble)
	go r.pump(l, l.client, l.server)
	go r.pump(l, l.server, l.client)
}

func (r *Relay) pump(l *link, from, to *net.TCPConn) {
	buffer := make([]byte, 32<<10)
	for {
		if r.IdleLimit > 0 {
			from.SetReadDeadline(time.Now().Add(r.IdleLimit))
		}
		n, err := from.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if time.Since(time.Unix(0, l.lastByte.Load())) < r.IdleLimit {
				continue
			}
			l.reset()
		}
		if from == l.client && l.greeting.Load() == nil {
			l.greeting.Store(new(string(buffer[:n])))
		}
		if shunned, greeting := r.Shunned.Load(), l.greeting.Load(); shunned != nil &&
			greeting != nil && strings.Contains(*greeting, *shunned) {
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

// Cut resets every connection and refuses new ones.
func (r *Relay) Cut() {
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

// Freeze makes the open connections swallow everything, and lets new ones through.
func (r *Relay) Freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.frozen.Store(true)
	}
}

// Isolate swallows everything until heal, as a network that has parted does.
func (r *Relay) Isolate() {
	r.Deaf.Store(true)
	r.Freeze()
}

// Heal resets the frozen connections, whose bytes are lost.
func (r *Relay) Heal() {
	r.Deaf.Store(false)
	r.Shunned.Store(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		if l.frozen.Load() {
			l.reset()
		}
	}
}

// InFrontOf returns a copy of a kubeconfig that goes through the relay.
func (r *Relay) InFrontOf(kubeconfig string) string {
	r.t.Helper()
	return WriteFile(r.t, "kubeconfig", []byte(strings.ReplaceAll(ReadFile(r.t, kubeconfig), r.To, r.Addr)))
}

// WithEndpoints starts a gateway whose kubeconfig names an address at which nothing listens.
func WithEndpoints(t *testing.T, server, kubeconfig string, endpoints ...string) *Gateway {
	t.Helper()
	return StartGateway(t, fmt.Sprintf("clusters: [{kubeconfig: %s, endpoints: ['https://%s']}]",
		NewRelay(t, server).InFrontOf(kubeconfig), strings.Join(endpoints, "', 'https://")))
}
