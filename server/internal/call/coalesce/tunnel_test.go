package coalesce

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

// source gives its bursts in turn, and tells of each read that would wait for the next.
type source struct {
	net.Conn
	bursts  [][]byte
	waiting func()
}

func (s *source) Read(p []byte) (int, error) {
	if len(s.bursts[0]) == 0 {
		s.waiting()
		s.bursts = s.bursts[1:]
		if len(s.bursts) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, s.bursts[0])
	s.bursts[0] = s.bursts[0][n:]
	return n, nil
}

// copyRecords copies as TLS does, a record at a time.
func copyRecords(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, fullRecord))
	return err
}

func TestATunnelNeverWaitsWithBytesInHand(t *testing.T) {
	for seed := range uint64(50) {
		random, w, pool := rand.New(rand.NewPCG(seed, 0)), &wire{}, new(Pool)
		s, sent, ends := &source{}, []byte{}, []int{}
		for i := range 10 {
			burst := bytes.Repeat([]byte{byte(i)},
				[]int{1, fullRecord, maxBytes + fullRecord, 1 + random.IntN(4*maxBytes)}[random.IntN(4)])
			s.bursts, sent = append(s.bursts, burst), append(sent, burst...)
			ends = append(ends, len(sent))
		}
		s.waiting = func() {
			if !bytes.Equal(bytes.Join(w.taken(), nil), sent[:ends[0]]) {
				t.Fatalf("seed %d: not all of the first %d bytes have been passed on", seed, ends[0])
			}
			ends = ends[1:]
		}
		from, to := pool.Wrap(s), pool.Wrap(w)
		from.Feed(to)
		if err := copyRecords(to, from); err != nil || len(ends) > 0 {
			t.Fatal(seed, err, ends)
		}
	}
}

func TestATunnelsRecordsLeaveTogetherAndStopSendsTheLast(t *testing.T) {
	w, pool := &wire{}, new(Pool)
	from, to := pool.Wrap(&source{bursts: [][]byte{make([]byte, 1<<20)}}), pool.Wrap(w)
	stop := from.Feed(to)
	if err := copyRecords(to, io.LimitReader(from, 1<<20)); err != nil {
		t.Fatal(err)
	}
	stop()
	if n, size := len(w.taken()), len(bytes.Join(w.taken(), nil)); n != 1+1<<20/maxBytes || size != 1<<20 {
		t.Errorf("%d bytes in %d writes", size, n)
	}
	to.Write([]byte("bye"))
	if string(w.taken()[len(w.taken())-1]) != "bye" {
		t.Error("a write after stop was held back")
	}
}

func TestAHeldWritesFailureIsTheNextWrites(t *testing.T) {
	w, pool := &wire{}, new(Pool)
	from, to := pool.Wrap(&source{bursts: [][]byte{make([]byte, 1<<20)}}), pool.Wrap(w)
	from.Feed(to)
	copyRecords(to, io.LimitReader(from, 2*fullRecord))
	w.err = errors.New("broken")
	if err := copyRecords(to, from); !errors.Is(err, w.err) || len(w.taken()) != 2 {
		t.Errorf("got %v after %d writes", err, len(w.taken()))
	}
}
