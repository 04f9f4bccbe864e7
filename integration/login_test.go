package integration

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// plugin is the arguments of the account's exec plugin.
func (a account) plugin(t testing.TB) []string {
	t.Helper()
	for _, user := range must(clientcmd.LoadFromFile(a.kubeconfig))(t).AuthInfos {
		if user.Exec != nil && slices.Contains(user.Exec.Args, "--cache") {
			return user.Exec.Args
		}
	}
	t.Fatal("the kubeconfig has no login")
	return nil
}

func (a account) cacheFile(t testing.TB) string { return a.plugin(t)[3] }

// currentToken is what kubectl would present.
func (a account) currentToken(t testing.TB) string {
	t.Helper()
	return decode[struct{ Status struct{ Token string } }](t, ok(t, a.cli(t, a.plugin(t)...))).Status.Token
}

// makeRenewalDue spares a test the wait for that.
func (a account) makeRenewalDue(t testing.TB) {
	t.Helper()
	cache := decode[map[string]any](t, readFile(t, a.cacheFile(t)))
	cache["renewAt"] = time.Now().Add(-time.Minute)
	check(t, os.WriteFile(a.cacheFile(t), must(json.Marshal(cache))(t), 0o600))
}

func (g *gateway) tokensOf(t testing.TB, user string, wanted func(v1.AccessToken) bool) []v1.AccessToken {
	t.Helper()
	all := decode[v1.AccessTokenList](t, g.as(t, g.admin()).get(tokensPath+"?fieldSelector=spec.user="+url.QueryEscape(user)).is(t, 200).body).Items
	return slices.DeleteFunc(all, func(token v1.AccessToken) bool { return !wanted(token) })
}

func isShortLived(token v1.AccessToken) bool { return token.Status.Login != "" }

func (g *gateway) byCA() []string { return []string{g.URL(), "--ca-file", g.Data("pki/ca.crt")} }

// signOnRig is a gateway with a provider, and a namespace with a pod that the provider's group dev may edit.
type signOnRig struct {
	*gateway
	provider               *signOnProvider
	dev, namespace, prefix string
}

func newSignOnRig(t *testing.T) signOnRig {
	r := signOnRig{provider: startSignOnProvider(t), dev: unique("dev"), namespace: newNamespace(t), prefix: "/" + unique("login")}
	addPod(t, r.namespace, "echo first; exec sleep 100")
	bind(t, r.namespace, "edit", group("sso:"+r.dev))
	return r
}

func TestPeopleLogIn(t *testing.T) {
	t.Parallel()
	r := newSignOnRig(t)
	r.gateway = startGateway(t, "audit: {path: audit.log}\n"+onEtcd(theEtcd.Addr, r.prefix, "")+r.provider.config(), "--upstream-kubeconfig", enrolled)
	for name, test := range map[string]func(*testing.T){
		"from nothing to kubectl, and out again":         r.fromNothingToKubectl,
		"many processes cause one renewal":               r.oneRenewal,
		"the kubeconfig's other entries stay":            r.otherEntriesStay,
		"the gateway is never trusted blindly":           r.neverBlindly,
		"the device flow where there is no browser":      r.deviceFlow,
		"the browser where the provider refuses that":    r.noDeviceFlowAtTheProvider,
		"a merge that fails leaves no login":             r.failedMergeLeavesNoLogin,
		"a name is not taken over":                       r.namesStay,
		"a state works once, for its own client":         r.stateWorksOnce,
		"streams and credentials end with the login":     r.endWithTheLogin,
		"an SSH key takes a fresh sign-on, and logs in":  r.sshKeys,
		"without a refresh token the login is cut short": r.noRefreshToken,
	} {
		t.Run(name, test)
	}
	t.Run("no secret is kept in clear text", func(t *testing.T) {
		all := r.Log() + r.auditLog(t) + fmt.Sprint(dump(t, etcdClient(t), r.prefix))
		r.provider.change(func() { lacks(t, all, append(r.provider.refreshTokens, clientSecret, "eyJhbGci")...) })
		equal(t, regexp.MustCompile(`gatehouse_[\w-]{43}`).FindString(all), "")
	})
}

func (r signOnRig) event(t testing.TB, parts ...string) map[string]string {
	t.Helper()
	event := findEvent(t, func() string { return r.auditLog(t) }, parts...)
	event.Annotations["user"] = event.User.Username
	return event.Annotations
}

