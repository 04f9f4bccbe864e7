// Package call holds the state of one request as it passes the chain.
//
// It trusts each stage to fill its part. It guarantees that a call can be ended
// from any goroutine, whatever it is blocked on, and that every refusal is a
// Kubernetes Status.
package call

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// farewell is how long an ended call may still write, to say why or to close its
// stream in good order.
const farewell = 500 * time.Millisecond

// Destination is where a route leads.
type Destination interface {
	// Authorize decides the call, or fails with a refusal if it cannot.
	Authorize(c *Call) (authz.Decision, error)
	// Serve answers an authorized call, or returns a refusal having written nothing.
	Serve(c *Call) error
}

// Call is one request.
type Call struct {
	// Request has no token in it, and once routed no Prefix in its path.
	Request *http.Request
	// Client is the address that the request came from.
	Client netip.Addr
	// Tokens is what was lifted from the request.
	Tokens authn.Presented
	// Upgrade is the protocol that the client asks to switch to, if any.
	Upgrade string

	Destination Destination
	// Where names the destination in messages.
	Where string
	// Prefix is the part of the path that chose the destination.
	Prefix string
	// Public marks the one route that answers anyone.
	Public bool
	Info   *request.RequestInfo

	Caller   *identity.Caller
	Decision authz.Decision

	writer writer
	cancel context.CancelCauseFunc

	// mu orders End against the handler's return, after which the response must
	// not be touched.
	mu       sync.Mutex
	finished bool
	hijacked net.Conn
	cleanups []func()
}

// The protocols that a request may upgrade to.
const (
	WebSocket = "websocket"
	SPDY      = "SPDY/3.1"
)

type contextKey struct{}

// New begins a call. Finish must follow before the handler returns.
func New(w http.ResponseWriter, r *http.Request) *Call {
	c := &Call{}
	c.writer = writer{ResponseWriter: w, call: c}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), contextKey{}, c))
	c.Request, c.cancel = r.WithContext(ctx), cancel
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		c.Client = peer.Addr().Unmap().WithZone("")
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
	for _, cleanup := range c.cleanups {
		cleanup()
	}
}

// Proxied reports whether the rest of the path belongs to a pod, service or node.
func (c *Call) Proxied() bool { return c.Info.Subresource == "proxy" }

// LongRunning reports whether the call may last for as long as its client likes.
func (c *Call) LongRunning() bool {
	switch c.Info.Subresource {
	case "attach", "exec", "log", "portforward", "proxy":
		return true
	}
	return c.Upgrade != "" || c.Info.IsResourceRequest && (c.Info.Verb == "watch" || c.Info.Verb == "proxy")
}

// Attributes is the call as a question to an authorizer.
func (c *Call) Attributes() authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: c.Caller.User, Verb: c.Info.Verb, ResourceRequest: c.Info.IsResourceRequest, Path: c.Info.Path,
		APIGroup: c.Info.APIGroup, APIVersion: c.Info.APIVersion, Resource: c.Info.Resource, Subresource: c.Info.Subresource,
		Namespace: c.Info.Namespace, Name: c.Info.Name,
	}
}
