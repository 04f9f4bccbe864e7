package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// stored is what the cluster has at a path, as its administrator sees it.
func stored(t testing.TB, path string) string {
	t.Helper()
	text, err := SharedCluster(t).Admin.RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	if err != nil {
		return err.Error()
	}
	var list struct{ Items json.RawMessage }
	json.Unmarshal(text, &list)
	if list.Items != nil {
		return string(list.Items) // A list's own version moves with every test.
	}
	return string(text)
}

func protobuf(t testing.TB, object runtime.Object) string {
	t.Helper()
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	Check(t, err)
	return string(Must(runtime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, kinds[0].GroupVersion()), object))(t))
}

// write is a request whose body sets some value.
type write struct {
	method, path, header string
	body                 func(value string) string
	code                 int
}

func text(format string) func(string) string {
	return func(value string) string { return strings.ReplaceAll(format, "VALUE", value) }
}

// updates is every way to set data.k of the config map m.
func updates(t testing.TB) map[string]write {
	return map[string]write{
		"PUT":         {"PUT", "/m", "Accept: application/json", text(`{"metadata":{"name":"m"},"data":{"k":"VALUE"}}`), 200},
		"PUT in YAML": {"PUT", "/m", AsYAML, text("metadata: {name: m}\ndata: {k: VALUE}"), 200},
		"PUT of version 0": {
			"PUT", "/m", "Accept: application/json", text(`{"metadata":{"name":"m","resourceVersion":"00"},"data":{"k":"VALUE"}}`), 200,
		},
		"PUT in protobuf": {"PUT", "/m", AsProtobuf, func(value string) string {
			return protobuf(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}, Data: map[string]string{"k": value}})
		}, 200},
		"PUT for a table": {
			"PUT", "/m", "Accept: application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
			text(`{"metadata":{"name":"m"},"data":{"k":"VALUE"}}`), 200,
		},
		"merge patch": {"PATCH", "/m", AsMerge, text(`{"data":{"k":"VALUE"}}`), 200},
		"merge patch without a version": {
			"PATCH", "/m", AsMerge, text(`{"metadata":{"resourceVersion":null},"data":{"k":"VALUE"}}`), 200,
		},
		"strategic patch": {"PATCH", "/m", AsStrategic, text(`{"data":{"$patch":"replace","k":"VALUE"}}`), 200},
		"strategic patch that keeps few keys": {
			"PATCH", "/m", AsStrategic, text(`{"metadata":{"$retainKeys":["name","namespace"]},"data":{"k":"VALUE"}}`), 200,
		},
		"JSON patch": {"PATCH", "/m", AsJSONPatch, text(
			`[{"op":"add","path":"/data/j","value":"VALUE"},{"op":"move","from":"/data/j",` +
				`"path":"/data/k"},{"op":"remove","path":"/metadata/resourceVersion"}]`), 200},
		"apply": {
			"PATCH", "/m?fieldManager=t&force=true", AsApply,
			text("{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: VALUE}}"), 200,
		},
	}
}

func TestEveryKindOfWriteIsJudgedByWhatItWouldStore(t *testing.T) {
	t.Parallel()
	all := updates(t)
	all["POST"] = write{"POST", "", "Accept-Encoding: gzip", text(`{"metadata":{"generateName":"m"},"data":{"k":"VALUE"}}`), 201}
	all["POST in YAML"] = write{"POST", "", AsYAML, text("metadata: {generateName: m}\ndata: {k: VALUE}"), 201}
	all["POST in protobuf"] = write{"POST", "", AsProtobuf, func(value string) string {
		return protobuf(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "m"}, Data: map[string]string{"k": value}})
	}, 201}
	all["apply that creates"] = write{
		"PATCH", "/new?fieldManager=t", AsApply, text("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}, data: {k: VALUE}}"), 201,
	}
	a := almighty(t)
	for _, route := range []string{"/clusters/default", "/clusters/front"} {
		c, namespace := SharedGateway(t).As(t, a), NewNamespace(t)
		Seed(t, ConfigMaps(namespace), "{metadata: {name: m}, data: {k: first}}")
		policy := SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace,
			RulesFor("", "configmaps", "CREATE, UPDATE"), Validating("object.data.k != 'bad'"))
		for name, w := range all {
			t.Run(route+" "+name, func(t *testing.T) {
				before, good := stored(t, ConfigMaps(namespace)), Unique("good")
				refused := c.Send(w.method, route+ConfigMaps(namespace)+w.path, w.body("bad"), w.header).
					Is(t, 403, a.Name, namespace, "cluster", policy, "not so")
				Equal(t, stored(t, ConfigMaps(namespace)), before)
				Equal(t, SharedGateway(t).EventOf(t, refused).Annotations["gatehouse.auth/admission-refused"], policy)
				c.Send(w.method, route+ConfigMaps(namespace)+w.path, w.body(good), w.header).Is(t, w.code)
				Equal(t, strings.Count(stored(t, ConfigMaps(namespace)), `"k":"`+good+`"`), 1)
			})
		}
	}
}

