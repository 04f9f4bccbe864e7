// Package renewal keeps a service account's token fresh, by having it ask for the next.
//
// It trusts the token that it starts from, and the vault. A renewed token is kept there
// under a hash of that first one, so it is found after a restart and by every replica with
// the same kubeconfig, and is never used in place of another account's or cluster's.
package renewal

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gatehouse/gatehouse/internal/policy/component"
)

const (
	// MinLife is the least that an API server issues a token for.
	MinLife = 10 * time.Minute
	// renewals is how often a token is renewed within its life, so an outage may last
	// four fifths of that.
	renewals = 5
	timeout  = 10 * time.Second
)

// Vault is where renewed tokens are kept.
type Vault interface {
	Keep(ctx context.Context, name string, secret []byte, life time.Duration) error
	// Recall returns nil for a name that it does not have.
	Recall(ctx context.Context, name string) ([]byte, error)
}

// Rule is what an account needs in its own namespace to renew itself.
func Rule(account string) rbacv1.PolicyRule {
	return component.Rule("create", "", "serviceaccounts/token", account)
}

// Token is one account's token. Recall and Maintain must be called by one goroutine.
type Token struct {
	Namespace, Account string
	// Life is how long the first token was issued for.
	Life time.Duration

	name    string
	current atomic.Pointer[issued]

	// due is zero at first: renewing at once shows a missing right while there is time.
	due     time.Time
	pause   time.Duration
	unsaved bool
}

type issued struct {
	secret, subject string
	from, until     time.Time
	header          []string
}

// read verifies nothing: the claims only tell when to renew.
func read(secret string) *issued {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(secret, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || claims.IssuedAt == nil || claims.Expiry == nil {
		return nil
	}
	return &issued{secret, claims.Subject, claims.IssuedAt.Time(), claims.Expiry.Time(), []string{"Bearer " + secret}}
}

// New returns nil unless first is a service account's token that expires.
func New(first string) *Token {
	claims := read(first)
	if claims == nil {
		return nil
	}
	t := &Token{Life: claims.until.Sub(claims.from), name: fmt.Sprintf("component-tokens/%x", sha256.Sum256([]byte(first)))}
	var err error
	if t.Namespace, t.Account, err = serviceaccount.SplitUsername(claims.subject); err != nil {
		return nil
	}
	t.current.Store(claims)
	return t
}

// SameOrigin reports whether two tokens began as the same one.
func (t *Token) SameOrigin(other *Token) bool {
	return t != nil && other != nil && t.name == other.name
}

// LongestOutage is how long the token may go without a renewal, whenever that begins.
func (t *Token) LongestOutage() time.Duration { return t.Life - t.Life/renewals }

// Expires is when the current token ends.
func (t *Token) Expires() time.Time { return t.current.Load().until }

// Header returns the current token as the value of an Authorization header. It must not be changed.
func (t *Token) Header() []string { return t.current.Load().header }

// Wrap returns a transport that presents the current token, unless a request has one already.
func (t *Token) Wrap(next http.RoundTripper) http.RoundTripper { return bearer{t, next} }

type bearer struct {
	token *Token
	next  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if len(r.Header["Authorization"]) > 0 {
		return b.next.RoundTrip(r)
	}
	with := *r
	// The values are shared, since nothing changes one in place.
	with.Header = make(http.Header, len(r.Header)+1)
	maps.Copy(with.Header, r.Header)
	with.Header["Authorization"] = b.token.Header()
	return b.next.RoundTrip(&with)
}

// Recall takes up the vault's token, if that lasts longer than the current one.
func (t *Token) Recall(ctx context.Context, vault Vault) error {
	secret, err := vault.Recall(ctx, t.name)
	if err != nil {
		return fmt.Errorf("reading the renewed token from the store: %w", err)
	}
	if kept := read(string(secret)); kept != nil && kept.until.After(t.Expires()) {
		t.current.Store(kept)
		t.due, t.unsaved = kept.from.Add(kept.until.Sub(kept.from)/renewals), false
	}
	return nil
}

// IsDue reports whether Maintain has anything to do.
func (t *Token) IsDue() bool { return !time.Now().Before(t.due) }

// Maintain renews the token if that is due. After a failure it does nothing for a while.
func (t *Token) Maintain(ctx context.Context, vault Vault, core coreclient.ServiceAccountsGetter) error {
	if !t.IsDue() {
		return nil
	}
	// Another replica may have been first. If the store is down, renewing is still right.
	recallErr := t.Recall(ctx, vault)
	if !t.IsDue() {
		return nil
	}
	var err error
	if !t.unsaved || time.Until(t.Expires()) < t.Life/2 {
		err = t.renew(ctx, core)
	}
	if t.unsaved {
		if keepErr := vault.Keep(ctx, t.name, []byte(t.current.Load().secret), time.Until(t.Expires())); keepErr != nil {
			err = errors.Join(err, fmt.Errorf("keeping the renewed token in the store: %w", keepErr))
		} else {
			t.unsaved = false
		}
	}
	if err != nil {
		t.pause = min(max(time.Second, 2*t.pause), time.Minute)
		t.due = time.Now().Add(t.pause)
		return errors.Join(err, recallErr)
	}
	// By this clock, which may differ from the cluster's.
	current := t.current.Load()
	t.pause, t.due = 0, time.Now().Add(current.until.Sub(current.from)/renewals)
	return recallErr
}

func (t *Token) renew(ctx context.Context, core coreclient.ServiceAccountsGetter) error {
	secret, err := Request(ctx, core, t.Namespace, t.Account, t.Life)
	if err != nil {
		return err
	}
	next := read(secret)
	if next == nil {
		return errors.New("the cluster's answer is no service account's token")
	}
	t.current.Store(next)
	t.unsaved = true
	return nil
}

// Request asks for an account's token. The cluster may shorten its life.
func Request(ctx context.Context, core coreclient.ServiceAccountsGetter, namespace, account string, life time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	asked := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(max(life, MinLife) / time.Second))},
	}
	answer, err := core.ServiceAccounts(namespace).CreateToken(ctx, account, asked, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return answer.Status.Token, nil
}
