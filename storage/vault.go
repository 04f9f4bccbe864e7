package storage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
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

// KeepRefreshToken stores a User's secret at their provider, until it is replaced or that User is
// deleted. An empty one removes it.
func (v *Vault) KeepRefreshToken(ctx context.Context, user types.UID, secret []byte) error {
	name := registry.RefreshTokens + string(user)
	if len(secret) == 0 {
		return v.client.Remove(ctx, seal.Folder+"/"+name)
	}
	return v.client.Set(ctx, seal.Folder+"/"+name, v.sealer.Seal(name, secret))
}

// RefreshToken returns what KeepRefreshToken stored, or nil. otherKey is set if there is one that this key does not open.
func (v *Vault) RefreshToken(ctx context.Context, user types.UID) (secret []byte, otherKey bool, _ error) {
	name := registry.RefreshTokens + string(user)
	sealed, err := v.client.Read(ctx, seal.Folder+"/"+name)
	if err != nil || sealed == nil {
		return nil, false, err
	}
	secret, err = v.sealer.Open(name, sealed)
	return secret, err != nil, nil
}

// Recall returns a secret, or nil if there is none.
func (v *Vault) Recall(ctx context.Context, name string) ([]byte, error) {
	sealed, err := v.client.Read(ctx, seal.Folder+"/"+name)
	if err != nil || sealed == nil {
		return nil, err
	}
	return v.sealer.Open(name, sealed)
}
