package cores

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneCoreIsKeptOnlyWhileItIsEnough(t *testing.T) {
	type phase struct {
		cores        float64
		length, late time.Duration
		queue        queue
	}
	idle, full, busy := phase{length: calmTime}, phase{cores: 1, length: fullTime - interval}, phase{cores: 0.9, length: time.Minute}
	for name, c := range map[string]struct {
		phases []phase
		single bool
	}{
		"at the start":                 {[]phase{{length: calmTime - interval}}, false},
		"idle":                         {[]phase{idle}, true},
		"busy, with room":              {[]phase{idle, busy}, true},
		"full for a moment, twice":     {[]phase{idle, full, busy, full}, true},
		"full":                         {[]phase{idle, full, {cores: 1, length: interval}}, false},
		"a crowd":                      {[]phase{idle, {length: interval, queue: queue{waiting: maxWaiting + 1}}}, false},
		"a core that is partly stolen": {[]phase{idle, {cores: 0.8, length: time.Minute, queue: queue{waiting: 30, slow: true}}}, false},
		"held up":                      {[]phase{idle, {length: interval, late: 2 * maxWait}}, false},
		"more than one's work":         {[]phase{{cores: 1.2, length: time.Minute}}, false},
		"crowds between calm times": {[]phase{
			{length: 2 * time.Second}, {length: interval, queue: queue{waiting: 1000}}, {length: 2 * time.Second},
		}, false},
		"after the load": {[]phase{{cores: 8, length: 4 * time.Second}, idle, idle}, true},
	} {
		var tuner tuner
		for _, p := range c.phases {
			for range p.length / interval {
				tuner.observe(time.Duration(p.cores*float64(interval)), interval+p.late, p.queue)
			}
		}
		if tuner.single != c.single {
			t.Errorf("%s: on one core: %v", name, tuner.single)
		}
	}
}

func TestOnlyTheTurnsSinceTheLastReadingCount(t *testing.T) {
	var g gauge
	for i, c := range []struct {
		quick, late uint64
		slow        bool
	}{{1000, 0, false}, {1008, 2, true}, {1008, 2, false}, {1108, 7, false}} {
		waits := &metrics.Float64Histogram{Counts: []uint64{c.quick, c.late}, Buckets: []float64{0, late.Seconds(), 1}}
		if slow := g.slowSince(waits); slow != c.slow {
			t.Errorf("reading %d: slow is %v", i, slow)
		}
	}
}

func TestTuneYieldsToGOMAXPROCSAndLeavesNoTrace(t *testing.T) {
	if _, known := cpuTime(); !known {
		t.Fatal("this system has no count of CPU time")
	}
	runtime.SetDefaultGOMAXPROCS()
	all := runtime.GOMAXPROCS(0)
	for variable, want := range map[string]int{"": 1, "7": all} {
		t.Setenv("GOMAXPROCS", variable)
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			go Tune(ctx)
			// The runtime's own figures are real ones, so on a busy machine the count may go up again.
			idle := all
			for range time.Minute / interval {
				time.Sleep(interval)
				idle = min(idle, runtime.GOMAXPROCS(0))
			}
			cancel()
			synctest.Wait()
			if idle != want || runtime.GOMAXPROCS(0) != all {
				t.Errorf("with GOMAXPROCS=%s: %d when idle and %d afterwards", variable, idle, runtime.GOMAXPROCS(0))
			}
		})
	}
}
