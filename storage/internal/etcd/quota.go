package etcd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage"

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

// Maintain brings an embedded etcd back from a full quota, and reports a full disk, until the context ends.
// etcd's alarm outlasts a restart, and with no socket no operator could clear it.
func (c *Client) Maintain(ctx context.Context) {
	if c.embedded == nil {
		return
	}
	for pause, full := time.Second, false; ; {
		if !sleep.For(ctx, pause) {
			return
		}
		pause, full = time.Second, c.reportDisk(full)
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