func TestNoSpellingIsReadOneWayForTheJudgeAndAnotherForTheStore(t *testing.T) {
	t.Parallel()
	c, namespace := SharedGateway(t).As(t, almighty(t)), NewNamespace(t)
	path, deployments := ConfigMaps(namespace), "/apis/apps/v1/namespaces/"+namespace+"/deployments"
	Seed(t, deployments, deployment)
	SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("apps", "deployments", "UPDATE"),
		Validating("!has(object.spec.template.spec.hostNetwork)"))
	SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace,
		RulesFor("", "configmaps", `"*"`), Validating("object.data.k != 'very bad'"))

	// Of a repeated key YAML keeps the last, and JSON merges both.
	twice := `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"d"},` +
		`"spec":{"selector":{"matchLabels":{"a":"b"}},"template":{"spec":{"hostNetwork":true}},` +
		`"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"c","image":"none"}]}}}}`
	c.Send("PUT", deployments+"/d", twice).Is(t, 403)
	c.Send("PUT", deployments+"/d", twice, AsYAML).Is(t, 400, "twice")
	c.Send("PATCH", deployments+"/d?fieldManager=t", twice, AsApply).Is(t, 200)
	Lacks(t, stored(t, deployments), "hostNetwork")

	for written, want := range map[string]string{
		`very\Nbad`: "very\u0085bad", `very\Lbad`: "very\u2028bad", `a\x7fb\uFFFE`: "a\x7fb\ufffe", `\U0001F600/`: "\U0001F600/",
	} {
		r := c.Send("PATCH", path+"/m?fieldManager=t",
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: "`+written+`"}}`, AsApply)
		Equal(t, Decode[corev1.ConfigMap](t, r.Body).Data["k"], want)
	}
}

func TestNothingIsJudgedForACallerWhomTheClusterWouldRefuse(t *testing.T) {
	t.Parallel()
	namespace := NewNamespace(t)
	path := "/clusters/open" + ConfigMaps(namespace)
	Seed(t, ConfigMaps(namespace), "{metadata: {name: m}}")
	policy := SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s",
		namespace, RulesFor("", "configmaps", "DELETE"), Validating("false"))
	for _, c := range []*Caller{SharedGateway(t).Anonymous(t), SharedGateway(t).As(t, SharedGateway(t).NewAccount(t, "nobody"))} {
		c.Send("DELETE", path+"/m", "").Is(t, 403, "SubjectAccessReview")
		c.Send("DELETE", path+"/absent", "").Is(t, 403, "SubjectAccessReview")
	}
	SharedGateway(t).As(t, SharedGateway(t).NewAccount(t, "elsewhere", "lab-abac")).Send("DELETE", path+"/m", "").Is(t, 403, policy)
}

func TestAJudgedWriteKeepsItsOwnMeaning(t *testing.T) {
	t.Parallel()
	a, namespace := almighty(t), NewNamespace(t)
	c, path := SharedGateway(t).As(t, a), ConfigMaps(namespace)
	Seed(t, path, "{metadata: {name: m}, data: {k: first}}")
	SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace,
		RulesFor("", "configmaps, endpoints", `"*"`), Validating("true"))
	before := stored(t, path)

	c.Send("PUT", path+"/m", `{"metadata":{"name":"m","resourceVersion":"1"}}`).Is(t, 409, "has been modified")
	c.Send("PATCH", path+"/m", `{"metadata":{"resourceVersion":"1"}}`, AsMerge).Is(t, 409)
	c.Send("PATCH", path+"/m", `[{"op":"test","path":"/data/k","value":"other"}]`, AsJSONPatch).Is(t, 422)
	c.Send("PATCH", path+"/m?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: v}}", AsApply).
		Is(t, 409, "conflict with")
	c.Send("PATCH", path+"/absent", `{}`, AsMerge).Is(t, 404)
	c.Send("POST", path, `{"metadata":{"name":"m"}}`).Is(t, 409, "already exists")
	c.Send("POST", path, `{"metadata":{"name":"Not a name"}}`).Is(t, 422)
	c.Send("POST", path+"?dryRun=All", `{"metadata":{"name":"dry"}}`).Is(t, 201)
	c.Send("PUT", path+"/m?dryRun=All", `{"metadata":{"name":"m"}}`).Is(t, 200)
	c.Send("DELETE", path+"/m?dryRun=All", "").Is(t, 200)
	c.Send("DELETE", path+"/m", `{"dryRun":["All"]}`).Is(t, 200)
	c.Send("DELETE", path+"/m", `{"preconditions":{"uid":"other"}}`).Is(t, 409)
	c.Send("DELETE", path+"/absent", "").Is(t, 404, `configmaps "absent" not found`)

	c.Send("PUT", path+"/m", `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).Is(t, 400, "twice")
	c.Send("PUT", path+"/m", "a: [", AsYAML).Is(t, 400, "YAML")
	c.Send("PUT", path+"/m", "{}", AsProtobuf).Is(t, 400, "protobuf")
	c.Send("PUT", path+"/m", "{}", "Content-Type: application/cbor").Is(t, 415, "admission")
	c.Send("POST", path, "{}", "Content-Encoding: gzip").Is(t, 415, "Content-Encoding")
	padded := func(size int) string { return `{"metadata":{"generateName":"big"}}` + strings.Repeat(" ", size-35) }
	c.Send("POST", path+"?dryRun=All", padded(3<<20)).Is(t, 201)
	c.Send("POST", path, padded(3<<20+1)).Is(t, 413, "3 MiB")
	ReadReply(c.Client.Do(c.Request("POST", path, struct{ io.Reader }{strings.NewReader(padded(3<<20 + 1))}))).Is(t, 413, "3 MiB")
	c.Send("PUT", path+"/m", "a: &a "+strings.Repeat("x", 1<<20)+"\nb: [*a, *a, *a, *a]", AsYAML).Is(t, 413)
	Equal(t, stored(t, path), before)

	// The pin does not come to own a field, and a PUT may still create.
	c.Send("PATCH", path+"/m?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {j: <v>}}", AsApply).
		Is(t, 200, `"k":"first"`)
	Lacks(t, stored(t, path), "f:uid", "f:resourceVersion")
	c.Send("PUT", "/api/v1/namespaces/"+namespace+"/endpoints/e", `{"metadata":{"name":"e"}}`).Is(t, 201)

	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if err := c.Send("PATCH", path+"/m", fmt.Sprintf(`{"data":{"w%d":"here"}}`, i), AsMerge).Expect(200); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	Equal(t, strings.Count(stored(t, path+"/m"), `"here"`), 20)
}

