package standalone

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

// historyOn returns the configuration of a history with further keys, and the address of its database.
type historyOn func(t *testing.T, keys string) (config string, address func(*Gateway) string)

// onEachDatabase runs one test on SQLite and on PostgreSQL.
func onEachDatabase(t *testing.T, test func(*testing.T, historyOn)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		test(t, func(_ *testing.T, keys string) (string, func(*Gateway) string) {
			return "history: {" + keys + " enabled: true}\n", func(g *Gateway) string { return g.Data("history/history.db") }
		})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		test(t, func(t *testing.T, keys string) (string, func(*Gateway) string) {
			d := NewDatabase(t, nil)
			return d.Config(t, keys), func(*Gateway) string { return d.URL() }
		})
	})
}

// brief words each row, the oldest first.
func brief(page historyapi.Page) (rows []string) {
	for _, r := range slices.Backward(page.Items) {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprint(r.User, " ", r.Verb, " ", r.Namespace, " ", r.Name, " ", r.Outcome,
			" ", r.Shown)), " "))
	}
	return rows
}

func TestTheHistoryIsSearched(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		config, address := on(t, "")
		g, mock, alice := Mocked(t, config+withConsole(t))
		mock.Answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db","namespace":"shop"},"data":{"a":"aHVudGVyMg=="}}`)
		})
		admin := g.As(t, g.Admin())
		for name, test := range map[string]func(*testing.T){
			"who read a secret":             func(t *testing.T) { testWhoRead(t, g) },
			"users see their own":           func(t *testing.T) { testOwnHistory(t, g) },
			"terms stay data":               func(t *testing.T) { testOddTerms(t, g, address(g)) },
			"pages neither repeat nor skip": func(t *testing.T) { testPaging(t, g) },
		} {
			t.Run(name, test)
		}
		g.As(t, alice).Get("/api/v1/namespaces/plotted/pods/p").Is(t, 200)
		g.Anonymous(t).Get("/api/v1/namespaces/plotted/pods/p").Is(t, 403)
		g.AwaitHistory(t)
		sum := func(counts []uint64) (all uint64) {
			for _, count := range counts {
				all += count
			}
			return all
		}
		plot := admin.Search("namespace=plotted", "plot=true").Plot
		Equal(t, []uint64{sum(plot.Allowed), sum(plot.Refused)}, []uint64{1, 1})
		Equal(t, sum(admin.Search("plot=true").Plot.Refused), uint64(len(admin.Search("refused=true").Items)))
		Contains(t, OK(t, alice.CLI(t, "policy", "suggest", "--user", "alice", "--cluster", "default")), "namespace: plotted", "- p\n")
		Contains(t, Diagnosis(t, g.Admin()), "ok history")

		t.Log("The overview outlasts a restart.")
		refused := sum(admin.Search("plot=true").Plot.Refused)
		Check(t, g.Stop())
		g.StartAgain(t)
		Equal(t, sum(Decode[historyapi.Plot](t, admin.Get("/gatehouse/activity").Is(t, 200).Body).Refused), refused)
		Equal(t, admin.Search().Notes, nil)
	})
}

