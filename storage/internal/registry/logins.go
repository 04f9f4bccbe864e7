package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
)

// These bound what sign-ons, renewals and exchanges can put into etcd for one user.
const (
	maxLogins         = 50
	maxTokensOfALogin = 10
	maxWorkloadTokens = 5000
)

// Logins writes the users and tokens of sign-ons. It authorizes nothing: its caller has checked who asks.
type Logins struct{ registry *Registry }

// Logins returns them.
func (r *Registry) Logins() Logins { return Logins{r} }

// asGateway is the context of a write that no request to the own API asks for.
func asGateway(ctx context.Context) context.Context {
	return identity.NewContext(request.WithNamespace(ctx, ""), &identity.Caller{
		User: &user.DefaultInfo{Name: "system:gatehouse:login"}, Credential: identity.Credential{Kind: identity.Loopback},
	})
}

// User reads a user from etcd, and not from a cache; nil means that there is none.
func (l Logins) User(ctx context.Context, name string) (*v1.User, error) {
	return l.registry.User(ctx, name)
}

// UserFor returns an identity's user, whatever that is called. Without one it adds one of the
// name, unless that is taken.
func (l Logins) UserFor(ctx context.Context, id v1.Identity, name string) (*v1.User, error) {
	r := l.registry
	u, err := r.User(ctx, name)
	nameIsDisabled := u != nil && u.Spec.Disabled
	if err == nil && identityOf(u) != id {
		u, err = r.userOf(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	if u != nil {
		return r.issuableUser(ctx, u.Name)
	}
	if nameIsDisabled {
		return r.issuableUser(ctx, name)
	}
	asked := &v1.User{ObjectMeta: metav1.ObjectMeta{Name: identity.ObjectName(name)}, Spec: v1.UserSpec{Identity: &id}}
	created, err := r.users.Create(asGateway(ctx), asked, rest.ValidateAllObjectFunc, &metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil, apierrors.NewForbidden(ownResource(UsersResource), name, fmt.Errorf(
			"the name is another user's, and a sign-on takes none over; "+
				"if it is yours, have an administrator link it to the subject %q with `gatehouse user link`", id.Subject))
	}
	if err != nil {
		return nil, err
	}
	return WithUserName(as[*v1.User](created)), nil
}

// SetStatus records what the provider has said, unless the user has become another since it was read.
func (l Logins) SetStatus(ctx context.Context, u *v1.User, status v1.UserStatus) (*v1.User, error) {
	key, err := l.registry.users.KeyFunc(ctx, identity.ObjectName(u.Name))
	if err != nil {
		return nil, err
	}
	changed := apierrors.NewUnauthorized(fmt.Sprintf("the user %q has just been deleted, or given another identity", u.Name))
	updated := &v1.User{}
	err = l.registry.users.Storage.Storage.GuaranteedUpdate(ctx, key, updated, false, nil,
		storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
			now := as[*v1.User](obj)
			if now.UID != u.UID || identityOf(now) != identityOf(u) {
				return nil, changed
			}
			now.Status = status
			return now, nil
		}), nil)
	if storage.IsNotFound(err) {
		err = changed
	}
	return WithUserName(updated), err
}

