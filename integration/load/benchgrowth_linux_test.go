package load

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// judgeGrowth runs a job at a size and at ten times that. The job returns how long each of its rounds took.
func judgeGrowth(b *testing.B, what string, size int, job func(size int) []float64) {
	for b.Loop() {
		small, large := quantile(job(size), 0.5), quantile(job(10*size), 0.5)
		show(fmt.Sprintf(what, size), small, "ms")
		show(fmt.Sprintf(what, 10*size), large, "ms")
		judge("the second against the first", large/small, "x", 15)
	}
}

func timed(rounds int, job func(round int)) (milliseconds []float64) {
	for round := range rounds {
		began := time.Now()
		job(round)
		milliseconds = append(milliseconds, time.Since(began).Seconds()*1000)
	}
	return milliseconds
}

func BenchmarkGrowthOfDenyRules(b *testing.B) {
	judgeGrowth(b, "a start with %d deny rules", 1000, func(size int) (took []float64) {
		g := StartGateway(b, OnEtcd(b, SharedEtcd(b).Addr, "/"+Unique("rules"), ""), "--log-level", "info")
		admin := g.As(b, g.Admin())
		for i := range size {
			rule := DenyManifest(fmt.Sprint("r", i),
				fmt.Sprintf("subjects: [{kind: Group, name: g%d}], rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get]}]", i))
			admin.Send("POST", OwnPath+"denyrules", rule, AsYAML).Is(b, 201)
		}
		for range 5 {
			Check(b, g.Stop())
			took = append(took, timed(1, func(int) { g.StartAgain(b) })...)
		}
		return took
	})
}

// watchers is open watches, each of which has been read up to its latest event.
type watchers []*bufio.Reader

func openWatchers(b *testing.B, c *Caller, path string, count, initialEvents int) (open watchers) {
	c.Client.Timeout = 0
	for range count {
		open = append(open, bufio.NewReader(c.Open(path).Body))
	}
	open.await(b, initialEvents)
	return open
}

func (open watchers) await(b *testing.B, events int) {
	var reading sync.WaitGroup
	for _, w := range open {
		reading.Go(func() {
			for range events {
				if _, err := w.ReadString('\n'); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	reading.Wait()
}

func BenchmarkGrowthOfNamespaceWatches(b *testing.B) {
	judgeGrowth(b, "a change, until 50 watches of %d namespaces have it", 500, func(size int) []float64 {
		changes := make(chan corev1.Namespace)
		m, _ := largeCluster(b, size, func(s *httptest.Server) {
			others := s.Config.Handler
			s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == NamespacesPath && r.URL.Query().Has("watch") {
					serveChanges(w, r, changes)
				} else {
					others.ServeHTTP(w, r)
				}
			})
		})
		// Without the namespace lifecycle, only one mirror watches the namespaces.
		g := StartGateway(b, fmt.Sprintf("clusters: [{name: a, kubeconfig: %s}]\nadmission: {hooks: [AdmissionPolicy]}", m.Kubeconfig),
			"--log-level", "info")
		c := g.As(b, g.NewAccount(b, "tenant", "everywhere"))
		Eventually(b, func() error { return c.Get(NamespacesPath).Expect(200) })
		open := openWatchers(b, c, NamespacesPath+"?watch=1", 50, size)
		return timed(21, func(round int) {
			changes <- corev1.Namespace{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
				ObjectMeta: metav1.ObjectMeta{Name: "n1", ResourceVersion: fmt.Sprint(10 + round)},
			}
			open.await(b, 1)
		})
	})
}

func serveChanges[T any](w http.ResponseWriter, r *http.Request, changes <-chan T) {
	w.Header().Set("Content-Type", "application/json")
	for Flush(w); ; Flush(w) {
		select {
		case <-r.Context().Done():
			return
		case object := <-changes:
			json.NewEncoder(w).Encode(map[string]any{"type": "MODIFIED", "object": object})
		}
	}
}

func BenchmarkGrowthOfOwnWatches(b *testing.B) {
	judgeGrowth(b, "an edit, until %d watches of one's tokens have it", 500, func(size int) []float64 {
		g := StartGateway(b, "", "--log-level", "info")
		c := g.As(b, g.NewAccount(b, "watcher"))
		open := openWatchers(b, c, TokensPath+"?watch=1", size, 1)
		defer func() { show(fmt.Sprintf("resident with %d", size), residentMiB(b, g.PID()), "MiB") }()
		return timed(11, func(round int) {
			c.Send("PATCH", TokensPath+"/"+NameOf(c.Token), fmt.Sprintf(`{"metadata":{"labels":{"a":"%d"}}}`, round), AsMerge).Is(b, 200)
			open.await(b, 1)
		})
	})
}

// BenchmarkCountedMemory holds what the budget counts for 10,000 watches against what they take. It fails if one is refused.
func BenchmarkCountedMemory(b *testing.B) {
	const watches = 10_000
	u := cheapUpstream(b)
	for b.Loop() {
		for _, kind := range []struct {
			name, path, memory string
			http2              bool
		}{
			{"a cluster's, on HTTP/2, in 512 MiB", watchPath, "512MiB", true},
			{"the own API's, with no limit", TokensPath + "?watch=1", "", true},
			{"a cluster's, on HTTP/1.1, with no limit", watchPath, "", false},
		} {
			g := StartLimited(b, 2*watches, kind.memory, "", "--upstream-kubeconfig", u.kubeconfig)
			c := g.Caller(b, g.NewAccount(b, "watcher", "all").Token, nil, kind.http2)
			c.Client.Timeout = 0
			before := residentMiB(b, g.PID())
			var open []io.Closer
			for range watches {
				open = append(open, c.Open(kind.path).Body)
			}
			time.Sleep(8 * time.Second) // The garbage is collected.
			fmt.Println(kind.name)
			show("resident for each", (residentMiB(b, g.PID())-before)*1024/watches, "KiB")
			show("counted for each", float64(Metric(b, g.Ops, `gatehouse_budget_used_bytes{callers="users"}`))/1024/watches, "KiB")
			show("peak resident", statusMiB(b, g.PID(), "VmHWM"), "MiB")
			for _, watch := range open {
				watch.Close()
			}
		}
	}
}
