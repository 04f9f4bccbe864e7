package ownapi

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// loopback returns the settings of a client for one of the gateway's own parts. Its
// identity is in no group and no binding: the component's rules are all that it has.
func (a *API) loopback(c component.Component) *rest.Config {
	return &rest.Config{
		Host: "http://loopback", QPS: -1, UserAgent: c.UserAgent(), WarningHandler: rest.NoWarnings{},
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
		Transport: c.RestrictTransport("", &loopback{handler: a.genericAPIServer, parser: sanitize.NewParser(), caller: &identity.Caller{
			User:       &user.DefaultInfo{Name: "system:gatehouse:" + c.Name},
			Credential: identity.Credential{Kind: identity.Loopback, Permits: c.Allows},
		}}),
	}
}

// RBACClient is a component's client of the gateway's own policy.
func (a *API) RBACClient(c component.Component) *rbacclient.RbacV1Client {
	return rbacclient.NewForConfigOrDie(a.loopback(c)) // It cannot fail on these constants.
}

// Client is a component's client of gatehouse.auth/v1.
func (a *API) Client(c component.Component) rest.Interface {
	scheme, _ := a.options.Store.API()
	config := a.loopback(c)
	config.APIPath, config.GroupVersion = "/apis", new(v1.GroupVersion())
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		panic(err) // It cannot fail on these constants.
	}
	return client
}

// loopback is a transport that calls the handler directly.
type loopback struct {
	handler http.Handler
	parser  *sanitize.Parser
	caller  *identity.Caller
}

func (l *loopback) RoundTrip(out *http.Request) (*http.Response, error) {
	info, err := l.parser.Parse(out)
	if err = cmp.Or(err, out.Context().Err()); err != nil {
		return nil, err
	}
	parent := out.Context()
	if info.Verb != "watch" {
		// The store bounds it. Cut short by a shutdown, it would be logged as a failure.
		parent = context.WithoutCancel(parent)
	}
	// The component's rules, which have let the request through, know nothing of self-service.
	parent = selfservice.NewContext(identity.NewContext(parent, l.caller), true)
	ctx, cancel := context.WithCancel(request.WithRequestInfo(parent, info))
	in := out.Clone(ctx)
	if in.Body == nil {
		in.Body = http.NoBody
	}
	reader, writer := io.Pipe()
	// Whichever side leaves first, the other must not wait on the pipe.
	stop := context.AfterFunc(ctx, func() { _ = writer.CloseWithError(ctx.Err()) })
	w := &pipedResponse{header: http.Header{}, body: writer, begun: make(chan struct{})}
	go func() {
		defer func() {
			var failure error
			if recovered := recover(); recovered != nil {
				failure = fmt.Errorf("the own API's handler panicked: %v", recovered)
				w.WriteHeader(http.StatusInternalServerError)
			}
			w.Flush()
			stop()
			_ = writer.CloseWithError(failure)
			cancel()
		}()
		l.handler.ServeHTTP(w, in)
	}()
	<-w.begun
	return &http.Response{
		StatusCode: w.status, Header: w.sent, ContentLength: -1, Request: out, Body: cancellingBody{reader, cancel},
	}, nil
}

type cancellingBody struct {
	io.Reader
	cancel context.CancelFunc
}

func (b cancellingBody) Close() error {
	b.cancel()
	return nil
}

// pipedResponse is a ResponseWriter whose body is read as it is written.
type pipedResponse struct {
	header http.Header
	body   io.Writer

	once   sync.Once
	begun  chan struct{}
	status int
	sent   http.Header
}

func (w *pipedResponse) Header() http.Header { return w.header }
func (w *pipedResponse) Flush()              { w.WriteHeader(http.StatusOK) }

// CloseNotify is there because the library passes Flush on only beside it.
func (*pipedResponse) CloseNotify() <-chan bool { return nil }

func (w *pipedResponse) WriteHeader(status int) {
	w.once.Do(func() {
		w.status, w.sent = status, w.header.Clone()
		close(w.begun)
	})
}

func (w *pipedResponse) Write(data []byte) (int, error) {
	w.Flush()
	return w.body.Write(data)
}
