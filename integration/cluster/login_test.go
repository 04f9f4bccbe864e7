package cluster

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
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func isShortLived(token v1.AccessToken) bool { return token.Status.Login != "" }

// signOnRig is a gateway with a provider, and a namespace with a pod that the provider's group dev may edit.
type signOnRig struct {
	*Gateway
	provider               *SignOnProvider
	dev, namespace, prefix string
}

func newSignOnRig(t *testing.T) signOnRig { return signOnRigWith(t, StartSignOnProvider(t)) }

func signOnRigWith(t *testing.T, provider *SignOnProvider) signOnRig {
	r := signOnRig{provider: provider, dev: Unique("dev"), namespace: NewNamespace(t), prefix: "/" + Unique("login")}
	AddPod(t, r.namespace, "echo first; exec sleep 100")
	Bind(t, r.namespace, "edit", Group("sso:"+r.dev))
	return r
}

func TestPeopleLogIn(t *testing.T) {
	t.Parallel()
	r := newSignOnRig(t)
	r.Gateway = StartGateway(t, "audit: {path: audit.log}\n"+OnEtcd(t, SharedEtcd(t).Addr, r.prefix, "")+r.provider.Config(),
		"--upstream-kubeconfig", Enrolled(t))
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
	t.Run("no secret is kept in clear text", r.noSecretInClearText)
}

// These are the tests in which the provider has a part.
func TestPeopleLogInAtASecondProvider(t *testing.T) {
	t.Parallel()
	r := signOnRigWith(t, StartSecondProvider(t))
	store := "audit: {path: audit.log}\n" + OnEtcd(t, SharedEtcd(t).Addr, r.prefix, "") + "\n"
	g := StartReplica(t, nil, store+r.provider.Config(), "--upstream-kubeconfig", Enrolled(t))
	r.Gateway = g.Gateway
	t.Run("from nothing to kubectl, and out again", r.fromNothingToKubectl)
	t.Run("the device flow where there is no browser", r.deviceFlow)
	t.Run("a name is not taken over", r.namesStay)
	t.Run("a state works once, for its own client", r.stateWorksOnce)
	t.Run("an SSH key takes a fresh sign-on, and logs in", r.sshKeys)
	t.Run("without a refresh token the login is cut short", r.noRefreshToken)

	g.Reload(t, "OPS\n"+store+r.provider.Config("confirmWithin: 2s"))
	confirming := confirmRig{r, r.Gateway}
	t.Run("rotation survives logins", confirming.rotation)
	t.Run("a refusal ends every credential", confirming.refusal)
	t.Run("no secret is kept in clear text", r.noSecretInClearText)
}

func (r signOnRig) noSecretInClearText(t *testing.T) {
	all := r.Log() + r.AuditLog(t) + fmt.Sprint(Dump(t, EtcdClient(t), r.prefix))
	r.provider.Change(func() {
		Equal(t, len(r.provider.RefreshTokens) > 0, true)
		Lacks(t, all, append(r.provider.RefreshTokens, ClientSecret, "eyJhbGci")...)
	})
	Equal(t, regexp.MustCompile(`gatehouse_[\w-]{43}`).FindString(all), "")
}

func (r signOnRig) event(t testing.TB, parts ...string) map[string]string {
	t.Helper()
	event := FindEvent(t, func() string { return r.AuditLog(t) }, parts...)
	event.Annotations["user"] = event.User.Username
	return event.Annotations
}