func TestADeletionIsJudgedByTheStoredObject(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	// No right to get: the gateway's own reader fetches the object.
	a, path := g.NewAccount(t, "deleter"), ConfigMaps(namespace)
	Allow(t, User(a.Name), `{apiGroups: [""], resources: [configmaps], verbs: [delete, deletecollection]}`)
	Seed(t, path, "{metadata: {name: kept}, data: {k: keep-this-to-yourself}}")
	policy := g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", "configmaps", "DELETE"),
		Validating("object == null && oldObject.data.k == 'spare'"))
	c, before := g.As(t, a), stored(t, path)
	ways := [][]string{
		{"", ""}, {"?gracePeriodSeconds=0", ""}, {"", `{"kind":"DeleteOptions","apiVersion":"v1","propagationPolicy":"Background"}`},
		// With a body an API server ignores the query, and deletes.
		{"?dryRun=All", "{}"},
		{"", "propagationPolicy: Background", AsYAML}, {"", protobuf(t, &metav1.DeleteOptions{}), AsProtobuf},
	}
	for _, way := range ways {
		Lacks(t, c.Send("DELETE", path+"/kept"+way[0], way[1], way[2:]...).Is(t, 403, policy).Body, "keep-this-to-yourself")
		Seed(t, path, "{metadata: {name: spare}, data: {k: spare}}")
		c.Send("DELETE", path+"/spare"+way[0], way[1], way[2:]...).Is(t, 200)
		Equal(t, stored(t, path), before)
	}
	c.Send("DELETE", path, "").Is(t, 403, "by name")
	c.Send("DELETE", path+"?fieldSelector=metadata.name%3Dkept", "").Is(t, 403, "by name")
	c.Send("DELETE", ConfigMaps(NewNamespace(t)), "").Is(t, 200)

	g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", "configmaps", "DELETE"),
		Validating("url(oldObject.data.k).getHost() == oldObject.data[oldObject.data.k]"))
	Seed(t, path, "{metadata: {name: spare}, data: {k: spare}}")
	Lacks(t, strings.ReplaceAll(c.Send("DELETE", path+"/spare", "").Is(t, 403, "could not be evaluated").Body, `"spare`, ""), "spare")
}

