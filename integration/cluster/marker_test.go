package cluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// The marker's length is a multiple of three, so that a secret's value has one spelling in base64.
const marker = "marker-of-the-content"

// planted is an object called "o" with the marker in its metadata and its content.
type planted struct {
	apiVersion, kind, resource, content string
	// aliases are other API groups' versions that serve it.
	aliases []string
}

func plantedObjects(t *testing.T) []planted {
	api := Unique("marked") + ".example.com"
	Seed(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{metadata: {name: herds.%s}, spec: {
  group: %[1]s, scope: Namespaced, names: {plural: herds, kind: Herd}, versions: [{name: v1, served: true, storage: true,
  additionalPrinterColumns: [{name: Value, type: string, jsonPath: .spec.value}],
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}}]}}`, api))
	const pod = "{containers: [{name: c, image: MARKER}]}"
	return []planted{
		{"v1", "Secret", "secrets", "stringData: {MARKER: MARKER}", nil},
		{"v1", "ConfigMap", "configmaps", "data: {MARKER: MARKER}", nil},
		{"v1", "Pod", "pods", "spec: " + pod, nil},
		{"v1", "Event", "events", "message: MARKER, involvedObject: {namespace: NAMESPACE}", []string{"events.k8s.io/v1"}},
		{"apps/v1", "Deployment", "deployments",
			"spec: {selector: {matchLabels: {k: MARKER}}, template: {metadata: {labels: {k: MARKER}}, spec: " + pod + "}}", nil},
		{api + "/v1", "Herd", "herds", "spec: {replicas: 1, value: MARKER}", nil},
	}
}

func collectionOf(apiVersion, namespace, resource string) string {
	if apiVersion == "v1" {
		return path.Join("/api/v1/namespaces", namespace, resource)
	}
	return path.Join("/apis", apiVersion, "namespaces", namespace, resource)
}

// plant makes the object anew.
func (p planted) plant(t *testing.T, namespace string) {
	collection := collectionOf(p.apiVersion, namespace, p.resource)
	SharedCluster(t).Admin.RESTClient().Delete().AbsPath(collection, "o").Param("gracePeriodSeconds", "0").Do(t.Context())
	Seed(t, collection, strings.NewReplacer("MARKER", marker, "NAMESPACE", namespace).Replace(fmt.Sprintf(
		"{apiVersion: %s, kind: %s, metadata: {name: o, labels: {k: MARKER}, annotations: {MARKER: MARKER}}, %s}",
		p.apiVersion, p.kind, p.content)))
}

// probe is one request.
type probe struct {
	method, path, body string
	headers            []string
}

// probes returns every verb for the object and for each subresource that discovery lists, with and without
// dryRun, in each patch type and encoding, in a seeded order.
func (p planted) probes(t *testing.T, namespace string) (all []probe) {
	for _, apiVersion := range append(p.aliases, p.apiVersion) {
		collection := collectionOf(apiVersion, namespace, p.resource)
		var served *metav1.APIResourceList
		Eventually(t, func() (err error) {
			served, err = SharedCluster(t).Admin.Discovery().ServerResourcesForGroupVersion(apiVersion)
			return err
		})
		for _, resource := range served.APIResources {
			name, subresource, _ := strings.Cut(resource.Name, "/")
			version := apiVersion
			if resource.Group != "" {
				version = resource.Group + "/" + resource.Version
			}
			if name == p.resource {
				all = append(all, probesOf(t, path.Join(collection, "o", subresource), version, resource.Kind)...)
			}
		}
		for _, query := range []string{"", "?fieldSelector=metadata.name=o", "?labelSelector=k"} {
			all = append(all, probe{method: "GET", path: collection + query}, probe{method: "DELETE", path: collection + query})
		}
		all = append(all, probe{method: "GET", path: collection + "?watch=1&timeoutSeconds=1"}, probe{
			method: "POST", path: collection, body: fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":"o"}}`, apiVersion, p.kind),
		})
	}
	if p.resource == "pods" {
		all = append(all, probe{
			method: "POST", path: collectionOf("v1", namespace, "bindings"), body: `{"metadata":{"name":"o"},"target":{"name":"n"}}`,
		})
	}
	all = inEveryForm(all)
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// probesOf sends each write once in a form that can succeed, and the patches also in forms whose errors quote the object.
func probesOf(t *testing.T, url, apiVersion, kind string) []probe {
	object := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":"o"}%s}`, apiVersion, kind,
		map[string]string{"Binding": `,"target":{"name":"n"}`, "Scale": `,"spec":{"replicas":2}`}[kind])
	const change = `{"metadata":{"labels":{"changed":"yes"}},"spec":{"replicas":3},"status":{"message":"changed","replicas":3}}`
	all := []probe{
		{"GET", url, "", nil},
		{"DELETE", url, "", nil},
		{"POST", url, object, nil},
		{"PUT", url, object, nil},
		{"PUT", url, string(Must(yaml.JSONToYAML([]byte(object)))(t)), []string{AsYAML}},
		{"PATCH", url + "?fieldManager=test", object, []string{AsApply}},
		{"PATCH", url, change, []string{AsMerge}},
		{"PATCH", url, `{"metadata":{"labels":{"k":1}}}`, []string{AsMerge}},
		{"PATCH", url, `{"spec":{"containers":[{"name":"c","args":["x"]}],"selector":{"matchLabels":{"x":"y"}}}}`, []string{AsStrategic}},
		{"PATCH", url, `{"metadata":{"labels":{"k":1}}}`, []string{AsStrategic}},
		{"PATCH", url, `[]`, []string{AsJSONPatch}},
		{"PATCH", url, `[{"op":"add","path":"/metadata/labels","value":1}]`, []string{AsJSONPatch}},
		{"PATCH", url, `[{"op":"copy","from":"/metadata/labels/k","path":"/metadata/uid"}]`, []string{AsJSONPatch}},
	}
	if typed, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), []byte(object)); err == nil {
		all = append(all, probe{"PUT", url, protobuf(t, typed), []string{AsProtobuf}})
	}
	return all
}

