// Package verdicts remembers for a moment whom a cluster or an issuer said a token is.
//
// It trusts that answer for 10 s from when it was asked for, and never past the
// token's own end. It holds 10,000 answers, by hash, and no refusals.
package verdicts

import (
	"context"
	"crypto/sha256"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/stats"
)

const (
	lifetime     = 10 * time.Second
	size         = 10_000
	checkTimeout = 10 * time.Second
)

// Key is a token's hash.
type Key = [sha256.Size]byte

// Cache holds the verdicts of one source.
type Cache struct {
	entries *lru.Cache[Key, entry]
	flights singleflight.Group
	lookups stats.Lookups
}

type entry struct {
	caller *identity.Caller
	until  time.Time
}

// New returns an empty cache.
func New() *Cache {
	entries, _ := lru.New[Key, entry](size) // It fails only on a size of zero.
	return &Cache{entries: entries}
}

// Fresh returns a verdict that still counts, or nil.
func (c *Cache) Fresh(key Key) *identity.Caller {
	e, known := c.entries.Get(key)
	if !known || !time.Now().Before(e.until) {
		return nil
	}
	c.lookups.Count(true)
	return e.caller
}

// Known reports whether a token has had a verdict, however stale.
func (c *Cache) Known(key Key) bool { return c.entries.Contains(key) }

// Forget drops a token that has been refused.
func (c *Cache) Forget(key Key) { c.entries.Remove(key) }

// Check asks the source, once for all who wait on the same token.
func (c *Cache) Check(ctx context.Context, key Key, ask func(context.Context) (*identity.Caller, error)) (*identity.Caller, error) {
	c.lookups.Count(false)
	result := c.flights.DoChan(string(key[:]), func() (any, error) {
		// Detached, so that one caller's leaving does not fail the others.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
		defer cancel()
		until := time.Now().Add(lifetime)
		caller, err := ask(ctx)
		if err != nil {
			return nil, err
		}
		if end := caller.Credential.Expires; !end.IsZero() && end.Before(until) {
			until = end
		}
		if caller.Credential.Kind == identity.ClusterToken {
			// A cluster tells nobody when it revokes one.
			caller.Credential.RecheckBy(until)
		}
		c.entries.Add(key, entry{caller, until})
		return caller, nil
	})
	select {
	case r := <-result:
		caller, _ := r.Val.(*identity.Caller)
		return caller, r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Stats describes the cache.
func (c *Cache) Stats() stats.Cache { return c.lookups.Of("", c.entries.Len()) }
