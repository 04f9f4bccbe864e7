package integration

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
)

const (
	asMerge     = "Content-Type: application/merge-patch+json"
	asStrategic = "Content-Type: application/strategic-merge-patch+json"
	asJSONPatch = "Content-Type: application/json-patch+json"
	asApply     = "Content-Type: application/apply-patch+yaml"
	asYAML      = "Content-Type: application/yaml"
	asProtobuf  = "Content-Type: " + runtime.ContentTypeProtobuf
)

func policyManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: AdmissionPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// admissionPolicy writes a policy, and returns its name.
func (g *gateway) admissionPolicy(t testing.TB, spec string, args ...any) string {
	t.Helper()
	name := unique("policy")
	ok(t, g.admin().ownFile(t, policyManifest(name, fmt.Sprintf(spec, args...)), "create"))
	return name
}

func rulesFor(group, resources, operations string) string {
	return fmt.Sprintf("rules: [{apiGroups: [%q], resources: [%s], operations: [%s]}]", group, resources, operations)
}

func validating(expression string) string {
	return fmt.Sprintf("validations: [{expression: %q, message: not so}]", expression)
}

// stored is what the cluster has at a path, as its administrator sees it.
func stored(t testing.TB, path string) string {
	t.Helper()
	text, err := theCluster.Admin.RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	if err != nil {
		return err.Error()
	}
	var list struct{ Items json.RawMessage }
	if json.Unmarshal(text, &list); list.Items != nil {
		return string(list.Items) // A list's own version moves with every test.
	}
	return string(text)
}

func seed(t testing.TB, path, body string) {
	t.Helper()
	eventually(t, func() error {
		return theCluster.Admin.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").Body([]byte(body)).Do(t.Context()).Error()
	})
}

func protobuf(t testing.TB, object runtime.Object) string {
	t.Helper()
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	check(t, err)
	return string(must(runtime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, kinds[0].GroupVersion()), object))(t))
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
		"PUT":              {"PUT", "/m", "Accept: application/json", text(`{"metadata":{"name":"m"},"data":{"k":"VALUE"}}`), 200},
		"PUT in YAML":      {"PUT", "/m", asYAML, text("metadata: {name: m}\ndata: {k: VALUE}"), 200},
		"PUT of version 0": {"PUT", "/m", "Accept: application/json", text(`{"metadata":{"name":"m","resourceVersion":"00"},"data":{"k":"VALUE"}}`), 200},
		"PUT in protobuf": {"PUT", "/m", asProtobuf, func(value string) string {
			return protobuf(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}, Data: map[string]string{"k": value}})
		}, 200},
		"PUT for a table":                     {"PUT", "/m", "Accept: application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", text(`{"metadata":{"name":"m"},"data":{"k":"VALUE"}}`), 200},
		"merge patch":                         {"PATCH", "/m", asMerge, text(`{"data":{"k":"VALUE"}}`), 200},
		"merge patch without a version":       {"PATCH", "/m", asMerge, text(`{"metadata":{"resourceVersion":null},"data":{"k":"VALUE"}}`), 200},
		"strategic patch":                     {"PATCH", "/m", asStrategic, text(`{"data":{"$patch":"replace","k":"VALUE"}}`), 200},
		"strategic patch that keeps few keys": {"PATCH", "/m", asStrategic, text(`{"metadata":{"$retainKeys":["name","namespace"]},"data":{"k":"VALUE"}}`), 200},
		"JSON patch": {"PATCH", "/m", asJSONPatch, text(
			`[{"op":"add","path":"/data/j","value":"VALUE"},{"op":"move","from":"/data/j","path":"/data/k"},{"op":"remove","path":"/metadata/resourceVersion"}]`), 200},
		"apply": {"PATCH", "/m?fieldManager=t&force=true", asApply, text("{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: VALUE}}"), 200},
	}
}

