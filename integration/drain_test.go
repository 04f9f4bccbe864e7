package integration

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

func TestAThousandWatchesEndEvenlyAfterReadinessHasFailed(t *testing.T) {
	t.Parallel()
	const watches = 1000
	m, arrived, release := startMock(t), make(chan bool), make(chan bool)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if holdOpen(w, r); r.URL.Query().Has("slow") {
			close(arrived)
			<-release
			io.WriteString(w, "finished")
		}
	})
	g := startReplica(t, nil, "shutdownDelay: 10s\naudit: {path: audit.log}", "--upstream-kubeconfig", m.kubeconfig, "--log-level", "info")
	alice := g.newAccount(t, "alice", "all")
	c, slow := g.as(t, alice), make(chan reply, 1)
	var reading sync.WaitGroup
	for range watches {
		body := c.stream("/api/v1/pods?watch=1").Body
		reading.Go(func() {
			if _, err := io.ReadAll(body); err != nil {
				t.Errorf("a watch did not end in good order: %v", err)
			}
		})
	}
	go func() { slow <- c.get("/api/v1/pods?slow=1") }()
	receive(t, "the slow request", arrived)

	g.Signal(syscall.SIGTERM)
	eventually(t, func() error {
		return g.reports("gatehouse_ready 0", `gatehouse_streams{kind="watch",route="/clusters/default"} 1000`)
	})
	g.as(t, alice).get("/api/v1/pods").is(t, 200)
	reading.Wait()
	close(release)
	receive(t, "the slow reply", slow).is(t, 200, "finished")
	check(t, g.Wait())

	// By the gateway's own clock, which a busy test does not bunch up.
	var ends []time.Time
	for line := range strings.Lines(g.auditLog(t)) {
		if event := decode[auditv1.Event](t, line); event.Verb == "watch" && event.Stage == auditv1.StageResponseComplete {
			ends = append(ends, event.StageTimestamp.Time)
		}
	}
	equal(t, len(ends), watches)
	slices.SortFunc(ends, time.Time.Compare)
	for i, end := range ends[watches/5:] {
		if end.Sub(ends[i]) < time.Second {
			t.Fatalf("over a fifth of the watches ended within %s", end.Sub(ends[i]))
		}
	}
}
