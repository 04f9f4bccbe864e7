package relay

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/access"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/call/coalesce"
	"github.com/gatehouse/gatehouse/server/internal/proxy/exitstatus"
)

// halfCloseTimeout is how long one direction of a stream may be silent after the other has
// ended. Closing at once would answer a late ping with a reset, which throws away
// what a slow client has yet to read.
const halfCloseTimeout = 30 * time.Second

// splice joins the client to the server after a 101. ReverseProxy's own splice
// drops the reply's tail when a write to the server fails, and outlives its context.
func (r *Relay) splice(in *call.Call, res *http.Response) error {
	server, ok := res.Body.(io.ReadWriteCloser)
	if !ok || in.Upgrade() == "" || !strings.EqualFold(res.Header.Get("Upgrade"), in.Upgrade()) {
		return r.BadGateway("it switched to a protocol that was not asked for")
	}
	if in.Tap != nil {
		if err := in.Tap.Accept(res.Header); err != nil {
			return err
		}
		// That may wait for the store, which neither side is to notice.
		defer in.Tap.Close()
		defer func() { _ = server.Close() }()
	}
	client, buffered, err := http.NewResponseController(in.Writer()).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	in.AddOwnHeaders(res.Header)
	if writeSwitch(buffered.Writer, res.Header) == nil {
		t := &tunnel{call: in, client: client, server: server, underClient: in.Connection.Wire}
		t.toClient = newFramer(writerFunc(t.writeToClient), in.Upgrade() == call.SPDY, r.options.PingInterval)
		// A redacted watch is read from the server by another goroutine.
		if upgrade, ok := res.Request.Context().Value(dialedKey{}).(*dialed); ok && in.Verdict.View != access.Redacted {
			t.underServer = upgrade.Load()
		}
		defer context.AfterFunc(in.Context(), t.end)()
		// Read through net/http's buffer, the client's half-close would cancel the call.
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		fromClient, fromServer := io.MultiReader(bytes.NewReader(early), client), io.Reader(server)
		if in.Tap != nil {
			// A tap may wait, so no byte is held back for the next.
			t.underClient = nil
			fromClient, fromServer = in.Tap.Follow(fromClient, server)
		}
		t.run(fromClient, fromServer, res.Header)
	}
	return errServed
}

// tunnel is an upgraded connection. When one direction ends, that is passed on as a
// half-close, and the other has halfCloseTimeout to end too.
type tunnel struct {
	call     *call.Call
	client   net.Conn
	toClient *framer
	server   io.ReadWriteCloser
	// These lie under TLS, and either may be nil.
	underClient, underServer *coalesce.Conn

	mu             sync.Mutex
	halfCloseTimer *time.Timer
}

func (t *tunnel) run(fromClient, fromServer io.Reader, reply http.Header) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		stop := t.underClient.Feed(t.underServer)
		// The server may have stopped reading and still have bytes on their way.
		_, err := io.Copy(&discardAfterError{to: writerFunc(t.writeToServer), wrote: func() { t.progress(stop) }}, fromClient)
		stop()
		switch {
		case t.call.Context().Err() != nil: // See end.
		case err != nil:
			t.abort()
		default:
			closeWrite(t.server)
			t.extendHalfCloseTimeout(true)
		}
	}()
	stop := t.underServer.Feed(t.underClient)
	_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
		defer t.progress(stop)
		return t.toClient.Write(data)
	}), fromServer)
	stop()
	if t.call.Context().Err() != nil {
		t.closeServer()
	}
	if _, open := t.toClient.finish(); open {
		_, _ = t.client.Write(lastFrames(t.call, reply)) // If it fails the client is gone.
	}
	closeWrite(t.client)
	t.extendHalfCloseTimeout(true)
	<-sent
	t.halfCloseTimer.Stop()
}

// progress follows a write. Once the other direction has ended, each write must be a real one, or a
// slow reader would seem silent.
func (t *tunnel) progress(stopFeeding func()) {
	if t.extendHalfCloseTimeout(false) {
		stopFeeding()
	}
}

// extendHalfCloseTimeout gives the remaining direction more time, and reports whether the tunnel is half-closed.
// start is set by the direction that has just ended.
func (t *tunnel) extendHalfCloseTimeout(start bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.halfCloseTimer != nil {
		t.halfCloseTimer.Reset(halfCloseTimeout)
	} else if start {
		t.halfCloseTimer = time.AfterFunc(halfCloseTimeout, t.abort)
	}
	return t.halfCloseTimer != nil
}

// end follows the end of the call. The server hears nothing more from the client, and the client only the rest of the
// present message and why. Its bytes are still read, since closing on unread ones would reset the connection.
func (t *tunnel) end() {
	if t.call.WhyEnded() == nil {
		t.abort()
		return
	}
	time.AfterFunc(call.CloseGracePeriod, t.abort)
	if done, _ := t.toClient.finish(); done {
		t.closeServer()
	}
}

// lastFrames tells a client why the gateway has ended its stream, if it has and the protocol has a way.
func lastFrames(in *call.Call, reply http.Header) []byte {
	// client-go opens the stream for errors first.
	const firstStream = 1
	why := in.WhyEnded()
	isShell := in.Effects.Has(effect.OpensShell) && (in.Info.Subresource == "exec" || in.Info.Subresource == "attach")
	switch {
	case why == nil:
		return nil
	case in.Upgrade() == call.WebSocket && isShell:
		return exitstatus.WebSocket(reply.Get("Sec-WebSocket-Protocol"), why.Message)
	case in.Upgrade() == call.WebSocket:
		return exitstatus.CloseWebSocket(why.Message)
	case isShell:
		return exitstatus.SPDY(reply.Get("X-Stream-Protocol-Version"), firstStream, why.Message)
	}
	return nil
}

func (t *tunnel) writeToServer(data []byte) (int, error) {
	if err := t.call.Context().Err(); err != nil {
		return 0, err
	}
	return t.server.Write(data)
}

func (t *tunnel) writeToClient(data []byte) (int, error) {
	n, err := t.client.Write(data)
	if err != nil {
		t.abort()
	}
	return n, err
}

// abort wakes whatever is blocked on either side.
func (t *tunnel) abort() {
	_ = t.client.SetDeadline(time.Now())
	t.closeServer()
}

func (t *tunnel) closeServer() {
	t.underServer.Abort()
	_ = t.server.Close()
}

func writeSwitch(w *bufio.Writer, header http.Header) error {
	// A bufio.Writer keeps its first error for Flush.
	_, _ = w.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(w)
	_, _ = w.WriteString("\r\n")
	return w.Flush()
}

func closeWrite(w io.Writer) {
	if half, ok := w.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // If it fails the peer is gone, which its reader will find.
	}
}

// discardAfterError discards what it is given once a write has failed.
type discardAfterError struct {
	to     io.Writer
	wrote  func()
	broken bool
}

func (w *discardAfterError) Write(data []byte) (int, error) {
	if !w.broken {
		_, err := w.to.Write(data)
		w.broken = err != nil
		if !w.broken {
			w.wrote()
		}
	}
	return len(data), nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
