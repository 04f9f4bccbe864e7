package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/server/internal/call/coalesce"
)

// ready depends on no cluster's health: one's outage must not take the others away.
func (g *gateway) ready() error {
	switch {
	case g.stopping.Load():
		return errors.New("the gateway is shutting down")
	case !g.started.Load():
		return errors.New("the gateway is starting")
	}
	return cmp.Or(g.store.Err(), g.audit.Err())
}

func (g *gateway) run(ctx context.Context, onReady func(Ready)) error {
	// The caches outlive ctx, since the last requests still need them.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	tasks, ctx := errgroup.WithContext(ctx)
	runInBackground := func(task func(context.Context)) {
		tasks.Go(func() error { task(background); return nil })
	}
	tasks.Go(func() error { return g.store.Run(background) })
	runInBackground(g.own.Run)
	runInBackground(g.runReplica)
	runInBackground(func(ctx context.Context) { g.mesh.Run(ctx, g.store.Replicas().Others, g.dialReplica) })
	runInBackground(g.audit.Run)
	runInBackground(func(ctx context.Context) { g.watchStaleness(ctx, g.store.Err) })
	runInBackground(g.issuers.Run)
	runInBackground(g.identity.Run)
	runInBackground(func(ctx context.Context) { g.clientCAs.Run(ctx, g.log) })
	runInBackground(func(ctx context.Context) { g.etcdTLS.cas.Run(ctx, g.log) })
	runInBackground(func(ctx context.Context) { g.etcdTLS.pair.Run(ctx, g.log) })
	runInBackground(g.followConfig)
	runInBackground(g.recordClusterNames)
	for _, task := range g.features.run {
		runInBackground(task)
	}

	chain := g.newChain()
	https := g.identity.Server(chain, g.acceptedCAs)
	g.mesh.AcceptOn(https)
	ops := g.opsServer()
	if g.listeners.ops != nil {
		tasks.Go(func() error { return unlessClosed(ops.Serve(g.listeners.ops)) })
	}
	if g.own.WaitForPolicy(ctx) == nil {
		tasks.Go(func() error { return unlessClosed(https.ServeTLS(coalesce.Listener(g.listeners.api), "", "")) })
		tasks.Go(func() error { return g.features.console.serve(chain) })
		g.reportReady(ctx, onReady)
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

// startPatience is how long the clusters of the configuration file, all together, may hold up the start.
const startPatience = 10 * time.Second

func (g *gateway) reportReady(ctx context.Context, onReady func(Ready)) {
	ready := Ready{URL: g.identity.URL, Addr: g.listeners.api.Addr().String(), AdminKubeconfig: g.dir().AdminKubeconfig()}
	// Clusters with connectors are not waited for: those can attach only now.
	patience, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, c := range g.destinations.Current().Clusters {
		select {
		case <-ctx.Done():
			return
		case <-patience.Done():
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
	g.destinations.Current().DefaultCluster.WaitForFirstTry(ctx, time.Second) // It began with the cluster's other mirrors.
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
	g.destinations.Tunnels.Leave()
	if g.started.Load() {
		// Load balancers go on sending until they have seen readiness fail.
		time.Sleep(g.config.ShutdownDelay.Duration())
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.ShutdownTimeout.Duration())
	defer cancel()
	var console sync.WaitGroup
	defer console.Wait()
	console.Go(func() { g.features.console.drain(ctx) })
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
