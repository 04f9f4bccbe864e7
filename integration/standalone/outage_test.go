package standalone

import (
	"net/http"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestADeadClusterIsRefusedAtOnceAndWithoutAnInvitationToRetry(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	relay := NewRelay(t, m.Listener.Addr().String()).Open()
	g := StartGateway(t, "", "--upstream-kubeconfig", relay.InFrontOf(m.Kubeconfig))
	alice := g.NewAccount(t, "alice", "all")
	c := g.As(t, alice)
	for name, fault := range map[string]struct{ begin, end func() }{
		"it refuses connections": {relay.Cut, func() { relay.Open() }},
		"it has gone silent":     {relay.Isolate, relay.Heal},
	} {
		t.Log(name)
		c.Get("/api").Is(t, 200)
		fault.begin()
		Fails(t, alice.Kubectl(t, "get", "--raw", "/clusters/default/api"), "has not answered for some seconds")
		for _, got := range []Reply{c.Get("/api"), c.Send("POST", "/api/v1/pods", "{}")} {
			Equal(t, got.Is(t, 503, "was not carried out").Header.Get("Retry-After"), "")
		}
		fault.end()
		Eventually(t, func() error { return c.Get("/api").Expect(200) })
	}
}

func TestASlowClusterIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartGateway(t, "", "--upstream-kubeconfig", m.Kubeconfig)
	c := g.As(t, g.NewAccount(t, "alice", "all"))
	c.Get("/api").Is(t, 200)
	m.AnswerComponent("catalog", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	m.Answer(func(http.ResponseWriter, *http.Request) { time.Sleep(5 * time.Second) })
	c.Get("/api/v1/pods").Is(t, 200)
}
