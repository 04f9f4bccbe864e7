package sanitize

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"reflect"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Whatever passes means the same to an upstream that reads it again, even to one that
// cleans the path or splits it before decoding.
func FuzzTarget(f *testing.F) {
	for _, seed := range []string{
		"/p/api/v1/pods?watch=1", "/p", "/p/api/v1/namespaces/a/pods/b/proxy/x%2Fy/", "/p/api/v1/namespaces/a%2Fb/pods", "/p/a/%2e%2e/b",
		"/p/api/v1/nodes/n/proxy/%2F%2F", "/p/api/v1/nodes/n%2Fproxy/{", "/%70/api", "/p/api/v1/nodes/%6e/proxy%2F", "https://h/p/api?a;b",
	} {
		f.Add(seed)
	}
	parser := NewParser()
	f.Fuzz(func(t *testing.T, target string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n")))
		if err != nil {
			return
		}
		c := call.New(httptest.NewRecorder(), r)
		defer c.Finish()
		c.Route.Prefix = "/p"
		if (Stage{}).Run(c) != nil || parser.Run(c) != nil {
			return
		}
		forwarded, err := url.ParseRequestURI(c.Request.URL.RequestURI())
		if err != nil {
			t.Fatal(err)
		}
		again, err := parser.Parse(&http.Request{Method: r.Method, URL: forwarded})
		if err != nil || !reflect.DeepEqual(again, c.Info) {
			t.Fatalf("authorized %+v, forwarded %+v (%v)", c.Info, again, err)
		}
		for _, other := range []string{path.Clean(forwarded.Path), forwarded.EscapedPath()} {
			read, err := parser.Parse(&http.Request{Method: r.Method, URL: &url.URL{Path: other, RawQuery: forwarded.RawQuery}})
			if err != nil {
				continue
			}
			name, _ := url.PathUnescape(read.Name)
			plain := !strings.Contains(strings.NewReplacer("%2F", "", "%2f", "").Replace(other), "%")
			if plain && (read.Namespace != again.Namespace || read.Resource != again.Resource || read.Subresource != again.Subresource ||
				name != again.Name && read.Name != again.Name) {
				t.Fatalf("authorized %+v, but %q reads as %+v", c.Info, other, read)
			}
		}
	})
}
