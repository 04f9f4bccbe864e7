package standalone

import (
	"cmp"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func openHistory(t *testing.T, address string) *sql.DB {
	driver := "pgx"
	if !strings.HasPrefix(address, "postgres://") {
		driver, address = "sqlite", address+"?_pragma=busy_timeout(10000)"
	}
	db := Must(sql.Open(driver, address))(t)
	t.Cleanup(func() { db.Close() })
	return db
}

// dumpHistory returns all that is stored of callers and requests.
func dumpHistory(t *testing.T, address string) (all string) {
	rows := Must(openHistory(t, address).QueryContext(t.Context(), `SELECT '|' || name || '|' || parts FROM history_events
		UNION ALL SELECT template || replay FROM history_kinds UNION ALL SELECT parts || replay FROM history_callers`))(t)
	defer rows.Close()
	for rows.Next() {
		var row string
		Check(t, rows.Scan(&row))
		all += row
	}
	Check(t, rows.Err())
	return all
}

// exported is a file of `audit export`, and the CA to verify it with.
type exported struct{ file, ca string }

func export(t *testing.T, g *Gateway, flags ...string) exported {
	t.Helper()
	e := exported{filepath.Join(t.TempDir(), "export.jsonl"), g.Data("pki/ca.crt")}
	OK(t, g.Admin().CLI(t, append([]string{"audit", "export", e.file}, flags...)...))
	return e
}

func (e exported) verify(t *testing.T, flags ...string) lab.Result {
	return Account{}.CLI(t, append([]string{"audit", "verify", e.file, "--ca-file", e.ca}, flags...)...)
}

func (e exported) verifies(t *testing.T, flags ...string) string {
	t.Helper()
	return OK(t, e.verify(t, flags...))
}

func TestTheChainShowsTamperingAndOutlastsACrashAndANewCA(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		config, address := on(t, "")
		g, _, alice := Mocked(t, config+"audit: {path: audit.log}\n")
		c := g.As(t, alice)
		var middle time.Time
		for i := range 600 {
			c.Get(fmt.Sprint("/api/v1/namespaces/a/pods/p", i)).Is(t, 200)
			if i%300 == 299 {
				g.AwaitHistory(t)
				middle = cmp.Or(middle, time.Now())
			}
		}
		t.Log("It has the lines of the file, byte for byte.")
		before := export(t, g)
		for line := range strings.Lines(g.AuditLog(t)) {
			if !strings.Contains(line, "history") && !strings.Contains(ReadFile(t, before.file), line) {
				t.Fatalf("the export lacks %s", line)
			}
		}
		Fails(t, g.Admin().CLI(t, "audit", "export", before.file), "replaces no file")
		later := export(t, g, "--since", middle.Add(time.Millisecond).Format(time.RFC3339Nano))
		Lacks(t, ReadFile(t, later.file), `/p0"`)
		Contains(t, ReadFile(t, later.file)+later.verifies(t, "--against", before.file), `/p300"`, `/p599"`, "It agrees with")

		load := InBackground(func() (sent int) {
			for c.Get("/api/v1/pods").Err == nil {
				sent++
			}
			return sent
		})
		g.AwaitHistory(t)
		g.Kill()
		Receive(t, "the end of the load", load)
		oldCA := WriteFile(t, "old.crt", []byte(ReadFile(t, g.Data("pki/ca.crt"))))
		for _, file := range []string{"pki/ca.crt", "pki/ca.key"} {
			Check(t, os.Remove(g.Data(file)))
		}
		g.StartAgain(t)
		g.AwaitHistory(t)
		Contains(t, export(t, g).verifies(t, "--against", before.file), "in 2 segments", "Segment 1 was never closed", "are lost")
		Contains(t, fmt.Sprint(g.As(t, g.Admin()).Search().Notes), "was killed", "are lost")
		export(t, g, "--until", middle.Format(time.RFC3339Nano)).verifies(t, "--against", before.file)
		Fails(t, exported{export(t, g).file, oldCA}.verify(t), "the given CAs do not confirm")
		testTamperingWithTheDatabase(t, g, openHistory(t, address(g)))
	})
}

