package relay

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/moby/spdystream/spdy"

	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// errLastFrame says that a framer which was told to finish has passed on its last byte.
var errLastFrame = errors.New("the stream has been ended")

// framer passes a server's frames on to the client, and knows where the gateway may put one of its own.
//
// On a websocket that has been quiet, that is a ping. The client's pong goes on to the server, so load
// balancers on both sides see traffic. Browsers send no pings of their own, and SPDY's clients do.
type framer struct {
	mu       sync.Mutex
	to       io.Writer
	frames   frameTracker
	interval time.Duration
	timer    *time.Timer
	last     time.Time
	// finishing is set once nothing is to follow the present message.
	finishing bool
}

func newFramer(to io.Writer, isSPDY bool, pingInterval time.Duration) *framer {
	f := &framer{to: to, frames: frameTracker{isSPDY: isSPDY}, interval: pingInterval, last: time.Now()}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !isSPDY {
		f.timer = time.AfterFunc(pingInterval, f.ping)
	}
	return f
}

func (f *framer) Write(data []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.to.Write(data[:f.frames.advance(data, f.finishing)])
	f.last = time.Now()
	if err == nil && f.finishing && f.frames.betweenMessages() {
		err = errLastFrame
	}
	return n, err
}

func (f *framer) ping() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finishing || f.frames.closed {
		return
	}
	wait := f.interval - time.Since(f.last)
	if wait <= 0 {
		wait = f.interval
		if f.frames.between() {
			_, _ = f.to.Write([]byte{wsframe.Final | wsframe.OpPing, 0}) // The writer ends the stream if it fails.
		}
	}
	f.timer.Reset(wait)
}

// finish lets only the rest of the present message pass. done is set if there is no such rest, and open if a frame may follow.
func (f *framer) finish() (done, open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finishing = true
	if f.timer != nil {
		f.timer.Stop()
	}
	return f.frames.betweenMessages(), f.frames.betweenMessages() && !f.frames.closed
}

// frameTracker follows the boundaries of frames, and reads no payload.
type frameTracker struct {
	isSPDY  bool
	header  wsframe.Header
	payload uint64
	// unfinished is set while further frames of a websocket message are to come.
	unfinished bool
	// closed is set by a close frame, which nothing may follow.
	closed bool
}

func (t *frameTracker) between() bool         { return len(t.header) == 0 && t.payload == 0 }
func (t *frameTracker) betweenMessages() bool { return t.between() && !t.unfinished }

// advance returns how many bytes it has taken: all, or with stopEarly those up to the end of a message.
func (t *frameTracker) advance(data []byte, stopEarly bool) int {
	rest := data
	for len(rest) > 0 && (!stopEarly || !t.betweenMessages()) {
		if t.payload > 0 {
			skip := min(t.payload, uint64(len(rest)))
			t.payload, rest = t.payload-skip, rest[skip:]
			continue
		}
		t.header, rest = append(t.header, rest[0]), rest[1:]
		t.readHeader()
	}
	return len(data) - len(rest)
}

// readHeader does nothing until all of it has come.
func (t *frameTracker) readHeader() {
	const spdyHeader = 8
	switch {
	case t.isSPDY && len(t.header) == spdyHeader:
		t.payload, t.header = uint64(binary.BigEndian.Uint32(t.header[4:])&spdy.MaxDataLength), t.header[:0]
	case !t.isSPDY && t.header.Missing() == 0:
		op := t.header.Opcode()
		t.closed = t.closed || op == wsframe.OpClose
		if op < wsframe.OpClose {
			t.unfinished = !t.header.Has(wsframe.Final)
		}
		t.payload, t.header = t.header.PayloadSize(), t.header[:0]
	}
}
