package load

import (
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// BenchmarkRevocationAcrossReplicas times a revocation from its request on one replica to the
// end of the token's watch on the other.
func BenchmarkRevocationAcrossReplicas(b *testing.B) {
	one, other, _ := StartPair(b)
	admin, name := one.As(b, one.Admin()), one.AddUser(b, "alice")
	for b.Loop() {
		b.StopTimer()
		token, open := Decode[v1.AccessToken](b, CreateToken(admin, name).Is(b, 201).Body).Status.Token, LiveStreams{}
		open.Follow("watch", other.WithToken(b, token).Stream(TokensPath+"?watch=1").Body)
		b.StartTimer()
		admin.Send("DELETE", TokensPath+"/"+NameOf(token), "").Is(b, 200)
		open.AllEnd(b)
	}
}

// BenchmarkRevocation times one credential's watch from the start of the request that
// revokes it to its end, alone and among 10,000 others. The upstream is a mock, since
// only the gateway is measured.
func BenchmarkRevocation(b *testing.B) {
	g, m, alice := Mocked(b, "")
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		Flush(w)
		<-r.Context().Done()
	})
	admin := g.As(b, g.Admin())
	p99 := func() time.Duration {
		took := make([]time.Duration, 300)
		for i := range took {
			token := CreateToken(admin, alice.Name).Token(b)
			c := g.WithToken(b, token)
			watch := c.Stream(ConfigMaps("n") + "?watch=1")
			began := time.Now()
			revoked := make(chan Reply, 1)
			go func() { revoked <- admin.Send("DELETE", TokensPath+"/"+NameOf(token), "") }()
			io.Copy(io.Discard, watch.Body)
			took[i] = time.Since(began)
			(<-revoked).Is(b, 200)
			c.Client.CloseIdleConnections()
		}
		slices.Sort(took)
		return took[len(took)*99/100]
	}
	alone := p99()
	for range 100 {
		c := g.As(b, g.NewAccount(b, "other", "all"))
		for range 100 {
			c.Stream(ConfigMaps("n") + "?watch=1")
		}
	}
	var crowded time.Duration
	for b.Loop() {
		crowded = p99()
	}
	Equal(b, len(Decode[v1.SessionList](b, admin.Get(SessionsPath).Body).Items), 10000)
	b.ReportMetric(crowded.Seconds()*1000, "p99-ms")
	b.ReportMetric(alone.Seconds()*1000, "p99-alone-ms")
	b.ReportMetric(float64(crowded)/float64(alone), "crowded/alone")
}