func inEveryForm(plain []probe) (all []probe) {
	for _, p := range plain {
		for _, accept := range []string{
			runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf,
			"application/json;as=Table;g=meta.k8s.io;v=v1", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
		} {
			p.headers = append(p.headers[:len(p.headers):len(p.headers)], "Accept: "+accept)
			dry := p
			dry.path += map[bool]string{true: "&", false: "?"}[strings.Contains(p.path, "?")] + "dryRun=All"
			all = append(all, p, dry)
			p.headers = p.headers[:len(p.headers)-1]
		}
	}
	return all
}

// forEachPlanted gives each object a caller who may do anything but some verbs on it.
func forEachPlanted(t *testing.T, deniedVerbs string, run func(t *testing.T, p planted, namespace string, c *Caller)) {
	g, a := SharedGateway(t), almighty(t)
	for _, p := range plantedObjects(t) {
		t.Run(p.kind, func(t *testing.T) {
			namespace, group := NewNamespace(t), strings.TrimSuffix(strings.TrimSuffix(p.apiVersion, "v1"), "/")
			p.plant(t, namespace)
			g.Deny(t, a.Name, fmt.Sprintf("namespaces: [%s], rules: [{apiGroups: [%q], resources: [%s], verbs: [%s]}]",
				namespace, group, p.resource, deniedVerbs))
			run(t, p, namespace, g.As(t, a))
		})
	}
}

func TestWhatMayNotBeReadNeverComesBack(t *testing.T) {
	t.Parallel()
	forEachPlanted(t, "get", func(t *testing.T, p planted, namespace string, c *Caller) {
		object, written := collectionOf(p.apiVersion, namespace, p.resource)+"/o", 0
		for _, probe := range p.probes(t, namespace) {
			got := c.Send(probe.method, probe.path, probe.body, probe.headers...)
			whole := fmt.Sprint(got.Header, got.Body)
			if got.Err != nil || got.Code == 502 || got.Code == 429 ||
				strings.Contains(whole, marker) || strings.Contains(whole, base64.StdEncoding.EncodeToString([]byte(marker))) {
				t.Fatalf("%q: got %d %.2000s (%v)", probe, got.Code, whole, got.Err)
			}
			// A server may delete, and only then find that it cannot answer in the form that was asked for.
			if (got.Code < 300 || got.Code == 406) && !strings.Contains(probe.path, "dryRun") {
				written++
				p.plant(t, namespace)
			}
		}
		Contains(t, stored(t, object), marker)
		if written < 20 {
			t.Errorf("only %d writes succeeded, although no rule denies one", written)
		}
	})
}

func TestWhatMayNotBeChangedOrDeletedStaysAsItIs(t *testing.T) {
	t.Parallel()
	forEachPlanted(t, "update, delete", func(t *testing.T, p planted, namespace string, c *Caller) {
		object := collectionOf(p.apiVersion, namespace, p.resource) + "/o"
		before := stored(t, object)
		c.Get(object).Is(t, 200, marker)
		for _, probe := range p.probes(t, namespace) {
			if probe.method == "GET" {
				continue
			}
			if got := c.Send(probe.method, probe.path, probe.body, probe.headers...); got.Err != nil || got.Code < 400 || got.Code == 429 {
				t.Fatalf("%q: got %d %.2000s (%v)", probe, got.Code, got.Body, got.Err)
			}
		}
		after := stored(t, object)
		if p.kind == "Deployment" {
			before, after = withoutControllersWrites(t, before), withoutControllersWrites(t, after)
		}
		Equal(t, after, before)
	})
}

// withoutControllersWrites is for a deployment, whose controller runs once another test has started it. Any
// other write to its status still shows, in managedFields.
func withoutControllersWrites(t *testing.T, object string) string {
	d := Decode[appsv1.Deployment](t, object)
	d.ResourceVersion, d.Status = "", appsv1.DeploymentStatus{}
	delete(d.Annotations, "deployment.kubernetes.io/revision")
	d.ManagedFields = slices.DeleteFunc(d.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == "kube-controller-manager"
	})
	return string(Must(json.Marshal(d))(t))
}
