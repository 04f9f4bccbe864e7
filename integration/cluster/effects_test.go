package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestWritesStillWorkForWhoeverMayNotRead(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	rule, object := g.Deny(t, a.Name, "mode: Warn, "+ReadMaps), ConfigMaps(namespace)+"/m"
	OK(t, a.Kubectl(t, "-n", namespace, "create", "configmap", "m", "--from-literal=k="+marker))
	tried := g.As(t, a).Send("PATCH", object, "{}", AsMerge).Is(t, 200, marker)
	Contains(t, tried.Header.Get("Warning"), rule, "would keep the object's content out")
	Equal(t, g.EventOf(t, tried).Annotations["gatehouse.auth/would-withhold"], rule)

	OK(t, g.Admin().Own(t, "patch", "denyrule", rule, "--type=merge", "-p", `{"spec":{"mode":"Enforce"}}`))
	applied := a.Kubectl(t, "-n", namespace, "apply", "--server-side", "-o", "yaml", "-f",
		WriteFile(t, "m.yaml", []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {other: applied}}")))
	Lacks(t, OK(t, applied), marker)
	Contains(t, applied.Stderr, "leaves out the object's content", rule)
	Contains(t, stored(t, object), marker, "applied")
	Contains(t, OK(t, a.CLI(t, "why", "patch", "configmaps/m", "-n", namespace)), "content", rule)

	// A controller that writes back what it got must not erase the rest.
	maps := a.Clientset(t).CoreV1().ConfigMaps(namespace)
	left := Must(maps.Patch(t.Context(), "m", types.MergePatchType, []byte("{}"), metav1.PatchOptions{}))(t)
	_, err := maps.Update(t.Context(), left, metav1.UpdateOptions{})
	Equal(t, apierrors.IsInvalid(err), true)
	outdated := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m", ResourceVersion: "1"}}
	_, err = maps.Update(t.Context(), outdated, metav1.UpdateOptions{})
	Equal(t, apierrors.IsConflict(err), true)

	c := g.As(t, a)
	c.Send("PATCH", object, `[{"op":"test","path":"/data/k","value":"guess"}]`, AsJSONPatch).Is(t, 403, "test, copy and move", rule)
	Contains(t, g.EventOf(t, c.Send("PATCH", object, "{}", AsMerge).Is(t, 200)).Annotations["gatehouse.auth/content-withheld"], rule)
	c.Send("POST", ConfigMaps(namespace), `{"metadata":{"name":"No_Name"}}`).Is(t, 422, "No_Name")
	OK(t, a.Kubectl(t, "-n", namespace, "delete", "configmap", "m"))
	Contains(t, stored(t, object), "not find")
}

func TestNoOtherWayShowsWhatMayNotBeRead(t *testing.T) {
	t.Parallel()
	g, a, namespace, role := SharedGateway(t), almighty(t), NewNamespace(t), Unique("writer")
	Seed(t, ConfigMaps(namespace), "{metadata: {name: m}, data: {k: "+marker+"}}")
	object := ConfigMaps(namespace) + "/m"
	withheld := func(got Reply, code int, parts ...string) {
		t.Helper()
		Lacks(t, fmt.Sprint(got.Is(t, code, parts...)), marker)
	}

	// A scope counts like a deny rule. A role alone keeps the meaning that it has in Kubernetes.
	OK(t, ClusterAdmin(t).Kubectl(t, "create", "clusterrole", role, "--verb=patch", "--resource=configmaps"))
	writer, scoped := g.NewAccount(t, "writer"), g.As(t, g.Scoped(t, a.Name, "role:"+role+":"+namespace))
	Bind(t, namespace, role, User(writer.Name))
	Eventually(t, func() error { return g.As(t, writer).Send("PATCH", object, "{}", AsMerge).Expect(200, marker) })
	withheld(scoped.Send("PATCH", object, "{}", AsMerge), 200)

	g.Deny(t, a.Name, ReadMaps)
	withheld(g.As(t, a).Send("PATCH", object, "{}", AsMerge, "Impersonate-User: "+writer.Name), 200)
	withheld(g.As(t, almighty(t)).Send("PATCH", "/clusters/open"+object, "{}", AsMerge, "Impersonate-User: "+a.Name), 200)

	_, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		old := string(r.OldObject.Raw)
		return admissionv1.AdmissionResponse{
			Allowed: r.Operation == "UPDATE", Warnings: []string{old}, Result: &metav1.Status{Message: old},
		}
	})
	policy := g.AdmissionPolicy(t, "namespaces: [%s], %s, %s}", namespace, RulesFor("", "configmaps", "UPDATE, DELETE"), webhook)
	Contains(t, g.As(t, writer).Send("PATCH", object, "{}", AsMerge).Header.Get("Warning"), marker)
	withheld(g.As(t, a).Send("PATCH", object, "{}", AsMerge), 200)
	withheld(g.As(t, a).Send("PATCH", object, `{"data":1}`, AsMerge), 422)
	withheld(g.As(t, a).Send("DELETE", object, ""), 403, policy, "withheld")

	g.AllowOwn(t, a, `{apiGroups: [gatehouse.auth], resources: [users], verbs: ["*"]}`)
	user := UsersPath + "/" + g.AddUser(t, Unique("marked"), marker)
	g.As(t, a).Send("PATCH", user, "{}", AsMerge).Is(t, 200, marker)
	g.Deny(t, a.Name, `rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [get]}]`)
	withheld(g.As(t, a).Send("PATCH", user, "{}", AsMerge), 200)
	withheld(g.As(t, a).Send("PATCH", user, `{"metadata":{"labels":1}}`, AsMerge), 422)
	withheld(g.As(t, a).Send("DELETE", user+"?dryRun=All", ""), 200)
}

