package channels

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
)

// From RFC 6455, section 5.2.
const (
	final, reserved, opcodes = 0x80, 0x70, 0x0f
	masked                   = 0x80

	opContinue, opText, opBinary, opClose, opPing, opPong = 0, 1, 2, 8, 9, 10
)

// The first byte of a message.
const stdinByte, stderrByte, statusByte, resizeByte = 0, 2, 3, 4

// WebSocket reads the subprotocol that a 101 has chosen. Without input, the client's stdin is not decoded.
func WebSocket(reply http.Header, input bool) (Protocol, error) {
	version := strings.Join(reply.Values("Sec-WebSocket-Protocol"), ",")
	encoded := version == "base64.channel.k8s.io" || version == "v4.base64.channel.k8s.io"
	known := []string{"", "channel.k8s.io", "v2.channel.k8s.io", "v3.channel.k8s.io", "v4.channel.k8s.io", "v5.channel.k8s.io"}
	switch {
	case len(reply.Values("Sec-WebSocket-Extensions")) > 0:
		return Protocol{}, errors.New("the cluster has chosen a websocket extension")
	case !encoded && !slices.Contains(known, version):
		return Protocol{}, fmt.Errorf("the gateway cannot read the subprotocol %.64q", version)
	}
	return Protocol{
		FromClient: &webSocket{encoded: encoded, fromClient: true, input: input}, FromServer: &webSocket{encoded: encoded},
		Farewell: func(message string) []byte {
			op, payload := byte(opBinary), append([]byte{statusByte}, failure(version, message)...)
			if encoded {
				op, payload = opText, base64.StdEncoding.AppendEncode([]byte{'0' + statusByte}, payload[1:])
			}
			const normalClosure = 1000
			return appendFrame(appendFrame(nil, op, payload), opClose, binary.BigEndian.AppendUint16(nil, normalClosure))
		},
	}, nil
}

func appendFrame(to []byte, op byte, payload []byte) []byte {
	size := uint16(min(len(payload), math.MaxUint16)) //nolint:gosec // It has just been bounded.
	if size < 126 {
		return append(append(to, final|op, byte(size)), payload...)
	}
	return append(binary.BigEndian.AppendUint16(append(to, final|op, 126), size), payload[:size]...)
}

type webSocket struct {
	encoded, fromClient, input bool

	// Of the present frame: what is left of its payload, whether that matters, and its mask and the place in it.
	left    uint64
	skipped bool
	mask    [4]byte
	maskAt  int

	// Of the present message: whether its first byte has come, and whether more frames will.
	begun, unfinished bool
	channel           Channel
	// digits is the base64 that does not yet make three bytes.
	digits []byte

	closed bool
}

func (w *webSocket) Between() bool { return w.left == 0 && !w.unfinished && !w.closed }

func (w *webSocket) Next(s *Source) (Channel, []byte, error) {
	if w.left == 0 {
		if err := w.header(s); err != nil || s.err != nil {
			return None, nil, err
		}
	}
	data := s.take(int(min(w.left, mostBytes))) //nolint:gosec // It has just been bounded.
	if w.left -= uint64(len(data)); w.skipped || len(data) == 0 || w.begun && w.channel == None {
		return None, nil, nil
	}
	if !w.begun {
		w.begun, w.channel, data = true, w.channelOf(w.unmask(data[:1])[0]), data[1:]
	}
	if w.channel == None {
		return None, nil, nil
	}
	if data = w.unmask(data); !w.encoded {
		return w.channel, data, nil
	}
	// As the server's decoder does, this passes over line breaks.
	w.digits = slices.DeleteFunc(append(w.digits, data...), func(b byte) bool { return b == '\r' || b == '\n' })
	whole := len(w.digits) &^ 3
	data, err := base64.StdEncoding.AppendDecode(nil, w.digits[:whole])
	if w.digits = slices.Delete(w.digits, 0, whole); err != nil {
		return None, nil, errors.New("a websocket message is not base64")
	}
	return w.channel, data, nil
}

func (w *webSocket) header(s *Source) error {
	start := s.take(2)
	if s.err != nil {
		return nil //nolint:nilerr // The source keeps it.
	}
	flags, op, hasMask, size := start[0]&^opcodes, start[0]&opcodes, start[1]&masked != 0, uint64(start[1]&^masked)
	if size >= 126 {
		digits := 2 + 6*int(size-126) //nolint:gosec // It is 126 or 127.
		size = 0
		for _, digit := range s.take(digits) {
			size = size<<8 | uint64(digit)
		}
	}
	if w.mask, w.maskAt = [4]byte{}, 0; hasMask {
		copy(w.mask[:], s.take(4))
	}
	w.left, w.skipped = size, false
	switch fragment := op == opContinue || flags&final == 0; {
	case flags&reserved != 0 || size > math.MaxInt64:
		return errors.New("a websocket frame is compressed, or has a reserved bit set")
	case op == opClose || op == opPing || op == opPong:
		w.skipped, w.closed = true, w.closed || op == opClose
	case op > opBinary:
		return errors.New("a websocket frame is of an unknown kind")
	case fragment && w.fromClient:
		// Kubernetes takes each fragment for a message with a channel of its own, and other servers join them.
		if w.skipped = true; w.input {
			return errors.New("the client has split a websocket message into fragments")
		}
	case op == opContinue:
		w.unfinished = flags&final == 0
	default:
		w.begun, w.digits, w.unfinished = false, w.digits[:0], fragment
	}
	return nil
}

// unmask leaves the bytes that are passed on alone.
func (w *webSocket) unmask(data []byte) []byte {
	if w.mask == [4]byte{} {
		return data
	}
	plain := make([]byte, len(data))
	for i, b := range data {
		plain[i] = b ^ w.mask[(w.maskAt+i)&3]
	}
	w.maskAt = (w.maskAt + len(data)) & 3
	return plain
}

func (w *webSocket) channelOf(first byte) Channel {
	if w.encoded {
		first -= '0'
	}
	switch {
	case w.fromClient && first == stdinByte && w.input:
		return Stdin
	case w.fromClient && first == resizeByte:
		return Resize
	case w.fromClient:
		return None
	case first == statusByte:
		return Status
	case first == stderrByte:
		return Stderr
	}
	return Stdout
}
