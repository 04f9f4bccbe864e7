package etcd

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/v3/concurrency"
)

// Recent remembers hashes in a fixed space, so that nobody can fill the store with
// them: 4,096 keys of the latest 32 each, about the last 130,000 in all.
type Recent struct {
	Client *Client
	Folder string
}

const perKey = 32

// key is below the prefix.
func (r Recent) key(hash string) string { return r.Folder + "/" + hash[:3] }

// JoinRecent returns the value of a key that has remembered the hashes of two others in turn.
func JoinRecent(earlier, later string) string {
	added := strings.Fields(later)
	hashes := append(slices.DeleteFunc(strings.Fields(earlier), func(hash string) bool { return slices.Contains(added, hash) }), added...)
	return strings.Join(hashes[max(0, len(hashes)-perKey):], " ")
}

// Add remembers a hash in hex.
func (r Recent) Add(ctx context.Context, hash string) error {
	return withTimeout(urgent(ctx), CallTimeout, func(ctx context.Context) error {
		_, err := concurrency.NewSTM(r.Client.Client, func(stm concurrency.STM) error {
			key := r.Client.Prefix + r.key(hash)
			stm.Put(key, JoinRecent(stm.Get(key), hash))
			return nil
		}, concurrency.WithAbortContext(ctx))
		return err
	})
}

// Has reports whether a hash in hex is remembered.
func (r Recent) Has(ctx context.Context, hash string) (bool, error) {
	value, err := r.Client.Read(ctx, r.key(hash))
	return slices.Contains(strings.Fields(string(value)), hash), err
}
