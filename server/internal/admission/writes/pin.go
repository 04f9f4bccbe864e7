package writes

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// version is one state of one object. Without the UID, a PUT or an apply would make a
// deleted object anew.
type version struct{ resourceVersion, uid string }

func versionOf(object metav1.Object) version {
	return version{object.GetResourceVersion(), string(object.GetUID())}
}

// pin makes a PUT or a patch fail with a conflict on any other version. It may replace the
// caller's own precondition, since the dry run has shown that this version meets it.
//
// The zero version pins nothing, and is what the dry run gets: the server must read the same
// spelling both times, or what it stores could differ from what it showed.
func (p payload) pin(v version) (pinned payload, err error) {
	pinned = payload{mediaType: p.mediaType, pinned: true}
	switch p.mediaType {
	case runtime.ContentTypeProtobuf:
		pinned.body, err = pinProtobuf(p.body, v)
		return pinned, err
	case string(types.JSONPatchType):
		pinned.body, err = pinOperations(p.body, v)
		return pinned, err
	case runtime.ContentTypeYAML:
		pinned.mediaType = runtime.ContentTypeJSON
	}
	text, err := p.json()
	if err == nil {
		pinned.body, err = pinDocument(text, v)
	}
	if p.mediaType == string(types.ApplyYAMLPatchType) {
		pinned.body = escapeForYAML(pinned.body)
	}
	return pinned, err
}

// escapeForYAML escapes what JSON takes as it is, and YAML folds or refuses. All of it can
// stand only inside strings.
func escapeForYAML(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if 0x7f <= r && r <= 0x9f || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return out
}

// pinDocument opens only the two levels that it changes, so all else keeps its spelling.
func pinDocument(text []byte, v version) (_ []byte, err error) {
	var document, metadata map[string]json.RawMessage
	if err := unmarshal(text, &document); err != nil {
		return nil, err
	}
	if given := document["metadata"]; given != nil {
		if err := unmarshal(given, &metadata); err != nil {
			return nil, err
		}
	}
	if document == nil {
		document = map[string]json.RawMessage{}
	}
	if metadata == nil {
		metadata = map[string]json.RawMessage{}
	}
	// A strategic patch may list the keys to keep, and must then list all that it has.
	var retained []string
	retains := json.Unmarshal(metadata["$retainKeys"], &retained) == nil && retained != nil
	for _, field := range v.fields() {
		metadata[field.name], _ = json.Marshal(field.value) // Strings cannot fail.
		retained = append(retained, field.name)
		if retains {
			metadata["$retainKeys"], _ = json.Marshal(retained)
		}
	}
	if document["metadata"], err = encode(metadata); err != nil {
		return nil, err
	}
	return encode(document)
}

// pinOperations puts the pin last, where no operation of the caller's can undo it.
func pinOperations(text []byte, v version) ([]byte, error) {
	var operations []json.RawMessage
	if err := unmarshal(text, &operations); err != nil {
		return nil, err
	}
	for _, field := range v.fields() {
		// Marshaling strings cannot fail.
		operation, _ := json.Marshal(map[string]string{"op": "add", "path": "/metadata/" + field.name, "value": field.value})
		operations = append(operations, operation)
	}
	return encode(operations)
}

// pinProtobuf appends a second metadata message, which a decoder merges into the first. So
// the gateway needs no compiled type, and drops no field that is newer than itself.
func pinProtobuf(body []byte, v version) ([]byte, error) {
	const metadataNumber = 1
	envelope, err := unwrap(body)
	if err != nil {
		return nil, err
	}
	var metadata []byte
	for _, field := range v.fields() {
		metadata = protowire.AppendString(protowire.AppendTag(metadata, field.number, protowire.BytesType), field.value)
	}
	envelope.Raw = protowire.AppendBytes(protowire.AppendTag(envelope.Raw, metadataNumber, protowire.BytesType), metadata)
	wrapped, err := envelope.Marshal()
	return append([]byte(protobufMagic), wrapped...), err
}

// metadataField is a field of ObjectMeta, by its name in JSON and its number in protobuf.
type metadataField struct {
	name   string
	number protowire.Number
	value  string
}

func (v version) fields() []metadataField {
	return slices.DeleteFunc(
		[]metadataField{{"resourceVersion", 6, v.resourceVersion}, {"uid", 5, v.uid}},
		func(f metadataField) bool { return f.value == "" })
}