func (r signOnRig) fromNothingToKubectl(t *testing.T) {
	who := r.provider.addPerson("alice", r.dev)
	a := r.provider.logIn(t, r.gateway, who)
	eventually(t, func() error { return a.kubectl(t, "-n", r.namespace, "get", "pods").Err() })
	equal(t, whoami(t, a).Groups, []string{"sso:" + r.dev, "system:authenticated"})
	contains(t, ok(t, a.own(t, "get", "tokens")), "login in the browser")
	token := a.currentToken(t)
	lacks(t, readFile(t, a.kubeconfig), "gatehouse_")
	for file, mode := range map[string]fs.FileMode{a.kubeconfig: 0o600, a.cacheFile(t): 0o600, filepath.Dir(a.cacheFile(t)): 0o700} {
		equal(t, must(os.Stat(file))(t).Mode().Perm(), mode)
	}
	record := r.record(t, token)
	equal(t, record.Spec.TTL.Round(time.Minute), 10*time.Minute)
	signedOn := r.event(t, loginapi.FinishPath, who.subject)
	equal(t, []string{signedOn["user"], signedOn["gatehouse.auth/issuer"]}, []string{who.email, r.provider.url})
	contains(t, signedOn["gatehouse.auth/issued"], record.Name, record.Status.Login)

	// A second login needs neither URL nor CA, and leaves the first one's streams open until the logout.
	open := liveStreams{}
	open.follow("watch", r.withToken(t, token).stream(configMaps(r.namespace)+"?watch=1").Body)
	before, cache := readFile(t, a.kubeconfig), a.cacheFile(t)
	ok(t, r.provider.logInWith(t, a, who))
	equal(t, readFile(t, a.kubeconfig), before)
	second := a.currentToken(t)
	open.allOpen(t)
	contains(t, says(t, a.cli(t, "logout")), who.email, "logged out")
	open.allEnd(t)
	r.withToken(t, token).get("/api").is(t, 401)
	r.withToken(t, second).get("/api").is(t, 401)
	equal(t, r.event(t, loginapi.EndPath, record.Status.Login)["user"], who.email)
	_, err := os.Stat(cache)
	equal(t, os.IsNotExist(err), true)
	fails(t, a.kubectl(t, "get", "pods"), "not logged in", "gatehouse login "+r.URL())
	contains(t, says(t, a.cli(t, "logout")), "nothing to end")
	fails(t, r.admin().cli(t, "logout"), "no such login")
}

func (r signOnRig) oneRenewal(t *testing.T) {
	who := r.provider.addPerson("busy")
	a := r.provider.logIn(t, r.gateway, who)
	first := a.currentToken(t)
	a.makeRenewalDue(t)
	results := make([]lab.Result, 8)
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() { results[i] = a.kubectl(t, "auth", "whoami") })
	}
	running.Wait()
	for _, result := range results {
		contains(t, ok(t, result), who.email)
	}
	equal(t, len(r.tokensOf(t, who.email, isShortLived)), 2)
	second := a.currentToken(t)
	equal(t, second == first, false)
	equal(t, r.event(t, loginapi.RenewPath, nameOf(second))["user"], who.email)

	// Revoking any of its tokens ends the login.
	ok(t, r.admin().cli(t, "token", "revoke", first))
	r.withToken(t, second).get("/api").is(t, 401)
	a.makeRenewalDue(t)
	fails(t, a.kubectl(t, "auth", "whoami"), "the login has ended")
}

