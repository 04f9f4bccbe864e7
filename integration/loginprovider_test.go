package integration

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
	// everyonesPassword is that of each person at a signOnProvider.
	everyonesPassword = "correct horse"
	clientSecret      = "the gateway's: s3cret+"
)

// signOnProvider is a real OpenID provider with a login page, whose fields are #username and #password
// and whose button is #submit. It rotates refresh tokens, and refuses a used one.
type signOnProvider struct {
	*examplestorage.Storage
	url, secretFile, caFile string
	client                  *http.Client
	// down answers 503, skewed gives ID tokens that have expired, and noDevices refuses the client that flow.
	down, skewed, noDevices atomic.Bool

	// mu is held for each request, since the library's example storage shares its records.
	mu     sync.Mutex
	people map[string]*person
	// refreshTokens is every one that has been given out.
	refreshTokens []string
}

// person is an account at the provider. The subject is also what they type as their user name.
type person struct {
	subject, email string
	groups         []string
	// locked has refreshes refused, and forgetful gives no refresh token.
	locked, forgetful bool
	// unverified leaves email_verified out.
	unverified bool
	// session is how long ago they signed in, unless a client asks with max_age.
	session time.Duration
	// nonce replaces the client's in their ID token, and answersAs their subject on a refresh.
	nonce, answersAs string
	// refreshes counts the gateway's.
	refreshes int
}

func startSignOnProvider(t testing.TB) *signOnProvider {
	server := httptest.NewUnstartedServer(nil)
	p := &signOnProvider{
		url: "https://" + server.Listener.Addr().String(), people: map[string]*person{},
		secretFile: writeFile(t, "secret", []byte("\ufeff"+clientSecret+"\r\n")), caFile: writeFile(t, "ca.crt", partnerCA.Pair.Cert),
	}
	p.Storage = examplestorage.NewStorageWithClients(p, map[string]*examplestorage.Client{"gatehouse": examplestorage.WebClient("gatehouse", clientSecret)})
	library := must(op.NewProvider(&op.Config{CodeMethodS256: true, GrantTypeRefreshToken: true, DeviceAuthorization: op.DeviceAuthorizationConfig{
		Lifetime: 5 * time.Minute, PollInterval: time.Second, UserFormPath: "/device", UserCode: op.UserCodeBase20,
	}}, p, op.StaticIssuer(p.url)))(t)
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
		http.Redirect(w, r, op.AuthCallbackURL(library)(op.ContextWithIssuer(r.Context(), p.url), id), http.StatusFound)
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
		if p.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		routes.ServeHTTP(w, r)
	})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(must(partnerCA.Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	p.client = &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pki.Pool(partnerCA.Cert)}, DisableKeepAlives: true}}
	return p
}

func loginPage(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `<!doctype html><html lang="en"><title>Sign in</title><form method="post" action="%s">
<label>User name <input id="username" name="username"></label> <label>Password <input id="password" name="password" type="password"></label>
<button id="submit">Sign in</button></form></html>`, html.EscapeString(r.URL.RequestURI()))
}

// config is the key login of a gateway that uses the provider; more is further keys of that, as in "tokenTTL: 3s".
// A person's user is called by their email, and their groups begin with "sso:".
func (p *signOnProvider) config(more ...string) string {
	provider := fmt.Sprintf("provider: {issuer: %q, caFile: %q, clientID: gatehouse, clientSecretFile: %q, claimMappings: {username: {prefix: ''}}}", p.url, p.caFile, p.secretFile)
	return "login: {" + strings.Join(append(more, provider), ", ") + "}\n"
}

// addPerson makes an account of a unique subject and email.
func (p *signOnProvider) addPerson(prefix string, groups ...string) *person {
	who := &person{subject: unique("subject"), email: unique(prefix) + "@example.com", groups: groups}
	p.change(func() { p.people[who.subject] = who })
	return who
}

// change is how a test changes or reads a person.
func (p *signOnProvider) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
}

func (*signOnProvider) ExampleClientID() string                           { return "unused" }
func (p *signOnProvider) GetUserByUsername(n string) *examplestorage.User { return p.GetUserByID(n) }

func (p *signOnProvider) GetUserByID(subject string) *examplestorage.User {
	if who := p.people[subject]; who != nil {
		return &examplestorage.User{ID: subject, Username: subject, Password: everyonesPassword, Email: who.email, EmailVerified: !who.unverified}
	}
	return nil
}

func (p *signOnProvider) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.AppendClaims("groups", append([]string{}, p.people[subject].groups...))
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

func (p *signOnProvider) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	client, err := p.Storage.GetClientByClientID(ctx, id)
	if p.skewed.Load() {
		return gatewayClient{client, -time.Hour, false}, err
	}
	return gatewayClient{client, time.Hour, p.noDevices.Load()}, err
}

// oldSession is a sign-in for which the provider did not ask again.
type oldSession struct {
	*examplestorage.AuthRequest
	who *person
}

func (s oldSession) GetAuthTime() time.Time { return time.Now().Add(-s.who.session) }
func (s oldSession) GetNonce() string       { return cmp.Or(s.who.nonce, s.Nonce) }

// anotherSubject is a refresh as a provider's faulty cache might answer it.
type anotherSubject struct {
	op.RefreshTokenRequest
	subject string
}

func (r anotherSubject) GetSubject() string { return r.subject }

func (p *signOnProvider) AuthRequestByCode(ctx context.Context, code string) (op.AuthRequest, error) {
	found, err := p.Storage.AuthRequestByCode(ctx, code)
	if request, ok := found.(*examplestorage.AuthRequest); ok && request.MaxAuthAge == nil {
		return oldSession{request, p.people[request.UserID]}, nil
	}
	return found, err
}

