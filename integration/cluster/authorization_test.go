package cluster

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheMirrorFollowsRolesAndBindings(t *testing.T) {
	t.Parallel()
	g, ns, role := SharedGateway(t), NewNamespace(t), Unique("late")
	a := g.NewAccount(t, "follower")
	c := g.As(t, a)
	becomes := func(code int, why ...string) {
		t.Helper()
		Eventually(t, func() error { return c.Get(ConfigMaps(ns)).Expect(code, why...) })
	}
	binding := Bind(t, ns, role, User(a.Name))
	becomes(403, "refused by Gatehouse", fmt.Sprintf("refers to the missing ClusterRole %q", role))
	OK(t, ClusterAdmin(t).Kubectl(t, "create", "clusterrole", role, "--verb=list", "--resource=configmaps"))
	becomes(200)
	OK(t, ClusterAdmin(t).Kubectl(t, "patch", "clusterrole", role, "--type=json",
		"-p", `[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]`))
	becomes(403, "refused by Gatehouse")
	OK(t, ClusterAdmin(t).Kubectl(t, "patch", "clusterrole", role, "--type=json",
		"-p", `[{"op":"replace","path":"/rules/0/verbs","value":["*"]}]`))
	becomes(200)
	Check(t, SharedCluster(t).Admin.RbacV1().RoleBindings(ns).Delete(t.Context(), binding, metav1.DeleteOptions{}))
	becomes(403, "refused by Gatehouse")
}

func TestARefusedRequestNeverReachesTheCluster(t *testing.T) {
	t.Parallel()
	g, ns := SharedGateway(t), NewNamespace(t)
	a := g.NewAccount(t, "audited")
	Bind(t, ns, "view", User(a.Name))
	c, refused, allowed := g.As(t, a), Unique("refused"), Unique("allowed")
	c.Get("/api/v1/namespaces/"+ns+"/secrets/"+refused).Is(t, 403)
	c.Send("DELETE", ConfigMaps(ns)+"/"+refused, "").Is(t, 403)
	c.Get(ConfigMaps(ns)+"/"+refused, "Impersonate-User: system:admin").Is(t, 403, "impersonate")
	Eventually(t, func() error { return c.Get(ConfigMaps(ns) + "/" + allowed).Expect(404) })
	Eventually(t, func() error { return Containing(ReadFile(t, SharedCluster(t).AuditLog), allowed) })
	Lacks(t, ReadFile(t, SharedCluster(t).AuditLog), refused)
}

func TestEqualNamesShareNothing(t *testing.T) {
	t.Parallel()
	g, name := SharedGateway(t), Unique("twin")
	asUser, asGroup, accounts := NewNamespace(t), NewNamespace(t), NewNamespace(t)
	person, member := g.TokenFor(t, g.AddUser(t, name)), g.NewAccount(t, "member", name)
	// The gateway's own CA may assert service accounts' names.
	ca := g.Authority(t)
	serviceAccount := func(namespace string) *Caller {
		return g.WithCert(t, Must(ca.Client("system:serviceaccount:"+namespace+":"+name))(t))
	}
	Bind(t, asUser, "view", User(name))
	Bind(t, asGroup, "view", Group(name))
	Bind(t, accounts, "view", rbacv1.Subject{Kind: "ServiceAccount", Name: name})

	callers := map[string]*Caller{
		asUser: g.As(t, person), asGroup: g.As(t, member), accounts: serviceAccount(accounts), "none": serviceAccount(asUser),
	}
	for _, ns := range []string{asUser, asGroup, accounts} {
		Eventually(t, func() error { return callers[ns].Get(ConfigMaps(ns)).Expect(200) })
		for owner, c := range callers {
			if owner != ns {
				c.Get(ConfigMaps(ns)).Is(t, 403, "refused by Gatehouse")
			}
		}
	}
}

func TestEachClusterIsDecidedByItsOwnPolicy(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartGateway(t, fmt.Sprintf(`
clusters:
- {name: real, kubeconfig: %s}
- {name: mock, kubeconfig: %s, hosts: [Mock.Example.com]}
`, Enrolled(t), m.Kubeconfig))
	a := g.NewAccount(t, "traveller", "all")
	c := g.Caller(t, a.Token, nil, false)
	c.Get("/clusters/mock/api/v1/secrets").Is(t, 200)
	Equal(t, m.One(t).RequestURI, "/api/v1/secrets")
	c.Get("/api/v1/secrets", "Host: mock.example.com:443").Is(t, 200)
	m.One(t)
	c.Get("/clusters/real/api/v1/secrets", "Host: mock.example.com").Is(t, 403, `cluster "real"`)
	c.Get(UsersPath).Is(t, 403, "its own API")
	c.Get("/api").Is(t, 404, "no defaultCluster")
	c.Get("/clusters/other/api").Is(t, 404, `no cluster called "other"`)
	c.Get("/services/other/x").Is(t, 404, `no service called "other"`)
	m.None(t)
	Equal(t, strings.Fields(OK(t, a.Kubectl(t, "config", "get-contexts", "-o", "name"))), []string{"gatehouse", "mock", "real"})
	Equal(t, OK(t, a.Kubectl(t, "config", "current-context")), "real\n")
}
