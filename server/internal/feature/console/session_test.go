package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// signedIn returns a site in front of a chain, its one session, and a request of that session's browser.
func signedIn(t *testing.T, chain http.HandlerFunc) (site, *record, *http.Request) {
	t.Helper()
	c, err := New(Options{Vault: lateVault{}, Gateway: "https://gateway.example.com", Provider: func() bool { return false }})
	if err != nil {
		t.Fatal(err)
	}
	value := &record{}
	value.setExpiry(time.Hour)
	if err := c.records.put(t.Context(), session, "secret", value); err != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/session", nil)
	r.Header.Set("Cookie", call.ConsoleCookie+"=secret")
	r.Header.Set(keyHeader, c.records.sign(session, "secret"))
	return site{c, chain}, value, r
}

func TestARateLimitOrAnOutageDoesNotEndASession(t *testing.T) {
	for code, temporary := range map[int]bool{401: false, 403: false, 429: true, 500: true, 503: true} {
		s, _, r := signedIn(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			fmt.Fprintf(w, `{"code":%d,"message":"refused"}`, code)
		})
		w := httptest.NewRecorder()
		var info sessionInfo
		if err := s.describeSession(w, r); err != nil || json.Unmarshal(w.Body.Bytes(), &info) != nil || info.Ended != "refused" ||
			info.Temporary != temporary {
			t.Errorf("%d: got %s, %v", code, w.Body, err)
		}
	}
}

func TestAReadFromAnotherAddressIsNoRefresh(t *testing.T) {
	var s site
	var refreshes []bool
	s, value, r := signedIn(t, func(w http.ResponseWriter, r *http.Request) {
		c := call.New(w, r)
		defer c.Finish()
		c.Access.Context.Client = netip.MustParseAddrPort(r.RemoteAddr).Addr()
		refreshes = append(refreshes, s.NoteRefresh(c))
	})
	for _, r.RemoteAddr = range []string{"192.0.2.1:1", "192.0.2.1:2", "192.0.2.2:1"} {
		if _, err := s.fetch(r, chainRequest{method: http.MethodGet, path: own + "users", as: value}); err != nil {
			t.Fatal(err)
		}
	}
	if got := fmt.Sprint(refreshes); got != "[false true false]" {
		t.Errorf("got %s", got)
	}
}
