package etcd

import (
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

// Recent remembers hashes in a fixed space, so that nobody can fill the store with
// them: 4,096 keys of the latest 32 each, about the last 130,000 in all.
type Recent struct {
	Client *Client
	Folder string
}

const perKey = 32

func (r Recent) key(hash string) string { return r.Client.Prefix + r.Folder + "/" + hash[:3] }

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
			stm.Put(r.key(hash), JoinRecent(stm.Get(r.key(hash)), hash))
			return nil
		}, concurrency.WithAbortContext(ctx))
		return err
	})
}

// Has reports whether a hash in hex is remembered.
func (r Recent) Has(ctx context.Context, hash string) (bool, error) {
	var reply *clientv3.GetResponse
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = r.Client.Get(ctx, r.key(hash))
		return err
	})
	return err == nil && len(reply.Kvs) > 0 && slices.Contains(strings.Fields(string(reply.Kvs[0].Value)), hash), err
}
