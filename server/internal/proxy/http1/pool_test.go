package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*Pool
	t      *testing.T
	server *httptest.Server
	dialed atomic.Int64
}

// newRig's server answers /echo with its query.
func newRig(t *testing.T, handler http.HandlerFunc) *rig {
	r := &rig{t: t}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header()[idHeader] = req.Header[idHeader]
		if req.URL.Path == "/echo" {
			io.WriteString(w, req.URL.RawQuery)
		} else {
			handler(w, req)
		}
	}))
	r.server.EnableHTTP2, r.server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	r.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			r.dialed.Add(1)
		}
	}
	r.server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	r.server.StartTLS()
	below := relay.NewPool(r.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone(), time.Minute, false)
	r.Pool = Over(below)
	t.Cleanup(func() {
		r.awaitDial()
		r.CloseIdleConnections()
		r.expectOpen(0)
		below.CloseIdleConnections()
		r.server.Close()
	})
	return r
}

func (r *rig) request(path string) *http.Request {
	req, _ := http.NewRequestWithContext(r.t.Context(), http.MethodGet, r.server.URL+path, nil)
	return req
}

// send returns the reply's protocol and body, or the error.
func (r *rig) send(req *http.Request) string {
	res, err := r.RoundTrip(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		return "broken: " + err.Error()
	}
	return fmt.Sprintf("%s %s", res.Proto, body)
}

func (r *rig) expect(req *http.Request, prefix string) {
	r.t.Helper()
	if got := r.send(req); !strings.HasPrefix(got, prefix) {
		r.t.Errorf("%s with %q: got %.200q, want %q", req.URL, req.Header, got, prefix)
	}
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		r.mu.Lock()
		done := holds()
		r.mu.Unlock()
		if done {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatal("still waiting for", what)
		}
	}
}

func (r *rig) awaitDial() { r.await("the dial", func() bool { return !r.dialing }) }

func (r *rig) expectOpen(count int) {
	r.t.Helper()
	r.await(fmt.Sprint(count, " open connections"), func() bool { return r.open == count })
}

// fill adds idle connections.
func (r *rig) fill(count int) *rig {
	for range count {
		r.mu.Lock()
		r.open++
		r.mu.Unlock()
		r.add(r.t.Context(), *r.request("/").URL)
	}
	r.await("idle connections", func() bool { return len(r.idle) >= count })
	return r
}

// busy has every request that finds no connection count as one too many.
func (r *rig) busy() *rig {
	r.misses = rate.NewLimiter(0, 0)
	return r
}

func TestOnlyABusyServerGetsPlainConnections(t *testing.T) {
	r := newRig(t, nil)
	for range busyRate {
		r.expect(r.request("/echo?a"), "HTTP/2.0 a")
	}
	r.expectOpen(0)
	for sent := 0; r.send(r.request("/echo?a")) != "HTTP/1.1 a"; sent++ {
		if sent == 100_000 {
			t.Fatal("no request took a plain connection")
		}
	}
}

func TestEachCallerGetsTheirOwnReplyWhileOthersLeave(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		io.WriteString(w, strings.Repeat(req.URL.RawQuery, 5000))
	}).fill(8).busy()
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for n := range 30 {
				name := fmt.Sprintf("%d-%d.", caller, n)
				req, want := r.request("/long?"+name), strings.Repeat(name, 5000)
				if n%2 == 0 {
					req, want = r.request("/echo?"+name), name
				}
				ctx, leave := context.WithCancel(t.Context())
				if n%7 == 0 {
					go leave()
				}
				got := r.send(req.WithContext(ctx))
				if got[len("HTTP/1.1 "):] != want && (n%7 != 0 || !strings.HasSuffix(got, context.Canceled.Error())) {
					t.Errorf("%s got %.100q", name, got)
				}
				leave()
			}
		})
	}
	callers.Wait()
}

