package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// withEndpoints starts a gateway whose kubeconfig names an address at which nothing listens.
func withEndpoints(t *testing.T, server, kubeconfig string, endpoints ...string) *gateway {
	t.Helper()
	return startGateway(t, fmt.Sprintf("clusters: [{kubeconfig: %s, endpoints: ['https://%s']}]",
		newRelay(t, server).inFrontOf(kubeconfig), strings.Join(endpoints, "', 'https://")))
}

// sibling makes a mock another server of m's cluster.
func sibling(m *mock, handler http.HandlerFunc) func(*httptest.Server) {
	return func(s *httptest.Server) { s.TLS, s.Config.Handler = m.TLS, handler }
}

func TestRequestsFailOverAndStrandedWatchesEnd(t *testing.T) {
	t.Parallel()
	one, other, namespace := newRelay(t, theCluster.Addr).open(), newRelay(t, theCluster.Addr), newNamespace(t)
	g := withEndpoints(t, theCluster.Addr, enrolled, one.addr, other.addr)
	name := g.addUser(t, unique("balanced"))
	bind(t, namespace, "edit", user(name))
	c := g.as(t, g.tokenFor(t, name)).awaitRight(namespace)
	works := func() {
		t.Helper()
		for range 4 {
			c.get(configMaps(namespace)).is(t, 200)
			c.send("POST", configMaps(namespace), `{"metadata":{"generateName":"c"}}`).is(t, 201)
		}
	}
	works()
	contains(t, g.admin().cli(t, "doctor").Stdout, "the API server "+other.addr, "at least one of its endpoints answers")
	stranded := liveStreams{}
	stranded.follow("watch", c.stream(configMaps(namespace)+"?watch=1").Body)
	other.open()
	eventually(t, func() error { return containing(g.Log(), "ready again") })

	// It takes connections and forwards nothing, as a frozen machine's kernel does.
	one.deaf.Store(true)
	one.freeze()
	c.get(configMaps(namespace)).is(t, 200)
	stranded.allEnd(t)
	works()

	one.deaf.Store(false)
	eventually(t, func() error { return containing(g.Log(), `ready again" cluster=default endpoint=`+one.addr) })
	other.cut()
	c.get(configMaps(namespace)).is(t, 200)
	c.get(configMaps(namespace)).is(t, 200)
	eventually(t, func() error {
		return c.send("POST", configMaps(namespace), `{"metadata":{"generateName":"c"}}`).expect(201)
	})
}

func TestRequestsTakeTurnsAmongTheServersThatAreReady(t *testing.T) {
	t.Parallel()
	var leaving atomic.Bool
	var served [2]atomic.Int32
	var addresses []string
	m := startMock(t)
	for i := range served {
		addresses = append(addresses, startMock(t, sibling(m, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/readyz":
				if i == 0 && leaving.Load() {
					w.WriteHeader(http.StatusInternalServerError)
				}
			case "/api/v1/pods":
				served[i].Add(1)
			case "/api/v1/nodes":
				flush(w)
				<-r.Context().Done()
			default:
				m.ServeHTTP(w, r)
			}
		})).Listener.Addr().String())
	}
	g := withEndpoints(t, m.Listener.Addr().String(), m.kubeconfig, addresses...)
	c := g.as(t, g.tokenFor(t, g.addUser(t, "alice", "all")))
	ten := func() []int32 {
		for range 10 {
			c.get("/api/v1/pods").is(t, 200)
		}
		return []int32{served[0].Swap(0), served[1].Swap(0)}
	}
	equal(t, ten(), []int32{5, 5})
	c.stream("/api/v1/nodes?watch=1")
	c.stream("/api/v1/nodes?watch=1")
	leaving.Store(true)
	eventually(t, func() error { return containing(g.Log(), "its /readyz answered 500") })
	equal(t, ten(), []int32{0, 10})
	// One that is shutting down ends its own streams, in its own time.
	equal(t, strings.Count(g.as(t, g.admin()).get(sessionsPath).body, `"user":"alice"`), 2)

	for endpoints, want := range map[string]string{"[http://a]": "https://HOST", "[https://a/api]": "nothing after it", "[https://a, 'https://A:443']": "twice"} {
		fails(t, account{}.cli(t, "config", "check", writeFile(t, "config.yaml", []byte("clusters: [{kubeconfig: "+m.kubeconfig+", endpoints: "+endpoints+"}]"))), want)
	}
}

func TestEveryServerIsVerifiedAndMustTakeTheFrontProxy(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	var proving, unproved atomic.Int32
	mute := startMock(t, func(s *httptest.Server) {
		s.TLS.Certificates[0] = must(must(theCluster.CA.Server())(t).TLS())(t)
		s.Config.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
				proving.Add(1)
			} else if strings.HasPrefix(r.Header.Get("X-Remote-User"), "careful") {
				unproved.Add(1)
			}
			if r.URL.Path != "/readyz" {
				panic(http.ErrAbortHandler)
			}
		})
	})
	stranger := startMock(t, func(s *httptest.Server) {
		s.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	})
	careless := startMock(t, func(s *httptest.Server) {
		s.TLS.Certificates[0] = must(must(theCluster.CA.Server())(t).TLS())(t)
		s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if w.Header().Set("Content-Type", "application/json"); !strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") && r.URL.Path != "/readyz" {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview","status":{"userInfo":{"username":"front-proxy"}}}`)
		})
	})
	cluster := func(name string, other *mock) string {
		return fmt.Sprintf("- {name: %s, kubeconfig: %s, handoff: requestHeader, frontProxy: {certFile: %s, keyFile: %s}, endpoints: [%q, %q]}\n",
			name, theCluster.AdminKubeconfig, theCluster.FrontProxyCert, theCluster.FrontProxyKey, other.URL, theCluster.URL())
	}
	g := startGateway(t, "clusters:\n"+cluster("strange", stranger)+cluster("mixed", careless)+cluster("mute", mute))
	c := g.as(t, g.newAccount(t, "careful"))
	eventually(t, func() error { return c.get("/clusters/strange/api").expect(200) })
	eventually(t, func() error { return c.get("/clusters/mute/api").expect(200) })
	for range 4 {
		c.get("/clusters/strange/api").is(t, 200)
		c.get("/clusters/mute/api").is(t, 200)
	}
	equal(t, []bool{proving.Load() > 0, unproved.Load() > 0}, []bool{true, false})
	equal(t, reached.Load(), false)
	eventually(t, func() error {
		return containing(g.Log(), "unknown authority", `takes the certificate as the user \"front-proxy\"`)
	})
	c.get("/clusters/mixed/api").is(t, 503)
}
