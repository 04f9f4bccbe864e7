package signon

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestAStateExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newStates(make([]byte, 32))
		want := newState(browserLife)
		sealed := s.seal(inBrowser, want)
		time.Sleep(browserLife)
		if got, err := s.open(inBrowser, sealed); got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
		time.Sleep(time.Second)
		if _, err := s.open(inBrowser, sealed); !apierrors.IsUnauthorized(err) || !strings.Contains(err.Error(), "expired") {
			t.Fatalf("got %v", err)
		}
	})
}

func FuzzStates(f *testing.F) {
	s, _ := newStates(make([]byte, 32))
	other, _ := newStates([]byte(strings.Repeat("k", 32)))
	for _, seed := range []string{
		"", "AAAA",
		other.seal(inBrowser, newState(time.Hour)), s.seal(onDevice, newState(time.Hour)),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := s.open(inBrowser, text); !apierrors.IsUnauthorized(err) {
			t.Fatalf("the state gave %v", err)
		}
	})
}

func TestOnlyAKnownVerdictEndsLogins(t *testing.T) {
	for _, c := range []struct {
		status                     int
		kind, code, description    string
		atSignOn, atRefresh, doubt bool
	}{
		{400, "", "invalid_grant", "", true, true, false},
		{403, "", "invalid_grant", "", true, true, false},
		{400, "", "interaction_required", "", true, true, false},
		{400, "", "invalid_request", "Refresh token is invalid", true, true, false},
		{400, "dex", "invalid_request", "", true, true, false},
		{400, "", "invalid_request", "", true, false, true},
		{403, "", "access_denied", "", true, false, true},
		{401, "", "access_denied", "Unauthorized", false, false, true},
		{401, "", "invalid_client", "", false, false, true},
		{400, "", "", "", false, false, true},
		{500, "dex", "invalid_request", "", false, false, true},
		{429, "", "invalid_grant", "", false, false, false},
		{503, "", "invalid_grant", "", false, false, false},
	} {
		p := &provider{settings: &config.Provider{Type: c.kind}}
		for refresh, refused := range map[bool]bool{false: c.atSignOn, true: c.atRefresh} {
			f := failureOf(p.explain(&oauth2.RetrieveError{
				Response: &http.Response{StatusCode: c.status}, ErrorCode: c.code, ErrorDescription: c.description + " hunter2",
				Body: []byte("hunter2"),
			}, refresh, "hunter2"), "")
			if apierrors.IsUnauthorized(f) != refused || apierrors.IsServiceUnavailable(f) == refused || f.cure == "" ||
				refresh && f.mayBeVerdict != c.doubt || strings.Contains(f.Error()+f.cause, "hunter2") {
				t.Errorf("%+v, at a refresh %t: got %v (%s)", c, refresh, f, f.cause)
			}
		}
	}
}

func TestScopesFollowDiscovery(t *testing.T) {
	for _, c := range []struct{ issuer, supported, want string }{
		{"", "", "openid email profile offline_access"},
		{"", "openid email profile phone", "openid email profile"},
		{"", "openid offline_access groups", "openid email offline_access groups"},
		{"https://id.example.com/realms/a", "openid email profile groups", "openid email profile"},
	} {
		p := &provider{settings: &config.Provider{Issuer: c.issuer}, mapping: &mapping{reads: []string{"email"}}}
		if got := strings.Join(p.scopes(strings.Fields(c.supported)), " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestUserInfoOnlyAddsAndVouchesForNoOtherEmail(t *testing.T) {
	p := &provider{mapping: &mapping{reads: []string{"email", "email_verified", "groups"}}}
	for _, c := range []struct{ idToken, userInfo, want string }{
		{`{"groups":[]}`, `{"groups":["a"],"aud":"x"}`, `{"groups":[]}`},
		{`{"email":"a"}`, `{"email":"a","email_verified":true}`, `{"email":"a","email_verified":true}`},
		{`{"email":"a"}`, `{"email":"b","email_verified":true}`, `{"email":"a"}`},
		{`{"email_verified":true}`, `{"email":"b","email_verified":false}`, `{"email":"b","email_verified":false}`},
	} {
		said := claims.Parse([]byte(c.idToken))
		p.addUserInfo(said, claims.Parse([]byte(c.userInfo)))
		if got, _ := json.Marshal(said); string(got) != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAProviderThatHasFailedIsNotWaitedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging := &attempt{done: make(chan struct{}), earlier: errors.New("out of reach")}
		if _, err := hanging.wait(t.Context()); !errors.Is(err, hanging.earlier) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestOneAddressCannotUseUpTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(total)
		admitted := func(last byte) (n int) {
			for range 1000 {
				if l.admit(netip.AddrFrom4([4]byte{192, 0, 2, last})) == nil {
					n++
				}
			}
			return n
		}
		sum := admitted(0)
		if sum != 10*perAddress {
			t.Fatalf("one address got %d", sum)
		}
		for last := range byte(20) {
			sum += admitted(last + 1)
		}
		if sum != 10*total {
			t.Fatalf("all got %d", sum)
		}
	})
}
