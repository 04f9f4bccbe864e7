package cluster

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// owned is a namespace in which a user may do anything, with a secret and a pod.
type owned struct {
	namespace string
	owner     Account
	self      *Caller
}

const secretValue = "the-secret-value"

func newOwned(t *testing.T, g *Gateway) owned {
	w := owned{namespace: NewNamespace(t), owner: g.NewAccount(t, "owner")}
	Bind(t, w.namespace, "cluster-admin", User(w.owner.Name))
	w.self = g.As(t, w.owner).AwaitRight(w.namespace)
	Seed(t, w.path("secrets"), "{metadata: {name: s, annotations: {copy: "+secretValue+"}}, stringData: {password: "+secretValue+"}}")
	AddPod(t, w.namespace, "echo a line")
	return w
}

func (w owned) path(rest string) string { return "/api/v1/namespaces/" + w.namespace + "/" + rest }

func lacksSecret(t *testing.T, text string) {
	t.Helper()
	Lacks(t, text, secretValue, base64.StdEncoding.EncodeToString([]byte(secretValue)))
}

func TestAnAgentReadsAsItsOwnerAndWritesOnlyWithTheirPasskey(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newOwned(t, g)
	Allow(t, User(w.owner.Name), `{apiGroups: [""], resources: [users, groups], verbs: [impersonate]}`)
	agent, masters := w.self.Agent("helper").Impatient(), []string{"Impersonate-User: root", "Impersonate-Group: system:masters"}
	agent.Get(w.path("pods/p/log")).Is(t, 200, "a line")
	agent.Send("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{"spec":{"namespace":"`+w.namespace+`"}}`).Is(t, 201)

	t.Log("Both names are in both audit logs, and the cluster gets none of the agents' groups.")
	for _, route := range []string{"default", "front"} {
		read := agent.At(route).Get(w.path("pods"), masters...).Is(t, 200)
		Equal(t, g.EventOf(t, read).User.Extra["gatehouse.auth/agent"].String(), "[helper]")
		FindEvent(t, func() string { return ReadFile(t, SharedCluster(t).AuditLog) },
			read.Header.Get("Audit-Id"), `"gatehouse.auth/agent":["helper"]`, w.owner.Name)
		seen := agent.Whoami("/clusters/" + route)
		Equal(t, fmt.Sprint(seen.Username, seen.Groups, seen.Extra),
			w.owner.Name+"[system:authenticated] map[gatehouse.auth/agent:[helper]]")
	}

	t.Log("Its limits hold under --as too.")
	for _, as := range [][]string{nil, masters} {
		lacksSecret(t, agent.Get(w.path("secrets"), as...).Is(t, 200, "password").Body)
		lacksSecret(t, agent.Send("PATCH", w.path("secrets/s?dryRun=All"), "{}", append(as, AsMerge)...).Is(t, 200).Body)
		agent.Send("DELETE", w.path("pods/p"), "", as...).Next(t, "DoNotRetry", "gatehouse passkey add", "tell your owner")
		agent.Raw("GET "+w.path("pods/p/exec?command=env&stdout=true"), Upgrade(as...)...).Next(t, "DoNotRetry", "passkey")
		agent.Get(w.path("pods/p/proxy/"), as...).Next(t, "DoNotRetry", "proxy")
		agent.Get("/api/v1/nodes/"+NodeName+"/proxy/pods", as...).Next(t, "DoNotRetry", "proxy")
		agent.Send("POST", w.path("serviceaccounts/default/token"), "{}", as...).Next(t, "DoNotRetry", "another credential")
	}
	for _, path := range []string{TokensPath, "/gatehouse/console-link", OwnPath + "passkeychallenges", OwnPath + "sshkeys", GrantsPath} {
		agent.Send("POST", path, "{}").Next(t, "DoNotRetry", "only read the gateway's own API")
	}
	agent.Get(RecordingsPath).Is(t, 403, "cannot read recordings")
	w.self.Send("PATCH", TokensPath+"/"+NameOf(agent.Token), `{"spec":{"agent":null}}`, AsMerge).Is(t, 422, "immutable")

	t.Log("Neither the owner's credential nor a touch on it approves.")
	key := g.Enroll(t, w.owner)
	key.Verify(w.self).Is(t, 201)
	w.self.Challenge(`"credential":"token:%s"`, NameOf(agent.Token)).Is(t, 403, "an agent's")
	change := func() Reply {
		return agent.Send("PATCH", w.path("secrets/s"), `{"stringData":{"password":"guess"}}`, AsMerge)
	}
	asked := w.self.Approval(change().Waits(t, "its owner", "with a passkey"))
	Contains(t, asked.Status.Details, "(hidden, changed)")
	Equal(t, agent.Approval(asked.Name).Status.Details, "")
	w.self.Decide(asked.Name, "approve").Is(t, 403, "touch a passkey for this very request")
	agent.Decide(asked.Name, "approve").Is(t, 403, "cannot approve")
	key.Approve(w.self, ApprovalsPath+asked.Name, asked.UID, asked.UID).Is(t, 201)
	Lacks(t, change().Is(t, 200).Body, "password")

	t.Log("A rule can select agents, and its quorum is apart from the owner.")
	leads := Unique("leads")
	lead := g.As(t, g.NewAccount(t, "lead", leads))
	g.Write(t, "denyrules", DenyManifest(Unique("deny"), `subjects: [{kind: Group, name: "gatehouse:agents"}], namespaces: [`+w.namespace+
		`], rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}], unless: {approvers: [`+ApprovedBy(1, leads)+`]}`)).Is(t,
		201)
	shell := "GET " + w.path("pods/p/exec") + "?command=sleep&command=100&stdout=true"
	asked = w.self.Approval(agent.Raw(shell, Upgrade()...).Waits(t, "its owner", leads))
	lead.Decide(asked.Name, "approve").Is(t, 201, `"phase":"Pending"`)
	key.Approve(w.self, ApprovalsPath+asked.Name, asked.UID, asked.UID).Is(t, 201, `"phase":"Approved"`)
	agent.Dial().Ask(shell, Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).Is(t, 101)
	Contains(t, OK(t, w.owner.CLI(t, "session", "list")), w.owner.Name+" (agent helper)")
	w.self.Raw(shell, Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).Is(t, 101)
}

func TestAnMCPServerWithoutItsOwnGuardsIsHeldToItsAgentsLimits(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newOwned(t, g)
	key := g.Enroll(t, w.owner)
	run := Lab(t).Cmd(t.Context(), lab.Command{Name: "gatehouse", Env: []string{"KUBECONFIG=" + w.owner.Kubeconfig}, Args: []string{
		"agent", "run", "--name", "mcp", "--", Program(t, "node"), filepath.Join(Program(t, programs.MCPServer), "bin", "index.js"),
	}})
	to, from := Must(run.StdinPipe())(t), bufio.NewReader(Must(run.StdoutPipe())(t))
	Check(t, run.Start())
	ask := func(method, params string) <-chan string {
		id := Unique("call")
		fmt.Fprintf(to, `{"jsonrpc":"2.0","id":%q,"method":%q,"params":%s}`+"\n", id, method, params)
		return InBackground(func() string {
			for {
				if line, err := from.ReadString('\n'); err != nil || strings.Contains(line, `"id":"`+id+`"`) {
					return line
				}
			}
		})
	}
	use := func(tool, arguments string) <-chan string {
		return ask("tools/call", fmt.Sprintf(`{"name":%q,"arguments":{"namespace":%q%s}}`, tool, w.namespace, arguments))
	}
	Receive(t, "the greeting", ask("initialize",
		`{"protocolVersion":"2025-03-26","capabilities":{},"clientInfo":{"name":"t","version":"1"}}`))
	fmt.Fprintln(to, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)

	Contains(t, Receive(t, "the pods", use("pods_list_in_namespace", "")), "Running")
	for tool, name := range map[string]string{"resources_get": `,"name":"s"`, "resources_list": ""} {
		got := Receive(t, "the secret", use(tool, `,"apiVersion":"v1","kind":"Secret"`+name))
		Contains(t, got, "Opaque")
		lacksSecret(t, got)
	}
	deleting := use("pods_delete", `,"name":"p"`)
	w.self.Decide(w.self.AwaitPending().Name, "deny").Is(t, 201)
	Contains(t, Receive(t, "the refusal", deleting), `"isError":true`, "Denied by", "tell your owner")

	Seed(t, w.path("pods"), "{metadata: {name: spare}, spec: {containers: [{name: c, image: none}]}}")
	deleting = use("pods_delete", `,"name":"spare"`)
	asked := w.self.AwaitPending()
	Contains(t, inCluster(t, w.path("pods/spare")), `"kind":"Pod"`)
	key.Approve(w.self, ApprovalsPath+asked.Name, asked.UID, asked.UID).Is(t, 201)
	Contains(t, Receive(t, "the deletion", deleting), "deleted successfully")
	Contains(t, inCluster(t, w.path("pods/spare")), "NotFound")
	Lacks(t, inCluster(t, w.path("pods/p")), "deletionTimestamp")

	to.Close()
	Check(t, run.Wait())
	Equal(t, len(g.TokensOf(t, w.owner.Name, func(token v1.AccessToken) bool { return token.Spec.Agent != "" })), 0)
}
