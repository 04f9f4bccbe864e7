package cluster

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// consoleRig is a gateway whose console a browser reaches through a link that can be cut.
type consoleRig struct {
	*Gateway
	b               *Browser
	link            *Relay
	namespace, team string
}

func startConsoleRig(t *testing.T) consoleRig {
	addr := Must(Lab(t).FreeAddr())(t)
	r := consoleRig{link: NewRelay(t, addr).Open(), namespace: NewNamespace(t), team: Unique("team")}
	r.Gateway = StartGateway(t, WithHistory+ConsoleForPasskeys(addr, r.link.Addr)+"audit: {path: audit.log}\n"+
		"authorization: {adminGroups: [platform], auditorGroups: [auditors]}\nrecording: {rules: [{namespaces: ["+r.namespace+"]}]}\n",
		"--upstream-kubeconfig", Enrolled(t))
	Bind(t, r.namespace, "edit", Group(r.team))
	AddPod(t, r.namespace, "true")
	r.b = StartBrowser(t)
	return r
}

func (r consoleRig) goTo(page string) { r.b.Eval(`(page) => { location.hash = '#/' + page; }`, page) }

func (r consoleRig) seesBeside(control, text string) {
	r.b.T.Helper()
	r.b.Await(`(name, text) => document.querySelector('[name=' + name + ']').closest('.field').innerText.includes(text)`, control, text)
}

