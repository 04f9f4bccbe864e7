// Package activity counts requests for the console: the allowed and the refused ones of the last day, by the minute,
// and those that each rule has matched.
//
// It trusts the other replicas' answers, and their clocks to the minute. The counts are in memory, so a replica's are
// lost when it stops. Every report says since when it counts.
package activity

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Topic is under which replicas ask each other.
const Topic = "activity"

const minutes = 24 * 60

// minuteCounts is the requests of one minute. Replicas of other versions read it too.
type minuteCounts struct {
	// Minute counts from 1970.
	Minute  int64  `json:"minute"`
	Allowed uint64 `json:"allowed"`
	Refused uint64 `json:"refused"`
	// Started is set in one entry of an answer, which has no counts: when that replica began to count.
	Started time.Time `json:"started,omitzero"`
}

// Report is the last day of all replicas.
type Report struct {
	// Start is when the first minute began; the last one is the present.
	Start   time.Time `json:"start"`
	Allowed []uint64  `json:"allowed"`
	Refused []uint64  `json:"refused"`
	Coverage
}

// Counter is one replica's.
type Counter struct {
	// Allowed and Refused count the requests that have not been flushed to the ring yet.
	Allowed, Refused atomic.Uint64

	started time.Time
	peers   peers[[]minuteCounts]

	mu   sync.Mutex
	ring [minutes]minuteCounts
	// open is the minute in which Allowed and Refused began.
	open int64
}

// New returns a counter, for which Run must follow.
func New(group *replicas.Group) *Counter {
	now := time.Now()
	return &Counter{started: now, open: minuteOf(now), peers: peers[[]minuteCounts]{group: group, topic: Topic}}
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// Run closes each minute as it ends.
func (c *Counter) Run(ctx context.Context) {
	for sleep.For(ctx, time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))) {
		c.flush(time.Now())
	}
}

// flush moves the running counts into the ring, and returns the minutes in which something happened.
func (c *Counter) flush(now time.Time) []minuteCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &c.ring[c.open%minutes]
	if t.Minute != c.open {
		*t = minuteCounts{Minute: c.open}
	}
	t.Allowed += c.Allowed.Swap(0)
	t.Refused += c.Refused.Swap(0)
	c.open = minuteOf(now)
	return slices.DeleteFunc(slices.Clone(c.ring[:]), func(t minuteCounts) bool { return t.Allowed+t.Refused == 0 })
}

// Answer gives another replica this one's counts.
func (c *Counter) Answer([]byte) []byte {
	answer, _ := json.Marshal(append(c.flush(time.Now()), minuteCounts{Started: c.started})) // Numbers always encode.
	return answer
}

// Report sums the replicas' counts.
func (c *Counter) Report(ctx context.Context) Report {
	answers, gaps := c.peers.ask(ctx)
	now := time.Now()
	counts := slices.Concat(slices.Concat(answers...), c.flush(now))
	report := sum(now, counts)
	report.Coverage = Coverage{Since: c.started, Replicas: len(answers) + 1, Gaps: gaps}
	for _, entry := range counts {
		report.Since = latest(report.Since, entry.Started)
	}
	return report
}

func sum(now time.Time, counts []minuteCounts) Report {
	first := minuteOf(now) - minutes + 1
	report := Report{Start: time.Unix(first*60, 0).UTC(), Allowed: make([]uint64, minutes), Refused: make([]uint64, minutes)}
	for _, t := range counts {
		// Another replica's clock may be ahead.
		if at := min(t.Minute-first, minutes-1); at >= 0 {
			report.Allowed[at] += t.Allowed
			report.Refused[at] += t.Refused
		}
	}
	return report
}
