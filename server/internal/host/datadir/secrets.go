package datadir

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const (
	caCert    = "ca.crt"
	caKey     = "ca.key"
	nextCAKey = "ca.next.key"
	sealName  = "seal.key"
)

// secretNames is in the order of writing. The CA's key comes last, so that a folder which has it has the rest.
func secretNames() []string { return []string{caCert, nextCAKey, sealName, caKey} }

// Secrets is the files of the folder pki that cannot be made again, by name.
type Secrets map[string][]byte

// ReadSecrets returns those that are there, whether or not they can be used.
func (d Dir) ReadSecrets() (Secrets, error) {
	unlock, err := d.lockPKI()
	if err != nil {
		return nil, err
	}
	defer unlock()
	found := Secrets{}
	for _, name := range secretNames() {
		if content, err := os.ReadFile(d.path("pki", name)); err == nil {
			found[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if ca, err := d.ReadCA(); err == nil && found[sealName] == nil {
		key, err := d.SealKey(ca)
		if err != nil {
			return nil, err
		}
		found[sealName] = []byte(hex.EncodeToString(key) + "\n")
	}
	return found, nil
}

func (s Secrets) text(name string) []byte {
	text, _ := textfile.ReadFrom(bytes.NewReader(s[name])) // What cannot be decoded does not parse either.
	return text
}

func (s Secrets) key() (crypto.Signer, error) { return pki.ParseKey(caKey, s.text(caKey)) }

// certifies returns the certificate of a key, or nil.
func (s Secrets) certifies(key crypto.Signer) *x509.Certificate {
	certs, _ := pki.ParseCertificates(caCert, s.text(caCert))
	return pki.CertificateOf(certs, key)
}

// CA returns the CA's certificate if its key is there too. It may have expired: a rotation mends that.
func (s Secrets) CA() (*x509.Certificate, error) {
	key, err := s.key()
	if err != nil {
		return nil, err
	}
	if cert := s.certifies(key); cert != nil {
		return cert, nil
	}
	return nil, fmt.Errorf("%s has no certificate for %s", caCert, caKey)
}

// SealKey returns the key that seals secrets in the store.
func (s Secrets) SealKey() ([]byte, error) {
	key, err := hex.DecodeString(string(bytes.TrimSpace(s.text(sealName))))
	if err != nil || len(key) != 32 {
		return nil, fmt.Errorf("%s must hold 64 hex digits", sealName)
	}
	return key, nil
}

// SameCA reports whether s holds no CA but that of other, which must have one. Only keys count,
// since a certificate may be renewed.
func (s Secrets) SameCA(other Secrets) bool {
	theirs, err := other.key()
	if err != nil {
		return false
	}
	if s[caKey] == nil {
		return s[caCert] == nil || s.certifies(theirs) != nil
	}
	own, err := s.key()
	return err == nil && pki.SameKey(own, theirs)
}

// Repaired returns s with what it lacks taken from other secrets of the same CA. A CA that is
// whole stays: other may still trust one that a rotation has dropped.
func (s Secrets) Repaired(other Secrets) Secrets {
	repaired := Secrets{}
	_, caErr := s.CA()
	_, sealErr := s.SealKey()
	for _, name := range secretNames() {
		repaired[name] = s[name]
		if name == sealName && sealErr != nil || name != sealName && caErr != nil {
			repaired[name] = other[name]
		}
	}
	return repaired
}

// Equal compares the files that count.
func (s Secrets) Equal(other Secrets) bool {
	return !slices.ContainsFunc(secretNames(), func(name string) bool { return !bytes.Equal(s[name], other[name]) })
}

// PrepareSecrets fails if WriteSecrets would, for want of a right.
func (d Dir) PrepareSecrets() error {
	if err := os.MkdirAll(d.path("pki"), 0o700); err != nil {
		return err
	}
	probe, err := os.CreateTemp(d.path("pki"), ".probe.*")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// WriteSecrets makes the folder's secrets these, the CA's key included. The folder must be locked.
func (d Dir) WriteSecrets(wanted Secrets) error {
	unlock, err := d.lockPKI()
	if err != nil {
		return err
	}
	defer unlock()
	for _, name := range secretNames() {
		var err error
		switch path := d.path("pki", name); {
		case wanted[name] != nil && name == caCert:
			err = atomicfile.Write(path, wanted[name], public)
		case wanted[name] != nil:
			err = atomicfile.Write(path, wanted[name], secret)
		case !Absent(path):
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckOwner keeps root from making files that the gateway's user could not open.
func (d Dir) CheckOwner() error {
	info, err := os.Stat(d.path("lock"))
	if err != nil {
		info, err = os.Stat(string(d)) // No gateway has run on it yet.
	}
	if err == nil && os.Geteuid() == 0 {
		if owner := atomicfile.OwnerOf(info); owner != nil && owner.UID != 0 {
			return fmt.Errorf("the gateway of %s runs as user %d, who could not open what root writes there; run this as that user",
				d, owner.UID)
		}
	}
	return nil
}