const deployment = `{metadata: {name: d, labels: {tier: small}}, spec: {replicas: 1, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`

func TestASubresourceIsNoWayRoundAPolicyForItsObject(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	c := g.As(t, almighty(t))
	deployments, pods := "/apis/apps/v1/namespaces/"+namespace+"/deployments", "/api/v1/namespaces/"+namespace+"/pods"
	Seed(t, deployments, deployment)
	Seed(t, pods, "{metadata: {name: p, labels: {keep: 'yes'}}, spec: {containers: [{name: c, image: none}]}}")
	Seed(t, pods, "{metadata: {name: q, labels: {keep: 'no'}}, spec: {containers: [{name: c, image: none}]}}")
	Seed(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts", "{metadata: {name: s}}")
	policy := func(group, resources, operations, expression string) string {
		return g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor(group, resources, operations), Validating(expression))
	}
	small := policy("apps", "deployments", "UPDATE",
		"object.metadata.labels.tier != 'small' || object.spec.replicas <= 3 && object.status.?replicas.orValue(0) <= 3")
	odd := policy("apps", "deployments/scale", "UPDATE",
		"object.kind == 'Scale' && oldObject.spec.replicas == 1 && object.spec.replicas != 2")
	images := policy("", "pods", "UPDATE", "object.spec.?ephemeralContainers.orValue([]).all(c, c.image == 'debug')")
	plain := policy("", "pods", "UPDATE", "!has(object.metadata.annotations) && object.spec.?nodeName.orValue('good') == 'good'")
	kept := policy("", "pods", "DELETE", "oldObject.metadata.labels.keep == 'no'")
	nodes := policy("", "pods/binding", "CREATE", "object.target.name == 'good'")
	short := policy("", "serviceaccounts/token", "CREATE", "object.spec.expirationSeconds <= 600 && object.?status.token.orValue('') == ''")

	scale := func(replicas int32) string {
		return protobuf(t, &autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas},
		})
	}
	evict := func(name string) string {
		return protobuf(t, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	before := stored(t, deployments) + stored(t, pods)
	c.Send("PATCH", deployments+"/d/scale", `{"spec":{"replicas":4}}`, AsMerge).Is(t, 403, small)
	c.Send("PUT", deployments+"/d/scale", scale(4), AsProtobuf).Is(t, 403, small)
	c.Send("PUT", deployments+"/d/scale", scale(2), AsProtobuf).Is(t, 403, odd)
	c.Send("PATCH", deployments+"/d/status", `{"status":{"replicas":4}}`, AsMerge).Is(t, 403, small, "its status")
	c.Send("PUT", deployments+"/d/status", protobuf(t, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "d"}, Status: appsv1.DeploymentStatus{Replicas: 4},
	}), AsProtobuf).Is(t, 403, small)
	c.Send("PATCH", pods+"/p/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"e","image":"evil"}]}}`, AsStrategic).
		Is(t, 403, images)
	c.Send("POST", pods+"/p/eviction", evict("p"), AsProtobuf).Is(t, 403, kept)
	c.Send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"bad"}}`).Is(t, 403, nodes)
	c.Send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"bad","name":"good"}}`).Is(t, 400, "twice")
	bindings := "/api/v1/namespaces/" + namespace + "/bindings"
	c.Send("POST", bindings, `{"metadata":{"name":"p"},"target":{"name":"bad"}}`).Is(t, 403, nodes)
	c.Send("POST", bindings, `{"metadata":{"name":"p","annotations":{"a":"b"}},"target":{"name":"good"}}`).Is(t, 403, plain)
	c.Send("POST", pods+"/p/binding", `{"metadata":{"name":"p","annotations":{"a":"b"}},"target":{"name":"good"}}`).Is(t, 403, plain)
	tokens := "/api/v1/namespaces/" + namespace + "/serviceaccounts/s/token"
	c.Send("POST", tokens, `{"spec":{"expirationSeconds":601}}`).Is(t, 403, short)
	Equal(t, stored(t, deployments)+stored(t, pods), before)

	c.Send("PUT", deployments+"/d/scale", scale(3), AsProtobuf).Is(t, 200, `"replicas":3`)
	c.Send("PATCH", deployments+"/d/status", `{"status":{"replicas":3}}`, AsMerge).Is(t, 200)
	c.Send("PATCH", pods+"/p/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"e","image":"debug"}]}}`, AsStrategic).
		Is(t, 200)
	c.Send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"good"}}`).Is(t, 201)
	c.Send("POST", tokens, `{"spec":{"expirationSeconds":600}}`).Is(t, 201, `"token":"ey`)
	c.Send("POST", pods+"/q/eviction", evict("q"), AsProtobuf).Is(t, 201)
	Contains(t, stored(t, pods+"/q"), "could not find")
	Contains(t, stored(t, pods+"/p"), `"nodeName":"good"`)
}