func TestEveryKindOfWriteIsJudgedByWhatItWouldStore(t *testing.T) {
	t.Parallel()
	all := updates(t)
	all["POST"] = write{"POST", "", "Accept-Encoding: gzip", text(`{"metadata":{"generateName":"m"},"data":{"k":"VALUE"}}`), 201}
	all["POST in YAML"] = write{"POST", "", asYAML, text("metadata: {generateName: m}\ndata: {k: VALUE}"), 201}
	all["POST in protobuf"] = write{"POST", "", asProtobuf, func(value string) string {
		return protobuf(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "m"}, Data: map[string]string{"k": value}})
	}, 201}
	all["apply that creates"] = write{"PATCH", "/new?fieldManager=t", asApply, text("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}, data: {k: VALUE}}"), 201}
	a := almighty(t)
	for _, route := range []string{"/clusters/default", "/clusters/front"} {
		c, namespace := theGateway.as(t, a), newNamespace(t)
		seed(t, configMaps(namespace), "{metadata: {name: m}, data: {k: first}}")
		policy := theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", "CREATE, UPDATE"), validating("object.data.k != 'bad'"))
		for name, w := range all {
			t.Run(route+" "+name, func(t *testing.T) {
				before, good := stored(t, configMaps(namespace)), unique("good")
				refused := c.send(w.method, route+configMaps(namespace)+w.path, w.body("bad"), w.header).is(t, 403, a.name, namespace, "cluster", policy, "not so")
				equal(t, stored(t, configMaps(namespace)), before)
				equal(t, theGateway.eventOf(t, refused).Annotations["gatehouse.auth/admission-refused"], policy)
				c.send(w.method, route+configMaps(namespace)+w.path, w.body(good), w.header).is(t, w.code)
				equal(t, strings.Count(stored(t, configMaps(namespace)), `"k":"`+good+`"`), 1)
			})
		}
	}
}

func TestNoSpellingIsReadOneWayForTheJudgeAndAnotherForTheStore(t *testing.T) {
	t.Parallel()
	c, namespace := theGateway.as(t, almighty(t)), newNamespace(t)
	path, deployments := configMaps(namespace), "/apis/apps/v1/namespaces/"+namespace+"/deployments"
	seed(t, deployments, deployment)
	theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("apps", "deployments", "UPDATE"), validating("!has(object.spec.template.spec.hostNetwork)"))
	theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", `"*"`), validating("object.data.k != 'very bad'"))

	// Of a repeated key YAML keeps the last, and JSON merges both.
	twice := `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"d"},"spec":{"selector":{"matchLabels":{"a":"b"}},"template":{"spec":{"hostNetwork":true}},` +
		`"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"c","image":"none"}]}}}}`
	c.send("PUT", deployments+"/d", twice).is(t, 403)
	c.send("PUT", deployments+"/d", twice, asYAML).is(t, 400, "twice")
	c.send("PATCH", deployments+"/d?fieldManager=t", twice, asApply).is(t, 200)
	lacks(t, stored(t, deployments), "hostNetwork")

	for written, want := range map[string]string{`very\Nbad`: "very\u0085bad", `very\Lbad`: "very\u2028bad", `a\x7fb\uFFFE`: "a\x7fb\ufffe", `\U0001F600/`: "\U0001F600/"} {
		r := c.send("PATCH", path+"/m?fieldManager=t", `{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: "`+written+`"}}`, asApply)
		equal(t, decode[corev1.ConfigMap](t, r.body).Data["k"], want)
	}
}

func TestNothingIsJudgedForACallerWhomTheClusterWouldRefuse(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	path := "/clusters/open" + configMaps(namespace)
	seed(t, configMaps(namespace), "{metadata: {name: m}}")
	policy := theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", "DELETE"), validating("false"))
	for _, c := range []*caller{theGateway.anonymous(t), theGateway.as(t, theGateway.newAccount(t, "nobody"))} {
		c.send("DELETE", path+"/m", "").is(t, 403, "SubjectAccessReview")
		c.send("DELETE", path+"/absent", "").is(t, 403, "SubjectAccessReview")
	}
	theGateway.as(t, theGateway.newAccount(t, "elsewhere", "lab-abac")).send("DELETE", path+"/m", "").is(t, 403, policy)
}

