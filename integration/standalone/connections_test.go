package standalone

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func onlyHTTP1(server *httptest.Server) {
	server.EnableHTTP2, server.TLS.NextProtos = false, []string{"http/1.1"}
}

func TestGoAwaysNeverReachAClientAndRepeatNoWrite(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	var answered atomic.Int64
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if answered.Add(1)%3 == 0 {
			w.Header().Set("Connection", "close") // As --goaway-chance does.
		}
		io.Copy(w, r.Body)
	})
	c := g.As(t, alice)
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for i := range 40 {
				body := Unique("write")
				// Every other one has no stated length, as from kubectl create -f.
				var reader io.Reader = strings.NewReader(body)
				if i%2 == 0 {
					reader = io.MultiReader(reader)
				}
				if err := ReadReply(c.Client.Do(c.Request("POST", "/api/v1/namespaces", reader))).Expect(200, body); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	Equal(t, len(m.Take()), 8*40)
}

func TestAWriteIsNeverSentTwiceAndAReadIsRepeated(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]func(*httptest.Server){"HTTP2": nil, "HTTP1": {onlyHTTP1}} {
		t.Run(name, func(t *testing.T) {
			m := StartMock(t, options...)
			g := StartGateway(t, "", "--upstream-kubeconfig", m.Kubeconfig)
			c := g.As(t, g.Admin())
			var drop atomic.Bool
			m.Answer(func(http.ResponseWriter, *http.Request) {
				if drop.Swap(false) {
					m.CloseClientConnections()
				}
			})
			dropped := func(ask func() Reply) Reply {
				c.Get("/api").Is(t, 200) // net/http repeats more readily on a used connection.
				m.Take()
				drop.Store(true)
				return ask()
			}
			for _, write := range [][2]string{{"POST", "{}"}, {"POST", ""}, {"PUT", "{}"}, {"PATCH", "{}"}, {"DELETE", ""}} {
				got := dropped(func() Reply { return c.Send(write[0], "/api/v1/namespaces/a", write[1], "Idempotency-Key: k") })
				Equal(t, got.Is(t, 502, "may or may not").Header.Get("Retry-After"), "")
				Equal(t, m.One(t).Header.Get("Idempotency-Key"), "k")
			}
			dropped(func() Reply { return c.Send("POST", "/api/v1/namespaces/a/pods/b/proxy/charge", "") }).Is(t, 502)
			if seen := m.One(t); seen.ProtoMajor != 1 || seen.ContentLength != 0 {
				t.Fatalf("an empty write to an application came as %s with the length %d", seen.Proto, seen.ContentLength)
			}
			dropped(func() Reply { return c.Raw("GET "+ExecPath, Upgrade()...) }).Is(t, 502)
			m.One(t)
			dropped(func() Reply { return c.Get("/api/v1/pods") }).Is(t, 200)
			Equal(t, len(m.Take()), 2)
		})
	}
}

// The mock speaks bare HTTP/2 to writes: it resets the first with a code, and accepts
// the rest. The gateway's own requests are on earlier connections, and the forwarder's is closed.
func TestOnlyARefusedStreamIsSentAgain(t *testing.T) {
	t.Parallel()
	var code, writes atomic.Uint32
	var bare atomic.Bool
	m := StartMock(t, func(server *httptest.Server) {
		server.EnableHTTP2 = false
		server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"h2": func(_ *http.Server, conn *tls.Conn, handler http.Handler) {
				if !bare.Load() {
					closing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if r.UserAgent() == "gatehouse/forwarder" {
							w.Header().Set("Connection", "close")
						}
						handler.ServeHTTP(w, r)
					})
					//nolint:staticcheck // Nothing else serves one connection.
					(&http2.Server{}).ServeConn(conn, &http2.ServeConnOpts{Handler: closing})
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
					if frame.Header().Type != http2.FrameHeaders {
						continue
					}
					id := frame.Header().StreamID
					if writes.Add(1) == 1 {
						framer.WriteRSTStream(id, http2.ErrCode(code.Load()))
					} else {
						framer.WriteHeaders(http2.HeadersFrameParam{
							StreamID: id, BlockFragment: HeaderBlock(":status: 200"), EndHeaders: true, EndStream: true,
						})
					}
				}
			},
		}
	})
	g := StartGateway(t, "", "--upstream-kubeconfig", m.Kubeconfig)
	bare.Store(true)
	for reset, want := range map[http2.ErrCode][2]int{
		http2.ErrCodeRefusedStream: {200, 2}, http2.ErrCodeProtocol: {502, 1}, http2.ErrCodeInternal: {502, 1},
	} {
		for method, body := range map[string]string{"POST": "{}", "DELETE": ""} {
			code.Store(uint32(reset))
			writes.Store(0)
			got := g.As(t, g.Admin()).Send(method, "/api/v1/namespaces/a", body)
			if [2]int{got.Code, int(writes.Load())} != want {
				t.Errorf("%s after %s: got %d, sent %d times; want %v", method, reset, got.Code, writes.Load(), want)
			}
		}
	}
}

