package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/gatehouse/gatehouse/internal/identity"
)

func onlyHTTP1(server *httptest.Server) {
	server.EnableHTTP2, server.TLS.NextProtos = false, []string{"http/1.1"}
}

func TestGoAwaysNeverReachAClientAndRepeatNoWrite(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if serial.Add(1)%3 == 0 {
			w.Header().Set("Connection", "close") // As --goaway-chance does.
		}
		io.Copy(w, r.Body)
	})
	c := g.as(t, alice)
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for i := range 40 {
				body := unique("write")
				// Every other one has no stated length, as from kubectl create -f.
				var reader io.Reader = strings.NewReader(body)
				if i%2 == 0 {
					reader = io.MultiReader(reader)
				}
				if err := read(c.client.Do(c.request("POST", "/api/v1/namespaces", reader))).expect(200, body); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	equal(t, len(m.take()), 8*40)
}

func TestAWriteIsNeverSentTwiceAndAReadIsRepeated(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]func(*httptest.Server){"HTTP2": nil, "HTTP1": {onlyHTTP1}} {
		t.Run(name, func(t *testing.T) {
			m := startMock(t, options...)
			g := startGateway(t, "", "--upstream-kubeconfig", m.kubeconfig)
			c := g.as(t, g.admin())
			var drop atomic.Bool
			m.answer(func(http.ResponseWriter, *http.Request) {
				if drop.Swap(false) {
					m.CloseClientConnections()
				}
			})
			dropped := func(ask func() reply) reply {
				c.get("/api").is(t, 200) // net/http repeats more readily on a used connection.
				m.take()
				drop.Store(true)
				return ask()
			}
			for _, write := range [][2]string{{"POST", "{}"}, {"POST", ""}, {"PUT", "{}"}, {"PATCH", "{}"}, {"DELETE", ""}} {
				got := dropped(func() reply { return c.send(write[0], "/api/v1/namespaces/a", write[1], "Idempotency-Key: k") })
				equal(t, got.is(t, 502, "may or may not").header.Get("Retry-After"), "")
				equal(t, m.one(t).Header.Get("Idempotency-Key"), "k")
			}
			dropped(func() reply { return c.send("POST", "/api/v1/namespaces/a/pods/b/proxy/charge", "") }).is(t, 502)
			if seen := m.one(t); seen.ProtoMajor != 1 || seen.ContentLength != 0 {
				t.Fatalf("an empty write to an application came as %s with the length %d", seen.Proto, seen.ContentLength)
			}
			dropped(func() reply { return c.raw("GET "+execPath, upgrade()...) }).is(t, 502)
			m.one(t)
			dropped(func() reply { return c.get("/api/v1/pods") }).is(t, 200)
			equal(t, len(m.take()), 2)
		})
	}
}

// The mock speaks bare HTTP/2 to writes: it resets the first with a code, and accepts
// the rest. The gateway's own requests are on earlier connections, and the forwarder's is closed.
func TestOnlyARefusedStreamIsSentAgain(t *testing.T) {
	t.Parallel()
	var code, writes atomic.Uint32
	var bare atomic.Bool
	m := startMock(t, func(server *httptest.Server) {
		server.EnableHTTP2 = false
		server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, handler http.Handler) {
			if !bare.Load() {
				closing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.UserAgent() == "gatehouse/forwarder" {
						w.Header().Set("Connection", "close")
					}
					handler.ServeHTTP(w, r)
				})
				(&http2.Server{}).ServeConn(conn, &http2.ServeConnOpts{Handler: closing}) //nolint:staticcheck // Nothing else serves one connection.
				return
			}
			io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
			framer := http2.NewFramer(conn, conn)
			framer.WriteSettings()
			for {
				frame, err := framer.ReadFrame()
				if err != nil {
					return
				}
				if id := frame.Header().StreamID; frame.Header().Type != http2.FrameHeaders {
					continue
				} else if writes.Add(1) == 1 {
					framer.WriteRSTStream(id, http2.ErrCode(code.Load()))
				} else {
					framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: headerBlock(":status: 200"), EndHeaders: true, EndStream: true})
				}
			}
		}}
	})
	g := startGateway(t, "", "--upstream-kubeconfig", m.kubeconfig)
	bare.Store(true)
	for reset, want := range map[http2.ErrCode][2]int{http2.ErrCodeRefusedStream: {200, 2}, http2.ErrCodeProtocol: {502, 1}, http2.ErrCodeInternal: {502, 1}} {
		for method, body := range map[string]string{"POST": "{}", "DELETE": ""} {
			code.Store(uint32(reset))
			writes.Store(0)
			got := g.as(t, g.admin()).send(method, "/api/v1/namespaces/a", body)
			if [2]int{got.code, int(writes.Load())} != want {
				t.Errorf("%s after %s: got %d, sent %d times; want %v", method, reset, got.code, writes.Load(), want)
			}
		}
	}
}

