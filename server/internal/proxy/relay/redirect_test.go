package relay

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

// Wherever a client or a browser takes a relayed Location, it stays with the cluster.
func FuzzConfine(f *testing.F) {
	for _, seed := range []string{
		"/a?b#c", "b/", "//evil", `/\evil`, "/%2e%2e/b", "https://api/gatehouse",
		"/base/../x", "https:x", "/base//evil", "/basement", "/\t/evil",
	} {
		f.Add(seed, true, true)
		f.Add(seed, false, false)
	}
	f.Fuzz(func(t *testing.T, location string, prefixed, based bool) {
		server, prefix := &url.URL{Scheme: "https", Host: "api"}, ""
		if based {
			server.Path = "/base"
		}
		if prefixed {
			prefix = "/clusters/a"
		}
		relayed, ok := confine(location, server.JoinPath("x", "y"), server, prefix)
		if !ok {
			return
		}
		followed, err := (&url.URL{Scheme: "https", Host: "gateway"}).Parse(strings.ReplaceAll(prefix+relayed, `\`, "/"))
		if err != nil {
			return
		}
		clean := path.Clean(followed.Path) + "/"
		elsewhere := strings.HasPrefix(clean, "/gatehouse/") ||
			strings.HasPrefix(clean, "/clusters/") || strings.HasPrefix(clean, "/services/")
		if followed.Host != "gateway" || prefixed && !strings.HasPrefix(clean, prefix+"/") || !prefixed && elsewhere {
			t.Errorf("%q is relayed as %q and leads to %s", location, prefix+relayed, followed)
		}
	})
}
