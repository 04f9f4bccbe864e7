package integration

import (
	"context"
	"crypto"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	examplestorage "github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	authenticationv1 "k8s.io/api/authentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// provider is a real OpenID provider, whose keys can be rotated.
type provider struct {
	op.Storage
	url  string
	down atomic.Bool

	mu     sync.Mutex
	key    providerKey
	claims map[string]any
}

type providerKey struct {
	id     string
	signer crypto.Signer
	public bool
}

func (k providerKey) ID() string                                { return k.id }
func (providerKey) Use() string                                 { return "sig" }
func (providerKey) Algorithm() jose.SignatureAlgorithm          { return jose.ES256 }
func (providerKey) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.ES256 }

func (k providerKey) Key() any {
	if k.public {
		return k.signer.Public()
	}
	return k.signer
}

func (p *provider) rotate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key.id = unique("key")
	p.key.signer, _, _ = pki.NewKey()
}

func (p *provider) SigningKey(context.Context) (op.SigningKey, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.key, nil
}

func (p *provider) KeySet(context.Context) ([]op.Key, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []op.Key{providerKey{p.key.id, p.key.signer, true}}, nil
}

func (p *provider) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.Subject, info.Claims = subject, p.claims
	return nil
}

func startProvider(t testing.TB) *provider {
	server := httptest.NewUnstartedServer(nil)
	p := &provider{url: "https://" + server.Listener.Addr().String()}
	p.Storage = examplestorage.NewStorage(examplestorage.NewUserStore(p.url))
	p.rotate()
	handler := must(op.NewProvider(&op.Config{}, p, op.StaticIssuer(p.url)))(t)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Cache-Control", "public, max-age=86400") // As large providers send.
		handler.ServeHTTP(w, r)
	})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(must(partnerCA.Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return p
}

// login is a finished sign-in, as the provider's library takes one.
type login struct {
	subject, audience string
	life, since       time.Duration
	claims            map[string]any
	noAuthTime        bool
}

func (l login) GetSubject() string    { return l.subject }
func (l login) GetClientID() string   { return l.audience }
func (l login) GetAudience() []string { return []string{l.audience} }
func (login) GetAMR() []string        { return nil }
func (login) GetScopes() []string     { return []string{oidc.ScopeOpenID} }

func (l login) GetAuthTime() time.Time {
	if l.noAuthTime {
		return time.Time{}
	}
	return time.Now().Add(-l.since)
}

func (p *provider) idToken(t testing.TB, l login) string {
	t.Helper()
	if l.audience == "" {
		l.audience = "gatehouse"
	}
	if l.life == 0 {
		l.life = time.Hour
	}
	p.claims = l.claims
	return must(op.CreateIDToken(t.Context(), p.url, l, l.life, "", "", p, examplestorage.NativeClient(l.audience)))(t)
}

// entry is the provider in a gateway's configuration.
func (p *provider) entry(rest string) string {
	return fmt.Sprintf("\n  - issuer: {url: %q, audiences: [gatehouse], certificateAuthority: %q}\n    %s", p.url, partnerCA.Pair.Cert, rest)
}

func TestIDTokensOfSeveralIssuers(t *testing.T) {
	t.Parallel()
	staff, partners, unknown := startProvider(t), startProvider(t), startProvider(t)
	g := startGateway(t, "audit: {path: audit.log}\nauthentication:\n  jwt:"+
		staff.entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`)+
		partners.entry(`claimMappings:
      username: {expression: '"partner:" + claims.sub'}
      uid: {claim: sub}
      extra: [{key: example.com/tenant, valueExpression: claims.tenant}]
    claimValidationRules: [{expression: 'claims.tenant != "closed"', message: the tenant is closed}]`),
		"--upstream-kubeconfig", enrolled)
	name, team, ns := unique("oidc"), unique("team"), newNamespace(t)
	bind(t, ns, "view", group(team))

	// A jti makes the library add an extra, which must not need a grant.
	token := staff.idToken(t, login{subject: name, claims: map[string]any{"groups": []string{team}, "jti": "42"}})
	a := g.accountWith(t, name, &clientcmdapi.AuthInfo{Token: token})
	equal(t, whoami(t, a), authenticationv1.UserInfo{Username: name, Groups: []string{team, "system:authenticated"}})
	eventually(t, func() error { return a.kubectl(t, "-n", ns, "get", "configmaps").Err() })
	equal(t, g.as(t, a).whoami("/gatehouse").Username, name)
	equal(t, g.eventOf(t, g.as(t, a).get("/api")).Annotations["gatehouse.auth/credential"], "id-token:"+nameOf(token))

	partner := g.withToken(t, partners.idToken(t, login{subject: name, claims: map[string]any{"tenant": "north", "groups": []string{team}}}))
	equal(t, partner.whoami(""), authenticationv1.UserInfo{
		Username: "partner:" + name, UID: name, Groups: []string{"system:authenticated"}, Extra: map[string]authenticationv1.ExtraValue{"example.com/tenant": {"north"}},
	})
	partner.get(configMaps(ns)).is(t, 403)

	parts := strings.Split(token, ".")
	groups := func(name string) map[string]any { return map[string]any{"groups": []string{name}} }
	impostor := &provider{Storage: unknown.Storage, url: staff.url, key: partners.key}
	for token, why := range map[string]string{
		staff.idToken(t, login{subject: name, audience: "other"}):                             "audience",
		staff.idToken(t, login{subject: name, life: -time.Minute}):                            "expired",
		staff.idToken(t, login{subject: "system:admin"}):                                      "reserved",
		staff.idToken(t, login{subject: name, claims: groups("system:masters")}):              "reserved",
		staff.idToken(t, login{subject: name, claims: groups(" system:masters")}):             "white space",
		staff.idToken(t, login{subject: name, claims: groups("gatehouse:grant")}):             "reserved",
		staff.idToken(t, login{subject: "a\r\nb"}):                                            "control",
		partners.idToken(t, login{subject: name, claims: map[string]any{"tenant": "closed"}}): "the tenant is closed",
		partners.idToken(t, login{subject: name, claims: map[string]any{"tenant": "a\nb"}}):   "control",
		impostor.idToken(t, login{subject: name}):                                             "signature",
		base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".": "is refused",
	} {
		// Its own issuer's refusal: none falls through to the cluster.
		g.withToken(t, token).get("/version").is(t, 401, "the ID token of", why)
	}
	g.withToken(t, unknown.idToken(t, login{subject: name})).get("/version").is(t, 401, "does not accept it")

	brief := g.withToken(t, staff.idToken(t, login{subject: name, life: 3 * time.Second}))
	brief.get("/version")
	time.Sleep(3 * time.Second)
	brief.get("/version").is(t, 401, "expired")

	g.addUser(t, name)
	createToken(g.as(t, a), name).is(t, 403)
	ok(t, g.admin().cli(t, "user", "disable", name))
	g.as(t, a).get("/version").is(t, 401, "disabled")
	lacks(t, g.Log()+g.auditLog(t), parts[2])
}

func TestAnIssuersOutageAndKeyRotation(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	p.down.Store(true)
	g := startGateway(t, "authentication:\n  jwt:"+p.entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`))
	ask := func(token string) reply { return g.withToken(t, token).get("/gatehouse/apis") }
	old := p.idToken(t, login{subject: "a"})
	ask(old).is(t, 503, "out of reach")
	g.anonymous(t).get("/gatehouse/readyz").is(t, 200)
	p.down.Store(false)
	eventually(t, func() error { return ask(old).expect(200) })

	p.down.Store(true)
	ask(p.idToken(t, login{subject: "b"})).is(t, 200)
	p.rotate()
	rotated := p.idToken(t, login{subject: "a"})
	ask(rotated).is(t, 503, "out of reach")
	p.down.Store(false)
	ask(rotated).is(t, 200)
	eventually(t, func() error { return ask(old).expect(401, "signature") })
}
