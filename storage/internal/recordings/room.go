package recordings

import (
	"context"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// These are more than the keys take on disk. They also bound the number of keys, which costs etcd memory.
const (
	roomOfRecord = 8 << 10
	roomOfKey    = 512
)

// usage is what a change of a recording's room is decided on.
type usage struct {
	// stored is nil if the record is not there.
	stored *record
	// user and total leave this recording out.
	user, total int64
}

// updateUsage writes what decide returns, together with the sums that follow from the recording's new room.
// Since it sets that room and does not add to it, it may be repeated.
func (a *Archive) updateUsage(ctx context.Context, r *record, decide func(usage) (room int64, _ []clientv3.Op, _ error)) error {
	keys := []string{a.key(indexFolder, r.id()), a.key(usageFolder, r.payer()), a.key(usageFolder, everyone)}
	return a.compareAndSwap(ctx, keys, func(found []*mvccpb.KeyValue) ([]clientv3.Op, error) {
		s := usage{user: number(found[1]), total: number(found[2])}
		if found[0].ModRevision != 0 {
			s.stored = a.decode(found[0])
		}
		if s.stored != nil {
			s.user, s.total = s.user-s.stored.Room, s.total-s.stored.Room
		}
		room, ops, err := decide(s)
		return append(ops, setNumber(keys[1], s.user+room), setNumber(keys[2], s.total+room)), err
	})
}

// compareAndSwap reads some keys, and writes what decide returns. If the keys have changed meanwhile, it starts again.
func (a *Archive) compareAndSwap(ctx context.Context, keys []string, decide func([]*mvccpb.KeyValue) ([]clientv3.Op, error)) error {
	if err := a.counting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.counting.Release(1)
	for {
		found, err := a.getAll(ctx, 0, append([]string{a.client.FormatKey()}, keys...)...)
		if err == nil {
			err = a.client.CheckFormat(found[0].Value)
		}
		if err != nil {
			return err
		}
		ops, err := decide(found[1:])
		if err != nil {
			return err
		}
		unchanged := make([]clientv3.Cmp, len(found))
		for i, kv := range found {
			unchanged[i] = clientv3.Compare(clientv3.ModRevision(string(kv.Key)), "=", kv.ModRevision)
		}
		if reply, err := a.commit(ctx, unchanged, ops...); err != nil || reply.Succeeded {
			return err
		}
	}
}

// number is 0 for a sum that is absent or damaged, until the next sweep.
func number(kv *mvccpb.KeyValue) int64 {
	n, _ := strconv.ParseInt(string(kv.Value), 10, 64)
	return n
}

func setNumber(key string, n int64) clientv3.Op {
	if n <= 0 {
		return clientv3.OpDelete(key)
	}
	return clientv3.OpPut(key, strconv.FormatInt(n, 10))
}

// Used returns the room that all recordings take.
func (a *Archive) Used(ctx context.Context) (int64, error) {
	found, err := a.getAll(ctx, 0, a.key(usageFolder, everyone))
	if err != nil {
		return 0, err
	}
	return number(found[0]), nil
}
