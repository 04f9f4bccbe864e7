package heap

import "testing"

func TestRoomFollowsTheGarbageWithinItsBoundAndIsGivenBack(t *testing.T) {
	const live = 16 << 20
	var tuned tuner
	for _, step := range []struct {
		allocated       uint64
		times, wantThen int
	}{{0, 1, usual}, {4 << 20, 1, 200}, {1 << 30, 1, 600}, {0, int(calmTime/interval) - 1, 600}, {1 << 20, 1, usual}} {
		for range step.times {
			tuned.observe(step.allocated, live)
		}
		if tuned.percent != step.wantThen {
			t.Fatalf("after %v, GOGC is %d", step, tuned.percent)
		}
	}
	tuned.observe(1<<30, 1<<30)
	if tuned.percent != usual/2 {
		t.Errorf("a large heap got GOGC %d", tuned.percent)
	}
}

func TestALargeHeapThatIsCalmIsCollectedEverMoreSeldom(t *testing.T) {
	for live, want := range map[uint64]int{largeHeap / 2: 0, largeHeap: 4} {
		var tuned tuner
		collections := 0
		for range (1 + 2 + 3 + 4) * calmTime / interval {
			tuned.observe(0, live)
			if tuned.shouldCollect(live) {
				collections++
			}
		}
		if collections != want {
			t.Errorf("%d bytes were collected %d times, want %d", live, collections, want)
		}
	}
}
