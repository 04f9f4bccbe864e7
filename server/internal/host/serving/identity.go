// Package serving is the gateway's face to its clients: its address, its
// certificate and its HTTPS server.
//
// It trusts the configured certificate files. The handshake asks for a client
// certificate and verifies none: each route does that against its own CAs.
package serving

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
)

// Identity is how clients find and verify the gateway.
type Identity struct {
	// URL is what generated kubeconfigs point at. Establish sets it.
	URL string

	config  *config.Config
	log     *slog.Logger
	pair    *reload.Value[tls.Certificate]
	trusted *reload.Value[pki.Bundle] // tls.caFile, or nil
	ca      *pki.CA
	// local is the address for programs on the same host.
	local string

	// forMarks is the certificate for the server names that mark contexts. It is nil beside a brought one.
	forMarks atomic.Pointer[tls.Certificate]

	clusters atomic.Pointer[[]config.Cluster]
	// joined names the clusters that have connectors.
	joined atomic.Pointer[[]string]
	// changed wakes Run.
	changed chan struct{}
}

// NewIdentity reads a brought certificate. It writes nothing.
func NewIdentity(settings *config.Config, log *slog.Logger) (*Identity, error) {
	i := &Identity{config: settings, log: log, changed: make(chan struct{}, 1)}
	i.clusters.Store(&settings.Clusters)
	i.joined.Store(new([]string))
	var err error
	if settings.TLS.CAFile != "" {
		if i.trusted, err = reload.Bundle("tls.caFile", settings.TLS.CAFile); err != nil {
			return nil, err
		}
	}
	if !i.hasConfiguredCert() {
		return i, nil
	}
	if i.pair, err = reload.Pair("tls.certFile", settings.TLS.CertFile, settings.TLS.KeyFile); err != nil {
		return nil, err
	}
	if err := i.pair.Get().Leaf.VerifyHostname(i.host()); err != nil {
		if settings.ExternalURL == "" {
			return nil, fmt.Errorf("tls.certFile: %s: %w; set externalURL to a name that it covers", settings.TLS.CertFile, err)
		}
		log.Warn("tls.certFile does not cover externalURL; clients can connect only through a load balancer with its own certificate",
			"error", err)
	}
	if err := i.pair.Get().Leaf.VerifyHostname(i.consoleHost()); err != nil && settings.Console.Listen != "" {
		if settings.Console.ExternalURL == "" {
			return nil, fmt.Errorf("tls.certFile: %s: %w; set console.externalURL to a name that it covers", settings.TLS.CertFile, err)
		}
		log.Warn("tls.certFile does not cover console.externalURL; "+
			"browsers can connect only through a load balancer with its own certificate", "error", err)
	}
	return i, nil
}

func (i *Identity) hasConfiguredCert() bool { return i.config.TLS.CertFile != "" }

// host is the name that clients use.
func (i *Identity) host() string {
	if external, err := url.Parse(i.config.ExternalURL); err == nil && external.Host != "" {
		return external.Hostname()
	}
	return i.listenHost()
}

func (i *Identity) listenHost() string {
	host, _, _ := net.SplitHostPort(i.config.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return "127.0.0.1"
	}
	return host
}

// hosts are the names on the certificate that the gateway issues itself.
func (i *Identity) hosts() []string {
	hosts := []string{"localhost", "127.0.0.1", "::1", strings.ToLower(i.host()), strings.ToLower(i.listenHost()), i.consoleHost()}
	for _, cluster := range *i.clusters.Load() {
		hosts = append(hosts, cluster.Hosts...)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Establish issues the certificate unless one was brought, and points the data
// folder's kubeconfigs at the gateway.
func (i *Identity) Establish(ca *pki.CA, listening net.Addr) error {
	i.ca = ca
	_, port, _ := net.SplitHostPort(listening.String())
	i.local = net.JoinHostPort(i.listenHost(), port)
	i.URL = cmp.Or(i.config.ExternalURL, "https://"+net.JoinHostPort(i.host(), port))
	if !i.hasConfiguredCert() {
		err := i.issue()
		if err == nil {
			certFile, keyFile := i.dir().ServingFiles()
			i.pair, err = reload.Pair("the serving certificate", certFile, keyFile)
		}
		if err != nil {
			return err
		}
	}
	if anchors := i.anchors(); i.trusted == nil && len(anchors) == 1 && !anchors[0].IsCA {
		i.log.Warn("generated kubeconfigs trust tls.certFile itself and stop working when it is renewed; set tls.caFile to its CA")
	}
	return i.publish()
}

// issue keeps the gateway's own certificates current. That for the marks is apart, and in memory alone, since an
// operator may declare the hosts of the other to `pki apply`.
func (i *Identity) issue() error {
	if err := i.dir().EnsureServing(i.ca, i.hosts()); err != nil {
		return err
	}
	key, _, err := pki.NewKey()
	if err != nil {
		return err
	}
	cert, err := i.ca.SignServer(key.Public(), []string{kubeconfig.ServerNames}, time.Now().AddDate(1, 0, 0))
	if err != nil {
		return err
	}
	i.forMarks.Store(&tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert})
	return nil
}

func (i *Identity) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if cert := i.forMarks.Load(); cert != nil && kubeconfig.IsServerName(hello.ServerName) {
		return cert, nil
	}
	return i.pair.Get(), nil
}

