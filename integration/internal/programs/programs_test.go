package programs

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func script(version string) string { return "#!/bin/sh\necho 'Client Version: v" + version + "'\n" }

// The release site is played by a local server, and PATH holds no micromamba.
func TestAProgramComesFromPathOrAVerifiedRelease(t *testing.T) {
	released := script(kubernetesVersion)
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(released)))
	for name, c := range map[string]struct{ onPath, sum, want, wantErr string }{
		"PATH first":              {onPath: "1.35.0", want: script("1.35.0")},
		"not an old one on PATH":  {onPath: "1.20.0", sum: sum, want: released},
		"the release":             {sum: sum + "\n", want: released},
		"never a corrupt release": {sum: strings.Repeat("0", 64), wantErr: "checksum"},
		"never an unchecked one":  {wantErr: "cannot get kubectl"},
	} {
		t.Run(name, func(t *testing.T) {
			mux, path := http.NewServeMux(), fmt.Sprintf("/v%s/bin/%s/%s/kubectl", kubernetesVersion, runtime.GOOS, runtime.GOARCH)
			mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, released) })
			if c.sum != "" {
				mux.HandleFunc(path+".sha256", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, c.sum) })
			}
			site := httptest.NewServer(mux)
			defer site.Close()
			bin := t.TempDir()
			t.Setenv("PATH", bin)
			if c.onPath != "" {
				os.WriteFile(filepath.Join(bin, "kubectl"), []byte(script(c.onPath)), 0o700)
			}

			finder := &Finder{Cache: t.TempDir(), Releases: site.URL, Progress: io.Discard}
			found, err := finder.Find(t.Context(), "kubectl")
			if c.wantErr != "" {
				if _, statErr := os.Stat(finder.binPath("kubectl")); err == nil ||
					!strings.Contains(err.Error(), c.wantErr) || statErr == nil {
					t.Fatalf("got %q and %v, want only the error %q", found, err, c.wantErr)
				}
				return
			}
			if got, _ := os.ReadFile(found); err != nil || string(got) != c.want {
				t.Fatalf("got %q (%v), want %q", got, err, c.want)
			}
		})
	}
}
