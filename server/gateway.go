package server

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/gather"
	"github.com/gatehouse/gatehouse/server/internal/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/reaper"
	"github.com/gatehouse/gatehouse/server/internal/serving"
	"github.com/gatehouse/gatehouse/server/internal/sessions"
	"github.com/gatehouse/gatehouse/server/internal/streams"
	"github.com/gatehouse/gatehouse/server/internal/telemetry"
	"github.com/gatehouse/gatehouse/storage"
)

// gateway is one running server.
type gateway struct {
	*inputs

	listener, opsListener net.Listener
	ca                    *pki.CA
	store                 *storage.Store
	sealKey               []byte
	vault                 *storage.Vault
	own                   *ownapi.API
	authenticator         *authn.Authenticator
	streams               streams.Registry
	sessions              *sessions.Finder
	reaper                reaper.Reaper
	features              feature
	metrics               *prometheus.Registry
	requests              *telemetry.Requests
	tracer                *telemetry.Tracer

	reloaded          atomic.Pointer[reloadState]
	started, stopping atomic.Bool
	closers           []func()
}

// open claims the ports, the data folder and the store, in that order: the first
// two write nothing that a failure would leave behind.
func (g *gateway) open(ctx context.Context) (err error) {
	if g.listener, err = g.listen("listen", g.config.Listen); err != nil {
		return err
	}
	if proxies := g.config.TrustedProxies; proxies.ProxyProtocol {
		g.listener = serving.WithProxyProtocol(g.listener, proxies.Networks())
	}
	if g.config.OpsListen != "" {
		if g.opsListener, err = g.listen("opsListen", g.config.OpsListen); err != nil {
			return err
		}
	}
	if err := g.listenConsole(); err != nil {
		return err
	}
	if g.tracer, err = telemetry.NewTracer(ctx, g.replicaName(), g.log); err != nil {
		return err
	}
	g.closers = append(g.closers, g.tracer.Close)
	unlock, err := g.dir().Lock()
	if err != nil {
		return err
	}
	g.closers = append(g.closers, unlock)
	if err := g.audit.Open(); err != nil {
		return err
	}
	if err := g.openStore(ctx); err != nil {
		return err
	}
	if err := g.identity.Establish(g.ca, g.listener.Addr()); err != nil {
		return err
	}
	g.authenticator = &authn.Authenticator{
		Directory: g.store, OwnCA: pki.Pool(g.ca.Trusted...), OtherCAs: func() *x509.CertPool { return g.clientCAs.Get().Pool },
		Issuers: g.issuers, Anonymous: g.config.Authentication.Anonymous.Enabled, SSH: g.sshLogin(),
	}
	g.sessions = sessions.New(&g.streams, g.store.Replicas(), g.replicaName())
	if err := g.openFeatures(ctx); err != nil {
		return err
	}
	g.own, err = ownapi.New(ownapi.Options{
		Resources: g.features.resources, Paths: g.features.paths, WithGrants: g.withGrants, GrantHolder: g.grants.index.Holder,
		Store: g.store, Policy: g.policy, Streams: g.sessions, Hooks: g.hooks, Groups: g.config.Authorization, Destination: g.destination,
		Template: g.identity.Template, Challenge: g.authenticator.SSH.Challenge, Ready: g.ready, Diagnose: g.diagnose, Log: g.log,
	})
	if err != nil {
		return err
	}
	g.registerMetrics()
	g.prepare(ctx, g.now(), &destinations{})
	g.lifecycle.Own = g.own.RBACClient(lifecycle.ReaperComponent())
	g.reaper = reaper.Reaper{LastUse: g.store.LastUse, Log: g.log}
	g.reaper.Client, err = g.own.Client(reaper.Component())
	return err
}

// sshLogin takes proofs for the names that are this gateway's alone, and so not for loopback's
// unless that is its URL.
func (g *gateway) sshLogin() authn.SSHLogin {
	settings := g.config.Authentication
	// The seal's own key is not used for a second purpose.
	key := sha256.Sum256(append([]byte("ssh login "), g.sealKey...))
	return authn.SSHLogin{Key: key[:], TTL: min(settings.SSHLoginTTL.Duration(), settings.MaxTTL.Duration()), Origins: func() []string {
		origins := []string{sshkey.Origin(g.identity.URL)}
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(origins[0], "https://"))
		for _, c := range g.now().config.Clusters {
			for _, host := range c.Hosts {
				origins = append(origins, "https://"+net.JoinHostPort(host, port))
			}
		}
		return origins
	}}
}

// openStore makes the CA only once the store has opened, so that a refused one leaves none.
func (g *gateway) openStore(ctx context.Context) (err error) {
	options := g.storeOptions()
	options.Policy, options.Observer = g.policy, g.observe()
	options.CA, options.MaxTTL = func() *pki.CA { return g.ca }, g.config.Authentication.MaxTTL.Duration()
	options.LoginMaxAge = g.config.LongestLogin()
	options.Clusters, options.MayServe, options.ClusterScoped = g.clusterNames, g.mayServe, g.clusterScoped
	options.CheckExpression, options.PoliciesOff = g.policies.CheckExpression, !g.hooks.Has(config.PolicyHook)
	if g.store, err = storage.Open(ctx, options); err != nil {
		return fmt.Errorf("storage: %w", err)
	}
	g.closers = append(g.closers, g.store.Close)
	if err := g.requireSharedCA(ctx); err != nil {
		return err
	}
	if g.ca, err = g.dir().EnsureCA(g.log); err != nil {
		return err
	}
	if g.sealKey, err = g.dir().EnsureSealKey(g.ca); err == nil {
		g.vault, err = g.store.Vault(g.sealKey)
	}
	return err
}

