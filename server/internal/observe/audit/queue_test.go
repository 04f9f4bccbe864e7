package audit

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// stuck is a sink that takes nothing until it is released, as a full pipe does. It counts lines by their first byte.
type stuck struct {
	release chan struct{}
	delay   time.Duration
	got     map[byte]int
}

func (*stuck) open() error              { return nil }
func (*stuck) maintain(context.Context) {}

func (s *stuck) write(_ context.Context, batch []entry) error {
	<-s.release
	time.Sleep(s.delay)
	for _, e := range batch {
		s.got[e.line[0]]++
	}
	return nil
}

// startQueue returns a strict queue, and a function that waits until that has delivered all and stopped.
func startQueue(t *testing.T) (q *queue, sink *stuck, memory *budget.Pool, finish func()) {
	sink, memory = &stuck{release: make(chan struct{}), got: map[byte]int{}}, budget.New(budget.Limits{MemoryBytes: 256 << 20}).Memory
	options := Options{Audit: config.Audit{Strict: true}, RequestTimeout: time.Minute, Memory: memory, Log: slog.New(slog.DiscardHandler)}
	q = newQueue("test", sink, options, filePatience)
	ctx, stop := context.WithCancel(t.Context())
	go q.run(ctx)
	return q, sink, memory, func() {
		time.Sleep(time.Minute)
		stop()
		synctest.Wait()
	}
}

func eventOf(user string, size int) entry {
	return entry{user: user, line: slices.Concat([]byte(user+"?"), make([]byte, size))}
}

func TestAStuckSinkHoldsABoundedQueueAndEveryEventIsAccountedFor(t *testing.T) {
	for size, events := range map[int]int{10: 2 * queuedEvents, 1 << 20: 200} {
		synctest.Test(t, func(t *testing.T) {
			q, sink, memory, finish := startQueue(t)
			e := eventOf("alice", size)
			q.add(e)
			synctest.Wait()
			for range events - 1 {
				q.add(e)
			}
			if _, held, _ := memory.Usage(); q.deliver(t.Context(), e) == nil || held.Used < 30<<20 || held.Used > 32<<20 {
				t.Errorf("a request was admitted, or the budget has %d bytes", held.Used)
			}
			time.Sleep(filePatience)
			if !q.isFailing() {
				t.Error("it does not count as failing")
			}
			close(sink.release)
			finish()
			_, held, _ := memory.Usage()
			if dropped := int(q.dropped().All); dropped == 0 || dropped+sink.got['a'] != events || held.Used != 0 || q.isFailing() {
				t.Errorf("of %d events %d were dropped and %d written, and %d bytes are left", events, dropped, sink.got['a'], held.Used)
			}
		})
	}
}

func TestNoFloodDisplacesOrDelaysAnOrdinaryUsersEvents(t *testing.T) {
	for _, flooder := range []string{stranger, "mallory"} {
		synctest.Test(t, func(t *testing.T) {
			q, sink, _, finish := startQueue(t)
			sink.delay = 100 * time.Millisecond
			close(sink.release)
			flood := eventOf(flooder, 16<<10)
			for range 20 {
				for range 500 {
					q.add(flood)
				}
				began := time.Now()
				if err := q.deliver(t.Context(), eventOf("alice", 1000)); err != nil || time.Since(began) > 2*sink.delay {
					t.Fatalf("beside %q a user got %v after %s", flooder, err, time.Since(began))
				}
			}
			finish()
			dropped := q.dropped().All
			if sink.got['a'] != 20 || dropped == 0 || (q.droppedOfStrangers.Load() == dropped) != (flooder == stranger) {
				t.Errorf("beside %q the sink got %v, and %d were dropped", flooder, sink.got, dropped)
			}
		})
	}
}
