package cluster

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestADenyRuleAlsoRefusesTheWiderRequest(t *testing.T) {
	t.Parallel()
	g, a, closed, open := SharedGateway(t), almighty(t), NewNamespace(t), NewNamespace(t)
	c := g.As(t, a)
	rule := g.Deny(t, a.Name, `clusters: [default], namespaces: [`+closed+`], message: ask the data team, `+ReadMaps)
	c.Get(ConfigMaps(closed)+"/m").Is(t, 403, rule, "ask the data team")
	for _, path := range []string{ConfigMaps(closed), "/api/v1/configmaps", "/api/v1/configmaps?watch=1", "/api/v1/watch/configmaps"} {
		c.Get(path).Is(t, 403, rule)
	}
	for _, path := range []string{ConfigMaps(open), "/clusters/front" + ConfigMaps(closed), "/api/v1/namespaces/" + closed + "/pods"} {
		c.Get(path).Is(t, 200)
	}

	named := g.Deny(t, a.Name, `rules: [{apiGroups: [""], resources: [secrets], resourceNames: [root], verbs: [get, delete]}]`)
	secrets := "/api/v1/namespaces/" + open + "/secrets"
	for _, line := range []string{
		"GET /root", "GET ", "GET ?watch=1", "GET ?fieldSelector=metadata.name=root",
		"GET ?fieldSelector=metadata.name!=x", "DELETE /root", "DELETE ",
	} {
		method, rest, _ := strings.Cut(line, " ")
		c.Send(method, secrets+rest, "").Is(t, 403, named)
	}
	c.Get(secrets+"/other").Is(t, 404)
	c.Get(secrets+"?fieldSelector=metadata.name=other").Is(t, 200)

	Contains(t, a.Kubectl(t, "auth", "can-i", "get", "configmaps", "--all-namespaces").Stdout, "no - ", rule)

	others := g.Deny(t, a.Name, `rules: [{apiGroups: [""], resources: [services/proxy, pods/exec], resourceNames: [db], verbs: [get]},
		{apiGroups: [""], resources: [serviceaccounts], resourceNames: [root], verbs: [create]}]`)
	for _, line := range []string{
		"GET services/db/proxy/", "GET services/db:80/proxy/", "GET services/https:db:443/proxy/",
		"POST pods/db/exec", "POST serviceaccounts",
	} {
		method, rest, _ := strings.Cut(line, " ")
		c.Send(method, "/api/v1/namespaces/"+open+"/"+rest, "").Is(t, 403, others)
	}

	OK(t, g.Admin().Own(t, "delete", "denyrule", rule))
	c.Get("/api/v1/configmaps").Is(t, 200)
}

