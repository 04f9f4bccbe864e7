package audit

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	queuedEvents = 10_000
	queuedBytes  = 64 << 20
	batchBytes   = 256 << 10
	// batchDelay lets events gather where no request waits for them, since a write and a wake-up for
	// each would cost more than the event does.
	batchDelay = 10 * time.Millisecond

	// attempts is how often a batch is tried before it is dropped, outside the strict mode.
	attempts   = 3
	retryPause = 500 * time.Millisecond
	// flushTime is how long a shutdown waits for the last events.
	flushTime = 3 * time.Second
)

var errBehind = errors.New("the audit log is failing or too far behind")

// sink is a destination of events. Only the queue's goroutine writes to it.
type sink interface {
	open() error
	write(ctx context.Context, lines [][]byte) error
	// maintain does what the sink needs in the background, until the context ends.
	maintain(ctx context.Context)
}

type entry struct {
	line []byte
	// outcome, if set, gets the result of the first attempt.
	outcome chan error
}

// queue keeps a slow sink off the requests' path.
type queue struct {
	name   string
	sink   sink
	strict bool
	log    *slog.Logger

	entries chan entry
	size    atomic.Int64
	dropped atomic.Uint64
	failing atomic.Bool

	dropWarnings, failureWarnings rate.Sometimes
}

func newQueue(name string, sink sink, strict bool, log *slog.Logger) *queue {
	return &queue{
		name: name, sink: sink, strict: strict, log: log.With("audit", name), entries: make(chan entry, queuedEvents),
		dropWarnings: rate.Sometimes{Interval: 10 * time.Second}, failureWarnings: rate.Sometimes{Interval: 10 * time.Second},
	}
}

func (q *queue) add(e entry) bool {
	if q.size.Add(int64(len(e.line))) <= queuedBytes {
		select {
		case q.entries <- e:
			return true
		default:
		}
	}
	q.size.Add(-int64(len(e.line)))
	q.drop(1)
	return false
}

func (q *queue) drop(events int) {
	total := q.dropped.Add(uint64(events)) //nolint:gosec // A count.
	q.dropWarnings.Do(func() { q.log.Error("audit events are being dropped", "total", total) })
}

// deliver waits until the sink has an event. It refuses at half the queue's size, so
// that requests which are under way find room for their last events.
func (q *queue) deliver(ctx context.Context, line []byte) error {
	e := entry{line: line, outcome: make(chan error, 1)}
	if q.failing.Load() || len(q.entries) > queuedEvents/2 || q.size.Load() > queuedBytes/2 || !q.add(e) {
		return errBehind
	}
	// An earlier batch may begin to fail, and hold this one up for good.
	for !q.failing.Load() {
		select {
		case err := <-e.outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
	return errBehind
}

// run returns soon after ctx ends, even if the sink is stuck, as a full pipe is.
func (q *queue) run(ctx context.Context) {
	writing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for batch := q.next(ctx); len(batch) > 0; batch = q.next(ctx) {
			q.write(writing, batch)
		}
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(flushTime):
	}
	if left := q.size.Load(); left > 0 || q.dropped.Load() > 0 {
		q.log.Error("not every audit event was delivered", "dropped", q.dropped.Load(), "bytesLeft", left)
	}
}

// next returns what is waiting; after ctx has ended, nothing means that all is done.
func (q *queue) next(ctx context.Context) (batch []entry) {
	for size := 0; size < batchBytes; {
		var e entry
		select {
		case e = <-q.entries:
		default:
			if len(batch) > 0 || ctx.Err() != nil {
				return batch
			}
			select {
			case e = <-q.entries:
				if !q.strict {
					time.Sleep(batchDelay)
				}
			case <-ctx.Done():
				continue
			}
		}
		batch, size = append(batch, e), size+len(e.line)
	}
	return batch
}

func (q *queue) write(ctx context.Context, batch []entry) {
	lines := make([][]byte, len(batch))
	for i, e := range batch {
		lines[i] = e.line
		defer q.size.Add(-int64(len(e.line)))
	}
	for attempt := 1; ; attempt++ {
		err := q.sink.write(ctx, lines)
		if q.failing.Swap(err != nil) && err == nil {
			q.log.Info("audit events are being delivered again")
		}
		for _, e := range batch {
			if attempt == 1 && e.outcome != nil {
				e.outcome <- err
			}
		}
		if err == nil {
			return
		}
		q.failureWarnings.Do(func() { q.log.Error("cannot deliver audit events", "error", err) })
		if ctx.Err() != nil || !q.strict && attempt == attempts {
			q.drop(len(batch))
			return
		}
		time.Sleep(retryPause)
	}
}
