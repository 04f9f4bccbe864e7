package cluster

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

func TestAnAuditorsQuestionsAndALeaver(t *testing.T) {
	t.Parallel()
	addr, namespace, team := Must(Lab(t).FreeAddr())(t), NewNamespace(t), Unique("team")
	g := StartGateway(t, WithHistory+ConsoleForPasskeys(addr, addr)+"authorization: {auditorGroups: [auditors]}\n"+
		"recording: {rules: [{namespaces: ["+namespace+"]}]}\n", "--upstream-kubeconfig", Enrolled(t))
	alice, bob, auditor := g.NewAccount(t, "alice", team), g.NewAccount(t, "bob", team), g.NewAccount(t, "auditor", "auditors")
	path := "/api/v1/namespaces/" + namespace + "/"
	Seed(t, path+"serviceaccounts", "{metadata: {name: deployer}}")
	Seed(t, path+"secrets", "{metadata: {name: db}, stringData: {a: b}}")
	Seed(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"{metadata: {name: "+team+"}, rules: [{apiGroups: [policy], resources: ['*'], verbs: [use]}]}")
	AddPod(t, namespace, "true")
	other, third := NewNamespace(t), NewNamespace(t)
	bindings := map[string]string{
		Bind(t, namespace, "view", Group(team)): "Used UsedByOthers",
		Bind(t, namespace, "edit", User("someone-else"), User("someone-else"), User(alice.Name), User(alice.Name)): "Used UsedByOthers",
		Bind(t, other, "view", User(alice.Name)):                                                  "Unused",
		Bind(t, other, team, User(bob.Name)):                                                      "NotObserved",
		Bind(t, other, "view", Group("unknown")):                                                  "NotObserved",
		Bind(t, other, "view", User(bob.Name), rbacv1.Subject{Kind: "ServiceAccount", Name: "c"}): "NotObserved NotObserved",
	}
	c := g.As(t, alice).AwaitRight(namespace)
	time.Sleep(time.Second) // Until those are older than the period.
	since := time.Now().Format(time.RFC3339Nano)
	time.Sleep(time.Second)
	bindings[Bind(t, other, "edit", User(bob.Name))] = "NotObserved"

	OK(t, alice.Kubectl(t, "-n", namespace, "get", "pods,secrets"))
	OK(t, alice.Kubectl(t, "-n", namespace, "get", "secret", "db", "-o", "yaml"))
	OK(t, alice.Kubectl(t, "-n", namespace, "exec", "p", "--", "echo", Markup))
	OK(t, alice.Kubectl(t, "-n", namespace, "create", "token", "deployer"))
	c.Get("/api/v1/namespaces/kube-system/secrets/"+strings.ReplaceAll(Markup, " ", "%20")).Is(t, 403)
	grant := Decode[v1.Grant](t, c.Send("POST", GrantsPath,
		`{"spec":{"role":"view","namespace":"`+third+`","duration":"1h","reason":"a fault"}}`).Is(t, 201).Body)
	DecideGrant(g.As(t, g.Admin()), grant, "approve").Is(t, 201)
	c.AwaitRight(third)
	g.AwaitHistory(t)

	Contains(t, OK(t, auditor.CLI(t, "audit", "search", "--resource", "secret", "--name", "db", "-n", namespace)), "shown: Values",
		"shown: Metadata")
	Contains(t, OK(t, auditor.CLI(t, "audit", "search", "--grant", grant.Name)), "grants/decision", third)
	Contains(t, OK(t, alice.CLI(t, "audit", "search", "--resource", "pods/exec")), "recording "+g.LastRecording(t, alice.Name).Name)
	uses := map[string][]string{}
	for _, r := range Decode[struct{ Items []historyapi.Right }](t,
		OK(t, auditor.CLI(t, "access", "report", "--since", since, "-o", "json"))).Items {
		name := r.Binding[strings.LastIndex(r.Binding, "/")+1:]
		uses[name] = append(uses[name], string(r.Use))
	}
	for name, want := range bindings {
		Equal(t, name+" "+strings.Join(uses[name], " "), name+" "+want)
	}
	testSimulating(t, auditor, alice, namespace)
	testTheHistorysPages(t, auditor, alice, grant.Name, since)

	t.Log("A leaver loses everything, and each command removes what they leave.")
	g.Write(t, "fleetbindings", "{apiVersion: gatehouse.auth/v1, kind: FleetBinding, metadata: {name: later}, spec: {clusterRole: admin, "+
		"clusterWide: true, subjects: [{kind: User, name: "+alice.Name+"}], clusterSelector: {matchLabels: {env: none}}}}").Is(t, 201)
	g.CertFor(t, alice.Name)
	g.Enroll(t, alice)
	c.Open(path + "pods?watch=true")
	planned := OK(t, g.Admin().CLI(t, "user", "offboard", alice.Name, "--dry-run"))
	Contains(t, planned, "Would disable", "Would end the session", "the grant "+grant.Name, "the token", "the certificate", "the passkey")
	c.Get(path+"pods").Is(t, 200)
	done := OK(t, g.Admin().CLI(t, "user", "offboard", alice.Name))
	Contains(t, done, "Ended the session", "# 3 bindings that name them", "# 1 service-account tokens")
	Equal(t, g.GrantNamed(t, grant.Name).Status.Phase, v1.GrantRevoked)
	for _, command := range regexp.MustCompile(`(?m)^kubectl (.*)$`).FindAllStringSubmatch(done, -1) {
		OK(t, Lab(t).Run(t.Context(), lab.Command{
			Name: "sh", Args: []string{"-c", `"$0" ` + command[1], Program(t, "kubectl")},
			Env: []string{"KUBECONFIG=" + g.AdminKubeconfig()},
		}))
	}
	Contains(t, inCluster(t, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+namespace+"/rolebindings"), "someone-else")
	Contains(t, inCluster(t, path+"serviceaccounts/deployer"), "NotFound")
	Eventually(t, func() error {
		return Containing(OK(t, g.Admin().CLI(t, "user", "offboard", alice.Name)), `".`+"\n\n# 0 bindings")
	})
	OK(t, g.Admin().CLI(t, "user", "enable", alice.Name))
	c.Get(path+"pods").Is(t, 401)
}

