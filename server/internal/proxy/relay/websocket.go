package relay

import (
	"encoding/binary"
	"io"
	"sync"
	"time"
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
		if wait = p.interval; p.frames.between() {
			_, _ = p.to.Write([]byte{finalFrame | opPing, 0}) // The writer ends the stream if it fails.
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

// From RFC 6455, section 5.2.
const (
	finalFrame = 0x80
	masked     = 0x80
	opClose    = 0x8
	opPing     = 0x9
)

// frameTracker follows the boundaries of websocket frames, and reads no payload.
type frameTracker struct {
	header  [14]byte
	have    int
	payload uint64
	// closed is set by a close frame, which nothing may follow.
	closed bool
}

func (t *frameTracker) between() bool { return t.have == 0 && t.payload == 0 }

func (t *frameTracker) advance(data []byte) {
	for len(data) > 0 {
		if t.payload > 0 {
			skip := min(t.payload, uint64(len(data)))
			t.payload, data = t.payload-skip, data[skip:]
			continue
		}
		t.header[t.have], data = data[0], data[1:]
		if t.have++; t.have >= 2 && t.have == t.headerSize() {
			t.have, t.payload = 0, t.payloadSize()
			t.closed = t.closed || t.header[0]&0xf == opClose
		}
	}
}

func (t *frameTracker) headerSize() int {
	size := 2
	switch t.header[1] &^ masked {
	case 126:
		size += 2
	case 127:
		size += 8
	}
	if t.header[1]&masked != 0 {
		size += 4
	}
	return size
}

func (t *frameTracker) payloadSize() uint64 {
	switch short := t.header[1] &^ masked; short {
	case 126:
		return uint64(binary.BigEndian.Uint16(t.header[2:]))
	case 127:
		return binary.BigEndian.Uint64(t.header[2:])
	default:
		return uint64(short)
	}
}
