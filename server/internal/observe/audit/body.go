package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/yamlsize"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// maxBody is the largest body that is recorded. A larger one still passes, as a stream.
const maxBody = 128 << 10

var errTooLarge = errors.New("it is too large")

// body is a copy of the start of a request's or a response's body.
type body struct {
	// The transport may still be reading a request when its response has ended.
	mu   sync.Mutex
	data []byte
}

func (b *body) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, data[:min(len(data), maxBody+1-len(b.data))]...)
	return len(data), nil
}

func (r *Record) captureBodies() {
	c := r.call
	if !c.Info.IsResourceRequest || r.rule.Level.Less(auditinternal.LevelRequest) {
		return
	}
	r.request = &body{}
	c.Request.Body = struct {
		io.Reader
		io.Closer
	}{io.TeeReader(c.Request.Body, r.request), c.Request.Body}
	if r.rule.Level.GreaterOrEqual(auditinternal.LevelRequestResponse) {
		r.response = &body{}
		c.CopyResponse(r.response)
	}
}

func (r *Record) addBodies(e *auditv1.Event) {
	record := func(which string, b *body, header http.Header) *runtime.Unknown {
		if b == nil {
			return nil
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.data) == 0 {
			return nil
		}
		data, err := toJSON(b.data, header, r.rule.OmitManagedFields)
		if err != nil {
			e.Annotations["gatehouse.auth/"+which+"-omitted"] = err.Error()
			return nil
		}
		return &runtime.Unknown{Raw: data, ContentType: runtime.ContentTypeJSON}
	}
	e.RequestObject = record("request", r.request, r.call.Request.Header)
	e.ResponseObject = record("response", r.response, r.call.Writer().Header())
	// A create has its name in the body alone.
	if e.ObjectRef != nil && e.ObjectRef.Name == "" && e.Verb == "create" {
		for _, object := range []*runtime.Unknown{e.RequestObject, e.ResponseObject} {
			var named struct{ Metadata struct{ Name string } }
			if object != nil && json.Unmarshal(object.Raw, &named) == nil && named.Metadata.Name != "" {
				e.ObjectRef.Name = identity.Excerpt(named.Metadata.Name, maxName)
			}
		}
	}
}

// toJSON never quotes the body in an error.
func toJSON(data []byte, header http.Header, omitManagedFields bool) ([]byte, error) {
	if len(data) > maxBody {
		return nil, errTooLarge
	}
	var err error
	switch mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type")); {
	case mediaType == runtime.ContentTypeProtobuf:
		data, err = protobufToJSON(data)
	case strings.HasSuffix(mediaType, "yaml"):
		if !yamlsize.Within(data, maxBody) {
			return nil, errTooLarge
		}
		data, err = yaml.YAMLToJSON(data)
	}
	if len(data) > 2*maxBody {
		return nil, errTooLarge
	}
	// Decoded and encoded again, so that escapes cannot hide a token from redaction.
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err != nil || !json.Valid(data) || decoder.Decode(&value) != nil {
		return nil, errors.New("it is compressed, or cannot be read")
	}
	if omitManagedFields {
		dropManagedFields(value)
	}
	return json.Marshal(value)
}

func protobufToJSON(data []byte) ([]byte, error) {
	object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
	if err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	return json.Marshal(object)
}

func dropManagedFields(value any) {
	object, _ := value.(map[string]any)
	metadata, _ := object["metadata"].(map[string]any)
	delete(metadata, "managedFields")
	items, _ := object["items"].([]any)
	for _, item := range items {
		dropManagedFields(item)
	}
}
