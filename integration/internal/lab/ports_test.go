package lab

import "testing"

func TestTwoLabsNeverChooseTheSamePort(t *testing.T) {
	var first, second portPool
	defer first.release()
	defer second.release()
	chosen := map[string]bool{}
	choose := func(pool *portPool) {
		t.Helper()
		addr, err := pool.freeAddr()
		if err != nil || chosen[addr] {
			t.Fatalf("got %q (%v), want an address that nobody has got", addr, err)
		}
		chosen[addr] = true
	}
	choose(&first)
	choose(&second)
	// The worst case: both go on from the same port.
	second.last = first.last
	for range 2 * blockSize {
		choose(&first)
		choose(&second)
	}
}
