package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const teamPolicy = `
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: ClusterRoleBinding
metadata: {name: team}
roleRef: {kind: ClusterRole, name: team}
subjects: [{kind: Group, name: team}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: unrelated}
---
apiVersion: v1
kind: List
items:
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: team}
  rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: local}
`

func (a account) applyPolicy(t testing.TB, manifest string, args ...string) lab.Result {
	return a.cli(t, append([]string{"policy", "apply", "-f", writeFile(t, "policy.yaml", []byte(manifest))}, args...)...)
}

func (g *gateway) ownPolicy(t testing.TB) string {
	t.Helper()
	return ok(t, g.admin().own(t, "get", "clusterroles,roles,clusterrolebindings,rolebindings", "-A",
		"-o", `jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name} {.metadata.resourceVersion}{"\n"}{end}`))
}

func TestPolicyApplyShowsItsDiffAndCanTryAndPrune(t *testing.T) {
	t.Parallel()
	g, namespace := startGateway(t, "", "--upstream-kubeconfig", enrolled), newNamespace(t)
	admin, member := g.admin(), g.as(t, g.newAccount(t, "member", "team"))
	ok(t, admin.own(t, "create", "clusterrole", "by-hand", "--verb", "get", "--non-resource-url", "/x"))
	ok(t, admin.applyPolicy(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: theirs}}", "--set", "others"))
	before := g.ownPolicy(t)
	tried := admin.applyPolicy(t, teamPolicy, "-n", namespace, "--dry-run")
	contains(t, ok(t, tried), "--- /dev/null\n+++ ClusterRole team\n", "+++ Role "+namespace+"/local\n", "+  - users\n")
	contains(t, tried.Stderr, "Skipped 1 of other kinds: 1 ServiceAccount", "3 created", "dry run")
	equal(t, g.ownPolicy(t), before)

	equal(t, ok(t, admin.applyPolicy(t, teamPolicy, "-n", namespace)), tried.Stdout)
	eventually(t, func() error { return member.get(usersPath).expect(200) })
	before = g.ownPolicy(t)
	again := admin.applyPolicy(t, "\ufeff"+strings.ReplaceAll(teamPolicy, "\n", "\r\n"), "-n", namespace, "--prune")
	equal(t, ok(t, again), "")
	contains(t, again.Stderr, "0 created, 0 changed, 0 pruned, 3 unchanged")

	// Another verb, another role for the binding, and one object fewer.
	next, _, _ := strings.Cut(strings.NewReplacer("[list]", "[get]", "ClusterRole, name: team", "ClusterRole, name: absent").Replace(teamPolicy), "- apiVersion: rbac.authorization.k8s.io/v1\n  kind: Role")
	tried = admin.applyPolicy(t, next, "--prune", "--dry-run")
	contains(t, ok(t, tried), "-  - list\n+  - get\n", "+  name: absent\n", "--- Role "+namespace+"/local\n+++ /dev/null\n")
	contains(t, tried.Stderr, "ClusterRole absent is absent")
	equal(t, g.ownPolicy(t), before)
	contains(t, admin.applyPolicy(t, next).Stderr, "2 changed, 0 pruned")
	eventually(t, func() error { return member.get(usersPath).expect(403) })
	contains(t, g.ownPolicy(t), "/local")
	contains(t, admin.applyPolicy(t, next, "--prune").Stderr, "1 pruned")
	lacks(t, g.ownPolicy(t), "/local")
	contains(t, g.ownPolicy(t), "/by-hand", "/theirs", "/gatehouse:admin")
	fails(t, admin.applyPolicy(t, "# Nothing.", "--prune"), "whole set")
	fails(t, admin.applyPolicy(t, next, "-f", writeFile(t, "empty.yaml", nil), "--prune"), "empty.yaml: it holds no document", "--prune would delete")
	fails(t, admin.applyPolicy(t, strings.Replace(next, "rbac.authorization.k8s.io/v1beta1", "rbac.k8s.io/v1", 1), "--prune"), "--prune would delete")
	contains(t, admin.applyPolicy(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: by-hand}}", "--dry-run").Stderr, "no apply made it")
}

func TestPolicyApplyAppliesAllOrNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "", "--upstream-kubeconfig", enrolled)
	operator := g.newAccount(t, "operator")
	g.allowOwn(t, operator, `{apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: [get, create, update, delete]}, {apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}`)
	before := g.ownPolicy(t)
	fails(t, g.admin().applyPolicy(t, strings.Replace(teamPolicy, "verbs:", "resourceName: [x], verbs:", 1)),
		"nothing was applied", "policy.yaml, document 3 (line 12), items[0]", `ClusterRole "team"`, "rules[0].resourceName")
	fails(t, g.admin().applyPolicy(t, teamPolicy, "-n", "missing"), "nothing was applied", "items[1]", `"missing" not found`)
	fails(t, operator.applyPolicy(t, strings.Replace(teamPolicy, "[list]", "[delete]", 1)), "nothing was applied", "not currently held")
	equal(t, g.ownPolicy(t), before)

	// What only the real write meets is taken back.
	ok(t, operator.applyPolicy(t, teamPolicy))
	_, webhook := startWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: *r.DryRun || !strings.Contains(string(r.Object.Raw), "late")}
	})
	g.admissionPolicy(t, "%s, %s}", rulesFor("rbac.authorization.k8s.io", "clusterrolebindings", "CREATE"), webhook)
	fails(t, operator.applyPolicy(t, strings.NewReplacer("ClusterRole, name: team", "ClusterRole, name: late", "  metadata: {name: team}", "  metadata: {name: late}",
		"{name: local}", "{name: local, labels: {a: b}}").Replace(teamPolicy)), "taken back")
	lacks(t, g.ownPolicy(t), "/late")
	contains(t, operator.applyPolicy(t, teamPolicy).Stderr, "3 unchanged")
}

func TestPolicyCheckWarnsOfflineAndFailsOnlyOnErrors(t *testing.T) {
	t.Parallel()
	run := func(manifest string) lab.Result {
		return theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: []string{"policy", "check", "-f", "-"}, Stdin: strings.NewReader(manifest)})
	}
	clean := run(teamPolicy)
	ok(t, clean)
	lacks(t, clean.Stderr, "Warning")
	risky := run(strings.NewReplacer("ClusterRole, name: team", "ClusterRole, name: absent", "Group, name: team", "User, name: system:anonymous", "[list]", "[issue]").Replace(teamPolicy))
	ok(t, risky)
	contains(t, risky.Stderr, "ClusterRole absent is not in these files", "issue credentials for others", "anyone without a credential")
	for change, want := range map[[2]string]string{
		{"ClusterRole, name: team", "ClusterRole, name: gatehouse:admin"}:                      "do anything",
		{"  rules:", "  aggregationRule: {clusterRoleSelectors: [{matchLabels: }]}\n  rules:"}: "gathers every role",
		{"[list]", "[get list]"}:                `no request has the verb "get list"`,
		{"verbs:", "resourceNames: [], verbs:"}: "means every name",
	} {
		contains(t, run(strings.Replace(teamPolicy, change[0], change[1], 1)).Stderr, want)
	}
	lacks(t, run("apiVersion: v1\nkind: Secret\nstringData: {a: {{hunter2}}}\n---\nb: *hunter2").Stderr, "hunter2")
	fails(t, run(strings.Replace(teamPolicy, "kind: Group", `kind: "\e[2J"`, 1)), "stdin, document 1 (line 2)", `subjects[0].kind`, `\x1b`)
}

func TestEveryPublishedManifestLoads(t *testing.T) {
	t.Parallel()
	files := []string{writeFile(t, "team.yaml", []byte(teamPolicy))}
	if corpus := os.Getenv("GATEHOUSE_RBAC_CORPUS"); corpus != "" {
		files = append(files, must(filepath.Glob(filepath.Join(corpus, "*.yaml")))(t)...)
	}
	g := startGateway(t, "")
	for i, file := range files {
		set := fmt.Sprint("set-", i)
		ok(t, account{}.cli(t, "policy", "check", "-f", file))
		ok(t, g.admin().cli(t, "policy", "apply", "-f", file, "--set", set))
		// Counted apart from the reader: by the lines that name a kind, less those in a roleRef.
		text := readFile(t, file)
		want := len(regexp.MustCompile(`(?m)^[ -]*kind: (Cluster)?Role(Binding)?\s*$`).FindAllString(text, -1)) - len(regexp.MustCompile(`(?m)^[ -]*roleRef:\s*$`).FindAllString(text, -1))
		loaded := ok(t, g.admin().own(t, "get", "clusterroles,roles,clusterrolebindings,rolebindings", "-A", "-l", "gatehouse.auth/policy-set="+set, "-o", "name"))
		equal(t, fmt.Sprint(file, strings.Count(loaded, "\n")), fmt.Sprint(file, want))
		equal(t, ok(t, g.admin().cli(t, "policy", "apply", "-f", file, "--set", set, "--prune")), "")
	}
	t.Logf("%d files", len(files))
}
