package cluster

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8suser "k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/kubernetes"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func pick[T any](random *rand.Rand, among ...T) (value T) {
	if len(among) > 0 {
		value = among[random.IntN(len(among))]
	}
	return value
}

func some[T any](random *rand.Rand, most int, among ...T) []T {
	picked := make([]T, 1+random.IntN(most))
	for i := range picked {
		picked[i] = pick(random, among...)
	}
	return picked
}

// The words of random policies: few, so that they collide, and full of near-wildcards.
var (
	randomNamespaces = []string{"one", "two"}
	randomNames      = []string{"a", "b", "A", "*", "system:serviceaccount:one:a"}
	randomVerbs      = []string{"get", "list", "create", "GET", "get*", "*", ""}
	randomGroups     = []string{"", "apps", "*", "*.io"}
	randomResources  = []string{
		"pods", "pods", "Pods", "pods/log", "pods/*", "*/log", "*/scale", "*/*", "*", "log", "pods/", "/log", "pods/a/log", "*/a/log",
	}
	randomPaths = []string{"/a", "/a/", "/a*", "/a/*", "/ab", "/a/b", "/a/*/c", "/a**", "/*", "*", "/"}
)

const randomLabel = "random"

// applyRandom writes a random policy over the last one, and returns its bindings.
func (c *comparison) applyRandom(t *testing.T, random *rand.Rand) (bindings []rbacv1.RoleBinding) {
	const perScope = 6
	for _, namespace := range append([]string{""}, randomNamespaces...) {
		prefix, roleKinds := "", []string{"Role", "ClusterRole"}
		if namespace == "" {
			prefix, roleKinds = "Cluster", roleKinds[1:]
		}
		for i := range perScope {
			meta := metav1.ObjectMeta{Name: fmt.Sprint("random-", i), Namespace: namespace, Labels: map[string]string{randomLabel: ""}}
			binding := rbacv1.RoleBinding{
				ObjectMeta: meta, Subjects: []rbacv1.Subject{randomSubject(random, namespace), randomSubject(random, namespace)},
				RoleRef: rbacv1.RoleRef{Kind: pick(random, roleKinds...), Name: fmt.Sprint("random-", random.IntN(perScope))},
			}
			bindings = append(bindings, binding)
			role := &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{randomRule(random, namespace), randomRule(random, namespace)}}
			for n, object := range []any{role, &binding} {
				kind := prefix + []string{"Role", "RoleBinding"}[n]
				if random.IntN(7) > 0 {
					c.apply(t, kind, object)
				} else {
					c.resource(kind, namespace).Delete(t.Context(), meta.Name, metav1.DeleteOptions{})
				}
			}
		}
	}
	return bindings
}

func (c *comparison) removeRandom(t *testing.T) {
	Check(t, c.client.RbacV1().ClusterRoleBindings().DeleteCollection(t.Context(),
		metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: randomLabel}))
}

func randomRule(random *rand.Rand, namespace string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: some(random, 2, randomVerbs...)}
	if namespace == "" && random.IntN(4) == 0 {
		rule.NonResourceURLs = some(random, 2, randomPaths...)
		return rule
	}
	rule.APIGroups, rule.Resources = some(random, 2, randomGroups...), some(random, 3, randomResources...)
	if random.IntN(3) == 0 {
		rule.ResourceNames = some(random, 2, append(randomNames, "")...)
	}
	return rule
}

func randomSubject(random *rand.Rand, namespace string) rbacv1.Subject {
	if random.IntN(3) > 0 {
		return rbacv1.Subject{Kind: pick(random, "User", "Group"), Name: pick(random, randomNames...)}
	}
	account := rbacv1.Subject{Kind: "ServiceAccount", Name: pick(random, "a", "b"), Namespace: pick(random, randomNamespaces...)}
	if namespace != "" && random.IntN(2) == 0 {
		account.Namespace = ""
	}
	return account
}

// asker makes questions that lie close to a policy's edges: it starts from one that a
// binding answers with yes, and then bends a part or two.
type asker struct {
	random     *rand.Rand
	rules      map[[2]string][]rbacv1.PolicyRule
	all, focus []rbacv1.RoleBinding
}

