package tunnel

import (
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/time/rate"
)

const (
	// Window is how much of a stream may be on its way or unread. yamux asks for more only when half has been read,
	// so a cluster that is 100 ms away can send 30 MiB/s. With yamux's own 256 KiB it would be 2.5 MiB/s at most.
	Window = 6 << 20
	// probeTimeout is how long a session has to show that it is alive, when another could take its place.
	probeTimeout = 2 * time.Second
	// closeTimeout is how long the other side has to close a stream that its opener has closed.
	closeTimeout = 5 * time.Second
)

// carrier is the connection under a session.
type carrier interface {
	io.ReadCloser
	SetReadDeadline(time.Time) error
	// writeFrame sends both parts at once. Either may be empty.
	writeFrame(header, body []byte) error
}

// session is yamux on a carrier. One side opens its streams, and the other accepts them.
type session struct {
	*yamux.Session
	frames  *frames
	probing atomic.Bool
}

// newSession ends by itself if nothing arrives for about two ping intervals. The side that accepts sends the pings.
func newSession(over carrier, opens bool, pingInterval time.Duration) *session {
	patience := pingInterval + max(pingInterval, 5*time.Second)
	s := &session{frames: &frames{carrier: over, patience: patience, pings: rate.NewLimiter(50, 200)}}
	config := yamux.DefaultConfig()
	config.MaxStreamWindowSize, config.ConnectionWriteTimeout, config.LogOutput = Window, patience, io.Discard
	// yamux's own pings would end a session whose pong is only queued behind data.
	config.EnableKeepAlive = false
	// These fail only for a configuration that is not valid.
	if opens {
		config.StreamCloseTimeout = closeTimeout
		s.Session, _ = yamux.Client(s.frames, config)
		_ = s.GoAway() // The other side's streams are reset from now on. A failure ends the session.
		return s
	}
	// A reset would take from a slow reader the end of what it was sent.
	config.StreamCloseTimeout = 0
	s.Session, _ = yamux.Server(s.frames, config)
	go s.keepPinging(pingInterval)
	return s
}

func (s *session) keepPinging(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-s.CloseChan():
			return
		case <-ticker.C:
			_, _ = s.Ping() // Only silence ends a session.
		}
	}
}

// closeIfSilent pings, and ends the session if nothing at all arrives within probeTimeout. It does not block.
func (s *session) closeIfSilent() {
	if s.probing.Swap(true) {
		return
	}
	before := s.frames.reads.Load()
	go func() { _, _ = s.Ping() }()
	time.AfterFunc(probeTimeout, func() {
		if s.frames.reads.Load() == before {
			_ = s.Close()
		}
		s.probing.Store(false)
	})
}

// What is needed here of yamux's frames, whose header is a version, a type, flags, a stream's ID and a length.
const (
	headerBytes          = 12
	dataFrame, pingFrame = 0, 2
)

func bodyBytes(header []byte) int {
	if header[1] != dataFrame {
		return 0
	}
	return int(binary.BigEndian.Uint32(header[8:]))
}

// frames stands between yamux and a carrier. yamux has one goroutine that reads, and one that writes.
type frames struct {
	carrier
	patience time.Duration
	reads    atomic.Uint64

	// yamux starts a goroutine for each ping that it gets, so those are counted.
	pings *rate.Limiter
	// skip is how many bytes come before the next header, and filled how many of that have been read.
	skip, filled int
	read         [headerBytes]byte

	// held is a header that waits for its body, which yamux writes next.
	held []byte
}

func (f *frames) Read(data []byte) (int, error) {
	_ = f.SetReadDeadline(time.Now().Add(f.patience)) // If it fails, so does the read.
	n, err := f.carrier.Read(data)
	f.reads.Add(1)
	for rest := data[:n]; len(rest) > 0; {
		skipped := min(f.skip, len(rest))
		copied := copy(f.read[f.filled:], rest[skipped:])
		f.skip, f.filled, rest = f.skip-skipped, f.filled+copied, rest[skipped+copied:]
		if f.filled < headerBytes {
			continue
		}
		f.skip, f.filled = bodyBytes(f.read[:]), 0
		if f.read[1] == pingFrame && !f.pings.Allow() {
			return 0, errors.New("the other side sends too many pings")
		}
	}
	return n, err
}

func (f *frames) Write(data []byte) (int, error) {
	if len(f.held) == 0 && len(data) == headerBytes && bodyBytes(data) > 0 {
		f.held = append(f.held, data...)
		return len(data), nil
	}
	header := f.held
	f.held = f.held[:0]
	return len(data), f.writeFrame(header, data)
}
