package cluster

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

// The API server lower-cases a header's name and then unescapes it.
func FuzzEscapeKey(f *testing.F) {
	for _, seed := range []string{"example.com/Team", "%2F", "a b:\r\n", "é\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		name := "X-" + escapeKey(key)
		read, err := url.PathUnescape(strings.ToLower(http.CanonicalHeaderKey(name))[2:])
		if err != nil || read != key || !httpguts.ValidHeaderFieldName(name) {
			t.Errorf("%q goes as %q and is read as %q (%v)", key, name, read, err)
		}
	})
}
