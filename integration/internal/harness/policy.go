package harness

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const TeamPolicy = `
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: ClusterRoleBinding
metadata: {name: team}
roleRef: {kind: ClusterRole, name: team}
subjects: [{kind: Group, name: team}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: unrelated}
---
apiVersion: v1
kind: List
items:
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: team}
  rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: local}
`

func (a Account) ApplyPolicy(t testing.TB, manifest string, args ...string) lab.Result {
	return a.CLI(t, append([]string{"policy", "apply", "-f", WriteFile(t, "policy.yaml", []byte(manifest))}, args...)...)
}

func (g *Gateway) OwnPolicy(t testing.TB) string {
	t.Helper()
	return OK(t, g.Admin().Own(t, "get", "clusterroles,roles,clusterrolebindings,rolebindings", "-A",
		"-o", `jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name} {.metadata.resourceVersion}{"\n"}{end}`))
}

func DenyManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: DenyRule, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// Deny writes a rule for one user, and returns its name.
func (g *Gateway) Deny(t testing.TB, name, spec string) string {
	t.Helper()
	rule := Unique("deny")
	g.create(t, OwnPath+"denyrules", DenyManifest(rule, fmt.Sprintf("subjects: [{kind: User, name: %q}], %s", name, spec)))
	return rule
}

const ReadMaps = `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]`

func OwnRBAC(namespace, resource string) string {
	return "/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/" + resource
}

// AllowIn gives an account rules in one namespace of the gateway's own policy, and the right
// to list roles there, which shows whether they count.
func (g *Gateway) AllowIn(t testing.TB, a Account, namespace, rules string) {
	t.Helper()
	OK(t, g.Admin().OwnFile(t, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s, finalizers: [example.com/never]},
 rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [list, watch]}, %[2]s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s, finalizers: [example.com/never]},
 roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}
`, a.Name, rules)[1:], "-n", namespace, "create", "--validate=false"))
	Eventually(t, func() error { return g.As(t, a).Get(OwnRBAC(namespace, "roles")).Expect(200) })
}

func (g *Gateway) AwaitEmpty(t testing.TB, namespace string) {
	t.Helper()
	for _, resource := range []string{"roles", "rolebindings"} {
		Eventually(t, func() error { return g.As(t, g.Admin()).Get(OwnRBAC(namespace, resource)).Expect(200, `"items":[]`) })
	}
}

const NamespacesPath = "/api/v1/namespaces"

func NamespaceNames(list *corev1.NamespaceList) (names []string) {
	for _, n := range list.Items {
		names = append(names, n.Name)
	}
	return names
}

func (c *Caller) SeesProjects(query string, want ...string) {
	c.T.Helper()
	slices.Sort(want)
	Eventually(c.T, func() error {
		got := c.Get(NamespacesPath + query)
		if err := got.Expect(200); err != nil {
			return err
		}
		if names := NamespaceNames(new(Decode[corev1.NamespaceList](c.T, got.Body))); !slices.Equal(names, want) {
			return fmt.Errorf("sees %q, want %q", names, want)
		}
		return nil
	})
}

func (g *Gateway) Scoped(t testing.TB, name string, scopes ...string) Account {
	t.Helper()
	var flags []string
	for _, scope := range scopes {
		flags = append(flags, "--scope", scope)
	}
	return g.TokenFor(t, name, flags...)
}
