package recordings

import (
	"context"
	"errors"
	"path"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// Delete removes a recording, if it is there, and frees its room.
func (a *Archive) Delete(ctx context.Context, name string) error {
	r, _, err := a.find(ctx, name)
	if r == nil {
		return err
	}
	return a.remove(ctx, r)
}

// remove leaves the sums to the next sweep if the store is full, and so takes nothing but deletions.
func (a *Archive) remove(ctx context.Context, r *record) error {
	ops := []clientv3.Op{
		clientv3.OpDelete(a.key(indexFolder, r.id())), clientv3.OpDelete(a.key(nameFolder, r.Name)),
		clientv3.OpDelete(a.key(userFolder, r.owner()+"/"+r.id())), clientv3.OpDelete(a.key(castFolder, r.Name+"/"), clientv3.WithPrefix()),
	}
	err := a.updateUsage(ctx, r, func(usage) (int64, []clientv3.Op, error) { return 0, ops, nil })
	if isFull(err) {
		// The record goes last, so that whatever a failure leaves can still be found.
		for _, op := range slices.Backward(ops) {
			if err = a.do(ctx, op); err != nil {
				break
			}
		}
	}
	return err
}

// isFull is true at and near etcd's quota, and on an embedded one's full disk.
func isFull(err error) bool {
	return errors.Is(err, rpctypes.ErrNoSpace) || apierrors.IsServiceUnavailable(err)
}

func (a *Archive) do(ctx context.Context, op clientv3.Op) error {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	_, err := a.client.Do(ctx, op)
	return err
}

// Sweep deletes what has expired, and corrects the sums, which a restore leaves wrong. It writes nothing
// if there is nothing to do.
func (a *Archive) Sweep(ctx context.Context) error {
	sums, err := a.get(ctx, a.key(usageFolder, ""), clientv3.WithPrefix())
	if err != nil {
		return err
	}
	// Every later change moves a sum and its records alike, so a sum's error at that revision is still its error.
	short := map[string]int64{}
	for _, kv := range sums.Kvs {
		short[path.Base(string(kv.Key))] = -number(kv)
	}
	var expired []*record
	for e, err := range a.scan(ctx, "", "", sums.Header.GetRevision()) {
		if err != nil {
			return err
		}
		short[e.payer()] += e.Room
		short[everyone] += e.Room
		if e.expired() {
			expired = append(expired, e.record)
		}
	}
	var uncorrected error
	for payer, by := range short {
		if by != 0 && uncorrected == nil {
			key := a.key(usageFolder, payer)
			uncorrected = a.compareAndSwap(ctx, []string{key}, func(found []*mvccpb.KeyValue) ([]clientv3.Op, error) {
				return []clientv3.Op{setNumber(key, number(found[0])+by)}, nil
			})
		}
	}
	for _, r := range expired {
		if err := a.remove(ctx, r); err != nil {
			return err
		}
	}
	return uncorrected
}
