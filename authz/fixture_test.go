package authz

import (
	"flag"
	"os"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/policycache"
)

func TestMain(m *testing.M) {
	// These are defaults: -rapid.seed and -rapid.checks still choose others.
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

// ask reads "VERB [GROUP:]RESOURCE[/SUBRESOURCE] [NAMESPACE [NAME]]" or "VERB /PATH". The namespace "-" is none.
func ask(text string) *authorizer.AttributesRecord {
	words := append(strings.Fields(text), "", "")
	if strings.HasPrefix(words[1], "/") {
		return &authorizer.AttributesRecord{Verb: words[0], Path: words[1]}
	}
	r := &authorizer.AttributesRecord{ResourceRequest: true, Verb: words[0], Namespace: strings.TrimPrefix(words[2], "-"), Name: words[3]}
	if group, resource, found := strings.Cut(words[1], ":"); found {
		r.APIGroup, words[1] = group, resource
	}
	r.Resource, r.Subresource, _ = strings.Cut(words[1], "/")
	return r
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
}

// binding gives a group a ClusterRole, in a namespace or with none everywhere.
func binding(group, role, namespace string) runtime.Object {
	b := rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: group + "-" + role, Namespace: namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: group}},
	}
	if namespace == "" {
		return new(rbacv1.ClusterRoleBinding(b))
	}
	return &b
}

var (
	view = clusterRole("view", component.Rule("get list watch", "", "pods pods/log configmaps"))
	edit = clusterRole("edit", component.Rule("*", "", "pods pods/exec configmaps secrets"))
	all  = clusterRole("all", component.Rule("*", "*", "*"), rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}})
)

// newAuthorizer is for the cluster "prod", which has the three roles above.
func newAuthorizer(objects ...runtime.Object) *Authorizer {
	policy, err := policycache.FromObjects(append([]runtime.Object{view, edit, all}, objects...)...)
	if err != nil {
		panic(err)
	}
	return &Authorizer{
		Cluster: "prod", Policy: policy, Modes: []Mode{RBAC}, DenyRules: &DenyRules{},
		ClusterScoped: func(_, resource string) bool { return resource == "nodes" || resource == "namespaces" },
		Namespaced:    func(_, resource string) bool { return resource == "pods" || resource == "secrets" },
	}
}

func member(groups ...string) *identity.Caller {
	return &identity.Caller{User: &user.DefaultInfo{Name: "ann", Groups: groups}, Credential: identity.Credential{Kind: identity.Token}}
}

func (a *Authorizer) deny(name string, spec v1.DenyRuleSpec) {
	if spec.Subjects == nil {
		spec.Subjects = []rbacv1.Subject{{Kind: "Group", Name: "dev"}}
	}
	a.DenyRules.Set(name, &v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
}

// withGrant returns the caller under a grant of some rules in "shop", and the binding that the gateway keeps for it.
func withGrant(caller *identity.Caller, role string, approved []rbacv1.PolicyRule) (*identity.Caller, runtime.Object) {
	g := &v1.Grant{
		ObjectMeta: metav1.ObjectMeta{Name: "g", UID: types.UID("1")},
		Spec:       v1.GrantSpec{Namespace: "shop", Role: role}, Status: v1.GrantStatus{Rules: approved},
	}
	holder := member(append([]string{grant.Group(g)}, caller.User.Groups...)...)
	holder.Credential, holder.Grants = caller.Credential, []*v1.Grant{g}
	return holder, binding(grant.Group(g), role, "shop")
}

// expect compares each request's answer with "allow CAUSE" or "refuse CAUSE".
func expect(t *testing.T, a *Authorizer, caller *identity.Caller, answers map[string]string) {
	t.Helper()
	for request, want := range answers {
		decision, err := a.Authorize(caller, ask(request))
		got := map[bool]string{true: "allow ", false: "refuse "}[decision.Allowed] + decision.Cause()
		if err != nil || got != want {
			t.Errorf("%s: got %s (%s, %v), want %s", request, got, decision.Reason(), err, want)
		}
	}
}