func (r signOnRig) fromNothingToKubectl(t *testing.T) {
	who := r.provider.AddPerson("alice", r.dev)
	a := r.provider.LogIn(t, r.Gateway, who)
	Eventually(t, func() error { return a.Kubectl(t, "-n", r.namespace, "get", "pods").Err() })
	Equal(t, whoami(t, a).Groups, []string{"sso:" + r.dev, "system:authenticated"})
	Contains(t, OK(t, a.Own(t, "get", "tokens")), "login in the browser")
	token := a.CurrentToken(t)
	Lacks(t, ReadFile(t, a.Kubeconfig), "gatehouse_")
	for file, mode := range map[string]fs.FileMode{a.Kubeconfig: 0o600, a.CacheFile(t): 0o600, filepath.Dir(a.CacheFile(t)): 0o700} {
		Equal(t, Must(os.Stat(file))(t).Mode().Perm(), mode)
	}
	record := r.Record(t, token)
	Equal(t, record.Spec.TTL.Round(time.Minute), 10*time.Minute)
	signedOn := r.event(t, loginapi.FinishPath, who.Subject)
	Equal(t, []string{signedOn["user"], signedOn["gatehouse.auth/issuer"]}, []string{who.Email, r.provider.URL})
	Contains(t, signedOn["gatehouse.auth/issued"], record.Name, record.Status.Login)

	// A second login needs neither URL nor CA, and leaves the first one's streams open until the logout.
	open := LiveStreams{}
	open.Follow("watch", r.WithToken(t, token).Stream(ConfigMaps(r.namespace)+"?watch=1").Body)
	before, cache := ReadFile(t, a.Kubeconfig), a.CacheFile(t)
	Contains(t, Says(t, r.provider.LogInWith(t, a, who)), who.Email, "Your groups: sso:"+r.dev+".")
	Equal(t, ReadFile(t, a.Kubeconfig), before)
	second := a.CurrentToken(t)
	open.AllOpen(t)
	Contains(t, Says(t, a.CLI(t, "logout")), who.Email, "logged out")
	open.AllEnd(t)
	r.WithToken(t, token).Get("/api").Is(t, 401)
	r.WithToken(t, second).Get("/api").Is(t, 401)
	Equal(t, r.event(t, loginapi.EndPath, record.Status.Login)["user"], who.Email)
	_, err := os.Stat(cache)
	Equal(t, os.IsNotExist(err), true)
	Fails(t, a.Kubectl(t, "get", "pods"), "not logged in", "gatehouse login "+r.URL())
	Contains(t, Says(t, a.CLI(t, "logout")), "nothing to end")
	Fails(t, r.Admin().CLI(t, "logout"), "no such login")
}

func (r signOnRig) oneRenewal(t *testing.T) {
	who := r.provider.AddPerson("busy")
	a := r.provider.LogIn(t, r.Gateway, who)
	first := a.CurrentToken(t)
	a.MakeRenewalDue(t)
	results := make([]lab.Result, 8)
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() { results[i] = a.Kubectl(t, "auth", "whoami") })
	}
	running.Wait()
	for _, result := range results {
		Contains(t, OK(t, result), who.Email)
	}
	Equal(t, len(r.TokensOf(t, who.Email, isShortLived)), 2)
	second := a.CurrentToken(t)
	Equal(t, second == first, false)
	Equal(t, r.event(t, loginapi.RenewPath, NameOf(second))["user"], who.Email)

	// Revoking any of its tokens ends the login.
	OK(t, r.Admin().CLI(t, "token", "revoke", first))
	r.WithToken(t, second).Get("/api").Is(t, 401)
	a.MakeRenewalDue(t)
	Fails(t, a.Kubectl(t, "auth", "whoami"), "the login has ended")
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
	who, file := r.provider.AddPerson("tidy"), WriteFile(t, "real", []byte(own))
	a := Account{Kubeconfig: file + ".link"}
	Check(t, os.Symlink(file, a.Kubeconfig))
	mine := "default@" + r.Addr
	Contains(t, Says(t, r.provider.LogInWith(t, a, who, r.ByCA()...)), "still default", "use-context "+mine)
	Contains(t, ReadFile(t, file), strings.Split(strings.TrimSpace(own), "\n")...)
	Equal(t, Must(os.Readlink(a.Kubeconfig))(t), file)
	Contains(t, OK(t, a.Kubectl(t, "--context", mine, "auth", "whoami")), who.Email)

	// What the user makes of the contexts stays too.
	OK(t, a.Kubectl(t, "config", "rename-context", mine, "work"))
	OK(t, a.Kubectl(t, "config", "set-context", "work", "--namespace", "shop"))
	OK(t, r.provider.LogInWith(t, a, who, r.URL()))
	config := Must(clientcmd.LoadFromFile(file))(t)
	Equal(t, []any{len(config.Contexts), config.Contexts["work"].Namespace, config.CurrentContext}, []any{3, "shop", "default"})
	OK(t, a.CLI(t, "logout"))

	broken := Account{Kubeconfig: WriteFile(t, "broken", []byte("clusters: {"))}
	Fails(t, broken.CLI(t, append([]string{"login"}, r.ByCA()...)...), broken.Kubeconfig)
	Equal(t, ReadFile(t, broken.Kubeconfig), "clusters: {")
}