func TestAJudgedWriteKeepsItsOwnMeaning(t *testing.T) {
	t.Parallel()
	a, namespace := almighty(t), newNamespace(t)
	c, path := theGateway.as(t, a), configMaps(namespace)
	seed(t, path, "{metadata: {name: m}, data: {k: first}}")
	theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps, endpoints", `"*"`), validating("true"))
	before := stored(t, path)

	c.send("PUT", path+"/m", `{"metadata":{"name":"m","resourceVersion":"1"}}`).is(t, 409, "has been modified")
	c.send("PATCH", path+"/m", `{"metadata":{"resourceVersion":"1"}}`, asMerge).is(t, 409)
	c.send("PATCH", path+"/m", `[{"op":"test","path":"/data/k","value":"other"}]`, asJSONPatch).is(t, 422)
	c.send("PATCH", path+"/m?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {k: v}}", asApply).is(t, 409, "conflict with")
	c.send("PATCH", path+"/absent", `{}`, asMerge).is(t, 404)
	c.send("POST", path, `{"metadata":{"name":"m"}}`).is(t, 409, "already exists")
	c.send("POST", path, `{"metadata":{"name":"Not a name"}}`).is(t, 422)
	c.send("POST", path+"?dryRun=All", `{"metadata":{"name":"dry"}}`).is(t, 201)
	c.send("PUT", path+"/m?dryRun=All", `{"metadata":{"name":"m"}}`).is(t, 200)
	c.send("DELETE", path+"/m?dryRun=All", "").is(t, 200)
	c.send("DELETE", path+"/m", `{"dryRun":["All"]}`).is(t, 200)
	c.send("DELETE", path+"/m", `{"preconditions":{"uid":"other"}}`).is(t, 409)
	c.send("DELETE", path+"/absent", "").is(t, 404, `configmaps "absent" not found`)

	c.send("PUT", path+"/m", `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).is(t, 400, "twice")
	c.send("PUT", path+"/m", "a: [", asYAML).is(t, 400, "YAML")
	c.send("PUT", path+"/m", "{}", asProtobuf).is(t, 400, "protobuf")
	c.send("PUT", path+"/m", "{}", "Content-Type: application/cbor").is(t, 415, "admission")
	c.send("POST", path, "{}", "Content-Encoding: gzip").is(t, 415, "Content-Encoding")
	padded := func(size int) string { return `{"metadata":{"generateName":"big"}}` + strings.Repeat(" ", size-35) }
	c.send("POST", path+"?dryRun=All", padded(3<<20)).is(t, 201)
	c.send("POST", path, padded(3<<20+1)).is(t, 413, "3 MiB")
	read(c.client.Do(c.request("POST", path, struct{ io.Reader }{strings.NewReader(padded(3<<20 + 1))}))).is(t, 413, "3 MiB")
	c.send("PUT", path+"/m", "a: &a "+strings.Repeat("x", 1<<20)+"\nb: [*a, *a, *a, *a]", asYAML).is(t, 413)
	equal(t, stored(t, path), before)

	// The pin does not come to own a field, and a PUT may still create.
	c.send("PATCH", path+"/m?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {j: <v>}}", asApply).is(t, 200, `"k":"first"`)
	lacks(t, stored(t, path), "f:uid", "f:resourceVersion")
	c.send("PUT", "/api/v1/namespaces/"+namespace+"/endpoints/e", `{"metadata":{"name":"e"}}`).is(t, 201)

	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if err := c.send("PATCH", path+"/m", fmt.Sprintf(`{"data":{"w%d":"here"}}`, i), asMerge).expect(200); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	equal(t, strings.Count(stored(t, path+"/m"), `"here"`), 20)
}

func TestADeletionIsJudgedByTheStoredObject(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	// No right to get: the gateway's own reader fetches the object.
	a, path := g.newAccount(t, "deleter"), configMaps(namespace)
	allow(t, user(a.name), `{apiGroups: [""], resources: [configmaps], verbs: [delete, deletecollection]}`)
	seed(t, path, "{metadata: {name: kept}, data: {k: keep-this-to-yourself}}")
	policy := g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", "DELETE"), validating("object == null && oldObject.data.k == 'spare'"))
	c, before := g.as(t, a), stored(t, path)
	ways := [][]string{
		{"", ""}, {"?gracePeriodSeconds=0", ""}, {"", `{"kind":"DeleteOptions","apiVersion":"v1","propagationPolicy":"Background"}`},
		// With a body an API server ignores the query, and deletes.
		{"?dryRun=All", "{}"},
		{"", "propagationPolicy: Background", asYAML}, {"", protobuf(t, &metav1.DeleteOptions{}), asProtobuf},
	}
	for _, way := range ways {
		lacks(t, c.send("DELETE", path+"/kept"+way[0], way[1], way[2:]...).is(t, 403, policy).body, "keep-this-to-yourself")
		seed(t, path, "{metadata: {name: spare}, data: {k: spare}}")
		c.send("DELETE", path+"/spare"+way[0], way[1], way[2:]...).is(t, 200)
		equal(t, stored(t, path), before)
	}
	c.send("DELETE", path, "").is(t, 403, "by name")
	c.send("DELETE", path+"?fieldSelector=metadata.name%3Dkept", "").is(t, 403, "by name")
	c.send("DELETE", configMaps(newNamespace(t)), "").is(t, 200)

	g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", "DELETE"), validating("url(oldObject.data.k).getHost() == oldObject.data[oldObject.data.k]"))
	seed(t, path, "{metadata: {name: spare}, data: {k: spare}}")
	lacks(t, strings.ReplaceAll(c.send("DELETE", path+"/spare", "").is(t, 403, "could not be evaluated").body, `"spare`, ""), "spare")
}

const deployment = `{metadata: {name: d, labels: {tier: small}}, spec: {replicas: 1, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`

func TestASubresourceIsNoWayRoundAPolicyForItsObject(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	c := g.as(t, almighty(t))
	deployments, pods := "/apis/apps/v1/namespaces/"+namespace+"/deployments", "/api/v1/namespaces/"+namespace+"/pods"
	seed(t, deployments, deployment)
	seed(t, pods, "{metadata: {name: p, labels: {keep: 'yes'}}, spec: {containers: [{name: c, image: none}]}}")
	seed(t, pods, "{metadata: {name: q, labels: {keep: 'no'}}, spec: {containers: [{name: c, image: none}]}}")
	seed(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts", "{metadata: {name: s}}")
	policy := func(group, resources, operations, expression string) string {
		return g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor(group, resources, operations), validating(expression))
	}
	small := policy("apps", "deployments", "UPDATE", "object.metadata.labels.tier != 'small' || object.spec.replicas <= 3 && object.status.?replicas.orValue(0) <= 3")
	odd := policy("apps", "deployments/scale", "UPDATE", "object.kind == 'Scale' && oldObject.spec.replicas == 1 && object.spec.replicas != 2")
	images := policy("", "pods", "UPDATE", "object.spec.?ephemeralContainers.orValue([]).all(c, c.image == 'debug')")
	plain := policy("", "pods", "UPDATE", "!has(object.metadata.annotations) && object.spec.?nodeName.orValue('good') == 'good'")
	kept := policy("", "pods", "DELETE", "oldObject.metadata.labels.keep == 'no'")
	nodes := policy("", "pods/binding", "CREATE", "object.target.name == 'good'")
	short := policy("", "serviceaccounts/token", "CREATE", "object.spec.expirationSeconds <= 600 && object.?status.token.orValue('') == ''")

	scale := func(replicas int32) string {
		return protobuf(t, &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}})
	}
	evict := func(name string) string {
		return protobuf(t, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	before := stored(t, deployments) + stored(t, pods)
	c.send("PATCH", deployments+"/d/scale", `{"spec":{"replicas":4}}`, asMerge).is(t, 403, small)
	c.send("PUT", deployments+"/d/scale", scale(4), asProtobuf).is(t, 403, small)
	c.send("PUT", deployments+"/d/scale", scale(2), asProtobuf).is(t, 403, odd)
	c.send("PATCH", deployments+"/d/status", `{"status":{"replicas":4}}`, asMerge).is(t, 403, small, "its status")
	c.send("PUT", deployments+"/d/status", protobuf(t, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "d"}, Status: appsv1.DeploymentStatus{Replicas: 4},
	}), asProtobuf).is(t, 403, small)
	c.send("PATCH", pods+"/p/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"e","image":"evil"}]}}`, asStrategic).is(t, 403, images)
	c.send("POST", pods+"/p/eviction", evict("p"), asProtobuf).is(t, 403, kept)
	c.send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"bad"}}`).is(t, 403, nodes)
	c.send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"bad","name":"good"}}`).is(t, 400, "twice")
	bindings := "/api/v1/namespaces/" + namespace + "/bindings"
	c.send("POST", bindings, `{"metadata":{"name":"p"},"target":{"name":"bad"}}`).is(t, 403, nodes)
	c.send("POST", bindings, `{"metadata":{"name":"p","annotations":{"a":"b"}},"target":{"name":"good"}}`).is(t, 403, plain)
	c.send("POST", pods+"/p/binding", `{"metadata":{"name":"p","annotations":{"a":"b"}},"target":{"name":"good"}}`).is(t, 403, plain)
	tokens := "/api/v1/namespaces/" + namespace + "/serviceaccounts/s/token"
	c.send("POST", tokens, `{"spec":{"expirationSeconds":601}}`).is(t, 403, short)
	equal(t, stored(t, deployments)+stored(t, pods), before)

	c.send("PUT", deployments+"/d/scale", scale(3), asProtobuf).is(t, 200, `"replicas":3`)
	c.send("PATCH", deployments+"/d/status", `{"status":{"replicas":3}}`, asMerge).is(t, 200)
	c.send("PATCH", pods+"/p/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"e","image":"debug"}]}}`, asStrategic).is(t, 200)
	c.send("POST", pods+"/p/binding", `{"metadata":{"name":"p"},"target":{"name":"good"}}`).is(t, 201)
	c.send("POST", tokens, `{"spec":{"expirationSeconds":600}}`).is(t, 201, `"token":"ey`)
	c.send("POST", pods+"/q/eviction", evict("q"), asProtobuf).is(t, 201)
	contains(t, stored(t, pods+"/q"), "could not find")
	contains(t, stored(t, pods+"/p"), `"nodeName":"good"`)
}