func headerBlock(fields ...string) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
	}
	return block.Bytes()
}

func TestDeadAndRefusedConnectionsAreRiddenOut(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	link := newRelay(t, m.Listener.Addr().String()).open()
	g := startGateway(t, "pingInterval: 200ms", "--upstream-kubeconfig", link.inFrontOf(m.kubeconfig))
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if flush(w); r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
	})
	c := g.as(t, g.admin())
	watch := c.open("/api/v1/pods?watch=1")
	c.get("/api").is(t, 200)

	link.freeze()
	c.get("/api").is(t, 200)
	must(io.ReadAll(watch.Body))(t) // It ends in good order, so its client resumes.

	link.cut()
	c.get("/api").is(t, 503, "cannot reach")
	m.take()
	equal(t, c.send("POST", "/api/v1/namespaces", "{}").is(t, 503, "not carried out").header.Get("Retry-After"), "1")
	during := make(chan reply)
	go func() { during <- c.send("POST", "/api/v1/namespaces", "once") }()
	time.Sleep(100 * time.Millisecond)
	link.open()
	receive(t, "the write", during).is(t, 200)
	equal(t, m.one(t).body, "once")
}

func TestStalledStreamsStarveNoShortRequest(t *testing.T) {
	t.Parallel()
	m := startMock(t, func(server *httptest.Server) { server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 5} })
	g := startGateway(t, "", "--upstream-kubeconfig", m.kubeconfig)
	var written atomic.Int64
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		for chunk := make([]byte, 64<<10); r.URL.Query().Has("watch") && r.Context().Err() == nil; written.Add(1) {
			w.Write(chunk)
		}
	})
	c := g.as(t, g.admin())
	for range 20 {
		c.open("/api/v1/pods?watch=1") // Never read.
	}
	// The gateway holds a bounded amount for each, so the upstream comes to a stop.
	eventually(t, func() error {
		before := written.Load()
		if time.Sleep(time.Second); written.Load() != before {
			return errors.New("the upstream is still writing")
		}
		return nil
	})
	streams := m.take()
	for range 20 {
		c.get("/api").is(t, 200)
		short := m.one(t)
		for _, stream := range streams {
			if stream.RemoteAddr == short.RemoteAddr {
				t.Fatal("a short request shares a connection with a stream")
			}
		}
	}
}

// The client sends its last bytes only after the upstream has answered the first.
func TestLargeAndProxiedBodiesStream(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "audit: {path: audit.log, policyFile: "+writeFile(t, "policy.yaml", []byte(auditEverything))+"}")
	began := make(chan bool, 1)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		io.CopyN(io.Discard, r.Body, 1)
		began <- true
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n+1)
	})
	c := g.as(t, alice)
	for path, head := range map[string]int64{"/api/v1/namespaces": 4 << 20, "/api/v1/namespaces/a/pods/b/proxy/": 10} {
		reader, writer := io.Pipe()
		go func() {
			io.Copy(writer, noise(head))
			select {
			case <-began:
				io.Copy(writer, noise(1000))
			case <-t.Context().Done():
			}
			writer.Close()
		}()
		read(c.client.Do(c.request("POST", path, reader, "Mock-Leave-Body: 1"))).is(t, 200, fmt.Sprint(head+1000))
	}
}

