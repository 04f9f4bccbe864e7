package signon

import (
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// The rates are for each second; ten seconds' worth may come at once.
const (
	perAddress = 5
	total      = 25
	addresses  = 10_000
)

// limiter bounds the requests of strangers that can reach an issuer or the store. Renewals and
// confirmations do not pass it, so a flood ends no login.
type limiter struct {
	mu        sync.Mutex
	all       *rate.Limiter
	byAddress *simplelru.LRU[netip.Prefix, *rate.Limiter]
}

func newLimiter(all rate.Limit) *limiter {
	byAddress, _ := simplelru.NewLRU[netip.Prefix, *rate.Limiter](addresses, nil) // It fails only on a size of zero.
	return &limiter{all: rate.NewLimiter(all, 10*total), byAddress: byAddress}
}

func (l *limiter) admit(client netip.Addr) error {
	network := identity.NetworkOf(client)
	l.mu.Lock()
	defer l.mu.Unlock()
	own, known := l.byAddress.Get(network)
	if !known {
		own = rate.NewLimiter(perAddress, 10*perAddress)
		l.byAddress.Add(network, own)
	}
	if !own.Allow() || !l.all.Allow() {
		return apierrors.NewTooManyRequests("too many sign-ons are being tried; wait a second", 1)
	}
	return nil
}
