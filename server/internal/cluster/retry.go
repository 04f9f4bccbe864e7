package cluster

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// maxReplay is an API server's own limit on a body. Larger ones stream.
	maxReplay = 3 << 20
	// The pauses between these attempts add up to 3 s, enough for a load balancer to
	// notice that a server has gone.
	maxAttempts = 8
	firstPause  = 25 * time.Millisecond
	retryWindow = time.Minute
)

// notSentError is a failure after which the cluster is known not to have acted.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

// send hides what servers and load balancers ordinarily do to connections. It repeats
// a read after any failure, and a write only if the cluster cannot have acted on it.
func send(via http.RoundTripper, out *http.Request, in *call.Call) (*http.Response, error) {
	// A websocket's GET starts a command.
	read := (out.Method == http.MethodGet || out.Method == http.MethodHead) && in.Upgrade == ""
	body, err := newReplay(out, in, read)
	if err != nil {
		return nil, err
	}
	hideIdempotencyKeys(out.Header)
	began := time.Now()
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		var written atomic.Bool
		try := out.WithContext(httptrace.WithClientTrace(out.Context(), &httptrace.ClientTrace{
			WroteHeaderField: func(string, []string) { written.Store(true) },
		}))
		try.Body = body.open()
		res, err := via.RoundTrip(try)
		if err == nil {
			return res, nil
		}
		if !written.Load() || turnedAway(err) {
			err = notSentError{err}
		} else if !read {
			return nil, err
		}
		if attempt == maxAttempts || time.Since(began) > retryWindow || !body.repeatable() || errors.As(err, new(*tls.CertificateVerificationError)) {
			return nil, err
		}
		select {
		case <-out.Context().Done():
			return nil, err
		case <-time.After(pause):
		}
	}
}

// turnedAway reports HTTP/2's two promises that a stream was not processed. net/http
// exports neither error. Its own retry, through GetBody, is not used because that also
// repeats a request after PROTOCOL_ERROR, which promises nothing.
func turnedAway(err error) bool {
	text := err.Error()
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM")
}

// hideIdempotencyKeys respells two headers, at whose canonical names net/http repeats
// a write. An API server makes no such promise.
func hideIdempotencyKeys(header http.Header) {
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = values
		}
	}
}

// replay is a request's body: a bounded head that can be sent again, and a rest that
// can be sent once.
type replay struct {
	none    bool
	head    []byte
	rest    io.Reader
	touched atomic.Bool
}

func newReplay(out *http.Request, in *call.Call, read bool) (*replay, error) {
	switch {
	case out.Body == nil:
		// net/http's HTTP/2 repeats any request without a body, so a write gets an empty one.
		return &replay{none: read || in.LongRunning()}, nil
	case out.ContentLength > maxReplay, out.ContentLength < 0 && in.LongRunning():
		return &replay{rest: out.Body}, nil
	}
	head, err := io.ReadAll(io.LimitReader(out.Body, maxReplay+1))
	if err != nil {
		return nil, call.BadRequest("the request's body could not be read to its end")
	}
	r := &replay{head: head}
	if len(head) > maxReplay {
		r.rest = out.Body
	}
	return r, nil
}

func (r *replay) open() io.ReadCloser {
	if r.none {
		return nil
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(r.head), r))
}

func (r *replay) Read(p []byte) (int, error) {
	if r.rest == nil {
		return 0, io.EOF
	}
	r.touched.Store(true)
	return r.rest.Read(p)
}

func (r *replay) repeatable() bool { return !r.touched.Load() }
