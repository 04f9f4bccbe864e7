package authn

import (
	"context"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// token picks the one authenticator for a token. None falls through to another.
func (a *Authenticator) token(ctx context.Context, token string, request Request) (*identity.Caller, error) {
	if name, ok := identity.TokenName(token); ok {
		return budgeted(ctx, &a.lookups, a.Directory.TokenCached(name), request.Client, func() (*identity.Caller, error) {
			return a.gatewayToken(ctx, name)
		})
	}
	// Quoted, cut short or miscopied, it still must not be shown to a cluster.
	if strings.Contains(strings.ToLower(token), identity.TokenPrefix) {
		return nil, refuse("the token is malformed: a gateway token is %q and 43 more characters", identity.TokenPrefix)
	}
	var source *foreign
	claims := peek(token)
	if issuer := a.Issuers.byURL[claims.issuer]; issuer != nil {
		source = &issuer.foreign
	} else if request.Cluster != nil {
		source = request.Cluster.tokens
	}
	if source == nil {
		return nil, refuse("the token is neither the gateway's nor a configured issuer's, and no other kind counts here")
	}
	caller, err := source.check(ctx, token, claims.expires, request.Client)
	if err != nil {
		return nil, err
	}
	return a.unlessDisabled(ctx, caller)
}

func (a *Authenticator) gatewayToken(ctx context.Context, name string) (*identity.Caller, error) {
	record, err := a.Directory.Token(ctx, name)
	switch {
	case err != nil:
		return nil, unchecked()
	case record == nil:
		return nil, refuse("the token is unknown to this gateway; it may have expired or been revoked")
	case !time.Now().Before(record.Status.ExpiresAt.Time):
		return nil, refuse("the token of user %q expired at %s", record.Spec.User, record.Status.ExpiresAt.UTC().Format(time.RFC3339))
	}
	return a.bound(ctx, record.Spec.User, identity.Credential{
		Kind: identity.Token, Name: name,
		UserUID: record.Status.UserUID, DerivedFrom: record.Status.DerivedFrom, Expires: record.Status.ExpiresAt.Time,
	})
}

// bound completes a credential that was issued for a User.
func (a *Authenticator) bound(ctx context.Context, name string, credential identity.Credential) (*identity.Caller, error) {
	owner, err := a.Directory.User(ctx, name)
	switch {
	case err != nil:
		return nil, unchecked()
	case owner == nil || owner.UID != credential.UserUID:
		return nil, refuse("the user %q that this %s was issued for has been deleted", name, credential.Kind)
	case owner.Spec.Disabled:
		return nil, refuse("the user %q is disabled", name)
	}
	// The API refuses such names too; this holds for what reached etcd another way.
	u := user.DefaultInfo{Name: name, UID: string(owner.UID), Groups: owner.Spec.Groups}
	if err := identity.Check(&u, identity.CheckName); err != nil {
		return nil, refuse("the stored user is refused: %v", err)
	}
	for _, id := range credential.DerivedFrom {
		parentName, ok := identity.TokenInID(id)
		if !ok {
			continue
		}
		if parent, err := a.Directory.Token(ctx, parentName); err != nil {
			return nil, unchecked()
		} else if parent == nil {
			return nil, refuse("the token that this %s of user %q was made with has been revoked", credential.Kind, name)
		}
	}
	return authenticated(u, credential), nil
}

// unlessDisabled lets a disabled User shut out credentials that only share its name.
func (a *Authenticator) unlessDisabled(ctx context.Context, caller *identity.Caller) (*identity.Caller, error) {
	// No User has a system: name, so the administrator does not depend on the store.
	if name := caller.User.Name; !identity.IsSystem(name) {
		if namesake, err := a.Directory.User(ctx, name); err != nil {
			return nil, unchecked()
		} else if namesake != nil && namesake.Spec.Disabled {
			return nil, refuse("the user %q is disabled", name)
		}
	}
	return caller, nil
}
