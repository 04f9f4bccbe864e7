package rawsocket

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

// pair's group makes raw calls throughout, or else as it does by itself.
func pair(alwaysRaw bool) (client, server net.Conn, stop func(), err error) {
	inner, err := nettest.NewLocalListener("tcp")
	if err != nil {
		return nil, nil, nil, err
	}
	defer inner.Close()
	listener := Listener(inner).(*wrapping)
	listener.group.timerRuns.Store(alwaysRaw)
	if client, err = new(net.Dialer).DialContext(context.Background(), "tcp", inner.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	server, err = listener.Accept()
	return listener.group.Wrap(client), server, func() {
		client.Close()
		server.Close()
	}, err
}

func mustPair(t *testing.T) (client, server net.Conn) {
	client, server, stop, err := pair(true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return client, server
}

func TestItIsANetConn(t *testing.T) {
	for name, alwaysRaw := range map[string]bool{"raw": true, "mixed": false} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) { return pair(alwaysRaw) })
		})
	}
}

func TestAWriteLargerThanTheKernelsBufferArrivesWholeBeforeAHalfClose(t *testing.T) {
	client, server := mustPair(t)
	sent := make([]byte, 16<<20)
	rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		client.Write(sent)
		client.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestAResetIsNoEndOfFile(t *testing.T) {
	client, server := mustPair(t)
	client.(interface{ SetLinger(int) error }).SetLinger(0)
	client.Close()
	_, readErr := server.Read(make([]byte, 1))
	_, writeErr := server.Write([]byte("x"))
	_, closedErr := client.Read(make([]byte, 1))
	for i, err := range []error{readErr, writeErr, closedErr} {
		if failed, ok := errors.AsType[*net.OpError](err); !ok || failed.Op != []string{"read", "write", "read"}[i] {
			t.Errorf("call %d: got %v", i, err)
		}
	}
	if !errors.Is(closedErr, net.ErrClosed) {
		t.Error("got", closedErr)
	}
}

func TestCallsAreRawOnlyWhileATimerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		for range 10 * ordinaryCalls {
			if g.allowsRaw() || g.timerRuns.Load() {
				t.Fatal("a quiet socket set a timer")
			}
			time.Sleep(busyPeriod / 4)
		}
		g.counted.Store(time.Now().UnixNano())
		for range 3 {
			for range ordinaryCalls {
				if g.allowsRaw() {
					t.Fatal("a call was raw without a timer")
				}
			}
			time.Sleep(maxUnwatched - time.Millisecond)
			if !g.allowsRaw() {
				t.Fatal("a busy socket's call was ordinary")
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
}
