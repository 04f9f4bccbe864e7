package allnamespaces

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

// client is the other end of a watch, over HTTP or a websocket. One goroutine at a time may send.
type client struct {
	call   *call.Call
	answer reply.Encoding
	// gone ends the watch.
	gone func()

	// refusal is the first failure to open a namespace's watch.
	refusal atomic.Pointer[error]
	isOpen  bool
	socket  *websocket.Conn
}

func (c *client) refuse(err error) { c.refusal.CompareAndSwap(nil, &err) }

// open sends the headers, unless that has been done.
func (c *client) open() (err error) {
	if refusal := c.refusal.Load(); refusal != nil {
		return *refusal
	} else if c.isOpen {
		return nil
	}
	w := c.call.Writer()
	if c.call.Upgrade() != call.WebSocket {
		c.isOpen = true
		w.Header().Set("Content-Type", c.answer.WatchType())
		w.WriteHeader(http.StatusOK)
		return http.NewResponseController(w).Flush()
	}
	upgrader, header := websocket.Upgrader{
		Subprotocols: websocket.Subprotocols(c.call.Request),
		CheckOrigin:  func(*http.Request) bool { return true }, // The chain has.
		Error:        func(http.ResponseWriter, *http.Request, int, error) {},
	}, http.Header{}
	c.call.AddOwnHeaders(header)
	if c.socket, err = upgrader.Upgrade(w, c.call.Request, header); err != nil {
		return call.BadRequest("the websocket cannot be opened: %v", err)
	}
	c.isOpen = true
	context.AfterFunc(c.call.Context(), func() { _ = c.socket.NetConn().SetDeadline(time.Now().Add(call.CloseGracePeriod)) })
	go func() {
		defer c.gone()
		for err := error(nil); err == nil; {
			_, _, err = c.socket.NextReader() // It answers pings.
		}
	}()
	return nil
}

func (c *client) send(kind watch.EventType, object []byte) error {
	if !c.isOpen {
		if err := c.open(); err != nil {
			return err
		}
	}
	event := &metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: object}}
	encoded, err := c.answer.Event(c.call.Context(), event, c.socket == nil)
	switch {
	case err != nil:
		return err
	case c.socket == nil:
		_, _ = c.call.Writer().Write(encoded) // If it fails, so does the flush.
		return http.NewResponseController(c.call.Writer()).Flush()
	case c.answer == reply.Encoding{}:
		return c.socket.WriteMessage(websocket.TextMessage, encoded)
	}
	return c.socket.WriteMessage(websocket.BinaryMessage, encoded)
}

// end returns the refusal of a watch that has not begun, and sends that of any other as its last event.
func (c *client) end(why error) error {
	if !c.isOpen {
		return why
	}
	status := c.call.WhyEnded()
	if refusal, isStatus := errors.AsType[*apierrors.StatusError](why); isStatus && status == nil {
		status = &refusal.ErrStatus
		status.Kind, status.APIVersion = "Status", "v1"
	} else if c.socket == nil {
		return nil // The chain explains an end that is the gateway's.
	}
	if status != nil {
		text, _ := json.Marshal(status) // Strings and numbers cannot fail.
		_ = c.send(watch.Error, text)   // It fails only if the client has gone.
	}
	if c.socket != nil {
		_ = c.socket.WriteControl(websocket.CloseMessage, nil, time.Now().Add(call.CloseGracePeriod))
		_ = c.socket.Close()
	}
	return nil
}
