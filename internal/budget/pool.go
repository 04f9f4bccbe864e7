package budget

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// evictionWait is how long a taker waits for the evicted to let go. An ended call has half of that to say why.
const evictionWait = time.Second

// Pool is one resource, shared fairly.
//
// Users may fill seven eighths of it, so that a stranger always has room to prove who they are. A user who holds more
// than a 64th stops at thirteen sixteenths, so that ordinary users seldom wait for an eviction. Likewise, a stranger's
// large hold stops at three quarters of the strangers' share.
type Pool struct {
	// name describes the pool in refusals.
	name                 string
	limit, strangerLimit int64
	// smallHold is the most that a stranger's hold may have and not count as large.
	smallHold int64

	mu               sync.Mutex
	accounts         map[Owner]*account
	users, strangers class
	// Every request needs the mutex, so a search for victims reuses its memory: allocating may mean helping the collector.
	candidates []candidate
	sorted     []*Hold
}

// class is all users, or all strangers.
type class struct {
	// leaving is the part of used that evicted holds still have, and left all that they have ever let go of.
	used, leaving, left int64
	refusals, evictions uint64
	// waiting is those for whom holds have been evicted.
	waiting []waiter
}

// waiter is woken when a class's left has reached enough, and not before, since hundreds may wait.
type waiter struct {
	enough int64
	wake   chan struct{}
}

// account is one owner's holds. It exists only while there are any.
type account struct {
	owner Owner
	class *class
	// staying leaves out what evicted holds have.
	staying int64
	holds   []*Hold
	// floodingUntil is set for a network whose connections were too many, and did not use their time to prove an identity.
	floodingUntil time.Time
	// slowUntil is until when the owner's large headers are read slowly.
	slowUntil time.Time
}

// Hold is what one request or one connection has of a pool. Its zero value counts nothing and refuses nothing.
type Hold struct {
	pool *Pool
	// evict, if set, ends whatever has the hold. It must lead to Close.
	evict func(why error)
	// isConnection puts a user's hold last among those to evict, since all requests on a connection end with it.
	isConnection bool

	// The pool's mutex guards the rest. account is nil once the hold is closed.
	account *account
	index   int
	used    int64
	evicted bool
	// readsHeaders lets a user's connection go past the user's ceiling. It could refuse only by closing, with all its requests,
	// whereas the request that these headers begin gets 429.
	readsHeaders bool
	// safeUntil keeps a stranger's hold from being evicted for another of the same network.
	safeUntil time.Time
}

func newPool(name string, limit, strangerLimit, smallHold int64) *Pool {
	return &Pool{
		name: name, limit: limit, strangerLimit: strangerLimit, smallHold: smallHold,
		accounts: map[Owner]*account{},
	}
}

// Open makes an empty hold. Close must follow.
func (p *Pool) Open(h *Hold, owner Owner, evict func(why error)) {
	h.pool, h.evict = p, evict
	p.mu.Lock()
	defer p.mu.Unlock()
	p.join(h, owner)
}

func (p *Pool) join(h *Hold, owner Owner) {
	a := p.accounts[owner]
	if a == nil {
		a = &account{owner: owner, class: &p.users}
		if owner.IsStranger() {
			a.class = &p.strangers
		}
		p.accounts[owner] = a
	}
	h.account, h.index, a.holds = a, len(a.holds), append(a.holds, h)
}

func (p *Pool) leave(h *Hold) {
	p.add(h, -h.used)
	a, last := h.account, len(h.account.holds)-1
	a.holds[last].index = h.index
	a.holds[h.index], a.holds[last] = a.holds[last], nil
	a.holds, h.account = a.holds[:last], nil
	if last == 0 {
		delete(p.accounts, a.owner)
	}
}

func (p *Pool) add(h *Hold, amount int64) {
	class := h.account.class
	h.used, class.used = h.used+amount, class.used+amount
	if !h.evicted {
		h.account.staying += amount
		return
	}
	class.leaving, class.left = class.leaving+amount, class.left-amount
	class.waiting = slices.DeleteFunc(class.waiting, func(w waiter) bool {
		if w.enough > class.left {
			return false
		}
		close(w.wake)
		return true
	})
}

// excess is by how much each class must shrink before a hold may keep what it has.
type excess struct{ users, strangers int64 }

func (e excess) none() bool { return e.users <= 0 && e.strangers <= 0 }

func (p *Pool) excessFor(h *Hold) excess {
	overTotal := p.users.used + p.strangers.used - p.limit
	switch owner := h.account.owner; {
	case owner.Exempt:
		return excess{}
	case owner.IsStranger():
		return excess{strangers: max(overTotal, p.strangers.used-p.ceilingFor(h))}
	}
	overCeiling := p.users.used - p.ceilingFor(h)
	return excess{users: overCeiling, strangers: overTotal - max(overCeiling, 0)}
}

