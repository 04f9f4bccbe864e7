package streams

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// maxCloseGap keeps a gateway with few streams from waiting for nothing.
	maxCloseGap = 10 * time.Millisecond
	// maxCatchUp keeps a process that was held up from closing all that is overdue at once.
	maxCatchUp = 100 * time.Millisecond
)

// Close ends every stream, evenly over at most spread, so that their clients do not all come
// back at once. It waits for them until the context ends.
func (r *Registry) Close(ctx context.Context, spread time.Duration) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	// A watch resumes and a shell does not, so upgraded ones get the most time.
	open, due := r.List(), time.Now()
	slices.SortFunc(open, func(a, b *Stream) int { return cmp.Compare(a.Call.Upgrade(), b.Call.Upgrade()) })
	for _, s := range open {
		sleep.For(ctx, time.Until(due))
		s.Call.Close(call.ShuttingDown())
		due = due.Add(max(min(maxCloseGap, spread/time.Duration(len(open))), time.Since(due)-maxCatchUp))
	}
	done := make(chan struct{})
	go func() {
		r.active.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
