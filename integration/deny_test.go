package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func denyManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: DenyRule, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// deny writes a rule for one user, and returns its name.
func (g *gateway) deny(t testing.TB, name, spec string) string {
	t.Helper()
	rule := unique("deny")
	ok(t, g.admin().ownFile(t, denyManifest(rule, fmt.Sprintf("subjects: [{kind: User, name: %q}], %s", name, spec)), "create"))
	return rule
}

const readMaps = `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]`

func TestADenyRuleAlsoRefusesTheWiderRequest(t *testing.T) {
	t.Parallel()
	g, a, closed, open := theGateway, almighty(t), newNamespace(t), newNamespace(t)
	c := g.as(t, a)
	rule := g.deny(t, a.name, `clusters: [default], namespaces: [`+closed+`], message: ask the data team, `+readMaps)
	c.get(configMaps(closed)+"/m").is(t, 403, rule, "ask the data team")
	for _, path := range []string{configMaps(closed), "/api/v1/configmaps", "/api/v1/configmaps?watch=1", "/api/v1/watch/configmaps"} {
		c.get(path).is(t, 403, rule)
	}
	for _, path := range []string{configMaps(open), "/clusters/front" + configMaps(closed), "/api/v1/namespaces/" + closed + "/pods"} {
		c.get(path).is(t, 200)
	}

	named := g.deny(t, a.name, `rules: [{apiGroups: [""], resources: [secrets], resourceNames: [root], verbs: [get, delete]}]`)
	secrets := "/api/v1/namespaces/" + open + "/secrets"
	for _, line := range []string{"GET /root", "GET ", "GET ?watch=1", "GET ?fieldSelector=metadata.name=root", "GET ?fieldSelector=metadata.name!=x", "DELETE /root", "DELETE "} {
		method, rest, _ := strings.Cut(line, " ")
		c.send(method, secrets+rest, "").is(t, 403, named)
	}
	c.get(secrets+"/other").is(t, 404)
	c.get(secrets+"?fieldSelector=metadata.name=other").is(t, 200)

	contains(t, a.kubectl(t, "auth", "can-i", "get", "configmaps", "--all-namespaces").Stdout, "no - ", rule)

	others := g.deny(t, a.name, `rules: [{apiGroups: [""], resources: [services/proxy, pods/exec], resourceNames: [db], verbs: [get]},
		{apiGroups: [""], resources: [serviceaccounts], resourceNames: [root], verbs: [create]}]`)
	for _, line := range []string{"GET services/db/proxy/", "GET services/db:80/proxy/", "GET services/https:db:443/proxy/", "POST pods/db/exec", "POST serviceaccounts"} {
		method, rest, _ := strings.Cut(line, " ")
		c.send(method, "/api/v1/namespaces/"+open+"/"+rest, "").is(t, 403, others)
	}

	ok(t, g.admin().own(t, "delete", "denyrule", rule))
	c.get("/api/v1/configmaps").is(t, 200)
}

