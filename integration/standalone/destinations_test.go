package standalone

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func clusterRole(name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, %s}\n", name, rest)
}

func clusterRoleBinding(name, role string, groups ...string) string {
	return fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s}, "+
		"roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: Group, name: %s}]}\n",
		name, role, strings.Join(groups, "}, {kind: Group, name: "))
}

func allowing(verbs, group, resources string) string {
	return fmt.Sprintf("rules: [{verbs: [%s], apiGroups: [%q], resources: [%s]}]", verbs, group, resources)
}

func TestACommandNamesItsDestinationOnStderr(t *testing.T) {
	t.Parallel()
	g, _, _ := Mocked(t, "")
	for _, command := range []string{
		"user add bob", "user list -o json", "token create --user bob", "cert list", "sshkey list", "session list", "grant list",
		"why get pods", "doctor", "policy apply --dry-run -f " + WriteFile(t, "policy.yaml", []byte(clusterRole("r", ""))),
	} {
		result := g.Admin().CLI(t, strings.Fields(command+" --context default")...)
		first, _, _ := strings.Cut(result.Stderr, "\n")
		Equal(t, first, "Using the gateway's own API at https://"+g.Addr+"/gatehouse, which all its clusters share.")
		Lacks(t, result.Stdout, "Using")
	}
	listed := g.Admin().CLI(t, "node-token", "list")
	Contains(t, listed.Stderr, `Using the cluster "default", through the gateway at https://`+g.Addr+".")
	Lacks(t, listed.Stderr, "own API")
}

func TestAClustersContextMakesNobodyTheGatewaysAdministrator(t *testing.T) {
	t.Parallel()
	g, _, _ := Mocked(t, "")
	admin, everything := g.Admin(), allowing(`"*"`, "*", `"*"`)
	gathering := func(label string) string {
		return "aggregationRule: {clusterRoleSelectors: [{matchLabels: {" + label + "}}]}"
	}
	guard := func(verbs string) string {
		return "---\n" + DenyManifest("guard", "subjects: [{kind: Group, name: ops}], "+allowing(verbs, "gatehouse.auth", "users")) + "\n"
	}
	stored := clusterRole("mild", allowing("list", "", "pods")) + clusterRoleBinding("mild", "mild", "dev") +
		clusterRole("gathers", gathering("into: gathers")) + clusterRoleBinding("gathers", "gathers", "dev") +
		clusterRole("strong, labels: {power: all}", everything) + clusterRoleBinding("ops", "strong", "ops") +
		clusterRoleBinding("early", "later", "dev") + guard(`"*"`)
	OK(t, admin.ApplyPolicy(t, stored, "--context", "gatehouse", "--all-kinds"))
	before := g.OwnPolicy(t)
	bound := func(rest string) string { return clusterRole("r", rest) + clusterRoleBinding("r", "r", "dev") }
	for route, manifest := range map[string]string{
		"a wildcard":                bound(everything),
		"every verb on the own API": bound(allowing(`"*"`, "gatehouse.auth", `"*"`)),
		"escalate":                  bound(allowing("escalate", "rbac.authorization.k8s.io", "clusterroles")),
		"bind":                      bound(allowing("bind", "*", "clusterroles")),
		"impersonate":               bound(allowing("impersonate", "", "groups")),
		"issue":                     bound(allowing("issue", "gatehouse.auth", "users")),
		"assign":                    bound(allowing("assign", "gatehouse.auth", "groups")),
		"writing deny rules":        bound(allowing("delete", "gatehouse.auth", "denyrules")),
		"a default role":            clusterRoleBinding("b", "gatehouse:admin", "dev"),
		"a stored role":             clusterRoleBinding("b", "strong", "dev"),
		"one more subject":          clusterRoleBinding("ops", "strong", "ops", "dev"),
		"another role":              clusterRoleBinding("mild", "strong", "dev"),
		"a bound role":              clusterRole("mild", everything),
		"everyone's role":           clusterRole(`"gatehouse:discovery"`, everything),
		"an awaited role":           clusterRole("later", everything),
		"a label":                   clusterRole("strong, labels: {into: gathers}", everything),
		"a selector":                clusterRole("gathers", gathering("power: all")),
		"a chain of selectors":      clusterRole("link, labels: {into: gathers}", gathering("power: all")),
		"a weaker deny rule":        guard("list"),
		"a mutating webhook": PolicyManifest("p", RulesFor("rbac.authorization.k8s.io", "clusterrolebindings", "CREATE")+
			", clusters: [gatehouse], webhook: {url: 'https://"+g.Addr+"', mutating: true}"),
	} {
		t.Run(route, func(t *testing.T) {
			args := []string{"--context", "default"}
			if strings.Contains(manifest, "gatehouse.auth/v1") {
				args = append(args, "--all-kinds")
			}
			Fails(t, admin.ApplyPolicy(t, manifest, args...),
				"nothing was applied", "gateway's administrator", "kubectl --context default apply", "--context gatehouse")
		})
	}
	Fails(t, admin.ApplyPolicy(t, bound(everything), "--context", "default", "--dry-run"), `would let the Group "dev" do anything`)
	Equal(t, g.OwnPolicy(t), before)

	for _, harmless := range []string{
		stored, bound(allowing("get", "", "pods")), clusterRole("unbound", everything), clusterRoleBinding("b", "gathers", "qa"),
	} {
		result := admin.ApplyPolicy(t, harmless, "--context", "default")
		OK(t, result)
		Contains(t, result.Stderr, `nothing in the cluster of the context "default"`)
	}
	current := admin.ApplyPolicy(t, bound(everything))
	OK(t, current)
	Contains(t, current.Stderr, "Warning: this changes no cluster, and may make someone the gateway's administrator")
}
