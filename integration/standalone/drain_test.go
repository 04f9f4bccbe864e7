package standalone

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

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAThousandWatchesEndEvenlyAfterReadinessHasFailed(t *testing.T) {
	t.Parallel()
	const watches = 1000
	m, arrived, release := StartMock(t), make(chan bool), make(chan bool)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		HoldOpen(w, r)
		if r.URL.Query().Has("slow") {
			close(arrived)
			<-release
			io.WriteString(w, "finished")
		}
	})
	g := StartReplica(t, nil, "shutdownDelay: 10s\naudit: {path: audit.log}", "--upstream-kubeconfig", m.Kubeconfig, "--log-level", "info")
	alice := g.NewAccount(t, "alice", "all")
	c, slow := g.As(t, alice), make(chan Reply, 1)
	var reading sync.WaitGroup
	for range watches {
		body := c.Stream("/api/v1/pods?watch=1").Body
		reading.Go(func() {
			if _, err := io.ReadAll(body); err != nil {
				t.Errorf("a watch did not end in good order: %v", err)
			}
		})
	}
	go func() { slow <- c.Get("/api/v1/pods?slow=1") }()
	Receive(t, "the slow request", arrived)

	g.Signal(syscall.SIGTERM)
	Eventually(t, func() error {
		return g.Reports("gatehouse_ready 0", `gatehouse_streams{kind="watch",route="/clusters/default"} 1000`)
	})
	g.As(t, alice).Get("/api/v1/pods").Is(t, 200)
	reading.Wait()
	close(release)
	Receive(t, "the slow reply", slow).Is(t, 200, "finished")
	Check(t, g.Wait())

	// By the gateway's own clock, which a busy test does not bunch up.
	var ends []time.Time
	for line := range strings.Lines(g.AuditLog(t)) {
		if event := Decode[auditv1.Event](t, line); event.Verb == "watch" && event.Stage == auditv1.StageResponseComplete {
			ends = append(ends, event.StageTimestamp.Time)
		}
	}
	Equal(t, len(ends), watches)
	slices.SortFunc(ends, time.Time.Compare)
	for i, end := range ends[watches/5:] {
		if end.Sub(ends[i]) < time.Second {
			t.Fatalf("over a fifth of the watches ended within %s", end.Sub(ends[i]))
		}
	}
}
