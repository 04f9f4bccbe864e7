// Package wsframe reads and writes the header of a websocket frame, as section 5.2 of RFC 6455 defines it.
//
// It trusts no byte and judges none: what a header's values may be is for its users to say.
package wsframe

import (
	"encoding/binary"
	"math"
)

// The bits of a header's first two bytes.
const (
	Final    = 0x80
	Reserved = 0x70
	Masked   = 0x80
)

// The opcodes.
const (
	OpContinue = 0x0
	OpText     = 0x1
	OpBinary   = 0x2
	OpClose    = 0x8
	OpPing     = 0x9
	OpPong     = 0xa
)

// The lengths of a header.
const (
	MinHeader = 2
	MaxHeader = 14
)

// Header is as many bytes of a frame's header as have come. Its methods, save Missing, need all of them.
type Header []byte

// Missing returns how many more bytes are known to belong to the header.
func (h Header) Missing() int {
	if len(h) < MinHeader {
		return MinHeader - len(h)
	}
	return MinHeader + h.sizeBytes() + 4*int(h[1]&Masked>>7) - len(h)
}

// sizeBytes is how many bytes the payload's size takes after the first two.
func (h Header) sizeBytes() int {
	switch h[1] &^ Masked {
	case 126:
		return 2
	case 127:
		return 8
	}
	return 0
}

// Has reports whether the first byte has any of some bits, such as Final.
func (h Header) Has(bits byte) bool { return h[0]&bits != 0 }

// Opcode is the kind of the frame.
func (h Header) Opcode() byte { return h[0] & 0x0f }

// PayloadSize is the number of bytes that follow the header.
func (h Header) PayloadSize() uint64 {
	switch h.sizeBytes() {
	case 2:
		return uint64(binary.BigEndian.Uint16(h[MinHeader:]))
	case 8:
		return binary.BigEndian.Uint64(h[MinHeader:])
	}
	return uint64(h[1] &^ Masked)
}

// Mask is zero for a payload that has none.
func (h Header) Mask() (mask [4]byte) {
	copy(mask[:], h[MinHeader+h.sizeBytes():])
	return mask
}

// New returns the header of a whole message from a server.
func New(opcode byte, payloadSize int) Header {
	switch size := uint64(max(payloadSize, 0)); {
	case size < 126:
		return Header{Final | opcode, byte(size)}
	case size <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(Header{Final | opcode, 126}, uint16(size))
	default:
		return binary.BigEndian.AppendUint64(Header{Final | opcode, 127}, size)
	}
}
