package lookup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// Follower watches the whole store and proves, by a linearizable read every
// interval, that the watch is not silently behind. It also fills the client's Feed.
type Follower struct {
	Client   *etcd.Client
	Interval time.Duration
	// Changed is called with each key that changed, in order; value is nil if it is gone.
	Changed func(key string, value []byte)
	Tables  []*Table
	// Lost is called when changes may have been missed.
	Lost func()
	Log  *slog.Logger

	// seen is the revision up to which Changed has been called.
	seen atomic.Int64
	// current is the last moment before which every change has been reported.
	current atomic.Pointer[time.Time]
	// formatErr is what the last probe made of the store's format.
	formatErr atomic.Pointer[error]
}

// probe is the store's revision at a moment.
type probe struct {
	at       time.Time
	revision int64
}

var errHistoryLost = errors.New("etcd's history was compacted or restored")

// Age is how long ago the follower last knew that it had missed nothing.
func (f *Follower) Age() time.Duration { return time.Since(*f.current.Load()) }

// Err returns why the store is no longer one that this gateway reads, or nil.
func (f *Follower) Err() error { return *f.formatErr.Load() }

// Start finds the revision to follow from. It must precede every other call.
func (f *Follower) Start(ctx context.Context) error {
	now, err := f.probe(ctx)
	if err != nil {
		return err
	}
	for _, table := range f.Tables {
		if err := table.load(ctx, f.Client, now.revision); err != nil {
			return fmt.Errorf("reading %s from etcd: %w", table.Prefix, err)
		}
	}
	// After the read, so that whatever is fetched from now on is at least as new.
	f.Lost()
	f.Client.Feed.Reset(now.revision)
	f.seen.Store(now.revision)
	f.current.Store(&now.at)
	return nil
}

// Run follows until the context ends.
func (f *Follower) Run(ctx context.Context) {
	for {
		began := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		f.Log.Warn("the watch on the store ended; starting it again", "error", err)
		if errors.Is(err, errHistoryLost) {
			// What is cached may have been revoked unseen, even if Start now fails.
			f.Lost()
			if f.Start(ctx) == nil {
				continue
			}
		}
		// One that has lasted is resumed at once, since a revocation may be waiting.
		if !sleep.For(ctx, f.Interval-time.Since(began)) {
			return
		}
	}
}

func (f *Follower) follow(ctx context.Context) error {
	// Without a leader, a member that is cut off would keep a silent watch open.
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	// A watcher of its own, since etcd reports no progress on a stream while any
	// watch on it is behind.
	watcher := clientv3.NewWatcher(f.Client.Client)
	defer func() { _ = watcher.Close() }()
	probes := make(chan probe)
	go f.keepProbing(ctx, watcher, probes, cancel)

	replies := watcher.Watch(ctx, f.Client.Prefix, clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(f.seen.Load()+1))
	var awaited *probe
	for {
		select {
		case p := <-probes:
			if awaited == nil {
				awaited = &p
			}
		case reply, open := <-replies:
			if !open {
				return errors.Join(errors.New("the watch was closed"), context.Cause(ctx))
			}
			if err := f.apply(reply); err != nil {
				return err
			}
		}
		if awaited != nil && f.seen.Load() >= awaited.revision {
			f.current.Store(&awaited.at)
			awaited = nil
		}
	}
}

func (f *Follower) apply(reply clientv3.WatchResponse) error {
	if reply.CompactRevision != 0 {
		return errHistoryLost
	}
	if err := reply.Err(); err != nil {
		return err
	}
	for _, event := range reply.Events {
		key, value := string(event.Kv.Key), append([]byte{}, event.Kv.Value...)
		if event.Type == clientv3.EventTypeDelete {
			value = nil
		}
		f.Changed(key, value)
		for _, table := range f.Tables {
			if name, ok := strings.CutPrefix(key, table.Prefix); ok {
				table.set(name, value)
			}
		}
	}
	if n := len(reply.Events); n > 0 {
		f.Client.Feed.Publish(reply.Events)
		f.seen.Store(reply.Events[n-1].Kv.ModRevision)
	} else if reply.IsProgressNotify() {
		f.seen.Store(max(f.seen.Load(), reply.Header.GetRevision()))
	}
	return nil
}

func (f *Follower) keepProbing(ctx context.Context, watcher clientv3.Watcher, probes chan<- probe, fail context.CancelCauseFunc) {
	ticker := time.NewTicker(f.Interval)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		seen := f.seen.Load()
		p, err := f.probe(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			f.Log.Warn("the store does not answer; known credentials work until storage.maxStaleness", "error", err)
		case err == nil && failing:
			f.Log.Info("the store answers again")
		}
		failing = err != nil
		if failing {
			continue
		}
		if p.revision < seen {
			fail(errHistoryLost)
			return
		}
		select {
		case probes <- p:
		case <-ctx.Done():
			return
		}
		if p.revision > f.seen.Load() {
			// Writes outside the prefix advance the revision without an event.
			_ = watcher.RequestProgress(ctx) // A failure shows as age.
		}
	}
}

func (f *Follower) probe(ctx context.Context) (probe, error) {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	at := time.Now()
	reply, err := f.Client.Get(ctx, f.Client.FormatKey())
	if err != nil {
		return probe{}, fmt.Errorf("reading from etcd: %w", err)
	}
	var format []byte
	if len(reply.Kvs) > 0 {
		format = append([]byte{}, reply.Kvs[0].Value...)
	}
	err = f.Client.CheckFormat(format)
	f.formatErr.Store(&err)
	return probe{at, reply.Header.GetRevision()}, err
}
