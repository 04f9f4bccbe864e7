package audit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// historySink is the history as a destination.
type historySink struct {
	*history.History
	queue *queue
}

// AddHistory makes a history a destination. It comes before Run, and before the first request.
func (l *Log) AddHistory(options history.Options) *history.History {
	s := &historySink{}
	q := newQueue("history", s, l.options, filePatience)
	// A transaction costs much more than an append, and an outage of half a minute loses nothing that fits into the queue.
	q.strict, q.batchBytes, q.batchDelay, q.attempts = false, 4<<20, 100*time.Millisecond, 60
	options.Dropped = q.dropped
	s.History, s.queue, l.history = history.New(options), q, s
	// So that strangers cannot push users' events out: over the retention they get a quarter of the room.
	q.strangers = rate.NewLimiter(rate.Limit(float64(s.MaxBytes())/4/s.Retention().Seconds()), int(min(strangerBurst, s.MaxBytes()/16)))
	return s.History
}

func (*historySink) open() error { return nil }

func (s *historySink) maintain(ctx context.Context) { s.Maintain(ctx) }

func (s *historySink) write(ctx context.Context, batch []entry) error {
	events := make([]*history.Event, len(batch))
	for i, e := range batch {
		events[i] = e.event
	}
	return s.Write(ctx, events)
}

func (s *historySink) add(f *eventData, event *history.Event, line []byte) {
	e := f.entry(line)
	e.event = event
	if e.user != stranger && !s.HasRoomFor(event) {
		s.queue.drop([]entry{e})
		return
	}
	s.queue.add(e)
}

func (s *historySink) run(ctx context.Context) {
	var maintaining sync.WaitGroup
	maintaining.Go(func() { s.maintain(ctx) })
	drained := s.queue.run(ctx)
	maintaining.Wait()
	s.Close(drained)
}

// noteWhileOpen tells the history again and again that a stream is open, so that it shows in each period that it spans.
func (r *Record) noteWhileOpen() {
	sink := r.log.history
	if sink == nil {
		return
	}
	f, interval := r.eventData(auditv1.StageResponseStarted, nil), min(time.Hour, sink.Retention()/4)
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(interval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			f.noted = time.Now()
			e := f.event()
			line := toLine(e)
			sink.add(&f, history.NewEvent(line, e, f.request), line)
			timer.Reset(interval)
		}
	})
	r.stopNoting = func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// UserWritten tells the history of a change of a user's groups, by whatever it was made. Either user may be nil.
func (l *Log) UserWritten(ctx context.Context, user, old *v1.User) {
	var before, after sets.Set[string]
	if old != nil {
		before = sets.New(old.AllGroups()...)
	}
	if user != nil {
		after = sets.New(user.AllGroups()...)
	} else {
		user = old
	}
	if l.history == nil || before.Equal(after) {
		return
	}
	by := "their identity provider"
	if caller, found := identity.FromContext(ctx); found && caller.Credential.Kind != identity.Loopback {
		by = fmt.Sprintf("%q", caller.Real().Name)
	}
	change := fmt.Sprintf("added to %q and removed from %q, by %s", sets.List(after.Difference(before)),
		sets.List(before.Difference(after)), by)
	name := identity.UserName(user.Name)
	if f := l.ownEvent("change-groups", "users", name, map[string]string{auditnote.Groups: identity.Excerpt(change, maxUser)}); f != nil {
		e := f.event()
		line := toLine(e)
		event := history.NewEvent(line, e, nil)
		event.User, event.UserUID = name, string(user.UID)
		l.history.add(f, event, line)
	}
}
