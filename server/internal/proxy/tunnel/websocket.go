package tunnel

import (
	"errors"
	"io"
	"time"

	"github.com/gorilla/websocket"
)

// WriteBufferBytes lets a full TLS record, or what is copied at once, be one websocket frame.
const WriteBufferBytes = 33 << 10

// BeginHandshake bounds the size and the time of a new websocket's first messages.
func BeginHandshake(ws *websocket.Conn) {
	ws.SetReadLimit(maxHandshakeBytes)
	deadline := time.Now().Add(HandshakeTimeout)
	_, _ = ws.SetReadDeadline(deadline), ws.SetWriteDeadline(deadline) // If they fail, so does the next read.
}

// overWebSocket reads a websocket's messages as one stream of bytes.
type overWebSocket struct {
	*websocket.Conn
	message io.Reader
}

func afterHandshake(ws *websocket.Conn) *overWebSocket {
	ws.SetReadLimit(0) // A message is never held whole.
	_ = ws.SetWriteDeadline(time.Time{})
	return &overWebSocket{Conn: ws}
}

func (w *overWebSocket) Read(data []byte) (n int, err error) {
	for n == 0 && err == nil {
		if w.message == nil {
			if _, w.message, err = w.NextReader(); err != nil {
				return 0, err
			}
		}
		if n, err = w.message.Read(data); errors.Is(err, io.EOF) {
			w.message, err = nil, nil
		}
	}
	return n, err
}

func (w *overWebSocket) writeFrame(header, body []byte) error {
	message, err := w.NextWriter(websocket.BinaryMessage)
	if err != nil {
		return err
	}
	// A message keeps its first error for Close.
	_, _ = message.Write(header)
	_, _ = message.Write(body)
	return message.Close()
}
