package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
)

const (
	defaultTTL = 24 * time.Hour
	// maxDerivations bounds the look-ups that one request can need.
	maxDerivations = 5
)

// terms are what a new credential of any kind is issued under.
type terms struct {
	user        *v1.User
	issuedBy    string
	issuerChain []v1.Principal
	ttl         time.Duration
	expires     time.Time
	derivedFrom []string
	selfService bool
}

// termsFor decides whether the caller may have a credential issued for a user.
func (r *Registry) termsFor(ctx context.Context, kind schema.GroupKind, name string, ttl *metav1.Duration, asLogin bool) (terms, error) {
	caller, err := callerOf(ctx)
	if err != nil {
		return terms{}, err
	}
	self, hasUser := caller.Self()
	t := terms{issuedBy: caller.Real().Name, selfService: hasUser && name == caller.User.Name}
	login := caller.Credential.Kind == identity.SSHKey
	if login && !t.selfService {
		return terms{}, apierrors.NewForbidden(ownResource(UsersResource), name,
			errors.New("an SSH login yields a token only for the key's own user"))
	}
	if !t.selfService {
		// Before the look-up, so that a refusal does not tell which users exist.
		action := "issuing a credential for anyone but the User that one's own credential is bound to"
		if err := r.require(ctx, issueFor(name), action); err != nil {
			return terms{}, err
		}
	}
	if t.ttl, err = r.lifetime(kind, ttl); err != nil {
		return terms{}, err
	}
	if t.user, err = r.issuableUser(ctx, name); err != nil {
		return terms{}, err
	}
	if t.selfService && t.user.UID != self {
		return terms{}, apierrors.NewUnauthorized("the credential's user has been deleted")
	}
	if err := r.checkShedsNoRule(caller, t.user); err != nil {
		return terms{}, err
	}
	from, err := r.lineageOf(ctx, caller.Credential)
	if err != nil {
		return terms{}, err
	}
	if t.issuerChain, err = from.issuerChainFor(name, caller); err != nil {
		return terms{}, err
	}
	// Stored times have whole seconds; rounding down never outlasts what was asked.
	t.expires = time.Now().Add(t.ttl).Truncate(time.Second)
	parent, tooLong := caller.Credential, "a login's token lasts no longer than the gateway's authentication.sshLoginTTL"
	if asLogin {
		maxAge, _ := r.options.LoginLimits()
		parent.Expires = time.Now().Add(maxAge).Truncate(time.Second)
		tooLong = "a login lasts no longer than the gateway's login.maxAge"
	}
	if limit := parent.Expires; login && (t.expires.After(limit) || ttl == nil && time.Until(limit) <= r.options.MaxTTL) {
		if ttl != nil && t.expires.Sub(limit) > time.Minute {
			warning.AddWarning(ctx, "", tooLong)
		}
		t.expires, t.ttl = limit, time.Until(limit).Round(time.Second)
	}
	// By the credential, not by selfService, so that --as is no way to outlive it.
	if parent.UserUID == t.user.UID || parent.Limited() {
		return t, t.deriveFrom(ctx, parent, from)
	}
	return t, nil
}

func (r *Registry) lifetime(kind schema.GroupKind, ttl *metav1.Duration) (time.Duration, error) {
	if ttl == nil {
		return min(defaultTTL, r.options.MaxTTL), nil
	}
	if ttl.Duration < time.Second || ttl.Duration > r.options.MaxTTL {
		return 0, apierrors.NewInvalid(kind, "", field.ErrorList{field.Invalid(field.NewPath("spec", "ttl"), ttl.Duration.String(),
			fmt.Sprintf("must be between 1s and %s, the gateway's authentication.maxTTL", r.options.MaxTTL))})
	}
	return ttl.Duration, nil
}

func (r *Registry) issuableUser(ctx context.Context, name string) (*v1.User, error) {
	u, err := r.User(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case u == nil:
		return nil, apierrors.NewNotFound(ownResource(UsersResource), name)
	case u.Spec.Disabled:
		return nil, apierrors.NewForbidden(ownResource(UsersResource), name, errors.New("the user is disabled; enable it first"))
	}
	return u, nil
}

func (t *terms) deriveFrom(ctx context.Context, parent identity.Credential, from lineage) error {
	if len(from.credentials) > maxDerivations {
		return apierrors.NewForbidden(ownResource(UsersResource), t.user.Name,
			fmt.Errorf("this credential is already %d derivations from the one first issued; use an earlier one", maxDerivations))
	}
	// Another user's token is checked as a whole, with its own parents. Listed here, their login would be taken for this user's.
	if parent.UserUID == t.user.UID {
		t.derivedFrom = slices.Clone(parent.DerivedFrom)
	}
	t.derivedFrom = append(t.derivedFrom, parent.ID())
	if t.expires.After(parent.Expires) {
		t.expires = parent.Expires
		warning.AddWarning(ctx, "", "the new credential ends at "+t.expires.UTC().Format(time.RFC3339)+", with the one that asked for it")
	}
	return nil
}

// noteIssued tells the audit log of a credential, whose request and reply it never sees.
func noteIssued(ctx context.Context, credential identity.Credential, user string, expires time.Time) {
	auditnote.Add(ctx, auditnote.Issued, credential.ID())
	auditnote.Add(ctx, auditnote.IssuedFor, user)
	auditnote.Add(ctx, auditnote.IssuedUntil, expires.UTC().Format(time.RFC3339))
}
