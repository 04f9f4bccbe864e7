package ownapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/go-chi/chi/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// IsPublic reports whether a path needs no credential.
func IsPublic(path string) bool {
	return path == routes.Ready || path == routes.SSHChallenge || path == routes.Connect || loginapi.IsPublic(path)
}

func (a *API) newRouter() chi.Router {
	router := chi.NewRouter()
	router.NotFound(endpoint(notFound).ServeHTTP)
	router.MethodNotAllowed(endpoint(a.methodNotAllowed).ServeHTTP)
	// Only these, which keeps out the library's health and debugging pages: they describe a server that is never run.
	for _, pattern := range []string{"/apis", "/apis/*", "/openapi/*", "/version"} {
		router.Handle(pattern, endpoint(a.serveGenericAPIServer))
	}
	for path, serve := range map[string]endpoint{
		routes.Ready:        a.serveReady,
		routes.SSHChallenge: a.serveChallenge,
		routes.Kubeconfig:   a.serveKubeconfig,
		routes.Doctor:       a.serveDoctor,
		// kubectl knows the kind List only from a server that has the core group, even if that is empty.
		"/api":    constant(`{"kind":"APIVersions","versions":["v1"],"serverAddressByClientCIDRs":[]}`),
		"/api/v1": constant(`{"kind":"APIResourceList","groupVersion":"v1","resources":[]}`),
	} {
		router.Method(http.MethodGet, path, serve)
		router.Method(http.MethodHead, path, serve)
	}
	router.Method(http.MethodGet, routes.Backup, endpoint(a.serveBackup))
	for pattern, serve := range a.options.Paths {
		router.Handle(pattern, endpoint(serve))
	}
	return router
}

// Serve answers a call.
func (a *API) Serve(c *call.Call) error {
	if !c.Route.Public && !c.Verdict.Allowed {
		return errors.New("a call reached the own API without a verdict")
	}
	// By the decoded path, which is the one that was authorized.
	routing, result := chi.NewRouteContext(), &routed{call: c}
	routing.RoutePath = c.Info.Path
	a.router.ServeHTTP(result, c.Request.WithContext(context.WithValue(c.Context(), chi.RouteCtxKey, routing)))
	return result.err
}

// routed takes a call through chi in place of a ResponseWriter, and brings its refusal back.
type routed struct {
	http.ResponseWriter
	call *call.Call
	err  error
}

// endpoint answers a call, or returns a refusal having written nothing.
type endpoint func(*call.Call) error

func (e endpoint) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if result, ok := w.(*routed); ok {
		result.err = e(result.call)
	}
}

func notFound(c *call.Call) error {
	return call.NotFound("the gateway's own API has nothing at %q; a cluster's resources are in that cluster's context", c.Info.Path)
}

// methodNotAllowed relies on each path being either read or posted to.
func (a *API) methodNotAllowed(c *call.Call) error {
	message := "%q takes only a plain POST"
	if a.router.Match(chi.NewRouteContext(), http.MethodGet, c.Info.Path) {
		message = "%q can only be read, with GET"
	}
	return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, message, c.Info.Path)
}

func (a *API) serveReady(c *call.Call) error {
	if err := a.options.Ready(); err != nil {
		return call.Unavailable("%v", err)
	}
	return respond(c, "text/plain; charset=utf-8", []byte("ok\n"), nil)
}

func (a *API) serveChallenge(c *call.Call) error {
	return respond(c, "text/plain; charset=utf-8", []byte(a.options.Challenge()), nil)
}

func (a *API) serveKubeconfig(c *call.Call) error {
	template, err := a.options.Template(c.Caller())
	return respond(c, "application/yaml", template, err)
}

func (a *API) serveDoctor(c *call.Call) error {
	report, err := json.Marshal(a.options.Diagnose(c.Context()))
	return respond(c, "application/json", report, err)
}

func constant(document string) endpoint {
	return func(c *call.Call) error { return respond(c, "application/json", []byte(document), nil) }
}

// respond sends a body, unless making it has failed.
func respond(c *call.Call, contentType string, body []byte, err error) error {
	if err == nil {
		c.Writer().Header().Set("Content-Type", contentType)
		c.Writer().Header().Set("Cache-Control", "no-store")
		_, _ = c.Writer().Write(body) // It fails only if the client has gone.
	}
	return err
}
