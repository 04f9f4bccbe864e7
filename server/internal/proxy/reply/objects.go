package reply

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	strictjson "sigs.k8s.io/json"
)

// This file says what is left of each thing in a redacted reply.

const (
	// placeholder stands for every value, whatever its length.
	placeholder = "redacted-by-gatehouse"
	// redactedAnnotation is invalid on purpose, as withheldAnnotation is.
	// So no cluster takes the object, even one that is reached directly.
	redactedAnnotation = "gatehouse.auth/values redacted"
)

// errUnknownForm does not have the decoder's words, which may quote a value.
var errUnknownForm = errors.New("it is no secret, config map, list or table")

// hiddenText and hiddenBytes forget what they decode, and encode as the placeholder.
type (
	hiddenText  struct{}
	hiddenBytes struct{ hiddenText }
)

func (*hiddenText) UnmarshalJSON([]byte) error   { return nil }
func (hiddenText) MarshalJSON() ([]byte, error)  { return json.Marshal(placeholder) }
func (hiddenBytes) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(placeholder)) }

// redactedObject is a secret, a config map or the metadata of either. Data is hiddenBytes in a secret.
type redactedObject[Data hiddenText | hiddenBytes] struct {
	metav1.TypeMeta `json:",inline"`

	Metadata   metav1.ObjectMeta      `json:"metadata"`
	Immutable  *bool                  `json:"immutable,omitempty"`
	Data       map[string]Data        `json:"data,omitempty"`
	BinaryData map[string]hiddenBytes `json:"binaryData,omitempty"`
	Type       corev1.SecretType      `json:"type,omitempty"`
}

// isSafeAnnotation is false of most, since tools copy values into annotations, or hashes of them.
func isSafeAnnotation(key string) bool {
	return key == corev1.ServiceAccountNameKey || key == corev1.ServiceAccountUIDKey ||
		key == "meta.helm.sh/release-name" || key == "meta.helm.sh/release-namespace"
}

func decode[T any](text []byte) (*T, error) {
	value := new(T)
	if strictjson.UnmarshalCaseSensitivePreserveInts(text, value) != nil {
		return nil, errUnknownForm
	}
	return value, nil
}

// object returns a secret or a config map as the caller may see it. The items of a list have no kind.
func (r *redactor) object(text []byte) ([]byte, error) {
	if r.verdict.Request.Action.Resource == "secrets" {
		return redactObject[hiddenBytes](r, text)
	}
	return redactObject[hiddenText](r, text)
}

func redactObject[Data hiddenText | hiddenBytes](r *redactor, text []byte) ([]byte, error) {
	object, err := decode[redactedObject[Data]](text)
	if err != nil {
		return nil, err
	}
	meta := &object.Metadata
	switch {
	case !slices.Contains([]string{"", "Secret", "ConfigMap", "PartialObjectMetadata"}, object.Kind), meta.Name == "":
		return nil, errUnknownForm
	case !r.hides(meta.Namespace, meta.Name):
		return text, nil
	case r.refusal != nil:
		return nil, r.refusal
	}
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return !isSafeAnnotation(key) })
	metav1.SetMetaDataAnnotation(meta, redactedAnnotation, "true")
	return json.Marshal(object)
}

// row keeps the cells, which for these resources are the name, the type, the number of keys and the age.
func (r *redactor) row(text []byte) ([]byte, error) {
	row, err := decode[metav1.TableRow](text)
	if err == nil && row.Object.Raw != nil {
		row.Object.Raw, err = r.object(row.Object.Raw)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(row)
}

// objectOrTable is for the reply to a get, and for the object of an event.
func (r *redactor) objectOrTable(text []byte) ([]byte, error) {
	if kind, err := decode[metav1.TypeMeta](text); err != nil || kind.Kind != "Table" {
		return r.object(text)
	}
	var table bytes.Buffer
	buffered := bufio.NewWriter(&table)
	err := errors.Join(r.copyList(buffered, bytes.NewReader(text)), buffered.Flush())
	return table.Bytes(), err
}

// event returns one event of a watch in the client's encoding.
func (r *redactor) event(text []byte, framed bool) ([]byte, error) {
	event, err := decode[metav1.WatchEvent](text)
	if err != nil {
		return nil, err
	}
	switch object := &event.Object; watch.EventType(event.Type) {
	case watch.Added, watch.Modified, watch.Deleted:
		object.Raw, err = r.objectOrTable(object.Raw)
	case watch.Error:
		object.Raw, err = rebuild[metav1.Status](object.Raw)
	case watch.Bookmark:
		object.Raw, err = r.bookmark(object.Raw)
	default:
		err = errUnknownForm
	}
	if err != nil {
		return nil, err
	}
	return r.answer.Event(r.ctx, event, framed)
}

// bookmark keeps the annotation that ends a streaming list.
func (r *redactor) bookmark(text []byte) ([]byte, error) {
	sent, err := decode[metav1.PartialObjectMetadata](text)
	if err != nil {
		return nil, err
	}
	kept := metav1.PartialObjectMetadata{TypeMeta: sent.TypeMeta, ObjectMeta: metav1.ObjectMeta{ResourceVersion: sent.ResourceVersion}}
	for key, value := range sent.Annotations {
		if strings.Contains(key, "/initial-events-") {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	return json.Marshal(kept)
}

// rebuild keeps only the fields of a type.
func rebuild[T any](text []byte) ([]byte, error) {
	value, err := decode[T](text)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}