func (i *Identity) dir() datadir.Dir { return datadir.Dir(i.config.DataDir) }

func (i *Identity) publish() error {
	template, err := i.Template(*i.joined.Load())
	if err != nil {
		return err
	}
	return errors.Join(i.dir().Announce(i.local, i.Certificate()), i.dir().Publish(i.ca, template))
}

// Template returns a kubeconfig that lacks only a credential, for the configured clusters and some that have joined.
// None of those is its current context, since they come and go.
func (i *Identity) Template(joined []string) ([]byte, error) {
	var names []string
	for _, cluster := range *i.clusters.Load() {
		names = append(names, cluster.Name)
	}
	marking := i.marking(len(names) + len(joined) + len(*i.joined.Load()))
	return kubeconfig.Template(i.URL, i.CA(), slices.Concat(names, []string{routes.OwnAPIName}, joined), marking)
}

// SharesMark returns the own API's context or a configured cluster's, if a further name would have the same mark, and otherwise "".
func (i *Identity) SharesMark(name string) string {
	contexts := []string{routes.OwnAPIName}
	for _, cluster := range *i.clusters.Load() {
		contexts = append(contexts, cluster.Name)
	}
	marking := i.marking(len(contexts))
	for _, context := range contexts {
		if context != name && marking.Collide(i.URL, context, name) {
			return context
		}
	}
	return ""
}

// CA is what clients should trust, in PEM form; nothing means the system's roots.
func (i *Identity) CA() []byte { return pki.Encode(i.anchors()...) }

// marking takes the server name only where clients are sure to get the gateway's own certificate by any name.
// A host name in externalURL may be that of a load balancer which chooses by server name.
func (i *Identity) marking(clusters int) kubeconfig.Marking {
	proxies := i.config.TrustedProxies
	terminated := i.trusted != nil || len(proxies.Addresses) > 0 && !proxies.ProxyProtocol
	byHostName := i.config.ExternalURL != "" && net.ParseIP(i.host()) == nil
	switch {
	case !i.hasConfiguredCert() && !terminated && !byHostName:
		return kubeconfig.InServerName
	case clusters == 0:
		// With no cluster to mistake it for, the own API keeps the address as it was configured.
		return kubeconfig.Unmarked
	}
	return kubeconfig.InHost
}

// anchors is what clients should trust; none means the system's roots.
func (i *Identity) anchors() []*x509.Certificate {
	if i.trusted != nil {
		return i.trusted.Get().Certs
	}
	var chain []*x509.Certificate
	for _, der := range i.pair.Get().Certificate {
		if cert, err := x509.ParseCertificate(der); err == nil {
			chain = append(chain, cert)
		}
	}
	if slices.ContainsFunc(i.ca.Trusted, func(ca *x509.Certificate) bool { return chain[0].CheckSignatureFrom(ca) == nil }) {
		return i.ca.Trusted
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Intermediates: pki.Pool(chain[1:]...)}); err == nil {
		return nil
	}
	return chain[len(chain)-1:]
}

// Serve puts other clusters into kubeconfigs, and their hosts on the certificate.
func (i *Identity) Serve(clusters []config.Cluster) {
	i.clusters.Store(&clusters)
	i.wake()
}

// ServeJoined puts the clusters that have connectors into the data folder's kubeconfigs.
func (i *Identity) ServeJoined(names []string) {
	i.joined.Store(&names)
	i.wake()
}

func (i *Identity) wake() {
	select {
	case i.changed <- struct{}{}:
	default:
	}
}

// Certificate is the one that is being served.
func (i *Identity) Certificate() *x509.Certificate { return i.pair.Get().Leaf }

// Run follows the certificate's files, and renews the gateway's own, until the
// context ends.
func (i *Identity) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	i.pair.Replaced = func(*tls.Certificate) { i.wake() }
	running.Go(func() { i.pair.Run(ctx, i.log) })
	if i.trusted != nil {
		i.trusted.Replaced = func(*pki.Bundle) { i.wake() }
		running.Go(func() { i.trusted.Run(ctx, i.log) })
	}
	hourly := time.NewTicker(time.Hour)
	defer hourly.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-i.changed:
		case <-hourly.C:
		}
		var err error
		began := time.Now()
		if !i.hasConfiguredCert() {
			err = i.issue()
		}
		if err = errors.Join(err, i.publish()); err != nil {
			i.log.Error("could not update the data folder's certificate or kubeconfig", "error", err)
		}
		sleep.For(ctx, min(10*time.Since(began), 5*time.Second)) // While a large fleet is being added.
	}
}
