// Package server is the gateway: its configuration, its listeners and the one chain
// that every request passes.
//
// It trusts its configuration and its data folder. It checks the first, reads every
// file and binds every port before it writes anything, so a start that fails leaves
// nothing half made.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
)

// Options says how to run a gateway. The zero value runs one with no cluster on
// 127.0.0.1:8443, keeping its data in ./data.
type Options struct {
	// ConfigFile is a GatewayConfiguration in YAML or JSON.
	ConfigFile string
	// UpstreamKubeconfig gives the only cluster, called "default".
	UpstreamKubeconfig string
	// Listen and DataDir override the keys of those names.
	Listen, DataDir string
	// AdmissionHooks run after the gateway's own, unless the key admission.hooks gives an order.
	AdmissionHooks []AdmissionHook
	// Reload, if set, has ConfigFile read again at once. Otherwise a change is seen within seconds.
	Reload <-chan os.Signal
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
	// OnReady, if set, is called once the gateway is ready.
	OnReady func(Ready)
}

// Ready describes a gateway that has started.
type Ready struct {
	// URL is where generated kubeconfigs point.
	URL string
	// Addr is the address that it listens on.
	Addr string
	// AdminKubeconfig is the path of the administrator's kubeconfig.
	AdminKubeconfig string
	// Clusters names the clusters, and Waiting those whose routes answer 503 so far.
	Clusters, Waiting []string
}

// Run serves until the context ends, and then lets ordinary requests finish.
func Run(ctx context.Context, options Options) error {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	g, err := newGateway(options)
	if err != nil {
		return err
	}
	defer g.close()
	if err = g.open(ctx); err == nil {
		err = g.run(ctx, options.OnReady)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // Told to stop while it was starting.
	}
	return err
}

// CheckConfig reports what is wrong with a configuration file and the files that it
// names. It writes nothing and connects to nothing. hooks are the program's own.
func CheckConfig(path string, hooks ...AdmissionHook) error {
	if path == "" {
		return errors.New("the configuration file's name is empty")
	}
	_, _, err := load(Options{ConfigFile: path, AdmissionHooks: hooks, Logger: slog.Default()}, nil)
	return err
}

// Admin is a fresh administrator.
type Admin struct {
	// Kubeconfig holds the credential.
	Kubeconfig []byte
	// Replaced is the data folder's own admin.kubeconfig, if that was lost or no
	// longer worked and now is a copy of Kubeconfig.
	Replaced string
}

// NewAdmin issues a certificate for system:admin from a data folder's CA, whether or
// not the gateway runs. A ttl of zero means a year.
func NewAdmin(dataDir string, ttl time.Duration) (Admin, error) {
	ttl = cmp.Or(ttl, datadir.AdminLifetime)
	if ttl < time.Second {
		return Admin{}, errors.New("the certificate must last at least 1s")
	}
	dir := datadir.Dir(dataDir)
	kubeconfig, err := dir.NewAdmin(ttl)
	if err != nil {
		return Admin{}, err
	}
	admin := Admin{Kubeconfig: kubeconfig}
	// A folder that is only readable, such as a backup, still gets its operator in.
	if replaced, err := dir.RestoreAdmin(kubeconfig); replaced && err == nil {
		admin.Replaced = dir.AdminKubeconfig()
	}
	return admin, nil
}

func (o Options) flags() config.Flags {
	return config.Flags{UpstreamKubeconfig: o.UpstreamKubeconfig, Listen: o.Listen, DataDir: o.DataDir}
}
