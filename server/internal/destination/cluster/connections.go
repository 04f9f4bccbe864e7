package cluster

import (
	"log/slog"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
	"github.com/gatehouse/gatehouse/server/internal/proxy/balance"
)

// connections is the gateway's credentials for one cluster, and its connections under them.
type connections struct {
	Config config.Cluster
	// OwnsNamespaces is Config's, as reloads change it.
	OwnsNamespaces atomic.Bool

	upstream interface {
		Get() *upstream
		// Err says why the latest credentials are not in use, or is nil.
		Err() error
	}
	// One of these is set: the credentials come from files, or from a connector.
	fromFiles *reload.Value[upstream]
	joined    *joined

	pingInterval time.Duration
	server       *url.URL
	// context is the kubeconfig's that was current at first.
	context   string
	endpoints *balance.Endpoints
	outage    outage
	// members includes the namespace lifecycle, which a reload may move here.
	members []Member
	vault   renewal.Vault

	log *slog.Logger
	// failures keeps an outage from filling the log, one line for each request.
	failures rate.Sometimes
}

// newConnections reads the kubeconfig, in preferredContext if that is set.
func newConnections(settings config.Cluster, preferredContext string, options Options) (_ *connections, err error) {
	owning := settings
	owning.OwnsNamespaces = true
	c := &connections{
		Config:       settings,
		members:      Members(owning),
		endpoints:    balance.New(settings.EndpointHosts()),
		pingInterval: options.PingInterval,
		log:          options.Log.With("cluster", settings.Name),
		failures:     rate.Sometimes{Interval: time.Second},
	}
	sources := newSources(c)
	sources.cluster.Prefer(preferredContext)
	c.fromFiles, err = reload.New(settings.KubeconfigKey,
		func() []string { return c.files(sources) }, func() (*upstream, error) { return c.loadUpstream(sources) })
	if err != nil {
		return nil, err
	}
	c.upstream, c.context, c.server = c.fromFiles, sources.cluster.Context(), c.fromFiles.Get().server
	c.fromFiles.Replaced = (*upstream).closeIdle
	return c, nil
}
