package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAGrantDoesNotOutliveItself(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	c := g.As(t, w.asker)
	Seed(t, w.path("serviceaccounts"), "{metadata: {name: robot}}")
	ownBinding := fmt.Sprintf(`{"metadata":{"name":"mine"},"roleRef":{"kind":"ClusterRole","name":"admin"},`+
		`"subjects":[{"kind":"User","name":%q}]}`, w.asker.Name)
	lasting := map[string]func() Reply{
		"writing RBAC":                   func() Reply { return c.Send("POST", w.bindings()+"?dryRun=All", ownBinding) },
		"minting service account tokens": func() Reply { return c.Send("POST", w.path("serviceaccounts/robot/token"), `{"spec":{}}`) },
		"writing secrets":                func() Reply { return c.Send("POST", w.path("secrets?dryRun=All"), `{"metadata":{"name":"s"}}`) },
		"impersonating": func() Reply {
			return c.Get("/version", "Impersonate-User: system:serviceaccount:"+w.namespace+":robot")
		},
	}
	asked := w.asker.CLI(t, w.request("admin")...)
	Contains(t, asked.Stderr, "leaves out writing RBAC, impersonating", "--lasting")
	plain := w.approve(t, strings.TrimSpace(OK(t, asked)))
	c.AwaitRight(w.namespace).Send("POST", w.path("configmaps"), `{"metadata":{"name":"m"}}`).Is(t, 201)
	for right, use := range lasting {
		use().Is(t, 403, plain, "leaves out "+right)
	}
	for action, refusal := range map[v1.Action]string{
		{Verb: "create", Resource: "configmaps"}: "", {Verb: "create", Resource: "secrets"}: "leaves out writing secrets",
	} {
		review := Decode[v1.ResourceAccessReview](t, OK(t, g.Admin().CLI(t, "who-can",
			action.Verb, action.Resource, "-n", w.namespace, "-o", "json")))
		at := slices.IndexFunc(review.Status.Allowances, func(a v1.Allowance) bool { return a.Subject.Name == w.asker.Name })
		if at < 0 || (review.Status.Allowances[at].RefusedBy == "") != (refusal == "") ||
			!strings.Contains(review.Status.Allowances[at].RefusedBy, refusal) {
			t.Errorf("who can %v: %v", action, review.Status.Allowances)
		}
	}
	Equal(t, strings.TrimSpace(w.asker.Kubectl(t, "auth", "can-i", "create", "rolebindings", "-n", w.namespace).Stdout), "no")
	// With a right of their own to write bindings, the cluster's check against escalation is all that is left.
	Allow(t, User(w.asker.Name), `{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}`)
	Eventually(t, func() error { return lasting["writing RBAC"]().Expect(403, "not currently held") })

	name := w.ask(t, "admin", "--lasting")
	Contains(t, OK(t, w.approver.CLI(t, "grant", "show", name)), "LASTING    writing RBAC")
	Contains(t, OK(t, w.approver.CLI(t, "grant", "list")), "admin (lasting)")
	Fails(t, w.approver.CLI(t, "grant", "approve", name), "writing RBAC", "--lasting")
	w.approve(t, name, "--lasting")
	for right, use := range lasting {
		Eventually(t, func() error {
			if got := use(); got.Code/100 != 2 {
				return fmt.Errorf("%s: %v", right, got)
			}
			return nil
		})
	}
}

func TestAGrantGivesNoMoreThanItsRoleHadAndHas(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	c, roles := g.As(t, w.asker), SharedCluster(t).Admin.RbacV1().Roles(w.namespace)
	reading := func(resources ...string) *rbacv1.Role {
		return &rbacv1.Role{
			ObjectMeta: metav1.ObjectMeta{Name: "reader"},
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: resources}},
		}
	}
	Must(roles.Create(t.Context(), reading("pods", "services"), metav1.CreateOptions{}))(t)
	w.approve(t, askOnceKnown(t, w.asker, w.request("Role/reader")...))
	Eventually(t, func() error { return c.Get(w.path("services")).Expect(200) })
	Must(roles.Update(t.Context(), reading("pods", "secrets"), metav1.UpdateOptions{}))(t)
	Eventually(t, func() error { return c.Get(w.path("services")).Expect(403) })
	c.Get(w.path("secrets")).Is(t, 403, "has been widened")
	c.Get(w.path("pods")).Is(t, 200)
}

