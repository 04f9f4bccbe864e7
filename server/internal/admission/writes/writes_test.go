package writes

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/admission/policies"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// As Kubernetes' own decoders read it, a pinned body is the same object at the pinned version.
func FuzzPin(f *testing.F) {
	mediaTypes := []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	decode := func(mediaType string, body []byte) (*corev1.ConfigMap, bool) {
		info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
		decoded, _, err := info.Serializer.Decode(body, new(corev1.SchemeGroupVersion.WithKind("ConfigMap")), &corev1.ConfigMap{})
		object, ok := decoded.(*corev1.ConfigMap)
		return object, ok && err == nil
	}
	for i, mediaType := range mediaTypes {
		info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
		body, _ := runtime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion),
			&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: "m", UID: "old", ResourceVersion: "0"},
				Data:       map[string]string{"k": "<é>\n"},
			})
		f.Add(uint8(i), body)
		f.Add(uint8(i), []byte(`{"Metadata":{"uid":"x"},"\u006detadata":{"ResourceVersion":"1","resourceVersion":null}}`))
		f.Add(uint8(i), []byte("metadata: {<<: {uid: x}, name: m}"))
	}
	f.Fuzz(func(t *testing.T, format uint8, body []byte) {
		original := payload{body: body, mediaType: mediaTypes[int(format)%len(mediaTypes)]}
		pinned, err := original.pin(version{"42", "the-uid"})
		if err != nil {
			return
		}
		want, ok := decode(original.mediaType, body)
		if !ok {
			return // The dry run fails.
		}
		want.ResourceVersion, want.UID = "42", "the-uid"
		if got, ok := decode(pinned.mediaType, pinned.body); !ok || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is pinned as %q, which reads as %v", body, pinned.body, got)
		}
	})
}

func TestNoOperationOfAJSONPatchUndoesThePin(t *testing.T) {
	for _, operations := range []string{
		`[]`, `[{"op":"remove","path":"/metadata/uid"}]`,
		`[{"op":"replace","path":"/metadata","value":{"resourceVersion":"0"}}]`,
	} {
		pinned, err := payload{body: []byte(operations), mediaType: string(types.JSONPatchType)}.pin(version{"42", "u"})
		patch, _ := jsonpatch.DecodePatch(pinned.body)
		got, _ := patch.Apply([]byte(`{"metadata":{"resourceVersion":"7","uid":"v"}}`))
		if err != nil || string(got) != `{"metadata":{"resourceVersion":"42","uid":"u"}}` {
			t.Errorf("%s gives %s (%v)", operations, got, err)
		}
	}
}

// unselected returns a POST's way through a gate with policies for other requests.
func unselected(t testing.TB, count int) func() {
	log := slog.New(slog.DiscardHandler)
	set := policies.New(nil, log)
	for i := range count {
		set.Put(fmt.Sprint(i), &v1.AdmissionPolicy{Spec: v1.AdmissionPolicySpec{
			Namespaces: []string{"other"}, Validations: []v1.Validation{{Expression: "false"}},
			Rules: []v1.AdmissionRule{{APIGroups: []string{""}, Resources: []string{"secrets", "pods"}, Operations: []string{"*"}}},
		}})
	}
	hooks, _ := admit.Arrange(nil, []admit.Hook{set.Hook()})
	answer := &http.Response{}
	gate := &Gate{Hooks: hooks, HandOff: func(*access.Verdict, *http.Request) (*http.Response, error) { return answer, nil }}
	c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", "/api/v1/namespaces/n/pods", nil))
	c.Access.Caller, c.Access.Target.Cluster = &identity.Caller{User: &user.DefaultInfo{Name: "alice"}}, "c"
	if err := sanitize.NewParser().Run(c); err != nil {
		t.Fatal(err)
	}
	verdict := &access.Verdict{Allowed: true, Request: &c.Access, Effects: c.Effects, RunAs: access.RunAs{Caller: c.Access.Caller}}
	return func() {
		if res, err := gate.Send(verdict, c.Request); res != answer {
			t.Fatal(err)
		}
	}
}

func TestAWriteThatNoPolicySelectsAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, unselected(t, 20)); allocations > 0 {
		t.Errorf("it made %v allocations", allocations)
	}
}

func BenchmarkUnselectedWrite(b *testing.B) {
	for _, count := range []int{0, 20} {
		b.Run(fmt.Sprint("policies=", count), func(b *testing.B) {
			for pass := unselected(b, count); b.Loop(); {
				pass()
			}
		})
	}
}
