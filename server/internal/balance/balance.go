// Package balance spreads a cluster's requests over its API servers.
//
// It trusts that the configured addresses are of one cluster, and sends to no other. It picks
// for each request, and repeats none: whether that is safe is its caller's to know.
package balance

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	"k8s.io/client-go/util/connrotation"

	"github.com/gatehouse/gatehouse/server/internal/relay"
)

// The states of an endpoint, the best first.
const (
	ready int32 = iota
	notReady
	unreachable
)

type endpoint struct {
	host  string
	state atomic.Int32
	// conns holds every connection to it, of every pool.
	conns *connrotation.ConnectionTracker
}

// Endpoints is a cluster's API servers. It outlasts the pools, which are replaced with
// their credentials.
type Endpoints struct{ all []*endpoint }

// New takes each server as HOST or HOST:PORT. Until they are checked, all count as ready.
func New(hosts []string) *Endpoints {
	e := &Endpoints{}
	for _, host := range hosts {
		e.all = append(e.all, &endpoint{host: host, conns: connrotation.NewConnectionTracker()})
	}
	return e
}

type pinKey struct{}

// Pinned returns a context for each endpoint in use, whose requests go only there.
// Without endpoints it returns the one that it was given.
func (e *Endpoints) Pinned(ctx context.Context) (pinned []context.Context) {
	if len(e.all) == 0 {
		return []context.Context{ctx}
	}
	for _, at := range e.best(nil) {
		pinned = append(pinned, context.WithValue(ctx, pinKey{}, at))
	}
	return pinned
}

// best appends those in the best state that any is in: one that is not ready may still answer.
func (e *Endpoints) best(into []int) []int {
	least := unreachable
	for at, one := range e.all {
		state := one.state.Load()
		if state < least {
			least, into = state, into[:0]
		}
		if state == least {
			into = append(into, at)
		}
	}
	return into
}

// Pool returns a transport that takes the endpoints in turn, each with a pool of its own.
// Without endpoints it returns one such pool.
func (e *Endpoints) Pool(newPool func() *http.Transport) http.RoundTripper {
	if len(e.all) == 0 {
		return newPool()
	}
	pools := make([]*http.Transport, len(e.all))
	for at, one := range e.all {
		pools[at] = newPool()
		pools[at].DialContext = connrotation.NewDialerWithTracker(pools[at].DialContext, one.conns).DialContext
	}
	var turn atomic.Int64
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		at, pinned := r.Context().Value(pinKey{}).(int)
		if !pinned {
			among := e.best(make([]int, 0, 8))
			at = among[turn.Add(1)%int64(len(among))]
		}
		// Host stays the cluster's, so that no reply names one server.
		out, address := *r, *r.URL
		if out.URL, address.Host = &address, e.all[at].host; out.Host == "" {
			out.Host = r.URL.Host
		}
		res, err := pools[at].RoundTrip(&out)
		if failed := (*net.OpError)(nil); err == nil {
			res.Request = r
		} else if errors.As(err, &failed) && failed.Op == "dial" && r.Context().Err() == nil {
			// The caller's next attempt need not wait for a check.
			e.all[at].state.Store(unreachable)
		}
		return res, err
	})
}
