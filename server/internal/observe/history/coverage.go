package history

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Period has both of its ends in it. A zero one is open.
type Period struct{ Since, Until time.Time }

func (p Period) microseconds() (since, until int64) {
	since, until = 0, math.MaxInt64
	if !p.Since.IsZero() {
		since = p.Since.UnixMicro()
	}
	if !p.Until.IsZero() {
		until = p.Until.UnixMicro()
	}
	return since, until
}

// Coverage is how much of a period the history has.
type Coverage struct {
	// Begins is the start of the period, or else of the history.
	Begins time.Time
	// Events is at least how many there are in it.
	Events int64
	// LacksReplicas is set if others run, with a history of their own.
	LacksReplicas bool
	// Gaps has a sentence about each part that is missing.
	Gaps []string
}

func moment(microseconds int64) string {
	return time.UnixMicro(microseconds).UTC().Format(time.RFC3339)
}

// Coverage goes with every answer, so that none passes for whole when it is not.
func (h *History) Coverage(ctx context.Context, period Period) (c Coverage, _ error) {
	all, err := h.segments(ctx)
	if err != nil {
		return c, err
	}
	since, until := period.microseconds()
	others, begins := h.options.Others(ctx), time.Now().UnixMicro()
	for _, s := range all {
		begins = min(begins, s.started, s.earliest)
		if s.overlaps(since, until) {
			c.Events += s.events
		}
	}
	c.Begins = time.UnixMicro(max(since, begins))
	c.LacksReplicas = !h.IsShared() && len(others) > 0
	if c.LacksReplicas {
		c.Gaps = append(c.Gaps, fmt.Sprintf("this is the history of the replica %s alone, without the requests to %s; "+
			"with history.postgres, all share one", h.options.Replica, strings.Join(others, ", ")))
	}
	if since > 0 && since < begins {
		c.Gaps = append(c.Gaps, "the history begins at "+moment(begins))
	}
	if dropped := h.options.Dropped(); dropped.All-dropped.Unauthenticated > h.notedOfUsers.Load() {
		c.Gaps = append(c.Gaps, fmt.Sprintf("the replica %s has just dropped %d events", h.options.Replica,
			dropped.All-dropped.Unauthenticated-h.notedOfUsers.Load()))
	}
	if err := h.Err(); err != nil {
		c.Gaps = append(c.Gaps, fmt.Sprintf("the replica %s cannot write to the history, so its latest events are missing",
			h.options.Replica))
	}
	drops, err := h.drops(ctx, since, until)
	const mostOutages = 10
	outages := h.outages(all, others, since, until)
	if more := len(outages) - mostOutages; more > 0 {
		outages = append(outages[more:], fmt.Sprintf("%d earlier outages are not listed", more))
	}
	c.Gaps = slices.Concat(c.Gaps, drops, outages)
	return c, err
}

func (h *History) drops(ctx context.Context, since, until int64) (gaps []string, _ error) {
	var count, from, last int64
	err := h.reader.each(ctx, h.reader, `SELECT CAST(SUM(dropped) AS BIGINT), MIN(dropped_since), MAX(minute) FROM history_minutes
		WHERE dropped > 0 AND minute >= ? AND dropped_since <= ? HAVING COUNT(*) > 0`,
		values{since / microsecondsPerMinute, until}, values{&count, &from, &last}, func() error {
			gaps = append(gaps, fmt.Sprintf("%d events were dropped between %s and %s, since the database was out of reach, slow or full, "+
				"or their user had filled their share of it",
				count, moment(from), moment((last+1)*microsecondsPerMinute)))
			return nil
		})
	return gaps, err
}

// outages words the segments that were never closed, and the times in which there was none.
func (h *History) outages(all []segment, others []string, since, until int64) (gaps []string) {
	newest := map[string]int64{}
	for _, s := range all {
		newest[s.replica] = s.number
	}
	var coveredUntil int64
	for _, s := range slices.SortedFunc(slices.Values(all), func(a, b segment) int { return cmp.Compare(a.started, b.started) }) {
		if coveredUntil > 0 && s.started-coveredUntil > 10*microsecondsPerMinute && s.started >= since && coveredUntil <= until {
			gaps = append(gaps, fmt.Sprintf("nothing was recorded from %s to %s: no gateway ran with the history in reach",
				moment(coveredUntil), moment(s.started)))
		}
		coveredUntil = max(coveredUntil, s.seen)
		runs := s.number >= h.current.Load() && s.replica == h.options.Replica || newest[s.replica] == s.number &&
			slices.Contains(others, s.replica)
		// A replica that runs writes at least once a minute.
		if !s.closed && !runs && s.seen+2*microsecondsPerMinute >= since && s.seen <= until {
			gaps = append(gaps, fmt.Sprintf("the replica %s was killed, or lost the database, after %s; "+
				"the events that it had not yet written, and those of the requests then in progress, are lost", s.replica, moment(s.seen)))
		}
	}
	return gaps
}
