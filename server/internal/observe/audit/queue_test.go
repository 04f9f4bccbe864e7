package audit

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
)

// stuck is a sink that takes nothing until it is released, as a full pipe does.
type stuck struct {
	release chan struct{}
	got     int
}

func (*stuck) open() error              { return nil }
func (*stuck) maintain(context.Context) {}

func (s *stuck) write(_ context.Context, lines [][]byte) error {
	<-s.release
	s.got += len(lines)
	return nil
}

func TestAStuckSinkHoldsABoundedQueueAndEveryEventIsAccountedFor(t *testing.T) {
	for size, events := range map[int]int{10: 2 * queuedEvents, 1 << 20: 200} {
		synctest.Test(t, func(t *testing.T) {
			sink := &stuck{release: make(chan struct{})}
			q := newQueue("test", sink, true, slog.New(slog.DiscardHandler))
			ctx, stop := context.WithCancel(t.Context())
			go q.run(ctx)
			line := make([]byte, size)
			q.add(entry{line: line})
			synctest.Wait()
			for range events - 1 {
				q.add(entry{line: line})
			}
			if q.deliver(t.Context(), line) == nil {
				t.Error("a request was admitted")
			}
			close(sink.release)
			stop()
			synctest.Wait()
			if dropped := int(q.dropped.Load()); dropped == 0 || dropped+sink.got != events || q.size.Load() != 0 {
				t.Errorf("of %d events %d were dropped and %d written, and %d bytes are left", events, dropped, sink.got, q.size.Load())
			}
		})
	}
}
