package cluster

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// upstream is the connections to an API server under one version of its kubeconfig.
type upstream struct {
	server *url.URL
	// own carries the gateway's own requests, and no caller's.
	own http.RoundTripper
	// vouched presents the gateway's credential, and bare presents none.
	vouched, bare pools

	transports []*http.Transport
}

// pools keeps three sorts of traffic apart.
type pools struct {
	// Streams have connections of their own, so that clients that stop reading
	// cannot use up the flow-control window of short requests.
	short, streams http.RoundTripper
	// upgrades speaks only HTTP/1.1 and never reuses a connection.
	upgrades http.RoundTripper
}

func newUpstream(server *url.URL, client *rest.Config) (*upstream, error) {
	u := &upstream{server: server}
	var err error
	if u.vouched, err = u.newPools(client); err != nil {
		return nil, err
	}
	if u.bare, err = u.newPools(rest.AnonymousClientConfig(client)); err != nil {
		return nil, err
	}
	own := rest.CopyConfig(client)
	own.UserAgent = "gatehouse"
	u.own, err = u.newPool(own, false)
	return u, err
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
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		// Encodings are between the client and the cluster.
		DisableCompression:  true,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     50 * time.Second,
		Protocols:           &http.Protocols{},
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second},
	}
	t.Protocols.SetHTTP1(true)
	t.Protocols.SetHTTP2(!upgrades)
	t.DisableKeepAlives = upgrades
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