func (h *Hold) isLarge() bool { return h.used > h.pool.smallHold }

// ceilingFor is how much a hold's class may have if the hold is to grow.
func (p *Pool) ceilingFor(h *Hold) int64 {
	switch stranger := h.account.owner.IsStranger(); {
	case stranger && h.isLarge():
		return p.strangerLimit * 3 / 4
	case stranger:
		return p.strangerLimit
	case h.readsHeaders:
		return p.limit * 15 / 16
	case h.account.staying > p.limit/64:
		return p.limit * 13 / 16
	}
	return p.limit * 7 / 8
}

// Take adds to a hold, or refuses with 429, or with 413 if not even an empty pool would do. If the pool is full and
// others hold more, it evicts them, and waits until they have let go.
func (h *Hold) Take(ctx context.Context, amount int64) error {
	return h.grow(ctx, func() int64 { return amount })
}

// grow is Take of an amount that is worked out under the pool's mutex.
func (h *Hold) grow(ctx context.Context, by func() int64) error {
	p := h.pool
	if p == nil {
		return nil
	}
	switch owner, result := p.book(ctx, h, by); result {
	case booked:
		return nil
	case closed:
		return apierrors.NewServiceUnavailable("the request or its connection has ended")
	case tooLarge:
		return apierrors.NewRequestEntityTooLargeError("this request needs more than one caller may have of " + p.name)
	default:
		return p.refusal(owner)
	}
}

type booking int

const (
	noRoom booking = iota
	booked
	closed
	tooLarge
)

func (p *Pool) book(ctx context.Context, h *Hold, by func() int64) (Owner, booking) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.account == nil {
		return Owner{}, closed
	}
	owner, class := h.account.owner, h.account.class
	if h.evicted {
		return owner, noRoom
	}
	amount := by()
	// Booked at once, so that the evicted cannot take back the room while this waits.
	p.add(h, amount)
	over, refusal := p.excessFor(h), noRoom
	switch {
	case over.none() || amount < 0:
		return owner, booked
	case h.used > p.ceilingFor(h):
		refusal = tooLarge
	case p.makeRoom(ctx, h, over):
		return owner, booked
	}
	if h.account != nil {
		p.add(h, -min(amount, h.used))
	}
	class.refusals++
	return owner, refusal
}

func (p *Pool) refusal(owner Owner) error {
	return apierrors.NewTooManyRequests(
		fmt.Sprintf("Gatehouse has no room for more requests of %s, who would hold the largest share of %s; send fewer at once",
			owner, p.name), 1)
}

// TakeSpare is Take for what its owner can do without. It succeeds only while the pool is half empty, and evicts nobody.
func (h *Hold) TakeSpare(amount int64) (taken bool) {
	if h.pool == nil {
		return true
	}
	h.change(func(p *Pool) {
		taken = !h.evicted && p.users.used+p.strangers.used+amount <= p.limit/2
		if taken {
			p.add(h, amount)
		}
	})
	return taken
}

// Give returns a part of what was taken.
func (h *Hold) Give(amount int64) { h.change(func(p *Pool) { p.add(h, -min(amount, h.used)) }) }

// Transfer counts a hold for another owner from now on. The next Take finds out whether they have room for it.
func (h *Hold) Transfer(owner Owner) {
	h.change(func(p *Pool) {
		if used := h.used; h.account.owner != owner && !h.evicted {
			p.leave(h)
			p.join(h, owner)
			p.add(h, used)
		}
	})
}

// Close returns all that was taken. It may be called more than once.
func (h *Hold) Close() { h.change(func(p *Pool) { p.leave(h) }) }

// protectFor gives less time to the small holds of a network that floods, or they would keep all other connections waiting.
func (h *Hold) protectFor(period time.Duration) {
	h.change(func(*Pool) {
		now := time.Now()
		if now.Before(h.account.floodingUntil) && !h.isLarge() {
			period /= 10
		}
		h.safeUntil = now.Add(period)
	})
}

// change runs a function under the pool's mutex, if the hold is open.
func (h *Hold) change(do func(*Pool)) {
	if p := h.pool; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if h.account != nil {
			do(p)
		}
	}
}

// Usage is what one class of callers has of a pool, and how often it has had to give way.
type Usage struct {
	Used                int64
	Refusals, Evictions uint64
}

// Usage is for metrics.
func (p *Pool) Usage() (limit int64, users, strangers Usage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	of := func(c *class) Usage { return Usage{c.used, c.refusals, c.evictions} }
	return p.limit, of(&p.users), of(&p.strangers)
}
