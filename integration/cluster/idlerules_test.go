package cluster

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestARuleThatMatchesNothingSaysSoWhenWrittenAndInTheDoctor(t *testing.T) {
	t.Parallel()
	provider := StartSignOnProvider(t)
	g := StartGateway(t, provider.Config()+fmt.Sprintf(`
clusters: [{name: prod, kubeconfig: %s}]
services: [{name: app, url: %q}]
recording: {rules: [{groups: [contractors]}, {namespaces: [no-such-place]}, {groups: ["sso:contractors"]}]}
`, Enrolled(t), provider.URL))
	g.AddUser(t, "member", "team")
	const everyone = `subjects: [{kind: Group, name: "system:authenticated"}], mode: Audit, `
	deny := func(scope, rule string) string { return everyone + scope + "rules: [{" + rule + "}]" }
	path := func(scope, verb, url string) string {
		return deny(scope, fmt.Sprintf("verbs: [%q], nonResourceURLs: [%q]", verb, url))
	}
	resource := func(scope, verb, group, name string) string {
		return deny(scope, fmt.Sprintf("verbs: [%q], apiGroups: [%q], resources: [%q]", verb, group, name))
	}
	policy := func(scope, operation, group, name string) string {
		return scope + "mode: Audit, " + Validating("true") + ", " + RulesFor(group, fmt.Sprintf("%q", name), operation)
	}
	const own, prod, inDefault = "clusters: [gatehouse], ", "clusters: [prod], ", "namespaces: [default], "
	// An empty warning is for a rule that binds.
	cases := [][2]string{
		{path("", "post", "/gatehouse/console-link"), `write "/console-link", with clusters: [gatehouse]`},
		{path("", "post", "/console-link"), ""},
		{path(prod, "post", "/console-link"), "belongs to the gateway's own API"},
		{path("", "get", "/console-link"), "its request's method"},
		{path("", "*", "/gatehouse/*"), `write "*"`},
		{path("", "*", "/login/*"), "without asking who calls"},
		{path(own, "get", "/readyz"), "without asking who calls"},
		{path("", "get", "/readyz"), ""},
		{path("", "get", "/clusters/prod/metrics"), `write "/metrics"`},
		{path("", "get", "/api/v1/namespaces/*"), "path of a resource"},
		{path("", "get", "/metrics?x=1"), "query"},
		{path(own, "get", "/doctr"), "no such path"},
		{path(own, "get", "/apis/*"), ""},
		{path("", "get", "/services/app/admin*"), ""},
		{path("", "get", "/services/*"), ""},
		{path("", "get", "/services/app"), ""},
		{path("", "get", "/services/other/*"), "no service"},
		{path(prod, "get", "/services/app/*"), "belongs to the gateway's own API"},
		{path(prod, "*", "*"), ""},

		{resource(prod, "create", "gatehouse.auth", "accesstokens"), "belongs to the gateway's own API"},
		{resource(prod, "*", "gatehouse.auth", "*"), "belongs to the gateway's own API"},
		{resource(own, "get", "", "secrets"), `add "prod" to spec.clusters`},
		{resource("", "get", "gatehouse.auth", "user"), `you may mean "users"`},
		{resource("", "get", "networking.k8s.io", "ingress"), `you may mean "ingresses"`},
		{resource("", "get", "rbac.authorization.k8s.io", "secrets"), `in the API group ""`},
		{resource("", "get", "app", "*"), "no cluster has"},
		{resource("", "get", "*", "*/logs"), "no cluster has"},
		{resource("", "get", "example.org", "things"), "yet to be installed"},
		{resource(prod, "get", "", "users"), `one of ["get"]`},
		{resource("", "impersonate", "", "pods"), `one of ["impersonate"]`},
		{resource("", "delete", "", "pods/log"), `one of ["delete"]`},
		{resource(own, "issue", "gatehouse.auth", "accesstokens"), `one of ["issue"]`},
		{resource(inDefault, "*", "gatehouse.auth", "*"), "outside the rule's namespaces"},
		{deny(inDefault, `verbs: [get], apiGroups: [""], resources: [pods, nodes]`), `"nodes" matches nothing: it lies outside`},
		{deny("", `verbs: [get], apiGroups: [apps, extension], resources: ["*"]`), `apiGroups: "extension"`},
		{resource("namespaces: [no-such-place], ", "get", "", "pods"), `the namespace "no-such-place"`},
		{resource(inDefault, "delete", "", "namespaces"), ""},
		{resource(inDefault, "*", "*", "*"), ""},
		{resource("", "create", "", "pods/exec"), ""},
		{resource("", "impersonate", "", "users"), ""},
		{resource("", "impersonate", "authentication.k8s.io", "userextras/scopes"), ""},
		{resource(own, "assign", "gatehouse.auth", "groups"), ""},
		{resource(own, "create", "gatehouse.auth", "accesstokens/self"), ""},
		{resource(own+inDefault, "bind", "rbac.authorization.k8s.io", "roles"), ""},

		{"subjects: [{kind: Group, name: contractors}], " + ReadMaps, `you may mean "sso:contractors"`},
		{`subjects: [{kind: Group, name: "sso:contractors"}], ` + ReadMaps, ""},
		{"subjects: [{kind: Group, name: team}], " + ReadMaps, ""},
		{"subjects: [{kind: User, name: member}], exceptSubjects: [{kind: Group, name: team}], " + ReadMaps, "only callers who are exempt"},

		{policy(prod, "CREATE", "gatehouse.auth", "users"), "belongs to the gateway's own API"},
		{policy(own, "CREATE", "apps", "deployments"), `add "prod" to spec.clusters`},
		{policy("", "CREATE", "authentication.k8s.io", "tokenreviews"), "use a deny rule"},
		{policy("", `"*"`, "", "pods/log"), "use a deny rule"},
		{policy("", "DELETE", "apps", "deployments/scale"), `one of ["DELETE"]`},
		{policy(inDefault, "CREATE", "gatehouse.auth", "*"), "outside the rule's namespaces"},
		{policy("subjects: [{kind: Group, name: contractors}], ", "CREATE", "", "pods"), "sso:contractors"},
		{policy(`exceptSubjects: [{kind: Group, name: "system:authenticated"}], `, "CREATE", "", "pods"), "only callers who are exempt"},
		{policy("", "CONNECT", "", "pods/*"), ""},
		{policy(inDefault, "CREATE", "", "namespaces"), ""},
		{policy("", "UPDATE", "apps", "deployments"), ""},
	}
	admin, titles := g.As(t, g.Admin()), map[string]string{}
	for i, c := range cases {
		spec, want, name := c[0], c[1], fmt.Sprint("case-", i)
		resource, title, manifest := "denyrules", "deny rule ", DenyManifest(name, spec)
		if strings.Contains(spec, "validations") {
			resource, title, manifest = "admissionpolicies", "admission policy ", PolicyManifest(name, spec)
		}
		reply := admin.Send("POST", OwnPath+resource, manifest, AsYAML)
		warnings := strings.ReplaceAll(strings.Join(reply.Is(t, 201).Header.Values("Warning"), "\n"), `\"`, `"`)
		if !strings.Contains(warnings, want) || want == "" && warnings != "" {
			t.Errorf("%s\nwarns of %s\nwant %q", spec, warnings, want)
		}
		titles["warning rules, "+title+name+": "] = want
	}

	ofRules := func(report string) (lines []string) {
		for line := range strings.Lines(report) {
			if strings.HasPrefix(line, "warning rules") {
				lines = append(lines, line)
			}
		}
		return lines
	}
	live := Diagnosis(t, g.Admin())
	for title, want := range titles {
		_, after, named := strings.Cut(live, title)
		line, _, _ := strings.Cut(after, "\n")
		Equal(t, named, want != "")
		Contains(t, line, want)
	}
	Contains(t, live, `recording.rules[0]: the group "contractors" matches nobody`, `recording.rules[1]: namespaces:`)
	Lacks(t, live, "recording.rules[2]")
	config := filepath.Join(g.Dir, "gatehouse.yaml")
	Equal(t, ofRules(Diagnosis(t, Account{}, "--config", config)), ofRules(live))
	Check(t, g.Stop())
	Equal(t, ofRules(Diagnosis(t, Account{}, "--config", config)), ofRules(live))
}

