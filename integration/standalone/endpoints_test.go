package standalone

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// sibling makes a mock another server of m's cluster.
func sibling(m *Mock, handler http.HandlerFunc) func(*httptest.Server) {
	return func(s *httptest.Server) { s.TLS, s.Config.Handler = m.TLS, handler }
}

func TestRequestsTakeTurnsAmongTheServersThatAreReady(t *testing.T) {
	t.Parallel()
	var leaving atomic.Bool
	var served [2]atomic.Int32
	var addresses []string
	m := StartMock(t)
	for i := range served {
		addresses = append(addresses, StartMock(t, sibling(m, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/readyz":
				if i == 0 && leaving.Load() {
					w.WriteHeader(http.StatusInternalServerError)
				}
			case "/api/v1/pods":
				served[i].Add(1)
			case "/api/v1/nodes":
				Flush(w)
				<-r.Context().Done()
			default:
				m.ServeHTTP(w, r)
			}
		})).Listener.Addr().String())
	}
	g := WithEndpoints(t, m.Listener.Addr().String(), m.Kubeconfig, addresses...)
	c := g.As(t, g.TokenFor(t, g.AddUser(t, "alice", "all")))
	ten := func() []int32 {
		for range 10 {
			c.Get("/api/v1/pods").Is(t, 200)
		}
		return []int32{served[0].Swap(0), served[1].Swap(0)}
	}
	Equal(t, ten(), []int32{5, 5})
	c.Stream("/api/v1/nodes?watch=1")
	c.Stream("/api/v1/nodes?watch=1")
	leaving.Store(true)
	Eventually(t, func() error { return Containing(g.Log(), "its /readyz answered 500") })
	Equal(t, ten(), []int32{0, 10})
	// One that is shutting down ends its own streams, in its own time.
	Equal(t, strings.Count(g.As(t, g.Admin()).Get(SessionsPath).Body, `"user":"alice"`), 2)

	for endpoints, want := range map[string]string{
		"[http://a]": "https://HOST", "[https://a/api]": "nothing after it", "[https://a, 'https://A:443']": "twice",
	} {
		Fails(t, Account{}.CLI(t, "config", "check",
			WriteFile(t, "config.yaml", []byte("clusters: [{kubeconfig: "+m.Kubeconfig+", endpoints: "+endpoints+"}]"))), want)
	}
}
