package reply

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// encoding is what a client gets. Its zero value is JSON.
type encoding struct{ mediaType string }

// askForJSON turns each form that a request accepts, such as a table, into the same in JSON. It returns the client's
// first choice, save that JSON goes before protobuf: client-go takes both, and only JSON can be streamed.
func askForJSON(header http.Header, isWatch bool) (encoding, error) {
	var asked, accepted []string
	for clause := range strings.SplitSeq(cmp.Or(strings.Join(header["Accept"], ","), "*/*"), ",") {
		mediaType, parameters, _ := strings.Cut(clause, ";")
		switch mediaType = strings.TrimSpace(mediaType); {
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
		return encoding{}, call.Refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
			"the gateway must redact this reply, and can do that only in JSON, in protobuf, and save for a watch in YAML")
	}
	header.Set("Accept", strings.Join(asked, ","))
	header.Del("Accept-Encoding")
	header.Del("Sec-WebSocket-Extensions")
	if accepted[0] == runtime.ContentTypeProtobuf && slices.Contains(accepted, "") {
		return encoding{}, nil
	}
	return encoding{accepted[0]}, nil
}

func (e encoding) watchType() string {
	if e.mediaType == runtime.ContentTypeProtobuf {
		return e.mediaType + ";stream=watch"
	}
	return runtime.ContentTypeJSON
}

// fromJSON encodes an object or a list.
func (e encoding) fromJSON(text []byte) ([]byte, error) {
	switch e.mediaType {
	case "":
		return text, nil
	case runtime.ContentTypeYAML:
		return yaml.JSONToYAML(text)
	}
	object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), text)
	if runtime.IsNotRegisteredError(err) {
		object, err = runtime.Decode(metainternal.Codecs.UniversalDeserializer(), text)
	}
	if err != nil {
		return nil, errors.New("it has no form in protobuf")
	}
	return runtime.Encode(protobuf.NewSerializer(nil, nil), object)
}

// event encodes one event of a watch, whose object is in JSON. Outside a websocket it must be framed.
func (e encoding) event(event *metav1.WatchEvent, framed bool) (encoded []byte, err error) {
	if e.mediaType == "" {
		encoded, err = json.Marshal(event)
		return append(encoded, '\n'), err
	}
	if event.Object.Raw, err = e.fromJSON(event.Object.Raw); err != nil {
		return nil, err
	}
	if encoded, err = event.Marshal(); framed {
		encoded = append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...) //nolint:gosec // Its JSON was bounded.
	}
	return encoded, err
}
