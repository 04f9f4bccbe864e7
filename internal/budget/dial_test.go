package budget

import (
	"net"
	"testing"
)

func TestOptionalConnectionsLeaveHalfTheDescriptors(t *testing.T) {
	b := New(Limits{MemoryBytes: 1 << 30, Descriptors: 64, Unauthenticated: 8})
	ctx := NewContext(t.Context(), &Claim{budget: b, owner: Owner{User: "alice"}})
	dial := func() (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, nil
	}
	var open []net.Conn
	for range 64 {
		if conn, err := Dial(Optional(ctx), dial); err == nil {
			open = append(open, conn)
		}
	}
	if len(open) != 32 {
		t.Errorf("%d optional connections were made, want 32", len(open))
	}
	needed, err := Dial(ctx, dial)
	if err != nil {
		t.Fatal(err)
	}
	for _, conn := range append(open, needed) {
		conn.Close()
	}
	if _, users, _ := b.Descriptors.Usage(); users.Used != 0 {
		t.Errorf("%d descriptors are still counted", users.Used)
	}
}
