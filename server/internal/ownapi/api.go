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
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
	"github.com/gatehouse/gatehouse/server/internal/config"
	open "github.com/gatehouse/gatehouse/server/internal/sessions"
	"github.com/gatehouse/gatehouse/server/internal/yamlsize"
	"github.com/gatehouse/gatehouse/storage"
)

// API is the own API.
type API struct {
	options Options
	handler http.Handler
}

// Options is what the API is made of.
type Options struct {
	Store   *storage.Store
	Policy  *Policy
	Streams *open.Finder
	Hooks   *admit.Chain
	Groups  config.Authorization
	// Resources join the stored ones of the gateway's group, and Paths are routes that are no resources.
	Resources map[string]rest.Storage
	Paths     map[string]func(*call.Call) error
	// Diagnose runs the doctor's checks.
	Diagnose func(context.Context) []finding.Finding
	// Destination finds a cluster, or this API, by name; empty means the default one.
	Destination func(name string) (string, call.Decider, error)
	// WithGrants returns a caller as a cluster's routes would know them.
	WithGrants func(caller *identity.Caller, cluster string) *identity.Caller
	// GrantHolder reports whether a subject is a grant's group, and while that is active, whose.
	GrantHolder func(rbacv1.Subject) (user string, ofGrant bool)
	// Template returns a kubeconfig without a credential.
	Template func() ([]byte, error)
	// Challenge returns one for an SSH login.
	Challenge func() string
	// Ready returns why the gateway should get no traffic, or nil.
	Ready func() error
	Log   *slog.Logger
}

// New builds the API. Run must follow before it can decide anything.
func New(options Options) (*API, error) {
	a := &API{options: options}
	var err error
	a.handler, err = a.newHandler()
	return a, err
}

// Components returns the parts that Run runs.
func Components() []component.Component {
	return []component.Component{defaultsComponent(), policycache.Component(), aggregatorComponent()}
}

// Run installs the default roles, and then keeps the policy cache and aggregated
// roles current until the context ends.
func (a *API) Run(ctx context.Context) {
	installDefaults(ctx, a.RBACClient(defaultsComponent()), a.options.Log)
	var running sync.WaitGroup
	tried := make(chan struct{})
	running.Go(func() {
		done := sync.OnceFunc(func() { close(tried) })
		defer done()
		bindGroups(ctx, a.RBACClient(defaultsComponent()).ClusterRoleBindings(), a.options.Groups, a.options.Log, done)
	})
	<-tried
	running.Go(func() {
		a.options.Policy.Authorizer.Policy.Run(ctx, a.RBACClient(policycache.Component()).RESTClient())
	})
	// On every replica, so that a withdrawn rule never waits for an election.
	running.Go(func() { aggregate(ctx, a.RBACClient(aggregatorComponent()), a.options.Log) })
	running.Wait()
}

// WaitForPolicy returns once the policy has been read, or the context ends.
func (a *API) WaitForPolicy(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		return a.options.Policy.Authorizer.Policy.Err() == nil, nil
	})
}

// Authorizer is that of the gateway's own policy.
func (a *API) Authorizer() *authz.Authorizer { return a.options.Policy.Authorizer }

// Catalog is the own API's resources.
func (a *API) Catalog() *catalog.Catalog { return a.options.Policy.Catalog() }

// Decide answers by the gateway's own policy. On some resources a right on RESOURCE/self
// lets a request in too, narrowed to what is the caller's own.
func (a *API) Decide(_ context.Context, caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	decision, err := a.options.Policy.Decide(caller, &q.AttributesRecord)
	selfService := q.APIGroup == v1.GroupName && slices.Contains([]string{
		"accesstokens/", "sshkeys/", "sessions/", "accessreviews/", "grants/", "recordings/", "recordings/cast",
	}, q.Resource+"/"+q.Subresource)
	// A deny rule for the resource is one for the caller's own part of it too.
	if err == nil && !decision.Allowed && selfService && !a.denied(caller, &q.AttributesRecord) {
		own := q.AttributesRecord
		own.Subresource = "self"
		var narrowed authz.Decision
		if narrowed, err = a.options.Policy.Decide(caller, &own); narrowed.Allowed {
			narrowed.Narrowed = true
			decision = narrowed.WithNotices(decision)
		}
	}
	return decision, err
}

func (a *API) denied(caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	_, refused := a.Authorizer().Denies(caller, request)
	return refused
}

// Serve answers a call.
func (a *API) Serve(c *call.Call) error {
	switch path := c.Info.Path; {
	case path == routes.Ready:
		if err := a.options.Ready(); err != nil {
			return call.Unavailable("%v", err)
		}
		return serveText(c, "text/plain; charset=utf-8", []byte("ok\n"))
	case a.options.Paths[path] != nil:
		return a.options.Paths[path](c)
	case path == routes.SSHChallenge:
		return serveText(c, "text/plain; charset=utf-8", []byte(a.options.Challenge()))
	case c.Caller == nil:
		return errors.New("a call reached the own API without a caller")
	case path == routes.Kubeconfig:
		template, err := a.options.Template()
		if err != nil {
			return err
		}
		return serveText(c, "application/yaml", template)
	case path == routes.Doctor:
		report, err := json.Marshal(a.options.Diagnose(c.Context()))
		if err != nil {
			return err
		}
		return serveText(c, "application/json", report)
	case path == routes.Backup:
		return a.serveBackup(c)
	case !isLibraryPath(path):
		return notFound(c)
	}
	if err := checkYAML(c.Request); err != nil {
		return err
	}
	ctx := request.WithRequestInfo(identity.NewContext(auditnote.NewContext(c.Context(), &c.Notes), c.Caller), c.Info)
	if c.Info.Verb == "deletecollection" {
		if err := a.options.Hooks.CheckCollection(ctx, admit.RequestFor(c, routes.OwnAPIName, admission.Delete)); err != nil {
			return err
		}
	}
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
