package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// almighty is a user who may do everything in the shared cluster, by RBAC.
func almighty(t testing.TB) Account {
	t.Helper()
	a := SharedGateway(t).NewAccount(t, "almighty")
	Allow(t, User(a.Name), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	return a
}

func TestARoleScopeKeepsToItsRoleAndNamespaceAndYieldsNoCredential(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	AddPod(t, namespace, "true")
	in := "/api/v1/namespaces/" + namespace
	view := g.As(t, g.Scoped(t, a.Name, "role:view:"+namespace))
	view.Get(ConfigMaps(namespace)).Is(t, 200)
	view.Get(ConfigMaps("default")).Is(t, 403, "role:view:"+namespace)
	view.Get("/api/v1/configmaps").Is(t, 403, "scopes")
	view.Send("POST", ConfigMaps(namespace), `{"metadata":{"name":"m"}}`).Is(t, 403, "scopes")
	view.Get(ConfigMaps("default"), "Impersonate-User: "+a.Name).Is(t, 403, "scopes")

	guarded, escalating := g.As(t, g.Scoped(t, a.Name, "role:cluster-admin:*")), g.As(t, g.Scoped(t, a.Name, "role:cluster-admin:*:!"))
	guarded.Get(ConfigMaps(namespace)).Is(t, 200)
	for line, code := range map[string]int{
		"GET " + in + "/secrets": 200, "POST " + in + "/serviceaccounts/default/token": 201, "POST " + in + "/pods/p/exec": 400,
		"POST /apis/certificates.k8s.io/v1/certificatesigningrequests":               422,
		"POST /apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/roles": 422,
	} {
		method, path, _ := strings.Cut(line, " ")
		guarded.Send(method, path, "{}").Is(t, 403, `":!"`)
		if got := escalating.Send(method, path, "{}"); got.Code != code {
			t.Errorf("%s with :!: got %d %s, want %d", line, got.Code, got.Body, code)
		}
	}
	as := "Impersonate-User: " + a.Name
	guarded.Get(ConfigMaps(namespace), as).Is(t, 403, `":!"`)
	escalating.Get(ConfigMaps(namespace), as).Is(t, 200)

	// A scope gives nothing that the user lacks.
	g.As(t, g.Scoped(t, g.NewAccount(t, "nobody").Name, "role:cluster-admin:*:!")).Get(ConfigMaps(namespace)).Is(t, 403, "no RBAC rule")
}

func TestAScopeBindsAfterImpersonationAndWhereAnApplyWouldCreate(t *testing.T) {
	t.Parallel()
	g, a, namespace, role := SharedGateway(t), almighty(t), NewNamespace(t), Unique("editor")
	OK(t, ClusterAdmin(t).Kubectl(t, "create", "-f", WriteFile(t, "role.yaml", []byte(RoleAndBinding(role,
		`{apiGroups: [""], resources: [configmaps, endpoints], verbs: [get, update, patch]}, `+
			`{apiGroups: [""], resources: [users], verbs: [impersonate]}`,
		User(role))))))
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "configmap", "old"))
	c := g.As(t, g.Scoped(t, a.Name, "role:"+role+":*:!"))
	Eventually(t, func() error { return c.Get(ConfigMaps(namespace) + "/old").Expect(200) })
	c.Get(ConfigMaps(namespace)+"/old", "Impersonate-User: "+a.Name).Is(t, 200)
	c.Get(ConfigMaps(namespace), "Impersonate-User: "+a.Name).Is(t, 403, "scopes")
	apply := func(name string) Reply {
		return c.Send("PATCH", ConfigMaps(namespace)+"/"+name+"?fieldManager=test",
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: `+name+`}, data: {k: v}}`, "Content-Type: application/apply-patch+yaml")
	}
	apply("old").Is(t, 200)
	apply("new").Is(t, 403, "scopes")
	c.Send("PUT", ConfigMaps(namespace)+"/old", strings.Repeat(" ", 3<<20+1)).Is(t, 413)
	endpoints := "/api/v1/namespaces/" + namespace + "/endpoints/new"
	c.Send("PUT", endpoints, `{"metadata":{"name":"new"}}`).Is(t, 403, "scopes")
	g.As(t, a).Get(ConfigMaps(namespace)+"/new").Is(t, 404)
	g.As(t, a).Send("PUT", endpoints, `{"metadata":{"name":"new"}}`).Is(t, 201)
}

func TestATokenMintsNothingWiderOrLongerLived(t *testing.T) {
	t.Parallel()
	g, role := SharedGateway(t), Unique("minter")
	name := g.AddUser(t, Unique("minter"))
	OK(t, g.Admin().OwnFile(t, RoleAndBinding(role, `{apiGroups: [gatehouse.auth], resources: ["*"], verbs: ["*"]}`, User(name)), "create"))
	Fails(t, g.Scoped(t, name, "user:info").CLI(t, "token", "create"), "scopes")
	Fails(t, g.Scoped(t, name, "role:"+role+":*").CLI(t, "token", "create"), `":!"`)
	parent := g.TokenFor(t, name, "--scope", "role:"+role+":*:!", "--scope", "role:view:a", "--ttl", "1h")
	Eventually(t, func() error { return parent.CLI(t, "user", "list").Err() })
	for _, wider := range []string{"user:full", "role:view:*", "role:view:b", "role:view:a:!", "role:edit:a", "user:list-projects"} {
		Fails(t, parent.CLI(t, "token", "create", "--scope", wider), wider, "is wider")
	}
	Fails(t, parent.CLI(t, "cert", "issue", "--user", name), "forbidden")
	child := strings.TrimSpace(OK(t, parent.CLI(t, "token", "create", "--ttl", "48h")))
	Equal(t, g.Record(t, child).Spec.Scopes, g.Record(t, parent.Token).Spec.Scopes)
	if expires := g.Record(t, child).Status.ExpiresAt; time.Until(expires.Time) > time.Hour {
		t.Fatalf("the child lasts until %v", expires)
	}
	OK(t, parent.CLI(t, "token", "create", "--scope", "role:view:a"))
	OK(t, parent.CLI(t, "token", "revoke", parent.Token))
	g.WithToken(t, child).Get(TokensPath).Is(t, 401)
}

func TestATokenForOneClusterCanElsewhereOnlyIdentifyAndRevokeItself(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	a := g.TokenFor(t, almighty(t).Name, "--cluster", "front")
	c := g.As(t, a)
	c.Get("/clusters/front"+ConfigMaps("default")).Is(t, 200)
	for _, path := range []string{ConfigMaps("default"), "/clusters/open/api", TokensPath} {
		c.Get(path).Is(t, 403, `limited to the clusters ["front"]`)
	}
	Fails(t, a.CLI(t, "token", "create"), "limited to the clusters")
	Contains(t, OK(t, a.Own(t, "auth", "whoami")), a.Name, "front")
	OK(t, a.CLI(t, "token", "revoke", a.Token))
	c.Get("/clusters/front"+ConfigMaps("default")).Is(t, 401)
}

func TestABadScopeIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	a := SharedGateway(t).NewAccount(t, "typist")
	for _, scope := range []string{
		"", "user:all", "USER:FULL", "role:view", "role::a", "role:view:A", "role:view:a:", "role:*:*", "role:view:a\n", " user:info",
	} {
		SharedGateway(t).As(t, a).Send("POST", TokensPath, fmt.Sprintf(`{"spec":{"scopes":["user:info",%q]}}`, scope)).
			Is(t, http.StatusUnprocessableEntity, "spec.scopes[1]")
	}
	Fails(t, a.CLI(t, "token", "create", "--cluster", "nowhere"), "spec.clusters[0]")
}

func TestTheDocumentedScopesServeCommonTools(t *testing.T) {
	t.Parallel()
	g, a := SharedGateway(t), almighty(t)
	r := adminTrial(t, a, "echo logged")
	under := func(scopes ...string) trial {
		for i := range scopes {
			Contains(t, ReadFile(t, "../../docs/reference/scopes.md"), "`"+scopes[i]+"`")
			scopes[i] = strings.Replace(scopes[i], "NS", r.namespace, 1)
		}
		return trial{T: t, namespace: r.namespace, Account: g.Scoped(t, a.Name, scopes...)}
	}
	works := func(seen string, parts ...string) {
		t.Helper()
		Lacks(t, seen, "exit 1")
		Contains(t, seen, parts...)
	}
	view, edit, escalating := under("role:view:NS"), under("role:edit:NS"), under("role:edit:NS:!")
	works(view.script("get pods", "logs p", "auth whoami", "auth can-i get pods"), "Running", "logged", a.Name, "yes")
	works(under("role:view:NS", "user:list-projects").script("get namespaces"), r.namespace)

	// A rollout's status waits on a streaming list.
	works(edit.script("apply -f " + WriteFile(t, "d.yaml",
		[]byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 0,
selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`))))
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", r.namespace, "patch", "deployment", "d",
		"--subresource=status", "--type=merge", "-p", `{"status":{"observedGeneration":1}}`))
	works(edit.script("rollout status deployment/d --timeout=40s"), "successfully rolled out")
	Contains(t, ReadReply(http.Get(edit.forward(nil)+"/b")).Body, "GET /b") //nolint:noctx // It is on loopback.

	Contains(t, edit.script("exec p -- echo inside"), `":!"`, "exit 1")
	works(escalating.script("exec p -- echo inside", "cp "+WriteFile(t, "file", nil)+" p:"+Unique("copy")), "inside")
	Contains(t, helmScenario(edit), "secrets is forbidden")
	Contains(t, helmScenario(escalating), "STATUS: deployed", "secondexit 0", "Rollback was a success", `release "r" uninstalled`)
	Contains(t, helmScenarioWith(edit, "HELM_DRIVER=configmap"), "STATUS: deployed",
		"secondexit 0", "Rollback was a success", `release "r" uninstalled`)
}