func testWhoRead(t *testing.T, g *Gateway) {
	const table, secrets = "Accept: application/json;as=Table;v=v1;g=meta.k8s.io,application/json", "/api/v1/namespaces/shop/secrets"
	reader, blind := g.As(t, g.TokenFor(t, g.AddUser(t, "reader", "all"))), g.TokenFor(t, g.AddUser(t, "blind", "all"))
	g.Deny(t, "blind", `effect: Redact, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
	for _, path := range []string{secrets + "/db", secrets + "/other", "/api/v1/namespaces/other/secrets", "/api/v1/secrets",
		"/api/v1/namespaces/shop/pods", "/api/v1/namespaces/shop/pods/db", "/api/v1/namespaces/other/secrets/db"} {
		reader.Get(path).Is(t, 200)
	}
	reader.Get(secrets, table).Is(t, 200)
	reader.Get(secrets+"?includeObject=Object", table).Is(t, 200)
	reader.Get(secrets, strings.Replace(table, "v=v1", "v=v0", 1)).Is(t, 200)
	g.As(t, blind).Get(secrets+"/db").Is(t, 200)
	g.As(t, g.TokenFor(t, g.AddUser(t, "outsider"))).Get(secrets+"/db").Is(t, 403)
	g.AwaitHistory(t)
	want := []string{
		"blind get shop db Allowed Redacted", "outsider get shop db Refused", "reader get shop db Allowed Values",
		"reader list Allowed Values",
		"reader list shop Allowed Metadata", "reader list shop Allowed Values", "reader list shop Allowed Values",
	}
	found := OK(t, g.Admin().CLI(t, strings.Fields("audit search --resource secrets --name db -n shop --verb get --since 1h -o json")...))
	Equal(t, slices.Sorted(slices.Values(brief(Decode[historyapi.Page](t, found)))), want)
	admin := g.As(t, g.Admin())
	Equal(t, brief(admin.Search("resource=secrets", "refused=true")), want[1:2])
	Equal(t, len(admin.Search("resource=secrets", "name=db").Items), len(want)+2)
	reader.Raw("GET /api/v1/namespaces/shop/pods/p/exec", Upgrade()...)
	Eventually(t, func() error {
		return admin.Get(HistoryPath+"?resource=pods/exec&verb=create").Expect(200, `"verb":"get"`)
	})
	Contains(t, fmt.Sprint(admin.Search("verb=read").Notes), "no usual verb")
	Equal(t, len(admin.Search("user=reader", "until=1h").Items), 0)
	Equal(t, len(admin.Search("user=reader", "cluster=gatehouse", "verb=get").Items), 0)
}

func testOwnHistory(t *testing.T, g *Gateway) {
	name := g.AddUser(t, Unique("twice"), "all")
	g.As(t, g.TokenFor(t, name)).Get("/api/v1/namespaces/a/pods/first").Is(t, 200)
	admin := g.As(t, g.Admin())
	admin.Send("DELETE", UsersPath+"/"+name, "").Is(t, 200)
	account := g.TokenFor(t, g.AddUser(t, name, "all"))
	c := g.As(t, account)
	c.Get("/api/v1/namespaces/a/pods/second").Is(t, 200)
	admin.Send("PATCH", UsersPath+"/"+name+"?dryRun=All", `{"spec":{"groups":["tried"]}}`, AsMerge).Is(t, 200)
	admin.Send("PATCH", UsersPath+"/"+name, `{"spec":{"groups":["leads"]}}`, AsMerge).Is(t, 200)
	g.AwaitHistory(t)
	Equal(t, brief(c.Search("resource=pods")), []string{name + " get a second Allowed"})
	Equal(t, len(admin.Search("user="+name, "resource=pods").Items), 2)
	changes := c.Search("verb=change-groups").Items
	Equal(t, len(changes), 2)
	Equal(t, changes[0].Reason, `added to ["leads"] and removed from ["all"], by "system:admin"`)

	t.Log("A cursor gives no right, and searches are audited.")
	Equal(t, brief(c.Search("resource=pods", "continue="+admin.Search("limit=1").Continue)), []string{name + " get a second Allowed"})
	c.Get(HistoryPath+"?user=alice").Is(t, 403, "only their own", "gatehouse:auditor")
	g.Anonymous(t).Get(HistoryPath).Is(t, 403)
	g.AllowOwn(t, account, `{apiGroups: [gatehouse.auth], resources: [history], verbs: [get, create]}`)
	for _, args := range []string{"audit export -", "access report", "policy simulate --delete denyrule/x"} {
		Fails(t, account.CLI(t, strings.Fields(args)...), "may not read everyone's history")
	}
	g.AwaitHistory(t)
	Contains(t, fmt.Sprint(admin.Search("user="+name, "resource=history", "refused=true").Items), "?user=alice")
}

func testOddTerms(t *testing.T, g *Gateway, address string) {
	account := g.TokenFor(t, g.AddUser(t, "=cmd|'x'", "all"))
	c, admin := g.As(t, account), g.As(t, g.Admin())
	names := []string{"'; DROP TABLE history_events; --", "%", "_", "?", "$1", "\x00", "\x01\x07", "\xff", `"\`, "@SUM(A1)", "a;=1", "ü",
		"get", account.Token}
	for _, name := range names {
		c.Get("/api/v1/namespaces/odd/pods/" + url.PathEscape(name) + "?x=" + url.QueryEscape(name))
	}
	g.AwaitHistory(t)
	Equal(t, len(admin.Search("user="+account.Name, "verb=get").Items), len(names))
	for _, name := range []string{names[0], "_", "?", "$1", `"\`, "ü", "get"} {
		Equal(t, brief(admin.Search("name="+name)), brief(historyapi.Page{Items: []historyapi.Row{
			{User: account.Name, Outcome: "Allowed", Action: v1.Action{Verb: "get", Namespace: "odd", Name: name}},
		}}))
	}
	for _, filter := range strings.Fields("user cluster namespace verb resource grant") {
		for _, term := range []string{names[0], "%", "' OR ''='", "\x00x"} {
			Equal(t, len(admin.Search(filter+"="+term).Items), 0)
		}
	}
	table := OK(t, g.Admin().CLI(t, "audit", "search", "--user", account.Name, "-o", "csv"))
	Contains(t, table, ",'=cmd|", "'@SUM(A1)", "a;'=1")
	Equal(t, len(Must(csv.NewReader(strings.NewReader(table)).ReadAll())(t)), strings.Count(table, "\n"))
	Lacks(t, table+OK(t, g.Admin().CLI(t, "audit", "search", "-o", "wide")), "\x00", "\x07", account.Token)
	export(t, g).verifies(t)
	Lacks(t, dumpHistory(t, address), account.Token, "aHVudGVyMg")

	for query, why := range map[string]string{
		"usr=a": "no parameter", "user=a&user=b": "once", "limit=0": "from 1 to", "continue=x": "earlier page",
		"refused=yes":      "true or false",
		"since=01/02/2026": "only one meaning", "since=2026-01-02": "no time zone", "since=1h&until=2h": "after until",
		"name=%ff": "be text",
	} {
		admin.Get(HistoryPath+"?"+query).Is(t, 400, why)
	}
	Fails(t, g.Admin().CLI(t, "audit", "search", "--since", "tuesday"), "--since", "only one meaning")
	Fails(t, g.Admin().CLI(t, "audit", "search", "--user", ""), "it is empty")
}

func testPaging(t *testing.T, g *Gateway) {
	account := g.NewAccount(t, "busy", "all")
	c, admin := g.As(t, account), g.As(t, g.Admin())
	var sent, found []string
	for range 50 {
		sent = append(sent, c.Get("/api/v1/pods").Header.Get("Audit-Id"))
	}
	g.AwaitHistory(t)
	for next := ""; found == nil || next != ""; time.Sleep(20 * time.Millisecond) {
		page := admin.Search("user="+account.Name, "verb=list", "limit=7", "continue="+next)
		for _, row := range page.Items {
			found = append(found, row.AuditID)
		}
		c.Get("/api/v1/pods")
		next = page.Continue
	}
	Equal(t, slices.Sorted(slices.Values(found)), slices.Sorted(slices.Values(sent)))
}

func TestOldEventsGoAndAnOpenStreamStaysInSight(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		config, address := on(t, "retention: 2s, maxSizeMiB: 1,")
		g, mock, alice := Mocked(t, config)
		c, admin := g.As(t, alice), g.As(t, g.Admin())
		c.Get("/api/v1/namespaces/a/pods/old").Is(t, 200)
		mock.Answer(HoldOpen)
		c.Open("/api/v1/pods?watch=true")
		Eventually(t, func() error { return admin.Get(HistoryPath+"?verb=watch").Expect(200, `"open":true`) })
		Eventually(t, func() error { return admin.Get(HistoryPath+"?name=old").Expect(200, `"items":[]`) })
		Equal(t, admin.Search("verb=watch", "since=2s").Items[0].Open, true)
		Contains(t, fmt.Sprint(admin.Search("since=1h").Notes), "the history begins at")
		Eventually(t, func() error {
			return Containing(fmt.Sprint(strings.Contains(dumpHistory(t, address(g)), "|old|")), "false")
		})
		Eventually(t, func() error { return g.Admin().CLI(t, "audit", "export", "-").Err() })
	})
}

func TestAFullHistoryLosesItsOldestEventsAndStillVerifies(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		config, _ := on(t, "maxSizeMiB: 1,")
		g, _, alice := Mocked(t, config)
		c, admin := g.As(t, alice), g.As(t, g.Admin())
		c.Get("/api/v1/namespaces/a/pods/old").Is(t, 200)
		g.AwaitHistory(t)
		flood := func(c *Caller, rounds int) {
			for range rounds {
				for range 10 {
					c.Get("/api/v1/pods?x="+strings.Repeat("x", 15000), "Impersonate-User: "+strings.Repeat("<", 200))
				}
				time.Sleep(150 * time.Millisecond) // For one write.
			}
		}
		t.Log("One user fills only their share, and their writes are kept all the same.")
		flood(c, 10)
		c.Send("DELETE", "/api/v1/namespaces/a/pods/kept", "").Is(t, 200)
		g.AwaitHistory(t)
		Equal(t, len(admin.Search("name=kept").Items), 1)
		Contains(t, fmt.Sprint(admin.Search().Notes), "filled their share")
		for range 5 {
			flood(g.As(t, g.NewAccount(t, "other")), 2)
		}
		Eventually(t, func() error { return admin.Get(HistoryPath+"?name=old").Expect(200, `"items":[]`) })
		Lacks(t, export(t, g).verifies(t), "with segment 1,")
		Contains(t, Diagnosis(t, g.Admin()), "warning history: it is nearly full")
	})
}

func TestADatabaseThatIsDownOrStuckDelaysNoRequestAndItsGapIsShown(t *testing.T) {
	t.Parallel()
	server := Must(Lab(t).StartPostgres(t.Context(), "fsync=off"))(t)
	d := NewDatabase(t, server)
	Check(t, server.Stop())
	g, _, alice := Mocked(t, d.Config(t, "")+"limits: {memoryMiB: 32}\naudit: {path: audit.log, strict: true}\n")
	c, admin := g.As(t, alice), g.As(t, g.Admin())
	c.Get("/api/v1/namespaces/a/pods/early").Is(t, 200)
	admin.Get(HistoryPath).Is(t, 503, "out of reach")
	Contains(t, Diagnosis(t, g.Admin()), "failed history")
	Check(t, server.StartAgain(t.Context()))
	t.Cleanup(func() { server.Stop() })
	g.AwaitHistory(t)
	Equal(t, len(admin.Search("name=early").Items), 1)

	db := openHistory(t, d.URL())
	stuck := Must(db.BeginTx(t.Context(), nil))(t)
	Must(stuck.ExecContext(t.Context(), "LOCK history_events IN EXCLUSIVE MODE"))(t)
	const sent = 400
	for range sent {
		c.Get("/api/v1/namespaces/flood/pods?x="+strings.Repeat("x", 15000)).Is(t, 200)
	}
	Contains(t, fmt.Sprint(admin.Search().Notes), "has just dropped")
	Check(t, stuck.Rollback())
	Eventually(t, func() error {
		page := admin.Search("namespace=flood", "limit=1000")
		return Containing(fmt.Sprint(page.Notes), fmt.Sprint("[", sent-len(page.Items), " events were dropped between"))
	})
	Contains(t, export(t, g).verifies(t), "never got")
	Lacks(t, g.Log(), "for-tests-only")
}

func TestReplicasShareAHistoryOnlyOnPostgreSQL(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		config, address := on(t, "")
		config += OnEtcd(t, SharedEtcd(t).Addr, "/"+Unique("history"), "")
		one := StartReplica(t, nil, config)
		two := StartReplica(t, []*Replica{one}, config)
		two.As(t, two.Admin()).Get(UsersPath+"/elsewhere").Is(t, 404)
		two.AwaitHistory(t)
		Check(t, two.Reports("gatehouse_history_up 1", `gatehouse_audit_events_dropped_total{sink="history"} 0`))
		page := one.As(t, one.Admin()).Search("name=elsewhere")
		if strings.HasPrefix(address(one.Gateway), "postgres") {
			Equal(t, fmt.Sprint(len(page.Items), page.Notes), "1 []")
			Contains(t, export(t, one.Gateway).verifies(t), "in 2 segments")
		} else {
			Contains(t, fmt.Sprint(len(page.Items), page.Notes), "0 [this is the history of the replica", "history.postgres")
			Contains(t, Diagnosis(t, one.Admin()), "warning history: each replica keeps its own")
		}
	})
}

func TestWithoutAHistoryTheCommandsSayHowToTurnItOn(t *testing.T) {
	t.Parallel()
	g, _, _ := Mocked(t, "")
	for _, args := range []string{"audit search", "audit export -", "access report --unused", "policy suggest --user alice",
		"policy simulate --delete denyrule/x"} {
		Fails(t, g.Admin().CLI(t, strings.Fields(args)...), "history.enabled")
	}
	Contains(t, OK(t, g.Admin().CLI(t, "access", "report")), "alice", "NotObserved", "the history is off")
	Contains(t, Diagnosis(t, g.Admin()), "warning audit: nothing is audited")
	for _, address := range []string{"", "host=db password=hunter2", "postgres://a:hunter2@db:port/x"} {
		file := WriteFile(t, "gatehouse.yaml",
			fmt.Appendf(nil, "history: {enabled: true, postgres: {urlFile: %q}}", WriteFile(t, "url", []byte(address))))
		checked := g.Admin().CLI(t, "config", "check", file)
		Fails(t, checked, "history.postgres.urlFile")
		Lacks(t, checked.Stderr, "hunter2")
	}
}
