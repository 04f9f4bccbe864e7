// Package reply is the one reader of replies that a caller may see only in part.
//
// It trusts the verdict, and no byte of a reply: what goes on is built anew from the few fields
// that are known to be safe, in an encoding that the client accepts. A reply that it cannot parse
// is refused. A request whose caller may see the whole is sent and answered untouched.
package reply

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"

	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// Filter returns a sender whose replies hold only what each verdict lets its caller see.
func Filter(next relay.Sender) relay.Sender {
	// Without any type of its own, so that all kinds are read alike.
	formats := serializer.NewCodecFactory(runtime.NewScheme(), serializer.WithSerializer(cbor.NewSerializerInfo)).SupportedMediaTypes()
	return func(v *access.Verdict, out *http.Request) (*http.Response, error) {
		if v.Must.Redact != nil {
			announceRedaction(out.Context(), v)
		}
		if v.View == access.Redacted {
			return redact(next, v, out)
		}
		if v.Must.KeepPlaceholderOut {
			if err := keepPlaceholderOut(out); err != nil {
				return nil, err
			}
		}
		if v.Must.Read != nil {
			announce(out.Context(), v)
		}
		if !v.WithholdsContent() {
			return next(v, out)
		}
		if err := checkPatch(v, out); err != nil {
			return nil, err
		}
		out.Header.Del("Accept-Encoding")
		// The proxy would pass on a "100 Continue", and forget the gateway's warnings with it.
		out.Header.Del("Expect")
		res, err := next(v, out)
		if err != nil {
			return nil, err
		}
		return withhold(v, &reader{ctx: out.Context(), res: res, formats: formats})
	}
}

// reader decodes one reply, and makes its replacement.
type reader struct {
	ctx     context.Context
	res     *http.Response
	formats []runtime.SerializerInfo
	// format and body are set by open.
	format runtime.SerializerInfo
	body   []byte
}

// open reads the reply, and returns its kind and its metadata.
func (r *reader) open() (*metav1.PartialObjectMetadata, error) {
	mediaType, _, _ := mime.ParseMediaType(r.res.Header.Get("Content-Type"))
	r.format, _ = runtime.SerializerInfoForMediaType(r.formats, mediaType)
	if r.format.Serializer == nil || mediaType == "" {
		return nil, errors.New("it is not in JSON, YAML, CBOR or protobuf")
	}
	var err error
	if r.body, err = call.ClusterReply().ReadReply(r.ctx, r.res); err != nil {
		return nil, err
	}
	sent := &metav1.PartialObjectMetadata{}
	return sent, r.decode(sent)
}

func (r *reader) decode(into runtime.Object) error {
	target, generic := into, &unstructured.Unstructured{}
	if r.format.MediaType == runtime.ContentTypeCBOR {
		target = generic // That serializer takes no other type that its scheme lacks.
	}
	_, kind, err := r.format.Serializer.Decode(r.body, nil, target)
	if err == nil && generic.Object != nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(generic.Object, into)
	}
	if err != nil || kind.Kind == "" {
		// Not the decoder's words, which may quote the reply.
		return errors.New("it is no Kubernetes object")
	}
	into.GetObjectKind().SetGroupVersionKind(*kind) // Protobuf has it only in the envelope.
	return nil
}

// replace returns a reply with another body, in the format of the first if that is known, and otherwise in JSON.
func (r *reader) replace(object runtime.Object) (*http.Response, error) {
	if r.format.Serializer == nil {
		r.format, _ = runtime.SerializerInfoForMediaType(r.formats, runtime.ContentTypeJSON)
	}
	body, err := runtime.Encode(r.format.Serializer, object)
	if err != nil {
		return nil, err
	}
	header := keptHeaders(r.res.Header)
	header["Content-Type"], header["Content-Length"] = []string{r.format.MediaType}, []string{strconv.Itoa(len(body))}
	return &http.Response{
		StatusCode: r.res.StatusCode, Request: r.res.Request,
		Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}, nil
}

// keptHeaders returns those that tell nothing of a reply's content, and some more.
func keptHeaders(sent http.Header, more ...string) http.Header {
	kept := http.Header{}
	for _, name := range append(more, "Audit-Id", "Cache-Control", "Date", "Retry-After") {
		if values := sent[name]; values != nil {
			kept[name] = values
		}
	}
	return kept
}

// unreadable is the refusal of a reply that cannot be filtered.
func unreadable(v *access.Verdict, res *http.Response, why error) error {
	return call.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError,
		"%s answered the write with code %d, so it may have been carried out. The gateway must keep the object's content out of "+
			"that answer and cannot read it: %v", v.Request.Target, res.StatusCode, why)
}
