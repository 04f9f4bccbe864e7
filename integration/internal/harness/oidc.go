package harness

import (
	"context"
	"crypto"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	examplestorage "github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// Provider is a real OpenID provider, whose keys can be rotated.
type Provider struct {
	op.Storage
	URL  string
	Down atomic.Bool
	// ca signs the serving certificate.
	ca *lab.Authority

	mu     sync.Mutex
	Key    ProviderKey
	claims map[string]any
}

type ProviderKey struct {
	id     string
	signer crypto.Signer
	public bool
}

func (k ProviderKey) ID() string                                { return k.id }
func (ProviderKey) Use() string                                 { return "sig" }
func (ProviderKey) Algorithm() jose.SignatureAlgorithm          { return jose.ES256 }
func (ProviderKey) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.ES256 }

func (k ProviderKey) Key() any {
	if k.public {
		return k.signer.Public()
	}
	return k.signer
}

func (p *Provider) Rotate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Key.id = Unique("key")
	p.Key.signer, _, _ = pki.NewKey()
}

func (p *Provider) SigningKey(context.Context) (op.SigningKey, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Key, nil
}

func (p *Provider) KeySet(context.Context) ([]op.Key, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []op.Key{ProviderKey{p.Key.id, p.Key.signer, true}}, nil
}

func (p *Provider) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.Subject, info.Claims = subject, p.claims
	return nil
}

func StartProvider(t testing.TB) *Provider {
	server := httptest.NewUnstartedServer(nil)
	p := &Provider{URL: "https://" + server.Listener.Addr().String(), ca: PartnerCA(t)}
	p.Storage = examplestorage.NewStorage(examplestorage.NewUserStore(p.URL))
	p.Rotate()
	handler := Must(op.NewProvider(&op.Config{}, p, op.StaticIssuer(p.URL)))(t)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Cache-Control", "public, max-age=86400") // As large providers send.
		handler.ServeHTTP(w, r)
	})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(Must(p.ca.Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return p
}

// Login is a finished sign-in, as the provider's library takes one.
type Login struct {
	Subject, Audience string
	Life, Since       time.Duration
	Claims            map[string]any
	NoAuthTime        bool
}

func (l Login) GetSubject() string    { return l.Subject }
func (l Login) GetClientID() string   { return l.Audience }
func (l Login) GetAudience() []string { return []string{l.Audience} }
func (Login) GetAMR() []string        { return nil }
func (Login) GetScopes() []string     { return []string{oidc.ScopeOpenID} }

func (l Login) GetAuthTime() time.Time {
	if l.NoAuthTime {
		return time.Time{}
	}
	return time.Now().Add(-l.Since)
}

func (p *Provider) IDToken(t testing.TB, l Login) string {
	t.Helper()
	if l.Audience == "" {
		l.Audience = "gatehouse"
	}
	if l.Life == 0 {
		l.Life = time.Hour
	}
	p.claims = l.Claims
	return Must(op.CreateIDToken(t.Context(), p.URL, l, l.Life, "", "", p, examplestorage.NativeClient(l.Audience)))(t)
}

// Entry is the provider in a gateway's configuration.
func (p *Provider) Entry(rest string) string {
	return fmt.Sprintf("\n  - issuer: {url: %q, audiences: [gatehouse], certificateAuthority: %q}\n    %s", p.URL, p.ca.Pair.Cert, rest)
}
