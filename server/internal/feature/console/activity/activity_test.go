package activity

import (
	"slices"
	"testing"
	"time"
)

func TestCountsStayInTheirMinuteForADay(t *testing.T) {
	began := time.Unix(1_800_000_000, 0)
	c := &Counter{open: minuteOf(began)}
	after := func(d time.Duration) Report { return sum(began.Add(d), c.flush(began.Add(d))) }

	c.Allowed.Add(3)
	after(time.Second)
	c.Allowed.Add(2)
	after(time.Minute)
	c.Refused.Add(7)
	got := after(2 * time.Minute)
	if !slices.Equal(got.Allowed[minutes-3:], []uint64{5, 0, 0}) || !slices.Equal(got.Refused[minutes-3:], []uint64{0, 7, 0}) {
		t.Errorf("the last minutes are %v allowed and %v refused", got.Allowed[minutes-3:], got.Refused[minutes-3:])
	}

	// The first minute's place in the ring comes round again.
	after(24 * time.Hour)
	c.Allowed.Add(1)
	got = after(24 * time.Hour)
	if slices.Max(got.Allowed) != 1 || got.Allowed[minutes-1] != 1 || got.Refused[0] != 7 || !got.Start.Equal(began.Add(time.Minute)) {
		t.Errorf("a day later: from %s, at most %d allowed, and first %d refused", got.Start, slices.Max(got.Allowed), got.Refused[0])
	}
}
