package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestRequestsFailOverAndStrandedWatchesEnd(t *testing.T) {
	t.Parallel()
	one, other, namespace := NewRelay(t, SharedCluster(t).Addr).Open(), NewRelay(t, SharedCluster(t).Addr), NewNamespace(t)
	g := WithEndpoints(t, SharedCluster(t).Addr, Enrolled(t), one.Addr, other.Addr)
	name := g.AddUser(t, Unique("balanced"))
	Bind(t, namespace, "edit", User(name))
	c := g.As(t, g.TokenFor(t, name)).AwaitRight(namespace)
	works := func() {
		t.Helper()
		for range 4 {
			c.Get(ConfigMaps(namespace)).Is(t, 200)
			c.Send("POST", ConfigMaps(namespace), `{"metadata":{"generateName":"c"}}`).Is(t, 201)
		}
	}
	works()
	Contains(t, g.Admin().CLI(t, "doctor").Stdout, "the API server "+other.Addr, "at least one of its endpoints answers")
	stranded := LiveStreams{}
	stranded.Follow("watch", c.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	other.Open()
	Eventually(t, func() error { return Containing(g.Log(), "ready again") })

	// So many reads get plain connections to both, which must fail over as well.
	for range 200 {
		c.Get(ConfigMaps(namespace)+"?limit=1").Is(t, 200)
	}

	// It takes connections and forwards nothing, as a frozen machine's kernel does.
	one.Deaf.Store(true)
	one.Freeze()
	c.Get(ConfigMaps(namespace)).Is(t, 200)
	stranded.AllEnd(t)
	works()

	one.Deaf.Store(false)
	Eventually(t, func() error { return Containing(g.Log(), `ready again" cluster=default endpoint=`+one.Addr) })
	other.Cut()
	c.Get(ConfigMaps(namespace)).Is(t, 200)
	c.Get(ConfigMaps(namespace)).Is(t, 200)
	Eventually(t, func() error {
		return c.Send("POST", ConfigMaps(namespace), `{"metadata":{"generateName":"c"}}`).Expect(201)
	})
}

func TestEveryServerIsVerifiedAndMustTakeTheFrontProxy(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	var proving, unproved atomic.Int32
	mute := StartMock(t, func(s *httptest.Server) {
		s.TLS.Certificates[0] = Must(Must(SharedCluster(t).CA.Server())(t).TLS())(t)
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
	stranger := StartMock(t, func(s *httptest.Server) {
		s.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	})
	careless := StartMock(t, func(s *httptest.Server) {
		s.TLS.Certificates[0] = Must(Must(SharedCluster(t).CA.Server())(t).TLS())(t)
		s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if !strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") && r.URL.Path != "/readyz" {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview",`+
				`"status":{"userInfo":{"username":"front-proxy"}}}`)
		})
	})
	cluster := func(name string, other *Mock) string {
		return fmt.Sprintf("- {name: %s, kubeconfig: %s, handoff: requestHeader, "+
			"frontProxy: {certFile: %s, keyFile: %s}, endpoints: [%q, %q]}\n",
			name, SharedCluster(t).AdminKubeconfig, SharedCluster(t).FrontProxyCert,
			SharedCluster(t).FrontProxyKey, other.URL, SharedCluster(t).URL())
	}
	g := StartGateway(t, "clusters:\n"+cluster("strange", stranger)+cluster("mixed", careless)+cluster("mute", mute))
	c := g.As(t, g.NewAccount(t, "careful"))
	Eventually(t, func() error { return c.Get("/clusters/strange/api").Expect(200) })
	Eventually(t, func() error { return c.Get("/clusters/mute/api").Expect(200) })
	for range 4 {
		c.Get("/clusters/strange/api").Is(t, 200)
		c.Get("/clusters/mute/api").Is(t, 200)
	}
	Equal(t, []bool{proving.Load() > 0, unproved.Load() > 0}, []bool{true, false})
	Equal(t, reached.Load(), false)
	Eventually(t, func() error {
		return Containing(g.Log(), "unknown authority", `takes the certificate as the user \"front-proxy\"`)
	})
	c.Get("/clusters/mixed/api").Is(t, 503)
}
