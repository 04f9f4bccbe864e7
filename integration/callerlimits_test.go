package integration

import (
	"net/http"
	"strings"
	"testing"
)

func TestARunawayCallerIsLimitedAndNobodyElse(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, `
limits:
  callers:
  - {users: [hasty], requestsPerSecond: 1, burst: 3}
  - {groups: [robots], shared: true, streams: 1}
  - {requestsAtOnce: 1, streams: 2}`)
	held, release := make(chan struct{}), make(chan struct{})
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/slow"):
			held <- struct{}{}
			<-release
		case r.URL.RequestURI() == "/api/v1/pods?watch=1":
			flush(w)
			<-r.Context().Done()
		}
	})
	const pods, watch = "/api/v1/pods", "/api/v1/pods?watch=1"
	as := func(name string, groups ...string) *caller {
		return g.as(t, g.tokenFor(t, g.addUser(t, name, append(groups, "all")...)))
	}
	first, second, bob := g.as(t, alice), g.as(t, g.certFor(t, "alice")), as("bob")

	// Another credential and --as gain nothing; another user, destination or kind of request is apart.
	done := make(chan error)
	go func() { done <- first.get("/api/v1/nodes/slow").expect(200) }()
	<-held
	m.take()
	refused := second.get(pods)
	refused.is(t, 429, "alice", "1 requests at once", "limits.callers[2]")
	equal(t, refused.header.Get("Retry-After"), "1")
	second.send("GET", pods, "", "Impersonate-User: bob").is(t, 429)
	g.caller(t, alice.token, nil, false).get(pods, "Connection: Upgrade", "Upgrade: websocket").is(t, 429)
	m.none(t)
	bob.get(pods).is(t, 200)
	second.get("/gatehouse/apis").is(t, 200)
	stream := second.stream(watch)
	close(release)
	check(t, <-done)
	eventually(t, func() error { return second.get(pods).expect(200) })

	second.stream(watch)
	second.get(watch).is(t, 429, "2 open streams")
	stream.Body.Close()
	eventually(t, func() error { return second.get("/api/v1/nodes?watch=1").expect(200) })

	as("one", "robots").stream(watch)
	as("two", "robots").get(watch).is(t, 429, "shared with others")
	for range 3 {
		g.as(t, g.admin()).stream(sshKeysPath + "?watch=1")
	}

	hasty := g.tokenFor(t, g.addUser(t, "hasty", "all"))
	c := g.as(t, hasty)
	c.get(pods).is(t, 200)
	for tries := 0; c.get(pods).expect(200) == nil; tries++ {
		if tries == 1000 {
			t.Fatal("the rate is not limited")
		}
	}
	// kubectl waits as it is told, and tries again.
	ok(t, hasty.kubectl(t, "get", "--raw", pods))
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
		fails(t, account{}.cli(t, "config", "check", writeFile(t, "config.yaml", []byte("limits: {callers: "+rules+"}"))), want)
	}
}