func (g *gateway) listen(key, address string) (net.Listener, error) {
	listener, err := serving.Listen(key, address)
	if err == nil {
		g.closers = append(g.closers, func() { _ = listener.Close() })
	}
	return listener, err
}

func (g *gateway) close() {
	for _, closer := range slices.Backward(g.closers) {
		closer()
	}
}

// ready depends on no cluster's health: one's outage must not take the others away.
func (g *gateway) ready() error {
	switch {
	case g.stopping.Load():
		return errors.New("the gateway is shutting down")
	case !g.started.Load():
		return errors.New("the gateway is starting")
	}
	return g.store.Err()
}

func (g *gateway) run(ctx context.Context, onReady func(Ready)) error {
	// The caches outlive ctx, since the last requests still need them.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	tasks, ctx := errgroup.WithContext(ctx)
	keep := func(task func(context.Context)) {
		tasks.Go(func() error { task(background); return nil })
	}
	tasks.Go(func() error { return g.store.Run(background) })
	keep(g.own.Run)
	keep(g.takePart)
	keep(g.audit.Run)
	keep(g.watchStaleness)
	keep(g.issuers.Run)
	keep(g.identity.Run)
	keep(func(ctx context.Context) { g.clientCAs.Run(ctx, g.log) })
	keep(func(ctx context.Context) { g.etcdTLS.cas.Run(ctx, g.log) })
	keep(func(ctx context.Context) { g.etcdTLS.pair.Run(ctx, g.log) })
	keep(g.followConfig)
	for _, task := range g.features.run {
		keep(task)
	}

	chain := g.handler()
	https := g.identity.Server(chain, func() []*x509.Certificate { return g.acceptedCAs(g.ca.Trusted) })
	ops := g.opsServer()
	if g.opsListener != nil {
		tasks.Go(func() error { return unlessClosed(ops.Serve(g.opsListener)) })
	}
	if g.own.WaitForPolicy(ctx) == nil {
		tasks.Go(func() error { return unlessClosed(https.ServeTLS(gather.Listener(g.listener), "", "")) })
		tasks.Go(func() error { return g.serveConsole(chain) })
		g.announce(ctx, onReady)
	}

	<-ctx.Done()
	g.drain(background, https)
	_ = ops.Close()
	stopBackground()
	return tasks.Wait()
}

func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (g *gateway) announce(ctx context.Context, onReady func(Ready)) {
	ready := Ready{URL: g.identity.URL, Addr: g.listener.Addr().String(), AdminKubeconfig: g.dir().AdminKubeconfig()}
	for _, c := range g.now().clusters {
		select {
		case <-ctx.Done():
			return
		case <-c.Tried():
		}
		ready.Clusters = append(ready.Clusters, c.Config.Name)
		if c.Err() != nil {
			ready.Waiting = append(ready.Waiting, c.Config.Name)
		}
	}
	select {
	case <-ctx.Done():
		return
	case <-g.store.Replicas().Tried():
	}
	for _, f := range g.examineReplicas(ctx) {
		if f.Result != finding.Passed {
			g.log.Error("the replicas differ", "check", f.Check, "found", f.Detail, "cure", f.Cure)
		}
	}
	g.issuers.WaitForFirstTry(ctx)
	g.now().home.WaitForFirstTry(ctx, time.Second) // It began with the cluster's other mirrors.
	g.started.Store(true)
	g.log.Info("ready", "listen", ready.Addr, "url", ready.URL)
	if onReady != nil {
		onReady(ready)
	}
}

// drain stops taking requests, ends the streams, which would never finish by
// themselves, and waits for the rest.
func (g *gateway) drain(ctx context.Context, https *http.Server) {
	g.stopping.Store(true)
	g.log.Info("shutting down")
	if g.started.Load() {
		// Load balancers go on sending until they have seen readiness fail.
		time.Sleep(g.config.ShutdownDelay.Duration())
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.ShutdownTimeout.Duration())
	defer cancel()
	var console sync.WaitGroup
	defer console.Wait()
	console.Go(func() { g.drainConsole(ctx) })
	ended := make(chan struct{})
	// Once the listener is closed, so that clients reconnect elsewhere.
	https.RegisterOnShutdown(func() {
		defer close(ended)
		// 10 s by default, which leaves the last ones time to end in good order.
		g.streams.Close(ctx, g.config.ShutdownTimeout.Duration()*2/5)
	})
	if https.Shutdown(ctx) != nil {
		g.log.Warn("shutdownTimeout has passed; cutting off the remaining requests")
		_ = https.Close()
	}
	<-ended
}
