package standalone

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestARunawayCallerIsLimitedAndNobodyElse(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, `
limits:
  callers:
  - {users: [hasty], requestsPerSecond: 1, burst: 3}
  - {groups: [robots], shared: true, streams: 1}
  - {requestsAtOnce: 1, streams: 2}`)
	held, release := make(chan struct{}), make(chan struct{})
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/slow"):
			held <- struct{}{}
			<-release
		case r.URL.RequestURI() == "/api/v1/pods?watch=1":
			Flush(w)
			<-r.Context().Done()
		}
	})
	const pods, watch = "/api/v1/pods", "/api/v1/pods?watch=1"
	as := func(name string, groups ...string) *Caller {
		return g.As(t, g.TokenFor(t, g.AddUser(t, name, append(groups, "all")...)))
	}
	first, second, bob := g.As(t, alice), g.As(t, g.CertFor(t, "alice")), as("bob")

	// Another credential and --as gain nothing; another user, destination or kind of request is apart.
	done := make(chan error)
	go func() { done <- first.Get("/api/v1/nodes/slow").Expect(200) }()
	<-held
	m.Take()
	refused := second.Get(pods)
	refused.Is(t, 429, "alice", "1 requests at once", "limits.callers[2]")
	Equal(t, refused.Header.Get("Retry-After"), "1")
	second.Send("GET", pods, "", "Impersonate-User: bob").Is(t, 429)
	g.Caller(t, alice.Token, nil, false).Get(pods, "Connection: Upgrade", "Upgrade: websocket").Is(t, 429)
	m.None(t)
	bob.Get(pods).Is(t, 200)
	second.Get("/gatehouse/apis").Is(t, 200)
	stream := second.Stream(watch)
	close(release)
	Check(t, <-done)
	Eventually(t, func() error { return second.Get(pods).Expect(200) })

	second.Stream(watch)
	second.Get(watch).Is(t, 429, "2 open streams")
	stream.Body.Close()
	Eventually(t, func() error { return second.Get("/api/v1/nodes?watch=1").Expect(200) })

	as("one", "robots").Stream(watch)
	as("two", "robots").Get(watch).Is(t, 429, "shared with others")
	for range 3 {
		g.As(t, g.Admin()).Stream(SSHKeysPath + "?watch=1")
	}

	hasty := g.TokenFor(t, g.AddUser(t, "hasty", "all"))
	c := g.As(t, hasty)
	c.Get(pods).Is(t, 200)
	for tries := 0; c.Get(pods).Expect(200) == nil; tries++ {
		if tries == 1000 {
			t.Fatal("the rate is not limited")
		}
	}
	// kubectl waits as it is told, and tries again.
	OK(t, hasty.Kubectl(t, "get", "--raw", pods))
}

func TestLimitsThatWouldMisleadAreRefused(t *testing.T) {
	t.Parallel()
	for rules, want := range map[string]string{
		"[{streams: 0}]":                "limits.callers[0].streams: must be between 1",
		"[{burst: 5}, {users: [a]}]":    "must come last",
		"[{users: [], streams: 1}]":     "are empty",
		"[{groups: ['*'], streams: 1}]": "no wildcards",
		"[{users: ['a '], streams: 1}]": "white space",
	} {
		Fails(t, Account{}.CLI(t, "config", "check", WriteFile(t, "config.yaml", []byte("limits: {callers: "+rules+"}"))), want)
	}
}
