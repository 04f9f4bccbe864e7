package reply

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// perDecodedNode is the memory that a node takes on its way from JSON to another encoding.
const perDecodedNode = 600

// Encoding is what a client gets. Its zero value is JSON.
type Encoding struct{ mediaType string }

// AskForJSON turns each form that a request accepts, such as a table, into the same in JSON. It returns the client's
// first choice, save that JSON goes before protobuf: client-go takes both, and only JSON can be streamed.
func AskForJSON(header http.Header, isWatch bool) (Encoding, error) {
	var asked, accepted []string
	for clause := range strings.SplitSeq(cmp.Or(strings.Join(header["Accept"], ","), "*/*"), ",") {
		mediaType, parameters, _ := strings.Cut(clause, ";")
		mediaType = strings.TrimSpace(mediaType)
		switch {
		case mediaType == "*/*", mediaType == "application/*", mediaType == runtime.ContentTypeJSON:
			accepted = append(accepted, "")
		case mediaType == runtime.ContentTypeYAML && !isWatch,
			mediaType == runtime.ContentTypeProtobuf && !strings.Contains(parameters, "as=Table"):
			accepted = append(accepted, mediaType)
		default:
			continue
		}
		asked = append(asked, strings.TrimSuffix(runtime.ContentTypeJSON+";"+parameters, ";"))
	}
	if len(accepted) == 0 {
		return Encoding{}, call.Refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
			"the gateway must rewrite this reply, and can do that only in JSON, in protobuf, and in YAML except for a watch")
	}
	header.Set("Accept", strings.Join(asked, ","))
	header.Del("Accept-Encoding")
	header.Del("Sec-WebSocket-Extensions")
	if accepted[0] == runtime.ContentTypeProtobuf && slices.Contains(accepted, "") {
		return Encoding{}, nil
	}
	return Encoding{accepted[0]}, nil
}

// ContentType is that of an object or a list.
func (e Encoding) ContentType() string { return cmp.Or(e.mediaType, runtime.ContentTypeJSON) }

// WatchType is the content type of a watch.
func (e Encoding) WatchType() string {
	if e.mediaType == runtime.ContentTypeProtobuf {
		return e.mediaType + ";stream=watch"
	}
	return runtime.ContentTypeJSON
}

// FromJSON encodes an object or a list.
func (e Encoding) FromJSON(ctx context.Context, text []byte) ([]byte, error) {
	if e.mediaType == "" {
		return text, nil
	}
	size := shape.OfJSON(text)
	memory := size.Bytes*perByte + size.Nodes*perDecodedNode
	if err := budget.Take(ctx, memory); err != nil {
		return nil, err
	}
	defer budget.Give(ctx, memory)
	if e.mediaType == runtime.ContentTypeYAML {
		return yaml.JSONToYAML(text)
	}
	object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), text)
	if runtime.IsNotRegisteredError(err) {
		object, err = runtime.Decode(metainternal.Codecs.UniversalDeserializer(), text)
	}
	if err != nil {
		return nil, call.Refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "this resource has no form in protobuf")
	}
	return runtime.Encode(protobuf.NewSerializer(nil, nil), object)
}

// Event encodes one event of a watch, whose object is in JSON. Outside a websocket it must be framed.
func (e Encoding) Event(ctx context.Context, event *metav1.WatchEvent, framed bool) (encoded []byte, err error) {
	if e.mediaType == "" {
		encoded, err = json.Marshal(event)
		return append(encoded, '\n'), err
	}
	if event.Object.Raw, err = e.FromJSON(ctx, event.Object.Raw); err != nil {
		return nil, err
	}
	encoded, err = event.Marshal()
	if framed {
		encoded = append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...) //nolint:gosec // Its JSON was bounded.
	}
	return encoded, err
}
