package integration

import (
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// BenchmarkRevocation times one credential's watch from the start of the request that
// revokes it to its end, alone and among 10,000 others. The upstream is a mock, since
// only the gateway is measured.
func BenchmarkRevocation(b *testing.B) {
	g, m, alice := mocked(b, "")
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		flush(w)
		<-r.Context().Done()
	})
	admin := g.as(b, g.admin())
	p99 := func() time.Duration {
		took := make([]time.Duration, 300)
		for i := range took {
			token := createToken(admin, alice.name).token(b)
			c := g.withToken(b, token)
			watch := c.stream(configMaps("n") + "?watch=1")
			began := time.Now()
			revoked := make(chan reply, 1)
			go func() { revoked <- admin.send("DELETE", tokensPath+"/"+nameOf(token), "") }()
			io.Copy(io.Discard, watch.Body)
			took[i] = time.Since(began)
			(<-revoked).is(b, 200)
			c.client.CloseIdleConnections()
		}
		slices.Sort(took)
		return took[len(took)*99/100]
	}
	alone := p99()
	for range 100 {
		c := g.as(b, g.newAccount(b, "other", "all"))
		for range 100 {
			c.stream(configMaps("n") + "?watch=1")
		}
	}
	var crowded time.Duration
	for b.Loop() {
		crowded = p99()
	}
	equal(b, len(decode[v1.SessionList](b, admin.get(sessionsPath).body).Items), 10000)
	b.ReportMetric(crowded.Seconds()*1000, "p99-ms")
	b.ReportMetric(alone.Seconds()*1000, "p99-alone-ms")
	b.ReportMetric(float64(crowded)/float64(alone), "crowded/alone")
}
