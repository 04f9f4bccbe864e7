package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/host/connector"
)

// Connector says how to connect a cluster to a gateway that cannot reach it.
type Connector struct {
	// Gateway is its URL, as https://HOST[:PORT].
	Gateway string
	// GatewayCA, if set, is asked before each attempt for the PEM certificates that verify the gateway.
	// With none, the system's roots do.
	GatewayCA func(context.Context) ([]byte, error)
	// TokenFile holds the join token. It may be absent once the connector has joined.
	TokenFile string
	// Kubeconfig is an administrator's, for a connector outside its cluster, which then makes the components' accounts.
	// Without it the connector uses the pod's own account, from ServiceAccountDir or the usual folder.
	Kubeconfig, ServiceAccountDir string
	// Namespace holds the accounts: by default the pod's own, or "gatehouse-connector".
	Namespace string
	// One of these keeps the connector's key: a folder, or a Secret in Namespace. A cluster's connectors share it.
	StateDir, StateSecret string
	// OpsListen, if set, is the address of /livez and /readyz.
	OpsListen string
	// Renew, if set, has the components' tokens renewed at once.
	Renew <-chan os.Signal
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Connect keeps a tunnel open to a gateway until the context ends. It outlasts any outage, and fails if the gateway refuses it.
func Connect(ctx context.Context, c Connector) error {
	switch {
	case !strings.HasPrefix(c.Gateway, "https://"):
		return errors.New("the gateway's URL must begin with https://")
	case (c.StateDir == "") == (c.StateSecret == ""):
		return errors.New("give either --state-dir or --state-secret: " +
			"the connector keeps its key there, since a join token works only once")
	case c.GatewayCA == nil:
		c.GatewayCA = func(context.Context) ([]byte, error) { return nil, nil }
	}
	c.ServiceAccountDir, c.Logger = cmp.Or(c.ServiceAccountDir, config.PodServiceAccountDir), cmp.Or(c.Logger, slog.Default())
	return connector.Run(ctx, connector.Options(c))
}
