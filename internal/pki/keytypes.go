package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"strings"

	"k8s.io/client-go/util/keyutil"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// KeyTypes returns those that GenerateKey makes; the first is the default.
func KeyTypes() []string {
	return []string{"ecdsa-p256", "ecdsa-p384", "ed25519", "rsa-2048", "rsa-3072", "rsa-4096"}
}

// GenerateKey makes a key of one of KeyTypes, or with "" of the first.
func GenerateKey(keyType string) (crypto.Signer, error) {
	if bits := map[string]int{"rsa-2048": 2048, "rsa-3072": 3072, "rsa-4096": 4096}[keyType]; bits > 0 {
		return rsa.GenerateKey(rand.Reader, bits)
	}
	switch keyType {
	case "", "ecdsa-p256":
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case "ecdsa-p384":
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case "ed25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}
	return nil, fmt.Errorf("unknown key type %q", keyType)
}

// KeyType names a key's type as KeyTypes does.
func KeyType(key crypto.PublicKey) string {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return fmt.Sprint("rsa-", key.N.BitLen())
	case *ecdsa.PublicKey:
		return "ecdsa-" + strings.ToLower(strings.ReplaceAll(key.Params().Name, "-", ""))
	case ed25519.PublicKey:
		return "ed25519"
	}
	return "unknown"
}

// ParseKey returns the private key of a file's text, if it is strong enough.
func ParseKey(path string, text []byte) (crypto.Signer, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(text)
	key, ok := parsed.(crypto.Signer)
	if err != nil || !ok {
		return nil, fmt.Errorf("%s is not an unencrypted private key in PEM form", path)
	}
	if err := CheckStrength(key.Public()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// ReadKey is ParseKey for a file.
func ReadKey(path string) (crypto.Signer, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return ParseKey(path, text)
}

func hasPublicKey(key crypto.Signer, public crypto.PublicKey) bool {
	own, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && own.Equal(public)
}

// SameKey reports whether two keys are one.
func SameKey(a, b crypto.Signer) bool { return hasPublicKey(a, b.Public()) }

// CertificateOf returns the certificate of a key that lasts longest, or nil.
func CertificateOf(certs []*x509.Certificate, key crypto.Signer) (found *x509.Certificate) {
	for _, cert := range certs {
		if hasPublicKey(key, cert.PublicKey) && (found == nil || cert.NotAfter.After(found.NotAfter)) {
			found = cert
		}
	}
	return found
}
