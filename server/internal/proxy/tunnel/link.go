package tunnel

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// ReturnGrace is how long requests wait for a cluster's last connector to come back, as after a restart of either side.
	ReturnGrace = 5 * time.Second
	// dialTimeout covers two connectors' attempts at their API server.
	dialTimeout = 12 * time.Second
	// slowDial is how long a dial may go unanswered before its tunnel is probed.
	slowDial = 500 * time.Millisecond
)

// ErrAway is the failure to dial a cluster that has no connector.
var ErrAway = errors.New("the cluster has no connector")

// attachment is what a replica tells the others of a tunnel that it holds.
type attachment struct {
	ID string `json:"id"`
	// Cluster is the UID of the Cluster object.
	Cluster     types.UID    `json:"cluster"`
	Key         string       `json:"key,omitempty"`
	Lost        string       `json:"lost,omitempty"`
	Credentials *Credentials `json:"credentials,omitempty"`
	Leaving     bool         `json:"leaving,omitempty"`
	Gone        bool         `json:"gone,omitempty"`
}

// route is one way to a cluster: a tunnel of this replica's, or the session to the replica that holds one.
// The table's mutex guards what changes.
type route struct {
	attachment
	session *session
	// notify is set for this replica's own.
	notify func(Notice)
	// failing is set while its connector cannot reach the API server.
	failing bool
}

func (r *route) isLocal() bool { return r.notify != nil }

// rank is lower for the better route.
func (r *route) rank() (rank int) {
	for _, drawback := range []bool{r.failing, r.Leaving, !r.isLocal()} {
		rank *= 2
		if drawback {
			rank++
		}
	}
	return rank
}

// Link is all the ways to one cluster.
type Link struct {
	table *Table
	state atomic.Pointer[State]

	// The table's mutex guards the rest. served is set while a Cluster object has the link.
	served bool
	key    string
	// routes has the newest first, and usable those of them with the right key, the best first.
	routes, usable []*route
	changed        chan struct{}
}

// State is a link at one moment.
type State struct {
	Connectors int
	// Route names the tunnel that new connections take, and Credentials is its connector's. Both stay when the last has gone.
	Route       string
	Credentials *Credentials
	// Since is when the first connector came, or the last one went, or else when the link was made.
	Since time.Time
	// Changed is closed when there is a later State.
	Changed <-chan struct{}
}

// State takes no lock.
func (l *Link) State() *State { return l.state.Load() }

// publish needs the table's mutex.
func (l *Link) publish() {
	l.usable = slices.DeleteFunc(slices.Clone(l.routes), func(r *route) bool { return r.Key != l.key })
	slices.SortStableFunc(l.usable, func(a, b *route) int { return a.rank() - b.rank() })
	// A replica that was killed is listed twice for a while, and so tells of its tunnels twice.
	seen := sets.New[string]()
	l.usable = slices.DeleteFunc(l.usable, func(r *route) bool {
		defer seen.Insert(r.ID)
		return seen.Has(r.ID)
	})
	next, superseded := *l.State(), l.changed
	if (next.Connectors == 0) != (len(l.usable) == 0) {
		next.Since = time.Now()
	}
	l.changed = make(chan struct{})
	next.Connectors, next.Changed = len(l.usable), l.changed
	if len(l.usable) > 0 {
		next.Route, next.Credentials = l.usable[0].ID, l.usable[0].Credentials
	}
	l.state.Store(&next)
	close(superseded)
}

// Dial connects to the cluster's API server through any of its connectors. It waits out ReturnGrace.
func (l *Link) Dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for {
		l.table.mu.Lock()
		state, routes := l.State(), l.usable
		l.table.mu.Unlock()
		var reported error
		for _, r := range routes {
			conn, err := l.dialRoute(ctx, r)
			if err == nil || ctx.Err() != nil {
				return conn, err
			}
			if errors.As(err, new(dialError)) {
				reported = err
			}
		}
		if reported != nil {
			return nil, reported
		}
		// Otherwise the tunnels have just ended, and the table is about to hear of it.
		patience := 100 * time.Millisecond
		if len(routes) == 0 {
			patience = ReturnGrace - time.Since(state.Since)
		}
		if patience <= 0 {
			return nil, ErrAway
		}
		select {
		case <-state.Changed:
		case <-time.After(patience):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Link) dialRoute(ctx context.Context, r *route) (net.Conn, error) {
	// A cluster's only tunnel is given all its time, since a short silence should not end its shells.
	defer time.AfterFunc(slowDial, func() {
		if l.State().Connectors > 1 {
			r.session.closeIfSilent()
		}
	}).Stop()
	request := r.ID + "\n"
	if r.isLocal() {
		request = ""
	}
	conn, err := r.session.open(ctx, request)
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if failing := errors.As(err, new(dialError)); r.failing != failing && (failing || err == nil) {
		r.failing = failing
		l.publish()
	}
	return conn, err
}
