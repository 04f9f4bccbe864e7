package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestAGrantDoesNotOutliveItself(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	c := g.as(t, w.asker)
	seed(t, w.path("serviceaccounts"), "{metadata: {name: robot}}")
	ownBinding := fmt.Sprintf(`{"metadata":{"name":"mine"},"roleRef":{"kind":"ClusterRole","name":"admin"},"subjects":[{"kind":"User","name":%q}]}`, w.asker.name)
	lasting := map[string]func() reply{
		"writing RBAC":                   func() reply { return c.send("POST", w.bindings()+"?dryRun=All", ownBinding) },
		"minting service account tokens": func() reply { return c.send("POST", w.path("serviceaccounts/robot/token"), `{"spec":{}}`) },
		"writing secrets":                func() reply { return c.send("POST", w.path("secrets?dryRun=All"), `{"metadata":{"name":"s"}}`) },
		"impersonating": func() reply {
			return c.get("/version", "Impersonate-User: system:serviceaccount:"+w.namespace+":robot")
		},
	}
	asked := w.asker.cli(t, w.request("admin")...)
	contains(t, asked.Stderr, "leaves out writing RBAC, impersonating", "--lasting")
	plain := w.approve(t, strings.TrimSpace(ok(t, asked)))
	c.awaitRight(w.namespace).send("POST", w.path("configmaps"), `{"metadata":{"name":"m"}}`).is(t, 201)
	for right, use := range lasting {
		use().is(t, 403, plain, "leaves out "+right)
	}
	for action, refusal := range map[v1.Action]string{{Verb: "create", Resource: "configmaps"}: "", {Verb: "create", Resource: "secrets"}: "leaves out writing secrets"} {
		review := decode[v1.ResourceAccessReview](t, ok(t, g.admin().cli(t, "who-can", action.Verb, action.Resource, "-n", w.namespace, "-o", "json")))
		at := slices.IndexFunc(review.Status.Allowances, func(a v1.Allowance) bool { return a.Subject.Name == w.asker.name })
		if at < 0 || (review.Status.Allowances[at].RefusedBy == "") != (refusal == "") || !strings.Contains(review.Status.Allowances[at].RefusedBy, refusal) {
			t.Errorf("who can %v: %v", action, review.Status.Allowances)
		}
	}
	equal(t, strings.TrimSpace(w.asker.kubectl(t, "auth", "can-i", "create", "rolebindings", "-n", w.namespace).Stdout), "no")
	// With a right of their own to write bindings, the cluster's check against escalation is all that is left.
	allow(t, user(w.asker.name), `{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}`)
	eventually(t, func() error { return lasting["writing RBAC"]().expect(403, "not currently held") })

	name := w.ask(t, "admin", "--lasting")
	contains(t, ok(t, w.approver.cli(t, "grant", "show", name)), "LASTING    writing RBAC")
	contains(t, ok(t, w.approver.cli(t, "grant", "list")), "admin (lasting)")
	fails(t, w.approver.cli(t, "grant", "approve", name), "writing RBAC", "--lasting")
	w.approve(t, name, "--lasting")
	for right, use := range lasting {
		eventually(t, func() error {
			if got := use(); got.code/100 != 2 {
				return fmt.Errorf("%s: %v", right, got)
			}
			return nil
		})
	}
}

func TestAGrantGivesNoMoreThanItsRoleHadAndHas(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	c, roles := g.as(t, w.asker), theCluster.Admin.RbacV1().Roles(w.namespace)
	reading := func(resources ...string) *rbacv1.Role {
		return &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "reader"}, Rules: []rbacv1.PolicyRule{{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: resources}}}
	}
	must(roles.Create(t.Context(), reading("pods", "services"), metav1.CreateOptions{}))(t)
	w.approve(t, askOnceKnown(t, w.asker, w.request("Role/reader")...))
	eventually(t, func() error { return c.get(w.path("services")).expect(200) })
	must(roles.Update(t.Context(), reading("pods", "secrets"), metav1.UpdateOptions{}))(t)
	eventually(t, func() error { return c.get(w.path("services")).expect(403) })
	c.get(w.path("secrets")).is(t, 403, "has been widened")
	c.get(w.path("pods")).is(t, 200)
}

