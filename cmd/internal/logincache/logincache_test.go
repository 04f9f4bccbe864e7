package logincache

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestAllWhoWaitShareOneRenewalAndItsFailure(t *testing.T) {
	var asked, status atomic.Int32
	var started sync.WaitGroup
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		// Slow enough for all the others to be waiting.
		started.Wait()
		time.Sleep(500 * time.Millisecond)
		w.Header().Set(routes.OwnAPIHeader, "v1")
		w.WriteHeader(int(status.Load()))
		json.NewEncoder(w).Encode(loginapi.Issued{Token: "renewed", IssuedAt: time.Now(), ExpiresAt: time.Now().Add(time.Hour)})
	}))
	defer gateway.Close()
	file := File(filepath.Join(t.TempDir(), "login.json"))
	place := client.Place{URL: gateway.URL, CA: string(pki.Encode(gateway.Certificate()))}
	if err := file.Save(t.Context(), &Login{Place: place, Token: "expired"}); err != nil {
		t.Fatal(err)
	}
	// The second round shows that those who come after a failure try again.
	for _, answer := range []int32{http.StatusServiceUnavailable, http.StatusOK} {
		const callers = 8
		status.Store(answer)
		started.Add(callers)
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				started.Done()
				l, err := file.Current(t.Context(), gateway.URL)
				if answer == http.StatusOK && (err != nil || l.Token != "renewed") ||
					answer != http.StatusOK && (err == nil || !strings.Contains(err.Error(), "unable to handle")) {
					t.Errorf("after %d, got %+v, %v", answer, l, err)
				}
			})
		}
		running.Wait()
		if asked.Swap(0) != 1 {
			t.Errorf("with %d, the gateway was not asked exactly once", answer)
		}
	}
}

func TestAKubeconfigKeepsItsFileAndACopyGetsItsOwn(t *testing.T) {
	const url = "https://gateway.example"
	dir := t.TempDir()
	config, link, copied := filepath.Join(dir, "config"), filepath.Join(dir, "link"), filepath.Join(dir, "copy")
	kept := File(filepath.Join(dir, "another-cache", "login.json"))
	for _, err := range []error{
		os.WriteFile(config, nil, 0o600), os.WriteFile(copied, nil, 0o600), os.Symlink(config, link),
		kept.Save(t.Context(), &Login{Place: client.Place{URL: url}, Kubeconfig: config}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", dir)
	for path, keeps := range map[string]bool{config: true, link: true, copied: false} {
		if got, err := For(url, path, []File{"absent", kept}); err != nil || (got == kept) != keeps {
			t.Errorf("%s got %s, %v", path, got, err)
		}
	}
}

func TestOnlyALogoutEndsEarlierLogins(t *testing.T) {
	ended := make(chan string, 8)
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		ended <- regexp.MustCompile("earlier|later").FindString(string(body) + r.Header.Get("Authorization"))
		w.Header().Set(routes.OwnAPIHeader, "v1")
		io.WriteString(w, "{}")
	}))
	defer gateway.Close()
	file := File(filepath.Join(t.TempDir(), "login.json"))
	login := func(secret string) *Login {
		return &Login{
			Place:  client.Place{URL: gateway.URL, CA: string(pki.Encode(gateway.Certificate()))},
			Secret: Secret{secret, time.Now().Add(time.Hour)},
		}
	}
	later := login("later")
	err := errors.Join(file.Save(t.Context(), login("earlier")), file.Save(t.Context(), later), later.Revoke(t.Context()))
	ended <- "logout"
	if _, ending := file.End(t.Context(), gateway.URL); err != nil || ending != nil {
		t.Fatal(err, ending)
	}
	close(ended)
	var got []string
	for secret := range ended {
		got = append(got, secret)
	}
	if want := []string{"later", "logout", "earlier", "later"}; !slices.Equal(got, want) {
		t.Errorf("ended %v, want %v", got, want)
	}
}
