package registry

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

const (
	reapPage = 500
	// revocationGrace allows for clocks that disagree about a certificate's end.
	revocationGrace = 24 * time.Hour
	// idleGrace allows for uses that have yet to be written down.
	idleGrace = 2 * time.Minute
)

// Reap deletes the records of credentials that can never work again, and the
// revocations of expired certificates. It only tidies; authentication refuses them anyway.
func (r *Registry) Reap(ctx context.Context) error {
	return errors.Join(
		r.reapTokens(ctx, fields.Everything()),
		r.reapCertificates(ctx),
		sweep(ctx, r.revocations, r.revocations, fields.Everything(), func(c *v1.CertificateRevocation) (bool, error) {
			return c.Spec.ExpiresAt != nil && time.Since(c.Spec.ExpiresAt.Time) > revocationGrace, nil
		}))
}

// afterUserDeleted spares the administrator a list that still shows the user's
// tokens. What it does not get to, Reap does.
func (r *Registry) afterUserDeleted(obj runtime.Object, options *metav1.DeleteOptions) {
	if dryrun.IsDryRun(options.DryRun) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = r.reapTokens(ctx, fields.OneTermEqualSelector(userField, as[*v1.User](obj).Name))
}

func (r *Registry) reapTokens(ctx context.Context, selector fields.Selector) error {
	ctx, source := r.tokens.source(ctx, selector)
	users := map[string]types.UID{}
	return sweep(ctx, source, r.tokens.all, selector, func(t *v1.AccessToken) (bool, error) {
		if timeout := t.Spec.InactivityTimeout; timeout != nil && time.Since(r.options.LastUse(t)) > timeout.Duration+idleGrace {
			return true, nil
		}
		return r.dead(ctx, issued{t.Spec.User, t.Status.UserUID, t.Status.ExpiresAt, t.Status.DerivedFrom}, users)
	})
}

func (r *Registry) reapCertificates(ctx context.Context) error {
	users := map[string]types.UID{}
	return sweep(ctx, r.certificates, r.certificates, fields.Everything(), func(c *v1.Certificate) (bool, error) {
		return r.dead(ctx, issued{c.Status.User, c.Status.UserUID, c.Status.ExpiresAt, c.Status.DerivedFrom}, users)
	})
}

// sweep reads a store page by page, all of one revision, and deletes what is dead.
func sweep[T object](ctx context.Context, from, deleteIn *store[T], selector fields.Selector, dead func(T) (bool, error)) error {
	options := &internalversion.ListOptions{FieldSelector: selector, Limit: reapPage}
	for {
		page, err := from.List(ctx, options)
		if err != nil {
			return err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			isDead, err := dead(as[T](item))
			if isDead {
				// Only as it was judged: a revocation may have been made anew since.
				_, _, err = deleteIn.Delete(ctx, as[T](item).GetName(), rest.ValidateAllObjectFunc, metav1.NewRVDeletionPrecondition(as[T](item).GetResourceVersion()))
			}
			if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
				return nil
			}
			return err
		})
		list, _ := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); err != nil || options.Continue == "" {
			return err
		}
	}
}

// issued is what tokens and certificates have in common.
type issued struct {
	user        string
	userUID     types.UID
	expires     metav1.Time
	derivedFrom []string
}

// dead reads users after the list's revision, so one that is missing is not one that
// has yet to be seen.
func (r *Registry) dead(ctx context.Context, credential issued, users map[string]types.UID) (bool, error) {
	if !time.Now().Before(credential.expires.Time) {
		return true, nil
	}
	if _, known := users[credential.user]; !known {
		u, err := r.User(ctx, credential.user)
		if err != nil {
			return false, err
		}
		if users[credential.user] = ""; u != nil {
			users[credential.user] = u.UID
		}
	}
	if users[credential.user] != credential.userUID {
		return true, nil
	}
	// A certificate's revocation can be withdrawn, so only a token's is final.
	for _, id := range credential.derivedFrom {
		if kind, name := identity.SplitID(id); kind == identity.Token {
			if parent, err := r.Token(ctx, name); parent == nil {
				return err == nil, err
			}
		}
	}
	return false, nil
}
