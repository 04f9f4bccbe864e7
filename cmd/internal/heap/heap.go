// Package heap trades memory for CPU while the gateway is busy, and gives it back after.
//
// It trusts the runtime's own figures and the control group's limit. It changes the whole process,
// so only the command uses it, and it leaves alone whatever GOGC or GOMEMLIMIT has set.
package heap

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	interval = 250 * time.Millisecond
	// Each collection reads all that the libraries keep alive, however little the requests do. So
	// there is room for this long's garbage between two, up to maxRoom.
	garbageTime = 2 * time.Second
	maxRoom     = 96 << 20
	// calmTime is how long the extra room outlasts the need for it.
	calmTime = 3 * time.Second
	usual    = 100
)

// Tune runs until the context ends.
func Tune(ctx context.Context) {
	if limit, err := memlimit.FromCgroup(); err == nil && os.Getenv("GOMEMLIMIT") == "" {
		// The rest is for what the runtime does not count, such as the program and the store's file.
		debug.SetMemoryLimit(int64(limit / 5 * 4)) //nolint:gosec // Four fifths of a size.
	}
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	for t := (tuner{percent: usual}); ; {
		before := samples[0].Value.Uint64()
		if !sleep.For(ctx, interval) {
			return
		}
		metrics.Read(samples)
		was := t.percent
		t.observe(samples[0].Value.Uint64()-before, samples[1].Value.Uint64()+samples[2].Value.Uint64())
		if t.percent != was {
			debug.SetGCPercent(t.percent)
			if t.percent == usual && t.calm > 0 {
				debug.FreeOSMemory()
			}
		}
	}
}

type tuner struct {
	percent int
	room    uint64
	// calm is for how long the usual room would have done.
	calm time.Duration
}

// observe takes one interval's garbage, and what is alive. Room grows at once, and goes all together.
func (t *tuner) observe(allocated, live uint64) {
	wanted := min(allocated*uint64(garbageTime/interval), maxRoom)
	t.calm += interval
	if wanted > live {
		t.calm, t.room = 0, max(t.room, wanted)
	} else if t.calm >= calmTime {
		t.room = 0
	}
	t.percent = max(usual, int(usual*t.room/max(live, 4<<20))) //nolint:gosec // At most 2,400.
}
