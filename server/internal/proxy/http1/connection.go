package http1

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const (
	// maxHeaderBytes bounds a reply's status line and headers.
	maxHeaderBytes = 1 << 20
	// An API server echoes idHeader in every reply. HTTP/1.1 itself ties a reply to its request only by their order.
	idHeader = "Audit-Id"
)

// connection belongs to one request at a time, or else to its pool.
type connection struct {
	pool   *Pool
	conn   *tls.Conn
	writer *bufio.Writer
	// reader reads through limited.
	reader  *bufio.Reader
	limited io.LimitedReader

	opened, lastHeard time.Time
	// echoes is set if the last reply had its request's ID.
	echoes bool
	// expiry is nil unless it is running. The pool's mutex guards it.
	expiry *time.Timer
}

func newConnection(pool *Pool, conn *tls.Conn) *connection {
	c := &connection{pool: pool, conn: conn, writer: bufio.NewWriter(conn), limited: io.LimitedReader{R: conn}, opened: time.Now()}
	c.reader = bufio.NewReader(&c.limited)
	return c
}

// abort wakes whoever waits on the connection. It skips TLS's goodbye, which could wait for a silent server.
func (c *connection) abort() { _ = c.conn.NetConn().Close() }

// roundTrip hands the connection on to the reply's body, or else back to the pool.
func (c *connection) roundTrip(r *http.Request) (*http.Response, error) {
	b := &body{connection: c, request: r.Context(), keepOpen: context.AfterFunc(r.Context(), c.abort)}
	var res *http.Response
	id, err := c.send(r)
	if err == nil {
		res, err = c.awaitReply(r)
	}
	if res != nil {
		b.finish(false)
		return res, nil
	}
	if err == nil {
		res, err = c.readHead(r, id)
	}
	if err != nil {
		b.finish(false)
		return nil, cmp.Or(r.Context().Err(), err)
	}
	b.content, b.reusable = res.Body, c.echoes && !res.Close
	if res.Body == http.NoBody {
		b.finish(true)
	} else {
		res.Body = b
	}
	return res, nil
}

// send returns the request's ID. One that has none gets it only while it is written.
func (c *connection) send(r *http.Request) (id string, err error) {
	id = r.Header.Get(idHeader)
	if id == "" {
		id = uuid.NewString()
		r.Header[idHeader] = []string{id}
		defer delete(r.Header, idHeader)
	}
	if err := r.Write(c.writer); err != nil {
		return "", err
	}
	return id, c.writer.Flush()
}

// awaitReply waits for the reply's first byte. It returns a response only if the transport below has got one sooner.
func (c *connection) awaitReply(r *http.Request) (*http.Response, error) {
	// If these fail, so does the read.
	_ = c.conn.SetReadDeadline(c.lastHeard.Add(c.pool.maxSilence))
	c.limited.N = maxHeaderBytes
	_, err := c.reader.Peek(1)
	_ = c.conn.SetReadDeadline(time.Time{})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return c.raceBelow(r)
	}
	return nil, err
}

// raceBelow is for a silence that may be a dead connection's or a slow server's. Waiting would fail the request in the
// first case, and starting over could in the second. So it does both, and the first reply wins. Only the transport below
// can find a dead connection, so its failure alone ends the attempt.
func (c *connection) raceBelow(r *http.Request) (*http.Response, error) {
	c.pool.pause()
	ctx, cancel := context.WithCancel(r.Context())
	var decided atomic.Bool
	var res *http.Response
	var belowErr error
	belowEnded := make(chan struct{})
	go func(second *http.Request) {
		defer close(belowEnded)
		res, belowErr = c.pool.below.RoundTrip(second) //nolint:bodyclose // The caller closes a reply that wins.
		lost := decided.Swap(true)
		if !lost {
			c.abort()
		} else if belowErr == nil {
			_ = res.Body.Close()
		}
	}(r.Clone(ctx))
	if _, err := c.reader.Peek(1); err == nil && decided.CompareAndSwap(false, true) {
		cancel()
		return nil, nil
	}
	context.AfterFunc(r.Context(), cancel) // Not sooner, since the reply's body needs it.
	<-belowEnded
	return res, belowErr
}

// readHead fails unless the reply is sure to be this request's, and to show where it ends.
func (c *connection) readHead(r *http.Request, id string) (*http.Response, error) {
	res, err := http.ReadResponse(c.reader, r)
	if err != nil {
		return nil, err
	}
	c.limited.N = math.MaxInt64
	// Only a connection that has echoed an ID is used again, so a first reply can be nobody else's.
	reused := c.echoes
	c.echoes = res.Header.Get(idHeader) == id
	unframed := res.ContentLength < 0 && len(res.TransferEncoding) == 0
	if unframed || !reused && !c.echoes {
		c.pool.pause()
	}
	switch {
	case reused && !c.echoes:
		return nil, fmt.Errorf("a reply with code %d on a plain connection lacks its request's %s", res.StatusCode, idHeader)
	case unframed:
		return nil, errors.New("a reply on a plain connection has neither a length nor chunks")
	case res.StatusCode < http.StatusOK, res.StatusCode == http.StatusRequestTimeout:
		// Another reply follows a 1xx, and a load balancer may have sent a 408 before the request, as it closed the connection.
		return nil, fmt.Errorf("the server answered %d on a plain connection", res.StatusCode)
	}
	return res, nil
}

// body is a reply's. It may be closed while it is being read.
type body struct {
	connection *connection
	content    io.Reader
	request    context.Context
	// keepOpen reports false if the request's end has closed the connection.
	keepOpen func() bool
	reusable bool
	finished atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	// After its EOF, content no longer reads from the connection.
	n, err := b.content.Read(p)
	if errors.Is(err, io.EOF) {
		b.finish(true)
	} else if err != nil {
		b.finish(false)
		err = cmp.Or(b.request.Err(), err)
	}
	return n, err
}

// Close does not close content, which would wait for the rest of the reply.
func (b *body) Close() error {
	b.finish(false)
	return nil
}

func (b *body) finish(whole bool) {
	if b.finished.Swap(true) {
		return
	}
	c := b.connection
	if b.keepOpen() && whole && b.reusable && c.reader.Buffered() == 0 {
		c.pool.release(c)
	} else {
		c.pool.discard(c)
	}
}
