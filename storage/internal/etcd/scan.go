package etcd

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

const (
	// pageKeys is large because etcd counts all the remaining keys for each page.
	pageKeys = 10_000
	// The parts of recordings are too large for that.
	castsFolder, pageCastKeys = "recordings/casts/", 100
	bulkTimeout               = time.Minute
)

// Range is some keys below the prefix.
type Range struct {
	// Folder, if set, ends in a slash, and so does each of Except.
	Folder string
	Except []string
	// Revision zero reads each page as it is by then.
	Revision int64
}

// Count returns the number of keys in a range.
func (c *Client) Count(ctx context.Context, r Range) (count int64, _ error) {
	err := withTimeout(ctx, bulkTimeout, func(ctx context.Context) error {
		reply, err := c.Get(ctx, c.Prefix+r.Folder, clientv3.WithPrefix(), clientv3.WithCountOnly(), clientv3.WithRev(r.Revision))
		if err == nil {
			count = reply.Count
		}
		return err
	})
	for _, folder := range r.Except {
		if err == nil {
			var less int64
			less, err = c.Count(ctx, Range{Folder: folder, Revision: r.Revision})
			count -= less
		}
	}
	return count, err
}

// Scan reads a range in order, a page at a time. It leaves out keys whose lease has ended meanwhile.
func (c *Client) Scan(ctx context.Context, r Range) iter.Seq2[backupfile.Record, error] {
	return func(yield func(backupfile.Record, error) bool) {
		for from := c.Prefix + r.Folder; from != ""; {
			page, next, err := c.page(ctx, r, from)
			if err != nil {
				yield(backupfile.Record{}, err)
				return
			}
			for _, kv := range page {
				record := backupfile.Record{
					Key:      string(kv.Key[len(c.Prefix):]),
					Value:    kv.Value,
					Created:  kv.CreateRevision,
					Modified: kv.ModRevision,
				}
				if kv.Lease != 0 {
					if record.Expires, err = c.leaseEnd(ctx, kv.Lease); err == nil && record.Expires.IsZero() {
						continue
					}
				}
				if !yield(record, err) || err != nil {
					return
				}
			}
			from = next
		}
	}
}

// page ends before a folder that is left out, so that next can lie beyond it. next is empty after the last.
func (c *Client) page(ctx context.Context, r Range, from string) (kvs []*mvccpb.KeyValue, next string, _ error) {
	end := clientv3.GetPrefixRangeEnd(c.Prefix + r.Folder)
	for _, folder := range slices.Sorted(slices.Values(r.Except)) {
		folder = c.Prefix + folder
		if strings.HasPrefix(from, folder) {
			from = clientv3.GetPrefixRangeEnd(folder)
		} else if from < folder {
			end, next = folder, folder
			break
		}
	}
	limit := int64(pageKeys)
	if casts := c.Prefix + castsFolder; strings.HasPrefix(from, casts) {
		limit = pageCastKeys
	} else if from < casts && casts < end {
		end, next = casts, casts
	}
	err := withTimeout(ctx, bulkTimeout, func(ctx context.Context) error {
		reply, err := c.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(limit), clientv3.WithRev(r.Revision))
		if err != nil {
			return err
		}
		kvs = reply.Kvs
		if reply.More {
			next = string(kvs[len(kvs)-1].Key) + "\x00"
		}
		return nil
	})
	if errors.Is(err, rpctypes.ErrCompacted) {
		err = errors.New("etcd compacted the revision that was being read; try again, to a faster destination or with a longer retention")
	}
	return kvs, next, err
}

// leaseEnd is zero for a lease that has ended.
func (c *Client) leaseEnd(ctx context.Context, lease int64) (end time.Time, _ error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		reply, err := c.TimeToLive(ctx, clientv3.LeaseID(lease))
		if err == nil && reply.TTL >= 0 {
			// Both the lease's time and this one are cut to whole seconds.
			end = time.Unix(time.Now().Unix()+reply.TTL+2, 0).UTC()
		}
		return err
	})
	return end, err
}
