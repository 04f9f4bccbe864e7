package signon

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// This file asks the provider about one user and records the answer, under that user's lock.

const (
	// lockedWorkTimeout bounds the work under an identity's lock, which outlasts it.
	lockedWorkTimeout = 30 * time.Second
	lockLife          = lockedWorkTimeout + 5*time.Second
)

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

// ask has the provider confirm a user, unless another replica just has. othersConfirmed says that it has
// confirmed someone else since it last failed for this user.
func (c *Confirmer) ask(ctx context.Context, was *v1.User, othersConfirmed bool) (u *v1.User, _ error) {
	err := c.withIdentityLock(ctx, *was.Spec.Identity, func(ctx context.Context) (err error) {
		u, err = c.store.Logins().User(ctx, was.Name)
		switch {
		case err != nil:
			return err
		case u == nil || u.UID != was.UID || u.Spec.Disabled || u.Spec.Identity == nil || *u.Spec.Identity != *was.Spec.Identity:
			return refuse("the user %q has just been deleted, disabled or given another identity", was.Name)
		}
		p := c.provider()
		if err := checkConfirmable(p, u); err != nil || time.Now().Before(c.due(u)) {
			return err
		}
		u, err = c.confirm(ctx, p, u, othersConfirmed)
		return err
	})
	return u, storeError(err)
}

func (c *Confirmer) confirm(ctx context.Context, p *provider, u *v1.User, othersConfirmed bool) (*v1.User, error) {
	kept, otherKey, err := c.loadSession(ctx, u)
	switch {
	case err != nil:
		return nil, err
	case otherKey:
		return nil, call.Unavailable("this gateway's seal.key does not open their refresh token; " +
			"if that key has been replaced, sign in again with `gatehouse login`")
	case kept.Token == "":
		return nil, refuse("the user %q must sign in again with `gatehouse login`: the gateway has no refresh token to confirm them with",
			u.Name)
	}
	confirmed, err := c.refresh(ctx, p, u, kept)
	if err == nil {
		c.count(confirmationStep, resultOf(nil))
		return confirmed, nil
	}
	f := failureOf(err, u.Name)
	switch {
	case f.mayBeVerdict && othersConfirmed && c.isOverdue(u):
		f.StatusError = apierrors.NewUnauthorized(
			"the provider has not confirmed them within login.confirmWithin, while it confirms others")
		err = f
	case f.mayBeVerdict || othersConfirmed && !apierrors.IsUnauthorized(err):
		c.noteDoubt(u)
	}
	c.count(confirmationStep, resultOf(err))
	if !apierrors.IsUnauthorized(err) {
		f.log(p.log, "a user could not be confirmed")
		return nil, err
	}
	f.log(p.log, "the provider no longer confirms a user, so their logins end")
	return nil, c.recordRefusal(ctx, u, kept, err)
}

func (c *Confirmer) refresh(ctx context.Context, p *provider, u *v1.User, kept session) (*v1.User, error) {
	answer, err := p.refresh(ctx, kept)
	// Before anything else can fail: the old one may be void now.
	if err == nil && answer.refreshToken != "" && answer.refreshToken != kept.Token {
		kept.Token = answer.refreshToken
		err = c.saveSession(ctx, u, kept)
	}
	if err != nil {
		return nil, err
	}
	who, err := p.identifyRefresh(ctx, kept, u.Status.Groups, answer)
	if err == nil && kept.follow(who) {
		err = c.saveSession(ctx, u, kept)
	}
	if err != nil {
		return nil, err
	}
	return c.record(ctx, u, who, answer)
}

// recordRefusal records a refusal, which ends the user's streams on every replica, and returns it.
func (c *Confirmer) recordRefusal(ctx context.Context, u *v1.User, kept session, why error) error {
	// Strings cannot fail.
	remains, _ := json.Marshal(session{Identity: kept.Identity, MissingGroupClaims: kept.MissingGroupClaims,
		GroupsAtRefusal: u.Status.Groups})
	refused, err := c.store.Logins().SetStatus(ctx, u, v1.UserStatus{Refusal: identity.Excerpt(why.Error(), 1024)})
	if err != nil {
		return why
	}
	if err := cmp.Or(c.store.Logins().EndAll(ctx, u), c.vault.KeepRefreshToken(ctx, u.UID, remains)); err != nil {
		c.log.Warn("could not delete a refused user's logins; they stay refused", "user", u.Name, "error", err)
	}
	return checkConfirmable(c.provider(), refused)
}

// signOn returns the user of someone who has just signed in, and whether the provider can be asked about them again.
func (c *Confirmer) signOn(ctx context.Context, who *person, answer answer) (u *v1.User, renewable bool, _ error) {
	err := c.withIdentityLock(ctx, who.identity, func(ctx context.Context) (err error) {
		if u, err = c.store.Logins().UserFor(ctx, who.identity, who.user.Name); err != nil {
			return err
		}
		before, _, err := c.loadSession(ctx, u)
		if err == nil {
			err = c.checkShedsNoRule(u, who, before)
		}
		if err != nil {
			return err
		}
		kept := newSession(who, answer)
		if kept.Token == "" {
			kept.Token, kept.Scope = before.Token, before.Scope // Some providers give one only at the first consent.
		}
		renewable = kept.Token != ""
		if err = c.saveSession(ctx, u, kept); err == nil {
			u, err = c.record(ctx, u, who, answer)
		}
		return err
	})
	return u, renewable, err
}

// checkShedsNoRule refuses a sign-on that lacks a claim by which a rule bound its user. They can bring that
// about themselves, by asking the provider for fewer scopes.
func (c *Confirmer) checkShedsNoRule(u *v1.User, who *person, before session) error {
	gone := who.vanishedClaim(before)
	if gone == "" {
		return nil
	}
	was, wouldBe := u.DeepCopy(), u.DeepCopy()
	if u.Status.Refusal != "" {
		was.Status.Groups = before.GroupsAtRefusal
	}
	wouldBe.Status.Groups = who.user.Groups
	rule := c.shedRule(identity.UserOf(was), identity.UserOf(wouldBe))
	if rule == "" {
		return nil
	}
	return refusal(fmt.Sprintf("the provider no longer sends the claim %q, by which %s has bound the user", gone, rule),
		fmt.Sprintf("if they have left their last group, run `gatehouse user unlink`, and `gatehouse user link` with the subject %q; "+
			"otherwise have the provider send that claim, and see login.provider.scopes", who.identity.Subject))
}

func (c *Confirmer) record(ctx context.Context, u *v1.User, who *person, answer answer) (*v1.User, error) {
	c.settleDoubts(ctx, u, answer.asked)
	return c.store.Logins().SetStatus(ctx, u, v1.UserStatus{
		Groups: who.user.Groups, ConfirmedAt: metav1.NewMicroTime(answer.asked), Series: cmp.Or(u.Status.Series, rand.Text()),
	})
}
