package channels

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"sync"

	"github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"

	"github.com/gatehouse/gatehouse/server/internal/proxy/exitstatus"
)

const (
	spdyHeader = 8
	// maxControlBytes is far more than the one header that a stream has.
	maxControlBytes = 2 << 10
)

var errControl = errors.New("a SPDY control frame cannot be read")

// SPDY reads the connection that a 101 has begun. Without input, the client's stdin is not reported.
func SPDY(reply http.Header, input bool) (Protocol, error) {
	open := &spdyStreams{channels: map[uint32]Channel{}, ids: map[Channel]uint32{}}
	client := &spdyFrames{streams: open, input: input, control: &bytes.Buffer{}}
	var err error
	// It is the server's own parser. Headers are compressed as one stream, so it gets every control frame.
	client.framer, err = spdy.NewFramerWithOptions(io.Discard, client.control,
		spdy.WithMaxHeaderCount(16), spdy.WithMaxHeaderFieldSize(maxControlBytes))
	version := reply.Get("X-Stream-Protocol-Version")
	return Protocol{FromClient: client, FromServer: &spdyFrames{streams: open}, ErrorFrames: func(message string) []byte {
		open.mu.Lock()
		defer open.mu.Unlock()
		if open.ids[Status] == 0 {
			return nil
		}
		return exitstatus.SPDY(version, open.ids[Status], message)
	}}, err
}

// spdyStreams is those that the client has opened. Each is known before the server hears of it.
type spdyStreams struct {
	mu       sync.Mutex
	channels map[uint32]Channel
	ids      map[Channel]uint32
	last     uint32
}

// open takes one stream of each kind, in rising order. A server might refuse any other, or take it in place of the first.
func (s *spdyStreams) open(frame *spdy.SynStreamFrame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, channel := uint32(frame.StreamId), map[string]Channel{
		corev1.StreamTypeStdin: Stdin, corev1.StreamTypeStdout: Stdout, corev1.StreamTypeStderr: Stderr,
		corev1.StreamTypeError: Status, corev1.StreamTypeResize: Resize,
	}[frame.Headers.Get(corev1.StreamType)]
	if channel == None || len(frame.Headers.Values(corev1.StreamType)) != 1 || s.ids[channel] != 0 || id <= s.last || id > math.MaxInt32 {
		return errors.New("the client has opened a SPDY stream that is unknown, repeated or out of order")
	}
	s.channels[id], s.ids[channel], s.last = channel, id, id
	return nil
}

func (s *spdyStreams) channel(id uint32) Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channels[id]
}

type spdyFrames struct {
	streams *spdyStreams
	input   bool
	// framer, which only the client's direction has, reads control.
	framer  *spdy.Framer
	control *bytes.Buffer

	// These are of the present frame.
	left    int
	channel Channel
}

func (f *spdyFrames) Between() bool { return f.left == 0 }

func (f *spdyFrames) Next(s *Source) (Channel, []byte, error) {
	if f.left == 0 {
		header := s.take(spdyHeader)
		if s.err != nil {
			return None, nil, nil //nolint:nilerr // The source keeps it.
		}
		first, size := binary.BigEndian.Uint32(header), int(binary.BigEndian.Uint32(header[4:])&spdy.MaxDataLength)
		switch control := first > math.MaxInt32; {
		case control && f.framer != nil:
			return None, nil, f.clientControl(s, header, size)
		case control:
			f.left, f.channel = size, None
		default:
			f.left, f.channel = size, f.channelOf(first)
		}
	}
	data := s.take(min(f.left, maxBytes))
	f.left -= len(data)
	return f.channel, data, nil
}

func (f *spdyFrames) channelOf(id uint32) Channel {
	switch channel, fromClient := f.streams.channel(id), f.framer != nil; {
	case fromClient && (channel == Resize || channel == Stdin && f.input), !fromClient && (channel == Status || channel == Stderr):
		return channel
	case fromClient:
		return None
	}
	return Stdout
}

// clientControl demands that the parser take just the length that the frame states. It ignores that of
// some kinds, and the server would find further frames in the rest.
func (f *spdyFrames) clientControl(s *Source, header []byte, size int) error {
	if size > maxControlBytes {
		return errControl
	}
	f.control.Write(header)
	f.control.Write(s.take(size))
	if s.err != nil {
		// The server might find whole frames in a part of this one, so none of it goes on.
		s.taken = s.taken[:0]
		return nil //nolint:nilerr // The source keeps it.
	}
	frame, err := f.framer.ReadFrame()
	if err != nil || f.control.Len() > 0 {
		return errControl
	}
	if stream, ok := frame.(*spdy.SynStreamFrame); ok {
		return f.streams.open(stream)
	}
	return nil
}
