package cores

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneCoreIsKeptOnlyWhileItIsEnough(t *testing.T) {
	type phase struct {
		cores        float64
		length, late time.Duration
		waiting      uint64
	}
	idle, full, busy := phase{length: calmTime}, phase{cores: 1, length: fullTime - interval}, phase{cores: 0.9, length: time.Minute}
	for name, c := range map[string]struct {
		phases []phase
		single bool
	}{
		"at the start":              {[]phase{{length: calmTime - interval}}, false},
		"idle":                      {[]phase{idle}, true},
		"busy, with room":           {[]phase{idle, busy}, true},
		"full for a moment, twice":  {[]phase{idle, full, busy, full}, true},
		"full":                      {[]phase{idle, full, {cores: 1, length: interval}}, false},
		"a crowd":                   {[]phase{idle, {length: interval, waiting: mostWaiting + 1}}, false},
		"held up":                   {[]phase{idle, {length: interval, late: 2 * mostWait}}, false},
		"more than one's work":      {[]phase{{cores: 1.2, length: time.Minute}}, false},
		"crowds between calm times": {[]phase{{length: 2 * time.Second}, {length: interval, waiting: 1000}, {length: 2 * time.Second}}, false},
		"after the load":            {[]phase{{cores: 8, length: 4 * time.Second}, idle, idle}, true},
	} {
		var tuner tuner
		for _, p := range c.phases {
			for range p.length / interval {
				tuner.observe(time.Duration(p.cores*float64(interval)), interval+p.late, p.waiting)
			}
		}
		if tuner.single != c.single {
			t.Errorf("%s: on one core: %v", name, tuner.single)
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
			time.Sleep(time.Minute)
			idle := runtime.GOMAXPROCS(0)
			cancel()
			if synctest.Wait(); idle != want || runtime.GOMAXPROCS(0) != all {
				t.Errorf("with GOMAXPROCS=%s: %d when idle and %d afterwards", variable, idle, runtime.GOMAXPROCS(0))
			}
		})
	}
}
