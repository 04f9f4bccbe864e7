package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

// A transaction stays within etcd's default limits.
const batchOps, batchBytes = 128, 1 << 20

// Rewrite changes a store that no gateway serves meanwhile, or afterwards unless it is finished.
// Changes are made in order, in batches, and fail once another Rewrite has begun.
type Rewrite struct {
	client *Client
	format int
	// marked is the revision of the format's key.
	marked int64

	ops   []clientv3.Op
	keys  map[string]bool
	bytes int
}

// Idle fails if a gateway runs on the store. An embedded one has its folder's lock for that, and
// its replica's key may be left from a crash.
func (c *Client) Idle(state State) error {
	if state.replicas > 0 && c.embedded == nil {
		return fmt.Errorf("%d gateways run on the store under %s; stop them all. "+
			"One that was killed counts until its lease in etcd ends", state.replicas, c.Prefix)
	}
	return nil
}

// BeginRestore marks a store, which must still be as in state, and gives it a lineage for the meantime.
func (c *Client) BeginRestore(ctx context.Context, state State, format int, lineage backupfile.Lineage) (*Rewrite, error) {
	return c.begin(ctx, state, format, restoring, c.putLineage(lineage))
}

func (c *Client) begin(ctx context.Context, state State, format int, work string, more ...clientv3.Op) (*Rewrite, error) {
	r := &Rewrite{client: c, format: format, marked: state.formatRevision, keys: map[string]bool{}}
	r.ops = append(more, clientv3.OpPut(c.FormatKey(), formatValue(format, work))) //nolint:gocritic // The arguments are its own.
	var idle []clientv3.Cmp
	if c.embedded == nil {
		idle = append(idle, clientv3.Compare(clientv3.CreateRevision(c.Prefix+replicasFolder), "=", 0).WithPrefix())
	}
	var err error
	r.marked, err = r.commit(ctx, idle...)
	return r, err
}

// Put sets a key below the prefix, with a lease if the record expires.
func (r *Rewrite) Put(ctx context.Context, record backupfile.Record) error {
	var lease clientv3.LeaseID
	if !record.Expires.IsZero() {
		err := withTimeout(ctx, CallTimeout, func(ctx context.Context) (err error) {
			lease, err = r.client.lease(ctx, min(time.Until(record.Expires), clientv3.MaxLeaseTTL*time.Second-time.Second))
			return err
		})
		if err != nil {
			return err
		}
	}
	return r.add(ctx, clientv3.OpPut(r.client.Prefix+record.Key, string(record.Value), clientv3.WithLease(lease)))
}

// Delete removes a key below the prefix.
func (r *Rewrite) Delete(ctx context.Context, key string) error {
	return r.add(ctx, clientv3.OpDelete(r.client.Prefix+key))
}

func (r *Rewrite) add(ctx context.Context, op clientv3.Op) error {
	key, size := string(op.KeyBytes()), len(op.KeyBytes())+len(op.ValueBytes())
	// etcd refuses a transaction that has a key twice.
	if len(r.ops) == batchOps || r.bytes+size > batchBytes || r.keys[key] {
		if _, err := r.commit(ctx); err != nil {
			return err
		}
	}
	r.ops, r.keys[key], r.bytes = append(r.ops, op), true, r.bytes+size
	return nil
}

func (r *Rewrite) commit(ctx context.Context, further ...clientv3.Cmp) (revision int64, _ error) {
	err := withTimeout(ctx, bulkTimeout, func(ctx context.Context) error {
		reply, err := r.client.Txn(ctx).
			If(append(further, clientv3.Compare(clientv3.ModRevision(r.client.FormatKey()), "=", r.marked))...).
			Then(r.ops...).
			Commit()
		if err != nil {
			return err
		}
		revision = reply.Header.GetRevision()
		if !reply.Succeeded {
			return errors.New("a gateway, a restore or an upgrade has begun on the same store; let only one run")
		}
		return nil
	})
	r.ops, r.bytes = nil, 0
	clear(r.keys)
	return revision, err
}

// Finish hands the store back to the gateways.
func (r *Rewrite) Finish(ctx context.Context, lineage backupfile.Lineage) error {
	if _, err := r.commit(ctx); err != nil {
		return err
	}
	r.ops = []clientv3.Op{r.client.putLineage(lineage), clientv3.OpPut(r.client.FormatKey(), formatValue(r.format, ""))}
	var err error
	r.marked, err = r.commit(ctx)
	return err
}
