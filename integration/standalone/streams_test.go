package standalone

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestUpgradesAndCORSAreForAllowedOriginsOnly(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "allowedOrigins: [https://Console.example.com:443/]")
	const page = "Origin: https://console.example.com"
	c := g.WithCert(t, *g.CertFor(t, alice.Name).Pair(t))
	for _, origin := range []string{
		"https://evil.example.com", "http://console.example.com",
		"https://console.example.com.evil.example", "null", "", "http://" + g.Addr,
	} {
		for _, path := range []string{ExecPath, "/api/v1/pods?watch=1", TokensPath + "?watch=1"} {
			c.Raw("GET "+path, Upgrade("Origin: "+origin, "User-Agent: Mozilla/5.0")...).Is(t, 403, "allowedOrigins")
		}
	}
	c.Raw("GET "+ExecPath, Upgrade(page, "Origin: https://evil.example.com")...).Is(t, 403)
	m.None(t)
	for _, headers := range [][]string{Upgrade(), Upgrade(page), Upgrade("Origin: " + g.URL())} {
		c.Raw("GET "+ExecPath, headers...).Is(t, 101)
	}

	// No browser adds a token by itself, and none is a program that makes its Origin up.
	for _, origin := range []string{"file://", "null", "app://lens", "http://localhost:4466"} {
		g.As(t, alice).Raw("GET "+ExecPath, Upgrade("Origin: "+origin, "User-Agent: Mozilla/5.0")...).Is(t, 101)
		c.Raw("GET "+ExecPath, Upgrade("Origin: "+origin)...).Is(t, 403)
		c.Raw("GET "+ExecPath+"?access_token=gatehouse_", Upgrade("Origin: "+origin)...).Is(t, 401)
	}
	c.Raw("GET "+ExecPath, Upgrade("Origin: http://"+g.Addr)...).Is(t, 101)

	m.Take()
	preflight := g.Anonymous(t).Send("OPTIONS", "/api/v1/pods", "", page, "Access-Control-Request-Method: PATCH",
		"Access-Control-Request-Headers: authorization").Is(t, 204)
	Contains(t, fmt.Sprint(preflight.Header), "Allow-Origin:[https://console.example.com]", "PATCH", "Allow-Headers:[authorization]")
	g.Anonymous(t).Send("OPTIONS", "/api/v1/pods", "", "Origin: https://evil.example.com",
		"Access-Control-Request-Method: PATCH").Is(t, 405)
	m.None(t)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	})
	for _, got := range []Reply{c.Get("/api", page), c.Get(TokensPath, page), g.WithToken(t, "gatehouse_").Get("/api", page)} {
		Equal(t, got.Header["Access-Control-Allow-Origin"], []string{"https://console.example.com"})
	}
	Equal(t, c.Get("/api", "Origin: https://evil.example.com").Header["Access-Control-Allow-Origin"], nil)
}

func TestARefusedUpgradeLeavesNoTunnel(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	for _, code := range []int{200, 400, 403} {
		m.Answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		w := g.Anonymous(t).Dial()
		Equal(t, w.Ask("GET "+ExecPath, Upgrade("Authorization: Bearer "+alice.Token)...).Code, code)
		first := m.One(t)
		w.Ask("GET /api/v1/secrets").Is(t, 403, "system:anonymous")
		m.None(t)
		g.As(t, alice).Raw("GET "+ExecPath, Upgrade()...)
		if m.One(t).RemoteAddr == first.RemoteAddr {
			t.Fatal("an upgrade's connection to the upstream was used again")
		}
	}
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Upgrade", "h2c")
		SwitchProtocols(w, r).Close()
	})
	g.As(t, alice).Raw("GET "+ExecPath, Upgrade()...).Is(t, 502, "not asked for")
}

