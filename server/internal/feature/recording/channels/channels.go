// Package channels reads the frames of an exec or an attach, over a websocket or SPDY/3.1, and says
// which of the session's channels each belongs to.
//
// It trusts the server to keep to its protocol, and the client in nothing. Whatever the server
// sends is output, save on the one channel of the exit status. What a client sends that a server
// might read otherwise is an error. It changes no byte, and holds at most 64 KiB of each direction.
package channels

import (
	"bufio"
	"errors"
	"io"
	"slices"
)

// Channel is one of a session's streams.
type Channel int

// None stands for the protocol's own frames, and for what the server ignores.
const (
	None Channel = iota
	Stdin
	Stdout
	Stderr
	Status
	Resize
)

// maxBytes is more than a server puts into one frame.
const maxBytes = 64 << 10

// Decoder follows one direction of a connection.
type Decoder interface {
	// Next takes a frame from the source, or a part of a long one. Its data lasts until the source is
	// next used. An error is a frame that cannot be followed; the source keeps its own.
	Next(*Source) (Channel, []byte, error)
	// Between reports whether another message could follow what has been taken.
	Between() bool
}

// Protocol is how one connection's frames are read.
type Protocol struct {
	FromClient, FromServer Decoder
	// ErrorFrames returns the frames that end the client's session with an error.
	ErrorFrames func(message string) []byte
}

// Source is one direction's bytes.
type Source struct {
	reader *bufio.Reader
	taken  []byte
	err    error
}

// NewSource reads ahead.
func NewSource(r io.Reader) *Source { return &Source{reader: bufio.NewReader(r)} }

// take returns fewer than n bytes only at the source's end.
func (s *Source) take(n int) []byte {
	at := len(s.taken)
	if s.err == nil {
		s.taken = slices.Grow(s.taken, n)[:at+n]
		n, s.err = io.ReadFull(s.reader, s.taken[at:])
		s.taken = s.taken[:at+n]
		if errors.Is(s.err, io.ErrUnexpectedEOF) {
			s.err = io.EOF // It is for the other end to say whether that was too early.
		}
	}
	return s.taken[at:]
}

// Taken returns the bytes since it was last called, as they came, and why no more will.
func (s *Source) Taken() ([]byte, error) {
	taken := s.taken
	s.taken = s.taken[:0]
	return taken, s.err
}

// Read reads what no decoder has taken.
func (s *Source) Read(p []byte) (int, error) { return s.reader.Read(p) }