func (r signOnRig) otherEntriesStay(t *testing.T) {
	const own = `# Mine.
apiVersion: v1
kind: Config
current-context: default
clusters:
- name: default
  cluster: {server: "https://127.0.0.1:1", x-note: kept} # k3s
contexts:
- name: default
  context: {cluster: default, user: default}
users:
- name: default
  user: {token: other}
`
	who, file := r.provider.addPerson("tidy"), writeFile(t, "real", []byte(own))
	a := account{kubeconfig: file + ".link"}
	check(t, os.Symlink(file, a.kubeconfig))
	mine := "default@" + r.Addr
	contains(t, says(t, r.provider.logInWith(t, a, who, r.byCA()...)), "still default", "use-context "+mine)
	contains(t, readFile(t, file), strings.Split(strings.TrimSpace(own), "\n")...)
	equal(t, must(os.Readlink(a.kubeconfig))(t), file)
	contains(t, ok(t, a.kubectl(t, "--context", mine, "auth", "whoami")), who.email)

	// What the user makes of the contexts stays too.
	ok(t, a.kubectl(t, "config", "rename-context", mine, "work"))
	ok(t, a.kubectl(t, "config", "set-context", "work", "--namespace", "shop"))
	ok(t, r.provider.logInWith(t, a, who, r.URL()))
	config := must(clientcmd.LoadFromFile(file))(t)
	equal(t, []any{len(config.Contexts), config.Contexts["work"].Namespace, config.CurrentContext}, []any{3, "shop", "default"})
	ok(t, a.cli(t, "logout"))

	broken := account{kubeconfig: writeFile(t, "broken", []byte("clusters: {"))}
	fails(t, broken.cli(t, append([]string{"login"}, r.byCA()...)...), broken.kubeconfig)
	equal(t, readFile(t, broken.kubeconfig), "clusters: {")
}

func (r signOnRig) neverBlindly(t *testing.T) {
	who, a := r.provider.addPerson("wary"), newLaptop(t)
	fingerprint := strings.TrimSpace(ok(t, r.admin().cli(t, "fingerprint")))
	fails(t, a.cli(t, "login", r.URL()), "cannot be verified", "--fingerprint")
	fails(t, a.cli(t, "login", r.URL(), "--ca-file", r.provider.caFile), "certificate")
	fails(t, a.cli(t, "login", "http://"+r.Addr, "--fingerprint", fingerprint), "https")
	fails(t, a.cli(t, "login", r.URL(), "--fingerprint", "sha256:abc"), "64 hex digits")
	wrong := a.cli(t, "login", r.URL(), "--fingerprint", strings.TrimSpace(ok(t, theGateway.admin().cli(t, "fingerprint"))))
	fails(t, wrong, "no certificate of that fingerprint")
	lacks(t, wrong.Stderr, fingerprint[7:])

	// Another server that names the gateway's CA as its own is asked for nothing more.
	ca := readFile(t, r.Data("pki/ca.crt"))
	other := startHTTPS(t, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Gatehouse-Api", "v1"); r.URL.Path != "/gatehouse"+loginapi.InfoPath {
			t.Errorf("an unverified server got %s", r.URL.Path)
		}
		json.NewEncoder(w).Encode(loginapi.Info{CA: ca})
	})
	fails(t, a.cli(t, "login", other, "--fingerprint", fingerprint), "does not verify")
	_, err := os.Stat(a.kubeconfig)
	equal(t, os.IsNotExist(err), true)

	// A CA that the kubeconfig has does not give way to the system's roots.
	pinned := writeFile(t, "pinned", must(lab.Kubeconfig(other, []byte(ca), &clientcmdapi.AuthInfo{}))(t))
	fails(t, theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: []string{"login", other}, Env: []string{"KUBECONFIG=" + pinned, "SSL_CERT_FILE=" + r.provider.caFile}}), "cannot be verified")

	// Whichever certificate is pinned, the kubeconfig gets the CA, which outlasts the served one.
	block, _ := pem.Decode([]byte(readFile(t, r.Data("pki/serving.crt"))))
	for _, pin := range []string{fingerprint, strings.ToUpper(pki.Fingerprint(must(x509.ParseCertificate(block.Bytes))(t)))} {
		a := newLaptop(t)
		ok(t, r.provider.logInWith(t, a, who, r.Addr, "--fingerprint", pin))
		equal(t, string(a.config(t, "").CAData), ca)
		equal(t, whoami(t, a).Username, who.email)
	}
}

