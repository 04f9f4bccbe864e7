package storage

import (
	"context"
	"time"

	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/seal"
)

// Vault keeps the secrets that must be read back. Each is sealed with AES-GCM under its
// name, so whoever has etcd alone can neither read one nor move it to another name.
type Vault struct {
	client *etcd.Client
	sealer seal.Sealer
}

// Vault opens the store's secrets with a key of 32 bytes.
func (s *Store) Vault(key []byte) (*Vault, error) {
	sealer, err := seal.New(key)
	return &Vault{s.client, sealer}, err
}

// Keep stores a secret for a time.
func (v *Vault) Keep(ctx context.Context, name string, secret []byte, life time.Duration) error {
	return v.client.Keep(ctx, seal.Folder+"/"+name, v.sealer.Seal(name, secret), life)
}

// Recall returns a secret, or nil if there is none.
func (v *Vault) Recall(ctx context.Context, name string) ([]byte, error) {
	sealed, err := v.client.Read(ctx, seal.Folder+"/"+name)
	if err != nil || sealed == nil {
		return nil, err
	}
	return v.sealer.Open(name, sealed)
}
