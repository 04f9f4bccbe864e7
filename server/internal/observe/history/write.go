package history

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gatehouse/gatehouse/internal/auditchain"
	"github.com/gatehouse/gatehouse/internal/files/diskspace"
)

const (
	writeTimeout = 10 * time.Second
	// minFreeBytes is left on SQLite's disk, which is etcd's too. That is twice what a new store needs.
	minFreeBytes = 512 << 20
)

var errSegmentLost = errors.New("the open segment has been deleted or changed, so a new one begins")

// Write stores all of some events, or none. After an error it may be called with the same again, and then stores none twice.
func (h *History) Write(ctx context.Context, events []*Event) error {
	h.writing.Lock()
	defer h.writing.Unlock()
	return h.write(ctx, events)
}

// keepAlive also opens the first segment, and notes events that were dropped after the last that came.
func (h *History) keepAlive(ctx context.Context) error {
	h.writing.Lock()
	defer h.writing.Unlock()
	// While events are being tried again, only they can tell whether their last try was committed.
	if time.Since(h.failed) < 2*time.Second ||
		h.open != nil && !h.isFull() && h.noted == h.options.Dropped() && time.Since(h.committed) < time.Minute {
		return nil
	}
	return h.write(ctx, nil)
}

func (h *History) write(ctx context.Context, events []*Event) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if !h.writer.postgres && diskspace.Free(filepath.Dir(h.options.File)) < minFreeBytes {
		err = fmt.Errorf("its disk has less than %d MiB free, which are kept for the store", minFreeBytes>>20)
	}
	if err == nil && h.open != nil && h.isFull() && h.Err() == nil {
		err = h.closeSegment(ctx)
	}
	if err == nil && h.open == nil {
		err = h.openSegment(ctx)
	}
	if err == nil {
		err = h.commit(ctx, events, false)
	}
	if err != nil {
		h.failed = time.Now()
		h.failure.Store(&err)
	} else {
		h.failure.Store(nil)
	}
	return err
}

func (h *History) closeSegment(ctx context.Context) error {
	if h.open == nil {
		return nil
	}
	err := h.commit(ctx, nil, true)
	if err == nil || errors.Is(err, errSegmentLost) {
		h.open = nil
		return nil
	}
	return err
}

// commit adds events to the open segment, with a checkpoint that covers them. So whatever ends the process, the chain verifies.
func (h *History) commit(ctx context.Context, events []*Event, closes bool) error {
	s, dropped := h.open, h.options.Dropped()
	b := newBatch(s)
	stored := map[share]int64{}
	for _, e := range events {
		before := b.bytes
		b.add(e)
		stored[e.share()] += b.bytes - before
	}
	b.addGap(dropped, h.noted, h.committed)
	checkpoint := s.signer.Sign(auditchain.Statement{
		Type: auditchain.Events, Segment: s.number, Count: b.events, Hash: b.hash, Latest: time.UnixMicro(b.latest).UTC(),
		Dropped: b.dropped, Unauthenticated: b.unauthenticated, Closed: closes,
	})
	err := h.writer.transact(ctx, func(tx querier) error {
		if again, err := h.advance(ctx, tx, b, closes); err != nil || again {
			return err
		}
		return h.insertRows(ctx, tx, b, checkpoint)
	})
	if errors.Is(err, errSegmentLost) {
		h.open = nil
	}
	if err != nil {
		return err
	}
	b.keep()
	h.charge(stored)
	h.noted, h.committed = dropped, time.Now()
	h.notedOfUsers.Store(dropped.All - dropped.Unauthenticated)
	return nil
}

// advance moves the segment's row on. again is set if an earlier try has done all of this, and only its answer was lost.
func (h *History) advance(ctx context.Context, tx querier, b *batch, closes bool) (again bool, _ error) {
	s := b.segment
	changed, err := h.writer.exec(ctx, tx,
		"UPDATE history_segments SET seen = ?, closed = ?, earliest = ?, latest = ?, events = ?, bytes = ?, hash = ? "+
			"WHERE number = ? AND hash = ?",
		values{time.Now().UnixMicro(), flag(closes), b.earliest, b.latest, b.events, b.bytes, b.hash.String(), s.number, s.hash.String()})
	if err != nil || changed == 1 {
		return false, err
	}
	var stored string
	err = h.writer.each(ctx, tx, "SELECT hash FROM history_segments WHERE number = ?", values{s.number}, values{&stored}, nil)
	if err == nil && stored != b.hash.String() {
		err = errSegmentLost
	}
	return true, err
}

func (h *History) insertRows(ctx context.Context, tx querier, b *batch, checkpoint []byte) error {
	d := h.writer
	for _, rows := range []struct {
		table, columns string
		values         values
	}{
		{"history_callers", "id, user_name, user_uid, parts, replay", b.callerRows},
		{"history_kinds", "id, cluster, verb, api_group, resource, subresource, outcome, ended, grants, template, replay", b.kindRows},
		{"history_events", "id, time, caller, kind, object_key, namespace, name, parts", b.eventRows},
	} {
		if err := d.insert(ctx, tx, rows.table, rows.columns, rows.values); err != nil {
			return err
		}
	}
	for _, m := range b.minutes {
		_, err := d.exec(ctx, tx, `INSERT INTO history_minutes AS m VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (minute, segment) DO UPDATE SET
			allowed = m.allowed + excluded.allowed, refused = m.refused + excluded.refused, dropped = m.dropped + excluded.dropped,
			dropped_since = CASE WHEN m.dropped > 0 THEN m.dropped_since ELSE excluded.dropped_since END`,
			values{m.minute, b.segment.number, m.allowed, m.refused, m.dropped, m.droppedSince})
		if err != nil {
			return err
		}
	}
	_, err := d.exec(ctx, tx, "INSERT INTO history_checkpoints VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET line = excluded.line",
		values{firstID(b.segment.number) + b.stretch, string(checkpoint)})
	return err
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
