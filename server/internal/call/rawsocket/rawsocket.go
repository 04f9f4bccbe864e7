// Package rawsocket reads and writes busy sockets without telling Go's scheduler of each system call.
//
// A gateway is idle for a moment between most requests. The first ordinary call after that wakes the runtime's monitor
// thread, which looks for calls that block. That takes a tenth of a request's CPU, and no call on these sockets can block.
//
// It trusts Go's sockets to be non-blocking, and leaves waiting and deadlines to them. The monitor also preempts goroutines,
// and sleeps no longer than until the next timer. So calls are raw only while a timer runs, and preemption is late by
// at most maxUnwatched. Outside Linux the package changes nothing.
package rawsocket

import (
	"net"
	"sync/atomic"
	"time"
)

const (
	maxUnwatched = 50 * time.Millisecond
	// A group is busy if it makes ordinaryCalls within busyPeriod. One that only carries pings never sets a timer.
	ordinaryCalls = 8
	busyPeriod    = time.Second
)

// Group is sockets that share the timer. Its zero value is ready.
type Group struct {
	timerRuns atomic.Bool
	ordinary  atomic.Uint32
	// counted is when the count of ordinary calls last came round, in Unix nanoseconds.
	counted atomic.Int64
}

// allowsRaw refuses the call that sets the timer: as an ordinary one it wakes the monitor, which then sees that timer.
func (g *Group) allowsRaw() bool {
	if g.timerRuns.Load() {
		return true
	}
	if g.ordinary.Add(1)%ordinaryCalls != 0 {
		return false
	}
	now := time.Now().UnixNano()
	took := time.Duration(now - g.counted.Swap(now))
	if took < busyPeriod && g.timerRuns.CompareAndSwap(false, true) {
		time.AfterFunc(maxUnwatched, func() { g.timerRuns.Store(false) })
	}
	return false
}

// Listener puts the connections that a listener accepts into one group.
func Listener(listener net.Listener) net.Listener { return &wrapping{Listener: listener} }

type wrapping struct {
	net.Listener
	group Group
}

func (l *wrapping) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.group.Wrap(conn), nil
}
