package etcd

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Read returns the value of a key below the prefix, or nil.
func (c *Client) Read(ctx context.Context, key string) (value []byte, _ error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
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
	return withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		lease, err := c.lease(ctx, life)
		if err == nil {
			_, err = c.Put(ctx, c.Prefix+key, string(value), clientv3.WithLease(lease))
		}
		return err
	})
}

// Claim makes a key below the prefix for a time, and reports whether it was the first to.
func (c *Client) Claim(ctx context.Context, key string, life time.Duration) (first bool, _ error) {
	lease, err := c.createLeased(ctx, key, life)
	return lease != clientv3.NoLease, err
}

// createLeased returns no lease unless it was the first.
func (c *Client) createLeased(ctx context.Context, key string, life time.Duration) (held clientv3.LeaseID, _ error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		lease, err := c.Grant(ctx, int64(life/time.Second))
		if err != nil {
			return err
		}
		key = c.Prefix + key
		reply, err := c.Txn(ctx).
			If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, "", clientv3.WithLease(lease.ID))).
			Commit()
		if err == nil && reply.Succeeded {
			held = lease.ID
		} else {
			_, _ = c.Revoke(ctx, lease.ID) // Otherwise it ends by itself.
		}
		return err
	})
	return held, err
}

// Has reports whether a key below the prefix is there, whatever its value.
func (c *Client) Has(ctx context.Context, key string) (has bool, _ error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		reply, err := c.Get(ctx, c.Prefix+key, clientv3.WithCountOnly())
		has = err == nil && reply.Count > 0
		return err
	})
	return has, err
}

// Set sets a key below the prefix for good.
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	return withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		_, err := c.Put(ctx, c.Prefix+key, string(value))
		return err
	})
}

// Remove deletes a key below the prefix, if it is there.
func (c *Client) Remove(ctx context.Context, key string) error {
	return withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		_, err := c.Delete(ctx, c.Prefix+key)
		return err
	})
}

// Lock waits until it can claim a key below the prefix. The claim lasts until unlock, or for a time.
func (c *Client) Lock(ctx context.Context, key string, life time.Duration) (unlock func(), _ error) {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		lease, err := c.createLeased(ctx, key, life)
		if err != nil {
			return nil, err
		}
		if lease != clientv3.NoLease {
			return func() {
				// By its lease, which frees no later holder's. If this fails, it ends by itself.
				_ = withTimeout(context.WithoutCancel(ctx), CallTimeout, func(ctx context.Context) error {
					_, err := c.Revoke(ctx, lease)
					return err
				})
			}, nil
		}
		if !sleep.For(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}
