package server

import (
	"context"
	"slices"
	"sync/atomic"

	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/destination"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// gateway is one running server, put together from parts that each have one job.
type gateway struct {
	*inputs
	*policies
	listeners listeners
	store     *store
	own       *ownapi.API
	features  features
	monitor   monitor
	// history is nil if it is off.
	history *history.History
	mesh    *tunnel.Mesh
	// authenticator is shared by the chain, sign-on and the console.
	authenticator *authn.Authenticator

	reloaded          atomic.Pointer[reloadState]
	started, stopping atomic.Bool
	closers           []func()
}

// newGateway reads the configuration. open must follow, and close after that.
func newGateway(options Options) (g *gateway, err error) {
	g = &gateway{}
	g.reloaded.Store(&reloadState{})
	g.inputs, g.policies, err = load(options, g)
	return g, err
}

// open claims the ports, the data folder and the store, in that order: the first
// two write nothing that a failure would leave behind.
func (g *gateway) open(ctx context.Context) (err error) {
	if g.listeners, err = listen(g.config, g.budget); err != nil {
		return err
	}
	if g.monitor, err = newMonitor(ctx, g.listeners.replicaName(), stateCollector{g}, g.log); err != nil {
		return err
	}
	g.closers = append(g.closers, g.monitor.tracer.Close)
	unlock, err := g.dir().Lock()
	if err != nil {
		return err
	}
	g.closers = append(g.closers, unlock)
	if err := g.audit.Open(); err != nil {
		return err
	}
	if g.store, err = openStore(ctx, g.inputs, g.policies); err != nil {
		return err
	}
	g.closers = append(g.closers, g.store.Close)
	g.identity.ServeJoined(g.joinedNames(nil))
	if err := g.identity.Establish(g.store.ca, g.listeners.api.Addr()); err != nil {
		return err
	}
	if g.mesh, err = tunnel.NewMesh(g.destinations.Tunnels, g.store.keyFor("replica tunnels"), g.log); err != nil {
		return err
	}
	if g.features, err = g.openFeatures(); err != nil {
		return err
	}
	g.own, err = ownapi.New(ownapi.Options{
		Store: g.store.Store, Policy: g.destinations.Own, Hooks: g.hooks, Groups: g.config.Authorization,
		Resources: g.features.resources, Paths: g.features.paths,
		Template: g.templateFor, Challenge: g.authenticator.SSH.Challenge, Ready: g.ready, Diagnose: g.diagnose, Log: g.log,
	})
	g.loadRenewedTokens(ctx, g.destinations.Current(), &destination.Set{})
	return err
}

func (g *gateway) continueSealer() seal.Sealer {
	sealer, _ := seal.New(g.store.keyFor("continue tokens")) // It fails only for a key of another length.
	return sealer
}

func (g *gateway) storedUser(ctx context.Context, name string) (*v1.User, error) {
	return g.store.User(ctx, name)
}

func (g *gateway) lifecycleClient() rbacclient.RbacV1Interface {
	return g.own.RBACClient(lifecycle.ReaperComponent())
}

func (g *gateway) close() {
	for _, closer := range slices.Backward(g.closers) {
		closer()
	}
	g.listeners.close()
}
