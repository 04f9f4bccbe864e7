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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// CloseGracePeriod is how long an ended call may still write, to say why or to close its
// stream in good order.
const CloseGracePeriod = 500 * time.Millisecond

// unauthenticatedFlushTimeout is how long a caller without an identity has to take its answer.
const unauthenticatedFlushTimeout = 10 * time.Second

// ErrAnswered ends the chain for a call that a stage has answered in full.
var ErrAnswered = errors.New("the call has been answered")

// Tap sees the bytes of an upgraded connection before they are passed on.
type Tap interface {
	// Accept gets the server's 101, to which it may add. An error refuses the call.
	Accept(reply http.Header) error
	// Follow returns what to read in place of each side. It may close the server.
	Follow(client io.Reader, server io.ReadCloser) (fromClient, fromServer io.Reader)
	// Close comes after both connections have been closed.
	Close()
}

// Call is one request. The stages fill in its fields, in this order.
type Call struct {
	// Request has no token in it, and once routed no prefix in its path.
	Request *http.Request
	Arrival
	// AuditID is empty if there is no audit log.
	AuditID string
	Route   Route
	// Info is the request's path as an API server reads it, and Effects what the request does.
	Info    *request.RequestInfo
	Effects effect.Set
	// Access is what is put to the destination's policy, and Verdict the answer.
	Access  access.Request
	Verdict access.Verdict
	// Proved is whom the handler of a public route has found the call to be for, if anyone.
	Proved string
	// Tap is set if the call is recorded.
	Tap Tap
	// Allowance is set for a list or a watch across all namespaces.
	Allowance Allowance

	body    *trackedBody
	writer  writer
	notes   auditnote.Notes
	claim   budget.Claim
	isWrite bool
	onProof []func(*user.DefaultInfo) error
	cancel  context.CancelCauseFunc
	// overruled is the verdict of a refusal that came after Verdict had allowed the call.
	overruled *access.Verdict
	rechecks  rechecks

	// mu orders End against the handler's return, after which the response must
	// not be touched.
	mu       sync.Mutex
	finished bool
	hijacked net.Conn
	cleanups []func()
	// room spares the usual cleanups their allocations.
	room [4]func()
}

// Arrival is how a request reached the gateway.
type Arrival struct {
	Connection *Connection
	// Peer is the connection's address, which may be a trusted proxy's.
	Peer netip.Addr
	// ForwardedHost is the X-Forwarded-Host header, which anyone may have written.
	ForwardedHost string
	// URI is the request's, with its prefix and without a token.
	URI string
	// Headers is their size as they came.
	Headers HeaderSize
	// Tokens is what was lifted from the request, until it has been authenticated.
	Tokens authn.Presented
}

// The protocols that a request may upgrade to.
const (
	WebSocket = "websocket"
	SPDY      = "SPDY/3.1"
)

type contextKey struct{}

// New begins a call. Finish must follow before the handler returns.
func New(w http.ResponseWriter, r *http.Request) *Call {
	c := &Call{Arrival: Arrival{Connection: connectionOf(r.Context()), Headers: MeasureHeaders(r)}}
	c.cleanups = c.room[:0]
	c.writer = writer{ResponseWriter: w, call: c}
	// Any layer can add to the call's audit event, warn its client, and count its memory, through the context.
	ctx := warning.WithWarningRecorder(auditnote.NewContext(budget.NewContext(r.Context(), &c.claim), &c.notes), &c.writer)
	ctx, c.cancel = context.WithCancelCause(context.WithValue(ctx, contextKey{}, c))
	c.Request = r.WithContext(ctx)
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		c.Peer = peer.Addr().Unmap().WithZone("")
	}
	c.Access = access.Request{Purpose: access.Send, Context: access.Context{Time: time.Now(), Client: c.Peer}}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		c.body = &trackedBody{ReadCloser: r.Body}
		c.Request.Body = c.body
	}
	c.isWrite = r.Method != http.MethodGet && r.Method != http.MethodHead
	c.claim.Open(r.Context(), c.evict)
	return c
}

// evict ends a call to make room for others. A write may be under way, so its client must not repeat it by itself.
func (c *Call) evict(why error) {
	if refusal, ok := errors.AsType[*apierrors.StatusError](why); ok && c.isWrite {
		refusal.ErrStatus.Details = nil
		refusal.ErrStatus.Message += ". This write was ended on its way, and may or may not have been applied"
	}
	c.End(why)
}

// OnProof adds a hook to Prove, for a stage that had to wait for the caller's name.
func (c *Call) OnProof(hook func(*user.DefaultInfo) error) { c.onProof = append(c.onProof, hook) }

// Prove is for the handler of a public route, once it knows whom the call is for and before it stores anything.
func (c *Call) Prove(u *user.DefaultInfo) error {
	c.Proved = u.Name
	for _, hook := range c.onProof {
		if err := hook(u); err != nil {
			return err
		}
	}
	return nil
}

// Caller is whom the call runs as: under an allowed --as, the impersonated user. It is nil until
// the call has been authenticated.
func (c *Call) Caller() *identity.Caller { return cmp.Or(c.Verdict.RunAs.Caller, c.Access.Caller) }

// Client is the address that the request came from.
func (c *Call) Client() netip.Addr { return c.Access.Context.Client }

// Upgrade is the protocol that the client asks to switch to, if any.
func (c *Call) Upgrade() string { return c.Access.Action.Upgrade }

// LongRunning reports whether the call may last for as long as its client likes.
func (c *Call) LongRunning() bool { return c.Upgrade() != "" || c.Effects.Has(effect.Streams) }

// Outcome is Verdict, unless a later refusal has overruled that. Audit events, metrics and traces show it.
func (c *Call) Outcome() *access.Verdict { return cmp.Or(c.overruled, &c.Verdict) }

// Notes returns the annotations for the call's audit event, or nil.
func (c *Call) Notes() map[string]string { return c.notes.Copy() }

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
		_ = c.hijacked.SetDeadline(time.Now().Add(CloseGracePeriod))
		return
	}
	control := http.NewResponseController(c.writer.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(CloseGracePeriod))
	if c.Request.ContentLength != 0 {
		_ = control.SetReadDeadline(time.Now().Add(CloseGracePeriod))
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
			_ = control.SetReadDeadline(time.Now().Add(CloseGracePeriod))
		}
		if c.unauthenticated() {
			_ = control.SetWriteDeadline(time.Now().Add(unauthenticatedFlushTimeout))
		}
	}
	for _, cleanup := range c.cleanups {
		cleanup()
	}
	c.claim.Close()
	c.coalesceResponse()
}

// unauthenticated reports whether the caller has proved no identity.
func (c *Call) unauthenticated() bool {
	return c.Access.Caller == nil || c.Access.Caller.Credential.Kind == identity.Anonymous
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

// Allowance counts further requests against a call's user. It is nil for a user without limits.
type Allowance func(requests int, streams bool) error

// TakeRequests counts some that are no streams.
func (a Allowance) TakeRequests(count int) error { return a.take(count, false) }

// TakeStreams counts some until the call finishes.
func (a Allowance) TakeStreams(count int) error { return a.take(count, true) }

func (a Allowance) take(count int, streams bool) error {
	if a == nil {
		return nil
	}
	return a(count, streams)
}
