package harness

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	AsMerge     = "Content-Type: application/merge-patch+json"
	AsStrategic = "Content-Type: application/strategic-merge-patch+json"
	AsJSONPatch = "Content-Type: application/json-patch+json"
	AsApply     = "Content-Type: application/apply-patch+yaml"
	AsYAML      = "Content-Type: application/yaml"
	AsProtobuf  = "Content-Type: " + runtime.ContentTypeProtobuf
)

func PolicyManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: AdmissionPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// AdmissionPolicy writes a policy, and returns its name.
func (g *Gateway) AdmissionPolicy(t testing.TB, spec string, args ...any) string {
	t.Helper()
	name := Unique("policy")
	g.create(t, OwnPath+"admissionpolicies", PolicyManifest(name, fmt.Sprintf(spec, args...)))
	return name
}

func RulesFor(group, resources, operations string) string {
	return fmt.Sprintf("rules: [{apiGroups: [%q], resources: [%s], operations: [%s]}]", group, resources, operations)
}

func Validating(expression string) string {
	return fmt.Sprintf("validations: [{expression: %q, message: not so}]", expression)
}

func Seed(t testing.TB, path, body string) {
	t.Helper()
	Eventually(t, func() error {
		return SharedCluster(t).Admin.RESTClient().Post().AbsPath(path).
			SetHeader("Content-Type", "application/yaml").Body([]byte(body)).Do(t.Context()).Error()
	})
}

// StartWebhook returns a mock that reviews, and a policy's key for it without the closing brace.
func StartWebhook(t *testing.T, review func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse) (*Mock, string) {
	t.Helper()
	m := StartMock(t)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		var asked admissionv1.AdmissionReview
		json.NewDecoder(r.Body).Decode(&asked)
		answer := review(asked.Request)
		answer.UID = asked.Request.UID
		json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: asked.TypeMeta, Response: &answer})
	})
	return m, fmt.Sprintf("webhook: {url: %q, caBundle: %s", m.URL+"/review", base64.StdEncoding.EncodeToString(m.CA.Pair.Cert))
}
