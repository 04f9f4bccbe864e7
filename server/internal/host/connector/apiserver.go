package connector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
	"github.com/gatehouse/gatehouse/server/internal/host/enroll"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

const (
	// outsideNamespace holds the accounts of a connector that runs outside its cluster. It is not that of `cluster enroll`,
	// so that another gateway can have enrolled the same cluster.
	outsideNamespace = "gatehouse-connector"
	// tokenLife lets the tokens outlast an outage of the API server of nearly that long.
	tokenLife = time.Hour
)

// apiServer is the connector's own, and the only one that it dials.
type apiServer struct {
	namespace string
	log       *slog.Logger
	current   atomic.Pointer[apiClient]

	// mu is for two tunnels at once. It guards the rest.
	mu     sync.Mutex
	source *peer.Source
	// makesAccounts is set outside the cluster, where no chart has made them.
	makesAccounts bool
	// missing holds the components that have been reported to lack an account.
	missing map[string]bool
}

// apiClient is the way to the API server as the connector's files last gave it.
type apiClient struct {
	server *url.URL
	config *rest.Config
	http   *http.Client
	core   *coreclient.CoreV1Client
}

func newAPIServer(options Options) (*apiServer, error) {
	a := &apiServer{
		namespace: cmp.Or(options.Namespace, outsideNamespace), log: options.Logger,
		source: &peer.Source{Path: options.Kubeconfig}, makesAccounts: true, missing: map[string]bool{},
	}
	if options.Kubeconfig == "" {
		a.source, a.makesAccounts = &peer.Source{Path: options.ServiceAccountDir, InCluster: true}, false
		own, _ := textfile.Read(filepath.Join(options.ServiceAccountDir, "namespace")) // Outside a pod, load says what is wrong.
		a.namespace = cmp.Or(options.Namespace, strings.TrimSpace(string(own)), outsideNamespace)
	}
	return a, a.load()
}

// load reads the files again, so that a new CA or credential needs no restart.
func (a *apiServer) load() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	server, client, err := a.source.Load()
	switch {
	case err != nil:
		return err
	case kubeconfig.ClusterOf(server.String()) != "":
		return fmt.Errorf("the server %s is a gateway's; name the cluster's own kubeconfig with --kubeconfig", server)
	case server.Path != "" || client.Proxy != nil:
		return fmt.Errorf("%s reaches its cluster through a proxy, by a path or by proxy-url, "+
			"and a connector dials the API server itself; run it where it can, or in the cluster", a.source.Path)
	}
	// HTTPS_PROXY is for the way to the gateway.
	client.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	client.QPS, client.Timeout, client.UserAgent = -1, 15*time.Second, "gatehouse/connector"
	client.WarningHandlerWithContext = rest.NoWarnings{}
	if old := a.current.Load(); old != nil {
		defer utilnet.CloseIdleConnectionsFor(old.http.Transport)
	}
	next := &apiClient{server: server, config: client}
	if next.http, err = rest.HTTPClientFor(client); err != nil {
		return err
	}
	if next.core, err = coreclient.NewForConfigAndClient(client, next.http); err == nil {
		a.current.Store(next)
	}
	return err
}

// dial takes no address from the gateway.
func (a *apiServer) dial() (net.Conn, error) {
	server := a.current.Load().server
	dialer := net.Dialer{Timeout: 5 * time.Second}
	return dialer.DialContext(context.Background(), "tcp", net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")))
}

func (a *apiServer) readUID(ctx context.Context) (types.UID, error) {
	if err := a.load(); err != nil {
		a.log.Warn("the files for the cluster have changed and are broken; the last good ones stay in use", "error", err)
	}
	system, err := a.current.Load().core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot read the cluster's namespace kube-system: %w", err)
	}
	return system.UID, nil
}

// prepare mends the accounts if the connector makes them, and returns a fresh token for each component that has one.
// The chart leaves out those of features that are turned off.
func (a *apiServer) prepare(ctx context.Context) (*tunnel.Credentials, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	client, members := a.current.Load(), cluster.Members(config.OfObject(&v1.Cluster{}))
	if a.makesAccounts {
		err := enroll.Accounts(ctx, client.config, client.http, a.namespace, members, func(change string) {
			what, _, _ := strings.Cut(change, "\n")
			a.log.Info("changed the cluster", "change", what)
		})
		if apierrors.IsForbidden(err) {
			return nil, final{err}
		} else if err != nil {
			return nil, err
		}
	}
	credentials := &tunnel.Credentials{
		CA: client.config.CAData, ServerName: cmp.Or(client.config.ServerName, client.server.Hostname()), Tokens: map[string]string{},
	}
	for _, m := range members {
		token, err := renewal.Request(ctx, client.core, a.namespace, enroll.AccountOf(m.Name), tokenLife)
		switch {
		case err == nil:
			credentials.Tokens[m.Name] = token
		case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
			return nil, fmt.Errorf("cannot get a token for the component %q: %w", m.Name, err)
		case !a.missing[m.Name]:
			a.log.Info("a component has no account, so its feature must be off for this cluster", "component", m.Name, "error", err)
		}
		a.missing[m.Name] = err != nil
	}
	if len(credentials.Tokens) == 0 {
		return nil, errors.New("no component has an account in the namespace " + a.namespace + "; install the connector with its chart")
	}
	return credentials, nil
}
