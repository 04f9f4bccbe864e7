package relay

import (
	"io"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// pinger passes a websocket's frames on to the client, and puts a ping between two of
// them when it has been quiet. The client's pong goes on to the server, so load
// balancers on both sides see traffic. Browsers send no pings of their own.
type pinger struct {
	mu       sync.Mutex
	to       io.Writer
	frames   frameTracker
	interval time.Duration
	timer    *time.Timer
	last     time.Time
	stopped  bool
}

func newPinger(to io.Writer, interval time.Duration) *pinger {
	p := &pinger{to: to, interval: interval, last: time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(interval, p.ping)
	return p
}

func (p *pinger) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frames.advance(data)
	n, err := p.to.Write(data)
	p.last = time.Now()
	return n, err
}

func (p *pinger) ping() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || p.frames.closed {
		return
	}
	wait := p.interval - time.Since(p.last)
	if wait <= 0 {
		wait = p.interval
		if p.frames.between() {
			_, _ = p.to.Write([]byte{wsframe.Final | wsframe.OpPing, 0}) // The writer ends the stream if it fails.
		}
	}
	p.timer.Reset(wait)
}

func (p *pinger) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.timer.Stop()
}

// frameTracker follows the boundaries of websocket frames, and reads no payload.
type frameTracker struct {
	header  wsframe.Header
	payload uint64
	// closed is set by a close frame, which nothing may follow.
	closed bool
}

func (t *frameTracker) between() bool { return len(t.header) == 0 && t.payload == 0 }

func (t *frameTracker) advance(data []byte) {
	for len(data) > 0 {
		if t.payload > 0 {
			skip := min(t.payload, uint64(len(data)))
			t.payload, data = t.payload-skip, data[skip:]
			continue
		}
		t.header, data = append(t.header, data[0]), data[1:]
		if t.header.Missing() == 0 {
			t.closed = t.closed || t.header.Opcode() == wsframe.OpClose
			t.payload, t.header = t.header.PayloadSize(), t.header[:0]
		}
	}
}