func TestDeadAndRefusedConnectionsAreRiddenOut(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	link := NewRelay(t, m.Listener.Addr().String()).Open()
	g := StartGateway(t, "pingInterval: 200ms", "--upstream-kubeconfig", link.InFrontOf(m.Kubeconfig))
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		Flush(w)
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
	})
	c := g.As(t, g.Admin())
	watch := c.Open("/api/v1/pods?watch=1")
	c.Get("/api").Is(t, 200)

	link.Freeze()
	c.Get("/api").Is(t, 200)
	Must(io.ReadAll(watch.Body))(t) // It ends in good order, so its client resumes.

	link.Cut()
	c.Get("/api").Is(t, 503, "cannot reach")
	c.Send("POST", "/api/v1/namespaces", "{}").Is(t, 503, "not carried out")
	link.Open()
	Eventually(t, func() error { return c.Get("/api").Expect(200) })

	// A short outage is hidden from a write that was never sent.
	link.Cut()
	time.Sleep(200 * time.Millisecond) // For the gateway to notice that its connection is gone.
	m.Take()
	during := make(chan Reply)
	go func() { during <- c.Send("POST", "/api/v1/namespaces", "once") }()
	time.Sleep(100 * time.Millisecond)
	link.Open()
	Receive(t, "the write", during).Is(t, 200)
	var writes []string
	for _, r := range m.Take() {
		// The gateway may also ask which cluster this is, now that it is back.
		if r.Method == http.MethodPost {
			writes = append(writes, r.BodyText)
		}
	}
	Equal(t, writes, []string{"once"})
}

func TestStalledStreamsStarveNoShortRequest(t *testing.T) {
	t.Parallel()
	m := StartMock(t, func(server *httptest.Server) { server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 5} })
	g := StartGateway(t, "", "--upstream-kubeconfig", m.Kubeconfig)
	var written atomic.Int64
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		for chunk := make([]byte, 64<<10); r.URL.Query().Has("watch") && r.Context().Err() == nil; written.Add(1) {
			w.Write(chunk)
		}
	})
	c := g.As(t, g.Admin())
	for range 20 {
		c.Open("/api/v1/pods?watch=1") // Never read.
	}
	// The gateway holds a bounded amount for each, so the upstream comes to a stop.
	Eventually(t, func() error {
		before := written.Load()
		time.Sleep(time.Second)
		if written.Load() != before {
			return errors.New("the upstream is still writing")
		}
		return nil
	})
	streams := m.Take()
	for range 20 {
		c.Get("/api").Is(t, 200)
		short := m.One(t)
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
	g, m, alice := Mocked(t, "audit: {path: audit.log, policyFile: "+WriteFile(t, "policy.yaml", []byte(AuditEverything))+"}")
	began := make(chan bool, 1)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		io.CopyN(io.Discard, r.Body, 1)
		began <- true
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n+1)
	})
	c := g.As(t, alice)
	for path, head := range map[string]int64{"/api/v1/namespaces": 4 << 20, "/api/v1/namespaces/a/pods/b/proxy/": 10} {
		reader, writer := io.Pipe()
		go func() {
			io.Copy(writer, Noise(head))
			select {
			case <-began:
				io.Copy(writer, Noise(1000))
			case <-t.Context().Done():
			}
			writer.Close()
		}()
		ReadReply(c.Client.Do(c.Request("POST", path, reader, "Mock-Leave-Body: 1"))).Is(t, 200, fmt.Sprint(head+1000))
	}
}

