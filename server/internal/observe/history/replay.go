package history

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// Past is a request that the gateway has decided. Equal callers and kinds mostly have one address, and the whole is reused for
// the next one.
type Past struct {
	Time   time.Time
	Caller *access.PastCaller
	*Kind
	Namespace, Name string
}

// FullAction returns the kind's action, with this request's namespace and name.
func (p *Past) FullAction() access.Action {
	action := p.Action
	fillAction(&action, p.Namespace, p.Name)
	return action
}

// Kind is what requests have in common.
type Kind struct {
	access.PastAction
	// Ended is false of the sign that a stream is open, which another event then follows.
	Ended bool
	// AllowedByGrant is set if a grant covered it.
	AllowedByGrant bool
}

// Replay visits each decided request of a period, the newest segment first. progress is told how many events have been read.
func (h *History) Replay(ctx context.Context, period Period, visit func(*Past) error, progress func(done int64) error) error {
	all, err := h.segments(ctx)
	since, until := period.microseconds()
	var done int64
	var seen decoded
	for _, s := range slices.Backward(all) {
		if err != nil {
			break
		}
		if s.overlaps(since, until) {
			done += s.events
			if s.events > 0 {
				err = h.replaySegment(ctx, s, since, until, &seen, visit)
			}
			if err == nil {
				err = progress(done)
			}
		}
	}
	return err
}

type pastRow struct {
	time, caller, kind int64
	namespace, name    string
}

func (h *History) replaySegment(ctx context.Context, s segment, since, until int64, seen *decoded, visit func(*Past) error) error {
	const atOnce = 4096
	defer budget.Scope(ctx)()
	callers, kinds, err := h.readShared(ctx, s.number, seen)
	if err == nil {
		err = budget.Take(ctx, atOnce*256)
	}
	var row pastRow
	var past Past
	rows, end := make([]pastRow, 0, atOnce), firstID(s.number)+s.events
	for from := firstID(s.number); from < end && err == nil; from += atOnce {
		rows = rows[:0]
		err = h.reader.each(ctx, h.reader,
			"SELECT time, caller, kind, namespace, name FROM history_events WHERE id >= ? AND id < ? AND time BETWEEN ? AND ?",
			values{from, min(from+atOnce, end), since, until}, values{&row.time, &row.caller, &row.kind, &row.namespace, &row.name},
			func() error {
				rows = append(rows, row)
				return nil
			})
		if err == nil {
			err = pace(ctx)
		}
		for i := 0; i < len(rows) && err == nil; i++ {
			r := &rows[i]
			past.Caller, past.Kind = callers[r.caller], kinds[r.kind]
			if past.Caller != nil && past.Kind != nil {
				past.Time, past.Namespace, past.Name = time.UnixMicro(r.time), r.namespace, r.name
				err = visit(&past)
			}
		}
	}
	return err
}

// decoded has the callers and the kinds of the segments so far, by their stored form.
type decoded struct {
	callers map[string]*access.PastCaller
	kinds   map[storedKind]*Kind
	bytes   int
}

type storedKind struct {
	text                  string
	ended, allowedByGrant bool
}

// ReplayBytes is about the most memory that a replay keeps from one segment to the next.
const ReplayBytes = 8 << 20

// readShared leaves out what cannot be decided again.
func (h *History) readShared(ctx context.Context, segment int64, seen *decoded) (map[int64]*access.PastCaller, map[int64]*Kind, error) {
	const where = " WHERE id >= ? AND id < ? AND replay <> ''"
	if seen.callers == nil || seen.bytes > ReplayBytes {
		*seen = decoded{callers: map[string]*access.PastCaller{}, kinds: map[storedKind]*Kind{}}
	}
	callers, kinds, ids := map[int64]*access.PastCaller{}, map[int64]*Kind{}, values{firstID(segment), firstID(segment + 1)}
	var id int64
	var stored storedKind
	count := func() error {
		seen.bytes += 1<<10 + 3*len(stored.text)
		return budget.Take(ctx, 1<<10+3*len(stored.text))
	}
	err := h.reader.each(ctx, h.reader, "SELECT id, replay FROM history_callers"+where, ids, values{&id, &stored.text}, func() error {
		callers[id] = seen.callers[stored.text]
		if callers[id] != nil {
			return nil
		}
		if caller := new(access.PastCaller); json.Unmarshal([]byte(stored.text), caller) == nil && caller.User != nil {
			callers[id], seen.callers[stored.text] = caller, caller
		}
		return count()
	})
	if err != nil {
		return nil, nil, err
	}
	err = h.reader.each(ctx, h.reader, "SELECT id, replay, ended, grants <> '' AND outcome = 'Allowed' FROM history_kinds"+where, ids,
		values{&id, &stored.text, &stored.ended, &stored.allowedByGrant}, func() error {
			kinds[id] = seen.kinds[stored]
			if kinds[id] != nil {
				return nil
			}
			kind := &Kind{Ended: stored.ended, AllowedByGrant: stored.allowedByGrant}
			if json.Unmarshal([]byte(stored.text), &kind.PastAction) == nil {
				kinds[id], seen.kinds[stored] = kind, kind
			}
			return count()
		})
	return callers, kinds, err
}
