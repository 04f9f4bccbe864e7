package datadir

import (
	"bytes"
	"encoding/hex"
	"fmt"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func (d Dir) sealFile() string { return d.path("pki", "seal.key") }

// SealKey returns the key that seals secrets in the store. Until it has a file it follows
// from the CA's key, so that gateways which share a CA arrive at the same one.
func (d Dir) SealKey(ca *pki.CA) ([]byte, error) {
	if Absent(d.sealFile()) {
		return ca.DeriveKey("gatehouse seal key")
	}
	text, err := textfile.Read(d.sealFile())
	if err != nil {
		return nil, err
	}
	key, err := hex.DecodeString(string(bytes.TrimSpace(text)))
	if err != nil || len(key) != 32 {
		return nil, fmt.Errorf("%s must hold 64 hex digits; restore it from a backup, or delete it to derive it from the CA again",
			d.sealFile())
	}
	return key, nil
}

// EnsureSealKey gives the key its file, so that it outlives the CA.
func (d Dir) EnsureSealKey(ca *pki.CA) ([]byte, error) {
	key, err := d.SealKey(ca)
	if err == nil && Absent(d.sealFile()) {
		// In a pki folder that is mounted read-only, deriving it each time does as well.
		_ = atomicfile.Write(d.sealFile(), []byte(hex.EncodeToString(key)+"\n"), secret)
	}
	return key, err
}
