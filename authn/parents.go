package authn

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// checkParent fails if a credential that another was made with has ended. It adds to the child what an open
// stream must follow to notice a later end.
func (a *Authenticator) checkParent(ctx context.Context, id string, owner *v1.User, child *identity.Credential) error {
	switch kind, name := identity.SplitID(id); {
	case kind == identity.Token:
		return a.checkParentToken(ctx, name, child)
	case kind == identity.SSHKey:
		return a.checkParentKey(ctx, name, owner, child)
	case kind == identity.Certificate && a.Directory.Revoked(name):
		return parentEnded(kind, child)
	}
	return nil
}

func parentEnded(parent identity.Kind, child *identity.Credential) error {
	return refuse("the %s that this %s was made with has been revoked, or has lapsed", parent, child.Kind)
}

func (a *Authenticator) checkParentToken(ctx context.Context, name string, child *identity.Credential) error {
	parent, err := a.Directory.Token(ctx, name)
	if err != nil {
		return storeUnavailable()
	} else if parent == nil {
		return parentEnded(identity.Token, child)
	}
	deadline := a.inactivityDeadline(parent)
	if !deadline.IsZero() && time.Now().After(deadline) {
		return parentEnded(identity.Token, child)
	}
	child.RecheckBy(deadline)
	if parent.Status.UserUID != child.UserUID {
		return a.checkOtherUsersToken(ctx, parent, child)
	}
	child.Series = cmp.Or(child.Series, parent.Status.Series)
	return nil
}

// checkOtherUsersToken authenticates a token with scopes that has issued one for someone else. That is no use of it.
func (a *Authenticator) checkOtherUsersToken(ctx context.Context, parent *v1.AccessToken, child *identity.Credential) error {
	issuer, err := a.callerForUser(ctx, parent.Spec.User, credentialOf(parent))
	if apierrors.IsUnauthorized(err) {
		return refuse("the token of user %q that this token was made with has been revoked, or that user is shut out; ask for a new one",
			parent.Spec.User)
	} else if err != nil {
		return err
	}
	inherited := &issuer.Credential
	child.Aliases = slices.Concat(child.Aliases, inherited.Aliases, inherited.DerivedFrom)
	child.ParentUsers = slices.Concat(child.ParentUsers, inherited.ParentUsers, []string{parent.Spec.User})
	child.DroppedGroups = slices.Concat(child.DroppedGroups, inherited.DroppedGroups)
	child.RecheckBy(inherited.RecheckAt)
	return nil
}

// checkParentKey asks for that very record, and not for one of its name that was added later.
func (a *Authenticator) checkParentKey(ctx context.Context, credentialName string, owner *v1.User, child *identity.Credential) error {
	name, uid := identity.SplitSSHKeyName(credentialName)
	key, err := a.Directory.SSHKey(ctx, name)
	if err != nil {
		return storeUnavailable()
	} else if key == nil || key.UID != uid {
		return parentEnded(identity.SSHKey, child)
	}
	// A deletion is heard of by name alone.
	child.Aliases = append(child.Aliases, identity.Credential{Kind: identity.SSHKey, Name: name}.ID())
	if origin := key.Status.Origin; origin != nil {
		child.DroppedGroups = slices.Concat(child.DroppedGroups, origin.DroppedGroups)
	}
	return a.checkKeyShedsNoRule(key, identity.UserOf(owner))
}

// checkKeyShedsNoRule keeps a key from getting round a rule that was written after the key was added.
func (a *Authenticator) checkKeyShedsNoRule(key *v1.SSHKey, u *user.DefaultInfo) error {
	origin := key.Status.Origin
	if origin == nil || len(origin.DroppedGroups) == 0 || a.ShedRule == nil {
		return nil
	}
	was := &user.DefaultInfo{Name: u.Name, Groups: slices.Concat(u.Groups, origin.DroppedGroups)}
	if rule := a.ShedRule(was, u); rule != "" {
		return refuse("the SSH key %q would bypass %s. That applies to a group which %q had when they added the key, "+
			"and which their User lacks; sign on instead, or have an administrator give the User that group",
			key.Name, rule, u.Name)
	}
	return nil
}
