package signon

import (
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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

func FuzzStatesAndClaims(f *testing.F) {
	s, _ := newStates(make([]byte, 32))
	other, _ := newStates([]byte(strings.Repeat("k", 32)))
	for _, seed := range []string{
		"", "AAAA", "a.bnVsbA.c", "a.eyJzdWIiOltdfQ.c",
		other.seal(inBrowser, newState(time.Hour)), s.seal(onDevice, newState(time.Hour)),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := s.open(inBrowser, text); !apierrors.IsUnauthorized(err) {
			t.Fatalf("the state gave %v", err)
		}
		if c := claimsOf(text); c.match(map[string]string{"sub": "repo:*"}) != strings.HasPrefix(c.text("sub"), "repo:") {
			t.Fatalf("the claims %s are matched wrongly", c)
		}
	})
}

func TestOnlyTheProvidersWordOnAUserIsARefusal(t *testing.T) {
	var log strings.Builder
	p := &Provider{settings: &config.Provider{}, log: slog.New(slog.NewTextHandler(&log, nil))}
	for _, c := range []struct {
		status  int
		code    string
		refused bool
	}{
		{400, "invalid_grant", true}, {403, "invalid_grant", true}, {400, "invalid_request", true},
		{401, "invalid_client", false}, {400, "", false}, {429, "invalid_grant", false}, {500, "invalid_grant", false},
	} {
		err := p.explain(&oauth2.RetrieveError{
			Response:         &http.Response{StatusCode: c.status},
			ErrorCode:        c.code,
			ErrorDescription: "bad token hunter2",
			Body:             []byte("hunter2"),
		}, "hunter2")
		if apierrors.IsUnauthorized(err) != c.refused || apierrors.IsServiceUnavailable(err) == c.refused ||
			strings.Contains(err.Error()+log.String(), "hunter2") {
			t.Errorf("%d %q gave %v, and logged %s", c.status, c.code, err, &log)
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
