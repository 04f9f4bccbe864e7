package relay

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newRelay(t *testing.T, upstream http.HandlerFunc) *Relay {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	address, _ := url.Parse(server.URL)
	pool := NewPool(nil, time.Second, true)
	return New(Options{
		Server: address, PingInterval: time.Second, Log: slog.New(slog.DiscardHandler),
		HandOff: func(_ *access.Verdict, out *http.Request) (*http.Response, error) { return pool.RoundTrip(out) },
		Inspect: func(*call.Call, *http.Response) error { return nil },
	})
}

func allowing(path string) access.Verdict {
	return access.Verdict{
		Allowed: true, View: access.Whole, RunAs: access.RunAs{User: &user.DefaultInfo{Name: "ann"}},
		Request: &access.Request{
			Purpose: access.Send, Action: access.Action{Method: "GET", URLPath: path},
			Context: access.Context{Client: netip.IPv6Loopback()},
		},
	}
}

func TestAVerdictAndARequestAreEnoughToSendJustThatRequest(t *testing.T) {
	r := newRelay(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL, " from ", r.Header["X-Forwarded-For"])
	})
	for name, spoil := range map[string]func(*access.Verdict, *http.Request){
		"":                      func(*access.Verdict, *http.Request) {},
		"the zero verdict":      func(v *access.Verdict, _ *http.Request) { *v = access.Verdict{} },
		"a refusal":             func(v *access.Verdict, _ *http.Request) { v.Allowed = false },
		"a narrowed view":       func(v *access.Verdict, _ *http.Request) { v.View = access.Projects },
		"an unfinished recheck": func(v *access.Verdict, _ *http.Request) { v.Request.Purpose = access.RecheckLocally },
		"no user":               func(v *access.Verdict, _ *http.Request) { v.RunAs.User.Name = "" },
		"another path":          func(_ *access.Verdict, out *http.Request) { out.URL.Path = "/b" },
		"another method":        func(_ *access.Verdict, out *http.Request) { out.Method = "DELETE" },
		"a credential":          func(_ *access.Verdict, out *http.Request) { out.Header.Set("Authorization", "Bearer x") },
		"another identity":      func(_ *access.Verdict, out *http.Request) { out.Header.Set("Impersonate-User", "x") },
	} {
		v := allowing("/a")
		out, _ := http.NewRequestWithContext(t.Context(), "GET", "/a?b", nil)
		spoil(&v, out)
		res, err := r.Send(&v, out)
		if (name != "") != errors.Is(err, ErrUnchecked) || name == "" && err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if err == nil {
			if body, _ := io.ReadAll(res.Body); string(body) != "/a?b from [::1]" {
				t.Errorf("the upstream got %s", body)
			}
		}
	}
}

func TestAStreamLeavesNoGoroutineWhoeverEndsIt(t *testing.T) {
	for _, upgrade := range []string{"", call.WebSocket, call.SPDY} {
		for _, ender := range []string{"client", "gateway", "upstream"} {
			t.Run(fmt.Sprintf("upgrade %q, ended by the %s", upgrade, ender), func(t *testing.T) {
				before := goleak.IgnoreCurrent()
				t.Cleanup(func() { goleak.VerifyNone(t, before) })
				endStream(t, upgrade, ender)
			})
		}
	}
}

// endStream opens a watch or an upgrade through a relay, ends it, and waits for the relay to return.
func endStream(t *testing.T, upgrade, ender string) {
	upstreams, calls, served := make(chan net.Conn, 1), make(chan *call.Call, 1), make(chan struct{})
	r := newRelay(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if upgrade == "" {
			io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		} else {
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", upgrade)
		}
		upstreams <- conn
		io.Copy(io.Discard, conn)
	})
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		defer close(served)
		c := call.New(w, in)
		defer c.Finish()
		c.Verdict, c.Info, c.Effects, c.Access.Action.Upgrade = allowing("/"), &request.RequestInfo{Verb: "watch"}, effect.Streams, upgrade
		calls <- c
		r.Serve(c)
	}))
	t.Cleanup(gateway.Close)
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", gateway.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	fmt.Fprintf(client, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", upgrade)
	res, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil || (res.StatusCode == http.StatusSwitchingProtocols) != (upgrade != "") {
		t.Fatal(res, err)
	}
	switch ender {
	case "gateway":
		(<-calls).Close(errors.New("revoked"))
	case "upstream":
		(<-upstreams).Close()
		// A client closes its side once it has read the end.
		io.Copy(io.Discard, res.Body)
		fallthrough
	default:
		client.Close()
	}
	select {
	case <-served:
	case <-time.After(20 * time.Second):
		t.Fatal("the stream is still being served")
	}
}
