package recording

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording/channels"
)

// closeGracePeriod is how long a client has to read why its session was ended. The server is cut off at once.
const closeGracePeriod = 5 * time.Second

// tap is one recorded session.
type tap struct {
	recorder   *Recorder
	call       *call.Call
	name       string
	need       access.Recording
	headerSize int
	// ready is closed once castWriter is set.
	ready      chan struct{}
	castWriter *castWriter
	protocol   channels.Protocol

	accepted, required atomic.Bool
	// failure says why recording has stopped.
	failure atomic.Pointer[string]
	failing sync.Once
	closing sync.Once
	// server is set once there is one to cut off.
	server atomic.Pointer[io.ReadCloser]
}

// Accept learns the protocol from the server's 101.
func (t *tap) Accept(reply http.Header) (err error) {
	t.accepted.Store(true)
	auditnote.Add(t.call.Context(), recordedNote, t.name)
	protocol := channels.SPDY
	if t.call.Upgrade() == call.WebSocket {
		protocol = channels.WebSocket
	}
	if t.protocol, err = protocol(reply, t.need.Input); err != nil {
		t.fail(publicError(err.Error()))
	}
	if why := t.failure.Load(); why == nil {
		warn(reply, t.call, t.need)
	} else if t.required.Load() {
		return unrecordable(t.call, *why)
	}
	return nil
}

// Follow records each frame before its reader returns it.
func (t *tap) Follow(client io.Reader, server io.ReadCloser) (fromClient, fromServer io.Reader) {
	t.server.Store(&server)
	return &side{tap: t, source: channels.NewSource(client), decoder: t.protocol.FromClient},
		&side{tap: t, source: channels.NewSource(server), decoder: t.protocol.FromServer, toClient: true}
}

// fail stops the recording, and a session that needs it. It does not block.
func (t *tap) fail(err error) {
	t.failing.Do(func() {
		why := t.recorder.report(t.call, err)
		t.failure.Store(&why)
		go t.Close()
		if !t.required.Load() {
			return
		}
		refusal := unrecordable(t.call, why)
		auditnote.Add(t.call.Context(), call.ClosedNote, refusal.Error())
		time.AfterFunc(closeGracePeriod, func() { t.call.End(refusal) })
		if server := t.server.Load(); server != nil {
			go func() { _ = (*server).Close() }()
		}
	})
}

// require makes the recording a required one, and reports whether it has all that is needed. A session
// that is being ended for its failure needs nothing.
func (t *tap) require(need access.Recording) bool {
	already := t.required.Swap(true)
	return (t.need.Input || !need.Input) && (already || t.failure.Load() == nil)
}

// Close returns once the recording's end is stored, or cannot be.
func (t *tap) Close() {
	t.closing.Do(func() {
		<-t.ready
		var incomplete string
		switch why := t.failure.Load(); {
		case why != nil && t.required.Load():
			incomplete = "the session was ended, since " + *why
		case why != nil:
			incomplete = "the session went on unrecorded, since " + *why
		case !t.accepted.Load():
			incomplete = "the cluster was not heard to accept the session"
		}
		if err := t.castWriter.close(incomplete); err != nil && incomplete == "" {
			t.recorder.report(t.call, err)
		}
	})
}

// finish runs at the end of the call. It drops the recording of a session that was refused, and so never
// began. After a lost connection or a 502 nobody knows whether the command ran.
func (t *tap) finish() {
	status, ended := t.call.Status(), errors.As(context.Cause(t.call.Context()), new(*apierrors.StatusError))
	refused := status >= http.StatusBadRequest && status != call.StatusClientLeft && status != http.StatusBadGateway && !ended
	t.Close()
	if !t.accepted.Load() && refused && t.recorder.discards.AllowN(time.Now(), max(t.headerSize, minDiscardBytes)) {
		ctx, cancel := context.WithTimeout(context.Background(), closeGracePeriod)
		defer cancel()
		_ = t.recorder.Store.Delete(ctx, t.name) // Otherwise it stays, marked incomplete.
	}
}

// side is one direction of a session.
type side struct {
	*tap
	source   *channels.Source
	decoder  channels.Decoder
	toClient bool

	// cleared may be passed on, and err follows it.
	cleared []byte
	err     error
	// exited is set once the client has had an exit status.
	exited bool
}

func (s *side) Read(p []byte) (int, error) {
	for len(s.cleared) == 0 {
		switch {
		case s.err != nil:
			return 0, s.err
		case s.failure.Load() == nil || s.required.Load():
			s.advance()
		default:
			// It may have become required while this waited.
			if n, err := s.source.Read(p); !s.required.Load() {
				return n, err
			}
		}
	}
	n := copy(p, s.cleared)
	s.cleared = s.cleared[n:]
	return n, nil
}

func (s *side) advance() {
	ctx, between := s.call.Context(), s.decoder != nil && s.decoder.Between()
	if s.failure.Load() == nil {
		channel, data, err := s.decoder.Next(s.source)
		if err != nil {
			err = publicError(err.Error())
		} else if s.failure.Load() == nil {
			err = s.castWriter.add(ctx, channel, data)
		}
		if err != nil && ctx.Err() == nil {
			s.fail(err)
		}
		defer func() { s.exited = s.exited || channel == channels.Status && len(data) > 0 }()
	}
	switch why := s.failure.Load(); {
	case ctx.Err() != nil:
		s.err = ctx.Err()
	case why == nil || !s.required.Load():
		s.cleared, s.err = s.source.Taken()
	case !s.toClient:
		// Closing on unread bytes would reset the connection, and lose the error frames.
		_, _ = io.Copy(io.Discard, s.source)
		s.err = io.EOF
	default:
		// Over SPDY, kubectl would take a mere end for success.
		s.err = io.EOF
		if between && !s.exited {
			s.cleared = s.protocol.ErrorFrames(unrecordable(s.call, *why).Error())
		}
	}
}
