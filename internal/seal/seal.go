// Package seal encrypts the store's secrets with AES-GCM.
//
// It trusts its key. A secret opens only with that key and under the name that it was sealed for.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

// Folder holds the sealed secrets, by name.
const Folder = "sealed"

// Sealer has one key.
type Sealer struct{ aead cipher.AEAD }

// New takes a key of 32 bytes.
func New(key []byte) (Sealer, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return Sealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return Sealer{aead}, err
}

// Seal encrypts a secret.
func (s Sealer) Seal(name string, secret []byte) []byte {
	return s.aead.Seal(nil, nil, secret, []byte(name))
}

// Open is the reverse of Seal.
func (s Sealer) Open(name string, sealed []byte) ([]byte, error) {
	secret, err := s.aead.Open(nil, nil, sealed, []byte(name))
	if err != nil {
		return nil, errors.New("it was sealed with another key; every replica needs the same pki folder")
	}
	return secret, nil
}
