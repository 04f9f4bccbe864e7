package writes

import (
	"bytes"
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

const protobufMagic = "k8s\x00"

// mediaTypeOf is empty for a header that cannot be read.
func mediaTypeOf(r *http.Request) string {
	if r.Header.Get("Content-Type") == "" {
		return runtime.ContentTypeJSON
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return mediaType
}

func checkFormat(r *http.Request) error {
	known := []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	if r.Method == http.MethodPatch {
		known = []string{
			string(types.JSONPatchType), string(types.MergePatchType),
			string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType),
		}
	}
	encoded := slices.ContainsFunc(r.Header["Content-Encoding"], func(encoding string) bool { return encoding != "identity" })
	if encoded || len(r.Header["Content-Type"]) > 1 || !slices.Contains(known, mediaTypeOf(r)) {
		return call.Refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"the gateway judges this write, for admission or for whether it creates, "+
				"and reads only bodies of the types %s, without a Content-Encoding",
			strings.Join(known, ", "))
	}
	return nil
}

// json converts YAML as an API server does.
func (p payload) json() ([]byte, error) {
	// An apply goes on as YAML, so one in JSON's spelling can stay as it is.
	if !strings.HasSuffix(p.mediaType, "yaml") || p.mediaType == string(types.ApplyYAMLPatchType) && json.Valid(p.body) {
		return p.body, nil
	}
	text, err := yaml.YAMLToJSONStrict(p.body)
	if err != nil {
		// Not the library's words, which may quote a secret into the audit log.
		return nil, call.BadRequest("the body is not well-formed YAML, or has a key twice")
	}
	return text, nil
}

// unmarshal refuses a repeated key, of which two parsers may keep different values.
func unmarshal[T any](text []byte, into *T) error {
	if repeated, err := strictjson.UnmarshalStrict(text, into, strictjson.DisallowDuplicateFields); err != nil || len(repeated) > 0 {
		return call.BadRequest("the body is not well-formed JSON of the right shape, or has a key twice")
	}
	return nil
}

// encode does not escape HTML, which could grow a body past the limit.
func encode[T any](value T) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.Bytes(), err
}

func unwrap(body []byte) (*runtime.Unknown, error) {
	envelope := &runtime.Unknown{}
	if rest, ok := bytes.CutPrefix(body, []byte(protobufMagic)); !ok || envelope.Unmarshal(rest) != nil {
		return nil, call.BadRequest("the body is not in Kubernetes' protobuf form")
	}
	return envelope, nil
}

// decode returns the object that a body is.
func (p payload) decode() (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if p.mediaType == runtime.ContentTypeProtobuf {
		typed, kind, err := scheme.Codecs.UniversalDeserializer().Decode(p.body, nil, nil)
		if _, notProtobuf := unwrap(p.body); errors.Join(err, notProtobuf) != nil {
			return nil, call.BadRequest("the body is of no protobuf type that the gateway's admission knows; send JSON")
		}
		object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		object.SetGroupVersionKind(*kind)
		return object, err
	}
	text, err := p.json()
	if err == nil {
		err = unmarshal(text, &object.Object)
	}
	if err == nil && object.Object == nil {
		err = call.BadRequest("the body is no object")
	}
	return object, err
}
