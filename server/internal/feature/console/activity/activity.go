// Package activity counts the allowed and the refused requests of the last day, by the minute.
//
// It trusts the other replicas' answers, and their clocks to the minute. Counting is one atomic
// addition. The counts are in memory, so a replica's are lost when it stops.
package activity

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Topic is under which replicas ask each other.
const Topic = "activity"

const (
	minutes = 24 * 60
	// reuse is how long the others' answers serve, since each question is a write to etcd.
	reuse = 2 * time.Second
)

// minuteCounts is the requests of one minute. Replicas of other versions read it too.
type minuteCounts struct {
	// Minute counts from 1970.
	Minute  int64  `json:"minute"`
	Allowed uint64 `json:"allowed"`
	Refused uint64 `json:"refused"`
}

// Report is the last day of all replicas.
type Report struct {
	// Start is when the first minute began; the last one is the present.
	Start   time.Time `json:"start"`
	Allowed []uint64  `json:"allowed"`
	Refused []uint64  `json:"refused"`
	// Replicas is how many are counted, and Gaps has a sentence about each part that is missing.
	Replicas int      `json:"replicas"`
	Gaps     []string `json:"gaps,omitempty"`
}

// Counter is one replica's.
type Counter struct {
	// Allowed and Refused count the requests that have not been flushed to the ring yet.
	Allowed, Refused atomic.Uint64

	group *replicas.Group

	mu   sync.Mutex
	ring [minutes]minuteCounts
	// open is the minute in which Allowed and Refused began.
	open int64

	asking sync.Mutex
	peers  peerCounts
}

// peerCounts is what the other replicas have answered.
type peerCounts struct {
	at       time.Time
	counts   []minuteCounts
	replicas int
	gaps     []string
}

// New returns a counter, for which Run must follow.
func New(group *replicas.Group) *Counter { return &Counter{group: group, open: minuteOf(time.Now())} }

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
	answer, _ := json.Marshal(c.flush(time.Now())) // Numbers always encode.
	return answer
}

// Report sums the replicas' counts.
func (c *Counter) Report(ctx context.Context) Report {
	peers, now := c.askOthers(ctx), time.Now()
	report := sum(now, append(c.flush(now), peers.counts...))
	report.Replicas, report.Gaps = peers.replicas+1, peers.gaps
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

func (c *Counter) askOthers(ctx context.Context) peerCounts {
	c.asking.Lock()
	defer c.asking.Unlock()
	if time.Since(c.peers.at) < reuse {
		return c.peers
	}
	// Others will reuse the result, so it must not depend on this caller's patience. Both calls have deadlines.
	ctx = context.WithoutCancel(ctx)
	var answers map[string][]byte
	others, err := c.group.Others(ctx)
	if err == nil && len(others) > 0 {
		answers, err = c.group.Ask(ctx, others, Topic, nil, func([]byte) bool { return false })
	}
	c.peers = peerCounts{at: time.Now()}
	if err != nil {
		c.peers.gaps = []string{"only one replica is counted, since the gateway's store is out of reach or full"}
		return c.peers
	}
	for _, other := range others {
		var theirs []minuteCounts
		if json.Unmarshal(answers[other.ID], &theirs) != nil {
			c.peers.gaps = append(c.peers.gaps, fmt.Sprintf("the replica %s did not answer", other.Name))
			continue
		}
		c.peers.counts = append(c.peers.counts, theirs...)
		c.peers.replicas++
	}
	return c.peers
}
