package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func ownRBAC(namespace, resource string) string {
	return "/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/" + resource
}

// allowIn gives an account rules in one namespace of the gateway's own policy, and the right
// to list roles there, which shows whether they count.
func (g *gateway) allowIn(t testing.TB, a account, namespace, rules string) {
	t.Helper()
	ok(t, g.admin().ownFile(t, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s, finalizers: [example.com/never]},
 rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [list, watch]}, %[2]s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s, finalizers: [example.com/never]},
 roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}
`, a.name, rules)[1:], "-n", namespace, "create", "--validate=false"))
	eventually(t, func() error { return g.as(t, a).get(ownRBAC(namespace, "roles")).expect(200) })
}

const createRoles = `{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [create]}`

// removeNamespace skips the namespace controller, which takes seconds over each.
func removeNamespace(t testing.TB, name string) {
	t.Helper()
	namespaces := theCluster.Admin.CoreV1().Namespaces()
	check(t, namespaces.Delete(t.Context(), name, metav1.DeleteOptions{}))
	eventually(t, func() error {
		if namespace, err := namespaces.Get(t.Context(), name, metav1.GetOptions{}); err == nil {
			namespace.Spec.Finalizers = nil
			namespaces.Finalize(t.Context(), namespace, metav1.UpdateOptions{})
			return fmt.Errorf("the namespace %s is still there", name)
		}
		return nil
	})
}

func (g *gateway) awaitEmpty(t testing.TB, namespace string) {
	t.Helper()
	for _, resource := range []string{"roles", "rolebindings"} {
		eventually(t, func() error { return g.as(t, g.admin()).get(ownRBAC(namespace, resource)).expect(200, `"items":[]`) })
	}
}

func TestOwnObjectsAreMadeOnlyInALivingNamespaceAndGoWithIt(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	admin, tenant := g.as(t, g.admin()), g.newAccount(t, "tenant")
	admin.send("POST", ownRBAC("missing", "roles"), `{"metadata":{"name":"r"}}`).is(t, 404, `"missing" not found in cluster "default"`)
	admin.send("PUT", ownRBAC("missing", "roles/r"), `{"metadata":{"name":"r"}}`).is(t, 404, `"missing"`)
	admin.send("PATCH", ownRBAC("missing", "roles/r?fieldManager=t"), "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}", asApply).is(t, 404, `"missing"`)

	uid := func(name string) string {
		return string(must(theCluster.Admin.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{}))(t).UID)
	}
	want := map[string]string{v1.ClusterAnnotation: "default", v1.ClusterUIDAnnotation: uid("kube-system"), v1.NamespaceUIDAnnotation: uid(namespace)}
	forged := `{"metadata":{"name":"r","annotations":{"` + v1.ClusterAnnotation + `":"other","` + v1.NamespaceUIDAnnotation + `":null}}}`
	equal(t, decode[rbacv1.Role](t, admin.send("POST", ownRBAC(namespace, "roles"), forged).is(t, 201).body).Annotations, want)
	equal(t, decode[rbacv1.Role](t, admin.send("PATCH", ownRBAC(namespace, "roles/r"), forged, asMerge).is(t, 200).body).Annotations, want)
	g.allowIn(t, tenant, namespace, createRoles)
	_, webhook := startWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op":"add","path":"/metadata/annotations","value":{}}]`)}
	})
	g.admissionPolicy(t, "clusters: [gatehouse], namespaces: [%s], %s, %s, mutating: true}", namespace, rulesFor(rbacv1.GroupName, "roles", "CREATE"), webhook)
	equal(t, decode[rbacv1.Role](t, g.as(t, tenant).send("POST", ownRBAC(namespace, "roles"), `{"metadata":{"name":"mutated"}}`).is(t, 201).body).Annotations, want)
	open := liveStreams{}
	open.follow("watch", g.as(t, tenant).stream(ownRBAC(namespace, "roles")+"?watch=1").Body)

	seed(t, configMaps(namespace), "{metadata: {name: holds-it-up, finalizers: [example.com/never]}}")
	check(t, theCluster.Admin.CoreV1().Namespaces().Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	contains(t, g.as(t, tenant).send("POST", ownRBAC(namespace, "roles"), `{"metadata":{"name":"late"}}`).is(t, 403, "being terminated").body, "NamespaceTerminating")
	admin.send("PATCH", ownRBAC(namespace, "roles/r"), `{"metadata":{"labels":{"a":"b"}}}`, asMerge).is(t, 200)
	open.allOpen(t)

	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "patch", "configmap", "holds-it-up", "--type", "merge", "-p", `{"metadata":{"finalizers":null}}`))
	open.allEnd(t)
	g.awaitEmpty(t, namespace)
}