func TestCustomResourcesAreJudgedAndAggregatedOnesAreNeverDryRun(t *testing.T) {
	t.Parallel()
	g, namespace, api := SharedGateway(t), NewNamespace(t), Unique("judged")+".example.com"
	Seed(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
		fmt.Sprintf(`{metadata: {name: herds.%s}, spec: {group: %[1]s, scope: Namespaced,
  names: {plural: herds, kind: Herd}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {scale: {specReplicasPath: .spec.size.head, statusReplicasPath: .status.head}}}]}}`, api))
	herds := "/apis/" + api + "/v1/namespaces/" + namespace + "/herds"
	Seed(t, herds, "{apiVersion: "+api+"/v1, kind: Herd, metadata: {name: h}, spec: {size: {head: 1}, big: 9007199254740993}}")
	policy := g.AdmissionPolicy(t, "%s, %s", RulesFor(api, "herds", "UPDATE"), Validating("object.spec.size.head < 5"))
	c := g.As(t, almighty(t))
	c.Send("PATCH", herds+"/h", `{"spec":{"size":{"head":5}}}`, AsMerge).Is(t, 403, policy)
	c.Send("PATCH", herds+"/h/scale", `{"spec":{"replicas":5}}`, AsMerge).Is(t, 403, policy)
	c.Send("PATCH", herds+"/h/scale", `{"spec":{"replicas":4}}`, AsMerge).Is(t, 200)
	c.Send("PATCH", herds+"/h", `{"spec":{"big":9007199254740995}}`, AsMerge).Is(t, 200, "9007199254740995", `"head":4`)
	c.Send("PUT", herds+"/h", `{"apiVersion":"`+api+`/v1","kind":"Herd","metadata":{"name":"h"}}`).Is(t, 422, "must be specified")

	// On a mock, since a real one that is down would hold up every test's discovery.
	mg, m, alice := Mocked(t, "")
	m.Answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","spec":{"service":{"name":"other"}}}`)
	})
	mg.AdmissionPolicy(t, "%s, %s", RulesFor(api, "herds", "CREATE, UPDATE"), Validating("object.spec.size.head < 5"))
	c = mg.As(t, alice)
	c.Send("PATCH", herds+"/h", `{"spec":{"size":{"head":1}}}`, AsMerge).Is(t, 403, "aggregated")
	c.Send("POST", herds, `{"spec":{"size":{"head":5}}}`).Is(t, 403, "not so")
	c.Send("POST", herds, `{"spec":{"size":{"head":1}}}`).Is(t, 200)
	var sent []string
	for _, r := range m.Take() {
		if r.Method != http.MethodGet {
			sent = append(sent, r.Method+" "+r.RequestURI+" "+strings.TrimSpace(r.BodyText))
		}
	}
	Equal(t, sent, []string{"POST " + herds + ` {"spec":{"size":{"head":1}}}`})
}

