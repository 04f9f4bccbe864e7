package load

import (
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// BenchmarkHistoryKeepsUp sends as many requests as the gateway takes, and demands that the history has got every one.
func BenchmarkHistoryKeepsUp(b *testing.B) {
	u := cheapUpstream(b)
	server := Must(Lab(b).StartPostgres(b.Context()))(b)
	defer server.Stop()
	for b.Loop() {
		for _, with := range [][2]string{{"no history", ""}, {"SQLite", WithHistory},
			{"PostgreSQL", NewDatabase(b, server).Config(b, "")}} {
			g, subjects := u.gateway(b, "", with[1])
			c := subjects[0].connect()
			const length = 15 * time.Second
			sent := repeat(b, length, 32, func(int) {
				if code, _ := fetch(c, u.small); code != 200 {
					b.Errorf("got %d", code)
				}
			})
			show("requests with "+with[0], sent/length.Seconds(), "a second")
			if with[1] != "" {
				g.AwaitHistory(b)
				Check(b, g.Reports(`gatehouse_audit_events_dropped_total{sink="history"} 0`))
			}
			Check(b, g.Stop())
		}
	}
}