func (r signOnRig) deviceFlow(t *testing.T) {
	who, a := r.provider.addPerson("remote", r.dev), newLaptop(t)
	begin := func() (*lab.Process, string) {
		login := must(theLab.StartCommand(lab.Command{Name: "gatehouse", Args: append([]string{"login"}, r.byCA()...), Env: []string{"KUBECONFIG=" + a.kubeconfig, "SSH_CONNECTION=yes"}}))(t)
		t.Cleanup(login.Kill)
		eventually(t, func() error { return containing(login.Log(), "confirm the code") })
		return login, regexp.MustCompile(`https://\S+`).FindString(login.Log())
	}
	denied, page := begin()
	r.provider.fillIn(t, page, who.subject, "wrong")
	contains(t, fmt.Sprint(denied.Wait()), "exit code 1", "access_denied")

	c := r.anonymous(t)
	started := decode[loginapi.Started](t, postLogin(c, loginapi.DeviceStartPath, loginapi.Start{}).is(t, 200).body)
	poll := loginapi.Finish{State: started.State}
	postLogin(c, loginapi.DevicePollPath, poll).is(t, 200, loginapi.AuthorizationPending)
	postLogin(c, loginapi.FinishPath, poll).is(t, 401, "not this gateway's")
	r.provider.fillIn(t, started.URL, who.subject, everyonesPassword)
	postLogin(c, loginapi.DevicePollPath, poll).is(t, 200, who.email)
	postLogin(c, loginapi.DevicePollPath, poll).is(t, 401, "has been used")

	login, page := begin()
	r.provider.fillIn(t, page, who.subject, everyonesPassword)
	check(t, login.Wait())
	equal(t, whoami(t, a).Groups, []string{"sso:" + r.dev, "system:authenticated"})
}

