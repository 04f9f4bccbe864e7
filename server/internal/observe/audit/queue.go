package audit

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

const (
	queuedEvents = 10_000
	// queuedBytes is a queue's size, unless an eighth of the memory for callers is less.
	queuedBytes = 64 << 20
	// These bound what strangers add to a destination, whose own room is limited too: a file's oldest events are rotated away.
	strangerBytesPerSecond, strangerBurst = 128 << 10, 16 << 20
	batchBytes                            = 256 << 10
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
	write(ctx context.Context, batch []entry) error
	// maintain does what the sink needs in the background, until the context ends.
	maintain(ctx context.Context)
}

type entry struct {
	line []byte
	// event is set for the history.
	event *history.Event
	// user is whose event it is, or stranger.
	user     string
	sequence uint64
	// outcome, if set, gets the result of the first attempt.
	outcome chan error
}

// queue keeps a slow sink off the requests' path.
type queue struct {
	name   string
	sink   sink
	strict bool
	log    *slog.Logger

	// patience is how long a write may take before the sink counts as failing.
	patience time.Duration
	// These differ for the history; see the constants of the same names.
	batchBytes, attempts int
	batchDelay           time.Duration

	mu      sync.Mutex
	waiting lanes
	// memory counts the lanes in the budget. counted is what it has, in steps, so that not every event changes it.
	memory  budget.Hold
	counted int
	wake    chan struct{}

	strangers *rate.Limiter
	// These count the events that the sink never got.
	droppedOfUsers, droppedOfStrangers atomic.Uint64
	failing                            atomic.Bool
	// writingSince is nil between writes.
	writingSince atomic.Pointer[time.Time]

	dropWarnings, failureWarnings rate.Sometimes
}

func newQueue(name string, sink sink, options Options, patience time.Duration) *queue {
	limit, _, _ := options.Memory.Usage()
	q := &queue{
		name: name, sink: sink, strict: options.Strict, log: options.Log.With("audit", name),
		// So that the refusal is 503, and comes before the request's 504.
		patience:   min(patience, options.RequestTimeout/2),
		batchBytes: batchBytes, attempts: attempts, batchDelay: batchDelay,
		waiting:      lanes{capacity: int(min(queuedBytes, limit/8)), byUser: map[string]*lane{}},
		wake:         make(chan struct{}, 1),
		strangers:    rate.NewLimiter(strangerBytesPerSecond, strangerBurst),
		dropWarnings: rate.Sometimes{Interval: 10 * time.Second}, failureWarnings: rate.Sometimes{Interval: 10 * time.Second},
	}
	options.Memory.Open(&q.memory, budget.Owner{User: "system:gatehouse:audit", Exempt: true}, nil)
	return q
}

func (q *queue) add(e entry) {
	if e.user == stranger && !q.strangers.AllowN(time.Now(), len(e.line)) {
		q.drop([]entry{e})
		return
	}
	q.mu.Lock()
	dropped := q.waiting.add(e)
	q.countMemory()
	q.mu.Unlock()
	q.drop(dropped)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) countMemory() {
	const step = 1 << 20
	switch change := q.waiting.used/step*step - q.counted; {
	case change > 0:
		_ = q.memory.Take(context.Background(), int64(change)) // It is never refused: callers give way instead.
	case change < 0:
		q.memory.Give(int64(-change))
	}
	q.counted = q.waiting.used / step * step
}

func (q *queue) drop(events []entry) {
	for _, e := range events {
		e.report(errBehind)
		if e.user == stranger {
			q.droppedOfStrangers.Add(1)
		} else {
			q.droppedOfUsers.Add(1)
		}
		q.dropWarnings.Do(func() {
			q.log.Error("audit events are being dropped", "total", q.dropped().All, "unauthenticated", q.dropped().Unauthenticated)
		})
	}
}

func (q *queue) dropped() history.Dropped {
	strangers := q.droppedOfStrangers.Load()
	return history.Dropped{All: q.droppedOfUsers.Load() + strangers, Unauthenticated: strangers}
}

// report tells a request that waits for its event. Only the first outcome counts.
func (e entry) report(outcome error) {
	select {
	case e.outcome <- outcome:
	default:
	}
}

// isFailing reports whether the sink's last write failed, or its current one is stuck, as on a full pipe.
func (q *queue) isFailing() bool {
	since := q.writingSince.Load()
	return q.failing.Load() || since != nil && time.Since(*since) >= q.patience
}

// deliver waits until the sink has an event. It refuses those who fill the queue when that is half full,
// so that requests which are under way find room for their last events.
func (q *queue) deliver(ctx context.Context, e entry) error {
	q.mu.Lock()
	crowded := q.waiting.isCrowdedBy(e.user)
	q.mu.Unlock()
	if crowded || q.isFailing() {
		return errBehind
	}
	e.outcome = make(chan error, 1)
	q.add(e)
	// An earlier batch may begin to fail, and hold this one up for good.
	for began := time.Now(); !q.isFailing() && time.Since(began) < q.patience; {
		select {
		case err := <-e.outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(100*time.Millisecond, q.patience)):
		}
	}
	return errBehind
}

// run returns soon after ctx ends, even if the sink is stuck, as a full pipe is. It reports whether each event has been
// delivered or counted as dropped.
func (q *queue) run(ctx context.Context) (drained bool) {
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
		drained = true
	case <-time.After(flushTime):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if left := q.waiting.used; left > 0 || q.writingSince.Load() != nil || q.dropped().All > 0 {
		q.log.Error("not every audit event was delivered", "dropped", q.dropped().All, "bytesLeft", left)
	}
	return drained
}

// next returns what is waiting; after ctx has ended, nothing means that all is done.
func (q *queue) next(ctx context.Context) []entry {
	for {
		stopping := ctx.Err() != nil
		q.mu.Lock()
		batch := q.waiting.take(q.batchBytes)
		q.countMemory()
		q.mu.Unlock()
		if len(batch) > 0 || stopping {
			return batch
		}
		select {
		case <-q.wake:
			if !q.strict {
				time.Sleep(q.batchDelay)
			}
		case <-ctx.Done():
		}
	}
}

func (q *queue) write(ctx context.Context, batch []entry) {
	defer q.writingSince.Store(nil)
	for attempt := 1; ; attempt++ {
		q.writingSince.Store(new(time.Now()))
		err := q.sink.write(ctx, batch)
		if q.failing.Swap(err != nil) && err == nil {
			q.log.Info("audit events are being delivered again")
		}
		for _, e := range batch {
			e.report(err)
		}
		if err == nil {
			return
		}
		q.failureWarnings.Do(func() { q.log.Error("cannot deliver audit events", "error", err) })
		if ctx.Err() != nil || !q.strict && attempt == q.attempts {
			q.drop(batch)
			return
		}
		time.Sleep(retryPause)
	}
}
