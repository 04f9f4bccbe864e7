package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

const createRoles = `{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [create]}`

// removeNamespace skips the namespace controller, which takes seconds over each.
func removeNamespace(t testing.TB, name string) {
	t.Helper()
	namespaces := SharedCluster(t).Admin.CoreV1().Namespaces()
	Check(t, namespaces.Delete(t.Context(), name, metav1.DeleteOptions{}))
	Eventually(t, func() error {
		if namespace, err := namespaces.Get(t.Context(), name, metav1.GetOptions{}); err == nil {
			namespace.Spec.Finalizers = nil
			namespaces.Finalize(t.Context(), namespace, metav1.UpdateOptions{})
			return fmt.Errorf("the namespace %s is still there", name)
		}
		return nil
	})
}

func TestOwnObjectsAreMadeOnlyInALivingNamespaceAndGoWithIt(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	admin, tenant := g.As(t, g.Admin()), g.NewAccount(t, "tenant")
	admin.Send("POST", OwnRBAC("missing", "roles"), `{"metadata":{"name":"r"}}`).Is(t, 404, `"missing" not found in cluster "default"`)
	admin.Send("PUT", OwnRBAC("missing", "roles/r"), `{"metadata":{"name":"r"}}`).Is(t, 404, `"missing"`)
	admin.Send("PATCH", OwnRBAC("missing", "roles/r?fieldManager=t"),
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}", AsApply).Is(t, 404, `"missing"`)

	uid := func(name string) string {
		return string(Must(SharedCluster(t).Admin.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{}))(t).UID)
	}
	want := map[string]string{
		v1.ClusterAnnotation: "default", v1.ClusterUIDAnnotation: uid("kube-system"), v1.NamespaceUIDAnnotation: uid(namespace),
	}
	forged := `{"metadata":{"name":"r","annotations":{"` + v1.ClusterAnnotation + `":"other","` + v1.NamespaceUIDAnnotation + `":null}}}`
	Equal(t, Decode[rbacv1.Role](t, admin.Send("POST", OwnRBAC(namespace, "roles"), forged).Is(t, 201).Body).Annotations, want)
	Equal(t, Decode[rbacv1.Role](t, admin.Send("PATCH", OwnRBAC(namespace, "roles/r"), forged, AsMerge).Is(t, 200).Body).Annotations, want)
	g.AllowIn(t, tenant, namespace, createRoles)
	_, webhook := StartWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{
			Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: []byte(`[{"op":"add","path":"/metadata/annotations","value":{}}]`),
		}
	})
	g.AdmissionPolicy(t, "clusters: [gatehouse], namespaces: [%s], %s, %s, mutating: true}",
		namespace, RulesFor(rbacv1.GroupName, "roles", "CREATE"), webhook)
	Equal(t, Decode[rbacv1.Role](t, g.As(t, tenant).Send("POST", OwnRBAC(namespace, "roles"), `{"metadata":{"name":"mutated"}}`).
		Is(t, 201).Body).Annotations, want)
	open := LiveStreams{}
	open.Follow("watch", g.As(t, tenant).Stream(OwnRBAC(namespace, "roles")+"?watch=1").Body)

	Seed(t, ConfigMaps(namespace), "{metadata: {name: holds-it-up, finalizers: [example.com/never]}}")
	Check(t, SharedCluster(t).Admin.CoreV1().Namespaces().Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	Contains(t, g.As(t, tenant).Send("POST", OwnRBAC(namespace, "roles"), `{"metadata":{"name":"late"}}`).
		Is(t, 403, "being terminated").Body, "NamespaceTerminating")
	admin.Send("PATCH", OwnRBAC(namespace, "roles/r"), `{"metadata":{"labels":{"a":"b"}}}`, AsMerge).Is(t, 200)
	open.AllOpen(t)

	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "patch", "configmap",
		"holds-it-up", "--type", "merge", "-p", `{"metadata":{"finalizers":null}}`))
	open.AllEnd(t)
	g.AwaitEmpty(t, namespace)
}

