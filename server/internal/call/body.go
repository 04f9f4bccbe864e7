package call

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
)

// What a document is counted for, in bytes of memory. Each has room for the garbage that decoding leaves.
// A test holds those of JSON and YAML against the decoders.
const (
	perReadByte    = 2
	perDecodedByte = 4
	perJSONNode    = 200
	perYAMLNode    = 400
	// A message of two bytes can be a struct of a thousand.
	perProtobufNode = 1 << 10
	// perIndicator is for finding out how many nodes a YAML document has.
	perIndicator = 400
	// maxIndicators is what the default budget can parse.
	maxIndicators = 400_000
)

// BodyLimit bounds a document that the gateway looks into.
type BodyLimit struct {
	// What names such a document in a refusal.
	What string
	shape.Size
	// PerNode is memory that is used for each node after decoding.
	PerNode int
}

// JudgedWrite is the limit on a write to a cluster that the gateway must look into. Its bytes are an API server's own limit.
func JudgedWrite() BodyLimit {
	return BodyLimit{What: "a write that the gateway judges", Size: shape.Size{Bytes: 3 << 20, Nodes: 500_000, Depth: 256}}
}

// ClusterReply is the limit on a cluster's answer that the gateway must look into. It is several times the largest object
// that etcd stores, since JSON is the larger form and managed fields repeat each key.
func ClusterReply() BodyLimit {
	return BodyLimit{What: "a cluster's answer that the gateway reads", Size: shape.Size{Bytes: 16 << 20, Nodes: 2_000_000, Depth: 512}}
}

func (l BodyLimit) tooLarge(why error) error {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("this is past the fixed limit on %s: %v", l.What, why))
}

// Read reads a whole body, and counts it until the request's end. length is -1 if it is not known.
func (l BodyLimit) Read(ctx context.Context, from io.Reader, length int64) (body []byte, _ error) {
	if length > int64(l.Bytes) {
		return nil, l.tooLarge(shape.Size{Bytes: l.Bytes + 1}.Check(l.Size))
	}
	for from != nil {
		if len(body) == cap(body) {
			// One byte more shows the end without growing again.
			more := min(max(int(length)+1-len(body), len(body), 512), l.Bytes+1-len(body))
			if err := budget.Take(ctx, more*perReadByte); err != nil {
				return nil, err
			}
			body = slices.Grow(body, more)
		}
		n, err := from.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case len(body) > l.Bytes:
			return nil, l.tooLarge(shape.Size{Bytes: len(body)}.Check(l.Size))
		case err == io.EOF: // A wrapped EOF is a broken body, not a whole one.
			return body, nil
		case err != nil:
			return nil, BadRequest("the body could not be read to its end")
		}
	}
	return nil, nil
}

// Check comes before a document is decoded. It refuses one that is past the limit, and counts what decoding will take.
func (l BodyLimit) Check(ctx context.Context, body []byte, contentType string) (err error) {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	size, perNode := shape.OfJSON(body), perJSONNode
	mediaType = strings.TrimSpace(mediaType)
	switch {
	case strings.HasSuffix(mediaType, "protobuf"):
		size, perNode = shape.OfProtobuf(body), perProtobufNode
	case strings.HasSuffix(mediaType, "cbor"):
		// Only clusters send it, and a node takes at least a few bytes there.
		size = shape.Size{Bytes: len(body), Nodes: len(body) / 8}
	case strings.HasSuffix(mediaType, "yaml"):
		perNode = perYAMLNode
		if !json.Valid(body) {
			size, err = l.measureYAML(ctx, body)
		}
	}
	if err != nil {
		return err
	}
	if why := size.Check(l.Size); why != nil {
		return l.tooLarge(why)
	}
	return budget.Take(ctx, size.Bytes*perDecodedByte+size.Nodes*(perNode+l.PerNode))
}

func (l BodyLimit) measureYAML(ctx context.Context, body []byte) (shape.Size, error) {
	// Text within the document may be full of them, so they are allowed for more than nodes are.
	indicators := shape.Indicators(body)
	if most := min(4*l.Nodes, maxIndicators); indicators > most {
		return shape.Size{}, l.tooLarge(fmt.Errorf("as YAML it has more than %d commas, colons, brackets and dashes; send JSON", most))
	}
	done, err := budget.Turn(ctx)
	if err != nil {
		return shape.Size{}, err
	}
	defer done()
	parsing := indicators*perIndicator + len(body)*perDecodedByte
	if err := budget.Take(ctx, parsing); err != nil {
		return shape.Size{}, err
	}
	defer budget.Give(ctx, parsing)
	size, wellFormed := shape.OfYAML(body, l.Size)
	switch {
	case wellFormed:
	case shape.MayHaveAliases(body) || indicators > l.Depth:
		// Not the library's words, which may quote a secret into the audit log.
		return size, BadRequest("the body is not well-formed YAML")
	default:
		size.Nodes = 3 * indicators // Its decoder will say what is wrong with it.
	}
	return size, nil
}

// ReadRequest is Read and Check for a request's body.
func (l BodyLimit) ReadRequest(r *http.Request) ([]byte, error) {
	return l.readAndCheck(r.Context(), r.Body, r.ContentLength, r.Header)
}

// ReadReply is Read and Check for a response's body.
func (l BodyLimit) ReadReply(ctx context.Context, res *http.Response) ([]byte, error) {
	return l.readAndCheck(ctx, res.Body, res.ContentLength, res.Header)
}

func (l BodyLimit) readAndCheck(ctx context.Context, from io.Reader, length int64, header http.Header) ([]byte, error) {
	body, err := l.Read(ctx, from, length)
	if err == nil {
		err = l.Check(ctx, body, header.Get("Content-Type"))
	}
	return body, err
}

// IsPastLimit reports whether an error is a limit's refusal, or the budget's.
func IsPastLimit(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsTooManyRequests(err)
}

// WeighReply comes before the gateway gathers what it will answer with. YAML takes several times the memory of JSON to write.
func (c *Call) WeighReply() {
	if strings.Contains(strings.ToLower(c.Request.Header.Get("Accept")), "yaml") {
		budget.Weigh(c.Context(), 8)
	}
}