func (p *signOnProvider) TokenRequestByRefreshToken(ctx context.Context, token string) (op.RefreshTokenRequest, error) {
	request, err := p.Storage.TokenRequestByRefreshToken(ctx, token)
	if err != nil {
		return nil, err
	}
	who := p.people[request.GetSubject()]
	if who.refreshes++; who.locked {
		return nil, errors.New("the account is locked")
	}
	if who.answersAs != "" {
		return anotherSubject{request, who.answersAs}, nil
	}
	return request, nil
}

// CreateAccessAndRefreshTokens names the client for every flow, which the example does for only two.
func (p *signOnProvider) CreateAccessAndRefreshTokens(ctx context.Context, request op.TokenRequest, current string) (string, string, time.Time, error) {
	id, token, expires, err := p.Storage.CreateAccessAndRefreshTokens(ctx, examplestorage.RefreshTokenRequestFromBusiness(&examplestorage.RefreshToken{
		ApplicationID: "gatehouse", UserID: request.GetSubject(), Audience: request.GetAudience(), Scopes: request.GetScopes(),
	}), current)
	if err != nil || p.people[request.GetSubject()].forgetful {
		return id, "", expires, err
	}
	p.refreshTokens = append(p.refreshTokens, token)
	return id, token, expires, nil
}

// fillIn plays a browser: it opens a page, signs in on its form, and follows redirects within the
// provider. It returns where it is sent after that, if anywhere.
func (p *signOnProvider) fillIn(t testing.TB, address, username, password string) *url.URL {
	t.Helper()
	browser := *p.client
	browser.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if "https://"+r.URL.Host != p.url {
			return http.ErrUseLastResponse
		}
		return nil
	}
	page := read(browser.Do(must(http.NewRequestWithContext(t.Context(), "GET", address, nil))(t))).is(t, 200, `id="password"`)
	action := html.UnescapeString(regexp.MustCompile(`action="([^"]*)"`).FindStringSubmatch(page.body)[1])
	form := must(http.NewRequestWithContext(t.Context(), "POST", p.url+action, strings.NewReader(url.Values{"username": {username}, "password": {password}}.Encode())))(t)
	form.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sent := read(browser.Do(form))
	if sent.err != nil || sent.code >= 400 {
		t.Fatalf("the provider answered %v", sent)
	}
	return must(url.Parse(sent.header.Get("Location")))(t)
}

// authorize begins a sign-on over HTTP and takes it through the provider. It returns the body that finishes it.
func (p *signOnProvider) authorize(t testing.TB, g *gateway, who *person) loginapi.Finish {
	t.Helper()
	verifier := oauth2.GenerateVerifier()
	started := decode[loginapi.Started](t, postLogin(g.anonymous(t), loginapi.StartPath,
		loginapi.Start{RedirectURI: "http://127.0.0.1:1/callback", CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier)}).is(t, 200).body)
	back := p.fillIn(t, started.URL, who.subject, everyonesPassword).Query()
	return loginapi.Finish{State: back.Get("state"), Code: back.Get("code"), CodeVerifier: verifier}
}

// signOn signs a person in over HTTP, without the command.
func (p *signOnProvider) signOn(t testing.TB, g *gateway, who *person) loginapi.Issued {
	t.Helper()
	return decode[loginapi.Issued](t, postLogin(g.anonymous(t), loginapi.FinishPath, p.authorize(t, g, who)).is(t, 200).body)
}

// postLogin waits out the gateway's limit on strangers, since all tests come from one address.
func postLogin[T any](c *caller, path string, body T) (r reply) {
	c.t.Helper()
	eventually(c.t, func() error {
		if r = c.send("POST", "/gatehouse"+path, string(must(json.Marshal(body))(c.t))); r.header.Get("Retry-After") != "" {
			return errors.New(r.body)
		}
		return nil
	})
	return r
}

// newLaptop is an account whose kubeconfig does not exist yet.
func newLaptop(t testing.TB) account {
	return account{kubeconfig: filepath.Join(t.TempDir(), "kube", "config")}
}

// beginLogin runs `gatehouse login` with arguments, and returns the page that it opens in the
// browser. result waits for the command's end.
func (a account) beginLogin(t testing.TB, args ...string) (page string, result func() lab.Result) {
	t.Helper()
	// Run by sh, since a file that has just been written cannot always be executed.
	script, done := writeFile(t, "browser", []byte(`echo "$1" > "$0.part" && mv "$0.part" "$0.url"`)), make(chan lab.Result, 1)
	go func() {
		done <- theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: append([]string{"login"}, args...), Env: []string{"KUBECONFIG=" + a.kubeconfig, "BROWSER=sh " + script}})
	}()
	eventually(t, func() error {
		text, err := os.ReadFile(script + ".url")
		if page = strings.TrimSpace(string(text)); err != nil && len(done) > 0 {
			t.Fatalf("the login opened no page: %+v", <-done)
		}
		return err
	})
	return page, func() lab.Result { return receive(t, "the login", done) }
}

// logInWith takes `gatehouse login` with arguments through the provider.
func (p *signOnProvider) logInWith(t testing.TB, a account, who *person, args ...string) lab.Result {
	t.Helper()
	page, result := a.beginLogin(t, args...)
	back := p.fillIn(t, page, who.subject, everyonesPassword)
	check(t, read(p.client.Do(must(http.NewRequestWithContext(t.Context(), "GET", back.String(), nil))(t))).err)
	return result()
}

// logIn returns the account of a person who has run `gatehouse login` on a new laptop.
func (p *signOnProvider) logIn(t testing.TB, g *gateway, who *person) account {
	t.Helper()
	a := newLaptop(t)
	a.name = who.email
	ok(t, p.logInWith(t, a, who, g.URL(), "--ca-file", g.Data("pki/ca.crt")))
	return a
}
