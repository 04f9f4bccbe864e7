package authn

import (
	"context"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
)

func (a *Authenticator) gatewayToken(ctx context.Context, token string) (*identity.Caller, error) {
	name, ok := identity.TokenName(token)
	if !ok {
		return nil, refuse("the token is malformed: a gateway token is %q and 43 more characters", identity.TokenPrefix)
	}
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
	if err := identity.CheckUser(name, owner.Spec.Groups, identity.CheckName); err != nil {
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
	return authenticated(user.DefaultInfo{Name: name, UID: string(owner.UID), Groups: owner.Spec.Groups}, credential), nil
}

// unbound completes a credential that carries its own groups. A disabled User of
// the same name still shuts it out.
func (a *Authenticator) unbound(ctx context.Context, u user.DefaultInfo, credential identity.Credential) (*identity.Caller, error) {
	// No User has a system: name, so the administrator does not depend on the store.
	if !identity.IsSystem(u.Name) {
		if namesake, err := a.Directory.User(ctx, u.Name); err != nil {
			return nil, unchecked()
		} else if namesake != nil && namesake.Spec.Disabled {
			return nil, refuse("the user %q is disabled", u.Name)
		}
	}
	return authenticated(u, credential), nil
}
