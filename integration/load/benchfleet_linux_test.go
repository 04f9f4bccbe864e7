package load

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/server"
)

// throughConnector is the same gateway as the one of the name token, but for the way to its cluster.
func (u *upstream) throughConnector(b *testing.B, via func(gateway string) string) subject {
	g := StartReplica(b, nil, "limits: {callers: [{requestsPerSecond: 1000000}]}", "--log-level", "info")
	c := g.ConnectorFor
	if u.mock != nil {
		c = func(t testing.TB, token string) Connector { return g.ConnectorIn(t, u.mock, joined, token) }
	}
	connector := c(b, g.AddCluster(b, joined)).Via(via(g.Addr)).Start(b)
	g.AwaitConnectors(b, joined, 1)
	alice := g.TokenFor(b, addBenchUser(b, g, u))
	s := subject{name: "gateway and connector", pids: []int{g.PID(), connector.PID()}, connect: func() *Caller {
		c := g.As(b, alice).At(joined)
		c.Client.Timeout = 0
		return c
	}}
	Eventually(b, func() error { return s.connect().Get(u.small).Expect(200) })
	return s
}

func BenchmarkFleetCPUPerRequest(b *testing.B) {
	beforeBoth(b, func(b *testing.B, u *upstream) {
		_, plain := u.gateway(b, "gateway alone, ", "")
		subjects := []subject{plain[0], u.throughConnector(b, func(gateway string) string { return gateway })}
		for b.Loop() {
			compareCPU(b, subjects, func(string) float64 { return 1.8 }, getting(b, subjects, u.small, 900))
		}
	})
}

// BenchmarkFleetFarList has 50 ms in each direction between the cluster and whoever is next.
func BenchmarkFleetFarList(b *testing.B) {
	const delay = 50 * time.Millisecond
	u := cheapUpstream(b)
	far := &upstream{addr: delayed(b, u.addr, delay), caFile: u.caFile, small: u.small}
	subjects := []subject{far.direct(b), u.throughConnector(b, func(gateway string) string { return delayed(b, gateway, delay) })}
	for b.Loop() {
		var speeds [2][]float64
		for range 3 {
			for i, s := range subjects {
				c := s.connect()
				fetch(c, u.small)
				began := time.Now()
				_, size := fetch(c, hugePath)
				Equal(b, size, hugeBytes)
				speeds[i] = append(speeds[i], hugeBytes/(1<<20)/time.Since(began).Seconds())
			}
		}
		direct, tunnelled := quantile(speeds[0], 0.5), quantile(speeds[1], 0.5)
		show("direct, with client-go's HTTP/2", direct, "MiB/s")
		show("through a connector", tunnelled, "MiB/s")
		judge("the share of the direct speed that is lost", 100*(1-tunnelled/direct), "%", 30)
	}
}

// delayed returns an address from which bytes take some time to another, and as long back. It limits no rate.
func delayed(b *testing.B, to string, delay time.Duration) string {
	type packet struct {
		due  time.Time
		data []byte
	}
	pass := func(to, from net.Conn) {
		packets := make(chan packet, 10_000)
		go func() {
			defer to.Close()
			for p := range packets {
				time.Sleep(time.Until(p.due))
				to.Write(p.data)
			}
		}()
		defer close(packets)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{time.Now().Add(delay), bytes.Clone(buffer[:n])}
		}
	}
	listener := Must((&net.ListenConfig{}).Listen(b.Context(), "tcp", "127.0.0.1:0"))(b)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := (&net.Dialer{}).DialContext(b.Context(), "tcp", to); err == nil {
				go pass(client, server)
				go pass(server, client)
			}
		}
	}()
	return listener.Addr().String()
}

// replaying stands in for any number of idle clusters. It repeats what the shared cluster has answered to each
// list, to discovery and to each renewal, and holds each watch open for its time.
func replaying(b *testing.B) *Mock {
	var answers sync.Map
	cluster := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: SharedCluster(b).Addr})
			r.Out.Header.Del("Authorization")
		},
		Transport: Must(rest.TransportFor(ClusterAdmin(b).Config(b, "")))(b),
	}
	return StartMock(b, func(s *httptest.Server) {
		mock := s.Config.Handler
		s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if first, rest, _ := strings.Cut(r.URL.Path[1:], "/"); strings.HasPrefix(first, "uid-") {
				r.URL.Path = "/" + rest
				r.Header.Set("Authorization", "Bearer "+first)
			}
			switch life, _ := time.ParseDuration(r.URL.Query().Get("timeoutSeconds") + "s"); {
			case strings.HasSuffix(r.URL.Path, "reviews") || r.UserAgent() == "gatehouse/connector":
				mock.ServeHTTP(w, r)
			case strings.HasSuffix(r.URL.Path, "/kube-system"):
				ServeConnector(w, r)
			case r.URL.Query().Has("watch"):
				w.Header().Set("Content-Type", "application/json")
				Flush(w)
				select {
				case <-r.Context().Done():
				case <-time.After(life):
				}
			default:
				first, _ := answers.LoadOrStore(r.URL.RequestURI()+r.Header.Get("Accept")+r.Header.Get("If-None-Match"),
					sync.OnceValue(func() *httptest.ResponseRecorder {
						recorded := httptest.NewRecorder()
						cluster.ServeHTTP(recorded, r.WithContext(b.Context()))
						return recorded
					}))
				answer := first.(func() *httptest.ResponseRecorder)()
				maps.Copy(w.Header(), answer.Header())
				w.WriteHeader(answer.Code)
				w.Write(answer.Body.Bytes())
			}
		})
	})
}

