package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const (
	consoleCookie = "__Host-gatehouse-console"
	consoleOwn    = "/api" + ownPath
	consoleWhoami = "/api/gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews"
	whoamiBody    = `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`
)

// visitor makes the requests that the console's pages would.
type visitor struct {
	*caller
	// host is the console's in its URL, which need not be the address of this replica.
	host, cookie, key string
}

func (g *gateway) visitor(t testing.TB, addr string) visitor {
	c := g.anonymous(t)
	c.addr = addr
	return visitor{caller: c, host: addr, key: "none"}
}

func (v visitor) do(method, path, body string, headers ...string) reply {
	return v.send(method, path, body, append(headers, "Host: "+v.host, "Cookie: "+consoleCookie+"="+v.cookie, "Gatehouse-Console-Key: "+v.key)...)
}

func (v visitor) whoami() reply { return v.do("POST", consoleWhoami, whoamiBody) }

func (v visitor) follow(link string) reply {
	_, code, _ := strings.Cut(link, "#link=")
	return v.do("POST", "/api/session/link", fmt.Sprintf(`{"code":%q}`, code))
}

// signedIn returns the visitor with a session, on the same connection.
func (v visitor) signedIn(link string) visitor {
	v.t.Helper()
	return v.holding(v.follow(link))
}

func (v visitor) holding(answer reply) visitor {
	v.t.Helper()
	answer.is(v.t, 201)
	v.cookie, v.key = must(http.ParseSetCookie(answer.header.Get("Set-Cookie")))(v.t).Value, decode[struct{ Key string }](v.t, answer.body).Key
	return v
}

func consoleLink(t testing.TB, a account) string {
	t.Helper()
	return strings.TrimSpace(ok(t, a.cli(t, "console")))
}

