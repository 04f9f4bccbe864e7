package reply

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

const marker = "the-marker"

// exchange sends a write of a secret that its caller may not read, to a server that gives one answer.
func exchange(t *testing.T, verb, patch string, code int, contentType, answer string) (*http.Response, string, error) {
	t.Helper()
	asked := &access.Request{Action: access.Action{Action: v1.Action{Verb: verb, Resource: "secrets", Namespace: "shop", Name: "db"}}}
	v := &access.Verdict{Allowed: true, Request: asked, Effects: asked.Effects(), Must: access.Obligations{Read: &access.Verdict{}}}
	v.RunAs.Caller = &identity.Caller{User: &user.DefaultInfo{Name: "ann"}}
	out := httptest.NewRequestWithContext(t.Context(), http.MethodPatch, "/", strings.NewReader(patch))
	if patch != "" {
		out.Header.Set("Content-Type", "application/json-patch+json; charset=utf-8")
	}
	res, err := Filter(func(_ *access.Verdict, out *http.Request) (*http.Response, error) {
		if sent, _ := io.ReadAll(out.Body); string(sent) != patch {
			t.Errorf("the server got %q", sent)
		}
		header := http.Header{"Content-Type": {contentType}, "Warning": {marker}, "Location": {marker}}
		return &http.Response{StatusCode: code, Header: header, Trailer: header, Body: io.NopCloser(strings.NewReader(answer))}, nil
	})(v, out)
	if err != nil {
		return nil, err.Error(), err
	}
	var whole bytes.Buffer
	res.Header.Write(&whole)
	res.Trailer.Write(&whole)
	body, _ := io.ReadAll(res.Body)
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, whole.String() + string(body), nil
}

func TestAClientDecodesWhatIsLeftInEachEncoding(t *testing.T) {
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name: "db", UID: "u", ResourceVersion: "7", GenerateName: marker, Finalizers: []string{marker},
			Labels: map[string]string{marker: marker}, Annotations: map[string]string{marker: marker},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: marker}}, OwnerReferences: []metav1.OwnerReference{{Name: marker}},
		},
		Type: marker, StringData: map[string]string{marker: marker},
	}
	refusal := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Message: marker, Reason: metav1.StatusReasonInvalid,
		Details: &metav1.StatusDetails{Name: marker, RetryAfterSeconds: 3, Causes: []metav1.StatusCause{{Field: marker}}},
	}
	codecs := serializer.NewCodecFactory(scheme.Scheme, serializer.WithSerializer(cbor.NewSerializerInfo))
	for _, format := range codecs.SupportedMediaTypes() {
		through := func(code int, sent runtime.Object) runtime.Object {
			res, whole, err := exchange(t, "patch", "", code, format.MediaType, runtime.EncodeOrDie(format.Serializer, sent))
			if err != nil || res.StatusCode != code || res.Header.Get("Content-Type") != format.MediaType ||
				strings.Contains(whole, marker) {
				t.Fatalf("%s: got %q", format.MediaType, whole)
			}
			body, _ := io.ReadAll(res.Body)
			got, err := runtime.Decode(format.Serializer, body)
			if err != nil {
				t.Fatalf("%s: %v", format.MediaType, err)
			}
			return got
		}
		if got := through(200, secret).(*corev1.Secret); got.Name+got.ResourceVersion+string(got.UID) != "db7u" {
			t.Errorf("%s: got %v", format.MediaType, got)
		}
		if got := through(422, refusal).(*metav1.Status); got.Reason != refusal.Reason || got.Details.RetryAfterSeconds != 3 {
			t.Errorf("%s: got %v", format.MediaType, got)
		}
	}
}

func TestNoOtherReplyGetsThrough(t *testing.T) {
	const json = runtime.ContentTypeJSON
	for _, c := range []struct {
		verb         string
		code         int
		format, body string
		want         string
	}{
		{"patch", 200, "text/plain", marker, "cannot read it"},
		{"patch", 200, "", `{"kind":"Secret"}`, "cannot read it"},
		{"patch", 200, json, `"the-marker"`, "cannot read it"},
		{"patch", 200, json, `{"kind":"Secret","metadata":{"creationTimestamp":"the-marker"}}`, "cannot read it"},
		{"patch", 200, json, `{"kind":"Secret","x":"` + strings.Repeat("x", 16<<20) + `"}`, "larger than 16 MiB"},
		{"patch", 307, json, `{"kind":"Secret"}`, "redirect"},
		{"patch", 500, "text/html", marker, "Internal Server Error"},
		{"patch", 403, json, `{"kind":"Status","apiVersion":"v1","reason":"the-marker"}`, "Forbidden"},
		{"delete", 200, json, `{"kind":"Status","apiVersion":"v1","message":"the-marker","details":{"uid":"u"}}`, `"uid":"u"`},
		{"deletecollection", 200, json, `{"kind":"SecretList","items":[{"metadata":{"name":"the-marker"}}]}`, `"Success"`},
		{"patch", 200, json, `{"kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[{"format":"name"},{}],` +
			`"rows":[{"cells":["db","the-marker"],"object":{"x":"the-marker"}}]}`, `"cells":["db"]`},
		{"create", 422, json, "what the caller sent", "what the caller sent"},
	} {
		_, whole, _ := exchange(t, c.verb, "", c.code, c.format, c.body)
		if !strings.Contains(whole, c.want) || c.verb != "create" && strings.Contains(whole, marker) {
			t.Errorf("%s %d %.80s: got %.400s", c.verb, c.code, c.body, whole)
		}
	}
}

func TestAJSONPatchMayNotRead(t *testing.T) {
	for patch, refused := range map[string]func(error) bool{
		`[{"op":"add","value":{"op":"copy"}},{"op":"remove"},{"op":"replace"}]`: func(err error) bool { return err == nil },
		`[{"op":"add"},{"op":"test"}]`:                                          apierrors.IsForbidden,
		`[{"op":"move"}]`:                                                       apierrors.IsForbidden,
		`[{"op":"c\u006fpy","OP":"add"}]`:                                       apierrors.IsForbidden,
		`[{"op":"copy","\u006fp":"add"}]`:                                       apierrors.IsBadRequest,
		`{"op":"add"}`:                                                          apierrors.IsBadRequest,
		"[" + strings.Repeat(" ", 3<<20) + "]":                                  apierrors.IsRequestEntityTooLargeError,
	} {
		if _, _, err := exchange(t, "patch", patch, 200, runtime.ContentTypeJSON, `{"kind":"Secret"}`); !refused(err) {
			t.Errorf("%.80s: got %v", patch, err)
		}
	}
}
