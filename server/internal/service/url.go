package service

import (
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
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/peer"
	"github.com/gatehouse/gatehouse/server/internal/relay"
	"github.com/gatehouse/gatehouse/server/internal/reload"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
)

// URL is an HTTP API.
type URL struct {
	base
	attributes *config.ResourceAttributes
	server     *url.URL
	pools      *reload.Value[pools]
	relay      *relay.Relay
	log        *slog.Logger
}

type pools struct{ plain, upgrades *http.Transport }

func newURL(b base, key string, settings config.Service, lender *config.Component, pingInterval time.Duration, log *slog.Logger) (_ *URL, err error) {
	s := &URL{base: b, attributes: settings.ResourceAttributes, log: log}
	if s.server, err = url.Parse(strings.TrimSuffix(settings.URL, "/")); err != nil {
		return nil, err
	}
	var source *peer.Source
	files := reload.Files(settings.CAFile)
	if lender != nil {
		source = &peer.Source{Path: lender.Kubeconfig}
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
		Where: b.where, Server: s.server, Transport: relay.Transport(s.handOff), Inspect: s.inspect, PingInterval: pingInterval, Log: log,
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
		if trust.Certificates = []tls.Certificate{pair}; len(client.CAData) > 0 {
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

// Receive makes the service a call's destination.
func (s *URL) Receive(c *call.Call) {
	s.receive(c, s)
	c.Describe = s.describe
}

// describe says what a request, whose path has lost its prefix, is authorized as.
func (s *URL) describe(c *call.Call) error {
	r := c.Request
	if err := sanitize.CheckApplicationPath(r.URL); err != nil {
		return err
	}
	c.Info = &request.RequestInfo{Path: s.prefix + r.URL.Path, Verb: strings.ToLower(r.Method)}
	if a := s.attributes; a != nil {
		verb := map[string]string{http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}[r.Method]
		if verb == "" {
			verb = "get"
		}
		c.AuthorizedAs = &v1.Action{Verb: verb, APIGroup: a.APIGroup, Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name}
	}
	return nil
}

// Decide asks for a write verb too for an upgrade: a websocket begins with GET, and then
// carries anything.
func (s *URL) Decide(_ context.Context, caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	decision, err := s.decide(caller, q)
	if err != nil || !decision.Allowed || !q.Upgrade {
		return decision, err
	}
	if q.Verb = "post"; q.ResourceRequest {
		q.Verb = "create"
	}
	q.Method = http.MethodPost
	second, err := s.decide(caller, q)
	return second.WithNotices(decision), err
}

// Serve forwards a call.
func (s *URL) Serve(c *call.Call) error { return s.relay.Serve(c) }

// handOff is the one way from a caller to the service.
func (s *URL) handOff(out *http.Request) (*http.Response, error) {
	in := call.From(out.Context())
	if !relay.Checked(in, out) {
		return nil, relay.ErrUnchecked
	}
	out.Header["X-Remote-User"], out.Header["X-Remote-Group"] = []string{in.Caller.User.Name}, in.Caller.User.Groups
	out.Header["X-Forwarded-Prefix"] = []string{s.prefix}
	via := s.pools.Get().plain
	if in.Upgrade != "" {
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
	if rest, ok := strings.CutPrefix(res.Header.Get("Location"), s.prefix+"/"); ok && call.IsRedirect(res.StatusCode) && s.server.Path != s.prefix {
		res.Header.Set("Location", s.server.EscapedPath()+"/"+rest)
	}
	return nil
}

// Knock reports whether a connection to the service can be made. It sends no request.
func (s *URL) Knock(ctx context.Context) error {
	pool, port := s.pools.Get().upgrades, s.server.Port()
	if port == "" {
		port = s.server.Scheme
	}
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
