package authn

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/authn/internal/budget"
	"github.com/gatehouse/gatehouse/authn/internal/verdicts"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
)

// foreign is a source of tokens that the gateway did not issue: an OIDC issuer or a
// cluster. Each has its own cache and budget, so none's trouble is another's.
type foreign struct {
	verdicts *verdicts.Cache
	budget   budget.Budget
	// ask returns the caller, with the credential completed, or a refusal.
	ask func(ctx context.Context, token string, credential identity.Credential) (*identity.Caller, error)
}

// check asks about a token that has no fresh verdict.
func (f *foreign) check(
	ctx context.Context, token string, key verdicts.Key, expires time.Time, client netip.Addr,
) (*identity.Caller, error) {
	known := f.verdicts.Known(key)
	// Inside the shared look-up, so that its waiters pay once. A token that was good
	// before is not made to wait for others' failures.
	caller, err := f.verdicts.Check(ctx, key, func(ctx context.Context) (*identity.Caller, error) {
		return withBudget(ctx, &f.budget, known, client, func() (*identity.Caller, error) {
			return f.ask(ctx, token, identity.Credential{Name: hex.EncodeToString(key[:]), Expires: expires})
		})
	})
	if apierrors.IsUnauthorized(err) {
		f.verdicts.Forget(key)
	}
	return caller, err
}

// withBudget runs a look-up, and charges it to the client's budget if the credential turns out to be bad.
func withBudget(
	ctx context.Context, b *budget.Budget, free bool, client netip.Addr, look func() (*identity.Caller, error),
) (*identity.Caller, error) {
	if free {
		return look()
	}
	refund, ok := b.Spend(client)
	if !ok {
		return nil, apierrors.NewTooManyRequests(
			"the token was not checked, because too many unknown tokens have been tried; wait a second", 1)
	}
	caller, err := look()
	// Leaving early earns no refund: the look-up goes on without its caller.
	if !apierrors.IsUnauthorized(err) && ctx.Err() == nil {
		refund()
	}
	return caller, err
}

// unverified is what a JWT says of itself, unverified. Until the token has been verified, it
// only picks the authenticator and shortens how long a verdict is kept.
type unverified struct {
	issuer, subject string
	// signedOn is auth_time alone, since a silent refresh renews iat.
	expires, signedOn time.Time
}

func unverifiedClaims(token string) unverified {
	var issuer struct {
		URL string `json:"iss"`
	}
	// Apart, so that a bad exp cannot hide the issuer and send its token to a cluster.
	payload := claims.Payload(token)
	_ = json.Unmarshal(payload, &issuer)
	all := claims.Parse(payload)
	moment := func(claim string) time.Time {
		const year9999 = 253402300799
		var number json.Number
		_ = json.Unmarshal(all[claim], &number) // An empty number is no time either.
		if seconds, err := number.Float64(); err == nil && seconds > 0 && seconds < year9999 {
			return time.Unix(int64(seconds), 0)
		}
		return time.Time{}
	}
	var subject string
	_ = json.Unmarshal(all["sub"], &subject) // Without one it is no User's identity.
	return unverified{issuer: issuer.URL, subject: subject, expires: moment("exp"), signedOn: moment("auth_time")}
}
