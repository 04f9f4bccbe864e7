package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	examplestorage "github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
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

func StartSignOnProvider(t testing.TB) *SignOnProvider {
	server := httptest.NewUnstartedServer(nil)
	p := &SignOnProvider{
		URL: "https://" + server.Listener.Addr().String(), people: map[string]*Person{},
		SecretFile: WriteFile(t, "secret", []byte("\ufeff"+ClientSecret+"\r\n")), CAFile: WriteFile(t, "ca.crt", PartnerCA(t).Pair.Cert),
	}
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
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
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
	return p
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
		"claimMappings: {username: {prefix: ''}}}", p.URL, p.CAFile, p.SecretFile)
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

// FillIn plays a browser: it opens a page, signs in on its form, and follows redirects within the
// provider. It returns where it is sent after that, if anywhere.
func (p *SignOnProvider) FillIn(t testing.TB, address, username, password string) *url.URL {
	t.Helper()
	browser := *p.Client
	browser.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if "https://"+r.URL.Host != p.URL {
			return http.ErrUseLastResponse
		}
		return nil
	}
	page := ReadReply(browser.Do(Must(http.NewRequestWithContext(t.Context(), "GET", address, nil))(t))).Is(t, 200, `id="password"`)
	action := html.UnescapeString(regexp.MustCompile(`action="([^"]*)"`).FindStringSubmatch(page.Body)[1])
	form := Must(http.NewRequestWithContext(t.Context(), "POST", p.URL+action,
		strings.NewReader(url.Values{"username": {username}, "password": {password}}.Encode())))(t)
	form.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sent := ReadReply(browser.Do(form))
	if sent.Err != nil || sent.Code >= 400 {
		t.Fatalf("the provider answered %v", sent)
	}
	return Must(url.Parse(sent.Header.Get("Location")))(t)
}

// Authorize begins a sign-on over HTTP and takes it through the provider. It returns the body that finishes it.
func (p *SignOnProvider) Authorize(t testing.TB, g *Gateway, who *Person) loginapi.Finish {
	t.Helper()
	verifier := oauth2.GenerateVerifier()
	started := Decode[loginapi.Started](t, PostLogin(g.Anonymous(t), loginapi.StartPath,
		loginapi.Start{
			RedirectURI: "http://127.0.0.1:1/callback", CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier),
		}).Is(t, 200).Body)
	back := p.FillIn(t, started.URL, who.Subject, EveryonesPassword).Query()
	return loginapi.Finish{State: back.Get("state"), Code: back.Get("code"), CodeVerifier: verifier}
}

// SignOn signs a person in over HTTP, without the command.
func (p *SignOnProvider) SignOn(t testing.TB, g *Gateway, who *Person) loginapi.Issued {
	t.Helper()
	return Decode[loginapi.Issued](t, PostLogin(g.Anonymous(t), loginapi.FinishPath, p.Authorize(t, g, who)).Is(t, 200).Body)
}

// PostLogin waits out the gateway's limit on strangers, since all tests come from one address.
func PostLogin[T any](c *Caller, path string, body T) (r Reply) {
	c.T.Helper()
	Eventually(c.T, func() error {
		r = c.Send("POST", "/gatehouse"+path, string(Must(json.Marshal(body))(c.T)))
		if r.Header.Get("Retry-After") != "" {
			return errors.New(r.Body)
		}
		return nil
	})
	return r
}

// NewLaptop is an account whose kubeconfig does not exist yet.
func NewLaptop(t testing.TB) Account {
	return Account{Kubeconfig: filepath.Join(t.TempDir(), "kube", "config")}
}

// BeginLogin runs `gatehouse login` with arguments, and returns the page that it opens in the
// browser. result waits for the command's end.
func (a Account) BeginLogin(t testing.TB, args ...string) (page string, result func() lab.Result) {
	t.Helper()
	// Run by sh, since a file that has just been written cannot always be executed.
	script, done := WriteFile(t, "browser", []byte(`echo "$1" > "$0.part" && mv "$0.part" "$0.url"`)), make(chan lab.Result, 1)
	go func() {
		done <- Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: append([]string{"login"}, args...),
			Env: []string{"KUBECONFIG=" + a.Kubeconfig, "BROWSER=sh " + script},
		})
	}()
	Eventually(t, func() error {
		text, err := os.ReadFile(script + ".url")
		page = strings.TrimSpace(string(text))
		if err != nil && len(done) > 0 {
			t.Fatalf("the login opened no page: %+v", <-done)
		}
		return err
	})
	return page, func() lab.Result { return Receive(t, "the login", done) }
}

// LogInWith takes `gatehouse login` with arguments through the provider.
func (p *SignOnProvider) LogInWith(t testing.TB, a Account, who *Person, args ...string) lab.Result {
	t.Helper()
	page, result := a.BeginLogin(t, args...)
	back := p.FillIn(t, page, who.Subject, EveryonesPassword)
	Check(t, ReadReply(p.Client.Do(Must(http.NewRequestWithContext(t.Context(), "GET", back.String(), nil))(t))).Err)
	return result()
}

// LogIn returns the account of a person who has run `gatehouse login` on a new laptop.
func (p *SignOnProvider) LogIn(t testing.TB, g *Gateway, who *Person) Account {
	t.Helper()
	a := NewLaptop(t)
	a.Name = who.Email
	OK(t, p.LogInWith(t, a, who, g.URL(), "--ca-file", g.Data("pki/ca.crt")))
	return a
}
