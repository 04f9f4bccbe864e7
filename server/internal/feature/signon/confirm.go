package signon

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/storage"
)

const (
	// maxPause is the longest wait before a provider that failed is asked about a user again.
	maxPause = 10 * time.Second
	// failingProviderWait is how long a request or a stream waits, past login.confirmWithin, for a provider that has just failed.
	failingProviderWait = time.Second
)

// Confirmer has the provider confirm users. A user has one refresh token, that of their latest
// sign-on, whatever logins they have; and only one replica at a time uses it, since each use may
// rotate it. Only users who use a credential are asked about.
type Confirmer struct {
	current  *Current
	store    *storage.Store
	vault    *storage.Vault
	count    func(step, result string)
	log      *slog.Logger
	shedRule func(was, wouldBe *user.DefaultInfo) string

	mu sync.Mutex
	// attempts holds those under way, and those that have just failed.
	attempts map[types.UID]*attempt
	doubts   map[types.UID]doubt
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

// NewConfirmer reads the options Sources, Store, Vault, ShedRule, Count and Log. Run must follow.
func NewConfirmer(o Options) *Confirmer {
	return &Confirmer{
		current: o.Sources, store: o.Store, vault: o.Vault, count: o.Count, log: o.Log, shedRule: o.ShedRule,
		attempts: map[types.UID]*attempt{}, doubts: map[types.UID]doubt{},
	}
}

// provider is nil if there is none.
func (c *Confirmer) provider() *provider { return c.current.sources.Load().provider }

func (c *Confirmer) within() time.Duration { return c.current.sources.Load().confirmWithin }

// Confirm is authn.Authenticator.Confirm. From half the bound on it asks in the background, so that
// a request waits for the provider only after a silence or an outage.
func (c *Confirmer) Confirm(ctx context.Context, u *v1.User) (*v1.User, time.Time, error) {
	if err := checkConfirmable(c.provider(), u); err != nil {
		return nil, time.Time{}, err
	}
	now := time.Now()
	if due := c.due(u); now.Before(due) {
		return u, due, nil
	}
	a := c.attempt(ctx, u)
	if left := u.Status.ConfirmedAt.Add(c.within()).Sub(now); left > 0 {
		return u, now.Add(min(left, c.pause())), nil
	}
	u, err := a.wait(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	return u, c.due(u), nil
}

func (c *Confirmer) due(u *v1.User) time.Time { return u.Status.ConfirmedAt.Add(c.within() / 2) }

func (c *Confirmer) pause() time.Duration { return min(c.within()/10, maxPause) }

// checkConfirmable refuses a user about whom the provider cannot be asked.
func checkConfirmable(p *provider, u *v1.User) error {
	switch {
	case p == nil || p.settings.Issuer != u.Spec.Identity.Issuer:
		return refuse("the user %q belongs to the provider %s, which is not this gateway's login.provider; "+
			"an administrator can link them again, or unlink them",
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
		a.err = call.ShuttingDown()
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
		a.user, a.err = c.ask(detached, u, false)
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

// Run lasts until the context ends. It then waits for the attempts, since one that is cut short may lose a rotated token.
func (c *Confirmer) Run(ctx context.Context) {
	<-ctx.Done()
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.running.Wait()
}