func TestConnectionsAndHandshakesAreBoundedAndNobodyWaits(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	}).busy()
	r.dials.SetLimit(0)
	var held []io.Closer
	for range 3 * maxConnections {
		res, err := r.RoundTrip(r.request("/hold"))
		if err != nil {
			t.Fatal(err)
		}
		held = append(held, res.Body)
		r.awaitDial()
	}
	r.expectOpen(maxConnections)
	r.dials = rate.NewLimiter(0, 1)
	r.expect(r.request("/echo?full"), "HTTP/2.0 full")
	for _, body := range held {
		body.Close()
	}
	r.expectOpen(0)
	for range 10 {
		r.send(r.request("/echo"))
		r.awaitDial()
		r.CloseIdleConnections()
	}
	if got, want := r.dialed.Load(), int64(1+maxConnections+1); got != want {
		t.Errorf("the server got %d connections, want %d", got, want)
	}
}

func TestWhatHTTP1WouldChangeOrCannotRepeatTakesHTTP2(t *testing.T) {
	r := newRig(t, nil).fill(1)
	for _, c := range []struct{ name, value, want string }{
		{"Impersonate-User", "alice", "HTTP/1.1"},
		{"Impersonate-User", "Åsa Öberg", "HTTP/1.1"},
		{"Impersonate-User", "alice ", "HTTP/2.0"},
		{"Impersonate-Group", "\tsystem:masters", "HTTP/2.0"},
		{"Impersonate-User", "alice\r\nImpersonate-Group: system:masters", "error"},
		{"Impersonate-User", "alice\x00", "error"},
		{"Impersonate-Extra-a b", "c", "error"},
		{"Expect", "100-continue", "HTTP/2.0"},
	} {
		req := r.request("/echo")
		req.Header[c.name] = []string{c.value}
		r.expect(req, c.want)
	}
	spaced, write, withBody := r.request("/echo"), r.request("/echo"), r.request("/echo")
	spaced.URL.RawQuery, write.Method, withBody.Body = "a HTTP/1.1", http.MethodDelete, io.NopCloser(strings.NewReader("x"))
	for _, req := range []*http.Request{spaced, write, withBody} {
		r.expect(req, "HTTP/2.0")
	}
}

func TestAConnectionIsUsedAgainOnlyAfterAWholeReply(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	for name, c := range map[string]struct {
		reply, want string
		kept        int
	}{
		"whole":         {ok, "HTTP/1.1 ok", 1},
		"chunked":       {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n", "HTTP/1.1 ok", 1},
		"empty":         {"HTTP/1.1 304 Not Modified\r\n\r\n", "HTTP/1.1 ", 1},
		"closing":       {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", "HTTP/1.1 ok", 0},
		"two replies":   {ok + ok, "HTTP/1.1 ok", 0},
		"cut short":     {ok[:len(ok)-1], "broken", 0},
		"no last chunk": {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", "broken", 0},
		"early hints":   {"HTTP/1.1 103 Early Hints\r\n\r\n" + ok, "error", 0},
		"idle limit":    {"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n", "error", 0},
		"huge headers":  {"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", maxHeaderBytes) + "\r\n\r\n", "error", 0},
		"unframed":      {"HTTP/1.1 200 OK\r\n\r\nok", "error", 0},
		"closed":        {"", "error", 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				io.WriteString(conn, strings.Replace(c.reply, "\r\n", "\r\nAudit-Id: "+req.Header.Get(idHeader)+"\r\n", 1))
				conn.Close()
			}).fill(1)
			r.expect(r.request("/"), c.want)
			r.expectOpen(c.kept)
		})
	}
}

func TestOneFailureClosesTheIdleConnectionsAndALeavingCallerDoesNot(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	ended := make(chan struct{})
	r := newRig(t, func(_ http.ResponseWriter, req *http.Request) {
		leave()
		<-req.Context().Done()
		close(ended)
	}).fill(4)
	if _, err := r.RoundTrip(r.request("/").WithContext(ctx)); !errors.Is(err, context.Canceled) {
		t.Error("got", err)
	}
	<-ended
	r.expectOpen(3)
	r.server.CloseClientConnections()
	r.expect(r.request("/echo"), "error")
	r.expectOpen(0)
}