func TestTheOptionsOfStreamsAreJudged(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	AddPod(t, namespace, "true")
	policy := func(resources, expression string) string {
		return g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", resources, "CONNECT"), Validating(expression))
	}
	echo := policy("pods/exec", "object.command[0] == 'echo' && !object.tty && object.container == 'c' && request.name == 'p'")
	quiet := policy("pods/attach", "!object.stdin")
	ports := policy("pods/portforward", "object.ports.all(p, p != 22)")
	paths := policy("pods/proxy", "object.path != '/admin/'")

	Equal(t, OK(t, a.Kubectl(t, "-n", namespace, "exec", "p", "--", "echo", "hello")), "hello\n")
	Fails(t, a.Kubectl(t, "-n", namespace, "exec", "p", "--", "cat"), echo, "not so")
	c, pod := g.As(t, a), "/api/v1/namespaces/"+namespace+"/pods/p/"
	for line, refuser := range map[string]string{
		"exec?container=c&stdout=true&command=cat&command=echo": echo,
		// An API server takes anything but 0 and false as true, and the first of several.
		"exec?container=c&stdout=true&command=echo&tty=&tty=false":  echo,
		"exec?container=other&container=c&stdout=true&command=echo": echo,
		"attach?stdin=no&stdout=true":                               quiet,
		"portforward?ports=80,22":                                   ports,
		"proxy/admin/":                                              paths,
	} {
		c.Raw("GET "+pod+line, Upgrade()...).Is(t, 403, refuser)
		c.Raw("POST "+pod+line, SPDY()...).Is(t, 403, refuser)
	}
	c.Raw("GET "+pod+"attach?stdin=FALSE&stdout=true", Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).Is(t, 101)
	c.Raw("GET "+pod+"portforward?ports=80", Upgrade()...).Is(t, 101)
	// There the query binds nothing.
	c.Raw("POST "+pod+"portforward?ports=80", SPDY()...).Is(t, 403, ports, `no "ports"`)
	c.Raw("GET "+pod+"portforward?ports=80", Upgrade("Sec-WebSocket-Protocol: SPDY/3.1+portforward.k8s.io")...).Is(t, 403, ports)
	c.Get(pod+"log").Is(t, 200)
}

func TestAPolicySelectsByClusterNamespaceAndSubjectAndCanBeTriedFirst(t *testing.T) {
	t.Parallel()
	g, team, here, there := SharedGateway(t), Unique("team"), NewNamespace(t), NewNamespace(t)
	member, lead, outsider := g.NewAccount(t, "member", team), g.NewAccount(t, "lead", team), almighty(t)
	Allow(t, Group(team), `{apiGroups: [""], resources: [configmaps, namespaces, users], verbs: ["*"]}`)
	post := func(a Account, path string, headers ...string) Reply {
		return g.As(t, a).Send("POST", path, `{"metadata":{"generateName":"m"}}`, headers...)
	}
	selection := fmt.Sprintf("clusters: [default], namespaces: [%s, %[1]s-new], "+
		"subjects: [{kind: Group, name: %s}], exceptSubjects: [{kind: User, name: %s}], %s",
		here, team, lead.Name, RulesFor("", "configmaps, namespaces", `"*"`))
	policy := g.AdmissionPolicy(t, "%s, %s", selection, Validating("false"))
	post(member, ConfigMaps(here)).Is(t, 403, policy)
	post(member, ConfigMaps(here), "Impersonate-User: "+outsider.Name).Is(t, 403, policy)
	post(outsider, ConfigMaps(here), "Impersonate-User: "+member.Name, "Impersonate-Group: "+team).Is(t, 403, policy)
	post(member, ConfigMaps(there)).Is(t, 201)
	post(member, "/clusters/front"+ConfigMaps(here)).Is(t, 201)
	post(lead, ConfigMaps(here)).Is(t, 201)
	post(outsider, ConfigMaps(here)).Is(t, 201)
	g.As(t, member).Send("POST", NamespacesPath, `{"metadata":{"name":"`+here+`-new"}}`).Is(t, 403, policy)
	g.As(t, member).Send("POST", NamespacesPath, `{"metadata":{"name":"`+here+`-other"}}`).Is(t, 201)
	g.As(t, member).Send("DELETE", NamespacesPath+"/"+here, "").Is(t, 403, policy)

	for _, mode := range []string{"Warn", "Audit"} {
		OK(t, g.Admin().Own(t, "patch", "admissionpolicy", policy, "--type", "merge", "-p", `{"spec":{"mode":"`+mode+`"}}`))
		r := post(member, ConfigMaps(here)).Is(t, 201)
		Equal(t, strings.Contains(r.Header.Get("Warning"), policy), mode == "Warn")
		Equal(t, g.EventOf(t, r).Annotations["gatehouse.auth/admission-would-refuse"], policy)
		Contains(t, g.EventOf(t, g.As(t, member).Send("DELETE", ConfigMaps(here), "").
			Is(t, 200)).Annotations["gatehouse.auth/admission-unjudged"], "by name")
		g.As(t, member).Send("POST", ConfigMaps(here), `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).Is(t, 201)
		g.As(t, member).Send("PUT", ConfigMaps(here)+"/m", `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).Is(t, 200)
	}
	OK(t, g.Admin().Own(t, "delete", "admissionpolicy", policy))

	g.AdmissionPolicy(t, "%s, %s", selection, Validating(fmt.Sprintf(
		"user.username == %q && %q in user.groups && user == request.userInfo && "+
			"request.cluster == 'default' && request.operation == 'CREATE' && oldObject == null && "+
			"request.kind.kind == 'ConfigMap' && request.resource.resource == 'configmaps' && "+
			"request.subResource == '' && request.namespace == %q && "+
			"request.name == object.metadata.name && request.options.fieldManager == 'me' && !request.dryRun && size(user.extra) == 0",
		member.Name, team, here)))
	post(member, ConfigMaps(here)+"?fieldManager=me").Is(t, 201)
	post(member, ConfigMaps(here)+"?fieldManager=me&dryRun=All").Is(t, 403)
}

