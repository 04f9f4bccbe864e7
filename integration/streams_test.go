package integration

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

const execPath = "/api/v1/namespaces/a/pods/b/exec"

// adminTrial is a trial of the gateway's administrator on a gateway of the test's own.
func adminTrial(t *testing.T, a account, logCommand string) trial {
	r := trial{T: t, account: a, namespace: newNamespace(t)}
	addPod(t, r.namespace, logCommand)
	return r
}

func TestStreamsOutlastTheRequestTimeoutIdleAndBusy(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "requestTimeout: 1s", "--upstream-kubeconfig", enrolled)
	feed := writeFile(t, "feed", []byte("ready\n"))
	r := adminTrial(t, g.admin(), "exec tail -f "+feed)
	log := must(os.OpenFile(feed, os.O_WRONLY|os.O_APPEND, 0))(t)
	defer log.Close()

	logs := r.start(nil, "logs", "-f", "p")
	equal(t, logs.line(t), "ready")
	watch := bufio.NewReader(g.as(t, g.admin()).open(configMaps(r.namespace) + "?watch=1").Body)
	exchanges := []func(word string){
		func(word string) {
			fmt.Fprintln(log, word)
			equal(t, logs.line(t), word)
		},
		func(word string) {
			check(t, theCluster.Admin.CoreV1().RESTClient().Post().AbsPath(configMaps(r.namespace)).Body([]byte(`{"metadata":{"name":"`+word+`"}}`)).Do(t.Context()).Error())
			contains(t, must(watch.ReadString('\n'))(t), word)
		},
	}
	for _, env := range protocols() {
		shell := r.start(env, "exec", "-i", "p", "--", "cat")
		tunnel := must((&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.forward(env), "http://")))(t)
		defer tunnel.Close()
		replies := bufio.NewReader(tunnel)
		exchanges = append(exchanges, func(word string) {
			fmt.Fprintln(shell.in, word)
			equal(t, shell.line(t), word)
			fmt.Fprintf(tunnel, "GET /%s HTTP/1.1\r\nHost: app\r\n\r\n", word)
			read(http.ReadResponse(replies, nil)).is(t, 200, word)
		})
	}
	all := func() {
		word := unique("word")
		for _, exchange := range exchanges {
			exchange(word)
		}
	}
	for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(100 * time.Millisecond) {
		all()
	}
	time.Sleep(5 * time.Second)
	all()
}

func TestSilentStreamsSurviveLoadBalancersThatDropIdleConnections(t *testing.T) {
	t.Parallel()
	behind := newRelay(t, theCluster.Addr)
	behind.idleLimit = 3 * time.Second
	g := startGateway(t, "pingInterval: 500ms", "--upstream-kubeconfig", behind.open().inFrontOf(enrolled))
	before := newRelay(t, g.Addr)
	before.idleLimit = 3 * time.Second
	r := adminTrial(t, account{kubeconfig: before.open().inFrontOf(g.AdminKubeconfig())}, "")

	// Neither client sends pings of its own, as a browser sends none.
	c := g.as(t, g.admin())
	c.addr = before.addr
	watch := bufio.NewReader(c.open(configMaps(r.namespace) + "?watch=1").Body)
	shell := r.webSocket("/api/v1/namespaces/NS/pods/p/exec?command=cat&stdin=1&stdout=1", "v5.channel.k8s.io")
	output := make(chan []byte, 10)
	go func() {
		defer close(output)
		for {
			_, message, err := shell.ReadMessage()
			if err != nil {
				return
			}
			if len(message) > 1 { // The API server opens with an empty message.
				output <- message
			}
		}
	}()
	control := c.dial() // The relay does cut what nobody keeps alive.

	time.Sleep(10 * time.Second)
	if got := control.ask("GET /version"); got.err == nil {
		t.Fatal("the relay left an idle connection open")
	}
	check(t, shell.WriteMessage(websocket.BinaryMessage, []byte("\x00still here")))
	equal(t, string(receive(t, "the shell's output", output)), "\x01still here")
	ok(t, clusterAdmin().kubectl(t, "-n", r.namespace, "create", "configmap", "late"))
	if event := must(watch.ReadString('\n'))(t); !strings.HasPrefix(event, `{"type":"ADDED"`) {
		t.Fatalf("the watch's first bytes are %q", event)
	}
}

