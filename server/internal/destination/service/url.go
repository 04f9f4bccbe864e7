package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// URL is an HTTP API.
type URL struct {
	policy *access.Policy
	prefix string
	server *url.URL
	pools  *reload.Value[pools]
	relay  *relay.Relay
	log    *slog.Logger
}

type pools struct{ plain, upgrades *http.Transport }

func newURL(key string, settings config.Service, all *config.Config, policy *access.Policy, log *slog.Logger) (_ *URL, err error) {
	s := &URL{policy: policy, prefix: routes.Services + "/" + settings.Name, log: log}
	pingInterval := all.PingInterval.Duration()
	if s.server, err = url.Parse(strings.TrimSuffix(settings.URL, "/")); err != nil {
		return nil, err
	}
	var source *peer.Source
	files := reload.Files(settings.CAFile)
	if certSource := all.ComponentOf(settings); certSource != nil {
		source = &peer.Source{Path: certSource.Kubeconfig}
		files = func() []string { return append(source.Files(), settings.CAFile) }
	}
	s.pools, err = reload.New(key, files, func() (*pools, error) {
		trust, err := readTLS(settings.CAFile, source)
		if err != nil {
			return nil, err
		}
		p := &pools{relay.NewPool(trust, pingInterval, false), relay.NewPool(trust.Clone(), pingInterval, true)}
		// An HTTP proxy would see, and could write, the identity's headers.
		p.plain.Proxy, p.upgrades.Proxy = nil, nil
		return p, nil
	})
	if err != nil {
		return nil, err
	}
	s.pools.Replaced = func(old *pools) { old.plain.CloseIdleConnections() }
	s.relay = relay.New(relay.Options{
		Where: policy.Target.String(), Server: s.server, HandOff: s.handOff, Inspect: s.inspect, PingInterval: pingInterval, Log: log,
	})
	return s, nil
}

// readTLS takes only the certificate from a component's kubeconfig: a token would give the
// service the component's rights in the cluster.
func readTLS(caFile string, source *peer.Source) (*tls.Config, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if source != nil {
		_, client, err := source.Load()
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(client.CertData, client.KeyData)
		if err != nil {
			return nil, fmt.Errorf("%s: its current context needs a client certificate and its key: %w", source.Path, err)
		}
		trust.Certificates = []tls.Certificate{pair}
		if len(client.CAData) > 0 {
			trust.RootCAs = x509.NewCertPool()
			trust.RootCAs.AppendCertsFromPEM(client.CAData) // If it holds none, nothing is trusted.
		}
	}
	if caFile != "" {
		bundle, err := pki.ReadBundle(caFile)
		if err != nil {
			return nil, err
		}
		trust.RootCAs = bundle.Pool
	}
	return trust, nil
}

// Run follows the service's files until the context ends.
func (s *URL) Run(ctx context.Context) {
	s.pools.Run(ctx, s.log)
	s.pools.Get().plain.CloseIdleConnections()
}

// Policy is the gateway's own, applied to the service.
func (s *URL) Policy() *access.Policy { return s.policy }

// Serve forwards a call.
func (s *URL) Serve(c *call.Call) error { return s.relay.Serve(c) }

// handOff is the one way from a caller to the service.
func (s *URL) handOff(v *access.Verdict, out *http.Request) (*http.Response, error) {
	if !relay.Checked(v, out) || v.Request.Target != s.policy.Target {
		return nil, relay.ErrUnchecked
	}
	out.Header["X-Remote-User"], out.Header["X-Remote-Group"] = []string{v.RunAs.User.Name}, v.RunAs.User.Groups
	out.Header["X-Forwarded-Prefix"] = []string{s.prefix}
	via := s.pools.Get().plain
	if v.Request.Action.Upgrade != "" {
		via = s.pools.Get().upgrades
	}
	res, err := via.RoundTrip(out)
	if dial := (*net.OpError)(nil); errors.As(err, &dial) && dial.Op == "dial" || errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, relay.NotSentError{Cause: err}
	}
	return res, err
}

func (s *URL) inspect(_ *call.Call, res *http.Response) error {
	// The service's own list must not open the gateway's credentials to a page.
	res.Header.Del("Access-Control-Allow-Origin")
	// One that knows its prefix would get it twice.
	if rest, ok := strings.CutPrefix(res.Header.Get("Location"), s.prefix+"/"); ok &&
		call.IsRedirect(res.StatusCode) && s.server.Path != s.prefix {
		res.Header.Set("Location", s.server.EscapedPath()+"/"+rest)
	}
	return nil
}

// CheckReachable reports whether a connection to the service can be made. It sends no request.
func (s *URL) CheckReachable(ctx context.Context) error {
	pool, port := s.pools.Get().upgrades, cmp.Or(s.server.Port(), s.server.Scheme)
	dial := pool.DialContext
	if s.server.Scheme == "https" {
		dial = (&tls.Dialer{Config: pool.TLSClientConfig}).DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(s.server.Hostname(), port))
	if err != nil {
		return err
	}
	_ = conn.Close() // It has shown what was asked.
	return nil
}