func TestCustomResourcesAreJudgedAndAggregatedOnesAreNeverDryRun(t *testing.T) {
	t.Parallel()
	g, namespace, api := theGateway, newNamespace(t), unique("judged")+".example.com"
	seed(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{metadata: {name: herds.%s}, spec: {group: %[1]s, scope: Namespaced,
  names: {plural: herds, kind: Herd}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {scale: {specReplicasPath: .spec.size.head, statusReplicasPath: .status.head}}}]}}`, api))
	herds := "/apis/" + api + "/v1/namespaces/" + namespace + "/herds"
	seed(t, herds, "{apiVersion: "+api+"/v1, kind: Herd, metadata: {name: h}, spec: {size: {head: 1}, big: 9007199254740993}}")
	policy := g.admissionPolicy(t, "%s, %s", rulesFor(api, "herds", "UPDATE"), validating("object.spec.size.head < 5"))
	c := g.as(t, almighty(t))
	c.send("PATCH", herds+"/h", `{"spec":{"size":{"head":5}}}`, asMerge).is(t, 403, policy)
	c.send("PATCH", herds+"/h/scale", `{"spec":{"replicas":5}}`, asMerge).is(t, 403, policy)
	c.send("PATCH", herds+"/h/scale", `{"spec":{"replicas":4}}`, asMerge).is(t, 200)
	c.send("PATCH", herds+"/h", `{"spec":{"big":9007199254740995}}`, asMerge).is(t, 200, "9007199254740995", `"head":4`)
	c.send("PUT", herds+"/h", `{"apiVersion":"`+api+`/v1","kind":"Herd","metadata":{"name":"h"}}`).is(t, 422, "must be specified")

	// On a mock, since a real one that is down would hold up every test's discovery.
	mg, m, alice := mocked(t, "")
	m.answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","spec":{"service":{"name":"other"}}}`)
	})
	mg.admissionPolicy(t, "%s, %s", rulesFor(api, "herds", "CREATE, UPDATE"), validating("object.spec.size.head < 5"))
	c = mg.as(t, alice)
	c.send("PATCH", herds+"/h", `{"spec":{"size":{"head":1}}}`, asMerge).is(t, 403, "aggregated")
	c.send("POST", herds, `{"spec":{"size":{"head":5}}}`).is(t, 403, "not so")
	c.send("POST", herds, `{"spec":{"size":{"head":1}}}`).is(t, 200)
	var sent []string
	for _, r := range m.take() {
		if r.Method != http.MethodGet {
			sent = append(sent, r.Method+" "+r.RequestURI+" "+strings.TrimSpace(r.body))
		}
	}
	equal(t, sent, []string{"POST " + herds + ` {"spec":{"size":{"head":1}}}`})
}

