package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	caLifetime = 10 * 365 * 24 * time.Hour
	// backdate lets a certificate work at once on a host whose clock is behind.
	backdate = 5 * time.Minute
)

// CA signs certificates.
type CA struct {
	Cert *x509.Certificate
	// Trusted is Cert and the others of its file: its issuers, or in a rotation its twin.
	Trusted []*x509.Certificate
	key     crypto.Signer
}

// NewCA makes a root for key, for ten years.
func NewCA(key crypto.Signer) (*CA, error) {
	cert, err := SelfSign(key, "", caLifetime)
	if err != nil {
		return nil, err
	}
	return OpenCA([]*x509.Certificate{cert}, key)
}

// SelfSign makes a root certificate. Without a name, its subject follows from the key, so a
// root that is made again still verifies what the first one signed.
func SelfSign(key crypto.Signer, name string, life time.Duration) (*x509.Certificate, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(public)
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: cmp.Or(name, fmt.Sprintf("Gatehouse CA %x", sum[:6]))},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(life),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	return sign(template, template, key.Public(), key)
}

// OpenCA returns the CA of a bundle that has a key, if it can still sign.
func OpenCA(bundle []*x509.Certificate, key crypto.Signer) (*CA, error) {
	switch cert := CertificateOf(bundle, key); {
	case cert == nil:
		return nil, errors.New("the key does not match the certificate")
	case !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("it is not a CA certificate")
	case time.Now().After(cert.NotAfter):
		return nil, fmt.Errorf("it expired on %s", cert.NotAfter.Format(time.DateOnly))
	default:
		return &CA{Cert: cert, Trusted: bundle, key: key}, nil
	}
}

// ReadCA is OpenCA for files.
func ReadCA(certFile, keyFile string) (*CA, error) {
	bundle, certErr := ReadCertificates(certFile)
	key, keyErr := ReadKey(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	ca, err := OpenCA(bundle, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	return ca, nil
}

// Intermediates returns what must follow a certificate of this CA for its root to verify it.
func (ca *CA) Intermediates() (chain []*x509.Certificate) {
	for link := ca.Cert; !bytes.Equal(link.RawIssuer, link.RawSubject) && !slices.Contains(chain, link); {
		chain = append(chain, link)
		at := slices.IndexFunc(ca.Trusted, func(issuer *x509.Certificate) bool { return link.CheckSignatureFrom(issuer) == nil })
		if at < 0 {
			break
		}
		link = ca.Trusted[at]
	}
	return chain
}

// NeedsRenewal reports whether a certificate has less than a third of a lifetime left.
func NeedsRenewal(cert *x509.Certificate, lifetime time.Duration) bool {
	return time.Until(cert.NotAfter) < lifetime/3
}

// IsHostName reports whether a name in lower case is one. If it ends in a number, it is a
// mistyped address.
func IsHostName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && strings.Trim(name[strings.LastIndex(name, ".")+1:], "0123456789") != ""
}

// SignServer issues a serving certificate for host names and IP addresses.
func (ca *CA) SignServer(key crypto.PublicKey, hosts []string, notAfter time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "gatehouse"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.issue(template, key, notAfter)
}

// SignHistoryKey certifies a key that signs the history's checkpoints. No other certificate of the gateway's has that usage.
func (ca *CA) SignHistoryKey(key crypto.PublicKey, notAfter time.Time) (*x509.Certificate, error) {
	return ca.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "gatehouse history"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping},
	}, key, notAfter)
}

func (ca *CA) issue(template *x509.Certificate, key crypto.PublicKey, notAfter time.Time) (*x509.Certificate, error) {
	if err := CheckStrength(key); err != nil {
		return nil, err
	}
	now := time.Now()
	if now.After(ca.Cert.NotAfter) {
		return nil, errors.New("the CA has expired")
	}
	if notAfter.After(ca.Cert.NotAfter) {
		notAfter = ca.Cert.NotAfter
	}
	template.NotBefore, template.NotAfter = now.Add(-backdate), notAfter
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	// Of a signature's two forms always the same, so that each certificate has one name.
	for {
		cert, err := sign(template, ca.Cert, key, ca.key)
		if err != nil {
			return nil, err
		}
		if _, low := twinSignature(cert, ca.Cert); low {
			return cert, nil
		}
	}
}

func sign(template, parent *x509.Certificate, public crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// DeriveKey returns 32 secret bytes that follow from the CA's key and a purpose.
func (ca *CA) DeriveKey(purpose string) ([]byte, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(ca.key)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, secret, nil, purpose, sha256.Size)
}
