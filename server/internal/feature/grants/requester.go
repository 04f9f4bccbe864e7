package grants

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Users finds one by name, and returns nil if there is none.
type Users func(ctx context.Context, name string) (*v1.User, error)

// requesterOf returns the User who asked for a grant, or nil if they have been deleted.
func (users Users) requesterOf(ctx context.Context, g *v1.Grant) (*v1.User, error) {
	u, err := users(ctx, g.Spec.User)
	if err != nil {
		return nil, call.Unavailable("the user %q, who asked for the grant, could not be read from the store", g.Spec.User)
	}
	if u == nil || u.UID != g.Status.UserUID {
		return nil, nil
	}
	return u, nil
}

// includeRequester knows the requester by their name, which another source's credential may share, and by their
// identity at the provider, whose ID token may be mapped to another name.
func (users Users) includeRequester(ctx context.Context, g *v1.Grant, people ...v1.Principal) (bool, error) {
	for _, p := range people {
		if p.Name == g.Spec.User {
			return true, nil
		}
		if p.Identity == (v1.Identity{}) {
			continue
		}
		requester, err := users.requesterOf(ctx, g)
		if err != nil || requester != nil && requester.Spec.Identity != nil && *requester.Spec.Identity == p.Identity {
			return err == nil, err
		}
	}
	return false, nil
}

type issuersKey struct{}

// withIssuersOf returns a context within which the store is asked at most once who issued the caller's credential.
func (s *Service) withIssuersOf(ctx context.Context, caller *identity.Caller) context.Context {
	if ctx.Value(issuersKey{}) != nil {
		return ctx
	}
	read := sync.OnceValues(func() ([]v1.Principal, error) { return s.Issuers(ctx, caller.Credential) })
	return context.WithValue(ctx, issuersKey{}, read)
}

// checkNotIssuedByRequester refuses a credential that the requester may have kept a copy of.
func (s *Service) checkNotIssuedByRequester(ctx context.Context, caller *identity.Caller, g *v1.Grant) error {
	readIssuers, _ := s.withIssuersOf(ctx, caller).Value(issuersKey{}).(func() ([]v1.Principal, error))
	issuers, err := readIssuers()
	if err != nil {
		return call.Unavailable("the store could not say who issued the credential of user %q", caller.User.Name)
	}
	issued, err := s.User.includeRequester(ctx, g, issuers...)
	if issued {
		return fmt.Errorf("%q, who asked for it, issued this credential or one that led to it; "+
			"use a sign-on, or a credential that someone else has issued", g.Spec.User)
	}
	return err
}

// activeRequester returns whom an approval would give the grant to, unless they are shut out.
func (s *Service) activeRequester(ctx context.Context, g *v1.Grant) (*user.DefaultInfo, error) {
	u, err := s.User.requesterOf(ctx, g)
	switch {
	case err != nil:
		return nil, err
	case u == nil:
		err = errors.New("has been deleted; deny it")
	case u.Spec.Disabled:
		err = errors.New("is disabled; deny it, or have them enabled first")
	default:
		return identity.UserOf(u), nil
	}
	return nil, apierrors.NewForbidden(groupResource(), g.Name, fmt.Errorf("the user %q, who asked for it, %w", g.Spec.User, err))
}
