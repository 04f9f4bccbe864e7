package etcd

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Format is the version of the key layout and of the objects' encoding.
const Format = 1

// LiveFolder holds what running replicas tell each other. Its keys end with them, and are no part of the format.
const LiveFolder = "live/"

// FormatKey holds the store's format version.
func (c *Client) FormatKey() string { return c.Prefix + "format" }

func (c *Client) claimFormat(ctx context.Context, lookOnly bool) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	// A read comes first, because etcd with a full quota refuses any transaction
	// that might write.
	found, err := c.Get(ctx, c.FormatKey())
	if err == nil && len(found.Kvs) == 0 && lookOnly {
		if found, err = c.Get(ctx, c.Prefix, clientv3.WithPrefix(), clientv3.WithCountOnly()); err == nil && found.Count == 0 {
			return nil
		}
	} else if err == nil && len(found.Kvs) == 0 {
		empty := clientv3.Compare(clientv3.CreateRevision(c.Prefix), "=", 0).WithPrefix()
		if _, err = c.Txn(ctx).If(empty).Then(clientv3.OpPut(c.FormatKey(), strconv.Itoa(Format))).Commit(); err == nil {
			found, err = c.Get(ctx, c.FormatKey())
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("etcd at %v did not answer within %s; check that it runs, and storage.etcd's addresses and certificates",
			c.Endpoints(), openTimeout)
	case err != nil:
		return fmt.Errorf("reading %s from etcd: %w", c.FormatKey(), err)
	case len(found.Kvs) == 0:
		return fmt.Errorf("etcd holds keys under %s that are not a gateway's; choose another storage.prefix", c.Prefix)
	case string(found.Kvs[0].Value) != strconv.Itoa(Format):
		return fmt.Errorf("the store under %s has format %q and this version reads format %d; run the newer version that wrote it",
			c.Prefix, found.Kvs[0].Value, Format)
	}
	return nil
}
