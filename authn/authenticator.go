// Package authn finds out who is calling.
//
// It trusts the gateway's store, the CAs and issuers that it is given, each cluster
// on that cluster alone, and nothing in a request. A presented token alone decides,
// by exactly one authenticator; without one a certificate does; only a request with
// neither is anonymous. Every error is a Kubernetes Status that is safe to show: 400
// for two tokens, 401 for a credential that fails, 429 for an unknown token among too
// many, and 503 for one that could not be checked.
package authn

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// Directory looks up stored objects; nil without an error means there is none.
type Directory interface {
	User(ctx context.Context, name string) (*v1.User, error)
	Token(ctx context.Context, name string) (*v1.AccessToken, error)
	// TokenCached reports whether Token would answer without a look-up.
	TokenCached(name string) bool
	NoteUse(token *v1.AccessToken)
	LastUse(token *v1.AccessToken) time.Time
	// Revoked reports whether a certificate is revoked.
	Revoked(fingerprint string) bool
	SSHKey(ctx context.Context, name string) (*v1.SSHKey, error)
	SSHKeyByHash(ctx context.Context, hash string) (*v1.SSHKey, error)
	// Spend reports whether this is the first use of a name within a time, on any replica.
	Spend(ctx context.Context, name string, remember time.Duration) (bool, error)
}

// Authenticator is the union of the ways to authenticate.
type Authenticator struct {
	Directory Directory
	// OwnCA holds the gateway's CA.
	OwnCA *x509.CertPool
	// OtherCAs returns the further client CAs, which may not assert system: names.
	OtherCAs func() *x509.CertPool
	Issuers  *Issuers
	SSH      SSHLogin
	// Confirm is asked at each use of a credential of a User who has an identity at a provider. It
	// returns that User as the provider has confirmed them, and when to ask again, or a refusal.
	Confirm func(ctx context.Context, u *v1.User) (*v1.User, time.Time, error)
	// ShedRule, if set, names a rule that binds someone as they were and not as they would be, or is empty.
	ShedRule func(was, wouldBe *user.DefaultInfo) string
	// Anonymous admits requests that carry no credential.
	Anonymous bool

	lookups, logins budget.Budget
}

// Request is what authentication needs to know of a request.
type Request struct {
	Tokens Presented
	// Certificates is the chain of the TLS handshake, which has not verified it.
	Certificates []*x509.Certificate
	// Connection, if set, spares verifying them again.
	Connection *Connection
	// WebSocket and Watch decide which carriers of a token count.
	WebSocket, Watch bool
	// AsksForToken is set if the request creates an access token, without --as.
	AsksForToken bool
	// Client is who pays for looking up an unknown token.
	Client netip.Addr
	// Cluster is the request's destination, if that is a cluster.
	Cluster *Cluster
}

// Authenticate returns the caller, or a refusal.
func (a *Authenticator) Authenticate(ctx context.Context, request Request) (*identity.Caller, error) {
	switch {
	case request.Tokens.count > 0:
		token, err := request.Tokens.usable(request)
		if err != nil {
			return nil, err
		}
		return a.token(ctx, token, request)
	case len(request.Certificates) > 0:
		return a.certificate(ctx, request)
	case a.Anonymous:
		return &identity.Caller{
			User:       &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}},
			Credential: identity.Credential{Kind: identity.Anonymous},
		}, nil
	}
	return nil, apierrors.NewUnauthorized("the request carries no credential, and this gateway has anonymous access turned off")
}

// Recheck authenticates the credential of an open stream again, and returns its holder
// as they are now. The request's tokens are not read. For a login's short-lived token, the
// credential is the login.
func (a *Authenticator) Recheck(ctx context.Context, was *identity.Caller, request Request) (*identity.Caller, error) {
	credential := was.Credential
	switch credential.Kind {
	case identity.Token:
		if credential.Login {
			return a.login(ctx, credential.Name)
		}
		return a.gatewayToken(ctx, credential.Name)
	case identity.Certificate:
		return a.certificate(ctx, request)
	case identity.ClusterToken:
		// What the gateway knows by itself must not wait for the cluster's TokenReview.
		if _, err := a.checkNotRevokedOrDisabled(ctx, &identity.Caller{User: was.Real(), Credential: credential}, request); err != nil {
			return nil, err
		}
		return a.token(ctx, credential.Secret(), request)
	case identity.IDToken, identity.Anonymous, identity.Loopback, identity.SSHKey:
	}
	if !credential.Expires.IsZero() && !time.Now().Before(credential.Expires) {
		return nil, refuse("the ID token of user %q has expired", was.Real().Name)
	}
	// An earlier moment came from the User of this name, who may since have been unlinked or deleted.
	credential.RecheckAt = credential.Expires
	return a.checkUserOfSameName(ctx, &identity.Caller{User: was.Real(), Credential: credential})
}

// authenticated adds system:authenticated as Kubernetes does.
func authenticated(u user.DefaultInfo, credential identity.Credential) *identity.Caller {
	if u.Name != user.Anonymous && !slices.Contains(u.Groups, user.AllAuthenticated) &&
		!slices.Contains(u.Groups, user.AllUnauthenticated) {
		// Clipped, because the groups may be a cached object's.
		u.Groups = append(slices.Clip(u.Groups), user.AllAuthenticated)
	}
	credential.RecheckBy(credential.Expires)
	return &identity.Caller{User: &u, Credential: credential}
}

func refuse(format string, args ...any) error {
	return apierrors.NewUnauthorized(fmt.Sprintf(format, args...))
}

// storeUnavailable says nothing of the cause, since the caller is still a stranger. The
// store logs its own outages.
func storeUnavailable() error {
	return apierrors.NewServiceUnavailable("the credential could not be checked, because the gateway's store is out of reach; try again")
}
