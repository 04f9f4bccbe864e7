package pkiplan

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// errRefused spares each item of an authority a repetition of that one's refusal.
var errRefused = errors.New("its authority is refused")

// signer is an authority as it will be once the plan is applied.
type signer struct {
	// file is its certificate's, for messages.
	file string
	// ca is nil if its key is not on this host.
	ca  *pki.CA
	key crypto.Signer
	// trusted is what its file will hold, and known that and what it holds now.
	trusted, known []*x509.Certificate
}

func (p *planner) signerOf(authority string) (*signer, error) {
	switch s := p.signers[authority]; {
	case s != nil:
		return s, nil
	case p.refused[authority]:
		return nil, errRefused
	}
	return nil, fmt.Errorf("its authority %q is limited to other host roles; "+
		"limit this item too, or for a kubelet use `gatehouse node-token`", authority)
}

func (s *signer) mustSign() error {
	if s.ca == nil {
		return fmt.Errorf("it must be issued, and the CA %s comes without a keyFile", s.file)
	}
	return nil
}

func (p *planner) authority(a *Authority) (err error) {
	s := &signer{file: cmp.Or(a.CertFile, a.file(".crt"))}
	if a.CertFile != "" {
		err = s.readProvided(a)
	} else {
		err = p.generated(a, s)
	}
	if err != nil {
		return err
	}
	if s.key != nil {
		if s.ca, err = pki.OpenCA(s.trusted, s.key); err != nil {
			return fmt.Errorf("%s: %w", s.file, err)
		}
	}
	if err := s.checkChain(); err != nil {
		return fmt.Errorf("%s: %w", s.file, err)
	}
	newest := slices.MaxFunc(s.trusted, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	if time.Now().After(newest.NotAfter) {
		return fmt.Errorf("%s expired on %s", s.file, newest.NotAfter.Format(time.DateOnly))
	} else if pki.NeedsRenewal(newest, newest.NotAfter.Sub(newest.NotBefore)) {
		p.plan.Warnings = append(p.plan.Warnings,
			fmt.Sprintf("%s ends on %s, and no certificate outlasts it; rotate it", s.file, newest.NotAfter.Format(time.DateOnly)))
	}
	p.signers[a.Name] = s
	return nil
}

// checkChain refuses a bundle under which nothing would verify, or anything.
func (s *signer) checkChain() error {
	for _, cert := range s.trusted {
		if err := pki.CheckStrength(cert.PublicKey); err != nil {
			return fmt.Errorf("%q: %w", cert.Subject.CommonName, err)
		}
	}
	if !slices.ContainsFunc(s.trusted, func(cert *x509.Certificate) bool { return cert.IsCA }) {
		return errors.New("it is not a CA certificate")
	}
	if s.ca == nil {
		return nil
	}
	for _, link := range s.ca.Intermediates() {
		issuers := slices.DeleteFunc(slices.Clone(s.trusted), func(issuer *x509.Certificate) bool {
			return link.CheckSignatureFrom(issuer) != nil
		})
		if len(issuers) > 0 && !slices.ContainsFunc(issuers, func(issuer *x509.Certificate) bool {
			return time.Now().Before(issuer.NotAfter)
		}) {
			return fmt.Errorf("its issuer %q expired on %s", issuers[0].Subject.CommonName, issuers[0].NotAfter.Format(time.DateOnly))
		}
	}
	return nil
}

func (s *signer) readProvided(a *Authority) (err error) {
	if s.trusted, err = pki.ReadCertificates(a.CertFile); err != nil {
		return err
	}
	s.known = s.trusted
	if a.KeyFile == "" {
		return nil
	}
	if s.key, err = pki.ReadKey(a.KeyFile); err == nil && pki.CertificateOf(s.trusted, s.key) == nil {
		return mismatch(a.KeyFile, a.CertFile)
	}
	return err
}

func mismatch(keyFile, certFile string) error {
	return fmt.Errorf("the key %s does not match the certificate %s", keyFile, certFile)
}

func quote(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%q", text)
}

// copy holds only the certificate that signs: kube-controller-manager takes no more.
func (p *planner) copy(a *Authority, place Place) error {
	s, err := p.signerOf(a.Name)
	if err != nil {
		return err
	}
	item := Item{Name: a.Name, Place: place}
	certFile, certs, certErr := p.findCertificates(item.file(".crt"))
	keyFile, key, keyErr := p.findKey(item.file(".key"))
	if err := errors.Join(certErr, keyErr, s.mustSign()); err != nil {
		return err
	}
	if key != nil && pki.CertificateOf(s.known, key) == nil || len(certs) > 0 && !sharesAKey(s.known, certs[:1]) {
		return fmt.Errorf("%s or its key is of another CA than %s, and a CA is never replaced unasked; "+
			"restore that one, or move these away", certFile.path, s.file)
	}
	p.wantKey("a copy of "+a.key(), place, keyFile, s.key, key)
	content, reasons := certFile.content, []string(nil)
	if len(certs) != 1 || !certs[0].Equal(s.ca.Cert) {
		content, reasons = pki.Encode(s.ca.Cert), []string{"the certificate that signs"}
	}
	p.want(wanted{"a copy of " + a.key(), place, certFile, content, public, reasons})
	return nil
}

// sharesAKey tells CAs apart by their keys, since a certificate may be renewed.
func sharesAKey(some, others []*x509.Certificate) bool {
	return slices.ContainsFunc(some, func(one *x509.Certificate) bool {
		return slices.ContainsFunc(others, func(other *x509.Certificate) bool {
			return bytes.Equal(one.RawSubjectPublicKeyInfo, other.RawSubjectPublicKeyInfo)
		})
	})
}
