package etcd

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

// checkDisk fails while an embedded etcd lacks room for ordinary writes.
func (c *Client) checkDisk() error {
	if c.embedded == nil || c.embedded.scratch != "" {
		return nil
	}
	return c.embedded.disk.check(false)
}

// reportDisk logs a change, and returns whether the disk is full.
func (c *Client) reportDisk(wasFull bool) bool {
	err := c.checkDisk()
	if err != nil && !wasFull {
		c.log.Error("the embedded etcd refuses writes", "dir", c.embedded.disk.dir, "error", err)
	} else if err == nil && wasFull {
		c.log.Info("the embedded etcd's disk has room again")
	}
	return err != nil
}

// measure finds out how much of the quota is in use. Free pages in etcd's file do not count, since it fills those first.
func (c *Client) measure(ctx context.Context) {
	before, used := c.writes.used.Load(), int64(0)
	if c.embedded != nil {
		used = c.embedded.etcd.Server.Backend().SizeInUse()
	} else {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		status, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
		if apierrors.IsServiceUnavailable(toAPIError(err)) {
			return
		}
		// Some versions tell only an account with the root role. Nothing is then known to be used, and users' budgets alone hold.
		used = status.GetDbSizeInUse()
		c.writes.quota.Store(cmp.Or(c.quota, max(status.GetDbSizeQuota(), 0), storage.DefaultQuotaBytes))
	}
	c.writes.used.Add(used - before)
}

// Quota returns how much of it is in use, and etcd's quota.
func (c *Client) Quota() (used, quota int64) { return c.writes.used.Load(), c.writes.quota.Load() }

// Maintain follows the use of the quota until the context ends.
func (c *Client) Maintain(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if c.embedded != nil {
		running.Go(func() { c.maintainEmbedded(ctx) })
	}
	running.Go(func() {
		if err := c.checkVersions(ctx); err != nil {
			c.log.Error("the store's etcd is too old", "error", err)
		}
	})
	for wasFull := false; ; {
		c.measure(ctx)
		full := c.writes.full()
		if full && !wasFull {
			c.log.Error("the store takes only writes that take access away", "error", c.writes.fullError())
		} else if wasFull && !full {
			c.log.Info("the store has room again")
		}
		wasFull = full
		if !sleep.For(ctx, time.Second) {
			return
		}
	}
}

// maintainEmbedded drops etcd's history when the store is crowded, brings it back from a full quota, and reports a full disk.
// etcd's alarm outlasts a restart, and with no socket no operator could clear it.
func (c *Client) maintainEmbedded(ctx context.Context) {
	var compacted time.Time
	for pause, full := time.Second, false; ; {
		if !sleep.For(ctx, pause) {
			return
		}
		pause, full = time.Second, c.reportDisk(full)
		// A paged list needs some history, so that is dropped only now and then until the store is full.
		if since := time.Since(compacted); c.writes.crowded() && since > time.Minute || c.writes.full() && since > 5*time.Second {
			compacted = time.Now()
			_, _ = c.Compact(ctx, c.embedded.etcd.Server.KV().Rev(), clientv3.WithCompactPhysical()) // It fails if nothing is new.
		}
		for _, alarm := range c.embedded.etcd.Server.Alarms() {
			if alarm.GetAlarm() != etcdserverpb.AlarmType_NOSPACE {
				continue
			}
			began := time.Now()
			if err := c.compactAndDefragment(ctx, alarm); err == nil {
				c.log.Warn("the embedded etcd reached its quota; dropping its history has made room")
			} else if ctx.Err() == nil {
				c.log.Error("the embedded etcd has reached its quota; delete tokens or other objects", "error", err)
			}
			// Defragmenting stops every read, so it must stay rare.
			pause = max(pause, 20*time.Since(began))
		}
	}
}

func (c *Client) compactAndDefragment(ctx context.Context, alarm *etcdserverpb.AlarmMember) error {
	server := c.embedded.etcd.Server
	if _, err := c.Compact(ctx, server.KV().Rev(), clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	if !roomToDefragment(c.embedded.disk.dir) {
		return errors.New("its disk has no room for the second copy of the database that shrinking it needs")
	}
	if err := server.Defragment(); err != nil {
		return err
	}
	quota := cmp.Or(server.Cfg.QuotaBackendBytes, storage.DefaultQuotaBytes)
	if server.Backend().Size() >= quota {
		return errors.New("its objects alone fill it")
	}
	_, err := c.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
	return err
}
