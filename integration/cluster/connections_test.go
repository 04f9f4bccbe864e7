package cluster

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func nextFrame[T http2.Frame](t testing.TB, framer *http2.Framer) T {
	t.Helper()
	for {
		if frame, ok := Must(framer.ReadFrame())(t).(T); ok {
			return frame
		}
	}
}

func TestConnectionsHaveLimits(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "limits: {headerTimeout: 2s, http2Streams: 2}")
	request := func(framer *http2.Framer, id uint32, path, token string) {
		Check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true, EndStream: true,
			BlockFragment: HeaderBlock(":method: GET", ":scheme: https", ":authority: h", ":path: "+path, "authorization: Bearer "+token)}))
	}
	arrived := make(chan context.Context, 10)
	m.Answer(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stall" {
			arrived <- r.Context()
			<-r.Context().Done()
		}
	})

	t.Run("streams", func(t *testing.T) {
		limit, _ := nextFrame[*http2.SettingsFrame](t, SharedGateway(t).Anonymous(t).Frames()).Value(http2.SettingMaxConcurrentStreams)
		Equal(t, limit, 250)
		framer := g.Anonymous(t).Frames()
		request(framer, 1, "/stall", alice.Token)
		first := Receive(t, "the first stream", arrived)
		request(framer, 3, "/stall", alice.Token)
		request(framer, 5, "/stall", alice.Token)
		Equal(t, nextFrame[*http2.RSTStreamFrame](t, framer).StreamID, 5)
		Check(t, framer.WriteRSTStream(1, http2.ErrCodeCancel))
		Receive(t, "the cancellation to reach the upstream", first.Done())
	})
	t.Run("a stranger's connection is closed", func(t *testing.T) {
		framer := g.Anonymous(t).Frames()
		request(framer, 1, "/api", "gatehouse_")
		nextFrame[*http2.GoAwayFrame](t, framer)
	})
	t.Run("header size", func(t *testing.T) {
		c := g.As(t, alice)
		c.Raw("GET /api", "X-Large: "+strings.Repeat("x", 512<<10)).Is(t, 200)
		Equal(t, c.Raw("GET /api", "X-Large: "+strings.Repeat("x", 1<<20+8<<10)).Code, 431)
	})
	t.Run("header time", func(t *testing.T) {
		w := g.Anonymous(t).Dial()
		io.WriteString(w, "GET /api HTTP/1.1\r\nHost: h\r\n")
		if _, err := io.ReadAll(w); os.IsTimeout(err) {
			t.Fatal("the connection was left open")
		}
	})
	t.Run("a body that never comes", func(t *testing.T) {
		for line, code := range map[string]int{"POST /api/v1/pods": 403, "POST /a/../b": 400, "GET /gatehouse/readyz": 200} {
			w := g.Anonymous(t).Dial()
			w.Ask(line, "Content-Length: 10").Is(t, code)
			if _, err := io.ReadAll(w.Reader); os.IsTimeout(err) {
				t.Fatalf("%s: the connection was left open", line)
			}
		}
	})
	t.Run("a stranger cannot write to the log", func(t *testing.T) {
		g.Anonymous(t).Get("/api/v1/pods?limit=x&pad=graffiti").Is(t, 403)
		Lacks(t, g.Log(), "graffiti")
	})
}
