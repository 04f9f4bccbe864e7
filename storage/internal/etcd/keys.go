package etcd

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Read returns the value of a key below the prefix, or nil.
func (c *Client) Read(ctx context.Context, key string) (value []byte, _ error) {
	err := within(ctx, CallTimeout, func(ctx context.Context) error {
		reply, err := c.Get(ctx, c.Prefix+key)
		if err == nil && len(reply.Kvs) > 0 {
			value = reply.Kvs[0].Value
		}
		return err
	})
	return value, err
}

// lease lasts at least for a time.
func (c *Client) lease(ctx context.Context, life time.Duration) (clientv3.LeaseID, error) {
	granted, err := c.Grant(ctx, int64(max(life, 0)/time.Second)+1)
	if err != nil {
		return clientv3.NoLease, err
	}
	return granted.ID, nil
}

// Keep sets a key below the prefix for a time.
func (c *Client) Keep(ctx context.Context, key string, value []byte, life time.Duration) error {
	return within(ctx, CallTimeout, func(ctx context.Context) error {
		lease, err := c.lease(ctx, life)
		if err == nil {
			_, err = c.Put(ctx, c.Prefix+key, string(value), clientv3.WithLease(lease))
		}
		return err
	})
}

// Claim makes a key below the prefix for a time, and reports whether it was the first to.
func (c *Client) Claim(ctx context.Context, key string, life time.Duration) (first bool, _ error) {
	err := within(ctx, CallTimeout, func(ctx context.Context) error {
		lease, err := c.Grant(ctx, int64(life/time.Second))
		if err != nil {
			return err
		}
		key = c.Prefix + key
		reply, err := c.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).Then(clientv3.OpPut(key, "", clientv3.WithLease(lease.ID))).Commit()
		if first = err == nil && reply.Succeeded; !first {
			_, _ = c.Revoke(ctx, lease.ID) // Otherwise it ends by itself.
		}
		return err
	})
	return first, err
}
