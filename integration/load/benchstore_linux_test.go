package load

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func BenchmarkIdleMemory(b *testing.B) {
	g := StartGateway(b, "", "--upstream-kubeconfig", Enrolled(b), "--log-level", "info")
	for range 20 {
		g.As(b, g.NewAccount(b, "user")).Get(TokensPath).Is(b, 200)
	}
	for b.Loop() {
		time.Sleep(30 * time.Second)
		judge("resident, with 20 users and the real cluster", residentMiB(b, g.PID()), "MiB", 120)
	}
}

func numberedToken(i int64) string { return fmt.Sprintf("gatehouse_%043d", i) }

func BenchmarkAMillionTokens(b *testing.B) {
	const tokens, perTransaction, lru = 1_000_000, 64, 100_000
	own := Must(Lab(b).StartEtcd(b.Context(), "--quota-backend-bytes=8000000000"))(b)
	b.Cleanup(own.Kill)
	etcd, u := Must(own.Client())(b), cheapUpstream(b)
	defer etcd.Close()
	g := StartReplica(b, nil, fmt.Sprintf("storage: {etcd: {endpoints: [%s], caFile: %s, certFile: %s, keyFile: %s}}",
		own.URL(), own.CAFile, own.CertFile, own.KeyFile),
		"--upstream-kubeconfig", u.kubeconfig, "--log-level", "info")
	model := NameOf(g.TokenFor(b, g.AddUser(b, "alice", "all")).Token)
	Check(b, g.Stop())
	// The others are copies of that one's record, written past the gateway.
	record := Dump(b, etcd, "/gatehouse")["accesstokens/"+model]
	for first := int64(0); first < tokens; first += perTransaction {
		var puts []clientv3.Op
		for i := first; i < first+perTransaction; i++ {
			name := NameOf(numberedToken(i))
			value := strings.ReplaceAll(record, model, name)
			puts = append(puts, clientv3.OpPut("/gatehouse/accesstokens/"+name, value),
				clientv3.OpPut("/gatehouse/accesstokens-by-user/alice/"+name, value))
		}
		Must(etcd.Txn(b.Context()).Then(puts...).Commit())(b)
	}
	for b.Loop() {
		began := time.Now()
		g.StartAgain(b)
		judge("from the start until ready", time.Since(began).Seconds(), "s", 5)
		show("resident when ready", residentMiB(b, g.PID()), "MiB")
		var next atomic.Int64
		c := g.Anonymous(b)
		c.Client.Timeout = 0
		var resident []float64
		for step := int64(1); step <= 4; step++ {
			first, began := next.Load(), time.Now()
			for next.Load() < step*lru {
				repeat(b, time.Second, 16, func(int) {
					if code, _ := fetch(c, u.small, "Authorization: Bearer "+numberedToken(next.Add(1))); code != http.StatusOK {
						b.Errorf("a stored token got %d", code)
					}
				})
			}
			rate := float64(next.Load()-first) / time.Since(began).Seconds()
			show(fmt.Sprintf("resident after %d times the LRU, at %.0f tokens a second", step, rate), residentMiB(b, g.PID()), "MiB")
			resident = append(resident, residentMiB(b, g.PID()))
		}
		// The heap swings by that much between collections.
		judge("the last against the second", resident[3]/resident[1], "x", 1.25)
		Check(b, g.AtMost(`gatehouse_cache_entries{cache="tokens",cluster="gatehouse"}`, lru))
		Check(b, g.Stop())
	}
}

// paced has 16 workers offer a rate between them for a second, and returns how many they got done.
func paced(b *testing.B, perSecond float64, job func(worker int)) float64 {
	began, gap := time.Now(), time.Duration(16*float64(time.Second)/perSecond)
	var done [16]int
	return repeat(b, time.Second, len(done), func(w int) {
		time.Sleep(time.Until(began.Add(time.Duration(done[w]) * gap)))
		job(w)
		done[w]++
	})
}

// BenchmarkFloodOfUnknownTokens has users and strangers each offer the same rate: 40% of what the
// machine can carry, since both lots of clients run on it too.
func BenchmarkFloodOfUnknownTokens(b *testing.B) {
	u := cheapUpstream(b)
	g, subjects := u.gateway(b, "", "")
	var valid [4]*Caller
	for i := range valid {
		valid[i] = subjects[0].connect()
	}
	use := func(w int) {
		if code, _ := fetch(valid[w%4], u.small); code != http.StatusOK {
			b.Errorf("a valid token got %d", code)
		}
	}
	rate := 0.4 * repeat(b, 2*time.Second, 16, use) / 2
	var serial atomic.Int64
	const misses = `gatehouse_cache_lookups_total{cache="tokens",cluster="gatehouse",result="miss"}`
	for b.Loop() {
		show("offered by each side", rate, "/s")
		for _, protocol := range []string{"HTTP/1.1", "HTTP/2"} {
			stranger := g.Caller(b, "", nil, protocol == "HTTP/2")
			for kind, token := range map[string]string{"the gateway's": "gatehouse_%043d", "a cluster's": "other-%d"} {
				var lost, flooded []float64
				lookUps, began := 0.0, time.Now()
				for range *rounds {
					alone, flood := paced(b, rate, use), make(chan float64, 1)
					before := Must(g.Samples())(b)[misses] + float64(u.reviews.Load())
					go func() {
						flood <- paced(b, rate, func(int) {
							fetch(stranger, u.small, "Authorization: Bearer "+fmt.Sprintf(token, serial.Add(1)))
						})
					}()
					lost, flooded = append(lost, 100-100*paced(b, rate, use)/alone), append(flooded, <-flood)
					lookUps += Must(g.Samples())(b)[misses] + float64(u.reviews.Load()) - before
				}
				judge(fmt.Sprintf("throughput lost to %.0f/s like %s, on %s", quantile(flooded, 0.5), kind, protocol),
					quantile(lost, 0.5), "%", 20)
				if quantile(flooded, 0.5) < 0.9*rate {
					fmt.Println("    (the flood fell short of the rate, so the loss is understated)")
				}
				// An address has 200, and 50 more a second.
				judge("  of which looked up", lookUps, "", math.Ceil(200+50*time.Since(began).Seconds()))
			}
		}
	}
}
