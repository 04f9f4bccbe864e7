package standalone

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

const (
	ownClusterRoles    = "/gatehouse/apis/rbac.authorization.k8s.io/v1/clusterroles"
	ownClusterBindings = "/gatehouse/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
)

// bindOwn binds a ClusterRole of the gateway's own policy to someone else, in a dry run.
func bindOwn(c *Caller, role string) Reply {
	return c.Send("POST", ownClusterBindings+"?dryRun=All",
		fmt.Sprintf(`{"metadata":{"name":"new"},"roleRef":{"kind":"ClusterRole","name":%q},"subjects":[{"kind":"User","name":"x"}]}`, role))
}

func addOwnRole(t *testing.T, g *Gateway, name, rules string) {
	t.Helper()
	role := fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [%s]}", name, rules)
	OK(t, g.Admin().OwnFile(t, role, "create"))
}

func TestATokenGivesAwayNothingBeyondItsScopes(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "authorization: {adminGroups: [admins]}")
	name := g.AddUser(t, "ann", "admins")
	addOwnRole(t, g, "reader", `{apiGroups: [gatehouse.auth], resources: [users], verbs: [get]}`)
	addOwnRole(t, g, "may-bind", `{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind]}`)
	addOwnRole(t, g, "writer",
		`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [create, patch]}`)
	scoped := func(more ...string) *Caller { return g.As(t, g.Scoped(t, name, append(more, "role:writer:*:!")...)) }
	const outside = "outside the token's scopes"

	writer := scoped()
	Eventually(t, func() error { return bindOwn(writer, "writer").Expect(201) })
	bindOwn(writer, "gatehouse:admin").Is(t, 403, outside)
	bindOwn(writer, "reader").Is(t, 403, outside, "users")
	const everything = `"rules":[{"apiGroups":["*"],"resources":["*"],"verbs":["*"]}]`
	writer.Send("POST", ownClusterRoles, `{"metadata":{"name":"new"},`+everything+`}`).Is(t, 403, outside)
	writer.Send("PATCH", ownClusterRoles+"/writer", `{`+everything+`}`, AsMerge).Is(t, 403, outside)
	writer.Send("PATCH", ownClusterRoles+"/writer", `{"aggregationRule":{"clusterRoleSelectors":[{}]}}`, AsMerge).Is(t, 403, outside)
	writer.Send("PATCH", ownClusterBindings+"/gatehouse:admin", `{"subjects":[{"kind":"User","name":"x"}]}`, AsMerge).Is(t, 403, outside)

	bindOwn(scoped("role:reader:*"), "reader").Is(t, 201)
	bindOwn(scoped("role:reader:shop"), "reader").Is(t, 403, outside)
	bindOwn(scoped("role:gatehouse:admin:*"), "gatehouse:admin").Is(t, 403, outside)
	bindOwn(scoped("role:may-bind:*:!"), "gatehouse:admin").Is(t, 201)
	bindOwn(g.As(t, g.TokenFor(t, name)), "gatehouse:admin").Is(t, 201)
}

func TestNobodyGivesAwayWhatADenyRuleKeepsFromThem(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	a := g.NewAccount(t, "clerk")
	addOwnRole(t, g, "reader", `{apiGroups: [gatehouse.auth], resources: [users], verbs: [get]}`)
	addOwnRole(t, g, "keeper", `{apiGroups: [gatehouse.auth], resources: [users], verbs: ["*"]}`)
	g.AllowOwn(t, a, `{apiGroups: [gatehouse.auth], resources: [users], verbs: ["*"]}, `+
		`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [create]}`)
	rule := g.Deny(t, a.Name,
		`mode: Warn, clusters: [gatehouse], rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [delete]}]`)
	c := g.As(t, a)
	Contains(t, strings.Join(bindOwn(c, "keeper").Is(t, 201).Header["Warning"], ""), rule)
	g.As(t, g.Admin()).Send("PATCH", OwnPath+"denyrules/"+rule, `{"spec":{"mode":"Enforce"}}`, AsMerge).Is(t, 200)
	bindOwn(c, "keeper").Is(t, 403, "a deny rule keeps from them")
	bindOwn(c, "reader").Is(t, 201)
}
