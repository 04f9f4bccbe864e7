package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/proxy/balance"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// upstream is the connections to an API server under one version of its credentials.
type upstream struct {
	server *url.URL
	// accounts has an entry for each component.
	accounts map[string]*account
	// gatewayCredential presents the forwarder's credential. passthrough, which is for the cluster's own tokens,
	// and anonymous present none. An API server closes a connection after an anonymous request, so those have their own.
	gatewayCredential, passthrough, anonymous pools
	// frontProxy is nil where the hand-off is impersonation.
	frontProxy *frontProxy

	endpoints    *balance.Endpoints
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

func (p pools) wrapped(wrap func(http.RoundTripper) http.RoundTripper) pools {
	return pools{wrap(p.short), wrap(p.streams), wrap(p.upgrades)}
}

func (c *connections) loadUpstream(s *sources) (*upstream, error) {
	server, client, err := s.cluster.Load()
	if err != nil {
		return nil, err
	}
	u := &upstream{server: server, endpoints: c.endpoints, pingInterval: c.pingInterval, accounts: map[string]*account{}}
	if err = c.openAccounts(u, s, client); err == nil {
		err = u.connect(c.Config, client)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.cluster.Path, err)
	}
	return u, nil
}

func (u *upstream) connect(settings config.Cluster, client *rest.Config) (err error) {
	if u.passthrough, err = u.newPools(rest.AnonymousClientConfig(client)); err != nil {
		return err
	}
	if u.anonymous, err = u.newPools(rest.AnonymousClientConfig(client)); err != nil {
		return err
	}
	if settings.Handoff == config.Impersonate {
		u.gatewayCredential = u.accounts[forwarderName].pools
		return nil
	}
	for _, a := range u.accounts {
		if a.origin == shared && settings.FrontProxy.CertFile == "" && !hasOtherCredential(client) {
			// The certificate is all there is, and it can name anyone.
			a.pools = a.wrapped(func(next http.RoundTripper) http.RoundTripper {
				return asserting(&user.DefaultInfo{Name: "system:gatehouse", Groups: []string{user.SystemPrivilegedGroup}}, next)
			})
		}
	}
	u.frontProxy = &frontProxy{}
	if client, err = withFrontProxyCertificate(client, settings.FrontProxy); err == nil {
		u.gatewayCredential, err = u.newPools(client)
	}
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
		return nil, errors.New("handoff: requestHeader needs a front-proxy certificate, " +
			"in this file or as the cluster's frontProxy.certFile")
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
	tlsConfig = cmp.Or(tlsConfig, &tls.Config{MinVersion: tls.VersionTLS12})
	return transport.HTTPWrappersForConfig(config, u.endpoints.Pool(func() *http.Transport {
		t := relay.NewPool(tlsConfig.Clone(), u.pingInterval, upgrades)
		if config.Proxy != nil {
			t.Proxy = config.Proxy
		}
		if config.DialHolder != nil {
			t.DialContext = config.DialHolder.Dial // A credential plugin's, which redials when it renews.
		}
		u.transports = append(u.transports, t)
		return t
	}))
}

// closeIdle leaves requests that are under way alone; their connections close once
// they have been idle.
func (u *upstream) closeIdle() {
	for _, t := range u.transports {
		t.CloseIdleConnections()
	}
}
