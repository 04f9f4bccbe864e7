package registry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const maxIdentityBytes = 1024

func (r *Registry) userKind() kind[*v1.User] {
	return kind[*v1.User]{
		name:      v1.GroupVersion().WithKind("User").GroupKind(),
		resource:  UsersResource,
		newObject: func() *v1.User { return &v1.User{} },
		newList:   func() runtime.Object { return &v1.UserList{} },
		prepare:   prepareUser,
		validate:  r.validateUser,
		authorize: r.authorizeUser,
		revokes:   func(u *v1.User) bool { return u.Spec.Disabled },
		changed:   r.options.UserWritten,
		table: table[*v1.User]{
			{name: "Groups", description: "The user's groups.", cell: func(u *v1.User) string { return listCell(u.AllGroups()...) }},
			{name: "Status", description: "Whether the user's credentials work.", cell: r.userStatus},
			{name: "Subject", description: "Who signs in as the user.", wide: true, cell: func(u *v1.User) string {
				return listCell(identityOf(u).Subject)
			}},
			{name: "UID", description: "What credentials are bound to.", wide: true, cell: func(u *v1.User) string {
				return string(u.UID)
			}},
			{name: "Confirmed", description: "How long ago the provider last confirmed the user.", wide: true, cell: lastConfirmed},
		},
	}
}

func lastConfirmed(u *v1.User) string {
	if u.Status.ConfirmedAt.IsZero() {
		return listCell()
	}
	return duration.HumanDuration(time.Since(u.Status.ConfirmedAt.Time)) + " ago"
}

func (r *Registry) userStatus(u *v1.User) string {
	switch _, confirmWithin := r.options.LoginLimits(); {
	case u.DeletionTimestamp != nil:
		return "Terminating"
	case u.Spec.Disabled:
		return "Disabled"
	case u.Spec.Identity != nil && u.Status.Series == "":
		return "MustSignIn"
	case u.Spec.Identity != nil && time.Since(u.Status.ConfirmedAt.Time) > confirmWithin:
		return "Unconfirmed"
	}
	return "Active"
}

// identityOf is zero for no user, and for one without an identity.
func identityOf(u *v1.User) v1.Identity {
	if u == nil || u.Spec.Identity == nil {
		return v1.Identity{}
	}
	return *u.Spec.Identity
}

// prepareUser forgets what the provider said of another identity. A User that has once been enabled is no placeholder.
func prepareUser(u, old *v1.User) {
	if !u.Spec.Disabled {
		delete(u.Annotations, identity.PlaceholderAnnotation)
	}
	u.Status = v1.UserStatus{}
	if old != nil && identityOf(u) == identityOf(old) {
		u.Status = old.Status
	}
}

func validateIdentity(id *v1.Identity) (errs field.ErrorList) {
	if id == nil {
		return nil
	}
	path := field.NewPath("spec", "identity")
	if !strings.HasPrefix(id.Issuer, "https://") || identity.CheckText(id.Issuer) != nil || len(id.Issuer) > maxIdentityBytes {
		errs = append(errs, field.Invalid(path.Child("issuer"), identity.Excerpt(id.Issuer, 100),
			"must be the provider's https URL, as in its ID tokens"))
	}
	if err := identity.CheckText(id.Subject); err != nil {
		errs = append(errs, field.Invalid(path.Child("subject"), identity.Excerpt(id.Subject, 100), err.Error()))
	} else if len(id.Subject) > maxIdentityBytes {
		errs = append(errs, field.TooLong(path.Child("subject"), "", maxIdentityBytes))
	}
	return errs
}

func (r *Registry) validateUser(u, old *v1.User) field.ErrorList {
	errs := append(r.validateUserName(u), validateIdentity(u.Spec.Identity)...)
	if old != nil && shutsOutIdentity(old) && u.Spec.Disabled && identityOf(u) != identityOf(old) {
		errs = append(errs, field.Forbidden(field.NewPath("spec", "identity"),
			"the user is disabled, and without this link their account at the provider could sign on as a new user; "+
				"if that is meant, run `gatehouse user enable` first"))
	}
	groups := field.NewPath("spec", "groups")
	if len(u.Spec.Groups) > identity.MaxGroups {
		return append(errs, field.TooMany(groups, len(u.Spec.Groups), identity.MaxGroups))
	}
	seen := sets.New[string]()
	for i, group := range u.Spec.Groups {
		if err := identity.CheckName(group); err != nil {
			errs = append(errs, field.Invalid(groups.Index(i), group, err.Error()))
		} else if seen.Has(group) {
			errs = append(errs, field.Duplicate(groups.Index(i), group))
		} else if strings.ContainsFunc(group, identity.IsJoiner) {
			errs = append(errs, r.needFormat2(groups.Index(i), group, "")...)
		}
		seen.Insert(group)
	}
	return errs
}

// authorizeUser treats a change of identity as issuing: a new one gets the user's credentials, and
// without the old one they are no longer held to the provider.
func (r *Registry) authorizeUser(ctx context.Context, u, old *v1.User) error {
	if err := r.authorizeGroups(ctx, u, old); err != nil || identityOf(u) == identityOf(old) || byComponent(ctx) {
		return err
	}
	err := r.require(ctx, issueFor(u.Name), fmt.Sprintf("changing the identity of %q", u.Name))
	if err != nil || u.Spec.Identity == nil {
		return err
	}
	if caller, _ := identity.FromContext(ctx); caller.Credential.Limited() {
		return apierrors.NewForbidden(ownResource(UsersResource), u.Name,
			errors.New("a sign-on has no scopes, so a link would give more than the token that asks has; use a credential without scopes"))
	}
	other, err := r.userOf(ctx, *u.Spec.Identity)
	if other != nil && other.Name != identity.UserName(u.Name) {
		return apierrors.NewConflict(ownResource(UsersResource), u.Name,
			fmt.Errorf("an identity has one user, and this one has %q; unlink or delete that first", other.Name))
	}
	return err
}

// userOf reads every user, and so is for what is rare: a first sign-on, a changed name, a link.
func (r *Registry) userOf(ctx context.Context, id v1.Identity) (*v1.User, error) {
	forgetPage := budget.Scope(ctx)
	defer forgetPage()
	for options := (&internalversion.ListOptions{Limit: 1000}); ; forgetPage() {
		found, err := r.users.List(ctx, options)
		if err != nil {
			return nil, err
		}
		page := as[*v1.UserList](found)
		for i := range page.Items {
			if identityOf(&page.Items[i]) == id {
				return WithUserName(&page.Items[i]), nil
			}
		}
		options.Continue = page.Continue
		if page.Continue == "" {
			return nil, nil
		}
	}
}

// authorizeGroups guards removals too: leaving a group can lift a restriction.
func (r *Registry) authorizeGroups(ctx context.Context, u, old *v1.User) error {
	changed := sets.New(u.Spec.Groups...)
	if old != nil {
		changed = changed.SymmetricDifference(sets.New(old.Spec.Groups...))
	}
	for _, group := range sets.List(changed) {
		needed := right{verb: "assign", resource: ownResource("groups"), name: group}
		if err := r.require(ctx, needed, fmt.Sprintf("changing the groups of %q", u.Name)); err != nil {
			return err
		}
	}
	return nil
}