func TestAnEarlyAnswerDoesNotWaitForTheRestOfAnUpload(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		io.CopyN(io.Discard, r.Body, 1)
		w.WriteHeader(http.StatusTeapot)
	})
	for _, http2 := range []bool{false, true} {
		// Nor is a stranger's body, or a read's, waited for and held.
		for line, c := range map[string]*caller{
			"POST /api/v1/namespaces/a/pods/b/proxy/": g.caller(t, alice.token, nil, http2),
			"GET /api": g.caller(t, alice.token, nil, http2), "GET /public": g.caller(t, "", nil, http2),
		} {
			reader, writer := io.Pipe()
			go writer.Write(make([]byte, 64<<10))
			method, path, _ := strings.Cut(line, " ")
			equal(t, must(c.client.Do(c.request(method, path, reader, "Mock-Leave-Body: 1")))(t).StatusCode, http.StatusTeapot)
			writer.Close()
		}
	}
}

func TestATokenReviewSurvivesADroppedConnectionAndIsShared(t *testing.T) {
	t.Parallel()
	g, m, _ := mocked(t, "")
	var reviews atomic.Int32
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			return
		}
		if time.Sleep(500 * time.Millisecond); reviews.Add(1) == 1 {
			m.CloseClientConnections()
		}
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":{"authenticated":true,"user":{"username":"a","groups":["all"]}}}`)
	})
	c := g.withToken(t, "new")
	g.as(t, g.admin()).get("/api").is(t, 200)
	var callers sync.WaitGroup
	for range 240 { // More than one address may have unknown tokens looked up.
		callers.Go(func() {
			if err := c.get("/api").expect(200); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if got := reviews.Load(); got > 10 {
		t.Errorf("there were %d reviews", got)
	}
}

// frames opens an HTTP/2 connection by hand.
func (c *caller) frames() *http2.Framer {
	c.tls.NextProtos = []string{"h2"}
	conn := c.dial()
	io.WriteString(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	check(c.t, framer.WriteSettings())
	return framer
}

func nextFrame[T http2.Frame](t testing.TB, framer *http2.Framer) T {
	t.Helper()
	for {
		if frame, ok := must(framer.ReadFrame())(t).(T); ok {
			return frame
		}
	}
}

func TestConnectionsHaveLimits(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "limits: {headerTimeout: 2s, http2Streams: 2}")
	request := func(framer *http2.Framer, id uint32, path, token string) {
		check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true, EndStream: true,
			BlockFragment: headerBlock(":method: GET", ":scheme: https", ":authority: h", ":path: "+path, "authorization: Bearer "+token)}))
	}
	arrived := make(chan context.Context, 10)
	m.answer(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stall" {
			arrived <- r.Context()
			<-r.Context().Done()
		}
	})

	t.Run("streams", func(t *testing.T) {
		limit, _ := nextFrame[*http2.SettingsFrame](t, theGateway.anonymous(t).frames()).Value(http2.SettingMaxConcurrentStreams)
		equal(t, limit, 250)
		framer := g.anonymous(t).frames()
		request(framer, 1, "/stall", alice.token)
		first := receive(t, "the first stream", arrived)
		request(framer, 3, "/stall", alice.token)
		request(framer, 5, "/stall", alice.token)
		equal(t, nextFrame[*http2.RSTStreamFrame](t, framer).StreamID, 5)
		check(t, framer.WriteRSTStream(1, http2.ErrCodeCancel))
		receive(t, "the cancellation to reach the upstream", first.Done())
	})
	t.Run("a stranger's connection is closed", func(t *testing.T) {
		framer := g.anonymous(t).frames()
		request(framer, 1, "/api", "gatehouse_")
		nextFrame[*http2.GoAwayFrame](t, framer)
	})
	t.Run("header size", func(t *testing.T) {
		c := g.as(t, alice)
		c.raw("GET /api", "X-Large: "+strings.Repeat("x", 512<<10)).is(t, 200)
		equal(t, c.raw("GET /api", "X-Large: "+strings.Repeat("x", 1<<20+8<<10)).code, 431)
	})
	t.Run("header time", func(t *testing.T) {
		w := g.anonymous(t).dial()
		io.WriteString(w, "GET /api HTTP/1.1\r\nHost: h\r\n")
		if _, err := io.ReadAll(w); os.IsTimeout(err) {
			t.Fatal("the connection was left open")
		}
	})
	t.Run("a body that never comes", func(t *testing.T) {
		for line, code := range map[string]int{"POST /api/v1/pods": 403, "POST /a/../b": 400, "GET /gatehouse/readyz": 200} {
			w := g.anonymous(t).dial()
			w.ask(line, "Content-Length: 10").is(t, code)
			if _, err := io.ReadAll(w.reader); os.IsTimeout(err) {
				t.Fatalf("%s: the connection was left open", line)
			}
		}
	})
	t.Run("a stranger cannot write to the log", func(t *testing.T) {
		g.anonymous(t).get("/api/v1/pods?limit=x&pad=graffiti").is(t, 403)
		lacks(t, g.Log(), "graffiti")
	})
}

