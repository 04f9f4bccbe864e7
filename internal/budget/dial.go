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
	b := claimOf(ctx).budget
	b.Descriptors.Open(&c.descriptor, owner, nil)
	b.Memory.Open(&c.memory, owner, nil)
	err := takeForDial(ctx, &c.descriptor, 1)
	if err == nil {
		err = takeForDial(ctx, &c.memory, b.overhead(connectionBytes))
	}
	if err == nil {
		c.Conn, err = dial()
	}
	if err != nil {
		c.descriptor.Close()
		c.memory.Close()
		return nil, err
	}
	return c, nil
}

type optionalKey struct{}

// Optional returns a context for dialing a connection that only saves work. See Hold.TakeSpare.
func Optional(ctx context.Context) context.Context {
	return context.WithValue(ctx, optionalKey{}, true)
}

func takeForDial(ctx context.Context, h *Hold, amount int64) error {
	if ctx.Value(optionalKey{}) == nil {
		return h.Take(ctx, amount)
	}
	if !h.TakeSpare(amount) {
		return errors.New("there is no room for an optional connection")
	}
	return nil
}

type upstreamConn struct {
	net.Conn
	descriptor, memory Hold
}

func (c *upstreamConn) Close() error {
	defer c.descriptor.Close()
	defer c.memory.Close()
	return c.Conn.Close()
}

// CloseWrite is for a tunnel to a service without TLS.
func (c *upstreamConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
