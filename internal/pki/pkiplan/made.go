package pkiplan

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// generatedCA is the files of a CA that is made here. NAME.crt holds every certificate that is
// trusted, and the one that signs is whichever has the key NAME.key. So each step of a
// rotation takes effect with one write.
type generatedCA struct {
	*Authority
	certFile, keyFile, nextFile *found
	trusted                     []*x509.Certificate
	key, next                   crypto.Signer
	reasons                     []string
}

func (p *planner) generated(a *Authority, s *signer) error {
	m := &generatedCA{Authority: a}
	var errs [3]error
	m.certFile, m.trusted, errs[0] = p.findCertificates(a.file(".crt"))
	m.keyFile, m.key, errs[1] = p.findKey(a.file(".key"))
	m.nextFile, m.next, errs[2] = p.findKey(a.file(".next.key"))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	s.known = slices.Clone(m.trusted)
	keyBefore, nextBefore := m.key, m.next
	if keyBefore == nil && p.preset != nil && p.preset.Authority == a.Name && !slices.Contains(p.HostRoles, controlPlane) {
		return fmt.Errorf("%s is not there, and the cluster would not trust a CA that this host made; bring the cluster's, "+
			"or on the first host of a new cluster give --host-role %s", m.keyFile.path, controlPlane)
	}
	err := m.ensureExists()
	if err == nil && !p.Unattended {
		err = m.rotate()
	}
	if err != nil {
		return err
	}
	if newest := m.trusted[0]; !p.Unattended && m.next == nil &&
		(newest.NotAfter.Sub(newest.NotBefore)-a.Lifetime.Duration()).Abs() > 48*time.Hour {
		p.plan.Warnings = append(p.plan.Warnings,
			fmt.Sprintf("%s keeps its end; its lifetime of %s counts from its next rotation", m.certFile.path, a.Lifetime))
	}
	s.key, s.trusted, s.known = m.key, m.trusted, append(s.known, m.trusted...)
	// In this order a key is on the disk before its certificate, and a certificate before its key signs.
	item := a.key()
	if keyBefore == nil {
		p.wantKey(item, a.Place, m.keyFile, m.key, nil)
	}
	if m.next != nil {
		p.wantKey(item, a.Place, m.nextFile, m.next, nextBefore)
	}
	bundle := pki.Encode(m.trusted...)
	if len(m.reasons) == 0 {
		bundle = m.certFile.content
	}
	p.want(wanted{item, a.Place, m.certFile, bundle, public, m.reasons})
	if keyBefore != nil {
		p.wantKey(item, a.Place, m.keyFile, m.key, keyBefore)
	}
	if m.next == nil && nextBefore != nil {
		p.want(wanted{item: item, place: a.Place, found: m.nextFile, reasons: []string{"it signs now"}})
	}
	return nil
}

// ensureExists makes the CA, or a lost certificate for the key that is there.
func (m *generatedCA) ensureExists() (err error) {
	switch {
	case m.key == nil && len(m.trusted) > 0:
		return fmt.Errorf("%s is there, and its key %s is not; restore the key, since a CA is never replaced unasked",
			m.certFile.path, m.keyFile.path)
	case len(m.trusted) > 0 && pki.CertificateOf(m.trusted, m.key) == nil:
		return mismatch(m.keyFile.path, m.certFile.path)
	case len(m.trusted) > 0:
		return nil
	case m.key == nil:
		if m.key, err = pki.GenerateKey(m.KeyType); err != nil {
			return err
		}
	}
	return m.trust(m.key, "a new certificate")
}

func (m *generatedCA) trust(key crypto.Signer, reason string) error {
	cert, err := pki.SelfSign(key, m.CommonName, m.Lifetime.Duration())
	m.trusted, m.reasons = append(m.trusted, cert), append(m.reasons, reason)
	return err
}

// rotate takes the CA to the declared step: prepare has a new one trusted, switch has it sign,
// and finish drops the old one.
func (m *generatedCA) rotate() error {
	current := pki.CertificateOf(m.trusted, m.key)
	if m.next != nil && pki.SameKey(m.next, m.key) {
		m.next = nil // A switch that stopped before its last step.
	}
	prepared, overlaps, expired := m.next != nil, len(m.trusted) > 1, time.Now().After(current.NotAfter)
	var err error
	switch step := m.Rotation; {
	case !prepared && !expired &&
		slices.ContainsFunc(m.trusted, func(other *x509.Certificate) bool { return other.NotBefore.After(current.NotBefore) }):
		return fmt.Errorf("%s trusts a successor whose key %s is lost; "+
			"restore that, or take the newest certificate out and prepare again", m.certFile.path, m.nextFile.path)
	case step == "" && (prepared || overlaps), step == finish && prepared, step == prepare && overlaps && !prepared:
		at, then := switched, finish
		if prepared {
			at, then = prepare, switched
		}
		return fmt.Errorf("the rotation of %s is at the step %s; set rotation: %s to stay there, or %s to go on",
			m.certFile.path, at, at, then)
	case step == switched && !prepared && !overlaps && !expired:
		return fmt.Errorf("nobody trusts a successor of %s yet; set rotation: %s first, or %s if the rotation is over",
			m.certFile.path, prepare, finish)
	case expired && step != switched:
		return fmt.Errorf("%s expired on %s; set rotation: %s to replace it at once",
			m.certFile.path, current.NotAfter.Format(time.DateOnly), switched)
	case step == prepare:
		err = m.prepareNext()
	case step == switched && (prepared || expired):
		if err = m.prepareNext(); err == nil {
			m.key, m.next = m.next, nil
		}
	case step == finish && overlaps:
		m.trusted, m.reasons = []*x509.Certificate{current}, append(m.reasons, "the old CA is no longer trusted")
	}
	if err != nil {
		return err
	}
	// Programs that are given the pair sign with the first certificate.
	if signing := pki.CertificateOf(m.trusted, m.key); signing != m.trusted[0] {
		m.trusted = append([]*x509.Certificate{signing}, slices.DeleteFunc(m.trusted, signing.Equal)...)
		m.reasons = append(m.reasons, "the new CA signs")
	}
	return m.checkImmutable()
}

func (m *generatedCA) prepareNext() (err error) {
	if m.next == nil {
		if m.next, err = pki.GenerateKey(m.KeyType); err != nil {
			return err
		}
	}
	if pki.CertificateOf(m.trusted, m.next) != nil {
		return nil
	}
	return m.trust(m.next, "a new CA is trusted beside it")
}

// checkImmutable looks at the successor, if there is one: a rotation is how these change.
func (m *generatedCA) checkImmutable() error {
	key := m.key
	if m.next != nil {
		key = m.next
	}
	_, err := reconcile.Compare(
		reconcile.Field{
			Name:      "commonName",
			Found:     quote(pki.CertificateOf(m.trusted, key).Subject.CommonName),
			Wanted:    quote(m.CommonName),
			Immutable: true,
		},
		reconcile.Field{Name: "keyType", Found: pki.KeyType(key.Public()), Wanted: m.KeyType, Immutable: true})
	if err != nil {
		return fmt.Errorf("%s: %w; rotate the CA to change it", m.certFile.path, err)
	}
	return nil
}
