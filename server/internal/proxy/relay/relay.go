// Package relay passes a call to a server and its answer back, streams and upgrades
// included.
//
// It trusts its HandOff to write the caller's identity. The server's address never comes
// from a request, a connection is joined only after a 101, and no redirect leads outside
// the server.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// ErrUnchecked is a transport's refusal of a request that has no checked identity.
var ErrUnchecked = errors.New("a request reached the hand-off without a checked identity")

// Sender sends a request that a verdict has allowed, as whom the verdict names.
type Sender func(v *access.Verdict, out *http.Request) (*http.Response, error)

// Checked reports whether a request has an authorized caller who may see each object of the reply, and
// no header that could stand in for them.
func Checked(v *access.Verdict, out *http.Request) bool {
	return v.Allowed && v.Request.Purpose == access.Send && (v.View == access.Whole || v.View == access.Redacted) &&
		v.RunAs.User.Name != "" && !sanitize.AsksToImpersonate(out.Header) && len(out.Header["Authorization"]) == 0
}

// errServed tells the proxy that an upgrade has been served without it.
var errServed = errors.New("the call has been served")

// NotSentError is a failure after which the server is known not to have acted.
type NotSentError struct{ Cause error }

func (e NotSentError) Error() string { return e.Cause.Error() }
func (e NotSentError) Unwrap() error { return e.Cause }

// Transport is a function as an http.RoundTripper.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip calls it.
func (f Transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Options describes one server.
type Options struct {
	// Where names it in messages.
	Where string
	// Server has no final slash.
	Server *url.URL
	// Distant is set if requests that are no streams take a pool ForDistance.
	Distant bool
	// HandOff runs after hop-by-hop headers have been dropped, for upgrades too.
	HandOff Sender
	// Inspect sees each response first.
	Inspect      func(*call.Call, *http.Response) error
	PingInterval time.Duration
	Log          *slog.Logger
}

// Relay is a reverse proxy to one server.
type Relay struct {
	options Options
	// A stream holds its buffer for as long as it lasts, so it gets a smaller one.
	short, streams *httputil.ReverseProxy
	// failures keeps an outage from filling the log, one line for each request.
	failures rate.Sometimes
}

// response is where the proxy's error handler leaves its error for Serve.
type response struct {
	http.ResponseWriter
	err error
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// New connects to nothing.
func New(options Options) *Relay {
	r := &Relay{options: options, failures: rate.Sometimes{Interval: time.Second}}
	r.short, r.streams = r.newProxy(256<<10), r.newProxy(32<<10)
	return r
}

func (r *Relay) newProxy(bufferSize int) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: rewrite,
		Transport: Transport(func(out *http.Request) (*http.Response, error) {
			return r.send(&call.From(out.Context()).Verdict, out)
		}),
		ModifyResponse: r.inspect,
		BufferPool:     &buffers{size: bufferSize},
		ErrorLog:       slog.NewLogLogger(r.options.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r, ok := w.(*response); ok {
				r.err = err
			}
		},
	}
}

// Serve forwards a call. A reply of unknown length, such as a watch, is flushed at
// every write, its headers included.
func (r *Relay) Serve(in *call.Call) error {
	w := &response{ResponseWriter: in.Writer()}
	proxy := r.short
	if in.LongRunning() {
		proxy = r.streams
	}
	request := in.Request
	if in.Upgrade() != "" {
		request = request.WithContext(context.WithValue(in.Context(), dialedKey{}, new(dialed)))
	}
	proxy.ServeHTTP(w, request)
	if opened, isWatch := errors.AsType[openedWatch](w.err); isWatch {
		r.watch(in, opened.body)
		return nil
	}
	if w.err == nil || errors.Is(w.err, errServed) {
		return nil
	}
	return r.refusal(in.Context(), w.err)
}

// Send sends one request under a verdict, and needs no call. The request's URL is a path and a
// query below the server's. Send changes the request, whose context must end some time.
func (r *Relay) Send(v *access.Verdict, out *http.Request) (*http.Response, error) {
	res, err := r.send(v, out)
	if err != nil {
		return nil, r.refusal(out.Context(), err)
	}
	if in := call.From(out.Context()); in != nil && v.Effects.Has(effect.Streams) {
		res.Body = &backlog{ReadCloser: res.Body, call: in, window: receiveWindow}
	}
	return res, nil
}

func (r *Relay) send(v *access.Verdict, out *http.Request) (*http.Response, error) {
	server, asked := r.options.Server, out.URL
	// What was authorized is what is forwarded.
	if !Checked(v, out) || out.Method != v.Request.Action.Method || asked.Path != v.Request.Action.URLPath {
		return nil, ErrUnchecked
	}
	out.Host, out.URL = "", &url.URL{
		Scheme: server.Scheme, Host: server.Host,
		Path: server.Path + asked.Path, RawPath: server.EscapedPath() + asked.EscapedPath(), RawQuery: asked.RawQuery,
	}
	if client := v.Request.Context.Client; client.IsValid() {
		out.Header["X-Forwarded-For"] = []string{client.String()}
	}
	return r.options.HandOff(v, out)
}

// refusal words a failure for the client, and logs its cause.
func (r *Relay) refusal(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, ErrUnchecked) || errors.As(err, new(*apierrors.StatusError)) {
		return err
	}
	r.failures.Do(func() { r.options.Log.Warn("a forwarded request failed", "error", err) })
	if errors.As(err, new(NotSentError)) {
		refusal := apierrors.NewServiceUnavailable(fmt.Sprintf("the gateway cannot reach %s; the request was not carried out",
			r.options.Where))
		refusal.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return refusal
	}
	// No Retry-After: client-go would send a write again that may have been applied.
	return r.BadGateway("the connection failed, and the request may or may not have been carried out")
}

// BadGateway is a refusal with code 502.
func (r *Relay) BadGateway(why string) error {
	return call.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError,
		"the gateway got no usable answer from %s: %s", r.options.Where, why)
}

func rewrite(p *httputil.ProxyRequest) {
	// Trailers arrive after the headers have been checked.
	p.Out.URL, p.Out.Trailer = p.In.URL, nil
	if id := call.From(p.In.Context()).AuditID; id != "" {
		p.Out.Header["Audit-Id"] = []string{id}
	}
}

// inspect sees each response before the client does.
func (r *Relay) inspect(res *http.Response) error {
	in := call.From(res.Request.Context())
	if res.StatusCode != http.StatusSwitchingProtocols && (res.ContentLength < 0 || res.ContentLength > bufferedByServer) {
		window := receiveWindow
		if r.options.Distant && !in.LongRunning() {
			window = distantWindow
		}
		res.Body = &backlog{ReadCloser: res.Body, call: in, window: window}
	}
	switch err := r.options.Inspect(in, res); {
	case err != nil:
		return err
	case res.StatusCode == http.StatusSwitchingProtocols:
		return r.splice(in, res)
	case res.StatusCode == http.StatusOK && in.Info.Verb == "watch" && !in.Effects.Has(effect.Proxies):
		return openWatch(in, res)
	case call.IsRedirect(res.StatusCode):
		return r.confineRedirect(in, res)
	}
	return nil
}

// buffers is a proxy's BufferPool.
type buffers struct {
	size int
	pool sync.Pool
}

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, b.size)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }
