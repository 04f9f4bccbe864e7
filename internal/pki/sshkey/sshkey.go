// Package sshkey reads OpenSSH public keys, and defines what is signed with one to log in.
//
// It trusts no input, and no error of its quotes any: what is given as a public key may be
// a private one. A login's signature has OpenSSH's SSHSIG form under a namespace of its own,
// so it is of no use to an SSH server, nor one made for such a server here.
package sshkey

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const maxComment = 256

// ErrPrivate is the refusal of a private key.
var ErrPrivate = errors.New("this is a private key; " +
	"give the public one, usually in the file of that name with .pub, and keep this one to yourself")

// Key is a public key that is strong enough.
type Key struct {
	ssh.PublicKey
	Comment string
}

// LooksPrivate reports whether text holds a private key in any usual form.
func LooksPrivate(text string) bool {
	return strings.Contains(text, "PRIVATE KEY") ||
		strings.Contains(text, "PuTTY-User-Key-File") ||
		strings.Contains(text, "b3BlbnNzaC1rZXktdjE")
}

// ParseAll reads a .pub file, or a list of keys such as authorized_keys.
func ParseAll(text string) (keys []Key, _ error) {
	switch {
	case LooksPrivate(text):
		return nil, ErrPrivate
	case strings.Contains(text, "-BEGIN ") || strings.Contains(text, "BEGIN SSH2"):
		return nil, errors.New("this key is not in OpenSSH's one-line form; `ssh-keygen -i -f FILE` converts it, for PEM with -m PKCS8")
	}
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		number++
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		key, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key")
	}
	return keys, nil
}

// Parse reads exactly one key.
func Parse(text string) (Key, error) {
	keys, err := ParseAll(text)
	if err != nil {
		return Key{}, err
	}
	if len(keys) > 1 {
		return Key{}, errors.New("it holds more than one key")
	}
	return keys[0], nil
}

func parseLine(line string) (Key, error) {
	public, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case err != nil:
		return Key{}, errors.New("it is no OpenSSH public key, which is one unbroken line such as: ssh-ed25519 AAAA... comment")
	case len(options) > 0:
		return Key{}, errors.New("it has options or other text before its type, which the gateway would not enforce; take them out")
	case regexp.MustCompile(`(ssh|ecdsa)-\S+\s+AAAA`).MatchString(comment):
		return Key{}, errors.New("it holds a second key; put each on a line of its own")
	case len(comment) > maxComment || comment != "" && identity.CheckText(comment) != nil:
		return Key{}, fmt.Errorf("its comment must be plain text of at most %d bytes", maxComment)
	}
	return Key{public, comment}, Check(public)
}

// Check refuses weak keys, and certificates, whose limits the gateway would not enforce.
func Check(public ssh.PublicKey) error {
	if _, ok := public.(*ssh.Certificate); ok {
		return errors.New("it is a certificate; give the key that it certifies")
	}
	plain, ok := public.(ssh.CryptoPublicKey)
	if !ok {
		return errors.New("its type is not supported")
	}
	return pki.CheckStrength(plain.CryptoPublicKey())
}

// String is the key's line in its normal form.
func (k Key) String() string {
	return strings.TrimSpace(strings.TrimSpace(string(ssh.MarshalAuthorizedKey(k.PublicKey))) + " " + k.Comment)
}

// Fingerprint is as ssh-keygen prints it.
func (k Key) Fingerprint() string { return ssh.FingerprintSHA256(k.PublicKey) }

// MD5 is as `ssh-keygen -E md5` prints it.
func (k Key) MD5() string { return "MD5:" + ssh.FingerprintLegacyMD5(k.PublicKey) }

// Hash is the fingerprint in hex, which can be part of a name.
func (k Key) Hash() string {
	sum := sha256.Sum256(k.Marshal())
	return hex.EncodeToString(sum[:])
}

// HashOf is Hash from a fingerprint.
func HashOf(fingerprint string) (string, error) {
	sum, err := base64.RawStdEncoding.DecodeString(strings.TrimPrefix(fingerprint, "SHA256:"))
	return hex.EncodeToString(sum), err
}

// NamePattern is what a key's name must match. It leaves room for the names of a cloud.
const NamePattern = `[A-Za-z0-9][A-Za-z0-9._:-]{0,127}`

// NamePrefix begins the default names of a user's keys.
func NamePrefix(user string) string {
	plain := strings.TrimLeft(regexp.MustCompile(`[^A-Za-z0-9._-]`).ReplaceAllString(user, "-"), "._-")
	return cmp.Or(plain[:min(len(plain), 64)], "key") + ":"
}
