package load

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

var (
	stress     = flag.Duration("stress", 0, "how long each load of TestStress lasts, at its full size")
	stressOnly = flag.String("stress.only", "", "run alone only the loads whose names contain this")
)

// scaled is a tenth of a number in the small version.
func scaled(full int) int {
	if *stress > 0 {
		return full
	}
	return max(full/10, 1)
}

func describe(counts map[string]int) string {
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", outcome, counts[outcome]))
	}
	return strings.Join(parts, ", ")
}

// endure runs loads beside an ordinary user and an operator, who must never fail. It reports the rest, and judges no time.
func (r *stressRig) endure(length time.Duration, loads ...abuse) {
	t, victims := r.t, r.newVictims(max(4, int(length.Seconds())))
	r.auditDelay.Store(int64(100 * time.Millisecond))
	defer r.auditDelay.Store(0)
	r.takePeakMiB()
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var ordinary, revocations timings
	plan := abuserPlan{Addr: r.Addr, CA: ReadFile(t, r.Data("pki/ca.crt"))}
	for _, load := range loads {
		load.job.Workers, load.job.Interval = scaled(load.workers), load.interval
		plan.Jobs = append(plan.Jobs, load.job)
	}
	seen, stopAbuser := startAbuser(t, plan)
	running.Go(func() { r.work(ctx, time.Second/time.Duration(scaled(50)), &ordinary) })
	for _, v := range victims {
		time.Sleep(length / time.Duration(len(victims)))
		v.lose(&revocations)
	}
	for i, load := range loads {
		if *stress == 0 && load.want != "" {
			Eventually(t, func() error { return seen.lacks(i, load.want, load.name) })
		}
	}
	stop()
	stopAbuser()
	running.Wait()
	select {
	case <-r.Done():
		t.Fatalf("the gateway has exited: %v", r.Wait())
	default:
	}
	for who, m := range map[string]*timings{"the ordinary user": &ordinary, "the operator": &revocations} {
		if len(m.failures) > 0 {
			t.Errorf("%s failed %d of %d times, first with: %v", who, len(m.failures), len(m.milliseconds), m.failures[0])
		}
	}
	if *stress == 0 && !t.Failed() {
		return
	}
	for i, load := range loads {
		fmt.Printf("%d at once: %s (%s)\n", scaled(load.workers), load.name, describe(seen.counts[i]))
	}
	judge("peak resident", r.takePeakMiB(), "MiB", 512)
	judge(fmt.Sprintf("failures among the ordinary user's %d requests", len(ordinary.milliseconds)), float64(len(ordinary.failures)), "", 0)
	show("their latency, median", quantile(ordinary.milliseconds, 0.5), "ms")
	show("their latency, 99th percentile", quantile(ordinary.milliseconds, 0.99), "ms")
	judge(fmt.Sprintf("a revocation until its watch has ended, worst of %d", len(victims)),
		slices.Max(revocations.milliseconds), "ms", 1000)
}

// TestStress runs a small version of all the loads at once. With -stress, it runs each alone first, and all at full size.
func TestStress(t *testing.T) {
	t.Run("256 descriptors and the embedded etcd", func(t *testing.T) { runStress(startStressRig(t, 256, false)) })
	if *stress > 0 {
		t.Run("20000 descriptors and an external etcd", func(t *testing.T) { runStress(startStressRig(t, 20_000, true)) })
	}
}

func runStress(r *stressRig) {
	loads := r.abuses()
	if *stress == 0 {
		r.endure(2*time.Second, loads...)
		return
	}
	fmt.Println("no load")
	r.endure(*stress / 2)
	time.Sleep(*stress)
	before := r.footprint()
	for _, load := range loads {
		if strings.Contains(load.name, *stressOnly) {
			r.endure(*stress, load)
		}
	}
	fmt.Println("all together")
	r.endure(3**stress, loads...)
	// Unfinished headers may stay until limits.headerTimeout.
	time.Sleep(8 * *stress)
	after := r.footprint()
	fmt.Println(8**stress, "later")
	judge(fmt.Sprintf("resident, %.0f MiB at the start", before.residentMiB),
		after.residentMiB, "MiB", float64(int(before.residentMiB*1.5)))
	judge(fmt.Sprintf("goroutines, %.0f at the start", before.goroutines), after.goroutines, "", before.goroutines+20)
	show("still counted in the budget", after.budgetKiB, "KiB")
}
