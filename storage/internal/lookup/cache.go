// Package lookup answers by name from memory, for the path of every request.
//
// It trusts etcd's watch to report each change in order. A Cache is an LRU of
// fixed size; the Follower drops an entry as soon as its key changes, drops all
// of them if it may have missed a change, and knows how old its knowledge is.
package lookup

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/gatehouse/gatehouse/internal/observe/stats"
)

// Cache holds the most recently used objects of one kind. They are shared and
// must not be changed.
type Cache[T any] struct {
	fetch      func(ctx context.Context, name string) (*T, error)
	keepAbsent bool
	lookups    stats.Lookups

	mu      sync.Mutex
	entries *simplelru.LRU[string, *T]
	flights map[string]*flight[T]
}

// flight is a fetch that concurrent callers share.
type flight[T any] struct {
	done   chan struct{}
	object *T
	err    error
}

// NewCache returns a cache in front of fetch, which must be linearizable, must
// have a deadline of its own, and returns nil for an absent object. Absence is
// remembered only if keepAbsent is set: where strangers choose the names, it
// would let them push real entries out.
func NewCache[T any](size int, keepAbsent bool, fetch func(context.Context, string) (*T, error)) *Cache[T] {
	entries, _ := simplelru.NewLRU[string, *T](size, nil) // It fails only on a size of zero.
	return &Cache[T]{fetch: fetch, keepAbsent: keepAbsent, entries: entries, flights: map[string]*flight[T]{}}
}

// Get returns an object, or nil if there is none.
func (c *Cache[T]) Get(ctx context.Context, name string) (*T, error) {
	c.mu.Lock()
	object, ok := c.entries.Get(name)
	c.lookups.Count(ok)
	if ok {
		c.mu.Unlock()
		return object, nil
	}
	f := c.flights[name]
	if f == nil {
		f = &flight[T]{done: make(chan struct{})}
		c.flights[name] = f
		// Detached, so that one caller's leaving does not fail the others.
		go c.runFetch(context.WithoutCancel(ctx), name, f)
	}
	c.mu.Unlock()
	select {
	case <-f.done:
		return f.object, f.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Has reports whether Get would start no fetch.
func (c *Cache[T]) Has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Contains(name) || c.flights[name] != nil
}

func (c *Cache[T]) runFetch(ctx context.Context, name string, f *flight[T]) {
	defer close(f.done)
	f.object, f.err = c.fetch(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[name] != f {
		return // The key changed meanwhile, and the result may be from before that.
	}
	delete(c.flights, name)
	if f.err == nil && (f.object != nil || c.keepAbsent) {
		c.entries.Add(name, f.object)
	}
}

// Replace updates an entry, if there is one.
func (c *Cache[T]) Replace(name string, object *T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.flights, name)
	if c.entries.Contains(name) {
		c.entries.Add(name, object)
	}
}

// Forget drops one name, and disowns a fetch of it that is under way.
func (c *Cache[T]) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(name)
	delete(c.flights, name)
}

// ForgetAll drops every name.
func (c *Cache[T]) ForgetAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Purge()
	clear(c.flights)
}

// Stats describes the cache under a name.
func (c *Cache[T]) Stats(name string) stats.Cache {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookups.Of(name, c.entries.Len())
}