func (r signOnRig) neverBlindly(t *testing.T) {
	who, a := r.provider.AddPerson("wary"), NewLaptop(t)
	fingerprint := strings.TrimSpace(OK(t, r.Admin().CLI(t, "fingerprint")))
	Fails(t, a.CLI(t, "login", r.URL()), "cannot be verified", "--fingerprint")
	Fails(t, a.CLI(t, "login", r.URL(), "--ca-file", r.provider.CAFile), "certificate")
	Fails(t, a.CLI(t, "login", "http://"+r.Addr, "--fingerprint", fingerprint), "https")
	Fails(t, a.CLI(t, "login", r.URL(), "--fingerprint", "sha256:abc"), "64 hex digits")
	wrong := a.CLI(t, "login", r.URL(), "--fingerprint", strings.TrimSpace(OK(t, SharedGateway(t).Admin().CLI(t, "fingerprint"))))
	Fails(t, wrong, "no certificate of that fingerprint")
	Lacks(t, wrong.Stderr, fingerprint[7:])

	// Another server that names the gateway's CA as its own is asked for nothing more.
	ca := ReadFile(t, r.Data("pki/ca.crt"))
	other := startHTTPS(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Gatehouse-Api", "v1")
		if r.URL.Path != "/gatehouse"+loginapi.InfoPath {
			t.Errorf("an unverified server got %s", r.URL.Path)
		}
		json.NewEncoder(w).Encode(loginapi.Info{CA: ca})
	})
	Fails(t, a.CLI(t, "login", other, "--fingerprint", fingerprint), "does not verify")
	_, err := os.Stat(a.Kubeconfig)
	Equal(t, os.IsNotExist(err), true)

	// A CA that the kubeconfig has does not give way to the system's roots.
	pinned := WriteFile(t, "pinned", Must(lab.Kubeconfig(other, []byte(ca), &clientcmdapi.AuthInfo{}))(t))
	Fails(t, Lab(t).Run(t.Context(), lab.Command{
		Name: "gatehouse", Args: []string{"login", other}, Env: []string{"KUBECONFIG=" + pinned, "SSL_CERT_FILE=" + r.provider.CAFile},
	}), "cannot be verified")

	// Whichever certificate is pinned, the kubeconfig gets the CA, which outlasts the served one.
	block, _ := pem.Decode([]byte(ReadFile(t, r.Data("pki/serving.crt"))))
	for _, pin := range []string{fingerprint, strings.ToUpper(pki.Fingerprint(Must(x509.ParseCertificate(block.Bytes))(t)))} {
		a := NewLaptop(t)
		OK(t, r.provider.LogInWith(t, a, who, r.Addr, "--fingerprint", pin))
		Equal(t, string(a.Config(t, "").CAData), ca)
		Equal(t, whoami(t, a).Username, who.Email)
	}
}