var idleClusters = flag.Int("bench.clusters", 1000, "how many clusters BenchmarkFleetIdle has")

func BenchmarkFleetIdle(b *testing.B) {
	m := replaying(b)
	b.Run("connectors", func(b *testing.B) {
		g := StartReplica(b, nil, "", "--log-level", "info")
		startConnectors(b, g, m)
		awaitClusters(b, g)
		Check(b, g.Stop())
		measureIdle(b, g)
	})
	b.Run("file", func(b *testing.B) {
		config := "OPS\ndefaultCluster: c0\nclusters:\n"
		for i := range *idleClusters {
			config += fmt.Sprintf("- {name: c%d, kubeconfig: %s}\n", i, enrolledAs(b, m, fmt.Sprint("uid-", i)))
		}
		g := StartReplica(b, nil, "", "--log-level", "info")
		Check(b, g.Stop())
		Check(b, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte(strings.Replace(config, "OPS", "opsListen: "+g.Ops, 1)),
			0o600))
		measureIdle(b, g)
	})
}

// enrolledAs returns a kubeconfig with an account for each component, as enrolling makes it. Its server's path names a cluster.
func enrolledAs(b *testing.B, m *Mock, uid string) string {
	config := Must(clientcmd.LoadFromFile(Enrolled(b)))(b)
	for _, cluster := range config.Clusters {
		cluster.Server, cluster.CertificateAuthorityData = m.URL+"/"+uid, m.CA.Pair.Cert
	}
	return WriteFile(b, "kubeconfig", Must(clientcmd.Write(*config))(b))
}

// startConnectors runs them in this process, since a thousand processes would not fit.
func startConnectors(b *testing.B, g *Replica, m *Mock) {
	m.AnswerComponent("connector", ServeConnector)
	host, port, _ := net.SplitHostPort(m.Listener.Addr().String())
	b.Setenv("KUBERNETES_SERVICE_HOST", host)
	b.Setenv("KUBERNETES_SERVICE_PORT", port)
	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	admin, ca := g.As(b, g.Admin()), []byte(ReadFile(b, g.Data("pki/ca.crt")))
	for i := range *idleClusters {
		added := admin.Send("POST", ClustersPath, fmt.Sprintf(`{"metadata":{"name":"c%d"}}`, i)).Is(b, 201)
		dir := filepath.Dir(WriteFile(b, "token", fmt.Append(nil, "uid-", i)))
		Check(b, os.WriteFile(filepath.Join(dir, "ca.crt"), m.CA.Pair.Cert, 0o600))
		connector := server.Connector{
			Gateway: g.URL(), GatewayCA: func(context.Context) ([]byte, error) { return ca, nil }, ServiceAccountDir: dir, StateDir: dir,
			TokenFile: WriteFile(b, "join", []byte(Decode[v1.Cluster](b, added.Body).Status.JoinToken.Token)),
			Logger:    slog.New(slog.DiscardHandler),
		}
		running.Go(func() {
			if err := server.Connect(b.Context(), connector); err != nil {
				b.Error(err)
			}
		})
	}
}

func servedClusters(b *testing.B, g *Replica) (count int) {
	for name, value := range Must(g.Samples())(b) {
		if strings.HasPrefix(name, "gatehouse_cluster_ready{") {
			count += int(value)
		}
	}
	return count
}

func awaitClusters(b *testing.B, g *Replica) {
	for began := time.Now(); servedClusters(b, g) < *idleClusters; time.Sleep(2 * time.Second) {
		if time.Since(began) > 5*time.Minute {
			b.Fatalf("only %d clusters are served", servedClusters(b, g))
		}
	}
}

// measureIdle starts a gateway that has been stopped. Its CPU is taken over a time that holds each periodic job once.
func measureIdle(b *testing.B, g *Replica) {
	began := time.Now()
	g.StartAgain(b)
	show("ready after", time.Since(began).Seconds(), "s")
	judge("clusters that had synced by then", float64(servedClusters(b, g)), "", float64(*idleClusters-1))
	awaitClusters(b, g)
	show("all had synced after", time.Since(began).Seconds(), "s")
	time.Sleep(10 * time.Second)
	gateway := subject{pids: []int{g.PID()}}
	for b.Loop() {
		before := gateway.cpu(b)
		time.Sleep(*idleTime)
		judge("CPU while idle", 100*(gateway.cpu(b)-before).Seconds()/idleTime.Seconds(), "%", 10)
		show("resident memory", residentMiB(b, g.PID()), "MiB")
		judge("resident memory at its peak", statusMiB(b, g.PID(), "VmHWM"), "MiB", 1536)
	}
	Equal(b, servedClusters(b, g), *idleClusters)
	Lacks(b, g.Log(), "level=WARN")
}

var idleTime = flag.Duration("bench.idle", 5*time.Minute, "how long BenchmarkFleetIdle measures the CPU")
