package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	examplestorage "github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/gatehouse/gatehouse/internal/pki"
)

const (
	// EveryonesPassword is that of each person at a SignOnProvider.
	EveryonesPassword = "correct horse"
	ClientSecret      = "the gateway's: s3cret+"
)

// SignOnProvider is a real OpenID provider with a login page, whose fields are #username and #password
// and whose button is #submit. It rotates refresh tokens, and refuses a used one.
type SignOnProvider struct {
	*examplestorage.Storage
	URL, SecretFile, CAFile string
	Client                  *http.Client
	// Down answers 503, skewed gives ID tokens that have expired, and NoDevices refuses the client that flow.
	Down, Skewed, NoDevices atomic.Bool

	// settings are further keys that a gateway needs for it.
	settings string

	// mu is held for each request, since the library's example storage shares its records.
	mu     sync.Mutex
	people map[string]*Person
	// RefreshTokens is every one that has been given out.
	RefreshTokens []string
}

// Person is an account at the provider. The subject is also what they type as their user name.
type Person struct {
	Subject, Email string
	Groups         []string
	// Locked has refreshes refused, and forgetful gives no refresh token.
	Locked, Forgetful bool
	// Unverified leaves email_verified out.
	Unverified bool
	// Session is how long ago they signed in, unless a client asks with max_age.
	Session time.Duration
	// Nonce replaces the client's in their ID token, and AnswersAs their subject on a refresh.
	Nonce, AnswersAs string
	// Refreshes counts the gateway's.
	Refreshes int
}

// newSignOnProvider has an address and no people. serve must follow.
func newSignOnProvider(t testing.TB) (*SignOnProvider, *httptest.Server) {
	server := httptest.NewUnstartedServer(nil)
	p := &SignOnProvider{
		URL: "https://" + server.Listener.Addr().String(), people: map[string]*Person{},
		SecretFile: WriteFile(t, "secret", []byte("\ufeff"+ClientSecret+"\r\n")), CAFile: WriteFile(t, "ca.crt", PartnerCA(t).Pair.Cert),
	}
	return p, server
}

func StartSignOnProvider(t testing.TB) *SignOnProvider {
	p, server := newSignOnProvider(t)
	p.Storage = examplestorage.NewStorageWithClients(p, map[string]*examplestorage.Client{
		"gatehouse": examplestorage.WebClient("gatehouse", ClientSecret),
	})
	library := Must(op.NewProvider(&op.Config{
		CodeMethodS256: true, GrantTypeRefreshToken: true, DeviceAuthorization: op.DeviceAuthorizationConfig{
			Lifetime: 5 * time.Minute, PollInterval: time.Second, UserFormPath: "/device", UserCode: op.UserCodeBase20,
		},
	}, p, op.StaticIssuer(p.URL)))(t)
	routes := http.NewServeMux()
	routes.Handle("/", library)
	routes.HandleFunc("GET /login/username", loginPage)
	routes.HandleFunc("GET /device", loginPage)
	routes.HandleFunc("POST /login/username", func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("authRequestID")
		if err := p.CheckUsernamePassword(r.FormValue("username"), r.FormValue("password"), id); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		http.Redirect(w, r, op.AuthCallbackURL(library)(op.ContextWithIssuer(r.Context(), p.URL), id), http.StatusFound)
	})
	routes.HandleFunc("POST /device", func(w http.ResponseWriter, r *http.Request) {
		decide := func() error {
			return p.CompleteDeviceAuthorization(r.Context(), r.FormValue("user_code"), r.FormValue("username"))
		}
		if p.CheckUsernamePasswordSimple(r.FormValue("username"), r.FormValue("password")) != nil {
			decide = func() error { return p.DenyDeviceAuthorization(r.Context(), r.FormValue("user_code")) }
		}
		fmt.Fprintln(w, "Decided.", decide())
	})
	p.serve(t, server, p.oneAtATime(routes))
	return p
}

func (p *SignOnProvider) oneAtATime(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.Change(func() { routes.ServeHTTP(w, r) }) })
}

func (p *SignOnProvider) serve(t testing.TB, server *httptest.Server, routes http.Handler) {
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		routes.ServeHTTP(w, r)
	})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(Must(PartnerCA(t).Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	p.Client = &http.Client{
		Timeout: Patience, Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: pki.Pool(PartnerCA(t).Cert)}, DisableKeepAlives: true,
		},
	}
}

func loginPage(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `<!doctype html><html lang="en"><title>Sign in</title><form method="post" action="%s">
<label>User name <input id="username" name="username"></label> <label>Password <input id="password" name="password" type="password"></label>
<button id="submit">Sign in</button></form></html>`, html.EscapeString(r.URL.RequestURI()))
}

