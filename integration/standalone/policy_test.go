package standalone

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestPolicyCheckWarnsOfflineAndFailsOnlyOnErrors(t *testing.T) {
	t.Parallel()
	run := func(manifest string) lab.Result {
		return Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: []string{"policy", "check", "-f", "-"}, Stdin: strings.NewReader(manifest),
		})
	}
	clean := run(TeamPolicy)
	OK(t, clean)
	Lacks(t, clean.Stderr, "Warning")
	risky := run(strings.NewReplacer("ClusterRole, name: team", "ClusterRole, name: absent",
		"Group, name: team", "User, name: system:anonymous", "[list]", "[issue]").Replace(TeamPolicy))
	OK(t, risky)
	Contains(t, risky.Stderr, "ClusterRole absent is not in these files", "issue credentials for others", "anyone without a credential")
	for change, want := range map[[2]string]string{
		{"ClusterRole, name: team", "ClusterRole, name: gatehouse:admin"}:                      "do anything",
		{"  rules:", "  aggregationRule: {clusterRoleSelectors: [{matchLabels: }]}\n  rules:"}: "gathers every role",
		{"[list]", "[get list]"}:                `no request has the verb "get list"`,
		{"verbs:", "resourceNames: [], verbs:"}: "means every name",
	} {
		Contains(t, run(strings.Replace(TeamPolicy, change[0], change[1], 1)).Stderr, want)
	}
	Lacks(t, run("apiVersion: v1\nkind: Secret\nstringData: {a: {{hunter2}}}\n---\nb: *hunter2").Stderr, "hunter2")
	Fails(t, run(strings.Replace(TeamPolicy, "kind: Group", `kind: "\e[2J"`, 1)), "stdin, document 1 (line 2)", `subjects[0].kind`, `\x1b`)
}

func TestEveryPublishedManifestLoads(t *testing.T) {
	t.Parallel()
	files := []string{WriteFile(t, "team.yaml", []byte(TeamPolicy))}
	if corpus := os.Getenv("GATEHOUSE_RBAC_CORPUS"); corpus != "" {
		files = append(files, Must(filepath.Glob(filepath.Join(corpus, "*.yaml")))(t)...)
	}
	g := StartGateway(t, "")
	for i, file := range files {
		set := fmt.Sprint("set-", i)
		OK(t, Account{}.CLI(t, "policy", "check", "-f", file))
		OK(t, g.Admin().CLI(t, "policy", "apply", "-f", file, "--set", set))
		// Counted apart from the reader: by the lines that name a kind, less those in a roleRef.
		text := ReadFile(t, file)
		want := len(regexp.MustCompile(`(?m)^[ -]*kind: (Cluster)?Role(Binding)?\s*$`).
			FindAllString(text, -1)) - len(regexp.MustCompile(`(?m)^[ -]*roleRef:\s*$`).FindAllString(text, -1))
		loaded := OK(t, g.Admin().Own(t, "get", "clusterroles,roles,clusterrolebindings,rolebindings",
			"-A", "-l", "gatehouse.auth/policy-set="+set, "-o", "name"))
		Equal(t, fmt.Sprint(file, strings.Count(loaded, "\n")), fmt.Sprint(file, want))
		Equal(t, OK(t, g.Admin().CLI(t, "policy", "apply", "-f", file, "--set", set, "--prune")), "")
	}
	t.Logf("%d files", len(files))
}
