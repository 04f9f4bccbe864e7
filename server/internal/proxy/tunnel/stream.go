package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// maxAnswerBytes bounds the line with which a new stream is answered.
	maxAnswerBytes = 512
	// shrinkAfter is how much a stream may have carried before its buffer is let go. yamux never does that by itself.
	shrinkAfter = 32 << 10
)

// stream is a yamux stream whose Close ends both directions, as a connection's does.
type stream struct {
	*yamux.Stream
	closed atomic.Bool
	// carried is the reader's alone.
	carried int
}

func (s *stream) Read(data []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Stream.Read(data)
	s.carried += n
	if s.carried > shrinkAfter && n < len(data) {
		s.carried = 0
		s.Shrink()
	}
	return n, s.explain(err)
}

func (s *stream) Write(data []byte) (int, error) {
	n, err := s.Stream.Write(data)
	return n, s.explain(err)
}

// explain keeps the loss of a tunnel from passing for the end of what the API server has sent.
func (s *stream) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case s.closed.Load():
		return net.ErrClosed
	case s.Session().IsClosed():
		return errLost
	}
	return err
}

var errLost = errors.New("the tunnel to the cluster's connector was lost")

// Close does not wait for a session that is stuck.
func (s *stream) Close() error {
	if !s.closed.Swap(true) {
		_ = s.SetDeadline(time.Now())
		go func() { _ = s.Stream.Close() }()
	}
	return nil
}

// dialError is a failure that the other side has reported. The tunnel itself works.
type dialError string

func (e dialError) Error() string {
	return fmt.Sprintf("the connector cannot reach its API server: %q", string(e))
}

// open returns a stream once the other side has connected it. request goes first, if there is one.
func (s *session) open(ctx context.Context, request string) (net.Conn, error) {
	// Either step may wait for as long as the session is stuck.
	connected, failed := make(chan net.Conn), make(chan error, 1)
	go func() {
		inner, err := s.OpenStream()
		if err != nil {
			failed <- err
			return
		}
		conn := &stream{Stream: inner}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		err = awaitAnswer(conn, request)
		if stop() && err == nil {
			select {
			case connected <- conn:
				return
			case <-ctx.Done():
			}
		}
		_ = conn.Close()
		failed <- errors.Join(err, ctx.Err())
	}()
	select {
	case conn := <-connected:
		return conn, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func awaitAnswer(conn *stream, request string) error {
	if _, err := io.WriteString(conn, request); err != nil {
		return err
	}
	answer, err := readLine(conn)
	if err == nil && answer != "" {
		return dialError(answer)
	}
	return err
}

// readLine reads no byte past the line.
func readLine(from io.Reader) (string, error) {
	line := make([]byte, maxAnswerBytes+1)
	for i := range line {
		if _, err := io.ReadFull(from, line[i:i+1]); err != nil {
			return "", err
		}
		if line[i] == '\n' {
			return string(line[:i]), nil
		}
	}
	return "", errors.New("the answer to a new stream is too long")
}

// serveStream answers a stream that has been accepted, and joins it to what dial returns until the opener closes it.
func serveStream(accepted *stream, dial func() (net.Conn, error)) {
	defer func() { _ = accepted.Close() }()
	server, err := dial()
	if reported, ok := errors.AsType[dialError](err); ok {
		err = errors.New(string(reported))
	}
	if err != nil {
		why := strings.ReplaceAll(err.Error(), "\n", " ")
		_, _ = io.WriteString(accepted, why[:min(len(why), maxAnswerBytes)]+"\n")
		return
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(accepted, io.MultiReader(strings.NewReader("\n"), server))
		_ = accepted.Stream.Close() // Only this direction, so that the opener still gets all of it.
	}()
	// A server that has stopped reading may still have bytes on their way. TLS has its own way to half-close,
	// so the end of this direction is the end of both.
	_, _ = io.Copy(server, accepted)
	_, _ = io.Copy(io.Discard, accepted)
	_, _ = server.Close(), accepted.Close()
	<-sent
}
