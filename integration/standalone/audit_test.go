package standalone

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheLogIsRotatedAndNothingIsLostAtShutdown(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "audit: {path: logs/audit.log, maxSizeMiB: 4}")
	c := g.Caller(t, "", nil, false)
	const requests = 600
	for range requests {
		c.Get("/gatehouse/apis?pad="+strings.Repeat("x", 16<<10)).Is(t, 403)
	}
	Check(t, g.Stop())
	files, events := Must(filepath.Glob(filepath.Join(g.Dir, "logs", "*")))(t), 0
	for _, file := range files {
		info := Must(os.Stat(file))(t)
		if info.Size() > 4<<20 || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes and the mode %s", file, info.Size(), info.Mode())
		}
		for line := range strings.Lines(ReadFile(t, file)) {
			Decode[auditv1.Event](t, line)
			events++
		}
	}
	Equal(t, []int{len(files), events}, []int{3, requests})
	Fails(t, Account{}.CLI(t, "serve", "--listen", g.Addr, "--config", WriteFile(t, "c.yaml", []byte("audit: {path: "+g.Dir+"}"))),
		"audit.path", "is a directory")
}

// startCollector is a webhook that can be made to fail.
func startCollector(t *testing.T) (collector *Mock, status *atomic.Int32, events func() string) {
	collector, status = StartMock(t), &atomic.Int32{}
	status.Store(http.StatusOK)
	var accepted atomic.Value
	accepted.Store("")
	collector.Answer(func(w http.ResponseWriter, r *http.Request) {
		var list struct {
			Kind  string
			Items []json.RawMessage
		}
		code := int(status.Load())
		if body, _ := io.ReadAll(r.Body); code == http.StatusOK && json.Unmarshal(body, &list) == nil && list.Kind == "EventList" {
			for _, item := range list.Items {
				accepted.Store(fmt.Sprint(accepted.Load(), string(item), "\n"))
			}
		}
		w.Header().Set("Location", collector.URL+"/elsewhere")
		w.WriteHeader(code)
	})
	return collector, status, func() string { return fmt.Sprint(accepted.Load()) }
}

func TestEventsGoToStdoutAndAWebhookAndDropsAreCounted(t *testing.T) {
	t.Parallel()
	collector, status, events := startCollector(t)
	ops := Must(Lab(t).FreeAddr())(t)
	g := StartGateway(t, fmt.Sprintf("opsListen: %s\naudit: {path: \"-\", webhook: {kubeconfig: %s}}", ops, collector.Kubeconfig))
	admin := g.As(t, g.Admin())
	got := admin.Get(UsersPath)
	Equal(t, LastEventOf(t, events, got), LastEventOf(t, g.Log, got))
	Equal(t, collector.One(t).Header.Get("Authorization"), "Bearer "+MockCredential)

	status.Store(http.StatusTemporaryRedirect)
	for range 3 {
		LastEventOf(t, g.Log, admin.Get(UsersPath).Is(t, 200))
	}
	Eventually(t, func() error {
		return Containing(Scrape(t, ops), `gatehouse_audit_events_dropped_total{sink="webhook"} 3`)
	})
	Equal(t, Metric(t, ops, `gatehouse_audit_events_dropped_total{sink="file"}`), 0)
	Contains(t, g.Log(), "audit events are being dropped", "the webhook answered 307")
	Lacks(t, fmt.Sprint(collector.Take()), "/elsewhere")
}

func TestTheStrictModeRefusesRatherThanDrop(t *testing.T) {
	t.Parallel()
	collector, status, events := startCollector(t)
	ops := Must(Lab(t).FreeAddr())(t)
	g, m, alice := Mocked(t, fmt.Sprintf("opsListen: %s\naudit: {strict: true, webhook: {kubeconfig: %s}}", ops, collector.Kubeconfig))
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(events(), r.Header.Get("Audit-Id")) {
			w.WriteHeader(http.StatusTeapot) // It got here before its event was delivered.
		}
	})
	c := g.As(t, alice)
	c.Send("DELETE", "/api/v1/namespaces/a", "").Is(t, 200)
	m.Take()

	status.Store(http.StatusInternalServerError)
	var refused []Reply
	for range 3 {
		refused = append(refused, c.Send("DELETE", "/api/v1/namespaces/a", "").Is(t, 503, "audit.strict"))
	}
	Fails(t, g.Admin().CLI(t, "user", "add", "unrecorded"), "audit.strict")
	m.None(t)
	time.Sleep(2 * time.Second) // Longer than a batch is tried outside the strict mode.

	status.Store(http.StatusOK)
	Eventually(t, func() error { return c.Get("/api").Expect(200) })
	for _, r := range refused {
		Equal(t, LastEventOf(t, events, r).ResponseStatus.Code, 503)
	}
	Equal(t, Metric(t, ops, `gatehouse_audit_events_dropped_total{sink="webhook"}`), 0)
	Lacks(t, OK(t, g.Admin().CLI(t, "user", "list")), "unrecorded")
}
