package standalone

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// readWithoutPause reads until its result is called, which demands that no read has failed.
func readWithoutPause(t *testing.T, c *Caller, path string) (end func()) {
	var reading sync.WaitGroup
	var ended atomic.Bool
	reading.Go(func() {
		for ; !ended.Load(); time.Sleep(10 * time.Millisecond) {
			if err := c.Get(path).Expect(200); err != nil {
				t.Errorf("a read has failed: %v", err)
				return
			}
		}
	})
	end = func() {
		ended.Store(true)
		reading.Wait()
	}
	t.Cleanup(end)
	return end
}

func TestTwoConnectorsAndTwoReplicas(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	one, other := StartFleetPair(t, "audit: {path: audit.log}\n")
	first := one.JoinMock(t, m, "edge")
	other.AwaitConnectors(t, "edge", 1)
	account := other.NewAccount(t, "alice", "all")
	alice := other.As(t, account)

	t.Run("the user's replica decides and audits and the other only relays", func(t *testing.T) {
		got := alice.Get(podsOf("edge")).Is(t, 200)
		Contains(t, m.One(t).String(), "Impersonate-User:["+account.Name, "X-Forwarded-For:[127.0.0.1]")
		Equal(t, other.EventOf(t, got).User.Username, account.Name)
		Lacks(t, one.AuditLog(t), got.Header.Get("Audit-Id"))
		Check(t, one.Reports("gatehouse_tunnels 1"))
		Check(t, other.Reports("gatehouse_tunnels 0", `gatehouse_cluster_connectors{cluster="edge"} 1`))
	})

	t.Run("no certificate that was issued passes for a replica's", func(t *testing.T) {
		for _, pair := range []*lab.Pair{one.Admin().Pair(t), one.CertFor(t, account.Name).Pair(t),
			new(Must(one.Authority(t).Server())(t)), nil} {
			config := &tls.Config{NextProtos: []string{"gatehouse-replica/1"}, InsecureSkipVerify: true}
			if pair != nil {
				config.Certificates = []tls.Certificate{Must(pair.TLS())(t)}
			}
			conn := Must((&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", one.Addr))(t)
			Check(t, conn.SetDeadline(time.Now().Add(Patience)))
			_, err := conn.Read(make([]byte, 1))
			Contains(t, fmt.Sprint(err), "remote error: tls:", "certificate")
			conn.Close()
		}
	})

	t.Run("a cluster that joins both at once gets one name", func(t *testing.T) {
		for round := range 4 {
			name := fmt.Sprint("twin-", round)
			a, b := one.ConnectorIn(t, m, name, one.AddCluster(t, name+"a")), other.ConnectorIn(t, m, name, other.AddCluster(t, name+"b"))
			a, b = *a.Start(t), *b.Start(t)
			Eventually(t, func() error { return Containing(a.Log()+b.Log(), "known to the gateway already", "msg=connected") })
		}
	})

	second := first.Via(other.Addr).Start(t)
	one.AwaitConnectors(t, "edge", 2)
	other.AwaitConnectors(t, "edge", 2)

	t.Run("a write that was cut is not repeated", func(t *testing.T) {
		inUse := second
		m.Answer(func(_ http.ResponseWriter, r *http.Request) {
			inUse.Kill()
			<-r.Context().Done()
		})
		alice.Send("POST", "/clusters/edge/api/v1/nodes", "{}").Is(t, 502, "may or may not have been carried out")
		m.One(t)
		m.Answer(nil)
	})

	end := readWithoutPause(t, alice, podsOf("edge"))
	second = second.Start(t)
	other.AwaitConnectors(t, "edge", 2)
	Check(t, second.Stop())
	second = second.Start(t)
	other.AwaitConnectors(t, "edge", 2)
	second.Kill()
	second.Start(t)
	other.AwaitConnectors(t, "edge", 2)
	Check(t, one.Stop())
	other.AwaitConnectors(t, "edge", 1)
	end()
}

func TestATunnelLastsOnAHostileWay(t *testing.T) {
	t.Parallel()
	g, m := StartGateway(t, "pingInterval: 300ms"), StartMock(t)
	alice := g.As(t, g.NewAccount(t, "alice", "all"))
	m.Answer(HoldOpen)

	t.Run("an HTTPS proxy and a load balancer that ends TLS and cuts idle connections", func(t *testing.T) {
		balancer := httptest.NewTLSServer(&httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: g.Addr}) },
			Transport: g.Caller(t, "", nil, false).Client.Transport,
		})
		defer balancer.Close()
		idle := NewRelay(t, balancer.Listener.Addr().String())
		idle.IdleLimit = time.Second
		// No proxy is used for loopback, so the gateway has a name that only this one knows, and that its certificate has.
		proxy := httptest.NewServer(connectingTo(idle.Open().Addr, "example.com:443"))
		defer proxy.Close()
		c := g.ConnectorIn(t, m, "far", g.AddCluster(t, "far")).Via("example.com")
		c.CAFile, c.Env = WriteFile(t, "ca.crt", pki.Encode(balancer.Certificate())), append(c.Env, "HTTPS_PROXY="+proxy.URL, "NO_PROXY=",
			"no_proxy=")
		defer c.Start(t).Kill()
		g.AwaitConnectors(t, "far", 1)
		open := LiveStreams{}
		open.Follow("watch", alice.Stream(podsOf("far")+"?watch=1").Body)
		time.Sleep(2 * idle.IdleLimit)
		open.AllOpen(t)
	})

	t.Run("a new tunnel wins over one whose packets are dropped", func(t *testing.T) {
		way := NewRelay(t, g.Addr).Open()
		c := g.ConnectorIn(t, m, "dropped", g.AddCluster(t, "dropped")).Via(way.Addr).Start(t)
		g.AwaitConnectors(t, "dropped", 1)
		way.Freeze()
		c.Kill()
		c.Start(t)
		Eventually(t, func() error { return Containing(g.Log(), `"a connector has gone" cluster=dropped`) })
		g.AwaitConnectors(t, "dropped", 1)
		alice.Get(podsOf("dropped")).Is(t, 200)
	})

	t.Run("clients that stop reading hold up nobody", func(t *testing.T) {
		g.JoinMock(t, m, "logs")
		var sent atomic.Int64
		m.Answer(func(w http.ResponseWriter, r *http.Request) {
			for chunk := make([]byte, 32<<10); strings.HasSuffix(r.URL.Path, "/log"); sent.Add(int64(len(chunk))) {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
		})
		const clients = 20
		for range clients {
			defer g.Caller(t, "", g.Admin().Pair(t), true).Stream(podsOf("logs") + "/p/log?follow=true").Body.Close()
		}
		Eventually(t, func() error {
			before := sent.Load()
			time.Sleep(300 * time.Millisecond)
			if sent.Load() != before {
				return errors.New("the logs still flow")
			}
			return nil
		})
		alice.Get(podsOf("logs")).Is(t, 200)
		// A client's own window is 4 MiB.
		if held := sent.Load(); held > clients*6<<20 {
			t.Errorf("%d MiB are on their way", held>>20)
		}
	})
}

// connectingTo is an HTTPS proxy that knows one host.
func connectingTo(addr, host string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		server, err := (&net.Dialer{}).DialContext(r.Context(), "tcp", addr)
		if err != nil || r.Method != http.MethodConnect || r.Host != host {
			http.Error(w, fmt.Sprint("no way to ", r.Host, err), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			io.Copy(server, client)
			server.Close()
		}()
		io.Copy(client, server)
	}
}