func TestTheConsoleTellsAUserTheTruth(t *testing.T) {
	t.Parallel()
	r := startConsoleRig(t)
	b, alice, other := r.b, r.NewAccount(t, "alice", r.team), NewNamespace(t)
	admin := r.As(t, r.Admin())
	r.As(t, alice).AwaitRight(r.namespace)
	b.SignIn(alice)

	t.Log("A form takes any length, puts each fault beside its field, and warns of a namespace that does not exist.")
	b.Press("Requests")
	b.Press("Request access")
	r.seesBeside("reason", "Up to 256 characters")
	b.Await(`(name) => [...document.querySelector('dialog [name=namespace]').list.options].some((o) => o.value === name)`, r.namespace)
	b.Enter("namespace", "paymnets", "role", "view", "reason", strings.Repeat("é", 257), "duration", "soon")
	b.Press("Send the request")
	r.seesBeside("duration", "Write a number and a unit")
	b.Enter("duration", "2 minutes")
	b.Press("Send the request")
	r.seesBeside("reason", "use at most 256 characters")
	b.Inspect("request-fault")
	b.Enter("reason", "a fault")
	b.Press("Send the request")
	b.Sees(`has no namespace "paymnets"`)
	b.Press("Withdraw the request")
	b.Sees("Revoked")

	t.Log("Closing a dialog does not take back what it has sent, and says so.")
	b.Press("Request access")
	b.Enter("namespace", other, "role", "view", "reason", "a slow one", "duration", "2m")
	b.Eval(`() => {
		const real = fetch;
		const gate = new Promise((open) => { window.letThrough = () => { window.fetch = real; open(); }; });
		window.fetch = (...args) => gate.then(() => real(...args));
	}`)
	b.Press("Send the request")
	b.Sees("Closing this does not cancel it")
	b.Eval(`() => [...document.querySelectorAll('dialog button')].find((c) => c.innerText === 'Close').click()`)
	b.Sees("That was already sent")
	b.Eval(`() => letThrough()`)
	b.Sees("a slow one", "2 min;")

	t.Log("My access follows a grant, and its end during a network cut.")
	b.Press("My access")
	b.Sees("You hold none", "Your rules in "+r.namespace)
	grants := Decode[v1.GrantList](t, admin.Get(GrantsPath).Body).Items
	grant := grants[map[bool]int{true: 0, false: 1}[grants[0].Spec.Namespace == other]]
	DecideGrant(admin, grant, "approve").Is(t, 201)
	const rights = `document.querySelector('main .stack > .card:last-child').innerText`
	b.Await(`(name) => `+rights+`.split(/\s+/).includes(name)`, other)
	r.link.Cut()
	b.Await(`() => ` + rights + `.includes('cannot be reached') && !` + rights + `.includes('Your rules')`)
	DecideGrant(admin, grant, "revoke").Is(t, 201)
	r.link.Open()
	b.Await(`(name) => `+rights+`.includes('Your rules') && !`+rights+`.split(/\s+/).includes(name)`, other)

	t.Log("Two presses of Download make one token.")
	for range 2 {
		b.Press("Download a kubeconfig")
		b.Downloaded("gatehouse.kubeconfig")
	}
	Equal(t, len(r.TokensOf(t, alice.Name, func(v1.AccessToken) bool { return true })), 2)

	t.Log("A misspelt scope is warned of, and the token in use is marked.")
	b.Press("My tokens")
	b.Press("New token")
	b.Enter("scopes", "role:veiw:paymnets", "ttl", "90 s")
	r.seesBeside("scopes", "you see no namespace paymnets")
	b.Press("Create the token")
	b.Sees("Copy the token now", `there is no ClusterRole "veiw"`, "This session")
	admin.Send("DELETE", TokensPath+"/"+NameOf(b.Eval(`() => document.querySelector('.secret').innerText`)), "").Is(t, 200)
	b.SeesNo("Copy the token now")

	t.Log("A new token's secret outlasts a change of rights, and a passkey rule offers nothing that RBAC refuses.")
	b.Press("New token")
	b.Press("Create the token")
	b.Sees("Copy the token now")
	r.Deny(t, alice.Name, `rules: [{apiGroups: [gatehouse.auth], resources: [denyrules], verbs: [list]}], unless: {passkeyWithin: 5m}`)
	r.AllowOwn(t, alice, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}`)
	b.Sees("Your new token", "Copy the token now")
	b.Press("Close")
	b.Await(`() => document.querySelector('nav [aria-label=Users]') && !document.querySelector('nav [aria-label=Rules]')`)
	b.Press("Revoke the token " + NameOf(alice.Token)[:12])
	b.Sees("Revoking it signs you out")
	b.Press("Cancel")

	r.followsARecording(t, alice)

	t.Log("A tab says what another has done, and a scoped session is offered nothing that it would be refused.")
	b.Eval(`(link) => { window.other = open(link); }`, ConsoleLink(t, r.Scoped(t, alice.Name, "role:view:"+r.namespace)))
	const pressInOther = `(label) => [...other.document.querySelectorAll('button')]
		.filter((c) => c.innerText === label).map((c) => c.click()).length > 0`
	b.Await(pressInOther, "Sign in")
	b.Sees("You have signed in in another tab")
	r.goTo("access")
	b.Sees("may not make tokens")
	b.SeesNo("My tokens")
	b.Await(pressInOther, "Sign out")
	b.Sees("Sign in to Gatehouse", "You have signed out in another tab")
}

func (r consoleRig) followsARecording(t *testing.T, alice Account) {
	t.Log("A recording shows its command, and follows its session to the end.")
	shell := Lab(t).Cmd(t.Context(), lab.Command{
		Name: "kubectl",
		Args: []string{"--kubeconfig", alice.Kubeconfig, "-n", r.namespace, "exec", "-i", "p", "--", "sed", "s/^/orders.db: /"},
	})
	input := Must(shell.StdinPipe())(t)
	Check(t, shell.Start())
	r.b.Press("Recordings")
	r.b.Sees("sed 's/^/orders.db: /'")
	r.b.Press("Play the shell of " + alice.Name + " in " + r.namespace + "/pods/p")
	r.b.Sees("Command sed 's/^/orders.db: /'", "The session has printed nothing")
	Must(io.WriteString(input, "removed\n"))(t)
	Check(t, input.Close())
	Check(t, shell.Wait())
	r.b.Sees("orders.db: removed", "Deleted")

	lister := r.NewAccount(t, "lister")
	r.AllowOwn(t, lister, `{apiGroups: [gatehouse.auth], resources: [recordings], verbs: [get, list]}`)
	name := r.LastRecording(t, alice.Name).Name
	for _, path := range []string{"recordings", "recordings/" + name} {
		Lacks(t, r.As(t, lister).Get(OwnPath+path).Is(t, 200, name).Body, "orders.db")
		r.As(t, alice).Get(OwnPath+path).Is(t, 200, "orders.db")
	}
}

func TestTheConsoleServesAnAdministratorAndAnAuditor(t *testing.T) {
	t.Parallel()
	r := startConsoleRig(t)
	b, admin := r.b, r.As(t, r.Admin())
	long := strings.Repeat("long", 50)
	alice, carol := r.TokenFor(t, r.AddUser(t, "acme/alice", r.team)), r.NewAccount(t, "carol", "platform")
	r.AddUser(t, long, r.team, Markup)
	Bind(t, r.namespace, "cluster-admin", User(carol.Name))
	binding, c := Bind(t, r.namespace, "view", User(alice.Name)), r.As(t, alice).AwaitRight(r.namespace)
	deny := r.Deny(t, alice.Name, `message: "`+Markup+`", rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
	policy := r.AdmissionPolicy(t, "namespaces: [%s], %s, %s}", r.namespace, RulesFor("", "configmaps", "DELETE"), Validating("false"))
	Seed(t, ConfigMaps(r.namespace), "{metadata: {name: prices}}")
	Seed(t, "/api/v1/namespaces/"+r.namespace+"/serviceaccounts", "{metadata: {name: deployer}}")
	for range 3 {
		c.Get("/api/v1/namespaces/"+r.namespace+"/secrets").Is(t, 403)
	}
	c.Send("DELETE", ConfigMaps(r.namespace)+"/prices", "").Is(t, 403, policy)
	OK(t, alice.Kubectl(t, "-n", r.namespace, "create", "token", "deployer"))
	for range 201 {
		c.Open(ConfigMaps(r.namespace) + "?watch=true")
	}

	t.Log("An auditor's list keeps its filter and its length, and has no button that would fail.")
	b.SignIn(r.NewAccount(t, "auditor", "auditors"))
	b.Press("Live sessions")
	b.Enter("filter", "ALI")
	b.Press("Show more (1 left)")
	c.Open(ConfigMaps(r.namespace) + "?watch=true")
	b.Await(`() => document.querySelectorAll('tbody tr').length === 202`)
	b.SeesNo("Kill")
	b.SeesNo("only your own")
	b.Press("Users")
	b.Sees(alice.Name, long)
	b.SeesNo("Offboard")
	b.Eval(`() => history.back()`)
	b.Await(`() => document.querySelector('h1').innerText === 'Live sessions' && document.querySelector('[name=filter]').value === 'ALI'`)

	t.Log("A question about a group is about that group, and survives Back.")
	b.Press("Who can")
	b.Enter("verb", "delete", "resource", "configmaps", "namespace", r.namespace, "groups", r.team)
	b.Press("Ask")
	b.Sees("A member of "+r.team+" may delete", "Known members", alice.Name,
		fmt.Sprintf("The admission policy %q may still refuse", policy))
	b.Inspect("who-group")
	b.Press("Why " + alice.Name)
	b.Sees(alice.Name + " may delete")
	b.Eval(`() => history.back()`)
	b.Sees("Known members")
	Contains(t, Says(t, r.Admin().CLI(t, "who-can", "delete", "configmaps", "-n", r.namespace)), policy)
	Lacks(t, Says(t, r.Admin().CLI(t, "who-can", "create", "configmaps", "-n", r.namespace)), policy)

	t.Log("Rules show their matches.")
	b.Press("Rules")
	b.Await(`(deny, policy) => [[deny, '3'], [policy, '1']].every(([name, count]) => [...document.querySelectorAll('tbody tr')]
		.some((row) => row.innerText.includes(name)
			&& row.querySelector('[data-label=Matches] strong').innerText === count))`, deny, policy)
	b.ShowsOnlyText()
	b.Inspect("rules")
	c.Get("/gatehouse/rule-matches").Is(t, 403)

	t.Log("The overview says since when it counts, and its own refreshes reach only the audit log.")
	b.Press("Overview")
	b.Sees("Counted since")
	Eventually(t, func() error {
		if log := r.AuditLog(t); !regexp.MustCompile(`"requestURI":"/gatehouse/activity".*console-refresh`).MatchString(log) {
			return errors.New("the page has not refreshed")
		}
		return nil
	})
	r.AwaitHistory(t)
	Equal(t, strings.Count(OK(t, r.Admin().CLI(t, "audit", "search", "--cluster", "gatehouse")), "/activity"), 1)

	t.Log("An approver on another page learns of a request.")
	b.SignIn(carol)
	b.Press("Users")
	c.Send("POST", GrantsPath, `{"spec":{"role":"admin","namespace":"`+r.namespace+`","duration":"1h","reason":"a fault"}}`).Is(t, 201)
	b.Await(`() => document.title === '(1) Users · Gatehouse' && document.querySelector('nav .badge').innerText === '1'`)

	t.Log("A long name is wrapped, and breaks no other word.")
	b.ShowsOnlyText()
	b.Inspect("users")
	Equal(t, b.Eval(`(name) => [...document.querySelectorAll('td strong')].find((c) => c.innerText === name)
		.getClientRects().length`, carol.Name), "1")

	t.Log("An administrator disables, enables and offboards a user.")
	certificate := r.As(t, r.CertFor(t, alice.Name))
	r.AddKey(t, alice.Name, NewKey(t), "--name", "laptop")
	r.Enroll(t, alice)
	for _, step := range []struct {
		label string
		code  int
	}{{"Disable", 401}, {"Enable", 200}} {
		b.Press(step.label + " " + alice.Name)
		b.Press(step.label)
		Eventually(t, func() error { return c.Get(ConfigMaps(r.namespace)).Expect(step.code) })
	}
	r.AwaitHistory(t)
	b.Press("Offboard " + alice.Name)
	b.Sees("Certificates\n1", "SSH keys\n1", "Passkeys\n1", "Grants\n1")
	b.Inspect("offboard-dialog")
	b.Press("Offboard")
	b.Sees(alice.Name+" is offboarded", "delete rolebinding "+binding, "delete serviceaccount deployer -n "+r.namespace)
	b.Inspect("offboarded")
	// The command, which has a list of its own, finds nothing more to end.
	Lacks(t, OK(t, r.Admin().CLI(t, "user", "offboard", alice.Name, "--dry-run")), "Would end")
	OK(t, r.Admin().CLI(t, "user", "enable", alice.Name))
	c.Get(ConfigMaps(r.namespace)).Is(t, 401)
	certificate.Get(ConfigMaps(r.namespace)).Is(t, 401)

	admin.Send("DELETE", OwnPath+"denyrules/"+deny, "").Is(t, 200)
	Lacks(t, admin.Get("/gatehouse/rule-matches").Is(t, 200, policy).Body, deny)
}