func TestEveryByteArrivesWhenTheUpstreamClosesAtOnce(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	payload := append(Must(io.ReadAll(Noise(32<<20)))(t), "the exit status"...)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		conn := SwitchProtocols(w, r)
		conn.Write(payload)
		conn.Close()
	})
	got := make([]byte, len(payload))
	for run := range 50 {
		w := g.As(t, alice).Dial()
		w.Ask("POST "+ExecPath, SPDY()...).Is(t, 101)
		// The client dawdles over the tail, and pings once the upstream has gone.
		const tail, piece = 1 << 20, 64 << 10
		Must(io.ReadFull(w.Reader, got[:len(got)-tail]))(t)
		for at := len(got) - tail; at < len(got); at += piece {
			time.Sleep(2 * time.Millisecond)
			if at > len(got)-tail/4 {
				Must(w.Write([]byte("ping")))(t)
			}
			Must(io.ReadFull(w.Reader, got[at:at+piece]))(t)
		}
		if rest := Must(io.ReadAll(w.Reader))(t); len(rest) > 0 || !bytes.Equal(got, payload) {
			t.Fatalf("run %d: the bytes differ", run)
		}
		w.Close()
	}
}

func TestAHalfCloseIsPassedOnInBothDirections(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	heard := make(chan string, 1)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		conn := SwitchProtocols(w, r)
		defer conn.Close()
		if r.URL.Query().Has("first") {
			conn.CloseWrite()
		}
		all, _ := io.ReadAll(conn)
		heard <- string(all)
		conn.Write([]byte("after your end"))
	})
	w := g.As(t, alice).Dial()
	// These bytes come with the request, ahead of the 101.
	w.AskWithBody("GET "+ExecPath, "early, ", SPDY()...).Is(t, 101)
	io.WriteString(w, "then the end")
	Check(t, w.CloseWrite())
	Equal(t, string(Must(io.ReadAll(w.Reader))(t)), "after your end")
	Equal(t, Receive(t, "the upstream", heard), "early, then the end")

	w = g.As(t, alice).Dial()
	w.Ask("POST "+ExecPath+"?first", SPDY()...).Is(t, 101)
	Equal(t, len(Must(io.ReadAll(w.Reader))(t)), 0)
	io.WriteString(w, "after your end")
	w.Close()
	Equal(t, Receive(t, "the upstream", heard), "after your end")
}

func TestWhenEitherSideEndsSoDoesTheOtherAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	ops := Must(Lab(t).FreeAddr())(t)
	g, m, alice := Mocked(t, "opsListen: "+ops)
	var upstreams sync.WaitGroup
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		defer upstreams.Done()
		how := r.URL.Query().Get("upstream")
		if r.Header.Get("Upgrade") == "" {
			Flush(w)
			if how == "resets" {
				panic(http.ErrAbortHandler)
			} else if how != "closes" {
				<-r.Context().Done()
			}
			return
		}
		conn := SwitchProtocols(w, r)
		switch how {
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
	c := g.As(t, alice)
	round := func() {
		for _, request := range [][]string{
			append([]string{"GET " + ExecPath + "?"}, Upgrade()...), append([]string{"POST " + ExecPath + "?"}, SPDY()...),
			{"GET /api/v1/pods?watch=1&"}, {"GET /api/v1/namespaces/a/pods/b/log?follow=1&"},
		} {
			for _, how := range []string{"upstream=closes", "upstream=resets", "client=closes", "client=resets"} {
				upstreams.Add(1)
				w := c.Dial()
				fmt.Fprintf(w, "%s%s HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\n%s\r\n",
					request[0], how, alice.Token, strings.Join(append(request[1:], ""), "\r\n"))
				res, err := http.ReadResponse(w.Reader, nil)
				if err == nil && strings.HasPrefix(how, "upstream") {
					if res.StatusCode == http.StatusSwitchingProtocols {
						res.Body = io.NopCloser(w.Reader)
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
		Receive(t, "every upstream to end", done)
	}
	round()
	goroutines := Metric(t, ops, "go_goroutines")
	for range 10 {
		round()
	}
	Eventually(t, func() error {
		// One goroutine left by any of the sixteen endings would be ten.
		if now := Metric(t, ops, "go_goroutines"); now > goroutines+5 {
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