func TestADenyRuleBindsTheRealCallerButNotExceptionsOrMasters(t *testing.T) {
	t.Parallel()
	g, team, rule := SharedGateway(t), Unique("team"), Unique("deny")
	Allow(t, Group(team), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	bound, exempt, outsider := g.NewAccount(t, "bound", team), g.NewAccount(t, "exempt", team), almighty(t)
	OK(t, g.Admin().OwnFile(t, DenyManifest(rule, fmt.Sprintf(
		"subjects: [{kind: Group, name: %s}], exceptSubjects: [{kind: User, name: %s}], %s", team, exempt.Name, ReadMaps)), "apply"))
	path := ConfigMaps("default")
	g.As(t, bound).Get(path).Is(t, 403, rule)
	g.As(t, bound).Get("/clusters/open"+path).Is(t, 403, rule)
	g.As(t, bound).Get(path, "Impersonate-User: "+outsider.Name).Is(t, 403, rule)
	g.As(t, bound).Get(path, "Impersonate-User: x", "Impersonate-Group: system:masters").Is(t, 403)
	g.As(t, outsider).Get(path, "Impersonate-User: x", "Impersonate-Group: "+team).Is(t, 403, rule)
	g.As(t, exempt).Get(path).Is(t, 200)
	g.WithCert(t, Must(SharedCluster(t).CA.Client(Unique("master"), team, "system:masters"))(t)).Get(path).Is(t, 200)
	Fails(t, bound.Own(t, "delete", "denyrule", rule), "forbidden")
}

func TestADenyRuleCanBeTriedFirst(t *testing.T) {
	t.Parallel()
	g, a := SharedGateway(t), almighty(t)
	rule, c := g.Deny(t, a.Name, "mode: Audit, message: soon closed, "+ReadMaps), g.As(t, a)
	mode := func(mode string) {
		OK(t, g.Admin().Own(t, "patch", "denyrule", rule, "--type=merge", "-p", `{"spec":{"mode":"`+mode+`"}}`))
	}
	open := LiveStreams{}
	open.Follow("watch", c.Stream(ConfigMaps("default")+"?watch=1").Body)
	audited := c.Get(ConfigMaps("default")).Is(t, 200)
	Equal(t, audited.Header.Get("Warning"), "")
	Contains(t, g.EventOf(t, audited).Annotations["gatehouse.auth/would-deny"], rule)
	mode("Warn")
	warned := a.Kubectl(t, "get", "configmaps")
	OK(t, warned)
	Contains(t, warned.Stderr, "Warning", rule, "soon closed")
	open.AllOpen(t)
	mode("Enforce")
	open.AllEnd(t)
	Fails(t, a.Kubectl(t, "get", "configmaps"), rule, "soon closed")
}

func TestADenyRuleThatCanMatchNothingIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	const who = "subjects: [{kind: User, name: nobody}], "
	rule := func(text string) string { return who + "rules: [{" + text + "}]" }
	for spec, field := range map[string]string{
		"subjects: [], " + ReadMaps:                                                              "spec.subjects",
		`subjects: [{kind: User, name: "*"}], ` + ReadMaps:                                       "spec.subjects[0].name",
		`subjects: [{kind: Group, name: "system:masters"}], ` + ReadMaps:                         "spec.subjects[0].name",
		who + "exceptSubjects: [{kind: User, name: nobody}], " + ReadMaps:                        "spec.subjects[0].name",
		who + "mode: enforce, " + ReadMaps:                                                       "spec.mode",
		who + "clusters: [nowhere], " + ReadMaps:                                                 "spec.clusters[0]",
		who + `namespaces: ["prod-*"], ` + ReadMaps:                                              "spec.namespaces[0]",
		who + `namespaces: [prod], rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]`: "spec.rules[0].resources",
		rule(`apiGroups: ["*"], resources: ["*"], verbs: [escalate]`):                            "spec.rules[0].verbs[0]",
		who + "rules: []":                                                               "spec.rules",
		rule(`resources: [pods], verbs: [get]`):                                         "spec.rules[0].apiGroups",
		rule(`apiGroups: [""], resources: [pods], verbs: [exec]`):                       "spec.rules[0].verbs[0]",
		rule(`apiGroups: [""], resources: [secret], verbs: [get]`):                      "spec.rules[0].resources",
		rule(`apiGroups: [""], resources: [deployments], verbs: [get]`):                 "spec.rules[0].resources",
		rule(`apiGroups: [""], resources: ["pods/*"], verbs: [get]`):                    "spec.rules[0].resources[0]",
		rule(`apiGroups: [apps/v1], resources: [deployments], verbs: [get]`):            "spec.rules[0].apiGroups[0]",
		rule(`apiGroups: [""], resources: [pods], resourceNames: ["a*"], verbs: [get]`): "spec.rules[0].resourceNames[0]",
		rule(`nonResourceURLs: [metrics], verbs: [get]`):                                "spec.rules[0].nonResourceURLs[0]",
	} {
		SharedGateway(t).As(t, SharedGateway(t).Admin()).Send("POST", "/gatehouse/apis/gatehouse.auth/v1/denyrules",
			DenyManifest(Unique("bad"), spec), "Content-Type: application/yaml").Is(t, 422, field)
	}
}

func TestADenyRuleBindsWhereAPutWouldCreate(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	put := func(name string) Reply {
		return g.As(t, a).Send("PUT", "/api/v1/namespaces/"+namespace+"/endpoints/"+name,
			`{"metadata":{"name":"`+name+`","labels":{"k":"`+Unique("v")+`"}}}`)
	}
	put("old").Is(t, 201)
	rule := g.Deny(t, a.Name, `rules: [{apiGroups: [""], resources: [endpoints], verbs: [create]}]`)
	put("old").Is(t, 200)
	put("new").Is(t, 403, rule)
}
