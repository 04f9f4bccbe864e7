package standalone

import (
	"io"
	"net/http"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// answerWithProtocol echoes the request's ID, as an API server does.
func answerWithProtocol(w http.ResponseWriter, r *http.Request) {
	w.Header()["Audit-Id"] = r.Header["Audit-Id"]
	io.WriteString(w, r.Proto)
}

// keepBusy sends reads until one has gone over a plain connection.
func keepBusy(t *testing.T, c *Caller) {
	t.Helper()
	Eventually(t, func() error {
		for range 50 {
			c.Get("/api").Is(t, 200)
		}
		return c.Get("/api").Expect(200, "HTTP/1.1")
	})
}

func TestOnlyAUsersShortReadsTakePlainConnections(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "authentication: {anonymous: {enabled: true}}")
	m.Answer(answerWithProtocol)
	c := g.As(t, alice)
	keepBusy(t, c)
	m.Take()
	c.Get("/api/v1/pods").Is(t, 200, "HTTP/1.1")
	seen := m.One(t).Header
	Equal(t, []string{seen.Get("Impersonate-User"), seen.Get("Impersonate-Group"), seen.Get("Authorization")},
		[]string{"alice", "all", "Bearer " + MockCredential})
	for _, stream := range []string{"pods?watch=1", "pods/p/log", "services/s/proxy/x"} {
		c.Get("/api/v1/namespaces/n/"+stream).Is(t, 200, "HTTP/2.0")
	}
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
		c.Send(method, "/api/v1/namespaces/n/pods/p", "{}").Is(t, 200, "HTTP/2.0")
	}
}

func TestAPlainConnectionsFailuresAreHiddenAsAnyOthers(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	link := NewRelay(t, m.Listener.Addr().String()).Open()
	g := StartGateway(t, "pingInterval: 1s", "--upstream-kubeconfig", link.InFrontOf(m.Kubeconfig))
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/half") {
			answerWithProtocol(w, r)
			Flush(w)
		}
		if r.URL.Path != "/api" && r.ProtoMajor == 1 {
			panic(http.ErrAbortHandler)
		}
		answerWithProtocol(w, r)
	})
	c := g.As(t, g.Admin())

	keepBusy(t, c)
	c.Get("/api/v1/namespaces/dropped").Is(t, 200, "HTTP/2.0")

	keepBusy(t, c)
	res := c.Open("/api/v1/namespaces/half")
	if body, err := io.ReadAll(res.Body); err == nil {
		t.Errorf("half a reply passed for the whole: %q", body)
	}

	keepBusy(t, c)
	link.Cut()
	link.Open()
	c.Get("/api").Is(t, 200)

	keepBusy(t, c)
	link.Freeze()
	c.Get("/api").Is(t, 200, "HTTP/2.0")
}
