package budget

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// strangerGrace is how long a stranger's request, or large headers, are safe from other strangers of their network.
const strangerGrace = time.Second

// Claim is one request's part of the budget. Any layer reaches it through the request's context.
// Its zero value counts nothing and refuses nothing.
type Claim struct {
	budget *Budget
	conn   *Conn
	memory Hold
	turn   turn

	mu          sync.Mutex
	owner       Owner
	storeWrites StoreWrites
	// extraWeight is Weigh's factor less one.
	extraWeight     atomic.Int64
	work, trialWork Work
}

type claimKey struct{}

// NewContext returns a context whose work is counted for a claim. With nil, it is the gateway's own.
func NewContext(ctx context.Context, claim *Claim) context.Context {
	return context.WithValue(ctx, claimKey{}, claim)
}

func claimOf(ctx context.Context) *Claim {
	if claim, _ := ctx.Value(claimKey{}).(*Claim); claim != nil && claim.budget != nil {
		return claim
	}
	return nil
}

// Open begins to count a request, for whoever last proved their identity on its connection. So a flood of strangers
// does not touch a user who is already connected. end must end the request; without it, the connection is closed
// for that. Close must follow.
func (c *Claim) Open(request context.Context, end func(why error)) {
	conn, _ := request.Value(connKey{}).(*Conn)
	if conn == nil {
		return
	}
	if end == nil {
		end = conn.evict
	}
	c.budget, c.conn, c.owner = conn.budget, conn, conn.currentOwner()
	if c.owner.IsStranger() {
		c.memory.safeUntil = time.Now().Add(strangerGrace)
	}
	c.budget.Memory.Open(&c.memory, c.owner, end)
}

// Close returns all that the request has taken.
func (c *Claim) Close() { c.memory.Close() }

// Identify counts a request for an owner from now on, and for a user its connection too.
func Identify(ctx context.Context, owner Owner) error {
	c := claimOf(ctx)
	if c == nil {
		return nil
	}
	c.mu.Lock()
	same := c.owner == owner
	c.owner = owner
	c.mu.Unlock()
	if !same {
		c.memory.Transfer(owner)
	}
	if owner.IsStranger() {
		return nil
	}
	return c.conn.identify(ctx, owner)
}

// Take counts memory that a request is about to use, until Give or the request's end. See Hold.Take.
func Take(ctx context.Context, bytes int) error {
	c := claimOf(ctx)
	if c == nil {
		return nil
	}
	if err := Pace(ctx, int(c.weighed(bytes))); err != nil {
		return err
	}
	return c.memory.Take(ctx, c.weighed(bytes))
}

// TakeOverhead is Take for a fixed cost of a stream, which no caller can make larger. See Limits.CountsOverhead.
func TakeOverhead(ctx context.Context, bytes int64) error {
	if c := claimOf(ctx); c != nil {
		return c.memory.Take(ctx, c.budget.overhead(bytes))
	}
	return nil
}

// Weigh multiplies what Take and Give count from now on, for a layer that knows what will be made of the objects that
// the layers below it read.
func Weigh(ctx context.Context, factor int64) {
	if c := claimOf(ctx); c != nil {
		c.extraWeight.Store(factor - 1)
	}
}

func (c *Claim) weighed(bytes int) int64 { return int64(bytes) * (c.extraWeight.Load() + 1) }

// SetTo is Take or Give of as much as leaves a request with some bytes in all.
func SetTo(ctx context.Context, bytes int) error {
	if c := claimOf(ctx); c != nil {
		return c.memory.grow(ctx, func() int64 { return int64(bytes) - c.memory.used })
	}
	return nil
}

// TakeSpare is Take for memory that a request can do without. See Hold.TakeSpare.
func TakeSpare(ctx context.Context, bytes int) bool {
	c := claimOf(ctx)
	return c == nil || c.memory.TakeSpare(int64(bytes))
}

// Give returns memory before the request's end.
func Give(ctx context.Context, bytes int) {
	if c := claimOf(ctx); c != nil && bytes > 0 {
		c.memory.Give(c.weighed(bytes))
	}
}

// Scope returns a function that gives back all the memory that the request has taken since.
func Scope(ctx context.Context) (giveBack func()) {
	c := claimOf(ctx)
	if c == nil {
		return func() {}
	}
	var before int64
	c.memory.change(func(*Pool) { before = c.memory.used })
	return func() { c.memory.change(func(p *Pool) { p.add(&c.memory, min(0, before-c.memory.used)) }) }
}

// StoreWrites is an allowance of writes to the store.
type StoreWrites struct {
	// Bytes is zero for the default.
	Bytes int64
	// ForLogin is set for what signs someone in or keeps them so. They may need that to take access away.
	ForLogin bool
}

// AllowStoreWrites sets the allowance that Spender returns.
func AllowStoreWrites(ctx context.Context, allowed StoreWrites) {
	if c := claimOf(ctx); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.storeWrites = allowed
	}
}

// Spender returns whom a context's work is counted for, and their allowance of writes to the store.
// counted is false for the gateway's own work.
func Spender(ctx context.Context) (owner Owner, _ StoreWrites, counted bool) {
	c := claimOf(ctx)
	if c == nil {
		return Owner{}, StoreWrites{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.owner, c.storeWrites, true
}