func TestTheOptionsOfStreamsAreJudged(t *testing.T) {
	t.Parallel()
	g, a, namespace := theGateway, almighty(t), newNamespace(t)
	addPod(t, namespace, "true")
	policy := func(resources, expression string) string {
		return g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", resources, "CONNECT"), validating(expression))
	}
	echo := policy("pods/exec", "object.command[0] == 'echo' && !object.tty && object.container == 'c' && request.name == 'p'")
	quiet := policy("pods/attach", "!object.stdin")
	ports := policy("pods/portforward", "object.ports.all(p, p != 22)")
	paths := policy("pods/proxy", "object.path != '/admin/'")

	equal(t, ok(t, a.kubectl(t, "-n", namespace, "exec", "p", "--", "echo", "hello")), "hello\n")
	fails(t, a.kubectl(t, "-n", namespace, "exec", "p", "--", "cat"), echo, "not so")
	c, pod := g.as(t, a), "/api/v1/namespaces/"+namespace+"/pods/p/"
	for line, refuser := range map[string]string{
		"exec?container=c&stdout=true&command=cat&command=echo": echo,
		// An API server takes anything but 0 and false as true, and the first of several.
		"exec?container=c&stdout=true&command=echo&tty=&tty=false":  echo,
		"exec?container=other&container=c&stdout=true&command=echo": echo,
		"attach?stdin=no&stdout=true":                               quiet,
		"portforward?ports=80,22":                                   ports,
		"proxy/admin/":                                              paths,
	} {
		c.raw("GET "+pod+line, upgrade()...).is(t, 403, refuser)
		c.raw("POST "+pod+line, spdy()...).is(t, 403, refuser)
	}
	c.raw("GET "+pod+"attach?stdin=FALSE&stdout=true", upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).is(t, 101)
	c.raw("GET "+pod+"portforward?ports=80", upgrade()...).is(t, 101)
	// There the query binds nothing.
	c.raw("POST "+pod+"portforward?ports=80", spdy()...).is(t, 403, ports, `no "ports"`)
	c.raw("GET "+pod+"portforward?ports=80", upgrade("Sec-WebSocket-Protocol: SPDY/3.1+portforward.k8s.io")...).is(t, 403, ports)
	c.get(pod+"log").is(t, 200)
}

