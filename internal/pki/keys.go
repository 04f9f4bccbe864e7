// Package pki makes and reads keys and certificates.
//
// It trusts the files it is pointed at and the names that its caller puts in a
// certificate. It never signs a weak key, never issues past its CA's end, and
// never puts key material in an error.
package pki

import (
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"slices"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

const minRSABits = 2048

// NewKey makes a private key and returns it in PEM form too.
func NewKey() (crypto.Signer, []byte, error) {
	key, err := GenerateKey("")
	if err != nil {
		return nil, nil, err
	}
	encoded, err := EncodeKey(key)
	return key, encoded, err
}

// NewRequest makes a certificate request that proves possession of key.
func NewRequest(key crypto.Signer) ([]byte, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateRequestBlockType, Bytes: der}), nil
}

// RequestedKey returns the public key of a certificate request, if it is strong
// enough and the request is signed with it.
func RequestedKey(request []byte) (crypto.PublicKey, error) {
	block, _ := pem.Decode(request)
	if block == nil || block.Type != certutil.CertificateRequestBlockType {
		return nil, errors.New("must be a PEM block of type CERTIFICATE REQUEST")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if err := CheckStrength(parsed.PublicKey); err != nil {
		return nil, err
	}
	if err := parsed.CheckSignature(); err != nil {
		return nil, fmt.Errorf("is not signed with its own key: %w", err)
	}
	return parsed.PublicKey, nil
}

// CheckStrength refuses a key that is too weak.
func CheckStrength(key crypto.PublicKey) error {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() >= minRSABits {
			return nil
		}
	case *ecdsa.PublicKey:
		if key.Curve != elliptic.P224() {
			return nil
		}
	case ed25519.PublicKey:
		if !hasSmallOrder(key) {
			return nil
		}
	}
	return fmt.Errorf("the key is too weak: use RSA of %d bits or more, ECDSA on P-256 or larger, or Ed25519", minRSABits)
}

// hasSmallOrder finds the few Ed25519 keys for which anyone can sign. X25519 refuses the same
// points, which are there u = (1+y)/(1-y), in little-endian order.
func hasSmallOrder(key ed25519.PublicKey) bool {
	one, encoded := big.NewInt(1), slices.Clone(key)
	prime := new(big.Int).Sub(new(big.Int).Lsh(one, 255), big.NewInt(19))
	slices.Reverse(encoded)
	y := new(big.Int).SetBytes(encoded)
	y.SetBit(y, 255, 0)
	u := new(big.Int).ModInverse(new(big.Int).Sub(one, y), prime)
	if u == nil {
		return true
	}
	encoded = u.Mod(u.Mul(u, y.Add(one, y)), prime).FillBytes(make([]byte, ed25519.PublicKeySize))
	slices.Reverse(encoded)
	public, _ := ecdh.X25519().NewPublicKey(encoded) // Both fail only for another length.
	private, _ := ecdh.X25519().NewPrivateKey(make([]byte, ed25519.SeedSize))
	_, err := private.ECDH(public)
	return err != nil
}

// Encode returns certificates in PEM form.
func Encode(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, EncodeDER(cert.Raw)...)
	}
	return out
}

// EncodeDER is Encode for certificates that have not been parsed.
func EncodeDER(certs ...[]byte) []byte {
	var out []byte
	for _, der := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})...)
	}
	return out
}

// EncodeKey returns a private key in PEM form.
func EncodeKey(key crypto.PrivateKey) ([]byte, error) {
	if _, ok := key.(ed25519.PrivateKey); !ok {
		// The older forms, since an API server reads public keys only from those.
		return keyutil.MarshalPrivateKeyToPEM(key)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PrivateKeyBlockType, Bytes: der}), err
}

// ParseCertificates returns the certificates of a file's text, which must hold one.
func ParseCertificates(path string, text []byte) ([]*x509.Certificate, error) {
	certs, err := certutil.ParseCertsPEM(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; it must hold certificates in PEM form", path, err)
	}
	return certs, nil
}

// ReadCertificates returns the certificates of PEM files; each must hold one.
func ReadCertificates(paths ...string) ([]*x509.Certificate, error) {
	var all []*x509.Certificate
	for _, path := range paths {
		data, err := textfile.Read(path)
		if err != nil {
			return nil, err
		}
		certs, err := ParseCertificates(path, data)
		if err != nil {
			return nil, err
		}
		all = append(all, certs...)
	}
	return all, nil
}

// ReadPair returns a certificate chain with its key.
func ReadPair(certFile, keyFile string) (*tls.Certificate, error) {
	certPEM, err := textfile.Read(certFile)
	if err != nil {
		return nil, err
	}
	keyPEM, err := textfile.Read(keyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a PEM certificate and its unencrypted key: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

// Pool returns a pool of exactly these certificates. It is never nil, which
// crypto/x509 would read as the system's roots.
func Pool(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// Bundle is a set of CAs.
type Bundle struct {
	Certs []*x509.Certificate
	Pool  *x509.CertPool
}

// ReadBundle returns the CAs of PEM files.
func ReadBundle(paths ...string) (*Bundle, error) {
	certs, err := ReadCertificates(paths...)
	if err != nil {
		return nil, err
	}
	return &Bundle{Certs: certs, Pool: Pool(certs...)}, nil
}
