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
	if tuned.percent != usual {
		t.Errorf("a large heap got GOGC %d", tuned.percent)
	}
}
