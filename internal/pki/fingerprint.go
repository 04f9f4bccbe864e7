package pki

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"math/big"
)

// Whoever holds a certificate can change its bytes and keep it valid: crypto/x509
// ignores data after the signature, and each ECDSA signature has a twin. A revocation
// by the hash of what is presented would be void, so these hash what was signed.

// Fingerprint is a certificate's SHA-256 in lower-case hex, as openssl gives it for
// one that nobody has respelled.
func Fingerprint(cert *x509.Certificate) string { return fingerprint(cert, cert.Signature) }

// Fingerprints returns every fingerprint that a certificate of an issuer can have. The
// first is that of the form which this package issues.
func Fingerprints(cert, issuer *x509.Certificate) []string {
	twin, low := twinSignature(cert, issuer)
	switch {
	case twin == nil:
		return []string{Fingerprint(cert)}
	case low:
		return []string{Fingerprint(cert), fingerprint(cert, twin)}
	}
	return []string{fingerprint(cert, twin), Fingerprint(cert)}
}

func fingerprint(cert *x509.Certificate, signature []byte) string {
	var outer struct{ Signed, Algorithm asn1.RawValue }
	der := cert.Raw
	if _, err := asn1.Unmarshal(cert.Raw, &outer); err == nil {
		if plain, err := asn1.Marshal(struct {
			Signed, Algorithm asn1.RawValue
			Signature         asn1.BitString
		}{outer.Signed, outer.Algorithm, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}}); err == nil {
			der = plain
		}
	}
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// twinSignature returns (r, n-s) for an ECDSA signature (r, s), and whether s is the
// lower of the two. Other signatures have no twin.
func twinSignature(cert, issuer *x509.Certificate) (twin []byte, low bool) {
	var signature struct{ R, S *big.Int }
	key, ok := issuer.PublicKey.(*ecdsa.PublicKey)
	if _, err := asn1.Unmarshal(cert.Signature, &signature); !ok || err != nil {
		return nil, true
	}
	other := new(big.Int).Sub(key.Params().N, signature.S)
	low, signature.S = signature.S.Cmp(other) < 0, other
	twin, _ = asn1.Marshal(signature) // Two integers cannot fail.
	return twin, low
}
