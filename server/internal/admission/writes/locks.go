package writes

import (
	"context"
	"sync"
)

// objectLocks lets one write at a time have an object. It holds only the objects that are in use.
type objectLocks struct {
	mu    sync.Mutex
	locks map[string]*objectLock
}

type objectLock struct {
	held  chan struct{}
	users int
}

func (t *objectLocks) lock(ctx context.Context, object string) (done func(), err error) {
	t.mu.Lock()
	if t.locks == nil {
		t.locks = map[string]*objectLock{}
	}
	l := t.locks[object]
	if l == nil {
		l = &objectLock{held: make(chan struct{}, 1)}
		t.locks[object] = l
	}
	l.users++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.users--
		if l.users == 0 {
			delete(t.locks, object)
		}
	}
	select {
	case l.held <- struct{}{}:
		return func() { <-l.held; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