func TestAnEarlyAnswerDoesNotWaitForTheRestOfAnUpload(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		io.CopyN(io.Discard, r.Body, 1)
		w.WriteHeader(http.StatusTeapot)
	})
	for _, http2 := range []bool{false, true} {
		// Nor is a stranger's body, or a read's, waited for and held.
		for line, c := range map[string]*Caller{
			"POST /api/v1/namespaces/a/pods/b/proxy/": g.Caller(t, alice.Token, nil, http2),
			"GET /api": g.Caller(t, alice.Token, nil, http2), "GET /public": g.Caller(t, "", nil, http2),
		} {
			reader, writer := io.Pipe()
			go writer.Write(make([]byte, 64<<10))
			method, path, _ := strings.Cut(line, " ")
			Equal(t, Must(c.Client.Do(c.Request(method, path, reader, "Mock-Leave-Body: 1")))(t).StatusCode, http.StatusTeapot)
			writer.Close()
		}
	}
}

func TestATokenReviewSurvivesADroppedConnectionAndIsShared(t *testing.T) {
	t.Parallel()
	g, m, _ := Mocked(t, "")
	var reviews atomic.Int32
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			return
		}
		time.Sleep(500 * time.Millisecond)
		if reviews.Add(1) == 1 {
			m.CloseClientConnections()
		}
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview",`+
			`"status":{"authenticated":true,"user":{"username":"a","groups":["all"]}}}`)
	})
	c := g.WithToken(t, "new")
	g.As(t, g.Admin()).Get("/api").Is(t, 200)
	var callers sync.WaitGroup
	for range 240 { // More than one address may have unknown tokens looked up.
		callers.Go(func() {
			if err := c.Get("/api").Expect(200); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if got := reviews.Load(); got > 10 {
		t.Errorf("there were %d reviews", got)
	}
}

func TestAFloodsConnectionIsClosedOnlyAfterManyRefusals(t *testing.T) {
	t.Parallel()
	g, _, _ := Mocked(t, "limits: {http2Streams: 20, callers: [{users: ['system:anonymous'], requestsPerSecond: 1, burst: 1}]}")
	// answer returns a request's code, or 0 once the connection has been ended.
	answer := func(framer *http2.Framer, id uint32, headers ...string) (code int) {
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true, EndStream: true,
			BlockFragment: HeaderBlock(append([]string{":method: GET", ":scheme: https", ":authority: h", ":path: /api"}, headers...)...)})
		for {
			frame, err := framer.ReadFrame()
			if _, ended := frame.(*http2.GoAwayFrame); ended || err != nil {
				return 0
			}
			if reply, ok := frame.(*http2.MetaHeadersFrame); ok {
				return Must(strconv.Atoi(reply.PseudoValue("status")))(t)
			}
		}
	}
	var framer *http2.Framer
	Eventually(t, func() error {
		for range 2 {
			framer = g.Anonymous(t).Frames()
			framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
			if answer(framer, 1) == 429 {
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
	g, _, alice := Mocked(t, "trustedProxies: {addresses: [127.0.0.1]}")
	known, cert, unseen := g.As(t, alice), g.As(t, g.CertFor(t, alice.Name)), g.TokenFor(t, alice.Name)
	const flooder, neighbour = "X-Forwarded-For: 198.51.100.1", "X-Forwarded-For: 198.51.100.2"
	known.Get("/api", flooder).Is(t, 200)

	stranger, throttled := g.Caller(t, "", nil, false), make(chan Reply, 1)
	ctx, stop := context.WithTimeout(t.Context(), Patience)
	var flood sync.WaitGroup
	for range 4 {
		flood.Go(func() {
			for i := 0; i < 5000 && ctx.Err() == nil; i++ {
				token, _ := identity.NewToken()
				if got := stranger.Get("/api", flooder, "Authorization: Bearer "+token); got.Code == 429 {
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
	Equal(t, Receive(t, "the first 429", throttled).Is(t, 429, "too many unknown tokens").Header.Get("Retry-After"), "1")
	for range 20 {
		known.Get("/api", flooder).Is(t, 200)
		cert.Get("/api", flooder).Is(t, 200)
	}
	g.As(t, unseen).Get("/api", neighbour).Is(t, 200)
}
