// Package cluster is a Kubernetes cluster as a destination: a mirror of its RBAC,
// and the hand-off to its API server.
//
// It trusts the cluster's kubeconfig, and that a call has been sanitized and
// authenticated. The API server's address comes from that file alone, and its
// certificate is always verified. One function, last before the wire, writes the
// caller's identity, and sends nothing if it cannot: a request never runs as the
// gateway.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"golang.org/x/time/rate"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/reload"
)

// firstTryLimit is how long a cluster that neither answers nor fails may hold up
// the gateway's start.
const firstTryLimit = 10 * time.Second

// Cluster is one configured cluster.
type Cluster struct {
	Config config.Cluster

	upstream   *reload.Value[upstream]
	rbac       rest.Interface
	policy     *policycache.Cache
	authorizer *authz.Authorizer
	proxy      *httputil.ReverseProxy

	log *slog.Logger
	// failures keeps an outage from filling the log, one line for each request.
	failures rate.Sometimes
	tried    chan struct{}
}

// Options is what all clusters share.
type Options struct {
	MaxStaleness time.Duration
	Log          *slog.Logger
}

// New reads a cluster's files. It connects to nothing.
func New(settings config.Cluster, options Options) (*Cluster, error) {
	c := &Cluster{
		Config:   settings,
		policy:   policycache.New(options.MaxStaleness),
		log:      options.Log.With("cluster", settings.Name),
		failures: rate.Sometimes{Interval: time.Second},
		tried:    make(chan struct{}),
	}
	c.authorizer = authz.New(c.policy, settings.Authorization.Modes...)
	source := &source{path: settings.Kubeconfig}
	var err error
	if c.upstream, err = reload.New(settings.Key, source.files, source.load); err != nil {
		return nil, err
	}
	c.upstream.Replaced = (*upstream).closeIdle
	own := &http.Client{
		Transport:     roundTripper(func(r *http.Request) (*http.Response, error) { return c.upstream.Get().own.RoundTrip(r) }),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	client, err := rbacclient.NewForConfigAndClient(&rest.Config{
		Host: c.upstream.Get().server.String(), QPS: -1,
		ContentConfig: rest.ContentConfig{AcceptContentTypes: "application/vnd.kubernetes.protobuf,application/json"},
	}, own)
	if err != nil {
		return nil, err
	}
	c.rbac, c.proxy = client.RESTClient(), c.newProxy()
	return c, nil
}

// Run keeps the mirror and the credentials current until the context ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { c.policy.Run(ctx, c.rbac) })
	running.Go(func() { c.upstream.Run(ctx, c.log) })
	c.awaitFirstTry(ctx)
	c.report(ctx)
	running.Wait()
	c.upstream.Get().closeIdle()
}

// Tried is closed once the cluster's policy has been read, or that has failed.
func (c *Cluster) Tried() <-chan struct{} { return c.tried }

// Err returns nil while the cluster's routes can be served.
func (c *Cluster) Err() error { return c.policy.Err() }

func (c *Cluster) awaitFirstTry(ctx context.Context) {
	defer close(c.tried)
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < firstTryLimit; time.Sleep(10 * time.Millisecond) {
		if c.policy.Err() == nil || c.policy.LastFailure() != nil {
			return
		}
	}
}

// report logs when the mirror fails or recovers, and reminds while it is failing.
func (c *Cluster) report(ctx context.Context) {
	const reminder = time.Minute
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var warned time.Time
	for announced := false; ctx.Err() == nil; {
		err := c.policy.LastFailure()
		if err == nil {
			err = c.policy.Err()
		}
		switch {
		case err == nil && !announced:
			c.log.Info("mirroring the cluster's RBAC", "server", c.upstream.Get().server.String())
			announced, warned = true, time.Time{}
		case err != nil && time.Since(warned) > reminder:
			c.log.Warn("waiting for the cluster; check that it runs and that its kubeconfig may list and watch RBAC",
				"kubeconfig", c.Config.Kubeconfig, "error", err)
			announced, warned = false, time.Now()
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// Authorize decides a call by the mirror.
func (c *Cluster) Authorize(in *call.Call) (authz.Decision, error) {
	request := in.Attributes()
	decision, err := c.authorizer.Authorize(&request)
	if err == nil && decision.Allowed && request.Verb != "create" && opensStream(in) {
		request.Verb = "create"
		decision, err = c.authorizer.Authorize(&request)
	}
	if err != nil {
		return decision, c.undecided(err)
	}
	if !decision.Allowed {
		return decision, in.Forbidden(&request, decision)
	}
	return decision, nil
}

// opensStream reports the requests that need "create" whatever their method. A
// websocket begins with GET, so a read-only role could otherwise open a shell.
func opensStream(in *call.Call) bool {
	switch in.Info.Subresource {
	case "exec", "attach", "portforward":
		return in.Info.APIGroup == ""
	}
	return in.Proxied() && in.Upgrade != ""
}

func (c *Cluster) undecided(err error) error {
	if errors.Is(err, policycache.ErrStale) {
		return call.Unavailable("cluster %q has been out of reach for longer than storage.maxStaleness, so %v", c.Config.Name, err)
	}
	return call.Unavailable("the gateway is waiting for cluster %q: %v; its log says why", c.Config.Name, err)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
