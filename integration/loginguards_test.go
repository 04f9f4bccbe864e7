package integration

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestWhatASignOnAndAConfirmationRefuse(t *testing.T) {
	t.Parallel()
	const bound = 2 * time.Second
	p, issuer := startSignOnProvider(t), startProvider(t)
	taken := must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	redirect := "http://" + must(theLab.FreeAddr())(t) + "/callback"
	g := startGateway(t, fmt.Sprintf(`
login:
  confirmWithin: %s
  provider:
    issuer: %q
    caFile: %[3]q
    clientID: gatehouse
    clientSecretFile: %q
    redirectURIs: ["http://%s/callback", %q]
    deviceFlow: {enabled: false}
    claimValidationRules: [{expression: "claims.email.endsWith('@example.com')", message: staff only}]
  workloads: [{name: job, issuer: %q, caFile: %[3]q, user: robot@example.com, claims: {sub: job}}]
`, bound, p.url, p.caFile, p.secretFile, taken.Addr(), redirect, issuer.url))
	finish := func(who *person) reply { return postLogin(g.anonymous(t), loginapi.FinishPath, p.authorize(t, g, who)) }

	t.Run("a sign-on", func(t *testing.T) {
		for why, change := range map[string]func(*person){
			"staff only":              func(who *person) { who.email += ".evil.example" },
			"of another sign-on":      func(who *person) { who.nonce = "an earlier one" },
			"reserved for a workload": func(who *person) { who.email = "robot@example.com" },
		} {
			who := p.addPerson("refused")
			p.change(func() { change(who) })
			finish(who).is(t, 401, why)
			g.as(t, g.admin()).get(usersPath+"/"+who.email).is(t, 404)
		}
	})

	t.Run("a workload under a person's name", func(t *testing.T) {
		ok(t, g.admin().cli(t, "user", "link", g.addUser(t, "robot@example.com"), "--subject", "someone"))
		postLogin(g.anonymous(t), loginapi.ExchangePath, loginapi.Exchange{IDToken: issuer.idToken(t, login{subject: "job", audience: g.URL()})}).is(t, 403, "a person's")
	})

	t.Run("the first request past the bound", func(t *testing.T) {
		callers, other := map[string]*caller{}, p.addPerson("other")
		for why, change := range map[string]func(*person){
			"invalid_grant":   func(who *person) { who.locked = true },
			"staff only":      func(who *person) { who.email += ".evil.example" },
			"another subject": func(who *person) { who.answersAs = other.subject },
		} {
			who := p.addPerson("silent")
			callers[why] = g.withToken(t, p.signOn(t, g, who).Token)
			p.change(func() { change(who) })
		}
		stranded := g.withToken(t, p.signOn(t, g, p.addPerson("stranded")).Token)
		time.Sleep(bound)
		for why, c := range callers {
			c.get("/gatehouse/apis").is(t, 401, why)
		}
		p.down.Store(true)
		defer p.down.Store(false)
		stranded.get("/gatehouse/apis").is(t, 503, "could not be confirmed")
	})

	t.Run("the device flow, for which the browser stands in at a registered address", func(t *testing.T) {
		fails(t, newLaptop(t).cli(t, append([]string{"login", "--device"}, g.byCA()...)...), "device flow is turned off")
		equal(t, must(url.Parse(headlessLogin(t, g, "Sign in with your browser")))(t).Query().Get("redirect_uri"), redirect)
	})
}

// headlessLogin begins one where there is no browser, and returns the page that it names.
func headlessLogin(t *testing.T, g *gateway, says string) string {
	t.Helper()
	login := must(theLab.StartCommand(lab.Command{
		Name: "gatehouse", Args: append([]string{"login"}, g.byCA()...), Env: []string{"KUBECONFIG=" + newLaptop(t).kubeconfig, "SSH_CONNECTION=yes"},
	}))(t)
	defer login.Kill()
	eventually(t, func() error { return containing(login.Log(), says, "https://") })
	_, page, _ := strings.Cut(login.Log(), "https://")
	return "https://" + strings.Fields(page)[0]
}

func (r signOnRig) noDeviceFlowAtTheProvider(t *testing.T) {
	r.provider.noDevices.Store(true)
	defer r.provider.noDevices.Store(false)
	contains(t, headlessLogin(t, r.gateway, "Sign in with your browser"), "code_challenge")
	contains(t, r.Log(), "refuses this client the device flow")
}

func (r signOnRig) failedMergeLeavesNoLogin(t *testing.T) {
	who := r.provider.addPerson("thwarted")
	a := r.provider.logIn(t, r.gateway, who)
	first := a.currentToken(t)
	// kubectl reads a second document, and the merge does not take one.
	check(t, os.WriteFile(a.kubeconfig, []byte(readFile(t, a.kubeconfig)+"---\n{}\n"), 0o600))
	fails(t, r.provider.logInWith(t, a, who), "is left as it was")
	equal(t, len(r.tokensOf(t, who.email, func(token v1.AccessToken) bool { return token.Spec.Login })), 1)
	equal(t, a.currentToken(t), first)
	r.withToken(t, first).get("/api").is(t, 200)
}

func TestAUsersOldestLoginGivesWay(t *testing.T) {
	t.Parallel()
	p := startSignOnProvider(t)
	g, who := startGateway(t, p.config()), p.addPerson("restless")
	oldest := g.withToken(t, p.signOn(t, g, who).Token)
	time.Sleep(time.Second) // Stored times have whole seconds.
	for range 49 {
		p.signOn(t, g, who)
	}
	oldest.get("/gatehouse/apis").is(t, 200)
	p.signOn(t, g, who)
	oldest.get("/gatehouse/apis").is(t, 401)
	equal(t, len(g.tokensOf(t, who.email, func(token v1.AccessToken) bool { return token.Spec.Login })), 50)
}

func TestAReloadRefusesOnlyNewCAsThatComeWithAPrefix(t *testing.T) {
	t.Parallel()
	bare := startSignOnProvider(t).config()
	prefixed := strings.Replace(bare, "prefix: ''", "prefix: 'sso:'", 1)
	cluster := "clusters: [{name: a, kubeconfig: " + startMock(t).kubeconfig + "}]\n"
	withCAs := strings.Replace(cluster, "}", ", clientCAFiles: ["+theCluster.CAFile+"]}", 1)
	g := startReplica(t, nil, bare+cluster)

	g.rewrite(t, "OPS\n"+prefixed+withCAs, "restart to apply both")
	g.rewrite(t, "OPS\n"+bare+withCAs, reloaded)
	g.rewrite(t, "OPS\n"+prefixed+withCAs, `take a restart" keys=login`)
	// What counts is the configuration in force, and not that of the start.
	g.rewrite(t, "OPS\n"+bare+cluster, reloaded)
	g.rewrite(t, "OPS\n"+prefixed+withCAs, "restart to apply both")
}
