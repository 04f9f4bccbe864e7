package pki

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"net/url"
	"time"
)

// derivedFromScheme marks the alternate names that hold Subject.DerivedFrom.
const derivedFromScheme = "gatehouse-derived-from"

// Subject is whom a client certificate names, in Kubernetes' convention.
type Subject struct {
	Name   string
	UID    string
	Groups []string
	// DerivedFrom holds the IDs of the credentials that this one was made with.
	DerivedFrom []string
}

// uidAttribute is where Kubernetes reads a user's UID.
func uidAttribute() asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}
}

// SignClient issues a client certificate.
func (ca *CA) SignClient(key crypto.PublicKey, subject Subject, notAfter time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: subject.Name, Organization: subject.Groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if subject.UID != "" {
		template.Subject.ExtraNames = []pkix.AttributeTypeAndValue{{Type: uidAttribute(), Value: subject.UID}}
	}
	for _, id := range subject.DerivedFrom {
		template.URIs = append(template.URIs, &url.URL{Scheme: derivedFromScheme, Opaque: id})
	}
	return ca.issue(template, key, notAfter)
}

// NewClient makes a key and a client certificate for it, both in PEM form.
func (ca *CA) NewClient(subject Subject, notAfter time.Time) (certPEM, keyPEM []byte, err error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	cert, err := ca.SignClient(key.Public(), subject, notAfter)
	if err != nil {
		return nil, nil, err
	}
	return Encode(cert), keyPEM, nil
}

// SubjectOf reads what a certificate claims. It verifies nothing.
func SubjectOf(cert *x509.Certificate) (Subject, error) {
	subject := Subject{Name: cert.Subject.CommonName, Groups: cert.Subject.Organization}
	for _, attribute := range cert.Subject.Names {
		if !attribute.Type.Equal(uidAttribute()) {
			continue
		}
		uid, _ := attribute.Value.(string)
		if uid == "" || subject.UID != "" {
			return Subject{}, errors.New("its UID is empty or given twice")
		}
		subject.UID = uid
	}
	for _, uri := range cert.URIs {
		if uri.Scheme == derivedFromScheme {
			subject.DerivedFrom = append(subject.DerivedFrom, uri.Opaque)
		}
	}
	return subject, nil
}