func TestANamespaceOfTheSameNameInheritsNothing(t *testing.T) {
	t.Parallel()
	g, namespace := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t)), NewNamespace(t)
	tenant := g.NewAccount(t, "tenant")
	g.AllowIn(t, tenant, namespace, createRoles)
	Check(t, g.Stop())
	removeNamespace(t, namespace)
	Seed(t, NamespacesPath, "{metadata: {name: "+namespace+"}}")
	g.StartAgain(t)
	g.As(t, tenant).Get(OwnRBAC(namespace, "roles")).Is(t, 403)
	// The old names are free at once.
	g.As(t, g.Admin()).Send("POST", OwnRBAC(namespace, "roles"), `{"metadata":{"name":"`+tenant.Name+`"}}`).Is(t, 201)
	g.As(t, g.Admin()).Get(OwnRBAC(namespace, "rolebindings")).Is(t, 200, `"items":[]`)
}

func TestAnOutageOrAChangedClusterDeletesNothing(t *testing.T) {
	t.Parallel()
	link, namespace := NewRelay(t, SharedCluster(t).Addr).Open(), NewNamespace(t)
	reachable := "storage: {maxStaleness: 2s}\nclusters: [{name: one, kubeconfig: " + link.InFrontOf(Enrolled(t)) + "}]"
	g := StartGateway(t, "{}")
	tenant := g.NewAccount(t, "tenant")
	counts := func(code int) {
		t.Helper()
		Eventually(t, func() error { return g.As(t, tenant).Get(OwnRBAC(namespace, "roles")).Expect(code) })
		g.As(t, g.Admin()).Get(OwnRBAC(namespace, "rolebindings/"+tenant.Name)).Is(t, 200)
	}
	// Without a cluster any namespace will do, and once there is one the objects become its.
	g.AllowIn(t, tenant, namespace, createRoles)
	g.AllowIn(t, tenant, "never-there", createRoles)
	g.Reconfigure(t, reachable)
	Eventually(t, func() error {
		return g.As(t, g.Admin()).Get(OwnRBAC(namespace, "rolebindings")).Expect(200, v1.NamespaceUIDAnnotation)
	})
	counts(200)

	link.Cut()
	g.As(t, tenant).Send("POST", OwnRBAC(namespace, "roles"), `{"metadata":{"name":"r"}}`).Is(t, 503)
	counts(503)
	Contains(t, g.As(t, g.Admin()).Send("POST", OwnRBAC(namespace, "roles"), `{"metadata":{"name":"r"}}`).Is(t, 201).Header.Get("Warning"),
		"cannot be asked")
	link.Open()
	counts(200)

	// Another cluster under the same name, one whose load balancer answers 404, and another name.
	other := StartMock(t)
	asked := make(chan string, 1000)
	for name, answer := range map[string]string{
		"another cluster": `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`,
		"a load balancer": "no route",
	} {
		system := "another"
		if name == "a load balancer" {
			system = string(Decode[metav1.PartialObjectMetadata](t, stored(t, NamespacesPath+"/kube-system")).UID)
		}
		other.AnswerComponent("namespace-lifecycle", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch {
			case r.URL.Query().Has("watch"):
				Flush(w)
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
		g.Reconfigure(t, "clusters: [{name: one, kubeconfig: "+other.Kubeconfig+"}]")
		// Once for the bindings, and then for the roles.
		for seen := 0; seen < 2; {
			if Receive(t, "a look-up", asked) == name {
				seen++
			}
		}
		// Nor does a write move it.
		g.As(t, g.Admin()).Send("PATCH", OwnRBAC(namespace, "rolebindings/"+tenant.Name),
			`{"metadata":{"labels":{"a":"`+Unique("v")+`"}}}`, AsMerge).Is(t, 200)
		counts(403)
	}
	g.Reconfigure(t, strings.Replace(reachable, "name: one", "name: renamed", 1))
	counts(200)
	g.As(t, g.Admin()).Get(OwnRBAC("never-there", "rolebindings/"+tenant.Name)).Is(t, 200)
	removeNamespace(t, namespace)
	g.AwaitEmpty(t, namespace)
}
