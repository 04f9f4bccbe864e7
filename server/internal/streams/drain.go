package streams

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// longestGap keeps a gateway with few streams from waiting for nothing.
const longestGap = 10 * time.Millisecond

// Close ends every stream, evenly over at most spread, so that their clients do not all come
// back at once. It waits for them until the context ends.
func (r *Registry) Close(ctx context.Context, spread time.Duration) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	// A watch resumes and a shell does not, so upgraded ones get the most time.
	open, began := r.List(), time.Now()
	slices.SortFunc(open, func(a, b *Stream) int { return cmp.Compare(a.Call.Upgrade, b.Call.Upgrade) })
	for i, s := range open {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(began.Add(time.Duration(i) * min(longestGap, spread/time.Duration(len(open)))))):
		}
		s.End(shuttingDown())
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
