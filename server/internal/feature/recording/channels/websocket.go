package channels

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/server/internal/proxy/exitstatus"
	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// The first byte of a message.
const stdinByte, stderrByte, statusByte, resizeByte = 0, 2, exitstatus.Channel, 4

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
		ErrorFrames: func(message string) []byte { return exitstatus.WebSocket(version, message) },
	}, nil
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
	data := s.take(int(min(w.left, maxBytes))) //nolint:gosec // It has just been bounded.
	w.left -= uint64(len(data))
	if w.skipped || len(data) == 0 || w.begun && w.channel == None {
		return None, nil, nil
	}
	if !w.begun {
		w.begun, w.channel, data = true, w.channelOf(w.unmask(data[:1])[0]), data[1:]
	}
	if w.channel == None {
		return None, nil, nil
	}
	data = w.unmask(data)
	if !w.encoded {
		return w.channel, data, nil
	}
	// As the server's decoder does, this passes over line breaks.
	w.digits = slices.DeleteFunc(append(w.digits, data...), func(b byte) bool { return b == '\r' || b == '\n' })
	whole := len(w.digits) &^ 3
	data, err := base64.StdEncoding.AppendDecode(nil, w.digits[:whole])
	w.digits = slices.Delete(w.digits, 0, whole)
	if err != nil {
		return None, nil, errors.New("a websocket message is not base64")
	}
	return w.channel, data, nil
}

func (w *webSocket) header(s *Source) error {
	header := append(make(wsframe.Header, 0, wsframe.MaxHeader), s.take(wsframe.MinHeader)...)
	header = append(header, s.take(header.Missing())...)
	if s.err != nil {
		return nil //nolint:nilerr // The source keeps it.
	}
	w.left, w.skipped, w.mask, w.maskAt = header.PayloadSize(), false, header.Mask(), 0
	op := header.Opcode()
	switch fragment := op == wsframe.OpContinue || !header.Has(wsframe.Final); {
	case header.Has(wsframe.Reserved) || w.left > math.MaxInt64:
		return errors.New("a websocket frame is compressed, or has a reserved bit set")
	case op == wsframe.OpClose || op == wsframe.OpPing || op == wsframe.OpPong:
		w.skipped, w.closed = true, w.closed || op == wsframe.OpClose
	case op > wsframe.OpBinary:
		return errors.New("a websocket frame is of an unknown kind")
	case fragment && w.fromClient:
		// Kubernetes takes each fragment for a message with a channel of its own, and other servers join them.
		w.skipped = true
		if w.input {
			return errors.New("the client has split a websocket message into fragments")
		}
	case op == wsframe.OpContinue:
		w.unfinished = !header.Has(wsframe.Final)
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
