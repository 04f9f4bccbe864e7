//go:build !linux

package rawsocket

import "net"

// Wrap returns the connection as it is.
func (*Group) Wrap(conn net.Conn) net.Conn { return conn }
