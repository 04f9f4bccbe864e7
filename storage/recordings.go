package storage

import (
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/recordings"
)

// Recordings opens the store's recorded sessions with a key of 32 bytes.
func (s *Store) Recordings(key []byte) (*recordings.Archive, error) {
	sealer, err := seal.New(key)
	return recordings.New(s.client, sealer, s.options.Log), err
}