func (r signOnRig) deviceFlow(t *testing.T) {
	who, a := r.provider.AddPerson("remote", r.dev), NewLaptop(t)
	begin := func() (*lab.Process, string) {
		login := Must(Lab(t).StartCommand(lab.Command{
			Name: "gatehouse", Args: append([]string{"login"}, r.ByCA()...),
			Env: []string{"KUBECONFIG=" + a.Kubeconfig, "SSH_CONNECTION=yes"},
		}))(t)
		t.Cleanup(login.Kill)
		Eventually(t, func() error { return Containing(login.Log(), "confirm the code") })
		return login, regexp.MustCompile(`https://\S+`).FindString(login.Log())
	}
	denied, page := begin()
	r.provider.FillIn(t, page, who.Subject, "wrong")
	Contains(t, fmt.Sprint(denied.Wait()), "exit code 1", "access_denied")

	c := r.Anonymous(t)
	started := Decode[loginapi.Started](t, PostLogin(c, loginapi.DeviceStartPath, loginapi.Start{}).Is(t, 200).Body)
	poll := loginapi.Finish{State: started.State}
	PostLogin(c, loginapi.DevicePollPath, poll).Is(t, 200, loginapi.AuthorizationPending)
	PostLogin(c, loginapi.FinishPath, poll).Is(t, 401, "not this gateway's")
	r.provider.FillIn(t, started.URL, who.Subject, EveryonesPassword)
	PostLogin(c, loginapi.DevicePollPath, poll).Is(t, 200, who.Email)
	PostLogin(c, loginapi.DevicePollPath, poll).Is(t, 401, "has been used")

	login, page := begin()
	r.provider.FillIn(t, page, who.Subject, EveryonesPassword)
	Check(t, login.Wait())
	Equal(t, whoami(t, a).Groups, []string{"sso:" + r.dev, "system:authenticated"})
}

