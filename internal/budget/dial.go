package budget

import (
	"context"
	"errors"
	"net"
)

// Dial counts a connection that the gateway opens for a request, for as long as that connection lasts.
// Other requests may come to share it, so it is never evicted.
func Dial(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	owner, _, counted := Spender(ctx)
	if !counted {
		return dial()
	}
	c := &upstreamConn{}
	claimOf(ctx).budget.Descriptors.Open(&c.descriptor, owner, nil)
	err := c.descriptor.Take(ctx, 1)
	if err == nil {
		c.Conn, err = dial()
	}
	if err != nil {
		c.descriptor.Close()
		return nil, err
	}
	return c, nil
}

type upstreamConn struct {
	net.Conn
	descriptor Hold
}

func (c *upstreamConn) Close() error {
	defer c.descriptor.Close()
	return c.Conn.Close()
}

// CloseWrite is for a tunnel to a service without TLS.
func (c *upstreamConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