func testSimulating(t *testing.T, auditor, alice Account, namespace string) {
	simulate := func(manifest string, flags ...string) lab.Result {
		return auditor.CLI(t, append([]string{"policy", "simulate", "-f", WriteFile(t, "change.yaml", []byte(manifest))}, flags...)...)
	}
	shells := func(more string) string {
		return DenyManifest("shells", fmt.Sprintf(`subjects: [{kind: User, name: %s}], `+
			`rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}]%s`,
			alice.Name, more))
	}
	Contains(t, strings.Join(strings.Fields(OK(t, simulate(shells("")))), " "), "pods/exec "+namespace+" Allowed Refused 1",
		`the deny rule "shells"`)
	Contains(t, OK(t, simulate(shells(", unless: {approvers: ["+ApprovedBy(1, "leads")+"]}"))), "NeedsApproval")
	Fails(t, simulate(shells(""), "--exit-code"), "1 would be decided otherwise")
	Contains(t, Says(t, simulate(shells(", mode: Warn"), "--exit-code")), "0 would be decided otherwise", "refuses nothing")
	Contains(t, Says(t, simulate(PolicyManifest("p", RulesFor("", "pods", "CREATE")+", "+Validating("false")))), "is unknown")
	Fails(t, simulate(shells(", unless: {networks: [nowhere]}")), "spec.unless.networks")
	Fails(t, simulate("{apiVersion: v1, kind: ConfigMap}"), "nothing to simulate")
	Fails(t, auditor.CLI(t, "policy", "simulate", "--delete", "rolebinding/"+namespace+"/absent"), "since there is none")
	Contains(t, OK(t, auditor.CLI(t, "policy", "simulate", "--delete", "clusterrole/system:aggregate-to-edit")), "secrets", "Refused")
	Lacks(t, OK(t, auditor.Own(t, "get", "denyrules")), "shells")
}

func testTheHistorysPages(t *testing.T, auditor, alice Account, grant, since string) {
	b := StartBrowser(t)
	b.SignIn(alice)
	b.Press("Activity")
	b.Sees("values shown", "Requests every", "Refused 403", "You see only your own requests")
	b.ShowsOnlyText()
	b.Press(grant)
	b.Sees("a fault")
	b.SeesNo("Access report")
	b.SignIn(auditor)
	b.Press("Activity")
	b.Enter("since", "01/02/2026")
	b.Press("Search")
	b.Await(`() => document.querySelector('[name=since]').closest('.field').innerText.includes('only one meaning')`)
	b.Enter("since", time.Now().AddDate(0, 0, -1).Format(time.DateOnly), "user", "ALI", "cluster", "default", "verb",
		"get,list,create")
	b.Press("Search")
	b.Sees("This is for the user "+alice.Name, "names and metadata only", "Recording")
	b.ShowsOnlyText()
	b.Inspect("activity")
	b.Press("Access report")
	b.Enter("user", alice.Name, "since", since)
	b.Press("Make the report")
	b.Sees("Unused", "kubectl --context default delete rolebinding", "Used")
	b.Inspect("access-report")
}

func TestARowOfTheHistoryNamesItsApproval(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, WithHistory, "--upstream-kubeconfig", Enrolled(t))
	w := newGuarded(t, g, mapWrite)
	path := w.seedMap(t)
	approval := w.asks.Send("DELETE", path, "").Waits(t)
	w.decides.Decide(approval, "approve").Is(t, 201)
	w.asks.Send("DELETE", path, "").Is(t, 200)
	g.AwaitHistory(t)
	newest := OK(t, w.editor.CLI(t, "audit", "search", "--resource", "configmaps", "--verb", "delete", "--limit", "1", "-o", "csv"))
	Contains(t, newest, ",200,", approval)
}