func TestAPolicyIsCheckedWhenWrittenAndItsCostIsBounded(t *testing.T) {
	t.Parallel()
	g, maps := SharedGateway(t), RulesFor("", "configmaps", "CREATE")
	hook := func(settings string) string { return maps + ", webhook: {" + settings + "}" }
	for spec, want := range map[string][]string{
		maps + ", " + Validating("object.metadata.name ==="):                     {"spec.validations[0].expression", "line 1, column"},
		maps + ", " + Validating("user.login == 'x'"):                            {"spec.validations[0].expression", "login"},
		maps + ", " + Validating("request.name"):                                 {"true or false"},
		maps:                                                                     {"either validations or a webhook"},
		hook("url: https://x") + ", " + Validating("true"):                       {"either validations or a webhook"},
		hook("url: http://x"):                                                    {"spec.webhook.url"},
		hook("url: 'https://me:hunter2@x'"):                                      {"spec.webhook.url"},
		hook("url: https://x, caBundle: aGk="):                                   {"spec.webhook.caBundle"},
		hook("url: https://x, timeoutSeconds: 31"):                               {"spec.webhook.timeoutSeconds"},
		hook("url: https://x, failurePolicy: ignore"):                            {"spec.webhook.failurePolicy"},
		hook("url: https://x, mutating: true"):                                   {"clusters: [gatehouse]"},
		"rules: [], " + Validating("true"):                                       {"spec.rules"},
		RulesFor("", "configmap", "CREATE") + ", " + Validating("true"):          {"plural"},
		RulesFor("", "configmaps", "create") + ", " + Validating("true"):         {"the operations are"},
		RulesFor("", "pods/exec", "CREATE") + ", " + Validating("true"):          {"CONNECT"},
		RulesFor("", "pods", "CONNECT") + ", " + Validating("true"):              {"CONNECT"},
		RulesFor("apps/v1", "deployments", "CREATE") + ", " + Validating("true"): {"without a version"},
		"clusters: [nowhere], " + maps + ", " + Validating("true"):               {"spec.clusters[0]"},
	} {
		result := g.Admin().OwnFile(t, PolicyManifest(Unique("bad"), spec), "create")
		Fails(t, result, want...)
		Lacks(t, result.Stderr, "hunter2")
	}

	namespace := NewNamespace(t)
	g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, maps,
		Validating("object.data.all(a, object.data.all(b, object.data.all(c, string(a) + string(b) + string(c) != '')))"))
	post := func(keys int) Reply {
		data := map[string]string{}
		for i := range keys {
			data[fmt.Sprintf("%0250d", i)] = "" // Long, so that the cost runs out well before the time does.
		}
		return g.As(t, g.Admin()).Send("POST", ConfigMaps(namespace),
			fmt.Sprintf(`{"metadata":{"generateName":"m"},"data":%s}`, Must(json.Marshal(data))(t)))
	}
	post(3).Is(t, 201)
	post(200).Is(t, 403, "cost limit")
	post(0).Is(t, 403, `found no "data"`)
}
