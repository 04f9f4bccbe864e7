package standalone

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func denying(name, group, rules string) string {
	return "---\n" + DenyManifest(name, "subjects: [{kind: Group, name: "+group+"}], "+rules) + "\n"
}

func restrictions(t *testing.T, g *Gateway) string {
	return OK(t, g.Admin().Own(t, "get", "denyrules,admissionpolicies", "-o", "jsonpath={.items[*].metadata.name}"))
}

func TestOneFolderIsTheWholePolicy(t *testing.T) {
	t.Parallel()
	g, dir := StartGateway(t, ""), t.TempDir()
	write := func(name, text string) {
		Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	apply := func(flags string) lab.Result {
		return g.Admin().CLI(t, append([]string{"policy", "apply", "-f", dir}, strings.Fields(flags)...)...)
	}
	dev := g.As(t, g.NewAccount(t, "dev", "dev"))
	write("rbac.yaml", clusterRole("r", allowing("list", "gatehouse.auth", "users, sshkeys"))+clusterRoleBinding("b", "r", "dev"))
	write("rules/deny.yaml", denying("no-users", "dev", allowing("list", "gatehouse.auth", "users"))+
		denying("no-widgets", "dev", allowing("get", "example.com", "widgets")))
	write("rules/admission.yaml", PolicyManifest("names", RulesFor("gatehouse.auth", "users", "CREATE")+", "+Validating("true")))
	OK(t, g.Admin().OwnFile(t, denying("by-hand", "qa", allowing("list", "gatehouse.auth", "users"))[4:], "create"))

	Contains(t, apply("-R").Stderr, "Skipped 3 of other kinds", "--all-kinds", "2 created")
	tried := apply("-R --all-kinds --dry-run")
	Contains(t, OK(t, tried), "--- /dev/null\n+++ DenyRule no-users\n", "+  mode: Enforce\n", "+++ AdmissionPolicy names\n")
	Contains(t, tried.Stderr, "3 created, 0 changed, 0 pruned, 2 unchanged",
		`DenyRule "no-widgets": spec.rules[0].resources: "widgets" matches nothing`)
	Equal(t, restrictions(t, g), "by-hand")
	Equal(t, OK(t, apply("-R --all-kinds")), tried.Stdout)
	dev.Get(UsersPath).Is(t, 403, "no-users")
	again := apply("-R --all-kinds --prune")
	Equal(t, OK(t, again), "")
	Contains(t, again.Stderr, "0 created, 0 changed, 0 pruned, 5 unchanged", "delete them: DenyRule by-hand\n")

	// What kubectl exports is no difference either.
	exported := OK(t, g.Admin().Own(t, "get", "denyrules,admissionpolicies", "-l", "gatehouse.auth/policy-set", "-o", "yaml"))
	Equal(t, OK(t, g.Admin().ApplyPolicy(t, exported, "--all-kinds")), "")

	leftOver := strings.Replace(denying("left", "qa", allowing("list", "gatehouse.auth", "users")),
		"name: left", "name: left, labels: {gatehouse.auth/policy-copy: default}", 1)
	Fails(t, g.Admin().ApplyPolicy(t, leftOver, "--all-kinds"), "take it out of the files")
	OK(t, g.Admin().OwnFile(t, leftOver[4:], "create"))
	Contains(t, OK(t, apply("-R --all-kinds")), "--- DenyRule left\n+++ /dev/null\n")

	Fails(t, apply("--all-kinds --prune"), "--recursive", "--prune would delete")
	OK(t, apply("--prune"))
	write("rules/deny.yaml", denying("no-users", "dev", allowing("lsit", "gatehouse.auth", "users")))
	Fails(t, apply("-R --all-kinds --prune"), "nothing was applied", "deny.yaml, document 1", "spec.rules[0].verbs[0]")
	Equal(t, restrictions(t, g), "by-hand no-users no-widgets names")

	write("rules/deny.yaml", denying("no-users", "qa", allowing("list", "gatehouse.auth", "users")))
	Check(t, os.Remove(filepath.Join(dir, "rules/admission.yaml")))
	hold := func(finalizers string) {
		OK(t, g.Admin().Own(t, "patch", "denyrule", "no-widgets", "--type=merge", "-p", `{"metadata":{"finalizers":`+finalizers+`}}`))
	}
	hold(`["example.com/hold"]`)
	Fails(t, apply("-R --all-kinds --prune"), "nothing was applied", "finalizers")
	hold("null")
	Contains(t, OK(t, apply("-R --all-kinds --prune")), "-    name: dev\n+    name: qa\n", "--- AdmissionPolicy names\n+++ /dev/null\n")
	Equal(t, restrictions(t, g), "by-hand no-users")
	Eventually(t, func() error { return dev.Get(UsersPath).Expect(200) })

	write("fleet.yaml", FleetBindingManifest("view",
		"subjects: [{kind: Group, name: dev}], clusterSelector: {}, clusterRole: view, clusterWide: true"))
	Contains(t, OK(t, apply("-R --all-kinds")), "+++ FleetBinding view\n")
	g.AwaitFleetBinding(t, "view", 0, 0)
	Equal(t, OK(t, apply("-R --all-kinds")), "")
	Check(t, os.Remove(filepath.Join(dir, "fleet.yaml")))
	Contains(t, OK(t, apply("-R --all-kinds --prune")), "--- FleetBinding view\n+++ /dev/null\n")
}

func TestAnApplyThatFailsAtAnyWriteAllowsNothingThatBothPoliciesRefuse(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	listing := func(resources string) string { return allowing("list", "gatehouse.auth", resources) }
	// The two deny rules swap their work, and the role changes while its binding swaps a group.
	policy := func(first, second, resource, group string) string {
		return denying("a", "stays", listing(first)) + denying("b", "stays", listing(second)) +
			clusterRole("r", listing("users, certificates, "+resource)) + clusterRoleBinding("r", "r", "stays", group)
	}
	old, next := policy("users", "certificates", "denyrules", "leaves"), policy("certificates", "users", "admissionpolicies", "joins")
	memberOf := func(group string) *Caller { return g.As(t, g.NewAccount(t, "u", group)) }
	stays, leaves, joins := memberOf("stays"), memberOf("leaves"), memberOf("joins")
	operator := g.NewAccount(t, "operator")
	g.AllowOwn(t, operator, `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)

	var mu sync.Mutex
	var left int
	var code int32
	failAfter := func(writes int, with int32) {
		mu.Lock()
		defer mu.Unlock()
		left, code = writes, with
	}
	_, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		mu.Lock()
		defer mu.Unlock()
		if !*r.DryRun {
			left--
		}
		return admissionv1.AdmissionResponse{Allowed: *r.DryRun || left >= 0, Result: &metav1.Status{Code: code}}
	})
	g.AdmissionPolicy(t, "%s, %s}", RulesFor("*", "clusterroles, clusterrolebindings, denyrules", `"*"`), webhook)

	// From one write on every write is refused, so nothing can be taken back either.
	writes := 0
	for ; ; writes++ {
		OK(t, g.Admin().ApplyPolicy(t, old, "--all-kinds", "--prune"))
		Lacks(t, restrictions(t, g), "applying")
		failAfter(writes, http.StatusForbidden)
		result := operator.ApplyPolicy(t, next, "--all-kinds", "--prune")
		// RBAC follows its watch. Once a later binding counts, so does what the apply has written.
		g.AllowOwn(t, operator, `{nonResourceURLs: [/x], verbs: [get]}`)
		stays.Get(OwnPath+"users").Is(t, 403)
		stays.Get(OwnPath+"certificates").Is(t, 403)
		leaves.Get(OwnPath+"admissionpolicies").Is(t, 403)
		joins.Get(OwnPath+"denyrules").Is(t, 403)
		if result.Code == 0 {
			break
		}
		Fails(t, result, "taken back")
	}
	// Two copies, three writes of RBAC, two updates, and the copies' deletions.
	Equal(t, writes, 9)
	joins.Get(OwnPath+"admissionpolicies").Is(t, 200)
	Lacks(t, restrictions(t, g), "applying")
}

func TestARefusedWriteTakesAllKindsBack(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	operator := g.NewAccount(t, "operator")
	g.AllowOwn(t, operator, `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	policy := func(word string) string {
		return denying("changed", word, allowing("list", "gatehouse.auth", "users")) +
			denying(word, word, allowing("list", "gatehouse.auth", "users")) +
			clusterRole("part, labels: {part: of-whole}", allowing("get", "", word)) + clusterRoleBinding("b", "whole", word) +
			clusterRole("whole, labels: {version: "+word+"}", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: of-whole}}]}")
	}
	OK(t, operator.ApplyPolicy(t, policy("old"), "--all-kinds"))
	_, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: *r.DryRun || r.Name != "old", Warnings: []string{"seen by the webhook"}}
	})
	hook := g.AdmissionPolicy(t, "%s, %s}", RulesFor("gatehouse.auth", "denyrules", "DELETE"), webhook)
	Fails(t, operator.ApplyPolicy(t, policy("new"), "--all-kinds", "--prune"),
		"were taken back", "Warning: pruning DenyRule old: seen by the webhook")
	Equal(t, OK(t, operator.ApplyPolicy(t, policy("old"), "--all-kinds", "--prune", "--dry-run")), "")
	Equal(t, slices.Equal(strings.Fields(restrictions(t, g)), []string{"changed", "old", hook}), true)
}
