package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// maxBody is the largest body that is recorded. A larger one still passes, as a stream.
const maxBody = 128 << 10

var (
	errTooLarge   = errors.New("it is too large")
	errUnreadable = errors.New("it is compressed, or cannot be read")
	errNoMemory   = errors.New("its caller had used up their share of the gateway's memory")
)

// body is a copy of the start of a request's or a response's body.
type body struct {
	// The transport may still be reading a request when its response has ended.
	mu   sync.Mutex
	data []byte
	// ctx is the call's, without its end: a call that was ended is recorded too.
	ctx     context.Context
	refused bool
}

func (b *body) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := data[:min(len(data), maxBody+1-len(b.data))]
	b.refused = b.refused || budget.Take(b.ctx, 2*len(kept)) != nil
	if !b.refused {
		b.data = append(b.data, kept...)
	}
	return len(data), nil
}

func (r *Record) captureBodies() {
	c := r.call
	if !c.Info.IsResourceRequest || r.rule.Level.Less(auditinternal.LevelRequest) {
		return
	}
	ctx := context.WithoutCancel(c.Context())
	r.request = &body{ctx: ctx}
	c.Request.Body = struct {
		io.Reader
		io.Closer
	}{io.TeeReader(c.Request.Body, r.request), c.Request.Body}
	if r.rule.Level.GreaterOrEqual(auditinternal.LevelRequestResponse) {
		r.response = &body{ctx: ctx}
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
		if len(b.data) == 0 && !b.refused {
			return nil
		}
		data, err := b.toJSON(header, r.rule.OmitManagedFields)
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

// toJSON counts what decoding takes, and never quotes the body in an error.
func (b *body) toJSON(header http.Header, omitManagedFields bool) ([]byte, error) {
	defer budget.Scope(b.ctx)()
	limit := call.BodyLimit{Size: shape.Size{Bytes: maxBody, Nodes: 30_000, Depth: 256}}
	switch err := limit.Check(b.ctx, b.data, header.Get("Content-Type")); {
	case apierrors.IsRequestEntityTooLargeError(err):
		return nil, errTooLarge
	case apierrors.IsBadRequest(err):
		return nil, errUnreadable
	case err != nil || b.refused:
		return nil, errNoMemory
	}
	return toJSON(b.data, header, omitManagedFields)
}

func toJSON(data []byte, header http.Header, omitManagedFields bool) ([]byte, error) {
	var err error
	switch mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type")); {
	case mediaType == runtime.ContentTypeProtobuf:
		data, err = protobufToJSON(data)
	case strings.HasSuffix(mediaType, "yaml"):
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
		return nil, errUnreadable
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
