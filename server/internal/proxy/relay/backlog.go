package relay

import (
	"io"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// A client is slow if it has not taken what was read for it within this time. Streams get longer, since one
	// event for thousands of watches keeps the gateway itself busy.
	slowAfter, streamSlowAfter = 100 * time.Millisecond, 2 * time.Second
	// bufferedByServer is how much of a reply net/http takes without waiting for the client.
	bufferedByServer = 4 << 10
	// probeBytes is how much must be waiting upstream for the whole receive window to be counted.
	probeBytes = 64 << 10
)

// backlog is a reply's body. While its client is slow, it counts the memory in which the reply piles up, and ends the
// call if there is no room for that. net/http does not tell how much it has received, so a probe reads ahead to see.
type backlog struct {
	io.ReadCloser
	call *call.Call
	// window is the receive window of its connection.
	window int

	mu sync.Mutex
	// slow starts the probe. It runs from one Read's return to the next Read, which is while the client is written to.
	slow    *time.Timer
	writing bool
	// buffer is the memory that the caller of Read holds meanwhile.
	buffer int
	// probe is set while the probe has the body, and is closed when it has stopped.
	probe chan struct{}
	// ahead is what the probe has read, and err how that ended.
	ahead   []byte
	err     error
	counted int
}

func (b *backlog) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTimer()
	if probe := b.probe; probe != nil && len(b.ahead) == 0 {
		b.unlocked(func() { <-probe })
	}
	switch {
	case len(b.ahead) > 0:
		n = copy(p, b.ahead)
		b.ahead = b.ahead[n:]
	case b.err != nil:
		return 0, b.err
	default:
		budget.Give(b.call.Context(), b.counted)
		b.counted, b.ahead = 0, nil
		b.unlocked(func() { n, err = b.ReadCloser.Read(p) })
		b.err = err
	}
	if n > 0 {
		b.startTimer(n, len(p))
	}
	return n, err
}

func (b *backlog) unlocked(wait func()) {
	b.mu.Unlock()
	defer b.mu.Lock()
	wait()
}

func (b *backlog) startTimer(read, buffer int) {
	after := slowAfter
	if b.call.LongRunning() {
		after = streamSlowAfter
	}
	b.writing, b.buffer = true, 0
	if read > bufferedByServer {
		b.buffer = buffer
	}
	if b.slow == nil {
		b.slow = time.AfterFunc(after, b.readAhead)
	} else {
		b.slow.Reset(after)
	}
}

func (b *backlog) stopTimer() {
	if b.writing {
		b.writing = false
		b.slow.Stop()
	}
}

// readAhead is the probe. It stops when the client has caught up, or when the backlog has proved large.
func (b *backlog) readAhead() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.probe != nil {
		return
	}
	b.probe = make(chan struct{})
	defer func() {
		close(b.probe)
		b.probe = nil
	}()
	for b.writing && b.count() && b.err == nil && len(b.ahead) < probeBytes {
		var n int
		var err error
		chunk := make([]byte, bufferedByServer)
		b.unlocked(func() { n, err = b.ReadCloser.Read(chunk) })
		b.ahead, b.err = append(b.ahead, chunk[:n]...), err
	}
}

// count reports whether there is room for the backlog.
func (b *backlog) count() bool {
	held := b.buffer + len(b.ahead)
	if len(b.ahead) >= probeBytes {
		held += b.window * 3 / 2 // With some room for the garbage collector.
	}
	if held <= b.counted {
		return true
	}
	err := budget.Take(b.call.Context(), held-b.counted)
	if err != nil {
		b.call.End(err)
		return false
	}
	b.counted = held
	return true
}

func (b *backlog) Close() error {
	b.mu.Lock()
	b.stopTimer()
	b.mu.Unlock()
	return b.ReadCloser.Close()
}
