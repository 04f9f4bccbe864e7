package signon

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/storage"
)

const (
	// lockedWorkTimeout bounds the work under an identity's lock, which outlasts it.
	lockedWorkTimeout = 30 * time.Second
	lockLife          = lockedWorkTimeout + 5*time.Second
	// maxPause is the longest wait before a provider that failed is asked about a user again.
	maxPause = 10 * time.Second
	// failingProviderWait is how long a request or a stream waits, past login.confirmWithin, for a provider that has just failed.
	failingProviderWait = time.Second
)

// Confirmer has the provider confirm users. A user has one refresh token, that of their latest
// sign-on, whatever logins they have; and only one replica at a time uses it, since each use may
// rotate it. Only users who use a credential are asked about.
type Confirmer struct {
	provider *Provider
	store    *storage.Store
	vault    *storage.Vault
	within   time.Duration
	log      *slog.Logger

	mu sync.Mutex
	// attempts holds those under way, and those that have just failed.
	attempts map[types.UID]*attempt
	closed   bool
	running  sync.WaitGroup
}

type attempt struct {
	// earlier is the failure of the attempt before, if that was just now.
	earlier error
	// retryAt is set by a failure, under Confirmer.mu.
	retryAt time.Time

	done chan struct{}
	user *v1.User
	err  error
}