func TestConsoleSessionsAndGuards(t *testing.T) {
	t.Parallel()
	addr := must(theLab.FreeAddr())(t)
	var cookies atomic.Value
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookies.Store(strings.Join(r.Header["Cookie"], "|"))
		w.Header()["Set-Cookie"] = []string{consoleCookie + "=planted; Secure; Path=/", "=" + strings.ToUpper(consoleCookie) + "=nameless", "own=1"}
		if r.Header.Get("Upgrade") != "" {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "websocket")
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
	}))
	defer app.Close()
	issuer, provider := startProvider(t), startSignOnProvider(t)
	g := startGateway(t, provider.config()+fmt.Sprintf("console: {listen: %q}\naudit: {path: audit.log}\nservices: [{name: app, url: %q}]\n"+
		"limits: {callers: [{users: [slow], requestsPerSecond: 1, burst: 100}]}", addr, app.URL)+
		"\nauthentication:\n  jwt:"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`), "--upstream-kubeconfig", enrolled)

	denyPost := func(t *testing.T, name, route string) {
		ok(t, g.admin().ownFile(t, fmt.Sprintf(`
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: %[3]s}
spec: {subjects: [{kind: User, name: %[1]q}], rules: [{nonResourceURLs: [/%[2]s], verbs: [post]}]}`, name, route, unique("no-"+route)), "create"))
	}
	// signOn goes through the provider, and returns the body that finishes.
	signOn := func(v visitor, who *person) string {
		started := decode[struct{ URL, State, CodeVerifier string }](v.t, v.do("POST", "/api/session/start", "").is(v.t, 200).body)
		code := provider.fillIn(v.t, started.URL, who.subject, everyonesPassword).Query().Get("code")
		return fmt.Sprintf(`{"state":%q,"code":%q,"codeVerifier":%q}`, started.State, code, started.CodeVerifier)
	}

	t.Run("a sign-on works once and its session ends even if its login cannot", func(t *testing.T) {
		v, who := g.visitor(t, addr), provider.addPerson("stuck")
		finish := signOn(v, who)
		answer := v.do("POST", "/api/session/finish", finish)
		lacks(t, answer.body, "gatehouse_")
		inside := v.holding(answer)
		inside.whoami().is(t, 201, who.email)
		v.do("POST", "/api/session/finish", finish).is(t, 401, "used")
		denyPost(t, who.email, "logout")
		inside.do("DELETE", "/api/session", "").is(t, 200, "may still work")
		inside.whoami().is(t, 401, "not signed in")
	})

	t.Run("a sign-on leaves no login without a holder", func(t *testing.T) {
		v, who := g.visitor(t, addr), provider.addPerson("unwelcome")
		denyPost(t, who.email, "console-link")
		v.do("POST", "/api/session/finish", signOn(v, who)).is(t, 403, "deny rule")
		equal(t, len(g.tokensOf(t, who.email, func(token v1.AccessToken) bool { return token.Spec.Login })), 0)
	})

	t.Run("a link keeps the login that it descends from", func(t *testing.T) {
		v, who := g.visitor(t, addr), provider.addPerson("circular")
		v = v.holding(v.do("POST", "/api/session/finish", signOn(v, who)))
		config := decode[struct{ Kubeconfig string }](t, v.do("POST", "/api/kubeconfig", "").is(t, 201).body).Kubeconfig
		v.signedIn(consoleLink(t, account{kubeconfig: writeFile(t, "kubeconfig", []byte(config))})).whoami().is(t, 201, who.email)
		v.whoami().is(t, 401, "not signed in")
	})

	t.Run("a link signs its maker in, once, and no secret is kept", func(t *testing.T) {
		v, link := g.visitor(t, addr), consoleLink(t, g.admin())
		contains(t, link, "https://"+addr+"/#link=")
		v.follow(link[:len(link)-2]).is(t, 401, "incomplete")
		v.do("POST", "/api/session/link", "{").is(t, 400, "JSON")
		v.do("POST", "/api/session/link", strings.Repeat(" ", 65<<10)).is(t, 413)
		admin := v.signedIn(link)
		v.follow(link).is(t, 401, "has been used")
		event := g.eventOf(t, admin.whoami().is(t, 201, "system:admin"))
		equal(t, []string{event.User.Username, event.Annotations["gatehouse.auth/console"], event.SourceIPs[0]}, []string{"system:admin", "true", "127.0.0.1"})
		_, code, _ := strings.Cut(link, "#link=")
		secret, _, _ := strings.Cut(code, ".")
		lacks(t, g.Log()+g.auditLog(t), secret, admin.cookie, admin.key)
		contains(t, v.follow(consoleLink(t, g.admin())).header.Get("Set-Cookie"), "; Path=/;", "; HttpOnly; Secure; SameSite=Strict")
	})

	t.Run("sessions on one connection stay apart, and die with their credentials", func(t *testing.T) {
		v, name := g.visitor(t, addr), g.addUser(t, unique("holder"))
		cert, token := g.certFor(t, name), g.tokenFor(t, name)
		admin, byCert, byToken := v.signedIn(consoleLink(t, g.admin())), v.signedIn(consoleLink(t, cert)), v.signedIn(consoleLink(t, token))
		admin.whoami().is(t, 201, "system:admin")
		byCert.whoami().is(t, 201, name, "certificate:")
		byCert.do("GET", "/api/gatehouse/activity", "").is(t, 403, name)
		late := consoleLink(t, token)
		ok(t, g.admin().cli(t, "cert", "revoke", cert.kubeconfig))
		byCert.whoami().is(t, 401, "revoked")
		byToken.whoami().is(t, 201, name, "token:")
		ok(t, g.admin().cli(t, "token", "revoke", token.token))
		byToken.whoami().is(t, 401, "revoked")
		v.follow(late).is(t, 401, "revoked")
	})

	t.Run("a token keeps its limits", func(t *testing.T) {
		v := g.visitor(t, addr).signedIn(consoleLink(t, g.tokenFor(t, g.addUser(t, unique("narrow")), "--scope", "user:info")))
		v.whoami().is(t, 201, "user:info")
		v.do("POST", "/api/kubeconfig", "").is(t, 403, "scopes")
		v.do("GET", "/api/clusters/default/api/v1/namespaces", "").is(t, 403, "scopes")
	})

	t.Run("an ID token's session ends no later than it does", func(t *testing.T) {
		holder := g.accountWith(t, "oidc:a", &clientcmdapi.AuthInfo{Token: issuer.idToken(t, login{subject: "a", life: time.Hour})})
		v := g.visitor(t, addr).signedIn(consoleLink(t, holder))
		v.whoami().is(t, 201, "oidc:a", "id-token:")
		equal(t, time.Until(decode[struct{ ExpiresAt time.Time }](t, v.do("GET", "/api/session", "").is(t, 200).body).ExpiresAt) <= time.Hour, true)
	})

	t.Run("the API and the console draw on one allowance", func(t *testing.T) {
		slow := g.tokenFor(t, g.addUser(t, "slow"))
		v, direct := g.visitor(t, addr).signedIn(consoleLink(t, slow)), g.as(t, slow)
		for direct.get("/gatehouse/apis").code == 200 {
			continue
		}
		// An allowance of its own would last for more than these.
		answer := v.whoami()
		for tries := 0; answer.code == 201 && tries < 50; tries++ {
			answer = v.whoami()
		}
		answer.is(t, 429, "slow")
	})

	t.Run("who gets no link", func(t *testing.T) {
		admin, path := g.as(t, g.admin()), "/gatehouse/console-link"
		admin.send("POST", path, "", "Impersonate-User: "+g.addUser(t, unique("other"))).is(t, 403, "--as")
		admin.send("POST", path, "", "Origin: "+g.URL()).is(t, 403, "web page")
		admin.get(path).is(t, 405)
		equal(t, time.Until(decode[struct{ ExpiresAt time.Time }](t, admin.send("POST", path, "").is(t, 201).body).ExpiresAt) <= 5*time.Minute, true)
		g.anonymous(t).send("POST", path, "").is(t, 403)
		barred := g.newAccount(t, "barred")
		denyPost(t, barred.name, "console-link")
		fails(t, barred.cli(t, "console"), "no-console-link")
		eager := g.as(t, g.newAccount(t, "eager"))
		for range 30 {
			eager.send("POST", path, "").is(t, 201)
		}
		eventually(t, func() error { return eager.send("POST", path, "").expect(429, "too often") })
		fails(t, theGateway.admin().cli(t, "console"), "console.listen")
	})

	t.Run("a request needs the cookie, the key and the console's origin", func(t *testing.T) {
		stranger := g.visitor(t, addr)
		v, other := stranger.signedIn(consoleLink(t, g.admin())), stranger.signedIn(consoleLink(t, g.admin()))
		for _, half := range [][2]string{{v.cookie, "none"}, {"", v.key}, {v.cookie, other.key}} {
			stranger.cookie, stranger.key = half[0], half[1]
			stranger.whoami().is(t, 401, "not signed in")
		}
		v.send("POST", consoleWhoami, whoamiBody, "Cookie: "+consoleCookie+"="+v.cookie).is(t, 403, "own pages")
		for _, header := range []string{"Origin: " + g.URL(), "Origin: null", "Sec-Fetch-Site: same-site", "Sec-Fetch-Site: cross-site"} {
			v.do("POST", consoleWhoami, whoamiBody, header).is(t, 403, "own pages")
			v.do("DELETE", "/api/session", "", header).is(t, 403, "own pages")
		}
		v.do("POST", consoleWhoami, whoamiBody, "Cookie: "+consoleCookie+"="+other.cookie+"x", "Origin: https://"+addr,
			"Impersonate-User: someone", "Authorization: Bearer x").is(t, 201, "system:admin")
		v.get("/", "Host: elsewhere.example").is(t, 421, "https://"+addr)
		equal(t, v.get("/").is(t, 200).header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'")

		v.do("DELETE", "/api/session", "").is(t, 200)
		v.whoami().is(t, 401, "not signed in")
		other.whoami().is(t, 201)
	})

	t.Run("it passes on only what its pages need", func(t *testing.T) {
		v := g.visitor(t, addr).signedIn(consoleLink(t, g.admin()))
		v.do("GET", "/api/clusters/default/api/v1/namespaces", "").is(t, 200, "kube-system")
		for _, path := range []string{
			"services/app/", "gatehouse/backup", "gatehouse/apis/gatehouse.auth/v1/users", "api/v1/namespaces",
			"clusters/default/api/v1/secrets", "clusters/default/api/v1/namespaces/default/pods/p/proxy/",
			"clusters/default%2Fapi%2Fv1%2Fnamespaces%2Fn%2Fpods%2Fp%2Fproxy/api/v1/namespaces", "clusters/../api/v1/namespaces",
		} {
			v.do("GET", "/api/"+path, "").is(t, 404, "does not pass")
		}
		v.do("POST", "/api/gatehouse/console-link", "").is(t, 404, "does not pass")
		v.do("GET", consoleOwn+"accesstokens?watch=true", "").is(t, 400, "parameter")
		v.get("/services/app/").is(t, 404, "nothing at this path")
	})

	t.Run("the gateway's listener neither takes the cookie, nor passes it on, nor sets it", func(t *testing.T) {
		v, admin := g.visitor(t, addr).signedIn(consoleLink(t, g.admin())), g.as(t, g.admin())
		cookie := consoleCookie + "=" + v.cookie
		g.anonymous(t).get(usersPath, "Cookie: "+cookie, "Gatehouse-Console-Key: "+v.key).is(t, 403, "system:anonymous")
		equal(t, admin.get("/services/app/", "Cookie: a=1; "+cookie+"; b=2").is(t, 200).header["Set-Cookie"], []string{"own=1"})
		equal(t, cookies.Load(), "a=1; b=2")
		equal(t, admin.raw("GET /services/app/", upgrade("Cookie: "+cookie)...).is(t, 101).header["Set-Cookie"], []string{"own=1"})
		equal(t, cookies.Load(), "")
		admin.get("/services/app/", "Host: "+addr).is(t, 421, "console.listen")
	})

	t.Run("a session outlasts a restart but not its issuer or its time", func(t *testing.T) {
		v := g.visitor(t, addr).signedIn(consoleLink(t, g.admin()))
		orphan := g.visitor(t, addr).signedIn(consoleLink(t, g.accountWith(t, "oidc:b", &clientcmdapi.AuthInfo{Token: issuer.idToken(t, login{subject: "b"})})))
		orphan.whoami().is(t, 201)
		g.reconfigure(t, fmt.Sprintf("console: {listen: %q, sessionTTL: 1s}", addr))
		eventually(t, func() error { return v.whoami().expect(201) })
		orphan.whoami().is(t, 401, "has ended")
		brief := g.visitor(t, addr).signedIn(consoleLink(t, g.admin()))
		eventually(t, func() error { return brief.whoami().expect(401, "has ended") })
	})
}

func TestTheConsoleOnSeveralReplicas(t *testing.T) {
	t.Parallel()
	const host = "console.example.com"
	prefix := "/" + unique("consoles")
	var replicas []*replica
	var visitors []visitor
	for range 2 {
		addr := must(theLab.FreeAddr())(t)
		replicas = append(replicas, startReplica(t, replicas, onEtcd(theEtcd.Addr, prefix, "")+
			fmt.Sprintf("\nconsole: {listen: %q, externalURL: 'https://%s/'}", addr, strings.ToUpper(host))))
		v := replicas[0].visitor(t, addr)
		v.host = host
		// The certificate must name the console's host.
		v.client.Transport.(*http.Transport).TLSClientConfig.ServerName = host
		visitors = append(visitors, v)
	}
	admin := replicas[0].admin()

	link, codes := consoleLink(t, admin), make([]int, 8)
	var racing sync.WaitGroup
	for i := range codes {
		racing.Go(func() { codes[i] = visitors[i%2].follow(link).code })
	}
	racing.Wait()
	equal(t, slices.Sorted(slices.Values(codes)), []int{201, 401, 401, 401, 401, 401, 401, 401})

	far, near := visitors[1].signedIn(consoleLink(t, admin)), visitors[0]
	near.cookie, near.key = far.cookie, far.key
	stored := fmt.Sprint(dump(t, etcdClient(t), prefix))
	contains(t, stored, "console-sessions/")
	lacks(t, stored, far.cookie, far.key)

	for i, refusals := range []int{3, 4} {
		for range refusals {
			replicas[i].anonymous(t).get(usersPath).is(t, 403)
		}
	}
	eventually(t, func() error {
		report := decode[struct {
			Allowed, Refused []int
			Replicas         int
		}](t, near.do("GET", "/api/gatehouse/activity", "").is(t, 200).body)
		refused := 0
		for _, count := range report.Refused {
			refused += count
		}
		if refused != 7 || report.Replicas != 2 || slices.Max(report.Allowed) == 0 {
			return fmt.Errorf("%d replicas have refused %d, and allowed up to %d in a minute", report.Replicas, refused, slices.Max(report.Allowed))
		}
		return nil
	})

	near.do("DELETE", "/api/session", "").is(t, 200)
	far.whoami().is(t, 401, "not signed in")
}

func TestTheConsoleNeverSharesTheGatewaysOrigin(t *testing.T) {
	t.Parallel()
	for config, fault := range map[string]string{
		"console: {listen: '127.0.0.1:8443'}":                                                               "console.listen: is the gateway's own address",
		"console: {listen: '8444'}":                                                                         "console.listen",
		"console: {externalURL: 'https://c.example'}":                                                       "without console.listen",
		"console: {listen: ':1', sessionTTL: soon}":                                                         "console.sessionTTL",
		"console: {listen: ':1', externalURL: 'http://c.example'}":                                          "https://HOST",
		"{externalURL: 'https://g.example', console: {listen: ':1', externalURL: 'https://G.example:443'}}": "an address of the gateway itself",
		"{externalURL: 'https://g.example', console: {listen: ':1', externalURL: 'https://c.example'}, " +
			"clusters: [{kubeconfig: k, hosts: [c.example]}]}": "an address of the gateway itself",
	} {
		fails(t, theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: []string{"config", "check", writeFile(t, "gatehouse.yaml", []byte(config))}}), fault)
	}
}