func (r signOnRig) namesStay(t *testing.T) {
	p, c, admin := r.provider, r.anonymous(t), r.admin()
	finish := func(who *person) reply { return postLogin(c, loginapi.FinishPath, p.authorize(t, r.gateway, who)) }
	who := p.addPerson("local", "team")
	local := r.tokenFor(t, r.addUser(t, who.email, "assigned"))
	fails(t, p.logInWith(t, newLaptop(t), who, r.byCA()...), "another user's", who.subject, "gatehouse user link")

	// Linking takes the right to issue, and the provider's groups are not the client's to write.
	editor := r.newAccount(t, "editor")
	r.allowOwn(t, editor, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [patch]}`)
	fails(t, editor.cli(t, "user", "link", who.email, "--subject", who.subject), `"issue"`)
	ok(t, admin.cli(t, "user", "link", who.email, "--subject", who.subject))
	fails(t, admin.cli(t, "user", "link", editor.name, "--subject", who.subject), "an identity has one user")
	r.as(t, local).get("/api").is(t, 401, "until they have signed in")
	login := r.withToken(t, p.signOn(t, r.gateway, who).Token)
	r.as(t, editor).send("PATCH", usersPath+"/"+who.email, `{"status":{"groups":["root"]}}`, asMerge).is(t, 200)
	equal(t, r.as(t, local).whoami("").Groups, []string{"assigned", "sso:team", "system:authenticated"})

	// An identity keeps its user under a new email, and the old one's next holder gets nothing.
	name, next := who.email, p.addPerson("next")
	p.change(func() { who.email, next.email = "new-"+name, name })
	equal(t, p.signOn(t, r.gateway, who).User, name)
	finish(next).is(t, 403, "another user's")
	ok(t, admin.cli(t, "user", "disable", name))
	finish(who).is(t, 403, "disabled")
	ok(t, admin.cli(t, "user", "enable", name))

	// The logins of a former identity do not come back with the next one's.
	login.get("/api").is(t, 200)
	ok(t, admin.cli(t, "user", "link", name, "--subject", next.subject))
	finish(next).is(t, 200)
	login.get("/api").is(t, 401, "identity was changed")
	ok(t, admin.cli(t, "user", "unlink", name))
	equal(t, r.as(t, local).whoami("").Groups, []string{"assigned", "system:authenticated"})

	p.change(func() { next.unverified = true })
	finish(next).is(t, 401, "email is verified")
	p.change(func() { next.unverified = false })
	for _, email := range []string{"system:admin", "gatehouse:grant:1"} {
		p.change(func() { next.email = email })
		finish(next).is(t, 401, "reserved")
	}
}

func (r signOnRig) stateWorksOnce(t *testing.T) {
	p, c, who := r.provider, r.anonymous(t), r.provider.addPerson("once")
	good, another := p.authorize(t, r.gateway, who), p.authorize(t, r.gateway, who)
	stored := func() int { return len(dump(t, etcdClient(t), r.prefix+"/spent")) }
	before := stored()
	for why, finish := range map[string]loginapi.Finish{
		"codeVerifier is not":   {State: good.State, Code: good.Code, CodeVerifier: another.CodeVerifier},
		"not this gateway's":    {State: "A" + good.State, Code: good.Code, CodeVerifier: good.CodeVerifier},
		"the provider " + p.url: {State: good.State, Code: "guess", CodeVerifier: good.CodeVerifier},
	} {
		postLogin(c, loginapi.FinishPath, finish).is(t, 401, why)
	}
	equal(t, stored(), before)
	issued := decode[loginapi.Issued](t, postLogin(c, loginapi.FinishPath, good).is(t, 200).body)
	equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(time.Hour), 12*time.Hour)
	replay := postLogin(c, loginapi.FinishPath, good).is(t, 401, "has been used")
	equal(t, r.eventOf(t, replay).ResponseStatus.Code, 401)
	lacks(t, r.auditLog(t)+r.Log(), good.State, good.Code, good.CodeVerifier)

	challenge := strings.Repeat("A", 43)
	for _, address := range []string{"", "https://example.com/callback", "http://127.0.0.1.example.com/", "http://127.0.0.1@example.com/", "http://localhost/?to=x", "/callback"} {
		postLogin(c, loginapi.StartPath, loginapi.Start{RedirectURI: address, CodeChallenge: challenge}).is(t, 400, "redirectURI")
	}
	postLogin(c, loginapi.StartPath, loginapi.Start{RedirectURI: "http://localhost:1/"}).is(t, 400, "codeChallenge")
	c.send("POST", "/gatehouse"+loginapi.RenewPath, "{}", "Content-Type: text/plain").is(t, 415)
	c.send("POST", "/gatehouse"+loginapi.RenewPath, "{").is(t, 400, "JSON")
	c.get("/gatehouse"+loginapi.RenewPath).is(t, 405)
	postLogin(theGateway.anonymous(t), loginapi.StartPath, loginapi.Start{}).is(t, 404, "no login.provider")

	// The command passes over another sign-on's state, and shows the provider's refusal as text.
	page, result := newLaptop(t).beginLogin(t, r.byCA()...)
	asked := must(url.Parse(page))(t).Query()
	equal(t, asked.Get("code_challenge_method"), "S256")
	back := func(state string) reply {
		query := url.Values{"state": {state}, "error": {"access_denied"}, "error_description": {"<b>\x1b[2J"}}
		return read(p.client.Do(must(http.NewRequestWithContext(t.Context(), "GET", asked.Get("redirect_uri")+"?"+query.Encode(), nil))(t)))
	}
	equal(t, back(good.State).code, 400)
	contains(t, back(asked.Get("state")).body, "&lt;b&gt;")
	fails(t, result(), "access_denied", `\x1b[2J`)
}

func (r signOnRig) endWithTheLogin(t *testing.T) {
	who, c := r.provider.addPerson("shell", r.dev), r.anonymous(t)
	issued, bystander := r.provider.signOn(t, r.gateway, who), r.withToken(t, r.provider.signOn(t, r.gateway, who).Token)
	login, given := r.withToken(t, issued.Token).awaitRight(r.namespace), r.as(t, r.tokenFor(t, who.email))
	made := r.withToken(t, login.send("POST", tokensPath, `{"spec":{"ttl":"720h"}}`).token(t))
	equal(t, r.record(t, made.token).Status.ExpiresAt.UTC(), issued.LoginExpiresAt)
	open, spared := openStreams(login, r.namespace), liveStreams{}
	open.follow("a token's watch", made.stream(configMaps(r.namespace)+"?watch=1").Body)
	spared.follow("another login's watch", bystander.stream(configMaps(r.namespace)+"?watch=1").Body)

	// The secret and the tokens do not stand in for each other, and neither fills the store.
	r.withToken(t, issued.LoginSecret).get("/api").is(t, 401, "only renews")
	postLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.Token}).is(t, 401)
	postLogin(c, loginapi.EndPath, loginapi.Login{Secret: made.token}).is(t, 400, "no login")
	login.send("POST", tokensPath, `{"spec":{"login":true}}`).is(t, 422, "gatehouse login")
	for range 9 {
		postLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).is(t, 200)
	}
	postLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).is(t, 429, "already has 10")

	made.send("POST", "/gatehouse/logout", "").is(t, 400, "not a login's")
	open.allOpen(t)
	contains(t, r.eventOf(t, login.send("POST", "/gatehouse/logout", "").is(t, 200)).Annotations["gatehouse.auth/revoked"], nameOf(issued.LoginSecret))
	open.allEnd(t)
	made.get("/api").is(t, 401)
	postLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).is(t, 401, "has ended")
	given.get("/api").is(t, 200)
	spared.allOpen(t)

	key := "sealed/refresh-tokens/" + bystander.whoami("").UID
	equal(t, dump(t, etcdClient(t), r.prefix)[key] == "", false)
	ok(t, r.admin().cli(t, "user", "delete", who.email))
	spared.allEnd(t)
	equal(t, dump(t, etcdClient(t), r.prefix)[key], "")
}

func (r signOnRig) sshKeys(t *testing.T) {
	who, key := r.provider.addPerson("keys", r.dev), newKey(t)
	r.provider.change(func() { who.session = time.Hour })
	a := r.provider.logIn(t, r.gateway, who)
	fails(t, a.cli(t, "sshkey", "add", key.public()), "gatehouse login --fresh")
	ok(t, r.provider.logInWith(t, a, who, "--fresh"))
	fails(t, a.issue(t, "", "token", "create", "-o", "kubeconfig").cli(t, "sshkey", "add", key.public()), "single sign-on")
	name := strings.TrimSpace(ok(t, a.cli(t, "sshkey", "add", key.public())))
	ok(t, a.cli(t, "logout"))

	withKey := func(args ...string) account {
		a := newLaptop(t)
		equal(t, ok(t, a.cli(t, slices.Concat([]string{"login", "--ssh", "--key", string(key)}, r.byCA(), args)...)), "")
		return a
	}
	// Its renewals do not need the key, and keep its limits.
	limited, whole := withKey("--scope", "user:info", "--cluster", "default", "--ttl", "2h"), withKey()
	limited.makeRenewalDue(t)
	equal(t, whoami(t, limited).Groups, []string{"sso:" + r.dev, "system:authenticated"})
	c := r.withToken(t, limited.currentToken(t))
	c.get(configMaps(r.namespace)).is(t, 403, "scopes")
	ok(t, limited.cli(t, "logout"))
	c.get("/api").is(t, 401)
	logins := r.tokensOf(t, who.email, func(token v1.AccessToken) bool { return token.Spec.Login })
	equal(t, []any{len(logins), logins[0].Spec.TTL.Round(time.Hour)}, []any{1, 12 * time.Hour})

	fails(t, whole.cli(t, "sshkey", "add", newKey(t).public()), "an SSH login cannot add")
	open := liveStreams{}
	open.follow("watch", r.withToken(t, whole.currentToken(t)).awaitRight(r.namespace).stream(configMaps(r.namespace)+"?watch=1").Body)
	ok(t, r.admin().cli(t, "sshkey", "delete", name))
	open.allEnd(t)
	whole.makeRenewalDue(t)
	fails(t, whole.kubectl(t, "auth", "whoami"), "no token from")
}

func (r signOnRig) noRefreshToken(t *testing.T) {
	who := r.provider.addPerson("brief")
	r.provider.change(func() { who.forgetful = true })
	issued := r.provider.signOn(t, r.gateway, who)
	equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(5*time.Minute), 15*time.Minute)
	contains(t, r.Log(), "gave no refresh token")
}

func TestAnIssuersIDTokenIsNoWayToALinkedUsersName(t *testing.T) {
	t.Parallel()
	p, issuer := startSignOnProvider(t), startProvider(t)
	g := startGateway(t, p.config()+"authentication:\n  jwt:"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: ""}}`))
	// The configuration's empty prefix says that a name means the same person at both.
	who := p.addPerson("taken")
	namesake := g.accountWith(t, who.email, &clientcmdapi.AuthInfo{Token: issuer.idToken(t, login{subject: who.email})})
	g.as(t, namesake).get("/gatehouse/apis").is(t, 200)
	p.signOn(t, g, who)
	g.as(t, namesake).get("/gatehouse/apis").is(t, 401, "belongs to another identity")

	// Strangers reach the provider only at a bounded rate, and a login is renewed all the same.
	c, issued := g.anonymous(t), p.signOn(t, g, who)
	eventually(t, func() (err error) {
		for range 100 {
			if err = c.send("POST", "/gatehouse"+loginapi.DeviceStartPath, "{}").expect(429, "too many sign-ons"); err == nil {
				break
			}
		}
		return err
	})
	c.send("POST", "/gatehouse"+loginapi.RenewPath, fmt.Sprintf(`{"loginSecret":%q}`, issued.LoginSecret)).is(t, 200)
}
