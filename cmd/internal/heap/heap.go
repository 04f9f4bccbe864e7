// Package heap trades memory for CPU while the gateway is busy, and gives it back after.
//
// It trusts the runtime's own figures and the control group's limit. It changes the whole process,
// so only the command uses it, and it leaves alone what GOGC has set, and in a container GOMEMLIMIT.
package heap

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/gatehouse/gatehouse/internal/memorylimit"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	interval = 250 * time.Millisecond
	// Each collection reads all that the libraries keep alive, however little the requests do. So
	// there is room for this long's garbage between two, up to maxRoom.
	garbageTime = 2 * time.Second
	maxRoom     = 96 << 20
	// perGoroutine is how much garbage counts for each goroutine that begins, as some do for each request. So one
	// request that goes through a huge reply earns no room.
	perGoroutine = 4 << 10
	// calmTime is how long the extra room outlasts the need for it.
	calmTime = 3 * time.Second
	usual    = 100
	// largeHeap is well over what an idle gateway keeps alive.
	largeHeap = 64 << 20
	// A heap beyond hugeHeap, as of a large fleet's mirrors, gets half the usual room, and only the runtime's own collections.
	hugeHeap = 384 << 20
)

// Tune runs until the context ends.
func Tune(ctx context.Context) {
	if limit := processLimit(); limit != memorylimit.None {
		// The rest is for what the runtime does not count, such as the program and the store's file.
		debug.SetMemoryLimit(limit / 4 * 3)
	}
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"},
		{Name: "/sched/goroutines-created:goroutines"},
	}
	metrics.Read(samples)
	for t := (tuner{percent: usual}); ; {
		allocated, begun := samples[0].Value.Uint64(), samples[3].Value.Uint64()
		if !sleep.For(ctx, interval) {
			return
		}
		metrics.Read(samples)
		was := t.percent
		garbage := min(samples[0].Value.Uint64()-allocated, (samples[3].Value.Uint64()-begun)*perGoroutine)
		t.observe(garbage, samples[1].Value.Uint64()+samples[2].Value.Uint64())
		if t.percent != was {
			debug.SetGCPercent(t.percent)
			if t.percent == usual && t.calm > 0 {
				debug.FreeOSMemory()
			}
		}
		if t.shouldCollect(samples[1].Value.Uint64() + samples[2].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}

// processLimit is the limit on the whole process, unless the operator has already derived Go's own from that.
func processLimit() int64 {
	switch container := memorylimit.OfContainer(); {
	case container == memorylimit.None:
		return memorylimit.OfEnvironment()
	case os.Getenv("GOMEMLIMIT") == "":
		return container
	}
	return memorylimit.None
}

type tuner struct {
	percent int
	room    uint64
	// calm is for how long the usual room would have done.
	calm time.Duration
	// looks counts the collections that shouldCollect has asked for since the heap was last small.
	looks     int
	sinceLook time.Duration
}

// observe takes one interval's garbage, and what is alive. Room grows at once, and goes all together.
func (t *tuner) observe(allocated, live uint64) {
	wanted := min(allocated*uint64(garbageTime/interval), maxRoom)
	t.calm, t.sinceLook = t.calm+interval, t.sinceLook+interval
	if wanted > live {
		t.calm, t.room = 0, max(t.room, wanted)
	} else if t.calm >= calmTime {
		t.room = 0
	}
	t.percent = max(usual, int(usual*t.room/max(live, 4<<20))) //nolint:gosec // At most 2,400.
	if live > hugeHeap {
		t.percent = usual / 2
	}
}

// shouldCollect finds the memory of requests that have ended without leaving garbage, as watches and stalled uploads do.
// The runtime would keep it for minutes. If the memory proves to be in use, the tuner looks again, ever more seldom.
func (t *tuner) shouldCollect(live uint64) bool {
	if live < largeHeap {
		t.looks = 0
	}
	if live < largeHeap || live > hugeHeap || t.calm < calmTime || t.sinceLook < min(time.Duration(t.looks+1)*calmTime, time.Minute) {
		return false
	}
	t.sinceLook, t.looks = 0, t.looks+1
	return true
}
