// Package streams knows every open long-running call, so that each can be ended.
//
// It trusts the chain to add each one before it is served. No stream outlives Close,
// and none begins after it.
package streams

import (
	"context"
	"sync"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Registry is the set of open streams. Its zero value is ready.
type Registry struct {
	mu     sync.Mutex
	open   map[*call.Call]struct{}
	closed bool
	active sync.WaitGroup
}

func shuttingDown() error { return call.Unavailable("the gateway is shutting down") }

// Add registers a call until it finishes.
func (r *Registry) Add(c *call.Call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return shuttingDown()
	}
	if r.open == nil {
		r.open = map[*call.Call]struct{}{}
	}
	r.open[c] = struct{}{}
	r.active.Add(1)
	c.Defer(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, c)
		r.active.Done()
	})
	return nil
}

// Close ends every stream, and waits for them until the context ends.
func (r *Registry) Close(ctx context.Context) {
	r.mu.Lock()
	r.closed = true
	for c := range r.open {
		c.End(shuttingDown())
	}
	r.mu.Unlock()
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
