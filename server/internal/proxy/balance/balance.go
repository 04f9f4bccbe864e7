// Package balance spreads a cluster's requests over its API servers.
//
// It trusts that the configured addresses are of one cluster, and sends to no other. It picks
// for each request, and repeats none: whether that is safe is its caller's to know.
package balance

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/util/connrotation"

	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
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
	// generation changes with state, as it does when a server is restarted.
	generation atomic.Int64
	// conns holds every connection to it, of every pool.
	conns *connrotation.ConnectionTracker
}

func (e *endpoint) set(state int32) {
	if e.state.Load() != state {
		e.generation.Add(1)
		e.state.Store(state)
	}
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

// Several reports whether a request that fails has another server to go to.
func (e *Endpoints) Several() bool { return len(e.all) > 1 }

// Stamp is an endpoint for as long as its state lasts, so that what has been learnt of a
// server is not believed after its restart.
type Stamp struct {
	at         int
	generation int64
}

type (
	pinKey   struct{}
	amongKey struct{}
)

// Among has a context's requests go only to those of the stamps that still hold.
func (e *Endpoints) Among(ctx context.Context, stamps []Stamp) context.Context {
	if len(e.all) == 0 {
		return ctx
	}
	return context.WithValue(ctx, amongKey{}, stamps)
}

// InUse stamps the endpoints that get requests now. Without endpoints, one stamp stands for the server.
func (e *Endpoints) InUse() []Stamp {
	if len(e.all) == 0 {
		return []Stamp{{}}
	}
	return e.best(nil, nil)
}

// AnyHolds reports whether a request among the stamps would have a server.
func (e *Endpoints) AnyHolds(stamps []Stamp) bool {
	return len(e.all) == 0 || slices.ContainsFunc(stamps, func(s Stamp) bool { return e.all[s.at].generation.Load() == s.generation })
}

// best appends those in the best state that any is in: one that is not ready may still answer.
// among is nil for all.
func (e *Endpoints) best(into, among []Stamp) []Stamp {
	least := unreachable
	for at, one := range e.all {
		stamp, state := Stamp{at, one.generation.Load()}, one.state.Load()
		if among != nil && !slices.Contains(among, stamp) {
			continue
		}
		if state < least {
			least, into = state, into[:0]
		}
		if state == least {
			into = append(into, stamp)
		}
	}
	return into
}

// Transports returns one for each endpoint, or just one without endpoints.
func (e *Endpoints) Transports(newTransport func() *http.Transport) []*http.Transport {
	if len(e.all) == 0 {
		return []*http.Transport{newTransport()}
	}
	transports := make([]*http.Transport, len(e.all))
	for at, one := range e.all {
		transports[at] = newTransport()
		transports[at].DialContext = connrotation.NewDialerWithTracker(transports[at].DialContext, one.conns).DialContext
	}
	return transports
}

// InTurn returns a transport that takes the endpoints in turn. pools is in the order of Transports.
func InTurn[Pool http.RoundTripper](e *Endpoints, pools []Pool) http.RoundTripper {
	if len(e.all) == 0 {
		return pools[0]
	}
	var turn atomic.Int64
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		at, pinned := r.Context().Value(pinKey{}).(int)
		if !pinned {
			among, limited := r.Context().Value(amongKey{}).([]Stamp)
			best := e.best(make([]Stamp, 0, 8), among)
			if len(best) == 0 || limited && among == nil {
				if r.Body != nil {
					_ = r.Body.Close() // As every transport must.
				}
				return nil, errors.New("no API server has been proved since its health last changed")
			}
			at = best[turn.Add(1)%int64(len(best))].at
		}
		// Host stays the cluster's, so that no reply names one server.
		out, address := *r, *r.URL
		out.URL, address.Host = &address, e.all[at].host
		out.Host = cmp.Or(out.Host, r.URL.Host)
		res, err := pools[at].RoundTrip(&out)
		if err == nil {
			res.Request = r
		} else if r.Context().Err() == nil && isServersFault(err) {
			// The caller's next attempt need not wait for a check.
			e.all[at].set(unreachable)
		}
		return res, err
	})
}

// isServersFault is true of a failure to connect that no caller can bring about, as one can
// by using up the gateway's descriptors or ports.
func isServersFault(err error) bool {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return false
	}
	var failed *net.OpError
	return errors.As(err, &failed) && failed.Op == "dial" || errors.As(err, new(*tls.CertificateVerificationError))
}
