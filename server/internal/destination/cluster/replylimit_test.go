package cluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

func TestAJoinedClustersRepliesAreMeasuredBeforeTheyAreDecoded(t *testing.T) {
	const json, protobuf, event = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, `{"type":"ADDED"}` + "\n"
	wide := "[" + strings.Repeat("{},", 300_000) + "{}]"
	for name, c := range map[string]struct{ query, contentType, body, refusal string }{
		"a list":                       {"", json, `{"items":[]}`, ""},
		"a long watch":                 {"watch=true", json, strings.Repeat(event, 1000), ""},
		"a watch in protobuf":          {"watch=true", protobuf, strings.Repeat("\x00\x00\x00\x03\x0a\x01A", 10), ""},
		"a huge list":                  {"", json, strings.Repeat(" ", 9<<20), "larger than"},
		"many nodes":                   {"", json, wide, "refused"},
		"many nodes called YAML":       {"", runtime.ContentTypeYAML, wide, "refused"},
		"an event of many nodes":       {"watch=true", json, event + wide + "\n", "refused"},
		"an event spread over lines":   {"watch=true", json, "[\n{}]\n", "no event"},
		"an endless frame in protobuf": {"watch=true", protobuf, "\xff\xff\xff\xff" + strings.Repeat("a", 9<<20), "larger than"},
	} {
		res, _ := limitReplies(relay.Transport(func(*http.Request) (*http.Response, error) {
			header := http.Header{"Content-Type": {c.contentType}}
			return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(c.body))}, nil
		})).RoundTrip(httptest.NewRequestWithContext(t.Context(), "GET", "/?"+c.query, nil))
		got, err := io.ReadAll(res.Body)
		res.Body.Close()
		if c.refusal == "" && (err != nil || string(got) != c.body) || c.refusal != "" &&
			(err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %d bytes, and %v", name, len(got), err)
		}
	}
}
