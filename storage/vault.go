package storage

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// Vault keeps the secrets that must be read back. Each is sealed with AES-GCM under its
// name, so whoever has etcd alone can neither read one nor move it to another name.
type Vault struct {
	client *etcd.Client
	seal   cipher.AEAD
}

// Vault opens the store's secrets with a key of 32 bytes.
func (s *Store) Vault(key []byte) (*Vault, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	seal, err := cipher.NewGCMWithRandomNonce(block)
	return &Vault{s.client, seal}, err
}

func (v *Vault) key(name string) string { return v.client.Prefix + "sealed/" + name }

// Keep stores a secret for a time.
func (v *Vault) Keep(ctx context.Context, name string, secret []byte, life time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	lease, err := v.client.Grant(ctx, int64(life/time.Second)+1)
	if err == nil {
		_, err = v.client.Put(ctx, v.key(name), string(v.seal.Seal(nil, nil, secret, []byte(name))), clientv3.WithLease(lease.ID))
	}
	return err
}

// Recall returns a secret, or nil if there is none.
func (v *Vault) Recall(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	found, err := v.client.Get(ctx, v.key(name))
	if err != nil || len(found.Kvs) == 0 {
		return nil, err
	}
	secret, err := v.seal.Open(nil, nil, found.Kvs[0].Value, []byte(name))
	if err != nil {
		return nil, errors.New("it was sealed with another key; every replica needs the same pki folder")
	}
	return secret, nil
}
