package authn

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// Connection remembers what has been worked out about one connection's certificate. Its zero
// value is ready, and it must serve no other connection.
type Connection struct{ last atomic.Pointer[verifiedChain] }

// verifiedChain is what follows from a chain and the CAs alone. It is shared, and never changed.
type verifiedChain struct {
	// own is set if the gateway's CA signed it. Otherwise it is valid only for these two pools.
	clusterCAs, otherCAs *x509.CertPool
	own                  bool
	// Every certificate of the chain is valid from this time until credential.Expires.
	from time.Time

	subject      pki.Subject
	credential   identity.Credential
	fingerprints []string
}

func (p *verifiedChain) stillValid(clusterCAs, otherCAs *x509.CertPool) bool {
	now := time.Now()
	return p != nil && (p.own || p.clusterCAs == clusterCAs && p.otherCAs == otherCAs) &&
		!now.Before(p.from) && !now.After(p.credential.Expires)
}

// certificate verifies a chain once for a connection. Revocations and the user are read each time.
func (a *Authenticator) certificate(ctx context.Context, request Request) (*identity.Caller, error) {
	var clusterCAs *x509.CertPool
	if request.Cluster != nil {
		clusterCAs = request.Cluster.cas()
	}
	connection, otherCAs := request.Connection, a.OtherCAs()
	if connection == nil {
		connection = &Connection{}
	}
	p := connection.last.Load()
	if !p.stillValid(clusterCAs, otherCAs) {
		var err error
		if p, err = a.verifyChain(request.Certificates, clusterCAs, otherCAs); err != nil {
			return nil, err
		}
		connection.last.Store(p)
	}
	if slices.ContainsFunc(p.fingerprints, a.Directory.Revoked) {
		return nil, refuse("the client certificate of %.100q has been revoked", p.subject.Name)
	}
	if p.credential.UserUID != "" {
		return a.callerForUser(ctx, p.subject.Name, p.credential)
	}
	u := user.DefaultInfo{Name: p.subject.Name, UID: p.subject.UID, Groups: p.subject.Groups}
	return a.checkUserOfSameName(ctx, authenticated(u, p.credential))
}

func (a *Authenticator) verifyChain(chain []*x509.Certificate, clusterCAs, otherCAs *x509.CertPool) (*verifiedChain, error) {
	p, check := &verifiedChain{clusterCAs: clusterCAs, otherCAs: otherCAs, own: true}, identity.CheckSystemName
	verified, err := verify(chain, a.OwnCA)
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		p.own = false
		verified, err = verify(chain, clusterCAs)
	}
	if errors.As(err, &x509.UnknownAuthorityError{}) {
		check = identity.CheckName
		verified, err = verify(chain, otherCAs)
	}
	if err != nil {
		return nil, certificateRefusal(chain[0], err)
	}
	if p.subject, err = pki.SubjectOf(chain[0]); err == nil {
		err = identity.Check(&user.DefaultInfo{Name: p.subject.Name, UID: p.subject.UID, Groups: p.subject.Groups}, check)
	}
	if err != nil {
		return nil, refuse("the client certificate is refused: %v", err)
	}
	p.describe(verified)
	return p, nil
}

// describe takes a verified chain, whose leaf can be revoked in any spelling.
func (p *verifiedChain) describe(chain []*x509.Certificate) {
	leaf := chain[0]
	p.fingerprints = pki.Fingerprints(leaf, chain[min(1, len(chain)-1)])
	c := identity.Credential{Kind: identity.Certificate, Name: p.fingerprints[0], Expires: leaf.NotAfter}
	switch {
	case !p.own:
		// Another CA may issue either spelling. Its UID is passed on, but binds to nothing here.
		c.Name = pki.Fingerprint(leaf)
	case p.subject.UID != "":
		c.UserUID, c.DerivedFrom = types.UID(p.subject.UID), p.subject.DerivedFrom
	default:
		c.BreakGlass = p.subject.Name == identity.Admin
	}
	for _, fingerprint := range p.fingerprints {
		c.Aliases = append(c.Aliases, identity.Credential{Kind: identity.Certificate, Name: fingerprint}.ID())
	}
	for _, link := range chain {
		if link.NotAfter.Before(c.Expires) {
			c.Expires = link.NotAfter
		}
		if link.NotBefore.After(p.from) {
			p.from = link.NotBefore
		}
	}
	// Clipped, because each request may add to its copy.
	c.Aliases = slices.Clip(c.Aliases)
	p.credential = c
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

func certificateRefusal(leaf *x509.Certificate, err error) error {
	name := leaf.Subject.CommonName
	switch {
	case time.Now().After(leaf.NotAfter):
		return refuse("the client certificate of %.100q expired at %s", name, leaf.NotAfter.UTC().Format(time.RFC3339))
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return refuse("the client certificate of %.100q is not from a CA that the gateway accepts here", name)
	}
	return refuse("the client certificate of %.100q is not valid: %v", name, err)
}
