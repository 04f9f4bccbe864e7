package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/seal"
)

// users is the resource users, with a check of each deletion.
type users struct{ *store[*v1.User] }

func (u users) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	return u.Store.Delete(ctx, name, checkUserDeletion(admit), options)
}

func (u users) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
	listOptions *internalversion.ListOptions,
) (runtime.Object, error) {
	return u.Store.DeleteCollection(ctx, checkUserDeletion(admit), options, listOptions)
}

// shutsOutIdentity is true of a User that is all that keeps an account at the provider from signing on.
func shutsOutIdentity(u *v1.User) bool { return u.Spec.Disabled && u.Spec.Identity != nil }

// checkUserDeletion keeps a deletion, which is meant to take access away, from giving it back unnoticed.
func checkUserDeletion(admit rest.ValidateObjectFunc) rest.ValidateObjectFunc {
	return func(ctx context.Context, obj runtime.Object) error {
		switch u := as[*v1.User](obj); {
		case shutsOutIdentity(u):
			return apierrors.NewForbidden(ownResource(UsersResource), u.Name, errors.New(
				"the user is disabled, and once deleted could sign on again as a new user; "+
					"leave them disabled, or lock their account at the provider and run `gatehouse user enable` before deleting"))
		case u.Spec.Disabled:
			warning.AddWarning(ctx, "", fmt.Sprintf("once deleted, the disabled user %q no longer shuts out ID tokens, other CAs' "+
				"certificates or sign-ons under that name; if they have any, add the user again and disable them", u.Name))
		case u.Spec.Identity != nil:
			warning.AddWarning(ctx, "", fmt.Sprintf(
				"once deleted, the user %q can sign on again as a new user, unless the provider refuses them", u.Name))
		}
		return admit(ctx, obj)
	}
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
	// Left behind, it is of no use: no other user has that UID.
	_ = r.options.Client.Remove(ctx, seal.Folder+"/"+RefreshTokens+string(u.UID))
	found, err := r.tokens.byUser.List(inFolderOf(ctx, u.Name),
		&internalversion.ListOptions{FieldSelector: fields.OneTermEqualSelector(userUIDField, string(u.UID))})
	if err != nil {
		return
	}
	for _, token := range as[*v1.AccessTokenList](found).Items {
		_, _, _ = r.tokens.all.Delete(ctx, token.Name, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
		if ctx.Err() != nil {
			return
		}
	}
}
