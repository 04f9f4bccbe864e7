package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

const (
	HistoryPath = OwnPath + "history"
	WithHistory = "history: {enabled: true}\n"
)

var sharedPostgres = sync.OnceValues(func() (*lab.Postgres, error) {
	l, err := sharedLab()
	if err != nil {
		return nil, err
	}
	server, err := l.StartPostgres(context.Background(), "fsync=off")
	if err == nil {
		stopAtExit(server.Stop)
	}
	return server, err
})

// Database is a new one on a PostgreSQL server.
type Database struct {
	Server *lab.Postgres
	Name   string
}

// NewDatabase takes nil for the shared server.
func NewDatabase(t testing.TB, server *lab.Postgres) Database {
	t.Helper()
	if server == nil {
		server = Must(sharedPostgres())(t)
	}
	d := Database{server, strings.ReplaceAll(Unique("history"), "-", "_")}
	Check(t, server.Exec(t.Context(), "postgres", "CREATE DATABASE "+d.Name))
	return d
}

func (d Database) URL() string { return d.Server.URL(d.Name) }

// Config takes further keys of the history, each followed by a comma.
func (d Database) Config(t testing.TB, keys string) string {
	return fmt.Sprintf("history: {enabled: true, %s postgres: {urlFile: %q}}\n", keys, WriteFile(t, "url", []byte(d.URL()+"\r\n")))
}

// Search returns one page of the history. A value of its query needs no escaping.
func (c *Caller) Search(query ...string) historyapi.Page {
	c.T.Helper()
	values := url.Values{}
	for _, pair := range query {
		name, value, _ := strings.Cut(pair, "=")
		values.Set(name, value)
	}
	return Decode[historyapi.Page](c.T, c.Get(HistoryPath+"?"+values.Encode()).Is(c.T, 200).Body)
}

// AwaitHistory returns once the history has the requests that have ended on a replica.
func (g *Gateway) AwaitHistory(t testing.TB) {
	t.Helper()
	admin := g.As(t, g.Admin())
	// A request's event is made just after its answer, so one mark could overtake it.
	for range 2 {
		mark := Unique("mark")
		admin.Get(UsersPath+"/"+mark).Is(t, 404)
		Eventually(t, func() error { return admin.Get(HistoryPath+"?name="+mark).Expect(200, `"name":"`+mark) })
	}
}

// Messages returns the lines of a simulation or a report.
func (r Reply) Messages(t testing.TB) (all []historyapi.Message) {
	t.Helper()
	for line := range strings.Lines(r.Is(t, 200).Body) {
		all = append(all, historyapi.Message{})
		Check(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
		Equal(t, all[len(all)-1].Error, "")
	}
	return all
}
