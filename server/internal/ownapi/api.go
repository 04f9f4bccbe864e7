// Package ownapi is the gateway's own Kubernetes-style API as a destination, with
// the policy that governs it.
//
// It trusts the chain to have authenticated each call; k8s.io/apiserver supplies
// only the REST handlers, discovery and OpenAPI. Its loopback client has no
// credential and no socket, so nothing outside the process can use it.
package ownapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/auditnote"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/yamlsize"
	"github.com/gatehouse/gatehouse/storage"
)

// ReadyPath answers anyone.
const ReadyPath = "/readyz"

// API is the own API.
type API struct {
	options Options
	handler http.Handler
}

// Options is what the API is made of.
type Options struct {
	Store  *storage.Store
	Policy *Policy
	// Template returns a kubeconfig without a credential.
	Template func() ([]byte, error)
	// Ready returns why the gateway should get no traffic, or nil.
	Ready func() error
	Log   *slog.Logger
}

// New builds the API. Run must follow before it can decide anything.
func New(options Options) (*API, error) {
	handler, err := newHandler(options.Store, options.Policy)
	return &API{options: options, handler: handler}, err
}

// Run installs the default roles, and then keeps the policy cache and aggregated
// roles current until the context ends.
func (a *API) Run(ctx context.Context) {
	installDefaults(ctx, a.loopback("defaults"), a.options.Log)
	var running sync.WaitGroup
	running.Go(func() { a.options.Policy.cache.Run(ctx, a.loopback("policy-cache").RESTClient()) })
	running.Go(func() { aggregate(ctx, a.loopback("role-aggregator"), a.options.Log) })
	running.Wait()
}

// WaitForPolicy returns once the policy has been read, or the context ends.
func (a *API) WaitForPolicy(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		return a.options.Policy.cache.Err() == nil, nil
	})
}

// Authorize decides a call by the gateway's own policy.
func (a *API) Authorize(c *call.Call) (authz.Decision, error) {
	asked := c.Attributes()
	decision, err := a.AuthorizeAlone(c, &asked)
	if err == nil && !decision.Allowed && asked.APIGroup == v1.GroupName && asked.Resource == "accesstokens" && asked.Subresource == "" {
		// The registry then shows the caller no token but their own.
		own := asked
		own.Subresource = "self"
		decision, err = a.AuthorizeAlone(c, &own)
	}
	if err == nil && !decision.Allowed {
		return decision, c.Forbid(&asked, decision)
	}
	return decision, err
}

// AuthorizeAlone decides any question by the gateway's own policy.
func (a *API) AuthorizeAlone(c *call.Call, question *authorizer.AttributesRecord) (authz.Decision, error) {
	// The policy's watch runs in this process and stays open through an outage.
	if err := a.options.Store.Err(); err != nil && !c.Caller.Credential.BreakGlass {
		return authz.Decision{}, call.Unavailable("%v", err)
	}
	decision, err := a.options.Policy.authorizer.Authorize(question)
	if err != nil {
		return decision, call.Unavailable("the gateway's own API cannot decide: %v", err)
	}
	return decision, nil
}

// Serve answers a call.
func (a *API) Serve(c *call.Call) error {
	switch path := c.Info.Path; {
	case path == ReadyPath:
		if err := a.options.Ready(); err != nil {
			return call.Unavailable("%v", err)
		}
		return serveText(c, "text/plain; charset=utf-8", []byte("ok\n"))
	case c.Caller == nil:
		return errors.New("a call reached the own API without a caller")
	case path == kubeconfig.TemplatePath:
		template, err := a.options.Template()
		if err != nil {
			return err
		}
		return serveText(c, "application/yaml", template)
	case !isLibraryPath(path):
		return notFound(c)
	}
	if err := checkYAML(c.Request); err != nil {
		return err
	}
	ctx := request.WithRequestInfo(identity.NewContext(auditnote.NewContext(c.Context(), &c.Notes), c.Caller), c.Info)
	a.handler.ServeHTTP(c.Writer(), c.Request.WithContext(ctx))
	return nil
}

// checkYAML keeps the library's decoder from expanding aliases without a bound.
func checkYAML(r *http.Request) error {
	const limit = 1 << 20
	if !strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "yaml") {
		return nil
	}
	text, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err != nil {
		return call.BadRequest("the request's body could not be read to its end")
	}
	if !yamlsize.Within(text, limit) {
		return apierrors.NewRequestEntityTooLargeError("YAML must be well-formed, and at most 1 MiB with its aliases expanded")
	}
	r.Body = io.NopCloser(bytes.NewReader(text))
	return nil
}

func notFound(c *call.Call) error {
	return call.NotFound("the gateway's own API has nothing at %q; a cluster's resources are in that cluster's context", c.Info.Path)
}

func serveText(c *call.Call, contentType string, body []byte) error {
	if method := c.Request.Method; method != http.MethodGet && method != http.MethodHead {
		return call.Refusal(http.StatusMethodNotAllowed, "MethodNotAllowed", "%q can only be read", c.Info.Path)
	}
	c.Writer().Header().Set("Content-Type", contentType)
	c.Writer().Header().Set("Cache-Control", "no-store")
	_, _ = c.Writer().Write(body) // It fails only if the client has gone.
	return nil
}