func (r signOnRig) namesStay(t *testing.T) {
	p, c, admin := r.provider, r.Anonymous(t), r.Admin()
	finish := func(who *Person) Reply { return PostLogin(c, loginapi.FinishPath, p.Authorize(t, r.Gateway, who)) }
	who := p.AddPerson("local", "team")
	local := r.TokenFor(t, r.AddUser(t, who.Email, "assigned"))
	Fails(t, p.LogInWith(t, NewLaptop(t), who, r.ByCA()...), "another user's", who.Subject, "gatehouse user link")

	// Linking takes the right to issue, and the provider's groups are not the client's to write.
	editor := r.NewAccount(t, "editor")
	r.AllowOwn(t, editor, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [patch]}`)
	Fails(t, editor.CLI(t, "user", "link", who.Email, "--subject", who.Subject), `"issue"`)
	OK(t, admin.CLI(t, "user", "link", who.Email, "--subject", who.Subject))
	Fails(t, admin.CLI(t, "user", "link", editor.Name, "--subject", who.Subject), "an identity has one user")
	r.As(t, local).Get("/api").Is(t, 401, "until they have signed in")
	login := r.WithToken(t, p.SignOn(t, r.Gateway, who).Token)
	r.As(t, editor).Send("PATCH", UsersPath+"/"+who.Email, `{"status":{"groups":["root"]}}`, AsMerge).Is(t, 200)
	Equal(t, r.As(t, local).Whoami("").Groups, []string{"assigned", "sso:team", "system:authenticated"})

	// An identity keeps its user under a new email, and the old one's next holder gets nothing.
	name, next := who.Email, p.AddPerson("next")
	p.Change(func() { who.Email, next.Email = "new-"+name, name })
	Equal(t, p.SignOn(t, r.Gateway, who).User, name)
	finish(next).Is(t, 403, "another user's")
	OK(t, admin.CLI(t, "user", "disable", name))
	finish(who).Is(t, 403, "disabled")
	OK(t, admin.CLI(t, "user", "enable", name))

	// The logins of a former identity do not come back with the next one's.
	login.Get("/api").Is(t, 200)
	OK(t, admin.CLI(t, "user", "link", name, "--subject", next.Subject))
	finish(next).Is(t, 200)
	login.Get("/api").Is(t, 401, "identity was changed")
	OK(t, admin.CLI(t, "user", "unlink", name))
	Equal(t, r.As(t, local).Whoami("").Groups, []string{"assigned", "system:authenticated"})

	p.Change(func() { next.Unverified = true })
	finish(next).Is(t, 401, "email is verified")
	p.Change(func() { next.Unverified = false })
	for _, email := range []string{"system:admin", "gatehouse:grant:1"} {
		p.Change(func() { next.Email = email })
		finish(next).Is(t, 401, "reserved")
	}
}

func (r signOnRig) stateWorksOnce(t *testing.T) {
	p, c, who := r.provider, r.Anonymous(t), r.provider.AddPerson("once")
	good, another := p.Authorize(t, r.Gateway, who), p.Authorize(t, r.Gateway, who)
	stored := func() int { return len(Dump(t, EtcdClient(t), r.prefix+"/spent")) }
	before := stored()
	for why, finish := range map[string]loginapi.Finish{
		"codeVerifier is not":   {State: good.State, Code: good.Code, CodeVerifier: another.CodeVerifier},
		"not this gateway's":    {State: "A" + good.State, Code: good.Code, CodeVerifier: good.CodeVerifier},
		"the provider " + p.URL: {State: good.State, Code: "guess", CodeVerifier: good.CodeVerifier},
	} {
		PostLogin(c, loginapi.FinishPath, finish).Is(t, 401, why)
	}
	Equal(t, stored(), before)
	issued := Decode[loginapi.Issued](t, PostLogin(c, loginapi.FinishPath, good).Is(t, 200).Body)
	Equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(time.Hour), 12*time.Hour)
	replay := PostLogin(c, loginapi.FinishPath, good).Is(t, 401, "has been used")
	Equal(t, r.EventOf(t, replay).ResponseStatus.Code, 401)
	Lacks(t, r.AuditLog(t)+r.Log(), good.State, good.Code, good.CodeVerifier)

	challenge := strings.Repeat("A", 43)
	for _, address := range []string{
		"", "https://example.com/callback", "http://127.0.0.1.example.com/",
		"http://127.0.0.1@example.com/", "http://localhost/?to=x", "/callback",
	} {
		PostLogin(c, loginapi.StartPath, loginapi.Start{RedirectURI: address, CodeChallenge: challenge}).Is(t, 400, "redirectURI")
	}
	PostLogin(c, loginapi.StartPath, loginapi.Start{RedirectURI: "http://localhost:1/"}).Is(t, 400, "codeChallenge")
	c.Send("POST", "/gatehouse"+loginapi.RenewPath, "{}", "Content-Type: text/plain").Is(t, 415)
	c.Send("POST", "/gatehouse"+loginapi.RenewPath, "{").Is(t, 400, "JSON")
	c.Get("/gatehouse"+loginapi.RenewPath).Is(t, 405, "POST")
	PostLogin(SharedGateway(t).Anonymous(t), loginapi.StartPath, loginapi.Start{}).Is(t, 404, "no login.provider")

	// The command passes over another sign-on's state, and shows the provider's refusal as text.
	page, result := NewLaptop(t).BeginLogin(t, r.ByCA()...)
	asked := Must(url.Parse(page))(t).Query()
	Equal(t, asked.Get("code_challenge_method"), "S256")
	back := func(state string) Reply {
		query := url.Values{"state": {state}, "error": {"access_denied"}, "error_description": {"<b>\x1b[2J"}}
		return ReadReply(p.Client.Do(Must(http.NewRequestWithContext(t.Context(),
			"GET", asked.Get("redirect_uri")+"?"+query.Encode(), nil))(t)))
	}
	Equal(t, back(good.State).Code, 400)
	Contains(t, back(asked.Get("state")).Body, "&lt;b&gt;")
	Fails(t, result(), "access_denied", `\x1b[2J`)
}

func (r signOnRig) endWithTheLogin(t *testing.T) {
	who, c := r.provider.AddPerson("shell", r.dev), r.Anonymous(t)
	issued, bystander := r.provider.SignOn(t, r.Gateway, who), r.WithToken(t, r.provider.SignOn(t, r.Gateway, who).Token)
	login, given := r.WithToken(t, issued.Token).AwaitRight(r.namespace), r.As(t, r.TokenFor(t, who.Email))
	made := r.WithToken(t, login.Send("POST", TokensPath, `{"spec":{"ttl":"720h"}}`).Token(t))
	Equal(t, r.Record(t, made.Token).Status.ExpiresAt.UTC(), issued.LoginExpiresAt)
	open, spared := OpenStreams(login, r.namespace), LiveStreams{}
	open.Follow("a token's watch", made.Stream(ConfigMaps(r.namespace)+"?watch=1").Body)
	spared.Follow("another login's watch", bystander.Stream(ConfigMaps(r.namespace)+"?watch=1").Body)

	// The secret and the tokens do not stand in for each other, and neither fills the store.
	r.WithToken(t, issued.LoginSecret).Get("/api").Is(t, 401, "only renews")
	PostLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.Token}).Is(t, 401)
	PostLogin(c, loginapi.EndPath, loginapi.Login{Secret: made.Token}).Is(t, 400, "no login")
	login.Send("POST", TokensPath, `{"spec":{"login":true}}`).Is(t, 422, "gatehouse login")
	for range 9 {
		PostLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).Is(t, 200)
	}
	PostLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).Is(t, 429, "already has 10")

	made.Send("POST", "/gatehouse/logout", "").Is(t, 400, "not a login's")
	open.AllOpen(t)
	Contains(t, r.EventOf(t, login.Send("POST", "/gatehouse/logout", "").Is(t, 200)).Annotations["gatehouse.auth/revoked"],
		NameOf(issued.LoginSecret))
	open.AllEnd(t)
	made.Get("/api").Is(t, 401)
	PostLogin(c, loginapi.RenewPath, loginapi.Login{Secret: issued.LoginSecret}).Is(t, 401, "has ended")
	given.Get("/api").Is(t, 200)
	spared.AllOpen(t)

	key := "sealed/refresh-tokens/" + bystander.Whoami("").UID
	Equal(t, Dump(t, EtcdClient(t), r.prefix)[key] == "", false)
	OK(t, r.Admin().CLI(t, "user", "delete", who.Email))
	spared.AllEnd(t)
	Equal(t, Dump(t, EtcdClient(t), r.prefix)[key], "")
}

func (r signOnRig) sshKeys(t *testing.T) {
	who, key := r.provider.AddPerson("keys", r.dev), NewKey(t)
	r.provider.Change(func() { who.Session = time.Hour })
	a := r.provider.LogIn(t, r.Gateway, who)
	Fails(t, a.CLI(t, "sshkey", "add", key.Public()), "gatehouse login --fresh")
	OK(t, r.provider.LogInWith(t, a, who, "--fresh"))
	Fails(t, a.Issue(t, "", "token", "create", "-o", "kubeconfig").CLI(t, "sshkey", "add", key.Public()), "single sign-on")
	name := strings.TrimSpace(OK(t, a.CLI(t, "sshkey", "add", key.Public())))
	OK(t, a.CLI(t, "logout"))

	withKey := func(args ...string) Account {
		a := NewLaptop(t)
		Equal(t, OK(t, a.CLI(t, slices.Concat([]string{"login", "--ssh", "--key", string(key)}, r.ByCA(), args)...)), "")
		return a
	}
	// Its renewals do not need the key, and keep its limits.
	limited, whole := withKey("--scope", "user:info", "--cluster", "default", "--ttl", "2h"), withKey()
	limited.MakeRenewalDue(t)
	Equal(t, whoami(t, limited).Groups, []string{"sso:" + r.dev, "system:authenticated"})
	c := r.WithToken(t, limited.CurrentToken(t))
	c.Get(ConfigMaps(r.namespace)).Is(t, 403, "scopes")
	OK(t, limited.CLI(t, "logout"))
	c.Get("/api").Is(t, 401)
	logins := r.TokensOf(t, who.Email, func(token v1.AccessToken) bool { return token.Spec.Login })
	Equal(t, []any{len(logins), logins[0].Spec.TTL.Round(time.Hour)}, []any{1, 12 * time.Hour})

	Fails(t, whole.CLI(t, "sshkey", "add", NewKey(t).Public()), "an SSH login cannot add")
	open := LiveStreams{}
	open.Follow("watch", r.WithToken(t, whole.CurrentToken(t)).AwaitRight(r.namespace).Stream(ConfigMaps(r.namespace)+"?watch=1").Body)
	OK(t, r.Admin().CLI(t, "sshkey", "delete", name))
	open.AllEnd(t)
	whole.MakeRenewalDue(t)
	Fails(t, whole.Kubectl(t, "auth", "whoami"), "no token from")
}

func (r signOnRig) noRefreshToken(t *testing.T) {
	who := r.provider.AddPerson("brief")
	r.provider.Change(func() { who.Forgetful = true })
	issued := r.provider.SignOn(t, r.Gateway, who)
	Equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(5*time.Minute), 15*time.Minute)
	Contains(t, r.Log(), "gave no refresh token")
}