func TestADenyRuleBindsTheRealCallerButNotExceptionsOrMasters(t *testing.T) {
	t.Parallel()
	g, team, rule := theGateway, unique("team"), unique("deny")
	allow(t, group(team), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	bound, exempt, outsider := g.newAccount(t, "bound", team), g.newAccount(t, "exempt", team), almighty(t)
	ok(t, g.admin().ownFile(t, denyManifest(rule, fmt.Sprintf(
		"subjects: [{kind: Group, name: %s}], exceptSubjects: [{kind: User, name: %s}], %s", team, exempt.name, readMaps)), "apply"))
	path := configMaps("default")
	g.as(t, bound).get(path).is(t, 403, rule)
	g.as(t, bound).get("/clusters/open"+path).is(t, 403, rule)
	g.as(t, bound).get(path, "Impersonate-User: "+outsider.name).is(t, 403, rule)
	g.as(t, bound).get(path, "Impersonate-User: x", "Impersonate-Group: system:masters").is(t, 403)
	g.as(t, outsider).get(path, "Impersonate-User: x", "Impersonate-Group: "+team).is(t, 403, rule)
	g.as(t, exempt).get(path).is(t, 200)
	g.withCert(t, must(theCluster.CA.Client(unique("master"), team, "system:masters"))(t)).get(path).is(t, 200)
	fails(t, bound.own(t, "delete", "denyrule", rule), "forbidden")
}

func TestADenyRuleCanBeTriedFirst(t *testing.T) {
	t.Parallel()
	g, a := theGateway, almighty(t)
	rule, c := g.deny(t, a.name, "mode: Audit, message: soon closed, "+readMaps), g.as(t, a)
	mode := func(mode string) {
		ok(t, g.admin().own(t, "patch", "denyrule", rule, "--type=merge", "-p", `{"spec":{"mode":"`+mode+`"}}`))
	}
	open := liveStreams{}
	open.follow("watch", c.stream(configMaps("default")+"?watch=1").Body)
	audited := c.get(configMaps("default")).is(t, 200)
	equal(t, audited.header.Get("Warning"), "")
	contains(t, g.eventOf(t, audited).Annotations["gatehouse.auth/would-deny"], rule)
	mode("Warn")
	warned := a.kubectl(t, "get", "configmaps")
	ok(t, warned)
	contains(t, warned.Stderr, "Warning", rule, "soon closed")
	open.allOpen(t)
	mode("Enforce")
	open.allEnd(t)
	fails(t, a.kubectl(t, "get", "configmaps"), rule, "soon closed")
}

func TestADenyRuleThatCanMatchNothingIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	const who = "subjects: [{kind: User, name: nobody}], "
	rule := func(text string) string { return who + "rules: [{" + text + "}]" }
	for spec, field := range map[string]string{
		"subjects: [], " + readMaps:                                                              "spec.subjects",
		`subjects: [{kind: User, name: "*"}], ` + readMaps:                                       "spec.subjects[0].name",
		`subjects: [{kind: Group, name: "system:masters"}], ` + readMaps:                         "spec.subjects[0].name",
		who + "exceptSubjects: [{kind: User, name: nobody}], " + readMaps:                        "spec.subjects[0].name",
		who + "mode: enforce, " + readMaps:                                                       "spec.mode",
		who + "clusters: [nowhere], " + readMaps:                                                 "spec.clusters[0]",
		who + `namespaces: ["prod-*"], ` + readMaps:                                              "spec.namespaces[0]",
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
		theGateway.as(t, theGateway.admin()).send("POST", "/gatehouse/apis/gatehouse.auth/v1/denyrules",
			denyManifest(unique("bad"), spec), "Content-Type: application/yaml").is(t, 422, field)
	}
}

func TestADenyRuleBindsWhereAPutWouldCreate(t *testing.T) {
	t.Parallel()
	g, a, namespace := theGateway, almighty(t), newNamespace(t)
	put := func(name string) reply {
		return g.as(t, a).send("PUT", "/api/v1/namespaces/"+namespace+"/endpoints/"+name, `{"metadata":{"name":"`+name+`","labels":{"k":"`+unique("v")+`"}}}`)
	}
	put("old").is(t, 201)
	rule := g.deny(t, a.name, `rules: [{apiGroups: [""], resources: [endpoints], verbs: [create]}]`)
	put("old").is(t, 200)
	put("new").is(t, 403, rule)
}

func TestAWriteThatMightCreateFailsWithItsDryRunOnlyIfTheRuleEnforces(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("dryRun") {
			io.WriteString(w, "no object")
		}
	})
	for _, mode := range []string{"Warn", "Enforce"} {
		g.deny(t, alice.name, "mode: "+mode+`, rules: [{apiGroups: [""], resources: [configmaps], verbs: [create]}]`)
		g.as(t, alice).send("PUT", configMaps("n")+"/m", "{}").is(t, map[string]int{"Warn": 200, "Enforce": 503}[mode])
	}
}
