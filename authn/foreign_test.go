package authn

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// reviewer is a cluster that accepts the tokens that begin with "good".
func reviewer() (source *foreign, reviews *int) {
	reviews = new(0)
	return NewCluster("c", nil, func(_ context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
		*reviews++
		return authenticationv1.TokenReviewStatus{
			Authenticated: strings.HasPrefix(token, "good"),
			User:          authenticationv1.UserInfo{Username: token},
		}, nil
	}).tokens, reviews
}

// use is what foreignToken does with one source.
func (f *foreign) use(ctx context.Context, token string, expires time.Time, client netip.Addr) (*identity.Caller, error) {
	key := sha256.Sum256([]byte(token))
	if caller := f.verdicts.Fresh(key); caller != nil {
		return caller, nil
	}
	return f.check(ctx, token, key, expires, client)
}

func TestAReviewIsKeptForTenSecondsAndNeverPastItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, reviews := reviewer()
		expires := time.Now().Add(13 * time.Second)
		for i, step := range []struct {
			after time.Duration
			want  int
		}{{0, 1}, {10*time.Second - 1, 1}, {1, 2}, {3*time.Second - 1, 2}, {1, 3}} {
			time.Sleep(step.after)
			if _, err := source.use(t.Context(), "good", expires, netip.Addr{}); err != nil || *reviews != step.want {
				t.Fatalf("step %d: %d reviews (%v), want %d", i, *reviews, err, step.want)
			}
		}
	})
}

func TestOnlyRefusedTokensUseUpTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, reviews := reviewer()
		try := func(token, client string) error {
			_, err := source.use(t.Context(), token, time.Time{}, netip.MustParseAddr(client))
			return err
		}
		flood := func(count int, prefix string, client func(int) string) int {
			before := *reviews
			for i := range count {
				try(fmt.Sprint(prefix, i), client(i))
			}
			return *reviews - before
		}
		oneNetwork := func(i int) string { return fmt.Sprintf("2001:db8::%x", i) }
		if got := flood(2000, "good", oneNetwork); got != 2000 {
			t.Errorf("%d of 2000 good tokens were reviewed", got)
		}
		time.Sleep(time.Minute) // Their verdicts are now stale.
		if got := flood(2000, "bad", oneNetwork); got != 200 || try("good, new", "192.0.2.1") != nil {
			t.Errorf("one network caused %d reviews, or kept another out", got)
		}
		if got := flood(2000, "bad", func(i int) string { return fmt.Sprintf("10.0.%d.%d", i/256, i%256) }); got != 800 {
			t.Errorf("many addresses caused %d further reviews, want 800", got)
		}
		if err := try("good, newer", "192.0.2.1"); !apierrors.IsTooManyRequests(err) {
			t.Errorf("an unknown token got %v", err)
		}
		if err := try("good7", oneNetwork(0)); err != nil {
			t.Errorf("a token that was good before got %v", err)
		}
		time.Sleep(time.Second)
		if got := flood(2000, "bad", oneNetwork); got != 50 {
			t.Errorf("a second later one network caused %d reviews, want 50", got)
		}
	})
}

// No other claim, however odd, hides the issuer.
func FuzzPeek(f *testing.F) {
	for _, seed := range []string{"1900000000", `"soon"`, "-1", "1e400", "1.5", "{}", "null"} {
		f.Add("https://issuer", seed)
	}
	f.Fuzz(func(t *testing.T, issuer, exp string) {
		unverifiedClaims(issuer + "." + exp + ".")
		payload, err := json.Marshal(map[string]any{"exp": json.RawMessage(exp), "iss": issuer})
		if err != nil || !json.Valid(payload) {
			return
		}
		got := unverifiedClaims("h." + base64.RawURLEncoding.EncodeToString(payload) + ".s")
		if got.issuer != string([]rune(issuer)) || exp == "1900000000" && got.expires.Unix() != 1900000000 || got.expires.Year() > 9999 {
			t.Errorf("%s reads as %+v", payload, got)
		}
	})
}
