package http1

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"
)

// maxHeaderBytes bounds a reply's status line and headers.
const maxHeaderBytes = 1 << 20

// connection belongs to one request at a time, or else to its pool.
type connection struct {
	pool   *Pool
	conn   *tls.Conn
	writer *bufio.Writer
	// reader reads through limited.
	reader  *bufio.Reader
	limited io.LimitedReader

	opened, lastHeard time.Time
	// The pool's mutex guards these. expiring is set while expiry runs.
	expiry   *time.Timer
	expiring bool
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
	res, err := c.exchange(r)
	if err != nil {
		b.finish(false)
		return nil, cmp.Or(r.Context().Err(), err)
	}
	b.content, b.serverCloses = res.Body, res.Close
	if res.Body == http.NoBody {
		b.finish(true)
	} else {
		res.Body = b
	}
	return res, nil
}

// exchange sends a request and reads the head of its reply.
func (c *connection) exchange(r *http.Request) (*http.Response, error) {
	if err := c.conn.SetReadDeadline(c.lastHeard.Add(c.pool.maxSilence)); err != nil {
		return nil, err
	}
	if err := r.Write(c.writer); err != nil {
		return nil, err
	}
	if err := c.writer.Flush(); err != nil {
		return nil, err
	}
	c.limited.N = maxHeaderBytes
	res, err := http.ReadResponse(c.reader, r)
	if err != nil {
		return nil, err
	}
	// Another reply follows a 1xx, and a load balancer may have sent a 408 before the request, as it closed the connection.
	if res.StatusCode < http.StatusOK || res.StatusCode == http.StatusRequestTimeout {
		return nil, fmt.Errorf("the server answered %d on a plain connection", res.StatusCode)
	}
	c.limited.N = math.MaxInt64
	return res, c.conn.SetReadDeadline(time.Time{})
}

// body is a reply's. It may be closed while it is being read.
type body struct {
	connection *connection
	content    io.Reader
	request    context.Context
	// keepOpen reports false if the request's end has closed the connection.
	keepOpen     func() bool
	serverCloses bool
	finished     atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	// After its EOF, content no longer reads from the connection.
	n, err := b.content.Read(p)
	if err == io.EOF {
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
	if b.keepOpen() && whole && !b.serverCloses && c.reader.Buffered() == 0 {
		c.pool.release(c)
	} else {
		c.pool.discard(c)
	}
}
