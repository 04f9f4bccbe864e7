package tunnel

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// attach returns a connector's end once the table uses its tunnel.
func attach(t *testing.T, table *Table, dial func() (net.Conn, error)) *End {
	attached := make(chan struct{})
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		table.Attach(t.Context(), must(new(websocket.Upgrader).Upgrade(w, r, nil)), "edge", "uid", "key", "", func() { close(attached) })
	}))
	t.Cleanup(gateway.Close)
	ws, res, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(gateway.URL, "http"), nil)
	must(res, err).Body.Close()
	var welcome Welcome
	end := must(Serve(must(ws, ws.ReadJSON(&welcome)), welcome, dial))
	t.Cleanup(end.Close)
	end.Send(Notice{Credentials: &Credentials{}})
	<-attached
	return end
}

func serving(serve func(net.Conn)) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			serve(server)
		}()
		return client, nil
	}
}

func TestAStreamThatIsNotReadHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	table := NewTable(time.Minute)
	link, sent := table.Admit("uid", "key"), must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 2*Window)))
	attach(t, table, serving(func(c net.Conn) { c.Write(sent) }))
	stalled, other := must(link.Dial(t.Context())), must(link.Dial(t.Context()))
	for _, conn := range []net.Conn{other, stalled} {
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("got %d bytes of %d, and %v", len(got), len(sent), err)
		}
	}
}

func TestAConnectorThatCannotReachItsServerIsPassedOver(t *testing.T) {
	table := NewTable(time.Minute)
	link := table.Admit("uid", "key")
	good := attach(t, table, serving(func(c net.Conn) { io.Copy(c, c) }))
	attach(t, table, func() (net.Conn, error) { return nil, errors.New("no\nroute") })
	conn := must(link.Dial(t.Context()))
	good.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, errLost) {
		t.Errorf("a lost tunnel reads as %v", err)
	}
	if _, err := link.Dial(t.Context()); err == nil || !strings.Contains(err.Error(), `"no route"`) {
		t.Errorf("the dial ends with %v", err)
	}
}

func TestAClustersTunnelsAreBoundedAndEndWithTheirKey(t *testing.T) {
	table := NewTable(time.Minute)
	link := table.Admit("uid", "key")
	var ends []*End
	for range maxTunnels + 1 {
		ends = append(ends, attach(t, table, nil))
	}
	<-ends[0].Done()
	if got := link.State().Connectors; got != maxTunnels {
		t.Errorf("it has %d", got)
	}
	if got := table.Admit("uid", "another key").State().Connectors; got != 0 {
		t.Errorf("with another key it has %d", got)
	}
	for _, end := range ends {
		<-end.Done()
	}
}

func TestAHelloProvesItsKeyOnlyForItsOwnChallenge(t *testing.T) {
	hello, asked := &Hello{}, Challenge{Nonce: "one"}
	asked.Sign(hello, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if asked.ProvedKey(hello) == "" || (Challenge{Nonce: "two"}).ProvedKey(hello) != "" || asked.ProvedKey(&Hello{Key: []byte{1}}) != "" {
		t.Error("a proof counts where it should not, or not where it should")
	}
}
