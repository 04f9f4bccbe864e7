package registry

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const (
	maxUserName = 253
	// maxGroups keeps a user's headers well within what an API server accepts.
	maxGroups = 500
)

func (r *Registry) userKind() kind[*v1.User] {
	return kind[*v1.User]{
		name:      v1.GroupVersion().WithKind("User").GroupKind(),
		resource:  UsersResource,
		newObject: func() *v1.User { return &v1.User{} },
		newList:   func() runtime.Object { return &v1.UserList{} },
		validate:  validateUser,
		authorize: r.authorizeGroups,
		revokes:   func(u *v1.User) bool { return u.Spec.Disabled },
		table: table[*v1.User]{
			{name: "Groups", description: "The user's groups.", cell: func(u *v1.User) string { return listCell(u.Spec.Groups...) }},
			{name: "Status", description: "Whether the user's credentials work.", cell: userStatus},
			{name: "UID", description: "What credentials are bound to.", wide: true, cell: func(u *v1.User) string { return string(u.UID) }},
		},
	}
}

func userStatus(u *v1.User) string {
	switch {
	case u.DeletionTimestamp != nil:
		return "Terminating"
	case u.Spec.Disabled:
		return "Disabled"
	}
	return "Active"
}

func validateUser(u, _ *v1.User) field.ErrorList {
	var errs field.ErrorList
	name := field.NewPath("metadata", "name")
	if err := identity.CheckName(u.Name); err != nil {
		errs = append(errs, field.Invalid(name, u.Name, err.Error()))
	} else if len(u.Name) > maxUserName {
		errs = append(errs, field.TooLong(name, "", maxUserName))
	}
	groups := field.NewPath("spec", "groups")
	if len(u.Spec.Groups) > maxGroups {
		return append(errs, field.TooMany(groups, len(u.Spec.Groups), maxGroups))
	}
	seen := sets.New[string]()
	for i, group := range u.Spec.Groups {
		if err := identity.CheckName(group); err != nil {
			errs = append(errs, field.Invalid(groups.Index(i), group, err.Error()))
		} else if seen.Has(group) {
			errs = append(errs, field.Duplicate(groups.Index(i), group))
		}
		seen.Insert(group)
	}
	return errs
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

// afterUserDeleted spares the administrator a list that still shows the user's
// tokens. What it does not get to, the reaper does.
func (r *Registry) afterUserDeleted(obj runtime.Object, options *metav1.DeleteOptions) {
	if dryrun.IsDryRun(options.DryRun) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	u := as[*v1.User](obj)
	found, err := r.tokens.byUser.List(request.WithNamespace(ctx, u.Name),
		&internalversion.ListOptions{FieldSelector: fields.OneTermEqualSelector(userUIDField, string(u.UID))})
	if err != nil {
		return
	}
	for _, token := range as[*v1.AccessTokenList](found).Items {
		if _, _, _ = r.tokens.all.Delete(ctx, token.Name, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{}); ctx.Err() != nil {
			return
		}
	}
}
