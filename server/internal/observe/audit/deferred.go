package audit

import (
	"context"
	"sync"
	"time"
)

const (
	// Past these, a call makes its own event.
	maxDeferred      = 1024
	maxDeferredBytes = 4 << 10
)

// deferredEvents builds events in batches, off the requests' goroutines. That costs less than building each
// between other work, and keeps no client waiting. It never waits for a destination.
type deferredEvents struct {
	mu      sync.Mutex
	waiting []eventData
	// wake is nil unless run is running.
	wake chan struct{}
}

// take reports whether it will make the event.
func (l *deferredEvents) take(f *eventData) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake == nil || len(l.waiting) == maxDeferred || len(f.uri)+len(f.userAgent) > maxDeferredBytes || f.as != nil {
		return false
	}
	l.waiting = append(l.waiting, *f)
	if len(l.waiting) == 1 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	return true
}

// run returns when the context has ended, and all that was taken has been passed on.
func (l *deferredEvents) run(ctx context.Context, pass func(*eventData)) {
	wake := make(chan struct{}, 1)
	for batch := []eventData(nil); ; {
		stopping := ctx.Err() != nil
		l.mu.Lock()
		l.wake = wake
		if stopping {
			l.wake = nil
		}
		batch, l.waiting = l.waiting, batch[:0]
		l.mu.Unlock()
		for i := range batch {
			pass(&batch[i])
		}
		clear(batch)
		if stopping {
			return
		}
		select {
		case <-wake:
			time.Sleep(batchDelay)
		case <-ctx.Done():
		}
	}
}