func TestAStoredRuleThatMatchesNothingIsNamedAndCanBeEditedAndDeleted(t *testing.T) {
	t.Parallel()
	prefix, etcd := "/"+Unique("idle"), EtcdClient(t)
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "")
	g := StartGateway(t, config, "--upstream-kubeconfig", Enrolled(t))
	const head = `{"apiVersion":"gatehouse.auth/v1","kind":%q,"metadata":{"name":"old","uid":"1","finalizers":["example.com/hold"]},` +
		`"spec":{"mode":"Warn","clusters":["gone","default"],%s}}`
	for resource, stored := range map[string]string{
		"denyrules": fmt.Sprintf(head, "DenyRule", `"subjects":[{"kind":"Group","apiGroup":"rbac.authorization.k8s.io","name":"nobody"}],`+
			`"rules":[{"verbs":["get"],"apiGroups":["policy"],"resources":["podsecuritypolicies"]}]`),
		"admissionpolicies": fmt.Sprintf(head, "AdmissionPolicy", `"validations":[{"expression":"true"}],`+
			`"rules":[{"operations":["CREATE"],"apiGroups":["policy"],"resources":["podsecuritypolicies"]}]`),
	} {
		Must(etcd.Put(t.Context(), prefix+"/"+resource+"/old", stored))(t)
		report := Diagnosis(t, g.Admin())
		Contains(t, report, `old: spec.clusters: the gateway serves no cluster "gone"`,
			`old: spec.rules[0].resources: "podsecuritypolicies"`)
		admin, path := g.As(t, g.Admin()), OwnPath+resource+"/old"
		Contains(t, admin.Send("PATCH", path, `{"spec":{"mode":"Enforce"}}`, AsMerge).Is(t, 200).Header.Get("Warning"), "gone")
		admin.Send("PATCH", path, `{"spec":{"namespaces":["default"]}}`, AsMerge).Is(t, 422, "can match nothing")
		admin.Send("DELETE", path, "").Is(t, 200)
		admin.Send("PATCH", path, `{"metadata":{"finalizers":null}}`, AsMerge).Is(t, 200)
		admin.Get(path).Is(t, 404)
	}
	Lacks(t, Diagnosis(t, g.Admin()), " rules")
	g.Deny(t, g.AddUser(t, "member"), ReadMaps)
	Contains(t, Diagnosis(t, g.Admin()), "ok rules: ")
}
