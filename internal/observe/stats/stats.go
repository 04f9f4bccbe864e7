// Package stats is what the gateway's parts tell of themselves, for metrics. It trusts
// nothing and holds no secret.
package stats

import (
	"sync/atomic"
	"time"
)

// Cache is one cache at a moment.
type Cache struct {
	Name         string
	Entries      int
	Hits, Misses uint64
}

// Lookups counts a cache's answers.
type Lookups struct{ hits, misses atomic.Uint64 }

// Count adds one.
func (l *Lookups) Count(hit bool) {
	if hit {
		l.hits.Add(1)
	} else {
		l.misses.Add(1)
	}
}

// Of returns the counts so far.
func (l *Lookups) Of(name string, entries int) Cache {
	return Cache{Name: name, Entries: entries, Hits: l.hits.Load(), Misses: l.misses.Load()}
}

// Server is one of several that are checked.
type Server struct {
	Address string
	Up      bool
}

// Store is the gateway's store.
type Store struct {
	// Age is how long ago it was last known that no change had been missed.
	Age     time.Duration
	Caches  []Cache
	Members []Server
	// UsedBytes is how much of etcd's quota is in use, history included.
	UsedBytes, QuotaBytes int64
	Format                int
}
