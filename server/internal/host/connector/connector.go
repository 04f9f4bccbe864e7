// Package connector is `gatehouse connector`: it keeps a tunnel open from a cluster to the gateway.
//
// It trusts the gateway that it has verified, which can do all that the components' accounts can. It dials
// only that gateway and its own API server. Its own credential for the cluster, and its private key, never leave it.
package connector

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/host/serving"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

const (
	// The pause between two attempts grows from firstPause to longestPause, and is up to twice as long by chance.
	firstPause, longestPause = 250 * time.Millisecond, 8 * time.Second
	// renewalInterval is how often the components' tokens are replaced, and retryInterval how soon after a failure.
	renewalInterval, retryInterval = 5 * time.Minute, 5 * time.Second
	// leaveTimeout bounds the wait for requests under way at a shutdown.
	leaveTimeout = 10 * time.Second
)

// Options is server.Connector, which describes the fields.
type Options struct {
	Gateway                       string
	GatewayCA                     func(context.Context) ([]byte, error)
	TokenFile                     string
	Kubeconfig, ServiceAccountDir string
	Namespace                     string
	StateDir, StateSecret         string
	OpsListen                     string
	Renew                         <-chan os.Signal
	Logger                        *slog.Logger
}

// final marks a failure that no further attempt would mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

type connector struct {
	Options
	api   *apiServer
	state stateStore
	// lost is the ID of the last tunnel, if that has failed.
	lost string
	// attached counts the open tunnels. There are two while a replica of the gateway shuts down.
	attached     atomic.Int32
	writeBuffers sync.Pool
}

// Run keeps a tunnel open until the context ends, or the gateway refuses the connector.
func Run(ctx context.Context, options Options) error {
	api, err := newAPIServer(options)
	if err != nil {
		return err
	}
	c := &connector{Options: options, api: api, state: stateDir(options.StateDir)}
	if options.StateSecret != "" {
		c.state = stateSecret{api, options.StateSecret}
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := c.serveProbes(ctx, &running); err != nil {
		return err
	}
	var reported string
	for pause := firstPause; ctx.Err() == nil; sleep.For(ctx, wait.Jitter(pause, 1)) {
		switch err := c.connectOnce(ctx, &running); {
		case ctx.Err() != nil:
		case errors.As(err, new(final)):
			return err
		case err == nil:
			pause, reported = firstPause, ""
		default:
			if err.Error() != reported {
				c.Logger.Warn("not connected; trying again", "error", err)
			}
			pause, reported = min(pause*3/2, longestPause), err.Error()
		}
	}
	return nil
}

// connectOnce returns nil when a tunnel that was in use has ended, or needs a successor.
func (c *connector) connectOnce(ctx context.Context, running *sync.WaitGroup) error {
	uid, err := c.api.readUID(ctx)
	if err != nil {
		return err
	}
	ws, welcome, err := c.greet(ctx, uid)
	if err != nil {
		return err
	}
	end, err := tunnel.Serve(ws, welcome, c.api.dial)
	if err != nil {
		return fmt.Errorf("opening the tunnel: %w", err)
	}
	// Only now, so that a refused connector changes nothing in its cluster.
	credentials, err := c.api.prepare(ctx)
	if err != nil {
		end.Close()
		return err
	}
	end.Send(tunnel.Notice{Credentials: credentials})
	c.attached.Add(1)
	c.Logger.Info("connected", "gateway", c.Gateway, "cluster", welcome.Cluster)
	running.Go(func() {
		defer c.attached.Add(-1)
		c.hold(ctx, end, uid)
	})
	select {
	case <-ctx.Done():
	case <-end.GatewayLeaving:
		c.lost = ""
		c.Logger.Info("the gateway is shutting down; connecting again")
	case <-end.Done():
		c.lost = welcome.ID
		c.Logger.Warn("the tunnel has ended; connecting again")
	}
	return nil
}

// hold renews a tunnel's credentials until it ends, and leaves in good order when the context does.
func (c *connector) hold(ctx context.Context, end *tunnel.End, uid types.UID) {
	for pause := renewalInterval; ; {
		select {
		case <-end.Done():
			return
		case <-ctx.Done():
			leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
			end.Leave(leaving)
			cancel()
			return
		case <-c.Renew:
		case <-time.After(pause):
		}
		now, err := c.api.readUID(ctx)
		if err == nil && now != uid {
			c.Logger.Error("another cluster answers at the API server's address", "was", uid, "is", now)
			end.Close()
			return
		}
		var credentials *tunnel.Credentials
		if err == nil {
			credentials, err = c.api.prepare(ctx)
		}
		if err != nil {
			c.Logger.Warn("the components' tokens were not renewed; trying again", "error", err)
			pause = retryInterval
			continue
		}
		end.Send(tunnel.Notice{Credentials: credentials})
		c.Logger.Debug("renewed the components' tokens")
		pause = renewalInterval
	}
}

// serveProbes has a rolling update wait for the new connector.
func (c *connector) serveProbes(ctx context.Context, running *sync.WaitGroup) error {
	if c.OpsListen == "" {
		return nil
	}
	listener, err := serving.Listen("--ops-listen", c.OpsListen)
	if err != nil {
		return err
	}
	probes := http.NewServeMux()
	probes.HandleFunc("/livez", func(http.ResponseWriter, *http.Request) {})
	probes.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if c.attached.Load() == 0 {
			http.Error(w, "not connected to the gateway", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: probes, ReadTimeout: 10 * time.Second, MaxHeaderBytes: 8 << 10}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	running.Go(func() { _ = server.Serve(netutil.LimitListener(listener, 32)) }) // It ends only by Close.
	return nil
}
