package rawsocket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Wrap takes a TCP connection over, and returns any other as it is.
func (g *Group) Wrap(conn net.Conn) net.Conn {
	tcp, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &socket{TCPConn: tcp, raw: raw}
	c.reading.prepare(g, syscall.SYS_READ)
	c.writing.prepare(g, syscall.SYS_WRITE)
	return c
}

type socket struct {
	*net.TCPConn
	raw              syscall.RawConn
	reading, writing direction
}

// direction holds the arguments and the results of one call at a time, which a closure would allocate for each.
type direction struct {
	mu    sync.Mutex
	data  []byte
	moved int
	errno syscall.Errno
	// try reports false if the socket is not ready.
	try func(fd uintptr) bool
}

//nolint:gosec // The kernel uses the data only during the call, and moves no more than its length.
func (d *direction) prepare(g *Group, trap uintptr) {
	d.try = func(fd uintptr) bool {
		var moved uintptr
		for d.errno = syscall.EINTR; d.errno == syscall.EINTR; {
			if g.allowsRaw() {
				moved, _, d.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&d.data[0])), uintptr(len(d.data)))
			} else {
				moved, _, d.errno = syscall.Syscall(trap, fd, uintptr(unsafe.Pointer(&d.data[0])), uintptr(len(d.data)))
			}
		}
		d.moved = int(moved)
		return d.errno != syscall.EAGAIN
	}
}

// move makes one successful call, for which whenReady waits. Its errors are worded as a TCPConn's, since net/http reads them.
func (c *socket) move(op string, d *direction, whenReady func(func(uintptr) bool) error, data []byte) (int, error) {
	d.data = data
	err := whenReady(d.try)
	d.data = nil
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	} else if err == nil && d.errno != 0 {
		err = os.NewSyscallError(op, d.errno)
	}
	if err != nil {
		return 0, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	}
	return d.moved, nil
}

func (c *socket) Read(data []byte) (int, error) {
	if len(data) == 0 {
		return c.TCPConn.Read(data)
	}
	c.reading.mu.Lock()
	defer c.reading.mu.Unlock()
	n, err := c.move("read", &c.reading, c.raw.Read, data)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *socket) Write(data []byte) (written int, err error) {
	c.writing.mu.Lock()
	defer c.writing.mu.Unlock()
	for written < len(data) && err == nil {
		var n int
		n, err = c.move("write", &c.writing, c.raw.Write, data[written:])
		written += n
	}
	return written, err
}
