// Package ownapi is the gateway's own Kubernetes-style API as a destination.
//
// It trusts the chain to have decided each call; k8s.io/apiserver supplies only the REST
// handlers, discovery and OpenAPI. A call that may see only its caller's own objects is
// neither stored nor answered by a handler that ignores this. Its loopback client has no
// credential and no socket, so nothing outside the process can use it.
package ownapi

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/go-chi/chi/v5"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/storage"
)

// API is the own API.
type API struct {
	options Options
	// genericAPIServer serves the resources, discovery and OpenAPI, and router chooses between it and the other paths.
	genericAPIServer http.Handler
	router           chi.Router
}

// Options is what the API is made of.
type Options struct {
	Store  *storage.Store
	Policy *access.Policy
	Hooks  *admit.Chain
	Groups config.Authorization
	// Resources join the stored ones of the gateway's group.
	Resources map[string]rest.Storage
	// Paths are the routes that are no resources, by chi's pattern, such as "POST /logout".
	Paths map[string]func(*call.Call) error
	// Diagnose runs the doctor's checks.
	Diagnose func(context.Context) []finding.Finding
	// Template returns a kubeconfig without a credential, for the clusters that a caller sees.
	Template func(*identity.Caller) ([]byte, error)
	// Challenge returns one for an SSH login.
	Challenge func() string
	// Ready returns why the gateway should get no traffic, or nil.
	Ready func() error
	Log   *slog.Logger
}

// New builds the API. Run must follow before its policy can decide anything.
func New(options Options) (_ *API, err error) {
	a := &API{options: options}
	a.router = a.newRouter()
	a.genericAPIServer, err = a.newGenericAPIServer()
	return a, err
}

// Policy is the gateway's own.
func (a *API) Policy() *access.Policy { return a.options.Policy }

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
		a.options.Policy.RBAC.Run(ctx, a.RBACClient(policycache.Component()).RESTClient())
	})
	// On every replica, so that a withdrawn rule never waits for an election.
	running.Go(func() { aggregate(ctx, a.RBACClient(aggregatorComponent()), a.options.Log) })
	running.Wait()
}

// WaitForPolicy returns once the policy has been read, or the context ends.
func (a *API) WaitForPolicy(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		return a.options.Policy.RBAC.Err() == nil, nil
	})
}
