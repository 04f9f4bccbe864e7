package cores

import "runtime/metrics"

// queue is how goroutines wait for a core.
type queue struct {
	// waiting is how many do now, and slow whether a tenth of the turns since the last reading came late.
	waiting uint64
	slow    bool
}

// gauge reads that from the runtime, which counts from the start.
type gauge struct {
	samples          []metrics.Sample
	turns, lateTurns uint64
}

func (g *gauge) read() queue {
	if g.samples == nil {
		g.samples = []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/latencies:seconds"}}
	}
	metrics.Read(g.samples)
	return queue{waiting: g.samples[0].Value.Uint64(), slow: g.slowSince(g.samples[1].Value.Float64Histogram())}
}

func (g *gauge) slowSince(waits *metrics.Float64Histogram) bool {
	var turns, lateTurns uint64
	for i, count := range waits.Counts {
		turns += count
		if waits.Buckets[i] >= late.Seconds() {
			lateTurns += count
		}
	}
	slow := 10*(lateTurns-g.lateTurns) > turns-g.turns
	g.turns, g.lateTurns = turns, lateTurns
	return slow
}
