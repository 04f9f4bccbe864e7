package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestConsoleSessionsAndGuards(t *testing.T) {
	t.Parallel()
	addr := Must(Lab(t).FreeAddr())(t)
	var cookies atomic.Value
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookies.Store(strings.Join(r.Header["Cookie"], "|"))
		w.Header()["Set-Cookie"] = []string{
			ConsoleCookie + "=planted; Secure; Path=/", "=" + strings.ToUpper(ConsoleCookie) + "=nameless", "own=1",
		}
		if r.Header.Get("Upgrade") != "" {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "websocket")
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
	}))
	defer app.Close()
	issuer, provider := StartProvider(t), StartSignOnProvider(t)
	g := StartGateway(t, provider.Config()+
		fmt.Sprintf("console: {listen: %q}\naudit: {path: audit.log}\nservices: [{name: app, url: %q}]\n"+
			"limits: {callers: [{users: [slow], requestsPerSecond: 1, burst: 100}]}", addr, app.URL)+
		"\nauthentication:\n  jwt:"+issuer.Entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`),
		"--upstream-kubeconfig", Enrolled(t))

	denyPost := func(t *testing.T, name, route string) {
		OK(t, g.Admin().OwnFile(t, fmt.Sprintf(`
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: %[3]s}
spec: {subjects: [{kind: User, name: %[1]q}], rules: [{nonResourceURLs: [/%[2]s], verbs: [post]}]}`, name, route, Unique("no-"+route)),
			"create"))
	}
	// SignOn goes through the provider, and returns the body that finishes.
	signOn := func(v Visitor, who *Person) string {
		started := Decode[struct{ URL, State, CodeVerifier string }](v.T, v.Do("POST", "/api/session/start", "").Is(v.T, 200).Body)
		code := provider.FillIn(v.T, started.URL, who.Subject, EveryonesPassword).Query().Get("code")
		return fmt.Sprintf(`{"state":%q,"code":%q,"codeVerifier":%q}`, started.State, code, started.CodeVerifier)
	}

	t.Run("a sign-on works once and its session ends even if its login cannot", func(t *testing.T) {
		v, who := g.Visitor(t, addr), provider.AddPerson("stuck")
		finish := signOn(v, who)
		answer := v.Do("POST", "/api/session/finish", finish)
		Lacks(t, answer.Body, "gatehouse_")
		inside := v.Holding(answer)
		inside.Whoami().Is(t, 201, who.Email)
		v.Do("POST", "/api/session/finish", finish).Is(t, 401, "used")
		denyPost(t, who.Email, "logout")
		inside.Do("DELETE", "/api/session", "").Is(t, 200, "may still work")
		inside.Whoami().Is(t, 401, "not signed in")
	})

	t.Run("a sign-on leaves no login without a holder", func(t *testing.T) {
		v, who := g.Visitor(t, addr), provider.AddPerson("unwelcome")
		denyPost(t, who.Email, "console-link")
		v.Do("POST", "/api/session/finish", signOn(v, who)).Is(t, 403, "deny rule")
		Equal(t, len(g.TokensOf(t, who.Email, func(token v1.AccessToken) bool { return token.Spec.Login })), 0)
	})

	t.Run("a link keeps the login that it descends from", func(t *testing.T) {
		v, who := g.Visitor(t, addr), provider.AddPerson("circular")
		v = v.Holding(v.Do("POST", "/api/session/finish", signOn(v, who)))
		config := Decode[struct{ Kubeconfig string }](t, v.Do("POST", "/api/kubeconfig", "").Is(t, 201).Body).Kubeconfig
		v.SignedIn(ConsoleLink(t, Account{Kubeconfig: WriteFile(t, "kubeconfig", []byte(config))})).Whoami().Is(t, 201, who.Email)
		v.Whoami().Is(t, 401, "not signed in")
	})

	t.Run("a link signs its maker in, once, and no secret is kept", func(t *testing.T) {
		v, link := g.Visitor(t, addr), ConsoleLink(t, g.Admin())
		Contains(t, link, "https://"+addr+"/#link=")
		v.Follow(link[:len(link)-2]).Is(t, 401, "incomplete")
		v.Do("POST", "/api/session/link", "{").Is(t, 400, "JSON")
		v.Do("POST", "/api/session/link", strings.Repeat(" ", 65<<10)).Is(t, 413)
		admin := v.SignedIn(link)
		v.Follow(link).Is(t, 401, "has been used")
		event := g.EventOf(t, admin.Whoami().Is(t, 201, "system:admin"))
		Equal(t, []string{event.User.Username, event.Annotations["gatehouse.auth/console"], event.SourceIPs[0]},
			[]string{"system:admin", "true", "127.0.0.1"})
		_, code, _ := strings.Cut(link, "#link=")
		secret, _, _ := strings.Cut(code, ".")
		Lacks(t, g.Log()+g.AuditLog(t), secret, admin.Cookie, admin.Key)
		Contains(t, v.Follow(ConsoleLink(t, g.Admin())).Header.Get("Set-Cookie"), "; Path=/;", "; HttpOnly; Secure; SameSite=Strict")
	})

	t.Run("sessions on one connection stay apart, and die with their credentials", func(t *testing.T) {
		v, name := g.Visitor(t, addr), g.AddUser(t, Unique("holder"))
		cert, token := g.CertFor(t, name), g.TokenFor(t, name)
		admin, byCert, byToken := v.SignedIn(ConsoleLink(t, g.Admin())), v.SignedIn(ConsoleLink(t, cert)), v.SignedIn(ConsoleLink(t, token))
		admin.Whoami().Is(t, 201, "system:admin")
		byCert.Whoami().Is(t, 201, name, "certificate:")
		byCert.Do("GET", "/api/gatehouse/activity", "").Is(t, 403, name)
		late := ConsoleLink(t, token)
		OK(t, g.Admin().CLI(t, "cert", "revoke", cert.Kubeconfig))
		byCert.Whoami().Is(t, 401, "revoked")
		byToken.Whoami().Is(t, 201, name, "token:")
		OK(t, g.Admin().CLI(t, "token", "revoke", token.Token))
		byToken.Whoami().Is(t, 401, "revoked")
		v.Follow(late).Is(t, 401, "revoked")
	})

	t.Run("a token keeps its limits", func(t *testing.T) {
		v := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.TokenFor(t, g.AddUser(t, Unique("narrow")), "--scope", "user:info")))
		v.Whoami().Is(t, 201, "user:info")
		v.Do("POST", "/api/kubeconfig", "").Is(t, 403, "scopes")
		v.Do("GET", "/api/clusters/default/api/v1/namespaces", "").Is(t, 403, "scopes")
	})

	t.Run("an ID token's session ends no later than it does", func(t *testing.T) {
		holder := g.AccountWith(t, "oidc:a", &clientcmdapi.AuthInfo{Token: issuer.IDToken(t, Login{Subject: "a", Life: time.Hour})})
		v := g.Visitor(t, addr).SignedIn(ConsoleLink(t, holder))
		v.Whoami().Is(t, 201, "oidc:a", "id-token:")
		Equal(t, time.Until(Decode[struct{ ExpiresAt time.Time }](t, v.Do("GET", "/api/session", "").Is(t, 200).Body).ExpiresAt) <=
			time.Hour, true)
	})

	t.Run("the API and the console draw on one allowance", func(t *testing.T) {
		slow := g.TokenFor(t, g.AddUser(t, "slow"))
		v, direct := g.Visitor(t, addr).SignedIn(ConsoleLink(t, slow)), g.As(t, slow)
		for direct.Get("/gatehouse/apis").Code == 200 {
			continue
		}
		// An allowance of its own would last for more than these.
		answer := v.Whoami()
		for tries := 0; answer.Code == 201 && tries < 50; tries++ {
			answer = v.Whoami()
		}
		answer.Is(t, 429, "slow")
	})

	t.Run("who gets no link", func(t *testing.T) {
		admin, path := g.As(t, g.Admin()), "/gatehouse/console-link"
		admin.Send("POST", path, "", "Impersonate-User: "+g.AddUser(t, Unique("other"))).Is(t, 403, "--as")
		admin.Send("POST", path, "", "Origin: "+g.URL()).Is(t, 403, "web page")
		admin.Get(path).Is(t, 405)
		Equal(t, time.Until(Decode[struct{ ExpiresAt time.Time }](t, admin.Send("POST", path, "").Is(t, 201).Body).ExpiresAt) <=
			5*time.Minute, true)
		g.Anonymous(t).Send("POST", path, "").Is(t, 403)
		barred := g.NewAccount(t, "barred")
		denyPost(t, barred.Name, "console-link")
		Fails(t, barred.CLI(t, "console"), "no-console-link")
		eager := g.As(t, g.NewAccount(t, "eager"))
		for range 30 {
			eager.Send("POST", path, "").Is(t, 201)
		}
		Eventually(t, func() error { return eager.Send("POST", path, "").Expect(429, "too often") })
		Fails(t, StartGateway(t, "").Admin().CLI(t, "console"), "console.listen")
	})

	t.Run("a request needs the cookie, the key and the console's origin", func(t *testing.T) {
		stranger := g.Visitor(t, addr)
		v, other := stranger.SignedIn(ConsoleLink(t, g.Admin())), stranger.SignedIn(ConsoleLink(t, g.Admin()))
		for _, half := range [][2]string{{v.Cookie, "none"}, {"", v.Key}, {v.Cookie, other.Key}} {
			stranger.Cookie, stranger.Key = half[0], half[1]
			stranger.Whoami().Is(t, 401, "not signed in")
		}
		v.Send("POST", ConsoleWhoami, WhoamiBody, "Cookie: "+ConsoleCookie+"="+v.Cookie).Is(t, 403, "own pages")
		for _, header := range []string{"Origin: " + g.URL(), "Origin: null", "Sec-Fetch-Site: same-site", "Sec-Fetch-Site: cross-site"} {
			v.Do("POST", ConsoleWhoami, WhoamiBody, header).Is(t, 403, "own pages")
			v.Do("DELETE", "/api/session", "", header).Is(t, 403, "own pages")
		}
		v.Do("POST", ConsoleWhoami, WhoamiBody, "Cookie: "+ConsoleCookie+"="+other.Cookie+"x", "Origin: https://"+addr,
			"Impersonate-User: someone", "Authorization: Bearer x").Is(t, 201, "system:admin")
		v.Get("/", "Host: elsewhere.example").Is(t, 421, "https://"+addr)
		Equal(t, v.Get("/").Is(t, 200).Header.Get("Content-Security-Policy"),
			"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
				"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'")

		v.Do("DELETE", "/api/session", "").Is(t, 200)
		v.Whoami().Is(t, 401, "not signed in")
		other.Whoami().Is(t, 201)
	})

	t.Run("it passes on only what its pages need", func(t *testing.T) {
		v := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.Admin()))
		v.Do("GET", "/api/clusters/default/api/v1/namespaces", "").Is(t, 200, "kube-system")
		for _, path := range []string{
			"services/app/", "gatehouse/backup", "gatehouse/apis/gatehouse.auth/v1/fleetbindings", "api/v1/namespaces",
			"clusters/default/api/v1/secrets", "clusters/default/api/v1/namespaces/default/pods/p/proxy/",
			"clusters/default%2Fapi%2Fv1%2Fnamespaces%2Fn%2Fpods%2Fp%2Fproxy/api/v1/namespaces", "clusters/../api/v1/namespaces",
		} {
			v.Do("GET", "/api/"+path, "").Is(t, 404, "does not pass")
		}
		v.Do("POST", "/api/gatehouse/console-link", "").Is(t, 404, "does not pass")
		v.Do("GET", ConsoleOwn+"accesstokens?watch=true", "").Is(t, 400, "parameter")
		v.Get("/services/app/").Is(t, 404, "nothing at this path")
	})

	t.Run("the gateway's listener neither takes the cookie, nor passes it on, nor sets it", func(t *testing.T) {
		v, admin := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.Admin())), g.As(t, g.Admin())
		cookie := ConsoleCookie + "=" + v.Cookie
		g.Anonymous(t).Get(UsersPath, "Cookie: "+cookie, "Gatehouse-Console-Key: "+v.Key).Is(t, 403, "system:anonymous")
		Equal(t, admin.Get("/services/app/", "Cookie: a=1; "+cookie+"; b=2").Is(t, 200).Header["Set-Cookie"], []string{"own=1"})
		Equal(t, cookies.Load(), "a=1; b=2")
		Equal(t, admin.Raw("GET /services/app/", Upgrade("Cookie: "+cookie)...).Is(t, 101).Header["Set-Cookie"], []string{"own=1"})
		Equal(t, cookies.Load(), "")
		admin.Get("/services/app/", "Host: "+addr).Is(t, 421, "console.listen")
	})

	t.Run("a session outlasts a restart but not its issuer or its time", func(t *testing.T) {
		v := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.Admin()))
		orphan := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.AccountWith(t, "oidc:b",
			&clientcmdapi.AuthInfo{Token: issuer.IDToken(t, Login{Subject: "b"})})))
		orphan.Whoami().Is(t, 201)
		g.Reconfigure(t, fmt.Sprintf("console: {listen: %q, sessionTTL: 1s}", addr))
		Eventually(t, func() error { return v.Whoami().Expect(201) })
		orphan.Whoami().Is(t, 401, "has ended")
		brief := g.Visitor(t, addr).SignedIn(ConsoleLink(t, g.Admin()))
		Eventually(t, func() error { return brief.Whoami().Expect(401, "has ended") })
	})
}
