// Package call holds the state of one request as it passes the chain.
//
// It trusts each stage to fill its part. It guarantees that a call can be ended
// from any goroutine, whatever it is blocked on, and that every refusal is a
// Kubernetes Status.
package call

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
	"github.com/gatehouse/gatehouse/server/internal/gather"
)

// farewell is how long an ended call may still write, to say why or to close its
// stream in good order.
const farewell = 500 * time.Millisecond

// strangerFlush is how long a caller without an identity has to take its answer.
const strangerFlush = 10 * time.Second

// ErrAnswered ends the chain for a call that a stage has answered in full.
var ErrAnswered = errors.New("the call has been answered")

// Decider answers questions as a destination would treat the real request.
type Decider interface {
	// Decide fails only if it cannot decide. It sets the question's verb to the one
	// that decided.
	Decide(ctx context.Context, caller *identity.Caller, question *Question) (authz.Decision, error)
	Authorizer() *authz.Authorizer
	Catalog() *catalog.Catalog
}

// Destination is where a route leads.
type Destination interface {
	Decider
	// Serve answers an authorized call, or returns a refusal having written nothing.
	Serve(c *Call) error
}

// Tap sees the bytes of an upgraded connection before they are passed on.
type Tap interface {
	// Accept gets the server's 101, to which it may add. An error refuses the call.
	Accept(reply http.Header) error
	// Follow returns what to read in place of each side. It may close the server.
	Follow(client io.Reader, server io.ReadCloser) (fromClient, fromServer io.Reader)
	// Close comes after both connections have been closed.
	Close()
}

// Call is one request.
type Call struct {
	// Request has no token in it, and once routed no Prefix in its path.
	Request *http.Request
	// URI is the request's, with its prefix and without a token.
	URI string
	// Client is the address that the request came from, and Peer that of the
	// connection, which may be a trusted proxy's.
	Client, Peer netip.Addr
	// Connection is the one that it came on.
	Connection *Connection
	// Dialed is the one that has been made for it alone, as for an upgrade.
	Dialed atomic.Pointer[gather.Conn]
	// Tokens is what was lifted from the request.
	Tokens authn.Presented
	// Upgrade is the protocol that the client asks to switch to, if any.
	Upgrade string

	Destination Destination
	// Identities is the destination's own, if it is a cluster.
	Identities *authn.Cluster
	// Where names the destination in messages, and Route in the audit log.
	Where, Route string
	// Cluster names the destination whose policy decides, as tokens and deny rules do.
	Cluster string
	// Service is set on a service's route. Component, of the cluster ComponentCluster, is set
	// if the request goes on under that one's credential.
	Service, Component, ComponentCluster string
	// Describe, if set, fills in Info for a destination that is no Kubernetes API, and
	// perhaps AuthorizedAs, which then stands in for it.
	Describe     func(*Call) error
	AuthorizedAs *v1.Action
	// Prefix is the part of the path that chose the destination.
	Prefix string
	// Public marks the routes that need no credential.
	Public bool
	Info   *request.RequestInfo

	Caller *identity.Caller
	// Requested is the target of --as, whether or not that is allowed.
	Requested *user.DefaultInfo
	// Impersonation holds the questions that --as depends on.
	Impersonation []authorizer.AttributesRecord
	Decision      authz.Decision
	// Forbidden is set when Decision is a refusal, and not merely unset.
	Forbidden bool

	// AuditID is empty if there is no audit log.
	AuditID string
	Notes   auditnote.Notes
	// Span, set if the call is traced, times a part of the present stage.
	Span func(name string) (end func(failed bool))
	// OnResponse, if set, is called as the response begins.
	OnResponse func()
	// CopyResponse, if set, gets the response's body too.
	CopyResponse io.Writer
	// Tap is set if the call is recorded.
	Tap Tap

	body   *trackedBody
	writer writer
	cancel context.CancelCauseFunc

	// mu orders End against the handler's return, after which the response must
	// not be touched.
	mu       sync.Mutex
	finished bool
	hijacked net.Conn
	cleanups []func()
	// room spares the usual cleanups their allocations.
	room      [4]func()
	current   *identity.Caller
	onRefresh func()
}

// The protocols that a request may upgrade to.
const (
	WebSocket = "websocket"
	SPDY      = "SPDY/3.1"
)

type contextKey struct{}

// New begins a call. Finish must follow before the handler returns.
func New(w http.ResponseWriter, r *http.Request) *Call {
	c := &Call{Connection: connectionOf(r.Context())}
	c.cleanups = c.room[:0]
	c.writer = writer{ResponseWriter: w, call: c}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), contextKey{}, c))
	c.Request, c.cancel = r.WithContext(ctx), cancel
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		c.Peer = peer.Addr().Unmap().WithZone("")
	}
	c.Client = c.Peer
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		c.body = &trackedBody{ReadCloser: r.Body}
		c.Request.Body = c.body
	}
	return c
}

// From returns the call that a context descends from, or nil.
func From(ctx context.Context) *Call {
	c, _ := ctx.Value(contextKey{}).(*Call)
	return c
}

// Context ends with the call; its cause is the one given to End.
func (c *Call) Context() context.Context { return c.Request.Context() }

// Writer is where the response goes.
func (c *Call) Writer() http.ResponseWriter { return &c.writer }

// Status is the response's code, or 0 before it has begun.
func (c *Call) Status() int { return c.writer.status }

// Defer runs cleanup when the call finishes.
func (c *Call) Defer(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

// Refresh tells a stream that it has been checked again, and who its caller is now.
func (c *Call) Refresh(caller *identity.Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current = caller; c.onRefresh != nil {
		c.onRefresh()
	}
}

// OnRefresh has Refresh call a function, which must not block.
func (c *Call) OnRefresh(notify func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onRefresh = notify
}

// CurrentCaller is Caller as of the last Refresh.
func (c *Call) CurrentCaller() *identity.Caller {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.current, c.Caller)
}

// End stops the call. If the response has not begun, cause becomes its refusal.
func (c *Call) End(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished {
		return
	}
	c.cancel(cause)
	// A cancelled context does not wake a handler that waits on a slow client.
	if c.hijacked != nil {
		_ = c.hijacked.SetDeadline(time.Now())
		return
	}
	control := http.NewResponseController(c.writer.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(farewell))
	if c.Request.ContentLength != 0 {
		_ = control.SetReadDeadline(time.Now().Add(farewell))
	}
}

// Finish releases the call.
func (c *Call) Finish() {
	c.mu.Lock()
	c.finished = true
	c.mu.Unlock()
	c.cancel(nil)
	if c.hijacked == nil {
		// net/http now drains the request and flushes the response, with no deadline.
		control := http.NewResponseController(c.writer.ResponseWriter)
		if c.body.unread() {
			_ = control.SetReadDeadline(time.Now().Add(farewell))
		}
		if c.stranger() {
			_ = control.SetWriteDeadline(time.Now().Add(strangerFlush))
		}
	}
	for _, cleanup := range c.cleanups {
		cleanup()
	}
	c.sendWhole()
}

// stranger reports whether the caller has proved no identity.
func (c *Call) stranger() bool {
	return c.Caller == nil || c.Caller.Credential.Kind == identity.Anonymous
}

// trackedBody knows whether an HTTP/1 request has been read to its end.
type trackedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

func (b *trackedBody) unread() bool { return b != nil && !b.ended.Load() }