func TestKubectlFallsBackToSPDYWhenTheWebSocketIsRefused(t *testing.T) {
	t.Parallel()
	a := theGateway.newAccount(t, "spdy-only")
	allow(t, user(a.name), `{apiGroups: [""], resources: [pods], verbs: [get]},
		{apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [create]}`)
	// On "open" it is the cluster that refuses the GET, and on "default" the gateway.
	for _, context := range []string{"open", "default"} {
		r := adminTrial(t, a.in(t, context), "")
		equal(t, r.script("exec p -- echo works"), "works\nexit 0\n")
		equal(t, r.run("kubectl", strings.NewReader("a"), nil, "attach", "-qi", "p"), "Aexit 0\n")
		read(http.Get(r.forward(nil))).is(t, 200) //nolint:noctx // It is on loopback.
		for _, subresource := range []string{"exec", "attach", "portforward"} {
			r.used(subresource, "SPDY")
			refusal := findEvent(t, func() string { return theGateway.auditLog(t) }, r.namespace+"/pods/p/"+subresource, `"code":403`)
			equal(t, refusal.Annotations["authorization.k8s.io/decision"], map[string]string{"open": "allow", "default": "forbid"}[context])
		}
	}
}

func TestAReadOnlyRoleOpensNoStream(t *testing.T) {
	t.Parallel()
	a := theGateway.newAccount(t, "reader")
	allow(t, user(a.name), `{apiGroups: [""], resources: [pods, pods/log, pods/exec, pods/attach, pods/portforward, pods/proxy, services/proxy, nodes/proxy],
		verbs: [get, list, watch]}`)
	marker := filepath.Join(t.TempDir(), "ran")
	for _, context := range []string{"default", "front", "open"} {
		r := adminTrial(t, a.in(t, context), "echo readable")
		equal(t, r.script("logs p"), "readable\nexit 0\n")
		for _, env := range protocols() {
			for _, args := range [][]string{{"exec", "p", "--", "touch", marker}, {"attach", "-q", "p"}, {"port-forward", "p", ":80"}} {
				contains(t, r.run("kubectl", nil, env, args...), "cannot create resource", "exit 1")
			}
		}
		c, base := theGateway.as(t, a), "/clusters/"+context+"/api/v1"
		for _, proxy := range []string{"/namespaces/" + r.namespace + "/pods/p/proxy/", "/namespaces/" + r.namespace + "/services/s:80/proxy/", "/nodes/" + nodeName + "/proxy/healthz"} {
			c.get(base+proxy).is(t, 200)
			c.raw("GET "+base+proxy, upgrade()...).is(t, 403, "cannot create")
			c.raw("GET "+base+proxy, "Connection: keep-alive, upgrade", "Upgrade: spdy/3.1").is(t, 403, "cannot create")
			// An API server takes any Connection header that holds the word as an upgrade.
			equal(t, c.raw("GET "+base+proxy, "Connection: x-upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==").code, 200)
		}
	}
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the command ran")
	}
}

