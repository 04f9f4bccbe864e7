package storage

import (
	"github.com/gatehouse/gatehouse/storage/internal/recordings"
	"github.com/gatehouse/gatehouse/storage/internal/seal"
)

// Recordings opens the store's recorded sessions with a key of 32 bytes.
func (s *Store) Recordings(key []byte) (*recordings.Archive, error) {
	sealer, err := seal.New(key)
	return recordings.New(s.client, sealer, s.options.Log), err
}
