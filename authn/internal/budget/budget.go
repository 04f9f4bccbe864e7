// Package budget bounds how often credentials that turn out to be bad are looked up.
//
// It trusts the client address that it is given. A look-up is paid for in advance and
// refunded unless the credential was refused, so good ones cost nothing. One address
// cannot use up the total, and its memory is bounded.
package budget

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// The sizes of the budgets; each refills in refillTime.
const (
	perAddress = 200
	total      = 1000
	refillTime = 4 * time.Second

	addresses = 10_000
)

// Budget is the allowance of one source of answers. Its zero value is full.
type Budget struct {
	mu        sync.Mutex
	all       bucket
	byAddress *simplelru.LRU[netip.Prefix, *bucket]
}

// bucket counts what has been spent, which drains with time. x/time/rate has no refund.
type bucket struct {
	spent float64
	at    time.Time
}

func (b *bucket) hasRoom(size float64, now time.Time) bool {
	b.spent = max(0, b.spent-size*now.Sub(b.at).Seconds()/refillTime.Seconds())
	b.at = now
	return b.spent+1 <= size
}

// Spend pays for one look-up, if both the client and the total can.
func (b *Budget) Spend(client netip.Addr) (refund func(), ok bool) {
	network := identity.NetworkOf(client)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byAddress == nil {
		b.byAddress, _ = simplelru.NewLRU[netip.Prefix, *bucket](addresses, nil) // It fails only on a size of zero.
	}
	own, known := b.byAddress.Get(network)
	if !known {
		own = &bucket{}
		b.byAddress.Add(network, own)
	}
	if now := time.Now(); !own.hasRoom(perAddress, now) || !b.all.hasRoom(total, now) {
		return nil, false
	}
	own.spent++
	b.all.spent++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		own.spent, b.all.spent = max(0, own.spent-1), max(0, b.all.spent-1)
	}, true
}
