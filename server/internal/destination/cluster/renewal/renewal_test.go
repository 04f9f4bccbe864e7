package renewal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

func tokenFor(subject string, life time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, subject, time.Now().Unix(), time.Now().Add(life).Unix())
	return encode([]byte(`{"alg":"ES256"}`)) + "." + encode(claims) + "." + encode([]byte("unchecked"))
}

const subject = "system:serviceaccount:n:a"

// world is a cluster that issues for a day at most, and a store. Weeks cannot be waited for on a real one.
type world struct {
	coreclient.ServiceAccountInterface
	clusterDown, storeDown bool
	issued                 int
	kept                   map[string][]byte
}

func (w *world) ServiceAccounts(string) coreclient.ServiceAccountInterface { return w }

func (w *world) CreateToken(
	_ context.Context, _ string, r *authenticationv1.TokenRequest, _ metav1.CreateOptions,
) (*authenticationv1.TokenRequest, error) {
	if w.clusterDown {
		return nil, errors.New("down")
	}
	w.issued++
	r.Status.Token = tokenFor(subject, min(24*time.Hour, time.Duration(*r.Spec.ExpirationSeconds)*time.Second))
	return r, nil
}

func (w *world) Keep(_ context.Context, name string, secret []byte, _ time.Duration) error {
	if w.storeDown {
		return errors.New("down")
	}
	w.kept[name] = secret
	return nil
}

func (w *world) Recall(_ context.Context, name string) ([]byte, error) {
	if w.storeDown {
		return nil, errors.New("down")
	}
	return w.kept[name], nil
}

func (w *world) pass(t *testing.T, span time.Duration, tokens ...*Token) {
	t.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Minute) {
		for _, token := range tokens {
			token.Maintain(t.Context(), w, w)
			if time.Now().After(token.Expires()) {
				t.Fatalf("a token expired at %s", token.Expires())
			}
		}
	}
}

func TestATokenLivesThroughOutagesAndIsSharedByReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, first := &world{kept: map[string][]byte{}}, tokenFor(subject, 24*time.Hour)
		one, two := New(first), New(first)
		w.pass(t, 10*24*time.Hour, one, two)
		if w.issued < 49 || w.issued > 51 {
			t.Errorf("two replicas asked for %d tokens in ten days, want five a day", w.issued)
		}
		w.clusterDown = true
		w.pass(t, 19*time.Hour, one, two)
		w.clusterDown, w.storeDown, w.issued = false, true, 0
		w.pass(t, 3*24*time.Hour, one)
		if w.issued > 8 {
			t.Errorf("it asked for %d tokens while the store was down", w.issued)
		}
		w.storeDown = false
		w.pass(t, 2*time.Minute, one)
		restarted, stranger := New(first), New(tokenFor(subject, time.Second))
		if err := errors.Join(restarted.Recall(t.Context(), w), stranger.Recall(t.Context(), w)); err != nil ||
			!restarted.Expires().Equal(one.Expires()) || stranger.Expires().Equal(one.Expires()) {
			t.Errorf("the ends are %s, %s after a restart and %s from another kubeconfig (%v)",
				one.Expires(), restarted.Expires(), stranger.Expires(), err)
		}
	})
}

func TestOnlyAServiceAccountsTokenIsRenewed(t *testing.T) {
	for _, other := range []string{"", "opaque", "a.b.c", tokenFor("alice", time.Hour)} {
		if New(other) != nil {
			t.Errorf("%q was taken for one", other)
		}
	}
}
