package grants

import (
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Users finds one by name, and returns nil if there is none.
type Users func(ctx context.Context, name string) (*v1.User, error)

// askedFor knows the requester by their User, by its name, which another source's credential may share,
// and by their identity at the provider, whose ID token may be mapped to another name.
func (users Users) askedFor(ctx context.Context, caller *identity.Caller, g *v1.Grant) (bool, error) {
	if caller.Real().Name == g.Spec.User || caller.Credential.UserUID == g.Status.UserUID {
		return true, nil
	}
	if caller.Credential.Kind != identity.IDToken {
		return false, nil
	}
	requester, err := users(ctx, g.Spec.User)
	if err != nil {
		return false, call.Unavailable("the user %q, who asked for the grant, could not be read from the store", g.Spec.User)
	}
	return requester != nil && requester.Spec.Identity != nil && *requester.Spec.Identity == caller.Credential.Identity, nil
}
