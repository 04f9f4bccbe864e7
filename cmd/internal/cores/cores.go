// Package cores keeps the gateway on one core for as long as that is enough.
//
// A request passes through several goroutines in turn. With a core to spare, Go wakes a thread
// for most of those steps and moves the request's data there, which costs more than it gains.
//
// It trusts the system's count of CPU time. It changes the whole process, so only the command uses
// it, and it does nothing if GOMAXPROCS is set.
package cores

import (
	"context"
	"os"
	"runtime"
	"time"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	interval = 50 * time.Millisecond

	// One core is not enough if it is full for fullTime. A collection fills it for less than that.
	full     = 0.95
	fullTime = 250 * time.Millisecond
	// It also counts as full if a tenth of the goroutines' turns come so late, as when a part of it is stolen.
	late = 4 * time.Millisecond
	// Nor is it if so many goroutines wait for it, or one for so long.
	maxWaiting = 64
	maxWait    = 20 * time.Millisecond

	// The others are given up after calmTime at less than calm cores. That much work takes less than
	// full on one, so a steady load does not go back and forth.
	calm     = 1.05
	calmTime = 3 * time.Second
)

// Tune runs until the context ends, and leaves all cores in use.
func Tune(ctx context.Context) {
	if _, known := cpuTime(); !known || os.Getenv("GOMAXPROCS") != "" {
		return
	}
	// This, unlike a number, goes on following the container's limit.
	defer runtime.SetDefaultGOMAXPROCS()
	var scheduler gauge
	for t := (tuner{}); ; {
		began := time.Now()
		before, _ := cpuTime()
		if !sleep.For(ctx, interval) {
			return
		}
		after, _ := cpuTime()
		was := t.single
		t.observe(after-before, time.Since(began), scheduler.read())
		switch {
		case t.single == was:
		case t.single:
			runtime.GOMAXPROCS(1)
		default:
			runtime.SetDefaultGOMAXPROCS()
		}
	}
}

type tuner struct {
	single bool
	// used and lasted add up the intervals that speak for a change.
	used, lasted time.Duration
}

// observe takes the CPU time of one interval, how long that really lasted, and how goroutines have waited.
func (t *tuner) observe(used, lasted time.Duration, q queue) {
	t.used, t.lasted = t.used+used, t.lasted+lasted
	switch {
	case q.waiting > maxWaiting, lasted > interval+maxWait:
		*t = tuner{}
	case t.single && used.Seconds() < full*lasted.Seconds() && !q.slow:
		*t = tuner{single: true}
	case t.single && t.lasted >= fullTime:
		*t = tuner{}
	case !t.single && q.slow:
		*t = tuner{}
	case !t.single && t.lasted >= calmTime:
		*t = tuner{single: t.used.Seconds() < calm*t.lasted.Seconds()}
	}
}
