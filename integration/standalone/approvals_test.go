package standalone

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestApprovalsAndAgentsWithoutAConsole(t *testing.T) {
	t.Parallel()
	g, mock, alice := Mocked(t, "approvals: {hold: 1s}\nlimits: {callers: [{users: [looper], requestsPerSecond: 1, burst: 3}]}\n")
	lead := g.As(t, g.NewAccount(t, "lead", "leads", "all"))
	byLead := "unless: {approvers: [" + ApprovedBy(1, "leads") + "]}"

	t.Run("a policy that nobody could satisfy is refused", func(t *testing.T) {
		const ann, ben = "{kind: User, name: ann}", "{kind: User, name: ben}"
		for approvers, why := range map[string]string{
			"[]":                          "name who must approve",
			"[{count: 1, subjects: []}]":  "name users or groups",
			"[{subjects: [" + ben + "]}]": "from 1 to 10",
			"[{count: 2, subjects: [" + ben + ", " + ben +
				"]}]": "more people than it names",
			"[{count: 1, subjects: [" + ben + "]}, {count: 2, subjects: [" + ben +
				", {kind: User, name: cy}]}]": "more people than it names",
			"[{count: 2, subjects: [" + ann + ", " + ben +
				"]}]": "the requester's own approval",
			"[" + ApprovedBy(1, "a") + ", " + ApprovedBy(1, "a") + "]":                "raise its count",
			"[" + ApprovedBy(1, "system:masters") + "]":                               "can match nobody",
			"[" + ApprovedBy(1, "gatehouse:agents") + "]":                             "can match nobody",
			"[{count: 1, subjects: [{kind: ServiceAccount, name: a, namespace: b}]}]": "can match nobody",
		} {
			g.Write(t, "grantpolicies", GrantPolicyManifest("p", "requesters: ["+ann+"], roles: [edit], approvers: "+approvers)).Is(t,
				422, why)
			g.Write(t, "denyrules", DenyManifest("d", "subjects: ["+ann+"], "+ReadMaps+", unless: {approvers: "+approvers+"}")).Is(t, 422,
				why)
		}
		for spec, why := range map[string]string{
			"effect: Redact, " + byLead:                                 "holds no request",
			"unless: {passkeyWithin: 0s}":                               "between 1s and 24h",
			`exceptSubjects: [{kind: Group, name: "gatehouse:agents"}]`: "anyone can run an agent",
		} {
			g.Write(t, "denyrules", DenyManifest("d", "subjects: ["+ann+"], "+ReadMaps+", "+spec)).Is(t, 422, why)
		}
		stored := g.Write(t, "denyrules", DenyManifest("d", "subjects: ["+ann+"], "+ReadMaps+", unless: {passkeyWithin: 5m}")).Is(t, 201)
		Contains(t, fmt.Sprint(stored.Header["Warning"]), "nobody can meet it: passkeys need the console")
	})

	t.Run("a read and a write to the own API wait too and the administrator never does", func(t *testing.T) {
		a := g.NewAccount(t, "operator", "all")
		g.AllowOwn(t, a, `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
		g.Write(t, "denyrules", DenyManifest("everything",
			`subjects: [{kind: User, name: `+a.Name+`}, {kind: User, name: "system:admin"}], `+
				`rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}], `+byLead)).Is(t, 201)
		c := g.As(t, a)
		mock.Take()
		// It is held for approvals.hold.
		name := c.Get("/api/v1/namespaces/a/secrets/b").Waits(t, "To decide: gatehouse approval show")
		mock.None(t)
		lead.Decide(name, "approve").Is(t, 201)
		c.Get("/api/v1/namespaces/a/secrets/b").Is(t, 200)

		// The approval covers the further right to assign a group.
		user := UsersPath + "/" + g.AddUser(t, Unique("target"))
		assign := func() Reply { return c.Impatient().Send("PATCH", user, `{"spec":{"groups":["new"]}}`, AsMerge) }
		name = assign().Waits(t)
		Contains(t, g.As(t, g.Admin()).Approval(name).Status.Details, `\"groups\":[\"new\"]`)
		g.As(t, g.Admin()).Send("PATCH", user, `{"spec":{"groups":["other"]}}`, AsMerge).Is(t, 200)
		lead.Decide(name, "approve").Is(t, 409, "its object has changed")
		lead.Decide(assign().Waits(t), "approve").Is(t, 201)
		assign().Is(t, 200, `"new"`)
		name = c.Impatient().Send("POST", TokensPath, `{"spec":{"ttl":"77h"}}`).Waits(t)
		Contains(t, g.As(t, g.Admin()).Approval(name).Status.Details, "77h")
		c.Get("/api", "Impersonate-User: "+alice.Name, "Impersonate-Group: all").Is(t, 200)
		c.Send("DELETE", TokensPath+"/"+NameOf(a.Token), "").Is(t, 200)
	})

	t.Run("whoever issued the requester's credential cannot approve", func(t *testing.T) {
		sponsor, asker := g.NewAccount(t, "sponsor", "leads"), g.AddUser(t, Unique("asker"), "all")
		g.AllowOwn(t, sponsor, `{apiGroups: [gatehouse.auth], resources: [users, accesstokens], verbs: [issue, create]}`)
		g.Deny(t, asker, ReadMaps+", "+byLead)
		name := g.WithToken(t, CreateToken(g.As(t, sponsor), asker).Token(t)).Impatient().Get(ConfigMaps("a") + "/b").Waits(t)
		g.As(t, sponsor).Send("POST", ApprovalsPath+name+"/decision", `{"spec":{"action":"approve"}}`).Is(t, 403, "counts as its requester")
		lead.Decide(name, "approve").Is(t, 201)

		g.Deny(t, sponsor.Name, `clusters: [gatehouse], rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [issue]}], `+
			byLead)
		CreateToken(g.As(t, sponsor), asker).Is(t, 403, "the deny rule", "covers the request itself")
	})

	t.Run("an agent's kubeconfig ends with its command", func(t *testing.T) {
		copied := filepath.Join(t.TempDir(), "copy")
		script := []string{"agent", "run", "--name", "helper", "sh", "-c"}
		ran := alice.CLI(t, append(script,
			`cp "$KUBECONFIG" `+copied+`; echo "$KUBECONFIG"; "$0" create namespace n; rm "$KUBECONFIG"; exit 7`,
			Program(t, "kubectl"))...)
		Equal(t, ran.Code, 7)
		Contains(t, ran.Stderr, `the agent "helper" of user "alice"`)
		hasEnded := func(file string) error {
			if _, err := os.Stat(filepath.Dir(strings.TrimSpace(file))); !os.IsNotExist(err) {
				return fmt.Errorf("%s is still there", file)
			}
			return g.WithToken(t, Account{Kubeconfig: copied}.Credential(t).Token).Get("/api").Expect(401)
		}
		Check(t, hasEnded(ran.Stdout))

		killed := Must(Lab(t).StartCommand(lab.Command{Name: "gatehouse", Env: []string{"KUBECONFIG=" + alice.Kubeconfig},
			Args: append(script, `cp "$KUBECONFIG" `+copied+`; echo "at $KUBECONFIG "; kill -9 $PPID`)}))(t)
		Receive(t, "its end", killed.Done())
		Eventually(t, func() error { return hasEnded(regexp.MustCompile(`at (/\S+) `).FindStringSubmatch(killed.Log())[1]) })

		mock.Answer(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"apiVersion":"v1","kind":"Pod"}`) })
		g.As(t, alice).Agent("helper").Send("POST", "/api/v1/namespaces/a/pods/b/exec", "").Next(t, "DoNotRetry", "console.listen")
		Fails(t, g.Admin().CLI(t, append(script, "true")...), "cannot own this agent", "gatehouse login")
		Fails(t, alice.CLI(t, "agent", "run", "--name", "Not A Name", "--", "true"), "lower-case letters")
		Fails(t, alice.CLI(t, "agent", "run", "--name", "helper", "--", "no-such-program"), "not found")
	})

	t.Run("a looping agent meets its own limit", func(t *testing.T) {
		owner := g.As(t, g.TokenFor(t, g.AddUser(t, "looper", "all")))
		agent := owner.Agent("helper")
		Eventually(t, func() error { return agent.Get("/api/v1/pods").Expect(429, "apart from the user") })
		owner.Get("/api/v1/pods").Is(t, 200)
	})
}
