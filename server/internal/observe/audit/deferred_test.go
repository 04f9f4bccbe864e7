package audit

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatIsTakenForLaterIsPassedOnOnceAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l deferredEvents
		var taken, passed []int
		offer := func(code int) bool {
			ok := l.take(&eventData{code: code})
			if ok {
				taken = append(taken, code)
			}
			return ok
		}
		if offer(0) {
			t.Error("taken before the start")
		}
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			l.run(ctx, func(f *eventData) { passed = append(passed, f.code) })
		}()
		synctest.Wait()
		for i := range 2 * maxDeferred {
			offer(i)
		}
		time.Sleep(batchDelay)
		synctest.Wait()
		if len(passed) != maxDeferred {
			t.Errorf("%d were passed on in time", len(passed))
		}
		if l.take(&eventData{uri: strings.Repeat("x", maxDeferredBytes+1)}) || !offer(-1) {
			t.Error("a large one was taken, or a small one was not")
		}
		stop()
		<-done
		if offer(-2) || !slices.Equal(passed, taken) {
			t.Errorf("%d were taken, and %d passed on", len(taken), len(passed))
		}
	})
}
