package registry

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// isNamesake reports whether a caller is a User's own person, but with a credential of another source, such as
// an ID token. Its groups need not be the User's.
func isNamesake(caller *identity.Caller, u *v1.User) bool {
	linked := u.Spec.Identity != nil && *u.Spec.Identity == caller.Credential.Identity
	return caller.Credential.UserUID == "" && (caller.Real().Name == u.Name || linked)
}

// checkShedsNoRule keeps a namesake from leaving a rule behind by getting a credential of their User.
func (r *Registry) checkShedsNoRule(caller *identity.Caller, u *v1.User) error {
	if !isNamesake(caller, u) || r.options.ShedRule == nil {
		return nil
	}
	if rule := r.options.ShedRule(caller.Real(), identity.UserOf(u)); rule != "" {
		return apierrors.NewForbidden(ownResource(UsersResource), u.Name, fmt.Errorf(
			"%s applies to this credential, and would not apply to the new one, which has the User's name and groups; "+
				"have an administrator give the User your groups, or issue the credential", rule))
	}
	return nil
}

// droppedGroups returns a namesake's groups that their User lacks.
func droppedGroups(caller *identity.Caller, u *v1.User) []string {
	if !isNamesake(caller, u) {
		return nil
	}
	kept := identity.UserOf(u).Groups
	return slices.DeleteFunc(slices.Clone(caller.Real().Groups), func(group string) bool { return slices.Contains(kept, group) })
}