// wait keeps a provider that hangs from holding a stream open past the bound.
func (a *attempt) wait(ctx context.Context) (*v1.User, error) {
	var enough <-chan time.Time
	if a.earlier != nil {
		enough = time.After(failingProviderWait)
	}
	select {
	case <-a.done:
		return a.user, a.err
	case <-enough:
		return nil, a.earlier
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// NewConfirmer reads the options Config, Provider, Store, Vault and Log.
func NewConfirmer(o Options) *Confirmer {
	return &Confirmer{
		provider: o.Provider,
		store:    o.Store,
		vault:    o.Vault,
		within:   o.Config.Login.ConfirmWithin.Duration(),
		log:      o.Log,
		attempts: map[types.UID]*attempt{},
	}
}

// Confirm is authn.Authenticator.Confirm. From half the bound on it asks in the background, so that
// a request waits for the provider only after a silence or an outage.
func (c *Confirmer) Confirm(ctx context.Context, u *v1.User) (*v1.User, time.Time, error) {
	if err := c.checkConfirmable(u); err != nil {
		return nil, time.Time{}, err
	}
	now := time.Now()
	if due := c.due(u); now.Before(due) {
		return u, due, nil
	}
	a := c.attempt(ctx, u)
	if left := u.Status.ConfirmedAt.Add(c.within).Sub(now); left > 0 {
		return u, now.Add(min(left, c.pause())), nil
	}
	u, err := a.wait(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	return u, c.due(u), nil
}

func (c *Confirmer) due(u *v1.User) time.Time { return u.Status.ConfirmedAt.Add(c.within / 2) }

func (c *Confirmer) pause() time.Duration { return min(c.within/10, maxPause) }

// checkConfirmable refuses a user about whom the provider cannot be asked.
func (c *Confirmer) checkConfirmable(u *v1.User) error {
	switch {
	case c.provider == nil || c.provider.settings.Issuer != u.Spec.Identity.Issuer:
		return refuse("the user %q belongs to the provider %s, which is not this gateway's login.provider; "+
			"an administrator can link them anew, or unlink them",
			u.Name, u.Spec.Identity.Issuer)
	case u.Status.Refusal != "":
		return refuse("the user %q must sign in again with `gatehouse login`: %s", u.Name, u.Status.Refusal)
	case u.Status.Series == "":
		return refuse("no credential of user %q works until they have signed in with `gatehouse login`", u.Name)
	}
	return nil
}

// attempt joins the user's attempt, or begins one.
func (c *Confirmer) attempt(ctx context.Context, u *v1.User) *attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := &attempt{done: make(chan struct{})}
	if last := c.attempts[u.UID]; last != nil {
		if last.retryAt.IsZero() || time.Now().Before(last.retryAt) {
			return last
		}
		a.earlier = last.err
	}
	if c.closed {
		a.err = call.Unavailable("the gateway is shutting down")
		close(a.done)
		return a
	}
	c.attempts[u.UID] = a
	forget := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.attempts[u.UID] == a {
			delete(c.attempts, u.UID)
		}
	}
	c.running.Go(func() {
		defer close(a.done)
		// Detached, so that neither one caller's leaving nor their budget fails the others.
		detached := budget.NewContext(context.WithoutCancel(ctx), nil)
		a.err = storeError(c.withIdentityLock(detached, *u.Spec.Identity, func(ctx context.Context) (err error) {
			a.user, err = c.ask(ctx, u)
			return err
		}))
		if a.err == nil {
			forget()
			return
		}
		if !apierrors.IsUnauthorized(a.err) {
			a.err = call.Unavailable("the user %q could not be confirmed within login.confirmWithin: %v", u.Name, a.err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		a.retryAt = time.Now().Add(c.pause())
		time.AfterFunc(3*c.pause(), forget)
	})
	return a
}

// close waits for the attempts, since one that is cut short may lose a rotated token.
func (c *Confirmer) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.running.Wait()
}

// withIdentityLock works under an identity's lock. Once begun, the work does not end with the context.
func (c *Confirmer) withIdentityLock(ctx context.Context, id v1.Identity, work func(context.Context) error) error {
	name := sha256.Sum256([]byte(id.Issuer + "\x00" + id.Subject))
	// Long enough to outlast the lock of a replica that has died.
	waiting, stop := context.WithTimeout(ctx, lockLife+5*time.Second)
	defer stop()
	unlock, err := c.store.Lock(waiting, "identities/"+hex.EncodeToString(name[:]), lockLife)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockedWorkTimeout)
	defer cancel()
	return work(ctx)
}

// ask has the provider confirm a user, unless another replica just has.
func (c *Confirmer) ask(ctx context.Context, was *v1.User) (*v1.User, error) {
	u, err := c.store.Logins().User(ctx, was.Name)
	switch {
	case err != nil:
		return nil, err
	case u == nil || u.UID != was.UID || u.Spec.Disabled || u.Spec.Identity == nil || *u.Spec.Identity != *was.Spec.Identity:
		return nil, refuse("the user %q has just been deleted, disabled or given another identity", was.Name)
	case c.checkConfirmable(u) != nil || time.Now().Before(c.due(u)):
		return u, c.checkConfirmable(u)
	}
	token, otherKey, err := c.loadRefreshToken(ctx, u)
	switch {
	case err != nil:
		return nil, err
	case otherKey:
		return nil, call.Unavailable("this gateway's seal.key does not open their refresh token; " +
			"if that key has been replaced, sign in again with `gatehouse login`")
	case token == "":
		return nil, refuse("the user %q must sign in again with `gatehouse login`: the gateway has no refresh token to confirm them with",
			u.Name)
	}
	confirmed, err := c.refresh(ctx, u, token)
	if apierrors.IsUnauthorized(err) {
		return nil, c.recordRefusal(ctx, u, err)
	}
	return confirmed, err
}

func (c *Confirmer) refresh(ctx context.Context, u *v1.User, token string) (*v1.User, error) {
	answer, err := c.provider.refresh(ctx, token)
	// Before anything else can fail: the old one may be void now.
	if err == nil && answer.refreshToken != "" && answer.refreshToken != token {
		err = c.saveRefreshToken(ctx, u, answer.refreshToken)
	}
	if err != nil {
		return nil, err
	}
	person, err := c.provider.verify(ctx, answer)
	// A wrong signature, time or audience says nothing of the user, and would end everyone's login.
	if apierrors.IsUnauthorized(err) && strings.Contains(err.Error(), "oidc: verify token") {
		err = c.provider.unavailable(err)
	}
	if err != nil {
		return nil, err
	}
	if person.Credential.Identity != *u.Spec.Identity {
		return nil, refuse("the provider answered for another subject")
	}
	return c.record(ctx, u, person, answer)
}

// recordRefusal records a refusal, which ends the user's streams on every replica, and returns it.
func (c *Confirmer) recordRefusal(ctx context.Context, u *v1.User, why error) error {
	c.log.Info("the provider no longer confirms a user, so their logins end", "user", u.Name, "reason", why)
	refused, err := c.store.Logins().SetStatus(ctx, u, v1.UserStatus{Refusal: identity.Excerpt(why.Error(), 1024)})
	if err != nil {
		return why
	}
	if err := cmp.Or(c.store.Logins().EndAll(ctx, u), c.vault.KeepRefreshToken(ctx, u.UID, nil)); err != nil {
		c.log.Warn("could not delete a refused user's logins; they stay refused", "user", u.Name, "error", err)
	}
	return c.checkConfirmable(refused)
}

// signOn returns the user of someone who has just signed in, and whether the provider can be asked about them again.
func (c *Confirmer) signOn(ctx context.Context, person *identity.Caller, answer answer) (u *v1.User, renewable bool, _ error) {
	err := c.withIdentityLock(ctx, person.Credential.Identity, func(ctx context.Context) (err error) {
		if u, err = c.store.Logins().UserFor(ctx, person.Credential.Identity, person.User.Name); err != nil {
			return err
		}
		// Some providers give one only at the first consent.
		token := answer.refreshToken
		if token == "" {
			token, _, err = c.loadRefreshToken(ctx, u)
		} else {
			err = c.saveRefreshToken(ctx, u, token)
		}
		renewable = token != ""
		if err == nil {
			u, err = c.record(ctx, u, person, answer)
		}
		return err
	})
	return u, renewable, err
}

func (c *Confirmer) record(ctx context.Context, u *v1.User, person *identity.Caller, answer answer) (*v1.User, error) {
	return c.store.Logins().SetStatus(ctx, u, v1.UserStatus{
		Groups: person.User.Groups, ConfirmedAt: metav1.NewMicroTime(answer.asked), Series: cmp.Or(u.Status.Series, rand.Text()),
	})
}
