package budget

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// makeRoom evicts others for a hold, and reports whether they have let go in time. It is called with the pool's mutex
// held, and releases that while it waits.
func (p *Pool) makeRoom(ctx context.Context, h *Hold, over excess) bool {
	if !p.evictFor(h, over) {
		return false
	}
	// Those who come later add to the excess, and must not keep this one waiting.
	users, strangers := p.users.await(over.users), p.strangers.await(over.strangers)
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, evictionWait)
	for _, released := range []<-chan struct{}{users, strangers} {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	inTime := ctx.Err() == nil
	cancel()
	p.mu.Lock()
	return h.account != nil && !h.evicted && (inTime || p.excessFor(h).none())
}

// evictFor evicts nobody unless there are enough.
func (p *Pool) evictFor(h *Hold, over excess) bool {
	defer func() { p.candidates = slices.Delete(p.candidates, 0, len(p.candidates)) }()
	if !p.chooseVictims(h, &p.users, over.users) || !p.chooseVictims(h, &p.strangers, over.strangers) {
		return false
	}
	for _, victim := range p.candidates {
		a := victim.account
		victim.evicted, a.staying = true, a.staying-victim.used
		a.class.leaving, a.class.evictions = a.class.leaving+victim.used, a.class.evictions+1
		go func() { victim.evict(p.refusal(a.owner)) }()
	}
	return true
}

// await returns a channel that is closed when evicted holds have let go of a further amount.
func (c *class) await(amount int64) <-chan struct{} {
	w := waiter{c.left + amount, make(chan struct{})}
	if amount <= 0 {
		close(w.wake)
	} else {
		c.waiting = append(c.waiting, w)
	}
	return w.wake
}

// candidate is a hold that could be evicted.
type candidate struct {
	*Hold
	// ownerHas is what its owner would still have when its turn came.
	ownerHas int64
}

// chooseVictims adds to the candidates the holds of a class that must go for it to shrink by some amount, those of the
// largest owners first. It reports whether there are enough.
func (p *Pool) chooseVictims(asker *Hold, class *class, amount int64) (enough bool) {
	amount -= class.leaving
	if amount <= 0 {
		return true
	}
	next, now := len(p.candidates), time.Now()
	for _, a := range p.accounts {
		if a.class == class && !a.owner.Exempt {
			p.addCandidates(a, asker, now)
		}
	}
	slices.SortFunc(p.candidates[next:], func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.ownerHas, a.ownerHas), a.safeUntil.Compare(b.safeUntil))
	})
	// A little more than is needed, so that not every taker has to search.
	for spare := class.used / 64; next < len(p.candidates) && amount+spare > 0; next++ {
		amount -= p.candidates[next].used
	}
	p.candidates = slices.Delete(p.candidates, next, len(p.candidates))
	return amount <= 0
}

// addCandidates adds those of an account's holds that give way to the asker, the largest first.
func (p *Pool) addCandidates(a *account, asker *Hold, now time.Time) {
	// The margin keeps two large owners from evicting each other in turn.
	askerHas, stranger := asker.account.staying, a.owner.IsStranger()
	outweighs := func(has int64) bool { return has > askerHas+askerHas/4 || a.class != asker.account.class }
	// Strangers cannot be told apart by more than their network, so among equals the one who has dawdled gives way.
	isPeer := stranger && a.staying >= askerHas-asker.used
	if !outweighs(a.staying) && !isPeer {
		return
	}
	givesWay := func(h *Hold, has int64) bool {
		// Large headers give way to the small request by which another stranger proves an identity, and never the reverse.
		if isPeer && h.isLarge() != asker.isLarge() {
			return outweighs(has) || h.isLarge()
		}
		return outweighs(has) || isPeer && now.After(h.safeUntil)
	}
	p.sorted = p.sorted[:0]
	defer func() { clear(p.sorted) }()
	for _, h := range a.holds {
		if h != asker && !h.evicted && h.evict != nil && h.used > 0 && givesWay(h, a.staying) {
			p.sorted = append(p.sorted, h)
		}
	}
	rank := func(h *Hold) int64 {
		if h.isConnection && !stranger {
			return h.used - p.limit
		}
		return h.used
	}
	slices.SortFunc(p.sorted, func(x, y *Hold) int { return cmp.Or(cmp.Compare(rank(y), rank(x)), x.safeUntil.Compare(y.safeUntil)) })
	has := a.staying
	for _, h := range p.sorted {
		if givesWay(h, has) {
			p.candidates, has = append(p.candidates, candidate{h, has}), has-h.used
		}
	}
}