func TestAWidenedRoleShowsNoMoreNamespaces(t *testing.T) {
	t.Parallel()
	g, role := theGateway, unique("widened")
	w, roles := newWorkplace(t, g), theCluster.Admin.RbacV1().ClusterRoles()
	reading := func(resources ...string) *rbacv1.ClusterRole {
		return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: role}, Rules: []rbacv1.PolicyRule{{Verbs: []string{"get", "list"}, APIGroups: []string{""}, Resources: resources}}}
	}
	must(roles.Create(t.Context(), reading("services"), metav1.CreateOptions{}))(t)
	ok(t, g.admin().cli(t, "grant", "approve", askOnceKnown(t, w.asker, "grant", "request", "--role", role, "--cluster-wide", "--for", "1h", "--reason", "r")))
	must(roles.Update(t.Context(), reading("services", "namespaces"), metav1.UpdateOptions{}))(t)
	c := g.as(t, w.asker)
	eventually(t, func() error { return c.get(namespacesPath+"/"+w.namespace).expect(403, "has been widened") })
	lacks(t, c.get(namespacesPath).is(t, 200).body, w.namespace)
}

func TestAGrantEndsWithItsNamespace(t *testing.T) {
	t.Parallel()
	g := theGateway
	for _, madeAgain := range []bool{false, true} {
		w := newWorkplace(t, g)
		granted := g.grantNamed(t, w.approve(t, w.ask(t, "edit")))
		g.as(t, w.asker).awaitRight(w.namespace)
		if removeNamespace(t, w.namespace); madeAgain {
			seed(t, namespacesPath, "{metadata: {name: "+w.namespace+"}}")
		}
		// As the namespace controller does, unless it has.
		theCluster.Admin.RbacV1().RoleBindings(w.namespace).Delete(t.Context(), groupOf(granted), metav1.DeleteOptions{})
		eventually(t, func() error {
			return containing(ok(t, w.asker.cli(t, "grant", "show", granted.Name)), "revoked", "its namespace has been deleted")
		})
		g.as(t, w.asker).get(w.path("secrets")).is(t, 403)
		awaitUnbound(t, granted)
		findEvent(t, func() string { return g.auditLog(t) }, `"verb":"revoke"`, `"gatehouse.auth/grant":"`+granted.Name)
	}
}

func TestAGrantLendsTheCreateThatAnotherRightNeeds(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	addPod(t, w.namespace, "")
	allow(t, user(w.asker.name), `{apiGroups: [""], resources: [configmaps, pods/exec], verbs: [get, patch]}`)
	seed(t, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+w.namespace+"/roles",
		`{metadata: {name: maker}, rules: [{apiGroups: [""], resources: [configmaps, pods/exec], verbs: [create]}]}`)
	c := g.as(t, w.asker)
	apply := func(name string) reply {
		return c.send("PATCH", w.path("configmaps/"+name+"?fieldManager=m"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}", "Content-Type: application/apply-patch+yaml")
	}
	shell := func() reply { return c.raw("GET "+w.path("pods/p/exec?command=true&stdout=1"), upgrade()...) }
	apply("before").is(t, 403)
	shell().is(t, 403)

	name := w.approve(t, askOnceKnown(t, w.asker, w.request("Role/maker")...))
	eventually(t, func() error { return apply("during").expect(201) })
	shell().is(t, 101)
	if seen := clusterEventOf(t, c.get(w.path("configmaps/during")).is(t, 200)).ImpersonatedUser; slices.Contains(seen.Groups, groupOf(g.grantNamed(t, name))) {
		t.Errorf("a read needs no grant, and the cluster saw %v", seen)
	}
	ok(t, w.asker.cli(t, "grant", "revoke", name))
	apply("after").is(t, 403)
	shell().is(t, 403)
}

func TestAnOnCallGrantThatCannotBeginIsRevoked(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "grants: {onCall: [{groups: [duty], roles: [view]}]}", "--upstream-kubeconfig", enrolled)
	w := workplace{g: g, namespace: unique("absent"), asker: g.newAccount(t, "asker", "duty")}
	fails(t, w.asker.cli(t, w.request("view", "--on-call")...), w.namespace, "is not found")
	left := decode[v1.GrantList](t, g.as(t, w.asker).get(grantsPath).is(t, 200).body).Items
	equal(t, len(left), 1)
	equal(t, string(left[0].Status.Phase)+": "+left[0].Status.Steps[1].Comment, "Revoked: it could not be activated")
}
