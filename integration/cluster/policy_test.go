package cluster

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestPolicyApplyShowsItsDiffAndCanTryAndPrune(t *testing.T) {
	t.Parallel()
	g, namespace := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t)), NewNamespace(t)
	admin, member := g.Admin(), g.As(t, g.NewAccount(t, "member", "team"))
	OK(t, admin.Own(t, "create", "clusterrole", "by-hand", "--verb", "get", "--non-resource-url", "/x"))
	OK(t, admin.ApplyPolicy(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: theirs}}",
		"--set", "others"))
	before := g.OwnPolicy(t)
	tried := admin.ApplyPolicy(t, TeamPolicy, "-n", namespace, "--dry-run")
	Contains(t, OK(t, tried), "--- /dev/null\n+++ ClusterRole team\n", "+++ Role "+namespace+"/local\n", "+  - users\n")
	Contains(t, tried.Stderr, "Skipped 1 of other kinds: 1 ServiceAccount", "3 created", "dry run")
	Equal(t, g.OwnPolicy(t), before)

	Equal(t, OK(t, admin.ApplyPolicy(t, TeamPolicy, "-n", namespace)), tried.Stdout)
	Eventually(t, func() error { return member.Get(UsersPath).Expect(200) })
	before = g.OwnPolicy(t)
	again := admin.ApplyPolicy(t, "\ufeff"+strings.ReplaceAll(TeamPolicy, "\n", "\r\n"), "-n", namespace, "--prune")
	Equal(t, OK(t, again), "")
	Contains(t, again.Stderr, "0 created, 0 changed, 0 pruned, 3 unchanged")

	// Another verb, another role for the binding, and one object fewer.
	next, _, _ := strings.Cut(strings.NewReplacer("[list]", "[get]", "ClusterRole, name: team", "ClusterRole, name: absent").
		Replace(TeamPolicy), "- apiVersion: rbac.authorization.k8s.io/v1\n  kind: Role")
	tried = admin.ApplyPolicy(t, next, "--prune", "--dry-run")
	Contains(t, OK(t, tried), "-  - list\n+  - get\n", "+  name: absent\n", "--- Role "+namespace+"/local\n+++ /dev/null\n")
	Contains(t, tried.Stderr, "ClusterRole absent is absent")
	Equal(t, g.OwnPolicy(t), before)
	Contains(t, admin.ApplyPolicy(t, next).Stderr, "2 changed, 0 pruned")
	Eventually(t, func() error { return member.Get(UsersPath).Expect(403) })
	Contains(t, g.OwnPolicy(t), "/local")
	Contains(t, admin.ApplyPolicy(t, next, "--prune").Stderr, "1 pruned")
	Lacks(t, g.OwnPolicy(t), "/local")
	Contains(t, g.OwnPolicy(t), "/by-hand", "/theirs", "/gatehouse:admin")
	Fails(t, admin.ApplyPolicy(t, "# Nothing.", "--prune"), "whole set")
	Fails(t, admin.ApplyPolicy(t, next, "-f", WriteFile(t, "empty.yaml", nil), "--prune"),
		"empty.yaml: it holds no document", "--prune would delete")
	Fails(t, admin.ApplyPolicy(t, strings.Replace(next, "rbac.authorization.k8s.io/v1beta1", "rbac.k8s.io/v1", 1), "--prune"),
		"--prune would delete")
	Contains(t, admin.ApplyPolicy(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: by-hand}}",
		"--dry-run").Stderr, "no apply made it")
}

func TestPolicyApplyAppliesAllOrNothing(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t))
	operator := g.NewAccount(t, "operator")
	g.AllowOwn(t, operator, `{apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: [get, create, update, delete]}, `+
		`{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}`)
	before := g.OwnPolicy(t)
	Fails(t, g.Admin().ApplyPolicy(t, strings.Replace(TeamPolicy, "verbs:", "resourceName: [x], verbs:", 1)),
		"nothing was applied", "policy.yaml, document 3 (line 12), items[0]", `ClusterRole "team"`, "rules[0].resourceName")
	Fails(t, g.Admin().ApplyPolicy(t, TeamPolicy, "-n", "missing"), "nothing was applied", "items[1]", `"missing" not found`)
	Fails(t, operator.ApplyPolicy(t, strings.Replace(TeamPolicy, "[list]", "[delete]", 1)), "nothing was applied", "not currently held")
	Equal(t, g.OwnPolicy(t), before)

	// What only the real write meets is taken back.
	OK(t, operator.ApplyPolicy(t, TeamPolicy))
	_, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: *r.DryRun || !strings.Contains(string(r.Object.Raw), "late")}
	})
	g.AdmissionPolicy(t, "%s, %s}", RulesFor("rbac.authorization.k8s.io", "clusterrolebindings", "CREATE"), webhook)
	late := strings.NewReplacer("ClusterRole, name: team", "ClusterRole, name: late",
		"  metadata: {name: team}", "  metadata: {name: late}", "{name: local}", "{name: local, labels: {a: b}}").Replace(TeamPolicy)
	Fails(t, operator.ApplyPolicy(t, late), "taken back")
	Lacks(t, g.OwnPolicy(t), "/late")
	Contains(t, operator.ApplyPolicy(t, TeamPolicy).Stderr, "3 unchanged")
}