func TestAFloodsConnectionIsClosedOnlyAfterManyRefusals(t *testing.T) {
	t.Parallel()
	g, _, _ := mocked(t, "limits: {http2Streams: 20, callers: [{users: ['system:anonymous'], requestsPerSecond: 1, burst: 1}]}")
	// answer returns a request's code, or 0 once the connection has been ended.
	answer := func(framer *http2.Framer, id uint32, headers ...string) (code int) {
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true, EndStream: true,
			BlockFragment: headerBlock(append([]string{":method: GET", ":scheme: https", ":authority: h", ":path: /api"}, headers...)...)})
		for {
			frame, err := framer.ReadFrame()
			if _, ended := frame.(*http2.GoAwayFrame); ended || err != nil {
				return 0
			}
			if reply, ok := frame.(*http2.MetaHeadersFrame); ok {
				return must(strconv.Atoi(reply.PseudoValue("status")))(t)
			}
		}
	}
	var framer *http2.Framer
	eventually(t, func() error {
		for range 2 {
			framer = g.anonymous(t).frames()
			if framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil); answer(framer, 1) == 429 {
				return nil
			}
		}
		return errors.New("no request was over the limit")
	})
	answered := 1
	for answered < 1000 && answer(framer, uint32(2*answered+1), "authorization: Bearer gatehouse_") == 401 {
		answered++
	}
	// GOAWAY may come before the last answer, or after the next.
	if answered < 19 || answered > 21 {
		t.Errorf("the connection carried %d refusals", answered)
	}
}

func TestUnknownTokensAreThrottledAndNobodyElseIs(t *testing.T) {
	t.Parallel()
	g, _, alice := mocked(t, "trustedProxies: {addresses: [127.0.0.1]}")
	known, cert, unseen := g.as(t, alice), g.as(t, g.certFor(t, alice.name)), g.tokenFor(t, alice.name)
	const flooder, neighbour = "X-Forwarded-For: 198.51.100.1", "X-Forwarded-For: 198.51.100.2"
	known.get("/api", flooder).is(t, 200)

	stranger, throttled := g.caller(t, "", nil, false), make(chan reply, 1)
	ctx, stop := context.WithTimeout(t.Context(), patience)
	var flood sync.WaitGroup
	for range 4 {
		flood.Go(func() {
			for i := 0; i < 5000 && ctx.Err() == nil; i++ {
				token, _ := identity.NewToken()
				if got := stranger.get("/api", flooder, "Authorization: Bearer "+token); got.code == 429 {
					select {
					case throttled <- got:
					default:
					}
				}
			}
		})
	}
	defer flood.Wait()
	defer stop()
	equal(t, receive(t, "the first 429", throttled).is(t, 429, "too many unknown tokens").header.Get("Retry-After"), "1")
	for range 20 {
		known.get("/api", flooder).is(t, 200)
		cert.get("/api", flooder).is(t, 200)
	}
	g.as(t, unseen).get("/api", neighbour).is(t, 200)
}