func TestAPolicyForEventsBindsBothTheirGroups(t *testing.T) {
	t.Parallel()
	g, c, namespace := SharedGateway(t), SharedGateway(t).As(t, almighty(t)), NewNamespace(t)
	core, newer := collectionOf("v1", namespace, "events"), collectionOf("events.k8s.io/v1", namespace, "events")
	policy := func(group, expression string) string {
		return g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor(group, "events", "CREATE"), Validating(expression))
	}
	forCore, forNewer := policy("", "object.message != 'a'"), policy("events.k8s.io", "object.note != 'b'")
	for path, form := range map[string]string{
		core: `{"metadata":{"generateName":"e"},"message":%q,"involvedObject":{"namespace":%q}}`,
		newer: `{"metadata":{"generateName":"e"},"note":%q,"regarding":{"namespace":%q},"eventTime":"2020-01-01T00:00:00.000000Z",` +
			`"type":"Normal","action":"a","reason":"r","reportingController":"c","reportingInstance":"i"}`,
	} {
		c.Send("POST", path, fmt.Sprintf(form, "a", namespace)).Is(t, 403, forCore, "not so")
		c.Send("POST", path, fmt.Sprintf(form, "b", namespace)).Is(t, 403, forNewer, "not so")
		c.Send("POST", path, fmt.Sprintf(form, "c", namespace)).Is(t, 201)
	}
}

func TestAProxyIsJudgedByTheNameAndPathThatTheServerActsOn(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	AddPod(t, namespace, "true")
	policy := func(resources, expression string) string {
		return g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", resources, "CONNECT"), Validating(expression))
	}
	paths := policy("pods/proxy", "!object.path.startsWith('/admin/x')")
	names := policy("services/proxy", "request.name != 's' || object.port == '80' && object.scheme == 'http'")
	c, in := g.As(t, a), "/api/v1/namespaces/"+namespace
	c.Get(in+"/pods/p/proxy/%2Fopen%2F%2Fx").Is(t, 200, "GET /open/x ")
	for _, path := range []string{"admin/x", "%2Fadmin/x", "%2f%2Fadmin%2Fx", "admin/%2Fx", "%61dmin/x", "admin/x?path=/open"} {
		c.Get(in+"/pods/p/proxy/"+path).Is(t, 403, paths)
	}
	for _, name := range []string{"s", "s:", "s:80", "http:s:", "https:s:80"} {
		c.Get(in+"/services/"+name+"/proxy/").Is(t, 403, names)
	}
	Lacks(t, c.Get(in+"/services/http:s:80/proxy/").Body, names)

	policy("pods/exec", "object.command[0] == 'echo'")
	kubelet := "/api/v1/nodes/" + NodeName + "/proxy/"
	c.Raw("GET "+kubelet+"exec/"+namespace+"/p/c?command=cat&output=1", Upgrade()...).Is(t, 403, "use the pod's own subresource")
	c.Get(kubelet+"healthz").Is(t, 200)
}

func TestTheClusterConfirmsEachImpersonationByOneOfItsTokens(t *testing.T) {
	t.Parallel()
	namespace, webhook := NewNamespace(t), StartMock(t)
	// It stands ahead of RBAC, as OpenShift's check of a token's scopes does.
	webhook.Answer(func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SubjectAccessReview
		json.NewDecoder(r.Body).Decode(&review)
		asked := review.Spec.ResourceAttributes
		review.Status.Denied = asked != nil && asked.Verb == "impersonate" && strings.HasSuffix(review.Spec.User, ":scoped")
		json.NewEncoder(w).Encode(review)
	})
	addr := Must(Lab(t).FreeAddr())(t)
	server := Must(Lab(t).StartSibling(SharedCluster(t), addr,
		"--authorization-webhook-config-file="+webhook.Kubeconfig, "--authorization-webhook-version=v1",
		"--authorization-mode=Webhook,RBAC,ABAC"))(t)
	t.Cleanup(server.Kill)
	scoped, full := serviceAccountToken(t, namespace, "scoped"), serviceAccountToken(t, namespace, "full")
	Allow(t, Group("system:serviceaccounts:"+namespace), `{apiGroups: [""], resources: [users], verbs: [impersonate]}`)
	g := StartGateway(t, "", "--upstream-kubeconfig",
		WriteFile(t, "kubeconfig", []byte(strings.ReplaceAll(ReadFile(t, Enrolled(t)), SharedCluster(t).Addr, addr))))
	Check(t, server.Await(t.Context(), func() error { return g.WithToken(t, full).Get("/api", "Impersonate-User: anyone").Expect(200) }))
	g.WithToken(t, scoped).Get("/api").Is(t, 200)
	g.WithToken(t, scoped).Get("/api", "Impersonate-User: anyone").Is(t, 403, "does not confirm")
}