func TestAWidenedRoleShowsNoMoreNamespaces(t *testing.T) {
	t.Parallel()
	g, role := SharedGateway(t), Unique("widened")
	w, roles := newWorkplace(t, g), SharedCluster(t).Admin.RbacV1().ClusterRoles()
	reading := func(resources ...string) *rbacv1.ClusterRole {
		return &rbacv1.ClusterRole{
			ObjectMeta: metav1.ObjectMeta{Name: role},
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{"get", "list"}, APIGroups: []string{""}, Resources: resources}},
		}
	}
	Must(roles.Create(t.Context(), reading("services"), metav1.CreateOptions{}))(t)
	OK(t, g.Admin().CLI(t, "grant", "approve",
		askOnceKnown(t, w.asker, "grant", "request", "--role", role, "--cluster-wide", "--for", "1h", "--reason", "r")))
	Must(roles.Update(t.Context(), reading("services", "namespaces"), metav1.UpdateOptions{}))(t)
	c := g.As(t, w.asker)
	Eventually(t, func() error { return c.Get(NamespacesPath+"/"+w.namespace).Expect(403, "has been widened") })
	Lacks(t, c.Get(NamespacesPath).Is(t, 200).Body, w.namespace)
}

func TestAGrantEndsWithItsNamespace(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	for _, madeAgain := range []bool{false, true} {
		w := newWorkplace(t, g)
		granted := g.GrantNamed(t, w.approve(t, w.ask(t, "edit")))
		g.As(t, w.asker).AwaitRight(w.namespace)
		removeNamespace(t, w.namespace)
		if madeAgain {
			Seed(t, NamespacesPath, "{metadata: {name: "+w.namespace+"}}")
		}
		// As the namespace controller does, unless it has.
		SharedCluster(t).Admin.RbacV1().RoleBindings(w.namespace).Delete(t.Context(), groupOf(granted), metav1.DeleteOptions{})
		Eventually(t, func() error {
			return Containing(OK(t, w.asker.CLI(t, "grant", "show", granted.Name)), "revoked", "its namespace has been deleted")
		})
		g.As(t, w.asker).Get(w.path("secrets")).Is(t, 403)
		awaitUnbound(t, granted)
		FindEvent(t, func() string { return g.AuditLog(t) }, `"verb":"revoke"`, `"gatehouse.auth/grant":"`+granted.Name)
	}
}

func TestAGrantLendsTheCreateThatAnotherRightNeeds(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	AddPod(t, w.namespace, "")
	Allow(t, User(w.asker.Name), `{apiGroups: [""], resources: [configmaps, pods/exec], verbs: [get, patch]}`)
	Seed(t, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+w.namespace+"/roles",
		`{metadata: {name: maker}, rules: [{apiGroups: [""], resources: [configmaps, pods/exec], verbs: [create]}]}`)
	c := g.As(t, w.asker)
	apply := func(name string) Reply {
		return c.Send("PATCH", w.path("configmaps/"+name+"?fieldManager=m"),
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}", "Content-Type: application/apply-patch+yaml")
	}
	shell := func() Reply { return c.Raw("GET "+w.path("pods/p/exec?command=true&stdout=1"), Upgrade()...) }
	apply("before").Is(t, 403)
	shell().Is(t, 403)

	name := w.approve(t, askOnceKnown(t, w.asker, w.request("Role/maker")...))
	Eventually(t, func() error { return apply("during").Expect(201) })
	shell().Is(t, 101)
	if seen := clusterEventOf(t, c.Get(w.path("configmaps/during")).Is(t, 200)).ImpersonatedUser; slices.Contains(seen.Groups,
		groupOf(g.GrantNamed(t, name))) {
		t.Errorf("a read needs no grant, and the cluster saw %v", seen)
	}
	OK(t, w.asker.CLI(t, "grant", "revoke", name))
	apply("after").Is(t, 403)
	shell().Is(t, 403)
}

func TestAnOnCallGrantThatCannotBeginIsRevoked(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "grants: {onCall: [{groups: [duty], roles: [view]}]}", "--upstream-kubeconfig", Enrolled(t))
	w := workplace{g: g, namespace: Unique("absent"), asker: g.NewAccount(t, "asker", "duty")}
	Fails(t, w.asker.CLI(t, w.request("view", "--on-call")...), w.namespace, "is not found")
	left := Decode[v1.GrantList](t, g.As(t, w.asker).Get(GrantsPath).Is(t, 200).Body).Items
	Equal(t, len(left), 1)
	Equal(t, string(left[0].Status.Phase)+": "+left[0].Status.Steps[1].Comment, "Revoked: it could not be activated")
}
