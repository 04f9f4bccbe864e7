package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/peer"
)

// upstream is the connections to an API server under one version of its credentials.
type upstream struct {
	server *url.URL
	// own carries the gateway's own requests, and no caller's.
	own http.RoundTripper
	// vouched presents the gateway's credential, and the others none. An API server
	// closes a connection after an anonymous request, so those have their own.
	vouched, bare, anonymous pools
	// frontProxy is nil where the hand-off is impersonation.
	frontProxy *frontProxy

	pingInterval time.Duration
	transports   []*http.Transport
}

// pools keeps three sorts of traffic apart.
type pools struct {
	// Streams have connections of their own, so that clients that stop reading
	// cannot use up the flow-control window of short requests.
	short, streams http.RoundTripper
	// upgrades speaks only HTTP/1.1 and never reuses a connection.
	upgrades http.RoundTripper
}

func (c *Cluster) loadUpstream(source *peer.Source) (*upstream, error) {
	server, client, err := source.Load()
	if err != nil {
		return nil, err
	}
	u := &upstream{server: server, pingInterval: c.pingInterval}
	if err := u.connect(c.Config, client); err != nil {
		return nil, fmt.Errorf("%s: %w", source.Path, err)
	}
	return u, nil
}

func (u *upstream) connect(settings config.Cluster, client *rest.Config) (err error) {
	hasCert := len(client.CertData) > 0
	hasOther := client.BearerToken != "" || client.BearerTokenFile != "" || client.Username != "" || client.ExecProvider != nil || client.AuthProvider != nil
	if !hasCert && !hasOther {
		return errors.New("its current context has no credential; give it a user with the rights of deploy/cluster-rbac.yaml")
	}
	if u.own, err = u.newPool(client, false); err != nil {
		return err
	}
	if u.bare, err = u.newPools(rest.AnonymousClientConfig(client)); err != nil {
		return err
	}
	if u.anonymous, err = u.newPools(rest.AnonymousClientConfig(client)); err != nil {
		return err
	}
	if settings.Handoff == config.RequestHeader {
		u.frontProxy = &frontProxy{}
		if client, err = withFrontProxyCertificate(client, settings.FrontProxy); err != nil {
			return err
		}
		if settings.FrontProxy.CertFile == "" && !hasOther {
			// The certificate is all there is, and it can name anyone.
			u.own = asserting(&user.DefaultInfo{Name: "system:gatehouse", Groups: []string{user.SystemPrivilegedGroup}}, u.own)
		}
	}
	u.vouched, err = u.newPools(client)
	return err
}

// withFrontProxyCertificate drops every other credential, so that a request whose
// headers the cluster ignores is refused and does not run as the gateway.
func withFrontProxyCertificate(client *rest.Config, files config.Pair) (*rest.Config, error) {
	only := rest.AnonymousClientConfig(client)
	only.CertData, only.KeyData = client.CertData, client.KeyData
	if files.CertFile != "" {
		pair, err := pki.ReadPair(files.CertFile, files.KeyFile)
		if err == nil {
			only.CertData = pki.EncodeDER(pair.Certificate...)
			only.KeyData, err = pki.EncodeKey(pair.PrivateKey)
		}
		if err != nil {
			return nil, fmt.Errorf("its cluster's frontProxy: %w", err)
		}
	}
	if len(only.CertData) == 0 {
		return nil, errors.New("handoff: requestHeader needs a front-proxy certificate, in this file or as the cluster's frontProxy.certFile")
	}
	return only, nil
}

func (u *upstream) newPools(client *rest.Config) (p pools, err error) {
	if p.short, err = u.newPool(client, false); err != nil {
		return p, err
	}
	if p.streams, err = u.newPool(client, false); err != nil {
		return p, err
	}
	p.upgrades, err = u.newPool(client, true)
	return p, err
}

func (u *upstream) newPool(client *rest.Config, upgrades bool) (http.RoundTripper, error) {
	config, err := client.TransportConfig()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := transport.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	if tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second, KeepAlive: u.pingInterval}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		// Encodings are between the client and the cluster.
		DisableCompression:  true,
		DisableKeepAlives:   upgrades,
		MaxIdleConnsPerHost: 256,
		// Under the minute after which many load balancers close a connection.
		IdleConnTimeout: 50 * time.Second,
		Protocols:       &http.Protocols{},
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: u.pingInterval, PingTimeout: max(u.pingInterval, 5*time.Second),
			// What a client that stops reading can hold. A thousand of them fit in a
			// connection's window of 1 GiB.
			MaxReceiveBufferPerStream: 1 << 20,
		},
	}
	t.Protocols.SetHTTP1(true)
	t.Protocols.SetHTTP2(!upgrades)
	if config.Proxy != nil {
		t.Proxy = config.Proxy
	}
	if config.DialHolder != nil {
		t.DialContext = config.DialHolder.Dial // A credential plugin's, which redials when it renews.
	}
	u.transports = append(u.transports, t)
	return transport.HTTPWrappersForConfig(config, t)
}

// closeIdle leaves requests that are under way alone; their connections close once
// they have been idle.
func (u *upstream) closeIdle() {
	for _, t := range u.transports {
		t.CloseIdleConnections()
	}
}

// newClient returns a client for the gateway's own requests.
func newClient(server *url.URL, via http.RoundTripper) (*kubernetes.Clientset, error) {
	return kubernetes.NewForConfigAndClient(
		&rest.Config{Host: server.String(), QPS: -1, WarningHandler: rest.NoWarnings{}, ContentConfig: rest.ContentConfig{
			AcceptContentTypes: "application/vnd.kubernetes.protobuf,application/json",
		}},
		peer.Client(transport.NewUserAgentRoundTripper("gatehouse", via)))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
