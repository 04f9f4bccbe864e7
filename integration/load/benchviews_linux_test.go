package load

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// BenchmarkViewsUnselected gives the user rules that redact and yield, of which none selects the request.
func BenchmarkViewsUnselected(b *testing.B) {
	u := cheapUpstream(b)
	_, plain := u.gateway(b, "without such rules, ", "")
	g, ruled := u.gateway(b, "with them, ", "")
	g.Deny(b, "alice", `effect: Redact, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
	g.Deny(b, "alice", `rules: [{apiGroups: [""], resources: [pods], verbs: ["*"]}],
		unless: {networks: [192.0.2.0/24], hours: [{from: "09:00", to: "18:00", timeZone: Europe/Berlin}]}`)
	subjects := []subject{plain[0], ruled[0]}
	for b.Loop() {
		compareCPU(b, subjects, func(string) float64 { return 1.05 }, getting(b, subjects, u.small, 900))
	}
}

func BenchmarkViewsRedactedList(b *testing.B) {
	for _, each := range []int{1 << 10, 1 << 20} {
		g, m, alice := Mocked(b, "")
		item := `{"metadata":{"name":"a","namespace":"b"},"data":{"k":"` + strings.Repeat("A", each) + `"}}`
		m.Answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			io.WriteString(w, `{"kind":"SecretList","apiVersion":"v1","items":[`+item)
			for range hugeBytes / each {
				io.WriteString(w, ","+item)
			}
			io.WriteString(w, "]}")
		})
		c := g.As(b, alice)
		fetch(c, "/api/v1/secrets")
		g.Deny(b, alice.Name, `effect: Redact, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
		// The gateway gives back what the set-up took, and the kernel forgets the peak so far.
		time.Sleep(5 * time.Second)
		Check(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", g.PID()), []byte("5"), 0))
		before, began := residentMiB(b, g.PID()), time.Now()
		c.Get("/api/v1/secrets").Is(b, 200, "values redacted")
		judge(fmt.Sprintf("more peak memory, secrets of %d KiB, in %.1f s", each>>10, time.Since(began).Seconds()),
			statusMiB(b, g.PID(), "VmHWM")-before, "MiB", 20)
	}
}

// BenchmarkViewsAllNamespaces has 10 ms in each direction between the gateway and the real API server.
func BenchmarkViewsAllNamespaces(b *testing.B) {
	far := strings.ReplaceAll(ReadFile(b, Enrolled(b)), SharedCluster(b).Addr, delayed(b, SharedCluster(b).Addr, 10*time.Millisecond))
	g := StartGateway(b, "clusters: [{projects: {allNamespaces: true}, kubeconfig: "+WriteFile(b, "far", []byte(far))+"}]",
		"--log-level", "info")
	tenant := g.NewAccount(b, "tenant")
	c := g.As(b, tenant)
	var paths []string
	for range 50 {
		namespace := NewNamespace(b)
		Seed(b, ConfigMaps(namespace), "{metadata: {name: one}}")
		Bind(b, namespace, "view", User(tenant.Name))
		paths = append(paths, ConfigMaps(namespace))
		c.AwaitRight(namespace)
	}
	median := func(paths ...string) float64 {
		var took []float64
		for range *rounds {
			began := time.Now()
			for _, path := range paths {
				c.Get(path).Is(b, 200, `"one"`)
			}
			took = append(took, float64(time.Since(began).Milliseconds()))
		}
		return quantile(took, 0.5)
	}
	inRow, merged := median(paths...), median("/api/v1/configmaps?limit=500")
	judge(fmt.Sprintf("50 namespaces, %.0f ms against %.0f ms in a row", merged, inRow), merged/inRow, "x", 0.5)
	for range 500 {
		Bind(b, NewNamespace(b), "view", User("another"))
	}
	judge("the same with 500 namespaces of others", median("/api/v1/configmaps?limit=500")/merged, "x", 1.2)
}
