package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// callbackPath is where the identity provider sends the browser back to.
const callbackPath = "/callback"

//go:embed web
var web embed.FS

type asset struct {
	data             []byte
	contentType, tag string
}

// readAssets returns the files by their URLs' paths.
func readAssets() (map[string]asset, error) {
	// Not the system's table, which on Windows may call a script plain text.
	types := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	assets := map[string]asset{}
	err := fs.WalkDir(web, "web", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := web.ReadFile(name)
		assets[strings.TrimPrefix(name, "web")] = asset{
			data, types[path.Ext(name)] + "; charset=utf-8", fmt.Sprintf(`"%.12x"`, sha256.Sum256(data)),
		}
		return err
	})
	assets["/"], assets[callbackPath] = assets["/index.html"], assets["/index.html"]
	return assets, err
}

func (c *Console) serveAsset(w http.ResponseWriter, r *http.Request) error {
	file, found := c.assets[r.URL.Path]
	if !found {
		return call.NotFound("the console has nothing at this path; its pages begin at %s", c.options.URL)
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "the console's files can only be read")
	}
	// A callback's URL holds a code, which has no place in a cache.
	if r.URL.Path != callbackPath {
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("Etag", file.tag)
	}
	w.Header().Set("Content-Type", file.contentType)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(file.data))
	return nil
}
