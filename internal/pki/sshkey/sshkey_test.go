package sshkey

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func fixedSigner(t testing.TB) ssh.Signer {
	t.Helper()
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	return signer
}

func FuzzParseAll(f *testing.F) {
	line := Key{fixedSigner(f).PublicKey(), "a comment"}.String()
	for _, seed := range []string{
		line, "# keys\r\n" + line + "\r\n\r\n" + line, "no-pty " + line, line[:40], "-----BEGIN OPENSSH PRIVATE KEY-----",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		keys, err := ParseAll(text)
		if err != nil {
			return
		}
		for _, key := range keys {
			if again, err := Parse(key.String()); err != nil || again.Fingerprint() != key.Fingerprint() || again.Comment != key.Comment {
				t.Fatalf("the normal form of %q reads as %v, %v", text, again, err)
			}
		}
	})
}

func FuzzVerify(f *testing.F) {
	signer := fixedSigner(f)
	token, err := Prove(signer, "https://Gateway.example.", "challenge")
	if err != nil {
		f.Fatal(err)
	}
	if _, err := Verify(token); err != nil {
		f.Fatal(err)
	}
	raw, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token, ProofPrefix))
	for i := range raw {
		raw[i] ^= 1
		f.Add(base64.RawURLEncoding.EncodeToString(raw))
		raw[i] ^= 1
	}
	f.Add(token)
	f.Fuzz(func(t *testing.T, token string) {
		proof, err := Verify(token)
		if err == nil && proof.Key.Fingerprint() == ssh.FingerprintSHA256(signer.PublicKey()) &&
			(proof.Gateway != "https://gateway.example:443" || proof.Challenge != "challenge") {
			t.Fatalf("%+v was never signed", proof)
		}
	})
}

func TestAnRSAKeyProvesWithSHA512AndNeverWithSHA1(t *testing.T) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	signer, _ := ssh.NewSignerFromKey(private)
	modern, _ := Prove(signer, "https://g", "c")
	if _, err := Verify(modern); err != nil {
		t.Fatal(err)
	}
	// Without its further methods, the signer has only the key's own algorithm.
	old, _ := Prove(struct{ ssh.Signer }{signer}, "https://g", "c")
	if _, err := Verify(old); err == nil || !strings.Contains(err.Error(), "does not verify") {
		t.Fatalf("a SHA-1 signature: %v", err)
	}
}

func TestKeysThatAnyoneCanSignForAndJoinedLinesAreRefused(t *testing.T) {
	// The points of order 1, 2, 4 and 8.
	for _, point := range []string{"01" + strings.Repeat("00", 31), "ec" + strings.Repeat("ff", 30) + "7f", strings.Repeat("00", 32),
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85"} {
		raw, _ := hex.DecodeString(point)
		public, _ := ssh.NewPublicKey(ed25519.PublicKey(raw))
		if _, err := Parse(Key{PublicKey: public}.String()); err == nil || !strings.Contains(err.Error(), "too weak") {
			t.Errorf("%s: %v", point, err)
		}
	}
	line := Key{fixedSigner(t).PublicKey(), "me@laptop"}.String()
	if _, err := ParseAll(line + line); err == nil || !strings.Contains(err.Error(), "second key") {
		t.Errorf("two keys on one line: %v", err)
	}
}
