package writes

import (
	"context"
	"sync"
)

// turns lets one write at a time have an object. It holds only the objects that are in use.
type turns struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	turn    chan struct{}
	members int
}

func (t *turns) take(ctx context.Context, object string) (done func(), err error) {
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	q := t.queues[object]
	if q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		t.queues[object] = q
	}
	q.members++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		q.members--
		if q.members == 0 {
			delete(t.queues, object)
		}
	}
	select {
	case q.turn <- struct{}{}:
		return func() { <-q.turn; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
