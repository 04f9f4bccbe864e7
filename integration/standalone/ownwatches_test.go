package standalone

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// watchUsers returns a function that reads some events, each as its type and its user.
func watchUsers(t *testing.T, c *Caller, query string) func(count int) string {
	events := json.NewDecoder(c.Open(UsersPath + "?watch=1" + query).Body)
	return func(count int) string {
		var seen []string
		for range count {
			var event struct {
				Type   string
				Object v1.User
			}
			Check(t, events.Decode(&event))
			seen = append(seen, event.Type+" "+event.Object.Name)
		}
		return strings.Join(seen, ", ")
	}
}

func TestWatchesOfTheOwnAPIShareOneOnEtcdAndMissNothing(t *testing.T) {
	t.Parallel()
	g := StartReplica(t, nil, OnEtcd(t, SharedEtcd(t).Addr, "/"+Unique("watches"), ""))
	admin := g.As(t, g.Admin())
	version := Decode[v1.User](t, AddUser(admin, "first").Is(t, 201).Body).ResourceVersion
	AddUser(admin, "second").Is(t, 201)
	Check(t, g.Stop())
	g.StartAgain(t)
	admin = g.As(t, g.Admin())
	label := func(name, value string) Reply {
		return admin.Send("PATCH", UsersPath+"/"+name, fmt.Sprintf(`{"metadata":{"labels":{"a":%q}}}`, value), AsMerge).Is(t, 200)
	}
	recent := Decode[v1.User](t, label("first", "0").Body).ResourceVersion
	label("second", "0")

	const changes = "MODIFIED first, MODIFIED first, ADDED third, DELETED second"
	const streamed = "&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	wanted := map[string]string{
		"":                                    "ADDED first, ADDED second, " + changes,
		"&resourceVersion=" + recent:          "MODIFIED second, " + changes,
		"&labelSelector=a%3D1":                "ADDED first, DELETED first",
		"&fieldSelector=metadata.name=second": "ADDED second, DELETED second",
		streamed:                              "ADDED first, ADDED second, BOOKMARK , " + changes,
	}
	admin.Get(UsersPath+"?watch=1&resourceVersion="+version).Is(t, 410, "list again")
	watches := map[string]func(int) string{}
	for query := range wanted {
		watches[query] = watchUsers(t, admin, query)
	}
	before := Metric(t, g.Ops, "go_goroutines")
	for range 100 {
		watchUsers(t, admin, "")
	}
	// A watch on etcd has six or more of its own.
	Eventually(t, func() error { return g.AtMost("go_goroutines", float64(before+100*4)) })

	label("first", "1")
	label("first", "2")
	AddUser(admin, "third").Is(t, 201)
	admin.Send("DELETE", UsersPath+"/second", "").Is(t, 200)
	for query, want := range wanted {
		Equal(t, query+": "+watches[query](strings.Count(want, ",")+1), query+": "+want)
	}
}

func TestAListThatIsRefusedHalfwayLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	g := StartReplica(t, nil, "limits: {memoryMiB: 32}\nauthorization: {auditorGroups: [auditors]}")
	admin, text := g.As(t, g.Admin()), strings.Repeat("x", 200<<10)
	for i := range 60 {
		admin.Send("POST", UsersPath, fmt.Sprintf(`{"metadata":{"name":"u%d","annotations":{"a":%q}}}`, i, text)).Is(t, 201)
	}
	c := g.As(t, g.NewAccount(t, "auditor", "auditors"))
	c.Get(UsersPath+"?limit=10").Is(t, 200, `"continue"`)
	before := Metric(t, g.Ops, "go_goroutines")
	for range 10 {
		c.Get(UsersPath).Is(t, 413, "limits.memoryMiB")
	}
	Eventually(t, func() error { return g.AtMost("go_goroutines", float64(before+4)) })
}
