package authn

import (
	"context"
	"net/netip"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// AuthenticateLogin returns the holder of a login's own secret, which counts only for renewal.
// client pays for looking up an unknown one.
func (a *Authenticator) AuthenticateLogin(ctx context.Context, secret string, client netip.Addr) (*identity.Caller, error) {
	name, ok := identity.TokenName(secret)
	if !ok {
		return nil, refuse("the login's secret is malformed")
	}
	return withBudget(ctx, &a.lookups, a.Directory.TokenCached(name), client, func() (*identity.Caller, error) {
		return a.login(ctx, name)
	})
}

func (a *Authenticator) login(ctx context.Context, name string) (*identity.Caller, error) {
	record, err := a.Directory.Token(ctx, name)
	switch {
	case err != nil:
		return nil, storeUnavailable()
	case record == nil || !record.Spec.Login:
		return nil, refuse("the login has ended; sign in again with `gatehouse login`")
	case !time.Now().Before(record.Status.ExpiresAt.Time):
		return nil, refuse("the login of user %q reached its maximum age at %s; sign in again with `gatehouse login`",
			record.Spec.User, record.Status.ExpiresAt.UTC().Format(time.RFC3339))
	}
	return a.callerForToken(ctx, record)
}

// confirmWithProvider returns a credential's user as their provider, if they have one, has confirmed them.
func (a *Authenticator) confirmWithProvider(ctx context.Context, u *v1.User, credential *identity.Credential) (*v1.User, error) {
	if u.Spec.Identity != nil {
		if a.Confirm == nil {
			return nil, refuse("the user %q belongs to a provider, and there is none to confirm them", u.Name)
		}
		var again time.Time
		var err error
		if u, again, err = a.Confirm(ctx, u); err != nil {
			return nil, err
		}
		credential.RecheckBy(again)
	}
	if credential.Series != "" && credential.Series != u.Status.Series {
		return nil, refuse("the login of user %q ended when the provider refused them, or their identity was changed; "+
			"sign in again with `gatehouse login`", u.Name)
	}
	return u, nil
}
