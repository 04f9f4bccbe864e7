package history

import (
	"context"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/historyapi"
)

// Plot counts the requests that have ended in each of some steps, which are whole minutes. If that takes too long,
// complete is false, and the counts lack older events.
func (h *History) Plot(ctx context.Context, f Filter, start time.Time, step time.Duration, steps int) (_ *historyapi.Plot, complete bool,
	_ error) {
	all, err := h.segments(ctx)
	if err != nil {
		return nil, false, err
	}
	plot := &historyapi.Plot{Start: start.UTC(), StepSeconds: int64(step / time.Second), Allowed: make([]uint64, steps),
		Refused: make([]uint64, steps)}
	var at int
	var allowed, refused uint64
	add := func() error {
		if at >= 0 && at < steps {
			plot.Allowed[at], plot.Refused[at] = plot.Allowed[at]+allowed, plot.Refused[at]+refused
		}
		return nil
	}
	since, until := f.microseconds()
	if f.selectsAll() {
		return plot, true, h.reader.each(ctx, h.reader,
			`SELECT (minute - ?) / ?, CAST(SUM(allowed) AS BIGINT), CAST(SUM(refused) AS BIGINT) FROM history_minutes
			WHERE minute BETWEEN ? AND ? GROUP BY 1`,
			values{start.Unix() / 60, int64(step / time.Minute), max(since/microsecondsPerMinute, start.Unix()/60),
				until / microsecondsPerMinute},
			values{&at, &allowed, &refused}, add)
	}
	began := time.Now()
	for _, s := range slices.Backward(all) {
		if !s.overlaps(since, until) {
			continue
		} else if time.Since(began) > searchTime {
			return plot, false, nil
		}
		if err := pace(ctx); err != nil {
			return nil, false, err
		}
		where := f.within(&s)
		err := h.reader.each(ctx, h.reader,
			`SELECT (e.time - ?) / ?, COUNT(CASE WHEN k.outcome = 'Allowed' THEN 1 END), COUNT(CASE WHEN k.outcome = 'Refused' THEN 1 END)
			FROM history_events e CROSS JOIN history_kinds k WHERE k.id = e.kind AND k.ended = 1 AND `+where.String()+" GROUP BY 1",
			append(values{start.UnixMicro(), step.Microseconds()}, where.values...), values{&at, &allowed, &refused}, add)
		if err != nil {
			return nil, false, err
		}
	}
	return plot, true, nil
}