func TestUpgradesAndCORSAreForAllowedOriginsOnly(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "allowedOrigins: [https://Console.example.com:443/]")
	const page = "Origin: https://console.example.com"
	c := g.withCert(t, *g.certFor(t, alice.name).pair(t))
	for _, origin := range []string{"https://evil.example.com", "http://console.example.com", "https://console.example.com.evil.example", "null", "", "http://" + g.Addr} {
		for _, path := range []string{execPath, "/api/v1/pods?watch=1", tokensPath + "?watch=1"} {
			c.raw("GET "+path, upgrade("Origin: "+origin)...).is(t, 403, "allowedOrigins")
		}
	}
	c.raw("GET "+execPath, upgrade(page, "Origin: https://evil.example.com")...).is(t, 403)
	m.none(t)
	for _, headers := range [][]string{upgrade(), upgrade(page), upgrade("Origin: " + g.URL())} {
		c.raw("GET "+execPath, headers...).is(t, 101)
	}

	m.take()
	preflight := g.anonymous(t).send("OPTIONS", "/api/v1/pods", "", page, "Access-Control-Request-Method: PATCH", "Access-Control-Request-Headers: authorization").is(t, 204)
	contains(t, fmt.Sprint(preflight.header), "Allow-Origin:[https://console.example.com]", "PATCH", "Allow-Headers:[authorization]")
	g.anonymous(t).send("OPTIONS", "/api/v1/pods", "", "Origin: https://evil.example.com", "Access-Control-Request-Method: PATCH").is(t, 405)
	m.none(t)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	})
	for _, got := range []reply{c.get("/api", page), c.get(tokensPath, page), g.withToken(t, "gatehouse_").get("/api", page)} {
		equal(t, got.header["Access-Control-Allow-Origin"], []string{"https://console.example.com"})
	}
	equal(t, c.get("/api", "Origin: https://evil.example.com").header["Access-Control-Allow-Origin"], nil)
}

func TestARefusedUpgradeLeavesNoTunnel(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	for _, code := range []int{200, 400, 403} {
		m.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		w := g.anonymous(t).dial()
		equal(t, w.ask("GET "+execPath, upgrade("Authorization: Bearer "+alice.token)...).code, code)
		first := m.one(t)
		w.ask("GET /api/v1/secrets").is(t, 403, "system:anonymous")
		m.none(t)
		g.as(t, alice).raw("GET "+execPath, upgrade()...)
		if m.one(t).RemoteAddr == first.RemoteAddr {
			t.Fatal("an upgrade's connection to the upstream was used again")
		}
	}
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Upgrade", "h2c")
		switchProtocols(w, r).Close()
	})
	g.as(t, alice).raw("GET "+execPath, upgrade()...).is(t, 502, "not asked for")
}

func spdy() []string { return []string{"Connection: Upgrade", "Upgrade: SPDY/3.1"} }

func TestEveryByteArrivesWhenTheUpstreamClosesAtOnce(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	payload := append(must(io.ReadAll(noise(32<<20)))(t), "the exit status"...)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		conn := switchProtocols(w, r)
		conn.Write(payload)
		conn.Close()
	})
	got := make([]byte, len(payload))
	for run := range 50 {
		w := g.as(t, alice).dial()
		w.ask("POST "+execPath, spdy()...).is(t, 101)
		// The client dawdles over the tail, and pings once the upstream has gone.
		const tail, piece = 1 << 20, 64 << 10
		must(io.ReadFull(w.reader, got[:len(got)-tail]))(t)
		for at := len(got) - tail; at < len(got); at += piece {
			time.Sleep(2 * time.Millisecond)
			if at > len(got)-tail/4 {
				must(w.Write([]byte("ping")))(t)
			}
			must(io.ReadFull(w.reader, got[at:at+piece]))(t)
		}
		if rest := must(io.ReadAll(w.reader))(t); len(rest) > 0 || !bytes.Equal(got, payload) {
			t.Fatalf("run %d: the bytes differ", run)
		}
		w.Close()
	}
}

