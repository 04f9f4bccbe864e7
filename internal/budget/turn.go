package budget

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// turnsAtOnce is how many of one user's requests may compute at once. Go shares the CPU among goroutines, so without
	// this a user with 500 requests would get 500 times as much as a user with one.
	turnsAtOnce = 4
	// heavyWork is the memory that a request can fill in a few milliseconds. One that has taken more is heavy. Heavy requests
	// compute one at a time for each user, and on half of the cores in all, so that the others never wait for a core.
	heavyWork = 2 << 20
	// heavyTurn is how long a heavy request computes before it lets other users' go first.
	heavyTurn = 50 * time.Millisecond
	// longestTurn ends a turn, since its request may be waiting for something else, such as a webhook or its client.
	longestTurn = time.Second
)

// queues is where one owner's requests wait to compute.
type queues struct {
	// places are taken in this order. A light request needs only the first.
	places   [3]chan struct{}
	requests int
}

// turn is a request's state in those queues.
type turn struct {
	mu sync.Mutex
	// queues is nil unless the request is between Turn and done.
	queues *queues
	places int
	since  time.Time
	timer  *time.Timer
	work   int
}

// Turn waits until a request may do work that takes much CPU. done must follow. Meanwhile, Take and Pace may wait again.
func Turn(ctx context.Context) (done func(), _ error) {
	owner, _, counted := Spender(ctx)
	if !counted || owner.Exempt {
		return func() {}, nil
	}
	if owner.IsStranger() {
		owner = Owner{} // All of them together.
	}
	c := claimOf(ctx)
	t := &c.turn
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queues != nil {
		return func() {}, nil
	}
	t.queues = c.budget.joinQueues(owner)
	leave := func() {
		t.release()
		t.queues = nil
		c.budget.leaveQueues(owner)
	}
	if err := t.await(ctx); err != nil {
		leave()
		return nil, err
	}
	return sync.OnceFunc(func() { t.locked(leave) }), nil
}

// Pace counts work that takes no memory, as the bytes that could be filled in that time. Take does so too.
func Pace(ctx context.Context, work int) (err error) {
	if c := claimOf(ctx); c != nil {
		c.turn.locked(func() {
			c.turn.work += work
			err = c.turn.await(ctx)
		})
	}
	return err
}

func (t *turn) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

// await takes the places that the request needs and lacks.
func (t *turn) await(ctx context.Context) error {
	needed := 1
	if t.work > heavyWork {
		needed = len(queues{}.places)
	}
	if t.places == len(queues{}.places) && time.Since(t.since) >= heavyTurn {
		t.places--
		<-t.queues.places[t.places]
	}
	if t.queues == nil || t.places >= needed {
		return nil
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	for ; t.places < needed; t.places++ {
		select {
		case t.queues.places[t.places] <- struct{}{}:
		case <-ctx.Done():
			t.release()
			return context.Cause(ctx)
		}
	}
	t.since, t.timer = time.Now(), time.AfterFunc(longestTurn, func() { t.locked(t.release) })
	return nil
}

func (t *turn) release() {
	if t.timer != nil {
		t.timer.Stop()
	}
	for ; t.places > 0; t.places-- {
		<-t.queues.places[t.places-1]
	}
}

func (b *Budget) joinQueues(owner Owner) *queues {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queues[owner] == nil {
		b.queues[owner] = &queues{places: [...]chan struct{}{make(chan struct{}, turnsAtOnce), make(chan struct{}, 1), b.heavy}}
	}
	b.queues[owner].requests++
	return b.queues[owner]
}

func (b *Budget) leaveQueues(owner Owner) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queues[owner].requests--
	if b.queues[owner].requests == 0 {
		delete(b.queues, owner)
	}
}

// Work is what a request has spent on evaluating policies' expressions, in CEL's cost and in nanoseconds.
type Work struct{ Cost, Time atomic.Int64 }

// WorkOf returns a request's. Policies on trial have their own, so that they never use up that of the enforced ones.
func WorkOf(ctx context.Context, onTrial bool) *Work {
	switch c := claimOf(ctx); {
	case c == nil:
		return &Work{}
	case onTrial:
		return &c.trialWork
	default:
		return &c.work
	}
}
