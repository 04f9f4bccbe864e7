package authn

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func (a *Authenticator) certificate(ctx context.Context, chain []*x509.Certificate, cluster *Cluster) (*identity.Caller, error) {
	leaf := chain[0]
	check, own := identity.CheckSystemName, true
	verified, err := verify(chain, a.OwnCA)
	if cluster != nil && errors.As(err, &x509.UnknownAuthorityError{}) {
		own = false
		verified, err = verify(chain, cluster.cas())
	}
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		check, own = identity.CheckName, false
		verified, err = verify(chain, a.OtherCAs())
	}
	if err != nil {
		return nil, unverified(leaf, err)
	}
	subject, err := pki.SubjectOf(leaf)
	u := user.DefaultInfo{Name: subject.Name, UID: subject.UID, Groups: subject.Groups}
	if err == nil {
		err = identity.Check(&u, check)
	}
	if err != nil {
		return nil, refuse("the client certificate is refused: %v", err)
	}
	credential, err := a.unrevoked(verified, own)
	if err != nil {
		return nil, err
	}
	// Another CA's UID is passed on, but binds to nothing here.
	if own && subject.UID != "" {
		credential.UserUID, credential.DerivedFrom = types.UID(subject.UID), subject.DerivedFrom
		return a.bound(ctx, subject.Name, credential)
	}
	credential.BreakGlass = own && subject.Name == identity.Admin
	return a.unlessDisabled(ctx, authenticated(u, credential))
}

// unrevoked describes a verified chain's leaf, unless that is revoked in any spelling.
func (a *Authenticator) unrevoked(chain []*x509.Certificate, own bool) (identity.Credential, error) {
	leaf := chain[0]
	fingerprints := pki.Fingerprints(leaf, chain[min(1, len(chain)-1)])
	credential := identity.Credential{Kind: identity.Certificate, Name: fingerprints[0], Expires: leaf.NotAfter}
	if !own {
		credential.Name = pki.Fingerprint(leaf) // Another CA may issue either spelling.
	}
	for _, fingerprint := range fingerprints {
		if a.Directory.Revoked(fingerprint) {
			return credential, refuse("the client certificate of %.100q has been revoked", leaf.Subject.CommonName)
		}
		credential.Aliases = append(credential.Aliases, identity.Credential{Kind: identity.Certificate, Name: fingerprint}.ID())
	}
	for _, link := range chain {
		if link.NotAfter.Before(credential.Expires) {
			credential.Expires = link.NotAfter
		}
	}
	return credential, nil
}

// verify returns the chain from the leaf to its root.
func verify(chain []*x509.Certificate, roots *x509.CertPool) ([]*x509.Certificate, error) {
	if roots == nil {
		// crypto/x509 would fall back to the system's roots.
		return nil, x509.UnknownAuthorityError{Cert: chain[0]}
	}
	verified, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: pki.Pool(chain[1:]...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, err
	}
	return verified[0], nil
}

func unverified(leaf *x509.Certificate, err error) error {
	name := leaf.Subject.CommonName
	switch {
	case time.Now().After(leaf.NotAfter):
		return refuse("the client certificate of %.100q expired at %s", name, leaf.NotAfter.UTC().Format(time.RFC3339))
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return refuse("the client certificate of %.100q is not from a CA that the gateway accepts here", name)
	}
	return refuse("the client certificate of %.100q is not valid: %v", name, err)
}
