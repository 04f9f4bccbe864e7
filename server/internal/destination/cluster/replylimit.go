package cluster

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// limitReplies is for the gateway's own requests to a cluster that anyone may have taken over. client-go would read
// a reply of any size, and decode it into a hundred times that. This measures each reply, and each event of a watch, first.
func limitReplies(next http.RoundTripper) http.RoundTripper {
	const maxBytes, maxNodes, maxDepth = 8 << 20, 200_000, 200
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		res, err := next.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		body := &measuredBody{
			Closer: res.Body, parts: bufio.NewScanner(res.Body), limit: shape.Size{Bytes: maxBytes, Nodes: maxNodes, Depth: maxDepth},
		}
		body.parts.Buffer(nil, maxBytes)
		isWatch := res.StatusCode == http.StatusOK && strings.Contains(r.URL.RawQuery, "watch=true")
		switch mediaType, _, _ := mime.ParseMediaType(res.Header.Get("Content-Type")); {
		case mediaType == runtime.ContentTypeProtobuf && isWatch:
			body.measure = func(frame []byte) shape.Size { return shape.OfProtobuf(frame[frameLengthBytes:]) }
			body.parts.Split(splitFrames)
		case mediaType == runtime.ContentTypeProtobuf:
			body.measure = measureProtobuf
			body.parts.Split(splitNothing)
		case isWatch:
			body.measure = shape.OfJSON
			body.parts.Split(splitJSONEvents)
			res.Header.Set("Content-Type", runtime.ContentTypeJSON)
		default:
			body.measure = shape.OfJSON
			body.parts.Split(splitNothing)
			if !strings.HasPrefix(mediaType, "text/") {
				res.Header.Set("Content-Type", runtime.ContentTypeJSON) // So that nothing else decodes it, such as YAML.
			}
		}
		res.Body = body
		return res, nil
	})
}

// measureProtobuf lets a list of one object have as many nodes as etcd can store, since a tenant can make such an object.
// Within one, no node decodes to more than a third of what a further item would.
func measureProtobuf(body []byte) shape.Size {
	const raw, items = 2, 2 // The numbers of those fields, in the envelope and in a list.
	size := shape.OfProtobuf(body)
	if lists := shape.Fields(body, raw); len(lists) == 1 && len(shape.Fields(lists[0], items)) == 1 {
		size.Nodes /= 4
	}
	return size
}

// measuredBody passes on each part of a body once it has been found to be within a limit.
type measuredBody struct {
	io.Closer
	parts   *bufio.Scanner
	measure func([]byte) shape.Size
	limit   shape.Size
	unread  []byte
}

func (b *measuredBody) Read(data []byte) (int, error) {
	for len(b.unread) == 0 {
		if !b.parts.Scan() {
			return 0, b.whyEnded()
		}
		if err := b.measure(b.parts.Bytes()).Check(b.limit); err != nil {
			return 0, fmt.Errorf("%w: %w", component.ErrReplyTooLarge, err)
		}
		b.unread = b.parts.Bytes()
	}
	n := copy(data, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *measuredBody) whyEnded() error {
	switch err := b.parts.Err(); {
	case err == nil:
		return io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%w: it is larger than %s", component.ErrReplyTooLarge, shape.Bytes(b.limit.Bytes))
	default:
		return err
	}
}

func splitNothing(data []byte, atEnd bool) (advance int, part []byte, _ error) {
	if !atEnd || len(data) == 0 {
		return 0, nil, nil
	}
	return len(data), data, nil
}

// frameLengthBytes come before each event of a watch in protobuf.
const frameLengthBytes = 4

func splitFrames(data []byte, _ bool) (advance int, frame []byte, _ error) {
	if len(data) < frameLengthBytes {
		return 0, nil, nil
	}
	end := frameLengthBytes + int(binary.BigEndian.Uint32(data))
	if len(data) < end {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

// splitJSONEvents takes only whole values on one line each, as an API server sends them.
func splitJSONEvents(data []byte, _ bool) (advance int, line []byte, _ error) {
	end := bytes.IndexByte(data, '\n') + 1
	switch {
	case end == 0:
		return 0, nil, nil
	case !json.Valid(data[:end]):
		return 0, nil, errors.New("the cluster's watch has a line that is no event")
	}
	return end, data[:end], nil
}
