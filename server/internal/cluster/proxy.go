package cluster

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/projects"
)

// errSpliced tells the proxy that an upgraded connection has been served.
var errSpliced = errors.New("the connection was upgraded")

// response is where the proxy's error handler leaves its error for Serve.
type response struct {
	http.ResponseWriter
	err error
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (c *Cluster) newProxy() *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:        c.rewrite,
		Transport:      roundTripper(c.handOff),
		ModifyResponse: c.inspect,
		BufferPool:     &buffers{},
		ErrorLog:       slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r, ok := w.(*response); ok {
				r.err = err
			}
		},
	}
}

// Serve forwards a call. A reply of unknown length, such as a watch, is flushed at
// every write, its headers included.
func (c *Cluster) Serve(in *call.Call) error {
	if in.Decision.Narrowed {
		return c.projects.Serve(in)
	}
	if in.Info.Resource == "namespaces" && in.Info.APIGroup == "" {
		if err := projects.RefuseForeign(in.Request); err != nil {
			return err
		}
	}
	if err := c.guardUpsert(in); err != nil {
		return err
	}
	w := &response{ResponseWriter: in.Writer()}
	c.proxy.ServeHTTP(w, in.Request)
	if w.err == nil || errors.Is(w.err, errSpliced) {
		return nil
	}
	if in.Context().Err() != nil || errors.Is(w.err, errUnchecked) {
		return w.err
	}
	if errors.As(w.err, new(*apierrors.StatusError)) {
		return w.err
	}
	c.failures.Do(func() { c.log.Warn("a request to the cluster failed", "error", w.err) })
	if errors.As(w.err, new(notSentError)) {
		refusal := apierrors.NewServiceUnavailable(fmt.Sprintf("the gateway cannot reach cluster %q; the request was not carried out", c.Config.Name))
		refusal.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return refusal
	}
	// No Retry-After: client-go would send a write again that may have been applied.
	return c.badGateway("the connection failed, and the request may or may not have been carried out")
}

func (c *Cluster) badGateway(why string) error {
	return call.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError, "the gateway got no usable answer from cluster %q: %s", c.Config.Name, why)
}

// target returns where a request's URL leads on the API server.
func (c *Cluster) target(asked *url.URL) *url.URL {
	server := c.upstream.Get().server
	return &url.URL{
		Scheme: server.Scheme, Host: server.Host,
		Path: server.Path + asked.Path, RawPath: server.EscapedPath() + asked.EscapedPath(), RawQuery: asked.RawQuery,
	}
}

func (c *Cluster) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL, r.Out.Host = c.target(r.In.URL), ""
	// Trailers arrive after the headers have been checked.
	r.Out.Trailer = nil
	in := call.From(r.In.Context())
	if in.Client.IsValid() {
		r.Out.Header["X-Forwarded-For"] = []string{in.Client.String()}
	}
	if in.AuditID != "" {
		r.Out.Header["Audit-Id"] = []string{in.AuditID}
	}
}

// inspect sees each response before the client does.
func (c *Cluster) inspect(res *http.Response) error {
	in := call.From(res.Request.Context())
	if !in.Proxied() && len(in.Request.Header["Origin"]) > 0 {
		// The cluster's own list must not open the gateway's credentials to a page.
		res.Header.Del("Access-Control-Allow-Origin")
	}
	switch {
	case res.StatusCode == http.StatusSwitchingProtocols:
		return c.splice(in, res)
	case res.StatusCode == http.StatusUnauthorized && vouchedFor(in.Caller) && !in.Proxied():
		// Passed on, it would tell the caller that their own credential is bad.
		c.failures.Do(func() { c.log.Warn("the cluster answered 401; if it does to every request, renew its kubeconfig") })
		return c.badGateway("it answered 401; if it does to every request, it has refused the gateway's own credential")
	case call.IsRedirect(res.StatusCode):
		return c.confineRedirect(in, res)
	case in.Info.Verb == "watch" && res.StatusCode == http.StatusOK:
		res.Body = watchBody{res.Body}
	}
	return nil
}

// watchBody ends a watch in good order however it breaks off. Clients then resume
// from their last event, whereas a reset stream makes them list everything again.
type watchBody struct{ io.ReadCloser }

func (b watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

const bufferSize = 32 << 10

// buffers is the proxy's BufferPool.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
