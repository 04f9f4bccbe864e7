package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/proxy/balance"
	"github.com/gatehouse/gatehouse/server/internal/proxy/http1"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// upstream is the connections to an API server under one version of its credentials.
type upstream struct {
	server *url.URL
	// accounts has an entry for each component.
	accounts map[string]*account
	// shared is for poolsForToken.
	shared map[string]pools
	// gatewayCredential presents the forwarder's credential. passthrough, which is for the cluster's own tokens,
	// and anonymous present none. An API server closes a connection after an anonymous request, so those have their own.
	gatewayCredential, passthrough, anonymous pools
	// frontProxy is nil where the hand-off is impersonation.
	frontProxy *frontProxy

	endpoints    *balance.Endpoints
	pingInterval time.Duration
	// dial is set if the server is reached through a tunnel.
	dial       func(ctx context.Context, upgrade bool) (net.Conn, error)
	transports []interface{ CloseIdleConnections() }
}

// pools keeps the sorts of traffic apart.
type pools struct {
	// Streams have connections of their own, so that clients that stop reading
	// cannot use up the flow-control window of short requests.
	short, streams http.RoundTripper
	// upgrades speaks only HTTP/1.1 and never reuses a connection.
	upgrades http.RoundTripper
	// gets takes a pooled HTTP/1.1 connection if one is free, and otherwise the same connections as short.
	gets http.RoundTripper
}

func (p pools) wrapped(wrap func(http.RoundTripper) http.RoundTripper) pools {
	return pools{wrap(p.short), wrap(p.streams), wrap(p.upgrades), wrap(p.gets)}
}

func (c *connections) loadUpstream(s *sources) (*upstream, error) {
	server, client, err := s.cluster.Load()
	if err != nil {
		return nil, err
	}
	u := &upstream{
		server: server, endpoints: c.endpoints, pingInterval: c.pingInterval, accounts: map[string]*account{}, shared: map[string]pools{},
	}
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

// way is how a client verifies a server, and what it presents there.
type way struct {
	config *transport.Config
	tls    *tls.Config
}

func readWay(client *rest.Config) (w way, err error) {
	if w.config, err = client.TransportConfig(); err == nil {
		w.tls, err = transport.TLSConfigFor(w.config)
	}
	w.tls = cmp.Or(w.tls, &tls.Config{MinVersion: tls.VersionTLS12})
	return w, err
}

func (u *upstream) newPools(client *rest.Config) (pools, error) {
	w, err := readWay(client)
	if err != nil {
		return pools{}, err
	}
	return u.poolsOn(w)
}

func (u *upstream) poolsOn(w way) (p pools, _ error) {
	short := u.newTransports(w, forShort)
	var errs [4]error
	p.short, errs[0] = transport.HTTPWrappersForConfig(w.config, balance.InTurn(u.endpoints, short))
	p.streams, errs[1] = transport.HTTPWrappersForConfig(w.config, balance.InTurn(u.endpoints, u.newTransports(w, forStreams)))
	p.upgrades, errs[2] = transport.HTTPWrappersForConfig(w.config, balance.InTurn(u.endpoints, u.newTransports(w, forUpgrades)))
	// A tunnel carries many requests in one write, which it could not do for a connection each.
	p.gets = p.short
	if u.dial == nil {
		p.gets, errs[3] = transport.HTTPWrappersForConfig(w.config, balance.InTurn(u.endpoints, u.plainPools(short)))
	}
	return p, cmp.Or(errs[:]...)
}

func (u *upstream) plainPools(short []*http.Transport) (plain []*http1.Pool) {
	for _, below := range short {
		pool := http1.Over(below)
		plain, u.transports = append(plain, pool), append(u.transports, pool)
	}
	return plain
}

// poolUse names one of pools.
type poolUse int

const (
	forShort poolUse = iota
	forStreams
	forUpgrades
)

func (u *upstream) newTransports(w way, use poolUse) []*http.Transport {
	upgrades := use == forUpgrades
	return u.endpoints.Transports(func() *http.Transport {
		var t *http.Transport
		switch {
		case u.dial != nil:
			throughTunnel := func(ctx context.Context, _, _ string) (net.Conn, error) { return u.dial(ctx, upgrades) }
			t = relay.NewPoolThrough(throughTunnel, w.tls.Clone(), u.pingInterval, upgrades)
			if use == forShort {
				relay.ForDistance(t)
			}
		case w.config.DialHolder != nil:
			// A credential plugin's dialer closes its connections when the plugin renews a certificate.
			t = relay.NewPoolThrough(w.config.DialHolder.Dial, w.tls.Clone(), u.pingInterval, upgrades)
			t.Proxy = http.ProxyFromEnvironment
		default:
			t = relay.NewPool(w.tls.Clone(), u.pingInterval, upgrades)
		}
		if w.config.Proxy != nil {
			t.Proxy = w.config.Proxy
		}
		u.transports = append(u.transports, t)
		return t
	})
}

// closeIdle leaves requests that are under way alone; their connections close once
// they have been idle.
func (u *upstream) closeIdle() {
	for _, t := range u.transports {
		t.CloseIdleConnections()
	}
}
