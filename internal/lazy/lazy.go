// Package lazy keeps an index that is built from a table, and read without a lock.
//
// It trusts the function that builds it. A reader sees every change that was made before, and many changes in a row,
// as at a start, cost one build.
package lazy

import (
	"sync"
	"sync/atomic"
)

// Index is built when it is first read after a change. Its zero value is ready.
type Index[T any] struct {
	mu sync.Mutex
	// built is nil after a change.
	built atomic.Pointer[T]
}

// Change runs a function that changes the table, while no other such function and no build runs.
func (x *Index[T]) Change(change func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.built.Store(nil)
	change()
}

// Get returns the index, which must not be changed.
func (x *Index[T]) Get(build func() T) T {
	if built := x.built.Load(); built != nil {
		return *built
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.built.Load() == nil {
		x.built.Store(new(build()))
	}
	return *x.built.Load()
}