func TestAStrayReplyReachesNobody(t *testing.T) {
	for name, strayID := range map[string]string{"with the last request's ID": "Audit-Id: first\r\n", "with no ID": ""} {
		t.Run(name, func(t *testing.T) {
			answered := make(chan struct{})
			r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				io.WriteString(conn, "HTTP/1.1 200 OK\r\nAudit-Id: first\r\nContent-Length: 2\r\n\r\nok")
				<-answered
				io.WriteString(conn, "HTTP/1.1 200 OK\r\n"+strayID+"Content-Length: 6\r\n\r\nsecret")
				io.Copy(io.Discard, conn)
			}).fill(1)
			first := r.request("/")
			first.Header.Set(idHeader, "first")
			r.expect(first, "HTTP/1.1 ok")
			close(answered)
			r.expect(r.request("/"), "error: a reply with code 200 on a plain connection lacks")
			r.expectOpen(0)
		})
	}
}

func TestAServerThatEchoesNoIDIsLeftToHTTP2(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { clear(w.Header()) }).fill(2).busy()
	req := r.request("/")
	r.expect(req, "HTTP/1.1")
	r.expect(req, "HTTP/2.0")
	r.expectOpen(1)
	if len(req.Header) > 0 {
		t.Error("the request has kept", req.Header)
	}
}

func TestAfterASilenceTheFirstReplyWins(t *testing.T) {
	for answering, want := range map[int]string{1: "HTTP/1.1 here", 2: "HTTP/2.0 here"} {
		t.Run(want, func(t *testing.T) {
			var both sync.WaitGroup
			both.Add(2)
			loserEnded := make(chan struct{})
			r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
				both.Done()
				both.Wait()
				if req.ProtoMajor == answering {
					io.WriteString(w, "here")
				} else {
					<-req.Context().Done()
					close(loserEnded)
				}
			})
			r.maxSilence = 50 * time.Millisecond
			r.fill(2).expect(r.request("/"), want)
			<-loserEnded
			r.expect(r.request("/echo?no-more-twice"), "HTTP/2.0")
		})
	}
}

func TestAfterASilenceOnlyTheFailureOfHTTP2EndsTheAttempt(t *testing.T) {
	for failing, want := range map[int]string{1: "HTTP/2.0 here", 2: "error: stream error"} {
		t.Run(want, func(t *testing.T) {
			var both sync.WaitGroup
			both.Add(2)
			r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
				both.Done()
				both.Wait()
				if req.ProtoMajor == failing {
					panic(http.ErrAbortHandler)
				}
				// The plain connection stays silent, as a dead one would. HTTP/2 answers well after that has broken.
				select {
				case <-req.Context().Done():
				case <-time.After(map[int]time.Duration{1: 5 * time.Second, 2: 100 * time.Millisecond}[req.ProtoMajor]):
					io.WriteString(w, "here")
				}
			})
			r.maxSilence = 50 * time.Millisecond
			r.fill(1).expect(r.request("/"), want)
		})
	}
}

func TestIdleAndOldConnectionsAreClosed(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1).idle[0].opened = time.Now().Add(-maxAge)
	r.expect(r.request("/echo"), "HTTP/1.1")
	r.expectOpen(0)

	r.mu.Lock()
	r.maxIdle = 300 * time.Millisecond
	r.mu.Unlock()
	r.fill(2).send(r.request("/echo"))
	r.expectOpen(0)
}

func TestNoPlainConnectionSkipsTheProxyOrVerification(t *testing.T) {
	proxied := newRig(t, nil).busy()
	proxied.below.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.invalid"})
	proxied.take(proxied.request("/"))
	proxied.awaitDial()
	if proxied.dialed.Load() != 0 {
		t.Error("the server was dialed past the proxy")
	}

	misnamed := newRig(t, nil)
	misnamed.tls.ServerName = "another.invalid"
	if _, err := misnamed.dial(t.Context(), misnamed.request("/").URL); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Error("got", err)
	}
}
