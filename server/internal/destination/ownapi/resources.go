package ownapi

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

// serveGenericAPIServer passes a call to the handlers of k8s.io/apiserver.
func (a *API) serveGenericAPIServer(c *call.Call) error {
	done, err := admitBody(c)
	if err != nil {
		return err
	}
	defer done()
	ctx := request.WithRequestInfo(identity.NewContext(c.Context(), c.Caller()), c.Info)
	ctx = selfservice.NewContext(ctx, c.Verdict.View == access.Whole)
	c.OnResponse(func() {
		done() // The rest may wait for the client.
		if err := selfservice.Err(ctx); err != nil && c.Status() < http.StatusBadRequest {
			panic(err) // The chain logs it, and breaks the reply off before its first byte.
		}
	})
	if c.Info.Verb == "deletecollection" {
		if err := a.options.Hooks.CheckCollection(ctx, admit.RequestFor(&c.Verdict, admission.Delete)); err != nil {
			return err
		}
	}
	if c.Verdict.Must.Read != nil {
		return a.serveFiltered(c, c.Request.WithContext(ctx))
	}
	if c.LongRunning() {
		a.genericAPIServer.ServeHTTP(c.Writer(), c.Request.WithContext(ctx))
		return nil
	}
	w := &unlessEnded{ResponseWriter: c.Writer(), call: c}
	a.genericAPIServer.ServeHTTP(w, c.Request.WithContext(ctx))
	return w.ended
}

// unlessEnded drops the library's report of a failure if the call has been ended, so that the client learns the cause of that.
type unlessEnded struct {
	http.ResponseWriter
	call  *call.Call
	ended error
}

func (w *unlessEnded) WriteHeader(status int) {
	if status >= http.StatusInternalServerError {
		w.ended = context.Cause(w.call.Context())
	}
	if w.ended == nil {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *unlessEnded) Write(data []byte) (int, error) {
	if w.ended != nil {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}

// serveFiltered passes the library's reply through the same reader as a cluster's.
func (a *API) serveFiltered(c *call.Call, r *http.Request) error {
	res, err := reply.Filter(func(_ *access.Verdict, r *http.Request) (*http.Response, error) {
		var body bytes.Buffer
		w := &pipedResponse{header: http.Header{}, body: &body, begun: make(chan struct{})}
		a.genericAPIServer.ServeHTTP(w, r)
		w.Flush()
		return &http.Response{StatusCode: w.status, Header: w.sent, Body: io.NopCloser(&body)}, nil
	})(&c.Verdict, r)
	if err != nil {
		return err
	}
	defer func() { _ = res.Body.Close() }()
	for name, values := range res.Header {
		c.Writer().Header()[name] = append(c.Writer().Header()[name], values...)
	}
	c.Writer().WriteHeader(res.StatusCode)
	_, _ = io.Copy(c.Writer(), res.Body) // It fails only if the client has gone.
	return nil
}

// selfServiceGuard is the admission plugin that stops a write whose handler has ignored that the
// caller may reach only their own objects. A handler has it validate just before storing.
type selfServiceGuard struct{}

// Handles leaves out CONNECT, which is validated before its handler runs, and only reads.
func (selfServiceGuard) Handles(operation admission.Operation) bool {
	return operation != admission.Connect
}

func (selfServiceGuard) Validate(ctx context.Context, _ admission.Attributes, _ admission.ObjectInterfaces) error {
	return selfservice.Err(ctx)
}
