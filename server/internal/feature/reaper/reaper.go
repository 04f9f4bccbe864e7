// Package reaper deletes the records of credentials that can never work again, and the
// revocations of expired certificates.
//
// It trusts the own API. It only tidies: authentication refuses those credentials
// anyway. Each record is deleted only in the version that was judged.
package reaper

import (
	"context"
	"errors"
	"log/slog"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	minPause, maxPause = 10 * time.Second, time.Hour
	// revocationGrace allows for clocks that disagree about a certificate's end.
	revocationGrace = 24 * time.Hour
	// idleGrace allows for uses that have yet to be written down.
	idleGrace = 2 * time.Minute
)

// Component is what the reaper may do on the own API.
func Component() component.Component {
	return component.Component{Name: "reaper", Rules: []rbacv1.PolicyRule{
		component.Rule("list delete", v1.GroupName, "accesstokens certificates certificaterevocations sshkeys passkeys"),
		component.Rule("get", v1.GroupName, "accesstokens sshkeys users"),
	}}
}

// Reaper reaps through a client of gatehouse.auth/v1.
type Reaper struct {
	Client  rest.Interface
	LastUse func(*v1.AccessToken) time.Time
	Log     *slog.Logger
}

// Run reaps until the context ends.
func (r *Reaper) Run(ctx context.Context) {
	for pause := minPause; sleep.For(ctx, pause); {
		began := time.Now()
		if err := r.reap(ctx); err != nil && ctx.Err() == nil {
			r.Log.Warn("could not delete dead tokens; they stay refused", "error", err)
		}
		// A pass reads every token, and rests for most of its time, so a large store gets about 1%.
		pause = min(max(minPause, 10*time.Since(began)), maxPause)
	}
}

func (r *Reaper) reap(ctx context.Context) error {
	users := map[string]types.UID{}
	return errors.Join(
		sweep(ctx, r.Client, "accesstokens", func(t *v1.AccessToken) (bool, error) {
			if timeout := t.Spec.InactivityTimeout; timeout != nil && time.Since(r.LastUse(t)) > timeout.Duration+idleGrace {
				return true, nil
			}
			return r.dead(ctx, issued{t.Spec.User, t.Status.UserUID, t.Status.ExpiresAt, t.Status.DerivedFrom}, users)
		}),
		sweep(ctx, r.Client, "certificates", func(c *v1.Certificate) (bool, error) {
			return r.dead(ctx, issued{c.Status.User, c.Status.UserUID, c.Status.ExpiresAt, c.Status.DerivedFrom}, users)
		}),
		sweep(ctx, r.Client, "sshkeys", func(k *v1.SSHKey) (bool, error) { return r.userGone(ctx, k.Spec.User, k.Status.UserUID, users) }),
		sweep(ctx, r.Client, "passkeys", func(k *v1.Passkey) (bool, error) {
			return r.userGone(ctx, k.Spec.User, k.Status.UserUID, users)
		}),
		sweep(ctx, r.Client, "certificaterevocations", func(c *v1.CertificateRevocation) (bool, error) {
			return c.Spec.ExpiresAt != nil && time.Since(c.Spec.ExpiresAt.Time) > revocationGrace, nil
		}))
}

// issued is what tokens and certificates have in common.
type issued struct {
	user        string
	userUID     types.UID
	expires     metav1.Time
	derivedFrom []string
}

// userGone believes what it remembers only where that spares a record. It condemns one by a
// reading from after the record's, so a user who is missing is not one that has yet to be seen.
func (r *Reaper) userGone(ctx context.Context, name string, uid types.UID, users map[string]types.UID) (bool, error) {
	if users[name] != uid {
		live, err := r.liveUID(ctx, "users", identity.ObjectName(name))
		if err != nil {
			return false, err
		}
		users[name] = live
	}
	return users[name] != uid, nil
}

func (r *Reaper) dead(ctx context.Context, credential issued, users map[string]types.UID) (bool, error) {
	if !time.Now().Before(credential.expires.Time) {
		return true, nil
	}
	if gone, err := r.userGone(ctx, credential.user, credential.userUID, users); gone || err != nil {
		return gone, err
	}
	// A certificate's revocation can be withdrawn, so only a token's and a key's are final.
	for _, id := range credential.derivedFrom {
		switch kind, name := identity.SplitID(id); kind {
		case identity.Token:
			if parent, err := r.liveUID(ctx, "accesstokens", name); parent == "" {
				return err == nil, err
			}
		case identity.SSHKey:
			name, uid := identity.SplitSSHKeyName(name)
			if parent, err := r.liveUID(ctx, "sshkeys", name); parent != uid {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// liveUID is empty for an object that is absent or being deleted.
func (r *Reaper) liveUID(ctx context.Context, resource, name string) (types.UID, error) {
	found, err := r.Client.Get().Resource(resource).Name(name).Do(ctx).Get()
	if object, ok := found.(metav1.Object); ok && err == nil && object.GetDeletionTimestamp() == nil {
		return object.GetUID(), nil
	}
	return "", utilerrors.FilterOut(err, apierrors.IsNotFound)
}
