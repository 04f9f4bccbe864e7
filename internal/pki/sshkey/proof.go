package sshkey

import (
	"cmp"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"net"
	"net/url"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	// ProofPrefix begins a proof, which is presented as a bearer token.
	ProofPrefix = "gatehouse-ssh."

	namespace = "login@gatehouse.auth"
	maxProof  = 16 << 10
)

// Proof is a challenge, signed for one gateway.
type Proof struct {
	// Gateway is the origin that the signer connected to and verified. A gateway that passes
	// another's challenge on gets a proof that names itself.
	Gateway   string
	Challenge string
	Key       Key
}

// wire is a proof in SSH's own encoding.
type wire struct {
	Gateway, Challenge string
	Key, Signature     []byte
}

// Origin returns an https address in the one spelling that proofs use.
func Origin(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	port := cmp.Or(u.Port(), "443")
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")), port)
}

// signed is the blob of OpenSSH's PROTOCOL.sshsig.
func signed(gateway, challenge string) []byte {
	digest := sha512.Sum512(ssh.Marshal(struct{ Gateway, Challenge string }{gateway, challenge}))
	return append([]byte("SSHSIG"), ssh.Marshal(struct {
		Namespace, Reserved, Hash string
		Digest                    []byte
	}{namespace, "", "sha512", digest[:]})...)
}

// Prove signs a challenge for the gateway at an address.
func Prove(signer ssh.Signer, gateway, challenge string) (string, error) {
	gateway = Origin(gateway)
	var signature *ssh.Signature
	var err error
	if choosing, ok := signer.(ssh.AlgorithmSigner); ok && signer.PublicKey().Type() == ssh.KeyAlgoRSA {
		signature, err = choosing.SignWithAlgorithm(rand.Reader, signed(gateway, challenge), ssh.KeyAlgoRSASHA512)
	} else {
		signature, err = signer.Sign(rand.Reader, signed(gateway, challenge))
	}
	if err != nil {
		return "", err
	}
	encoded := ssh.Marshal(wire{gateway, challenge, signer.PublicKey().Marshal(), ssh.Marshal(signature)})
	return ProofPrefix + base64.RawURLEncoding.EncodeToString(encoded), nil
}

// Verify returns a proof whose signature is its key's. Whether the key, the gateway and the
// challenge are the right ones is the caller's to check.
func Verify(token string) (Proof, error) {
	var w wire
	var signature ssh.Signature
	data, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token, ProofPrefix))
	if err != nil || len(data) > maxProof || ssh.Unmarshal(data, &w) != nil || ssh.Unmarshal(w.Signature, &signature) != nil {
		return Proof{}, errors.New("it is malformed")
	}
	public, err := ssh.ParsePublicKey(w.Key)
	if err != nil || Check(public) != nil {
		return Proof{}, errors.New("its key is weak, or of no supported type")
	}
	// The signature format ssh-rsa is SHA-1.
	if signature.Format == ssh.KeyAlgoRSA || public.Verify(signed(w.Gateway, w.Challenge), &signature) != nil {
		return Proof{}, errors.New("its signature does not verify")
	}
	return Proof{w.Gateway, w.Challenge, Key{PublicKey: public}}, nil
}
