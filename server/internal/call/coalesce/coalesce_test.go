package coalesce

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// wire records each write.
type wire struct {
	net.Conn
	mu     sync.Mutex
	writes [][]byte
	err    error
}

func (w *wire) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes = append(w.writes, slices.Clone(data))
	return len(data), w.err
}

func (w *wire) taken() [][]byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes
}

func (*wire) Close() error { return nil }

func TestWhatIsExpectedLeavesInOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{}
		c := new(Pool).Wrap(w).Begin()
		c.Write([]byte("at once"))
		c.Expect(10)
		c.Write([]byte("headers "))
		c.Write([]byte("body"))
		c.Write([]byte("next"))
		if got := string(bytes.Join(w.taken(), []byte("|"))); got != "at once|headers body|next" {
			t.Error(got)
		}
	})
}

func TestEveryByteArrivesInOrderAndInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(20) {
			random, w := rand.New(rand.NewPCG(seed, 0)), &wire{}
			c := new(Pool).Wrap(w).Begin()
			arrived := func() (n int) {
				for _, write := range w.taken() {
					n += len(write)
				}
				return n
			}
			var sent []byte
			for step := range 600 {
				data := bytes.Repeat([]byte{byte(step)}, []int{1, 100, 100, fullRecord}[random.IntN(4)])
				if random.IntN(50) == 0 {
					c.Expect(1 << 30) // They never come.
				}
				if n, err := c.Write(data); n != len(data) || err != nil {
					t.Fatal(n, err)
				}
				sent = append(sent, data...)
				if len(sent)-arrived() > maxBytes {
					t.Fatalf("seed %d: %d bytes are waiting", seed, len(sent)-arrived())
				}
				clear(data)
				if random.IntN(30) == 0 {
					time.Sleep(maxDelay)
					synctest.Wait()
					if arrived() != len(sent) {
						t.Fatalf("seed %d: bytes have waited for longer than %s", seed, maxDelay)
					}
				}
			}
			c.Close()
			if !bytes.Equal(bytes.Join(w.taken(), nil), sent) {
				t.Fatalf("seed %d: other bytes arrived than were sent", seed)
			}
		}
	})
}

func TestADelayedFailureIsTheNextWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{err: errors.New("broken")}
		c := new(Pool).Wrap(w).Begin()
		if _, err := c.Write(make([]byte, fullRecord)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * maxDelay)
		if _, err := c.Write([]byte("x")); !errors.Is(err, w.err) || len(w.taken()) != 1 {
			t.Errorf("got %v after %d writes", err, len(w.taken()))
		}
	})
}

func TestNothingWaitsBeforeBegin(t *testing.T) {
	w := &wire{}
	c := new(Pool).Wrap(w)
	c.Expect(1 << 30)
	for i := range 2 * tryEvery {
		c.Write(make([]byte, 1+i%2*fullRecord))
		if len(w.taken()) != i+1 {
			t.Fatalf("write %d was held back", i)
		}
	}
}
