package pki

import (
	"crypto"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	caLifetime = 10 * 365 * 24 * time.Hour
	// backdate lets a certificate work at once on a host whose clock is behind.
	backdate = 5 * time.Minute
)

// CA signs certificates.
type CA struct {
	Cert *x509.Certificate
	key  crypto.Signer
}

// NewCA makes a root certificate for key. Its subject follows from the key, so
// a root that is made again still verifies what the first one signed.
func NewCA(key crypto.Signer) (*CA, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(public)
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprintf("Gatehouse CA %x", sum[:6])},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &CA{Cert: cert, key: key}, nil
}

// ReadCA loads a CA that can still sign.
func ReadCA(certFile, keyFile string) (*CA, error) {
	pair, err := ReadPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not a CA certificate", certFile)
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s expired on %s", certFile, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	return &CA{Cert: pair.Leaf, key: key}, nil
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

func (ca *CA) issue(template *x509.Certificate, key crypto.PublicKey, notAfter time.Time) (*x509.Certificate, error) {
	if err := checkStrength(key); err != nil {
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
