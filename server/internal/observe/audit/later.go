package audit

import (
	"context"
	"sync"
	"time"
)

const (
	// Past these, a call makes its own event.
	mostLater      = 1024
	mostLaterBytes = 4 << 10
)

// later makes events many in one go, which costs less than doing so between other work, and keeps
// no client waiting. It never waits for a destination.
type later struct {
	mu      sync.Mutex
	waiting []facts
	// wake is nil unless run is running.
	wake chan struct{}
}

// take reports whether it will make the event.
func (l *later) take(f *facts) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake == nil || len(l.waiting) == mostLater || len(f.uri)+len(f.userAgent) > mostLaterBytes || f.as != nil {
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
func (l *later) run(ctx context.Context, pass func(*facts)) {
	wake := make(chan struct{}, 1)
	for batch := []facts(nil); ; {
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
			time.Sleep(linger)
		case <-ctx.Done():
		}
	}
}