// Begin returns a new login of a confirmed user, with its secret. Their oldest ones make room for it.
func (l Logins) Begin(
	ctx context.Context, u *v1.User, description string, signedOn time.Time, life time.Duration,
) (*v1.AccessToken, error) {
	defer l.registry.tokens.lockUser(u.Name)()
	logins, err := l.tokensOf(ctx, u.Name, func(t *v1.AccessToken) bool { return t.Status.Series != "" })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(logins, func(a, b v1.AccessToken) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, oldest := range logins[:max(0, len(logins)+1-maxLogins)] {
		if err := l.End(ctx, oldest.Name); err != nil {
			return nil, err
		}
	}
	return l.add(ctx, identity.Credential{}, v1.AccessTokenSpec{User: u.Name, Login: true, Description: description}, v1.AccessTokenStatus{
		UserUID: u.UID, ExpiresAt: expiryAfter(life), IssuedBy: u.Name, SignedOnAt: metav1.NewTime(signedOn), Series: u.Status.Series,
	})
}

// Renew returns a short-lived token of a login, with its secret.
func (l Logins) Renew(ctx context.Context, login *identity.Caller, life time.Duration) (*v1.AccessToken, error) {
	name, parent := login.User.Name, login.Credential
	defer l.registry.tokens.lockUser(name)()
	live, err := l.tokensOf(ctx, name, func(t *v1.AccessToken) bool {
		return t.Status.Login == parent.Name && time.Now().Before(t.Status.ExpiresAt.Time)
	})
	if err != nil {
		return nil, err
	}
	if len(live) >= maxTokensOfALogin {
		return nil, apierrors.NewTooManyRequests(
			fmt.Sprintf("the login already has %d tokens that have not expired; use one of them", len(live)), 0)
	}
	expires := expiryAfter(life)
	if expires.After(parent.Expires) {
		expires.Time = parent.Expires
	}
	return l.add(ctx, parent,
		v1.AccessTokenSpec{
			User:        name,
			Description: "a login's short-lived token",
			Scopes:      parent.Scopes.Texts(),
			Clusters:    parent.Clusters,
		},
		v1.AccessTokenStatus{
			UserUID:     parent.UserUID,
			ExpiresAt:   expires,
			IssuedBy:    name,
			Login:       parent.Name,
			DerivedFrom: append(slices.Clone(parent.DerivedFrom), parent.ID()),
		})
}

// IssueToWorkload returns a token for a machine's user, with its secret.
func (l Logins) IssueToWorkload(ctx context.Context, spec v1.AccessTokenSpec, issuedBy string) (*v1.AccessToken, error) {
	u, err := l.registry.issuableUser(ctx, spec.User)
	switch {
	case apierrors.IsNotFound(err):
		return nil, apierrors.NewForbidden(ownResource(UsersResource), spec.User,
			errors.New("the workload's user does not exist; an administrator adds it with `gatehouse user add`"))
	case err != nil:
		return nil, err
	case u.Spec.Identity != nil:
		return nil, apierrors.NewForbidden(ownResource(UsersResource), spec.User,
			errors.New("it is a person's, who signs in with the provider; a workload needs a user of its own"))
	}
	defer l.registry.tokens.lockUser(u.Name)()
	if err := l.registry.tokens.checkQuota(ctx, u.Name, maxWorkloadTokens); err != nil {
		return nil, err
	}
	return l.add(ctx, identity.Credential{}, spec,
		v1.AccessTokenStatus{UserUID: u.UID, ExpiresAt: expiryAfter(spec.TTL.Duration), IssuedBy: issuedBy})
}

// End deletes a login, if it is there. Its tokens stop working, and are left to the reaper.
func (l Logins) End(ctx context.Context, name string) error {
	t := l.registry.tokens
	_, _, err := t.all.Delete(asGateway(ctx), name, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		auditnote.Add(ctx, auditnote.Revoked, identity.Credential{Kind: identity.Token, Name: name}.ID())
		_ = t.revoked.Add(ctx, name) // A full store must not stop a logout.
	}
	return err
}

// EndAll deletes a user's logins, those by SSH key too.
func (l Logins) EndAll(ctx context.Context, u *v1.User) error {
	logins, err := l.tokensOf(ctx, u.Name, func(t *v1.AccessToken) bool { return t.Spec.Login && t.Status.UserUID == u.UID })
	for _, login := range logins {
		err = errors.Join(err, l.End(ctx, login.Name))
	}
	return err
}

func (l Logins) tokensOf(ctx context.Context, name string, wanted func(*v1.AccessToken) bool) ([]v1.AccessToken, error) {
	found, err := l.registry.tokens.byUser.List(inFolderOf(ctx, name), &internalversion.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(as[*v1.AccessTokenList](found).Items, func(t v1.AccessToken) bool { return !wanted(&t) }), nil
}

func (l Logins) add(
	ctx context.Context, parent identity.Credential, spec v1.AccessTokenSpec, status v1.AccessTokenStatus,
) (*v1.AccessToken, error) {
	secret, name := identity.NewToken()
	if spec.TTL == nil {
		spec.TTL = &metav1.Duration{Duration: time.Until(status.ExpiresAt.Time).Truncate(time.Second) + time.Second}
	}
	record := &v1.AccessToken{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec, Status: status}
	l.registry.pinClusters(record, parent)
	created, err := l.registry.tokens.all.Create(asGateway(ctx), record, rest.ValidateAllObjectFunc, &metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	noteIssued(ctx, identity.Credential{Kind: identity.Token, Name: name}, spec.User, status.ExpiresAt.Time)
	record = as[*v1.AccessToken](created)
	record.Status.Token = secret
	return record, nil
}

// expiryAfter rounds down, as stored times have whole seconds.
func expiryAfter(life time.Duration) metav1.Time {
	return metav1.NewTime(time.Now().Add(life).Truncate(time.Second))
}
