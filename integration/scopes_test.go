package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

func (g *gateway) scoped(t testing.TB, name string, scopes ...string) account {
	t.Helper()
	var flags []string
	for _, scope := range scopes {
		flags = append(flags, "--scope", scope)
	}
	return g.tokenFor(t, name, flags...)
}

// almighty is a user who may do everything in the shared cluster, by RBAC.
func almighty(t testing.TB) account {
	t.Helper()
	a := theGateway.newAccount(t, "almighty")
	allow(t, user(a.name), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	return a
}

func TestARoleScopeKeepsToItsRoleAndNamespaceAndYieldsNoCredential(t *testing.T) {
	t.Parallel()
	g, a, namespace := theGateway, almighty(t), newNamespace(t)
	addPod(t, namespace, "true")
	in := "/api/v1/namespaces/" + namespace
	view := g.as(t, g.scoped(t, a.name, "role:view:"+namespace))
	view.get(configMaps(namespace)).is(t, 200)
	view.get(configMaps("default")).is(t, 403, "role:view:"+namespace)
	view.get("/api/v1/configmaps").is(t, 403, "scopes")
	view.send("POST", configMaps(namespace), `{"metadata":{"name":"m"}}`).is(t, 403, "scopes")
	view.get(configMaps("default"), "Impersonate-User: "+a.name).is(t, 403, "scopes")

	guarded, escalating := g.as(t, g.scoped(t, a.name, "role:cluster-admin:*")), g.as(t, g.scoped(t, a.name, "role:cluster-admin:*:!"))
	guarded.get(configMaps(namespace)).is(t, 200)
	for line, code := range map[string]int{
		"GET " + in + "/secrets": 200, "POST " + in + "/serviceaccounts/default/token": 201, "POST " + in + "/pods/p/exec": 400,
		"POST /apis/certificates.k8s.io/v1/certificatesigningrequests":               422,
		"POST /apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/roles": 422,
	} {
		method, path, _ := strings.Cut(line, " ")
		guarded.send(method, path, "{}").is(t, 403, `":!"`)
		if got := escalating.send(method, path, "{}"); got.code != code {
			t.Errorf("%s with :!: got %d %s, want %d", line, got.code, got.body, code)
		}
	}
	as := "Impersonate-User: " + a.name
	guarded.get(configMaps(namespace), as).is(t, 403, `":!"`)
	escalating.get(configMaps(namespace), as).is(t, 200)

	// A scope gives nothing that the user lacks.
	g.as(t, g.scoped(t, g.newAccount(t, "nobody").name, "role:cluster-admin:*:!")).get(configMaps(namespace)).is(t, 403, "no RBAC rule")
}

func TestAScopeBindsAfterImpersonationAndWhereAnApplyWouldCreate(t *testing.T) {
	t.Parallel()
	g, a, namespace, role := theGateway, almighty(t), newNamespace(t), unique("editor")
	ok(t, clusterAdmin().kubectl(t, "create", "-f", writeFile(t, "role.yaml", []byte(grant(role,
		`{apiGroups: [""], resources: [configmaps, endpoints], verbs: [get, update, patch]}, {apiGroups: [""], resources: [users], verbs: [impersonate]}`,
		user(role))))))
	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "configmap", "old"))
	c := g.as(t, g.scoped(t, a.name, "role:"+role+":*:!"))
	eventually(t, func() error { return c.get(configMaps(namespace) + "/old").expect(200) })
	c.get(configMaps(namespace)+"/old", "Impersonate-User: "+a.name).is(t, 200)
	c.get(configMaps(namespace), "Impersonate-User: "+a.name).is(t, 403, "scopes")
	apply := func(name string) reply {
		return c.send("PATCH", configMaps(namespace)+"/"+name+"?fieldManager=test",
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: `+name+`}, data: {k: v}}`, "Content-Type: application/apply-patch+yaml")
	}
	apply("old").is(t, 200)
	apply("new").is(t, 403, "scopes")
	c.send("PUT", configMaps(namespace)+"/old", strings.Repeat(" ", 3<<20+1)).is(t, 413)
	endpoints := "/api/v1/namespaces/" + namespace + "/endpoints/new"
	c.send("PUT", endpoints, `{"metadata":{"name":"new"}}`).is(t, 403, "scopes")
	g.as(t, a).get(configMaps(namespace)+"/new").is(t, 404)
	g.as(t, a).send("PUT", endpoints, `{"metadata":{"name":"new"}}`).is(t, 201)
}

func TestATokenMintsNothingWiderOrLongerLived(t *testing.T) {
	t.Parallel()
	g, role := theGateway, unique("minter")
	name := g.addUser(t, unique("minter"))
	ok(t, g.admin().ownFile(t, grant(role, `{apiGroups: [gatehouse.auth], resources: ["*"], verbs: ["*"]}`, user(name)), "create"))
	fails(t, g.scoped(t, name, "user:info").cli(t, "token", "create"), "scopes")
	fails(t, g.scoped(t, name, "role:"+role+":*").cli(t, "token", "create"), `":!"`)
	parent := g.tokenFor(t, name, "--scope", "role:"+role+":*:!", "--scope", "role:view:a", "--ttl", "1h")
	eventually(t, func() error { return parent.cli(t, "user", "list").Err() })
	for _, wider := range []string{"user:full", "role:view:*", "role:view:b", "role:view:a:!", "role:edit:a", "user:list-projects"} {
		fails(t, parent.cli(t, "token", "create", "--scope", wider), wider, "is wider")
	}
	fails(t, parent.cli(t, "cert", "issue", "--user", name), "forbidden")
	child := strings.TrimSpace(ok(t, parent.cli(t, "token", "create", "--ttl", "48h")))
	equal(t, g.record(t, child).Spec.Scopes, g.record(t, parent.token).Spec.Scopes)
	if expires := g.record(t, child).Status.ExpiresAt; time.Until(expires.Time) > time.Hour {
		t.Fatalf("the child lasts until %v", expires)
	}
	ok(t, parent.cli(t, "token", "create", "--scope", "role:view:a"))
	ok(t, parent.cli(t, "token", "revoke", parent.token))
	g.withToken(t, child).get(tokensPath).is(t, 401)
}

func TestATokenForOneClusterCanElsewhereOnlyIdentifyAndRevokeItself(t *testing.T) {
	t.Parallel()
	g := theGateway
	a := g.tokenFor(t, almighty(t).name, "--cluster", "front")
	c := g.as(t, a)
	c.get("/clusters/front"+configMaps("default")).is(t, 200)
	for _, path := range []string{configMaps("default"), "/clusters/open/api", tokensPath} {
		c.get(path).is(t, 403, `limited to the clusters ["front"]`)
	}
	fails(t, a.cli(t, "token", "create"), "limited to the clusters")
	contains(t, ok(t, a.own(t, "auth", "whoami")), a.name, "front")
	ok(t, a.cli(t, "token", "revoke", a.token))
	c.get("/clusters/front"+configMaps("default")).is(t, 401)
}

func TestABadScopeIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	a := theGateway.newAccount(t, "typist")
	for _, scope := range []string{"", "user:all", "USER:FULL", "role:view", "role::a", "role:view:A", "role:view:a:", "role:*:*", "role:view:a\n", " user:info"} {
		theGateway.as(t, a).send("POST", tokensPath, fmt.Sprintf(`{"spec":{"scopes":["user:info",%q]}}`, scope)).
			is(t, http.StatusUnprocessableEntity, "spec.scopes[1]")
	}
	fails(t, a.cli(t, "token", "create", "--cluster", "nowhere"), "spec.clusters[0]")
}

func TestTheDocumentedScopesServeCommonTools(t *testing.T) {
	t.Parallel()
	g, a := theGateway, almighty(t)
	r := adminTrial(t, a, "echo logged")
	under := func(scopes ...string) trial {
		for i := range scopes {
			contains(t, readFile(t, "../docs/access.md"), "`"+scopes[i]+"`")
			scopes[i] = strings.Replace(scopes[i], "NS", r.namespace, 1)
		}
		return trial{T: t, namespace: r.namespace, account: g.scoped(t, a.name, scopes...)}
	}
	works := func(seen string, parts ...string) {
		t.Helper()
		lacks(t, seen, "exit 1")
		contains(t, seen, parts...)
	}
	view, edit, escalating := under("role:view:NS"), under("role:edit:NS"), under("role:edit:NS:!")
	works(view.script("get pods", "logs p", "auth whoami", "auth can-i get pods"), "Running", "logged", a.name, "yes")
	works(under("role:view:NS", "user:list-projects").script("get namespaces"), r.namespace)

	// A rollout's status waits on a streaming list.
	works(edit.script("apply -f " + writeFile(t, "d.yaml", []byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 0,
selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`))))
	ok(t, clusterAdmin().kubectl(t, "-n", r.namespace, "patch", "deployment", "d", "--subresource=status", "--type=merge", "-p", `{"status":{"observedGeneration":1}}`))
	works(edit.script("rollout status deployment/d --timeout=40s"), "successfully rolled out")
	contains(t, read(http.Get(edit.forward(nil)+"/b")).body, "GET /b") //nolint:noctx // It is on loopback.

	contains(t, edit.script("exec p -- echo inside"), `":!"`, "exit 1")
	works(escalating.script("exec p -- echo inside", "cp "+writeFile(t, "file", nil)+" p:"+unique("copy")), "inside")
	contains(t, helmScenario(edit), "secrets is forbidden")
	contains(t, helmScenario(escalating), "STATUS: deployed", "secondexit 0", "Rollback was a success", `release "r" uninstalled`)
	contains(t, helmScenarioWith(edit, "HELM_DRIVER=configmap"), "STATUS: deployed", "secondexit 0", "Rollback was a success", `release "r" uninstalled`)
}
