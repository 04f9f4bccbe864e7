package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// maxIssuers bounds a record's issuerChain.
const maxIssuers = 16

// lineage is where a credential comes from.
type lineage struct {
	// credentials holds its own ID, and those of all that it ends with.
	credentials []string
	// issuers had a hand in one of those.
	issuers []v1.Principal
}

// origin is what the record of a token, a certificate or a key says of its making.
type origin struct {
	user, issuedBy string
	issuerChain    []v1.Principal
	derivedFrom    []string
}

// Issuers returns the other users who issued a credential, or one that led to it.
func (r *Registry) Issuers(ctx context.Context, credential identity.Credential) ([]v1.Principal, error) {
	l, err := r.lineageOf(ctx, credential)
	return l.issuers, err
}

func (r *Registry) lineageOf(ctx context.Context, credential identity.Credential) (l lineage, _ error) {
	if credential.UserUID == "" {
		return l, nil // The gateway has no record of it.
	}
	// A certificate names its parents itself, also if a restore has lost its record.
	l.credentials = appendNew([]string{credential.ID()}, credential.DerivedFrom...)
	for i := 0; i < len(l.credentials); i++ {
		o, err := r.originOf(ctx, l.credentials[i])
		if err != nil {
			return lineage{}, err
		}
		l.credentials, l.issuers = appendNew(l.credentials, o.derivedFrom...), appendNew(l.issuers, o.issuerChain...)
		// Format 1 allows a record that names only the last issuer.
		if len(o.issuerChain) == 0 && o.issuedBy != o.user && o.issuedBy != identity.Admin {
			l.issuers = appendNew(l.issuers, v1.Principal{Name: o.issuedBy})
		}
	}
	return l, nil
}

// originOf is zero for a credential without a record.
func (r *Registry) originOf(ctx context.Context, id string) (origin, error) {
	kind, name := identity.SplitID(id)
	switch kind {
	case identity.Token:
		t, err := r.Token(ctx, name)
		if t == nil {
			return origin{}, err
		}
		return origin{t.Spec.User, t.Status.IssuedBy, t.Status.IssuerChain, t.Status.DerivedFrom}, nil
	case identity.Certificate:
		c, err := r.certificates.live(ctx, name)
		if c == nil {
			return origin{}, err
		}
		return origin{c.Status.User, c.Status.IssuedBy, c.Status.IssuerChain, c.Status.DerivedFrom}, nil
	case identity.SSHKey:
		name, _ = identity.SplitSSHKeyName(name)
		k, err := r.SSHKey(ctx, name)
		if k == nil {
			return origin{}, err
		}
		return origin{k.Spec.User, k.Status.AddedBy, cmp.Or(k.Status.Origin, &v1.SSHKeyOrigin{}).IssuerChain, nil}, nil
	default:
		return origin{}, nil
	}
}

// issuerChainFor returns the issuerChain of a credential that the holder of this lineage asks for. It leaves out
// the new credential's own user, and system:admin, who can ask for no grant.
func (l lineage) issuerChainFor(user string, caller *identity.Caller) ([]v1.Principal, error) {
	chain := slices.DeleteFunc(appendNew(slices.Clone(l.issuers), caller.Principal()), func(p v1.Principal) bool {
		return p == v1.Principal{Name: user} || p.Name == identity.Admin
	})
	if len(chain) > maxIssuers {
		return nil, apierrors.NewForbidden(ownResource(UsersResource), user, fmt.Errorf(
			"%d users were already involved in issuing this credential, which is the limit; use a sign-on, or one that %s has issued",
			maxIssuers, identity.Admin))
	}
	return chain, nil
}

func appendNew[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