func TestANamespaceOfTheSameNameInheritsNothing(t *testing.T) {
	t.Parallel()
	g, namespace := startGateway(t, "", "--upstream-kubeconfig", enrolled), newNamespace(t)
	tenant := g.newAccount(t, "tenant")
	g.allowIn(t, tenant, namespace, createRoles)
	check(t, g.Stop())
	removeNamespace(t, namespace)
	seed(t, namespacesPath, "{metadata: {name: "+namespace+"}}")
	g.startAgain(t)
	g.as(t, tenant).get(ownRBAC(namespace, "roles")).is(t, 403)
	// The old names are free at once.
	g.as(t, g.admin()).send("POST", ownRBAC(namespace, "roles"), `{"metadata":{"name":"`+tenant.name+`"}}`).is(t, 201)
	g.as(t, g.admin()).get(ownRBAC(namespace, "rolebindings")).is(t, 200, `"items":[]`)
}

func TestAnOutageOrAChangedClusterDeletesNothing(t *testing.T) {
	t.Parallel()
	link, namespace := newRelay(t, theCluster.Addr).open(), newNamespace(t)
	reachable := "storage: {maxStaleness: 2s}\nclusters: [{name: one, kubeconfig: " + link.inFrontOf(enrolled) + "}]"
	g := startGateway(t, "{}")
	tenant := g.newAccount(t, "tenant")
	counts := func(code int) {
		t.Helper()
		eventually(t, func() error { return g.as(t, tenant).get(ownRBAC(namespace, "roles")).expect(code) })
		g.as(t, g.admin()).get(ownRBAC(namespace, "rolebindings/"+tenant.name)).is(t, 200)
	}
	// Without a cluster any namespace will do, and once there is one the objects become its.
	g.allowIn(t, tenant, namespace, createRoles)
	g.allowIn(t, tenant, "never-there", createRoles)
	g.reconfigure(t, reachable)
	eventually(t, func() error {
		return g.as(t, g.admin()).get(ownRBAC(namespace, "rolebindings")).expect(200, v1.NamespaceUIDAnnotation)
	})
	counts(200)

	link.cut()
	g.as(t, tenant).send("POST", ownRBAC(namespace, "roles"), `{"metadata":{"name":"r"}}`).is(t, 503)
	counts(503)
	contains(t, g.as(t, g.admin()).send("POST", ownRBAC(namespace, "roles"), `{"metadata":{"name":"r"}}`).is(t, 201).header.Get("Warning"), "cannot be asked")
	link.open()
	counts(200)

	// Another cluster under the same name, one whose load balancer answers 404, and another name.
	other := startMock(t)
	asked := make(chan string, 1000)
	for name, answer := range map[string]string{
		"another cluster": `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`, "a load balancer": "no route",
	} {
		system := "another"
		if name == "a load balancer" {
			system = string(decode[metav1.PartialObjectMetadata](t, stored(t, namespacesPath+"/kube-system")).UID)
		}
		other.answerComponent("namespace-lifecycle", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch {
			case r.URL.Query().Has("watch"):
				flush(w)
				<-r.Context().Done()
			case strings.HasSuffix(r.URL.Path, "/namespaces"):
				fmt.Fprint(w, `{"kind":"NamespaceList","apiVersion":"v1","metadata":{"resourceVersion":"1"}}`)
			case strings.HasSuffix(r.URL.Path, "/kube-system"):
				fmt.Fprintf(w, `{"kind":"Namespace","apiVersion":"v1","metadata":{"name":"kube-system","uid":%q}}`, system)
			default:
				w.WriteHeader(http.StatusNotFound)
				fmt.Fprint(w, answer)
				asked <- name
			}
		})
		g.reconfigure(t, "clusters: [{name: one, kubeconfig: "+other.kubeconfig+"}]")
		// Once for the bindings, and then for the roles.
		for seen := 0; seen < 2; {
			if receive(t, "a look-up", asked) == name {
				seen++
			}
		}
		// Nor does a write move it.
		g.as(t, g.admin()).send("PATCH", ownRBAC(namespace, "rolebindings/"+tenant.name), `{"metadata":{"labels":{"a":"`+unique("v")+`"}}}`, asMerge).is(t, 200)
		counts(403)
	}
	g.reconfigure(t, strings.Replace(reachable, "name: one", "name: renamed", 1))
	counts(200)
	g.as(t, g.admin()).get(ownRBAC("never-there", "rolebindings/"+tenant.name)).is(t, 200)
	removeNamespace(t, namespace)
	g.awaitEmpty(t, namespace)
}
