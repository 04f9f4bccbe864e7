package integration

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheMirrorFollowsRolesAndBindings(t *testing.T) {
	t.Parallel()
	g, ns, role := theGateway, newNamespace(t), unique("late")
	a := g.newAccount(t, "follower")
	c := g.as(t, a)
	becomes := func(code int, why ...string) {
		t.Helper()
		eventually(t, func() error { return c.get(configMaps(ns)).expect(code, why...) })
	}
	binding := bind(t, ns, role, user(a.name))
	becomes(403, "refused by Gatehouse", fmt.Sprintf("refers to the missing ClusterRole %q", role))
	ok(t, clusterAdmin().kubectl(t, "create", "clusterrole", role, "--verb=list", "--resource=configmaps"))
	becomes(200)
	ok(t, clusterAdmin().kubectl(t, "patch", "clusterrole", role, "--type=json", "-p", `[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]`))
	becomes(403, "refused by Gatehouse")
	ok(t, clusterAdmin().kubectl(t, "patch", "clusterrole", role, "--type=json", "-p", `[{"op":"replace","path":"/rules/0/verbs","value":["*"]}]`))
	becomes(200)
	check(t, theCluster.Admin.RbacV1().RoleBindings(ns).Delete(t.Context(), binding, metav1.DeleteOptions{}))
	becomes(403, "refused by Gatehouse")
}

func TestARefusedRequestNeverReachesTheCluster(t *testing.T) {
	t.Parallel()
	g, ns := theGateway, newNamespace(t)
	a := g.newAccount(t, "audited")
	bind(t, ns, "view", user(a.name))
	c, refused, allowed := g.as(t, a), unique("refused"), unique("allowed")
	c.get("/api/v1/namespaces/"+ns+"/secrets/"+refused).is(t, 403)
	c.send("DELETE", configMaps(ns)+"/"+refused, "").is(t, 403)
	c.get(configMaps(ns)+"/"+refused, "Impersonate-User: system:admin").is(t, 403, "impersonate")
	eventually(t, func() error { return c.get(configMaps(ns) + "/" + allowed).expect(404) })
	eventually(t, func() error { return containing(readFile(t, theCluster.AuditLog), allowed) })
	lacks(t, readFile(t, theCluster.AuditLog), refused)
}

func TestEqualNamesShareNothing(t *testing.T) {
	t.Parallel()
	g, name := theGateway, unique("twin")
	asUser, asGroup, accounts := newNamespace(t), newNamespace(t), newNamespace(t)
	person, member := g.tokenFor(t, g.addUser(t, name)), g.newAccount(t, "member", name)
	// The gateway's own CA may assert service accounts' names.
	ca := g.authority(t)
	serviceAccount := func(namespace string) *caller {
		return g.withCert(t, must(ca.Client("system:serviceaccount:"+namespace+":"+name))(t))
	}
	bind(t, asUser, "view", user(name))
	bind(t, asGroup, "view", group(name))
	bind(t, accounts, "view", rbacv1.Subject{Kind: "ServiceAccount", Name: name})

	callers := map[string]*caller{asUser: g.as(t, person), asGroup: g.as(t, member), accounts: serviceAccount(accounts), "none": serviceAccount(asUser)}
	for _, ns := range []string{asUser, asGroup, accounts} {
		eventually(t, func() error { return callers[ns].get(configMaps(ns)).expect(200) })
		for owner, c := range callers {
			if owner != ns {
				c.get(configMaps(ns)).is(t, 403, "refused by Gatehouse")
			}
		}
	}
}

func TestEachClusterIsDecidedByItsOwnPolicy(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	g := startGateway(t, fmt.Sprintf(`
clusters:
- {name: real, kubeconfig: %s}
- {name: mock, kubeconfig: %s, hosts: [Mock.Example.com]}
`, enrolled, m.kubeconfig))
	a := g.newAccount(t, "traveller", "all")
	c := g.caller(t, a.token, nil, false)
	c.get("/clusters/mock/api/v1/secrets").is(t, 200)
	equal(t, m.one(t).RequestURI, "/api/v1/secrets")
	c.get("/api/v1/secrets", "Host: mock.example.com:443").is(t, 200)
	m.one(t)
	c.get("/clusters/real/api/v1/secrets", "Host: mock.example.com").is(t, 403, `cluster "real"`)
	c.get(usersPath).is(t, 403, "its own API")
	c.get("/api").is(t, 404, "no defaultCluster")
	c.get("/clusters/other/api").is(t, 404, `no cluster called "other"`)
	c.get("/services/other/x").is(t, 404, `no service called "other"`)
	m.none(t)
	equal(t, strings.Fields(ok(t, a.kubectl(t, "config", "get-contexts", "-o", "name"))), []string{"gatehouse", "mock", "real"})
	equal(t, ok(t, a.kubectl(t, "config", "current-context")), "real\n")
}

// authority opens the gateway's own CA, as its operator can.
func (g *gateway) authority(t testing.TB) *lab.Authority {
	t.Helper()
	return must(lab.ReadAuthority(g.Data("pki/ca.crt"), g.Data("pki/ca.key")))(t)
}