// Config is the key login of a gateway that uses the provider; more is further keys of that, as in "tokenTTL: 3s".
// A person's user is called by their email, and their groups begin with "sso:".
func (p *SignOnProvider) Config(more ...string) string {
	provider := fmt.Sprintf("provider: {issuer: %q, caFile: %q, clientID: gatehouse, clientSecretFile: %q, "+
		"%sclaimMappings: {username: {prefix: ''}}}", p.URL, p.CAFile, p.SecretFile, p.settings)
	return "login: {" + strings.Join(append(more, provider), ", ") + "}\n"
}

// AddPerson makes an account of a unique subject and email.
func (p *SignOnProvider) AddPerson(prefix string, groups ...string) *Person {
	who := &Person{Subject: Unique("subject"), Email: Unique(prefix) + "@example.com", Groups: groups}
	p.Change(func() { p.people[who.Subject] = who })
	return who
}

// Change is how a test changes or reads a person.
func (p *SignOnProvider) Change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
}

func (*SignOnProvider) ExampleClientID() string                           { return "unused" }
func (p *SignOnProvider) GetUserByUsername(n string) *examplestorage.User { return p.GetUserByID(n) }

func (p *SignOnProvider) GetUserByID(subject string) *examplestorage.User {
	if who := p.people[subject]; who != nil {
		return &examplestorage.User{
			ID: subject, Username: subject, Password: EveryonesPassword, Email: who.Email, EmailVerified: !who.Unverified,
		}
	}
	return nil
}

func (p *SignOnProvider) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.AppendClaims("groups", append([]string{}, p.people[subject].Groups...))
	return nil
}

// gatewayClient is confidential, may use every flow, and may be sent back to any port on loopback.
type gatewayClient struct {
	op.Client
	idTokenLife time.Duration
	noDevices   bool
}

func (c gatewayClient) IDTokenLifetime() time.Duration { return c.idTokenLife }

func (gatewayClient) IDTokenUserinfoClaimsAssertion() bool { return true }
func (gatewayClient) PostLogoutRedirectURIGlobs() []string { return nil }

func (gatewayClient) RedirectURIGlobs() []string {
	return []string{"{http,https}://{127.0.0.1,localhost}:*/callback"}
}

func (c gatewayClient) GrantTypes() []oidc.GrantType {
	if c.noDevices {
		return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeRefreshToken}
	}
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeRefreshToken, oidc.GrantTypeDeviceCode}
}

func (p *SignOnProvider) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	client, err := p.Storage.GetClientByClientID(ctx, id)
	if p.Skewed.Load() {
		return gatewayClient{client, -time.Hour, false}, err
	}
	return gatewayClient{client, time.Hour, p.NoDevices.Load()}, err
}

// oldSession is a sign-in for which the provider did not ask again.
type oldSession struct {
	*examplestorage.AuthRequest
	who *Person
}

func (s oldSession) GetAuthTime() time.Time { return time.Now().Add(-s.who.Session) }
func (s oldSession) GetNonce() string       { return cmp.Or(s.who.Nonce, s.Nonce) }

// anotherSubject is a refresh as a provider's faulty cache might answer it.
type anotherSubject struct {
	op.RefreshTokenRequest
	subject string
}

func (r anotherSubject) GetSubject() string { return r.subject }

func (p *SignOnProvider) AuthRequestByCode(ctx context.Context, code string) (op.AuthRequest, error) {
	found, err := p.Storage.AuthRequestByCode(ctx, code)
	if request, ok := found.(*examplestorage.AuthRequest); ok && request.MaxAuthAge == nil {
		return oldSession{request, p.people[request.UserID]}, nil
	}
	return found, err
}

func (p *SignOnProvider) TokenRequestByRefreshToken(ctx context.Context, token string) (op.RefreshTokenRequest, error) {
	request, err := p.Storage.TokenRequestByRefreshToken(ctx, token)
	if err != nil {
		return nil, err
	}
	who := p.people[request.GetSubject()]
	who.Refreshes++
	if who.Locked {
		return nil, errors.New("the account is locked")
	}
	if who.AnswersAs != "" {
		return anotherSubject{request, who.AnswersAs}, nil
	}
	return request, nil
}

// CreateAccessAndRefreshTokens names the client for every flow, which the example does for only two.
func (p *SignOnProvider) CreateAccessAndRefreshTokens(
	ctx context.Context, request op.TokenRequest, current string,
) (string, string, time.Time, error) {
	id, token, expires, err := p.Storage.CreateAccessAndRefreshTokens(ctx,
		examplestorage.RefreshTokenRequestFromBusiness(&examplestorage.RefreshToken{
			ApplicationID: "gatehouse", UserID: request.GetSubject(), Audience: request.GetAudience(), Scopes: request.GetScopes(),
		}), current)
	if err != nil || p.people[request.GetSubject()].Forgetful {
		return id, "", expires, err
	}
	p.RefreshTokens = append(p.RefreshTokens, token)
	return id, token, expires, nil
}