func newAsker(t *testing.T, client kubernetes.Interface, random *rand.Rand, focus []rbacv1.RoleBinding) *asker {
	a := &asker{random: random, rules: map[[2]string][]rbacv1.PolicyRule{}, focus: focus}
	rbac, everything := client.RbacV1(), metav1.ListOptions{}
	for _, role := range Must(rbac.ClusterRoles().List(t.Context(), everything))(t).Items {
		a.rules[[2]string{"", role.Name}] = role.Rules
	}
	for _, role := range Must(rbac.Roles("").List(t.Context(), everything))(t).Items {
		a.rules[[2]string{role.Namespace, role.Name}] = role.Rules
	}
	a.all = Must(rbac.RoleBindings("").List(t.Context(), everything))(t).Items
	for _, binding := range Must(rbac.ClusterRoleBindings().List(t.Context(), everything))(t).Items {
		a.all = append(a.all, rbacv1.RoleBinding(binding))
	}
	if focus == nil {
		a.focus = a.all
	}
	return a
}

func (a *asker) next() *authorizer.AttributesRecord {
	random := a.random
	q := a.from(pick(random, a.focus...))
	for range random.IntN(3) {
		other := a.from(pick(random, pick(random, a.focus, a.all)...))
		u, _ := q.User.(*k8suser.DefaultInfo)
		switch random.IntN(10) {
		case 0:
			q.User = other.User
		case 1:
			q.User = &k8suser.DefaultInfo{Name: pick(random, u.Groups...), Groups: []string{u.Name}}
		case 2:
			q.Verb = pick(random, other.Verb, strings.ToUpper(q.Verb), "*")
		case 3:
			q.APIGroup = pick(random, other.APIGroup, "*", "other")
		case 4:
			q.Resource, q.Path = pick(random, other.Resource, q.Resource+"s", "*"), pick(random, other.Path, q.Path+"/", q.Path+"x")
		case 5:
			q.Subresource = pick(random, "", other.Subresource, "status", "scale", "*")
		case 6:
			q.Name = pick(random, "", other.Name, "*")
		case 7:
			q.Resource, q.Subresource = strings.TrimSuffix(q.Resource+"/"+q.Subresource, "/"), ""
		case 8:
			other.User = q.User
			q = other
		case 9:
			q.Namespace = pick(random, "", other.Namespace, "one", "kube-system")
		}
	}
	if !q.ResourceRequest {
		q.Namespace = ""
	}
	return q
}

func (a *asker) from(binding rbacv1.RoleBinding) *authorizer.AttributesRecord {
	random := a.random
	u := &k8suser.DefaultInfo{Name: "someone", Groups: []string{pick(random, "system:authenticated", "system:unauthenticated", "other")}}
	switch s := pick(random, binding.Subjects...); s.Kind {
	case "User":
		u.Name = s.Name
	case "Group":
		u.Groups = append(u.Groups, s.Name)
	case "ServiceAccount":
		if s.Namespace == "" {
			s.Namespace = binding.Namespace
		}
		u.Name = "system:serviceaccount:" + s.Namespace + ":" + s.Name
	}
	key := [2]string{"", binding.RoleRef.Name}
	if binding.RoleRef.Kind == "Role" {
		key[0] = binding.Namespace
	}
	rule := randomRule(random, "")
	if rules := a.rules[key]; len(rules) > 0 {
		rule = pick(random, rules...)
	}
	// A star is mostly filled in, and sometimes asked for as it is.
	word := func(among []string, fillings ...string) string {
		return strings.Replace(pick(random, among...), "*", pick(random, append(fillings, "*")...), 1)
	}
	q := &authorizer.AttributesRecord{User: u, Verb: word(rule.Verbs, "get", "delete"), Namespace: binding.Namespace}
	if len(rule.NonResourceURLs) > 0 {
		q.Path = word(rule.NonResourceURLs, "", "b", "/b", "b/c")
		return q
	}
	q.ResourceRequest, q.APIGroup, q.Name = true, word(rule.APIGroups, "", "apps"), word(rule.ResourceNames, "a")
	q.Resource, q.Subresource, _ = strings.Cut(word(rule.Resources, "pods", "log", "pods/log"), "/")
	if q.Namespace == "" {
		q.Namespace = pick(random, "", "default", "one")
	}
	return q
}