func TestAPolicySelectsByClusterNamespaceAndSubjectAndCanBeTriedFirst(t *testing.T) {
	t.Parallel()
	g, team, here, there := theGateway, unique("team"), newNamespace(t), newNamespace(t)
	member, lead, outsider := g.newAccount(t, "member", team), g.newAccount(t, "lead", team), almighty(t)
	allow(t, group(team), `{apiGroups: [""], resources: [configmaps, namespaces, users], verbs: ["*"]}`)
	post := func(a account, path string, headers ...string) reply {
		return g.as(t, a).send("POST", path, `{"metadata":{"generateName":"m"}}`, headers...)
	}
	selection := fmt.Sprintf("clusters: [default], namespaces: [%s, %[1]s-new], subjects: [{kind: Group, name: %s}], exceptSubjects: [{kind: User, name: %s}], %s",
		here, team, lead.name, rulesFor("", "configmaps, namespaces", `"*"`))
	policy := g.admissionPolicy(t, "%s, %s", selection, validating("false"))
	post(member, configMaps(here)).is(t, 403, policy)
	post(member, configMaps(here), "Impersonate-User: "+outsider.name).is(t, 403, policy)
	post(outsider, configMaps(here), "Impersonate-User: "+member.name, "Impersonate-Group: "+team).is(t, 403, policy)
	post(member, configMaps(there)).is(t, 201)
	post(member, "/clusters/front"+configMaps(here)).is(t, 201)
	post(lead, configMaps(here)).is(t, 201)
	post(outsider, configMaps(here)).is(t, 201)
	g.as(t, member).send("POST", namespacesPath, `{"metadata":{"name":"`+here+`-new"}}`).is(t, 403, policy)
	g.as(t, member).send("POST", namespacesPath, `{"metadata":{"name":"`+here+`-other"}}`).is(t, 201)
	g.as(t, member).send("DELETE", namespacesPath+"/"+here, "").is(t, 403, policy)

	for _, mode := range []string{"Warn", "Audit"} {
		ok(t, g.admin().own(t, "patch", "admissionpolicy", policy, "--type", "merge", "-p", `{"spec":{"mode":"`+mode+`"}}`))
		r := post(member, configMaps(here)).is(t, 201)
		equal(t, strings.Contains(r.header.Get("Warning"), policy), mode == "Warn")
		equal(t, g.eventOf(t, r).Annotations["gatehouse.auth/admission-would-refuse"], policy)
		contains(t, g.eventOf(t, g.as(t, member).send("DELETE", configMaps(here), "").is(t, 200)).Annotations["gatehouse.auth/admission-unjudged"], "by name")
		g.as(t, member).send("POST", configMaps(here), `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).is(t, 201)
		g.as(t, member).send("PUT", configMaps(here)+"/m", `{"metadata":{"name":"m"},"metadata":{"name":"m"}}`).is(t, 200)
	}
	ok(t, g.admin().own(t, "delete", "admissionpolicy", policy))

	g.admissionPolicy(t, "%s, %s", selection, validating(fmt.Sprintf(
		"user.username == %q && %q in user.groups && user == request.userInfo && request.cluster == 'default' && request.operation == 'CREATE' && oldObject == null && "+
			"request.kind.kind == 'ConfigMap' && request.resource.resource == 'configmaps' && request.subResource == '' && request.namespace == %q && "+
			"request.name == object.metadata.name && request.options.fieldManager == 'me' && !request.dryRun && size(user.extra) == 0", member.name, team, here)))
	post(member, configMaps(here)+"?fieldManager=me").is(t, 201)
	post(member, configMaps(here)+"?fieldManager=me&dryRun=All").is(t, 403)
}

func TestAWriteThatNoPolicySelectsIsSentOnceAndUntouched(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	g.admissionPolicy(t, "namespaces: [judged], %s, %s", rulesFor("", "configmaps", `"*"`), validating("false"))
	body := "not even JSON" + strings.Repeat(" ", 4<<20)
	for _, path := range []string{configMaps("free") + "/m", "/api/v1/namespaces/judged/secrets/s"} {
		for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
			g.as(t, alice).send(method, path, body, asApply).is(t, 200)
			got := m.one(t)
			equal(t, got.RequestURI == path && got.body == body, true)
		}
	}
	g.as(t, alice).get(configMaps("judged")).is(t, 200)
	m.one(t)
}

func TestAPolicyIsCheckedWhenWrittenAndItsCostIsBounded(t *testing.T) {
	t.Parallel()
	g, maps := theGateway, rulesFor("", "configmaps", "CREATE")
	hook := func(settings string) string { return maps + ", webhook: {" + settings + "}" }
	for spec, want := range map[string][]string{
		maps + ", " + validating("object.metadata.name ==="):                     {"spec.validations[0].expression", "line 1, column"},
		maps + ", " + validating("user.login == 'x'"):                            {"spec.validations[0].expression", "login"},
		maps + ", " + validating("request.name"):                                 {"true or false"},
		maps:                                                                     {"either validations or a webhook"},
		hook("url: https://x") + ", " + validating("true"):                       {"either validations or a webhook"},
		hook("url: http://x"):                                                    {"spec.webhook.url"},
		hook("url: 'https://me:hunter2@x'"):                                      {"spec.webhook.url"},
		hook("url: https://x, caBundle: aGk="):                                   {"spec.webhook.caBundle"},
		hook("url: https://x, timeoutSeconds: 31"):                               {"spec.webhook.timeoutSeconds"},
		hook("url: https://x, failurePolicy: ignore"):                            {"spec.webhook.failurePolicy"},
		hook("url: https://x, mutating: true"):                                   {"clusters: [gatehouse]"},
		"rules: [], " + validating("true"):                                       {"spec.rules"},
		rulesFor("", "configmap", "CREATE") + ", " + validating("true"):          {"plural"},
		rulesFor("", "configmaps", "create") + ", " + validating("true"):         {"the operations are"},
		rulesFor("", "pods/exec", "CREATE") + ", " + validating("true"):          {"CONNECT"},
		rulesFor("", "pods", "CONNECT") + ", " + validating("true"):              {"CONNECT"},
		rulesFor("apps/v1", "deployments", "CREATE") + ", " + validating("true"): {"without a version"},
		"clusters: [nowhere], " + maps + ", " + validating("true"):               {"spec.clusters[0]"},
	} {
		result := g.admin().ownFile(t, policyManifest(unique("bad"), spec), "create")
		fails(t, result, want...)
		lacks(t, result.Stderr, "hunter2")
	}

	namespace := newNamespace(t)
	g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, maps, validating("object.data.all(a, object.data.all(b, object.data.all(c, a + b + c != '')))"))
	post := func(keys int) reply {
		data := map[string]string{}
		for i := range keys {
			data[fmt.Sprint(i)] = ""
		}
		return g.as(t, g.admin()).send("POST", configMaps(namespace), fmt.Sprintf(`{"metadata":{"generateName":"m"},"data":%s}`, must(json.Marshal(data))(t)))
	}
	post(3).is(t, 201)
	post(200).is(t, 403, "cost limit")
	post(0).is(t, 403, `found no "data"`)
}
