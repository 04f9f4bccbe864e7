package authn

import (
	"context"
	"crypto/x509"
	"fmt"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/authn/internal/verdicts"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/stats"
)

// Cluster is one cluster's own identities. They may be system: ones, and count on
// that cluster alone.
type Cluster struct {
	cas    func() *x509.CertPool
	tokens *foreign
	// shunned holds users by name.
	shunned sync.Map
}

// NewCluster accepts the certificates of a cluster's client CAs and, unless review
// is nil, the tokens that its TokenReview accepts.
func NewCluster(
	name string, cas func() *x509.CertPool, review func(context.Context, string) (authenticationv1.TokenReviewStatus, error),
) *Cluster {
	c := &Cluster{cas: cas}
	if review == nil {
		return c
	}
	c.tokens = &foreign{verdicts: verdicts.New()}
	c.tokens.ask = func(ctx context.Context, token string, credential identity.Credential) (*identity.Caller, error) {
		status, err := review(ctx, token)
		if err != nil {
			refusal := apierrors.NewServiceUnavailable(
				fmt.Sprintf("the token could not be checked with cluster %q; the gateway's log says why", name))
			refusal.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
			return nil, refusal
		}
		// The review's own error is left out, since it may quote the token.
		if !status.Authenticated || status.Error != "" || status.User.Username == user.Anonymous {
			return nil, refuse("the token is not the gateway's, nor a configured issuer's, and cluster %q does not accept it", name)
		}
		u := user.DefaultInfo{Name: status.User.Username, UID: status.User.UID, Groups: status.User.Groups, Extra: map[string][]string{}}
		if err := identity.CheckAndEscape(&u, identity.CheckSystemName); err != nil {
			return nil, refuse("the identity that cluster %q gives this token is refused: %v", name, err)
		}
		// After the check: they are only logged, since the token itself is forwarded.
		for key, values := range status.User.Extra {
			u.Extra[key] = values
		}
		credential.Kind, credential.Secret = identity.ClusterToken, func() string { return token }
		return authenticated(u, credential), nil
	}
	return c
}

// Vitals describes the cache of reviewed tokens, for metrics.
func (c *Cluster) Vitals() (v stats.Cache) {
	if c.tokens != nil {
		v = c.tokens.verdicts.Stats()
	}
	v.Name = "token-reviews"
	return v
}

// shunFor is longer than an API server and the gateway together may cache a good token.
const shunFor = 30 * time.Second

// Shun refuses a user's tokens until the cluster does so itself. It is for a token that the
// gateway has seen revoked.
func (c *Cluster) Shun(name string) {
	mark := new(time.Now())
	c.shunned.Store(name, mark)
	time.AfterFunc(shunFor, func() { c.shunned.CompareAndDelete(name, mark) })
}

func (c *Cluster) shuns(caller *identity.Caller) bool {
	if c == nil || caller.Credential.Kind != identity.ClusterToken {
		return false
	}
	_, shunned := c.shunned.Load(caller.User.Name)
	return shunned
}
