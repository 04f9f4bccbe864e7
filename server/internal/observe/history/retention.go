package history

import (
	"context"
	"time"
)

// sweep deletes the oldest segments, by age and then by size. Any replica may, and at the same time.
func (h *History) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	all, err := h.segments(ctx)
	if err != nil || len(all) == 0 {
		return err
	}
	status, oldest := Status{}, time.Now().Add(-h.Retention()).UnixMicro()
	for _, s := range all {
		status.Bytes += s.bytes
	}
	// Only from the front, so that a number that is missing between two others shows tampering. The last stays for its number.
	kept := all
	for ; len(kept) > 1 && (kept[0].seen < oldest || status.Bytes > h.MaxBytes()); kept = kept[1:] {
		status.Bytes -= kept[0].bytes
	}
	status.Oldest = time.UnixMicro(min(kept[0].started, kept[0].earliest))
	status.IsFull = status.Bytes > h.MaxBytes()/8*7 && kept[0].started > oldest
	if status.IsFull && !h.Status().IsFull {
		h.options.Log.Warn("the history is nearly full, so events go before history.retention; raise history.maxSizeMiB",
			"oldest", status.Oldest)
	}
	h.status.Store(&status)
	if len(kept) < len(all) {
		// First the segments' own rows, so that no reader takes a part of one for the whole.
		err = h.writer.transact(ctx, func(tx querier) error {
			if _, err := h.writer.exec(ctx, tx, "DELETE FROM history_segments WHERE number < ?", values{kept[0].number}); err != nil {
				return err
			}
			_, err := h.writer.exec(ctx, tx, "DELETE FROM history_minutes WHERE segment < ?", values{kept[0].number})
			return err
		})
	}
	for _, table := range []string{"history_events", "history_checkpoints", "history_callers", "history_kinds"} {
		// In parts, between which events are written.
		for deleted := int64(1); deleted > 0 && err == nil; {
			deleted, err = h.writer.exec(ctx, h.writer,
				"DELETE FROM "+table+" WHERE id IN (SELECT id FROM "+table+" WHERE id < ? ORDER BY id LIMIT 5000)",
				values{firstID(kept[0].number)})
		}
	}
	return err
}
