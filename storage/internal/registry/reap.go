package registry

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const reapPage = 500

// Reap deletes the tokens that can never work again: the expired ones, and those
// whose user or parent is gone. It only tidies; authentication refuses them anyway.
func (r *Registry) Reap(ctx context.Context) error { return r.reap(ctx, fields.Everything()) }

// afterUserDeleted spares the administrator a list that still shows the user's
// tokens. What it does not get to, Reap does.
func (r *Registry) afterUserDeleted(obj runtime.Object, options *metav1.DeleteOptions) {
	if dryrun.IsDryRun(options.DryRun) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = r.reap(ctx, fields.OneTermEqualSelector(userField, as[*v1.User](obj).Name))
}

func (r *Registry) reap(ctx context.Context, selector fields.Selector) error {
	listCtx, source := r.tokens.source(ctx, selector)
	options := &internalversion.ListOptions{FieldSelector: selector, Limit: reapPage}
	// All pages are of one revision and users are read after it, so a user that is
	// missing here is not one that has yet to be seen.
	users := map[string]types.UID{}
	for {
		page, err := source.List(listCtx, options)
		if err != nil {
			return err
		}
		list := as[*v1.AccessTokenList](page)
		for i := range list.Items {
			dead, err := r.dead(ctx, &list.Items[i], users)
			if dead {
				_, _, err = r.tokens.all.Delete(ctx, list.Items[i].Name, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
			}
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		if options.Continue = list.Continue; options.Continue == "" {
			return nil
		}
	}
}

func (r *Registry) dead(ctx context.Context, t *v1.AccessToken, users map[string]types.UID) (bool, error) {
	if !time.Now().Before(t.Status.ExpiresAt.Time) {
		return true, nil
	}
	if _, known := users[t.Spec.User]; !known {
		u, err := r.User(ctx, t.Spec.User)
		if err != nil {
			return false, err
		}
		users[t.Spec.User] = ""
		if u != nil {
			users[t.Spec.User] = u.UID
		}
	}
	if users[t.Spec.User] != t.Status.UserUID {
		return true, nil
	}
	for _, id := range t.Status.DerivedFrom {
		if name, ok := identity.TokenInID(id); ok {
			if parent, err := r.Token(ctx, name); parent == nil {
				return err == nil, err
			}
		}
	}
	return false, nil
}
