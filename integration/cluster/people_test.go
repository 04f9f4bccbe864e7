package cluster

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// The browser uses one replica, and kubectl the other, until that is killed while it holds a request.
func TestAPersonComesBeforeADangerousActionOnTwoReplicas(t *testing.T) {
	t.Parallel()
	chat, messages := StartMock(t), make(chan string, 100)
	chat.Answer(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages <- string(body)
	})
	namespace, prefix, addr := NewNamespace(t), "/"+Unique("people"), Must(Lab(t).FreeAddr())(t)
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "") + fmt.Sprintf("recording: {rules: [{namespaces: [%s]}]}\n"+
		"grants: {webhook: {urlFile: %s, caFile: %s}}\n", namespace, WriteFile(t, "url", []byte(chat.URL)),
		WriteFile(t, "ca", chat.CA.Pair.Cert))
	g := StartReplica(t, nil, config+ConsoleForPasskeys(addr, addr), "--upstream-kubeconfig", Enrolled(t))
	doomed := StartReplica(t, []*Replica{g}, config+ConsoleForPasskeys(Must(Lab(t).FreeAddr())(t), addr), "--upstream-kubeconfig",
		Enrolled(t))
	alice := g.TokenFor(t, g.AddUser(t, Unique("alice"), "devs"), "--description", "my laptop")
	there := doomed.AccountWith(t, alice.Name, alice.Credential(t))
	bob, carol := g.NewAccount(t, "bob", "leads"), g.NewAccount(t, "carol", "leads")
	AddPod(t, namespace, "true")
	b := StartBrowser(t)
	b.AddAuthenticator()
	// follow runs a command that leads to the console, and signs in by its link.
	follow := func(who Account, args ...string) *lab.Process {
		running := Must(Lab(t).StartCommand(lab.Command{Name: "gatehouse", Args: args, Env: []string{"KUBECONFIG=" + who.Kubeconfig}}))(t)
		link := regexp.MustCompile(`https://localhost\S+#link=\S+\n`)
		Eventually(t, func() error { return Containing(link.FindString(running.Log()), "&page=") })
		b.Open(strings.TrimSpace(link.FindString(running.Log())))
		b.Sees("It signs you in as " + who.Name)
		b.Press("Sign in")
		return running
	}
	enroll := func(who Account) {
		follow(who, "passkey", "add")
		b.Press("Add a passkey")
		b.Enter("description", Markup)
		b.Press("Add the passkey")
		b.Sees("the first needs a sign-on")
		b.Enter("invitation", strings.TrimSpace(OK(t, g.Admin().CLI(t, "passkey", "invite", who.Name))))
		b.Inspect("passkey-add")
		b.Press("Add the passkey")
		b.Sees("The passkey is added", "Last used")
		b.ShowsOnlyText()
	}

	t.Log("Two approvers with no right in the cluster start a grant.")
	g.Write(t, "grantpolicies", GrantPolicyManifest("edit", "requesters: [{kind: Group, name: devs}], roles: [edit], maxDuration: 1h, "+
		"passkeyWithin: 5m, approvers: ["+ApprovedBy(2, "leads")+"]")).Is(t, 201)
	b.SignIn(alice)
	b.Press("Requests")
	b.Press("Request access")
	b.Sees("edit in all namespaces of all clusters, for up to 1 h")
	b.Enter("namespace", namespace, "role", "edit", "reason", "a fault")
	b.Press("Send the request")
	b.Sees("Still needs", "2 of")
	grant := Decode[v1.GrantList](t, g.As(t, alice).Get(GrantsPath).Body).Items[0]
	Contains(t, Receive(t, "a notice", messages), `It needs 2 of the group \"leads\"`)
	g.Enroll(t, carol).Approve(doomed.As(t, carol), GrantsPath+"/"+grant.Name, grant.UID, grant.UID).Is(t, 201)
	enroll(bob)
	b.Inspect("passkeys")
	approving := follow(bob, "grant", "approve", grant.Name)
	b.Sees("Approved by", carol.Name, "1 of")
	b.Inspect("grant-quorum")
	b.Press("Approve " + grant.Name)
	b.Press("Approve with a passkey")
	Check(t, approving.Wait())
	Contains(t, approving.Log(), "is active until")
	doomed.As(t, alice).AwaitRight(namespace)

	t.Log("An exec is refused, allowed after a touch on the other replica, and refused again later.")
	rule := g.Deny(t, alice.Name, `rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}], unless: {passkeyWithin: 1h}`)
	exec := func() lab.Result { return there.Kubectl(t, "-n", namespace, "exec", "p", "--", "echo", "in") }
	Fails(t, exec(), "gatehouse passkey add")
	enroll(alice)
	page := "https://" + strings.Replace(addr, "127.0.0.1", "localhost", 1) + "/#/passkeys/token:" + NameOf(alice.Token)
	Fails(t, exec(), "gatehouse passkey verify", page)
	verifying := follow(there, "passkey", "verify")
	b.Sees("Verify a credential", NameOf(alice.Token)[:12], `described as "my laptop"`)
	b.Press("Touch a passkey")
	b.Sees("The credential is verified")
	b.Inspect("passkey-verify")
	Check(t, verifying.Wait())
	Equal(t, OK(t, exec()), "in\n")
	g.As(t, g.Admin()).Send("PATCH", OwnPath+"denyrules/"+rule, `{"spec":{"unless":{"passkeyWithin":"1s"}}}`, AsMerge).Is(t, 200)
	Eventually(t, func() error { return Containing(exec().Stderr, "only within 1s of a touch") })

	t.Log("A deletion waits, its replica is killed, and its repeat completes once its diff is approved.")
	g.Deny(t, alice.Name, "rules: ["+mapWrite+"], unless: {approvers: ["+ApprovedBy(1, "leads")+"]}")
	Bind(t, namespace, "view", Group("leads"))
	Seed(t, ConfigMaps(namespace), "{metadata: {name: prices}, data: {tea: '"+Markup+"'}}")
	remove := func(a Account) <-chan lab.Result {
		return InBackground(func() lab.Result { return a.Kubectl(t, "-n", namespace, "delete", "configmap", "prices") })
	}
	Eventually(t, func() error {
		return doomed.As(t, alice).Send("DELETE", ConfigMaps(namespace)+"/prices?dryRun=All", "").Expect(200)
	})
	first := remove(there)
	name := g.As(t, bob).AwaitPending().Name
	Eventually(t, func() error { return doomed.Reports("gatehouse_requests_held 1", "gatehouse_approvals_pending 1") })
	for notice := ""; !strings.Contains(notice, name); notice = Receive(t, "a notice", messages) {
		Lacks(t, notice, "onerror")
	}
	doomed.Kill()
	Fails(t, Receive(t, "the first try", first))
	second := remove(alice)
	b.SignIn(bob)
	b.Press("Requests")
	b.Sees("Waiting for your decision", "delete "+namespace+"/configmaps/prices on default", "-kind: ConfigMap")
	b.ShowsOnlyText()
	b.Inspect("approval")
	Eventually(t, func() error { return g.Reports("gatehouse_requests_held 1", "gatehouse_approvals_pending 1") })
	b.Press("Approve " + name)
	b.Inspect("approval-dialog")
	b.Press("Approve")
	Contains(t, OK(t, Receive(t, "the deletion", second)), `"prices" deleted`)
	Lacks(t, fmt.Sprint(Dump(t, EtcdClient(t), prefix)), "onerror=console.log(1)>\n")
	Check(t, g.Reports(`gatehouse_approval_steps_total{phase="Used"} 1`))

	t.Log("An agent's shell waits for its owner's touch, and is recorded under both names.")
	Bind(t, namespace, "edit", User(bob.Name))
	Eventually(t, func() error { return g.As(t, bob).Get("/api/v1/namespaces/" + namespace + "/secrets").Expect(200) })
	working := InBackground(func() lab.Result {
		return bob.CLI(t, "agent", "run", "--name", "helper", "--", Program(t, "kubectl"), "-n", namespace, "exec", "-i", "p", "--",
			"echo", "in")
	})
	name = g.As(t, bob).AwaitPending().Name
	approving = follow(bob, "approval", "approve", name)
	b.Sees(bob.Name+" (agent helper)", "This connection takes input", `Command: ["echo" "in"]`)
	b.Inspect("approval-agent")
	b.Press("Approve " + name)
	b.Press("Approve with a passkey")
	Check(t, approving.Wait())
	Equal(t, OK(t, Receive(t, "the agent", working)), "in\n")
	Equal(t, g.LastRecording(t, bob.Name).Status.Session.Agent, "helper")
	b.Press("All requests")
	b.Sees("Ended", "Used")
	b.Inspect("approvals-ended")
	doomed.StartAgain(t)
}
