package cluster

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

const (
	// The pauses between these attempts add up to 3 s, enough for a load balancer to
	// notice that a server has gone.
	maxAttempts = 8
	firstPause  = 25 * time.Millisecond
	retryWindow = time.Minute
	// A server that sheds connections is well, and a busy client can meet that many times in a
	// row. So this many of its refusals count as no attempt.
	spareAttempts = 32
)

// send hides what servers and load balancers ordinarily do to connections. It repeats
// a read after any failure, and a write only if the cluster cannot have acted on it.
func (s *sender) send(via pools, v *access.Verdict, out *http.Request) (*http.Response, error) {
	// A websocket's GET starts a command.
	read := (out.Method == http.MethodGet || out.Method == http.MethodHead) && v.Request.Action.Upgrade == ""
	if err := s.refuseIfDead(); err != nil {
		return nil, err
	}
	defer s.watchForSilence(out.Context(), read)()
	body, err := newReplay(v, out, read)
	if err != nil {
		return nil, err
	}
	hideIdempotencyKeys(out.Header)
	began := time.Now()
	for attempt, spare, pause := 1, spareAttempts, firstPause; ; {
		// A read is repeated either way, so how far its first attempt got is not worth finding out.
		res, sent, err := try(via.pick(v, out, attempt), out, body, read && body.none && attempt == 1)
		if err == nil {
			s.outage.end()
			return res, nil
		}
		if errors.As(err, new(*apierrors.StatusError)) {
			return nil, err // The gateway's own refusal.
		}
		shed, unverified := isUnprocessed(err), errors.As(err, new(*tls.CertificateVerificationError))
		if !sent || shed || unverified {
			err = relay.NotSentError{Cause: err}
		} else if !read {
			return nil, err
		}
		if errors.As(err, new(relay.NotSentError)) && !unverified && s.outage.isDead() {
			return nil, s.dead()
		}
		if attempt == maxAttempts || time.Since(began) > retryWindow || !body.repeatable() || unverified && !s.endpoints.Several() {
			return nil, err
		}
		wait := firstPause
		if shed && spare > 0 {
			spare--
		} else {
			wait, attempt, pause = pause, attempt+1, 2*pause
		}
		if !sleep.For(out.Context(), wait) {
			return nil, err
		}
	}
}

// pick chooses the connections for an attempt. Only the first attempt at a GET may take a plain one: HTTP/1.1 cannot tell
// whether a write that failed was taken, and nothing finds out that an idle plain connection has died.
func (p pools) pick(v *access.Verdict, out *http.Request, attempt int) http.RoundTripper {
	switch {
	case needsOwnConnection(v, out):
		return p.upgrades
	case v.Effects.Has(effect.Streams):
		return p.streams
	case attempt == 1 && out.Method == http.MethodGet && v.RunAs.Caller.Credential.Kind != identity.Anonymous:
		return p.gets
	}
	return p.short
}

// try makes one attempt. sent is false only if the request is known not to have left.
func try(via http.RoundTripper, out *http.Request, body *replay, unwatched bool) (res *http.Response, sent bool, err error) {
	if unwatched {
		res, err = via.RoundTrip(out)
		return res, true, err
	}
	var written atomic.Bool
	out = out.WithContext(httptrace.WithClientTrace(out.Context(), &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { written.Store(true) },
	}))
	out.Body = body.open()
	res, err = via.RoundTrip(out)
	return res, written.Load(), err
}

// isUnprocessed reports HTTP/2's two promises that a stream was not processed. net/http
// exports neither error. Its own retry, through GetBody, is not used because that also
// repeats a request after PROTOCOL_ERROR, which promises nothing.
func isUnprocessed(err error) bool {
	// From the start of the text, since other errors quote what the peer sent.
	cause, ok := strings.CutPrefix(err.Error(), "http2: Transport: cannot retry err [")
	if stream, isReset := strings.CutPrefix(cause, "stream error: stream ID "); isReset {
		return ok && strings.HasPrefix(strings.TrimLeft(stream, "0123456789"), "; REFUSED_STREAM")
	}
	return ok && strings.HasPrefix(cause, "http2: Transport received Server's graceful shutdown GOAWAY]")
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