// Each change comes before the last in the export, so it is the first that shows.
func testTamperingWithTheDatabase(t *testing.T, g *Gateway, db *sql.DB) {
	const first = 1 << 20
	before := export(t, g)
	Check(t, g.Stop())
	Must(db.ExecContext(t.Context(), fmt.Sprint("DELETE FROM history_checkpoints WHERE id >= ", 2*first)))(t)
	Must(db.ExecContext(t.Context(), "UPDATE history_segments SET events = 0 WHERE number = 2"))(t)
	g.StartAgain(t)
	export(t, g).verifies(t)
	Fails(t, export(t, g).verify(t, "--against", before.file), "the history's end has been cut off")
	Must(db.ExecContext(t.Context(), "DELETE FROM history_segments WHERE number = 2"))(t)
	Fails(t, export(t, g, "--until", "1h").verify(t), "segment 3 follows segment 1")
	for _, change := range [][2]string{
		{fmt.Sprint("DELETE FROM history_checkpoints WHERE id > ", first, " AND id < ", 2*first), "no checkpoint covers the events"},
		{"UPDATE history_events SET name = 'other' WHERE name = 'p100'", "has been changed"},
		{"DELETE FROM history_events WHERE name = 'p9'", "1 of the events between line 2 and this checkpoint have been removed"},
		{"UPDATE history_segments SET ca_mac = 'forged' WHERE number = 1", "the given CAs do not confirm"},
	} {
		Must(db.ExecContext(t.Context(), change[0]))(t)
		Fails(t, export(t, g).verify(t), change[1])
	}
}

func TestAStoredHistoryOfSchema1OpensWhole(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, on historyOn) {
		const dir = "../testdata/history-1/"
		config, address := on(t, "retention: 36000d,")
		m, g := StartMock(t), &Gateway{Gateway: &lab.Gateway{Dir: Must(Lab(t).NewDir("gateway"))(t)}}
		file := "postgres.sql"
		if !strings.HasPrefix(address(g), "postgres") {
			file = "sqlite.sql"
			Check(t, os.MkdirAll(filepath.Dir(address(g)), 0o700))
		}
		db := openHistory(t, address(g))
		Must(db.ExecContext(t.Context(), ReadFile(t, dir+file)+ReadFile(t, dir+"rows.sql")))(t)
		g = StartGatewayIn(t, g.Dir, config, "--upstream-kubeconfig", m.Kubeconfig)
		admin := g.As(t, g.Admin())
		Equal(t, slices.Sorted(slices.Values(brief(admin.Search("user=ann", "cluster=default")))),
			[]string{"ann get shop db Allowed Values", "ann list shop Allowed"})
		Equal(t, len(admin.Search("resource=secrets", "namespace=shop", "name=db").Items), 1)
		export(t, g).verifies(t, "--ca-file", Must(filepath.Abs(dir+"ca.crt"))(t))
		Contains(t, OK(t, g.Admin().CLI(t, "policy", "simulate", "-f", WriteFile(t, "rule.yaml", []byte(DenyManifest("r",
			`subjects: [{kind: User, name: ann}], namespaces: [shop], `+
				`rules: [{apiGroups: [""], resources: [secrets], resourceNames: [db], verbs: [get]}]`))))),
			"ann", "Allowed   Refused")

		t.Log("A newer schema is left alone, and the gateway serves all the same.")
		Check(t, g.Stop())
		Must(db.ExecContext(t.Context(), "UPDATE history_meta SET version = 2"))(t)
		was := dumpHistory(t, address(g))
		g.StartAgain(t)
		admin.Get(HistoryPath).Is(t, 503)
		Contains(t, Diagnosis(t, g.Admin()), "failed history", "has schema 2")
		Equal(t, dumpHistory(t, address(g)), was)
	})
}
