package coalesce

import "errors"

// feed is what a connection keeps while what is read from it is written to another.
type feed struct {
	to *Conn
	// buffer holds unread, and is given back after a read that did not fill it.
	buffer *[]byte
	unread []byte
	// busy is set if the last read took all that it had room for, so that there is probably more.
	busy bool
}

// Feed is for a goroutine that copies from c to another connection, with TLS above both, and waits
// for nothing else. It reads many records at once, and what they become is written at once, before c is
// read again. So no byte waits for one that has yet to arrive. That goroutine must call stop when it has
// copied its last. If either connection is nil, Feed does nothing.
//
// Those writes happen outside TLS, whose Close therefore does not end one that is stuck; Abort does.
func (c *Conn) Feed(to *Conn) (stop func()) {
	if c == nil || to == nil {
		return func() {}
	}
	c.feed.to = to
	return func() {
		c.feed.to = nil
		to.release()
	}
}

func (c *Conn) Read(p []byte) (n int, err error) {
	f := &c.feed
	if len(f.unread) == 0 {
		if f.to == nil {
			return c.Conn.Read(p)
		}
		f.to.release()
		if !f.busy {
			c.pool.put(&f.buffer)
			n, err = c.Conn.Read(p)
			f.busy = n == len(p)
			return n, err
		}
		if err = c.readAhead(); err != nil {
			return 0, err
		}
	}
	n = copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (c *Conn) readAhead() error {
	f := &c.feed
	if f.buffer == nil {
		f.buffer = c.pool.get()
	}
	if cap(*f.buffer) < maxBytes {
		*f.buffer = make([]byte, 0, maxBytes+2*fullRecord) // It may serve for writes next.
	}
	n, err := c.Conn.Read((*f.buffer)[:maxBytes])
	if n == 0 {
		return err
	}
	f.unread, f.busy = (*f.buffer)[:n], n == maxBytes
	f.to.held.Store(true)
	return nil
}

// hold is Write on a connection that another feeds.
func (c *Conn) hold(data []byte) (int, error) {
	if c.waiting == nil {
		c.waiting = c.pool.get()
	}
	*c.waiting = append(*c.waiting, data...)
	return len(data), nil
}

// release writes what is held. A failure is the next write's, and leaves reading alone: a server
// may have stopped reading and still have bytes on their way.
func (c *Conn) release() {
	if !c.held.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held.Store(false)
	if c.waiting != nil {
		c.flush()
	}
}

// Abort closes the connection at once, if there is one.
func (c *Conn) Abort() {
	if c != nil {
		_ = c.Conn.Close()
	}
}

// CloseWrite half-closes a connection that has no TLS above it.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