func TestAHalfCloseIsPassedOnInBothDirections(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	heard := make(chan string, 1)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		conn := switchProtocols(w, r)
		defer conn.Close()
		if r.URL.Query().Has("first") {
			conn.CloseWrite()
		}
		all, _ := io.ReadAll(conn)
		heard <- string(all)
		conn.Write([]byte("after your end"))
	})
	w := g.as(t, alice).dial()
	// These bytes come with the request, ahead of the 101.
	w.askWithBody("GET "+execPath, "early, ", spdy()...).is(t, 101)
	io.WriteString(w, "then the end")
	check(t, w.CloseWrite())
	equal(t, string(must(io.ReadAll(w.reader))(t)), "after your end")
	equal(t, receive(t, "the upstream", heard), "early, then the end")

	w = g.as(t, alice).dial()
	w.ask("POST "+execPath+"?first", spdy()...).is(t, 101)
	equal(t, len(must(io.ReadAll(w.reader))(t)), 0)
	io.WriteString(w, "after your end")
	w.Close()
	equal(t, receive(t, "the upstream", heard), "after your end")
}

func scrape(t testing.TB, ops string) string {
	t.Helper()
	return read(http.Get("http://"+ops+"/metrics")).is(t, 200).body //nolint:noctx // It is on loopback.
}

func metric(t testing.TB, ops, name string) int {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(scrape(t, ops))
	if found == nil {
		t.Fatalf("there is no metric %s", name)
	}
	return int(must(strconv.ParseFloat(found[1], 64))(t))
}

func TestWhenEitherSideEndsSoDoesTheOtherAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	ops := must(theLab.FreeAddr())(t)
	g, m, alice := mocked(t, "opsListen: "+ops)
	var upstreams sync.WaitGroup
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		defer upstreams.Done()
		how := r.URL.Query().Get("upstream")
		if r.Header.Get("Upgrade") == "" {
			if flush(w); how == "resets" {
				panic(http.ErrAbortHandler)
			} else if how != "closes" {
				<-r.Context().Done()
			}
			return
		}
		switch conn := switchProtocols(w, r); how {
		case "resets":
			time.Sleep(50 * time.Millisecond)
			reset(conn)
		case "closes":
			conn.Close()
		default:
			io.Copy(io.Discard, conn)
			conn.Close()
		}
	})
	c := g.as(t, alice)
	round := func() {
		for _, request := range [][]string{append([]string{"GET " + execPath + "?"}, upgrade()...), append([]string{"POST " + execPath + "?"}, spdy()...),
			{"GET /api/v1/pods?watch=1&"}, {"GET /api/v1/namespaces/a/pods/b/log?follow=1&"}} {
			for _, how := range []string{"upstream=closes", "upstream=resets", "client=closes", "client=resets"} {
				upstreams.Add(1)
				w := c.dial()
				fmt.Fprintf(w, "%s%s HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\n%s\r\n", request[0], how, alice.token, strings.Join(append(request[1:], ""), "\r\n"))
				res, err := http.ReadResponse(w.reader, nil)
				if err == nil && strings.HasPrefix(how, "upstream") {
					if res.StatusCode == http.StatusSwitchingProtocols {
						res.Body = io.NopCloser(w.reader)
					}
					_, err = io.ReadAll(res.Body)
				}
				if err != nil && (how != "upstream=resets" || os.IsTimeout(err)) {
					t.Fatalf("%s%s: %v", request[0], how, err)
				}
				if how == "client=resets" {
					reset(w.Conn)
				}
				w.Close()
			}
		}
		done := make(chan bool)
		go func() { upstreams.Wait(); close(done) }()
		receive(t, "every upstream to end", done)
	}
	round()
	goroutines := metric(t, ops, "go_goroutines")
	for range 10 {
		round()
	}
	eventually(t, func() error {
		// One goroutine left by any of the sixteen endings would be ten.
		if now := metric(t, ops, "go_goroutines"); now > goroutines+5 {
			return fmt.Errorf("%d goroutines, and %d before", now, goroutines)
		}
		return nil
	})
}

func reset(conn *tls.Conn) {
	tcp, _ := conn.NetConn().(*net.TCPConn)
	tcp.SetLinger(0)
	tcp.Close()
}
