package load

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

var rounds = flag.Int("bench.rounds", 7, "how often each subject of a comparison is measured")

// A round has several short turns for each subject, so that the machine's moods hit all alike, and
// each round still holds its share of garbage collections.
// A comparison has few subjects, or a gateway would wait so long for its turn that it took itself for idle.
const turn, turns = 300 * time.Millisecond, 6

// compare measures the subjects in shuffled turns, round after round.
// It returns each one's median, and the median of its ratios to the first in the same round.
func compare(subjects []subject, measure func(subject int) float64) (medians, ratios []float64) {
	values, relative := make([][]float64, len(subjects)), make([][]float64, len(subjects))
	for range turns {
		for i := range subjects {
			measure(i) // Connections, caches and heaps settle.
		}
	}
	order := rand.New(rand.NewPCG(1, 0))
	for round := range *rounds {
		sums := make([]float64, len(subjects))
		for range turns {
			for _, i := range order.Perm(len(subjects)) {
				sums[i] += measure(i)
			}
		}
		for i := range subjects {
			values[i] = append(values[i], sums[i]/turns)
			relative[i] = append(relative[i], values[i][round]/values[0][round])
		}
	}
	for i := range subjects {
		medians, ratios = append(medians, quantile(values[i], 0.5)), append(ratios, quantile(relative[i], 0.5))
	}
	return medians, ratios
}

// compareCPU reports the proxies' own CPU for each unit of work. targets is by the subjects' names, and 0 is none.
func compareCPU(b *testing.B, subjects []subject, targets func(name string) float64, work func(subject int) (units float64)) {
	medians, ratios := compare(subjects, func(i int) float64 {
		before := subjects[i].cpu(b)
		units := work(i)
		time.Sleep(subjects[i].lag)
		return float64((subjects[i].cpu(b) - before).Microseconds()) / units
	})
	for i, s := range subjects {
		what := fmt.Sprintf("%s, %.0f µs", s.name, medians[i])
		if i == 0 || s.name == "haproxy" || targets(s.name) == 0 {
			show(what, ratios[i], "x")
		} else {
			judge(what, ratios[i], "x", targets(s.name))
		}
	}
}

// getting keeps 16 requests at once on 4 connections.
func getting(b *testing.B, subjects []subject, path string, least int64) func(int) float64 {
	callers := make([][4]*Caller, len(subjects))
	for i, s := range subjects {
		for n := range callers[i] {
			callers[i][n] = s.connect()
			fetch(callers[i][n], path)
		}
	}
	return func(i int) float64 {
		return repeat(b, turn, 16, func(w int) {
			if code, size := fetch(callers[i][w%4], path); code != http.StatusOK || size < least {
				b.Errorf("%s answered %d with %d bytes", subjects[i].name, code, size)
			}
		})
	}
}

func beforeBoth(b *testing.B, run func(*testing.B, *upstream)) {
	b.Run("cheap", func(b *testing.B) { run(b, cheapUpstream(b)) })
	b.Run("real", func(b *testing.B) { run(b, realUpstream(b)) })
}

func BenchmarkCPUPerRequest(b *testing.B) {
	beforeBoth(b, func(b *testing.B, u *upstream) {
		baseline := u.baseline(b)
		measure := func(target float64, others ...subject) {
			subjects := append([]subject{baseline}, others...)
			compareCPU(b, subjects, func(string) float64 { return target }, getting(b, subjects, u.small, 900))
		}
		for b.Loop() {
			g, plain := u.gatewayOf(b, onAllCores(), "", "")
			measure(1, append(plain, u.haproxy(b))...)
			Check(b, g.Stop())
			g, audited := u.gatewayOf(b, onAllCores(), "with the audit log, ", withAuditLog)
			measure(1.15, audited...)
			Check(b, errors.Join(g.Reports(`gatehouse_audit_events_dropped_total{sink="file"} 0`), g.Stop()))
			g, remembered := u.gatewayOf(b, onAllCores(), "with the history, ", WithHistory)
			measure(1.35, remembered[0])
			Check(b, errors.Join(g.Reports(`gatehouse_audit_events_dropped_total{sink="history"} 0`), g.Stop()))
		}
	})
}

func BenchmarkAddedLatency(b *testing.B) {
	beforeBoth(b, func(b *testing.B, u *upstream) {
		_, gateways := u.gatewayOf(b, onAllCores(), "", "")
		subjects := []subject{u.direct(b), u.baseline(b), u.haproxy(b), u.impersonating(b)}
		judged := len(subjects)
		subjects = append(subjects, gateways...)
		var callers []*Caller
		for _, s := range subjects {
			callers = append(callers, s.connect())
		}
		for b.Loop() {
			var took [][][]float64
			for range *rounds {
				took = append(took, timeInTurns(b, callers, u.small))
			}
			for _, q := range []float64{0.5, 0.99} {
				for i := 1; i < len(subjects); i++ {
					var added, ratios []float64
					for _, round := range took {
						own, baseline := quantile(round[i], q)-quantile(round[0], q), quantile(round[1], q)-quantile(round[0], q)
						added, ratios = append(added, own), append(ratios, own/max(1, baseline))
					}
					what := fmt.Sprintf("p%.0f, %s, %.0f µs (%.0f to %.0f)", 100*q, subjects[i].name,
						quantile(added, 0.5), slices.Min(added), slices.Max(added))
					if i < judged {
						show(what, quantile(ratios, 0.5), "x")
					} else {
						judge(what, quantile(ratios, 0.5), "x", 1)
					}
				}
			}
		}
	})
}

// timeInTurns times 2,000 requests with each caller, one at a time, and returns their microseconds.
// Turns are short, so that all share each of the upstream's slow moments.
func timeInTurns(b *testing.B, callers []*Caller, path string) [][]float64 {
	took, order := make([][]float64, len(callers)), rand.New(rand.NewPCG(1, 0))
	for range 200 {
		for _, i := range order.Perm(len(callers)) {
			// The first two find the process cold, unless its last turn was the one before.
			for n := -2; n < 10; n++ {
				began := time.Now()
				code, _ := fetch(callers[i], path)
				if n >= 0 {
					took[i] = append(took[i], float64(time.Since(began))/1000)
				}
				Equal(b, code, http.StatusOK)
			}
		}
	}
	return took
}

func BenchmarkCPUPerMiB(b *testing.B) {
	start := func(b *testing.B) []subject {
		u := cheapUpstream(b)
		_, gateways := u.gatewayOf(b, onAllCores(), "", "")
		return []subject{u.baseline(b), u.haproxy(b), gateways[0]}
	}
	target := func(string) float64 { return 0.9 }
	b.Run("replies", func(b *testing.B) {
		for subjects := start(b); b.Loop(); {
			compareCPU(b, subjects, target, getting(b, subjects, largePath, largeBytes))
		}
	})
	for _, stream := range []string{"exec", "portforward"} {
		b.Run(stream, func(b *testing.B) {
			subjects := slices.Delete(start(b), 1, 2) // HAProxy speaks only HTTP/2 to the upstream here.
			for b.Loop() {
				compareCPU(b, subjects, target, func(i int) float64 { return echoing(b, subjects[i].connect(), stream) })
			}
		})
	}
}

// echoing sends websocket frames of 32 KiB, as kubectl does, and returns the MiB that came back.
func echoing(b *testing.B, c *Caller, stream string) float64 {
	const payload, frames = 32 << 10, 1024
	w := c.Dial()
	defer w.Close()
	w.Ask("GET /api/v1/namespaces/n/pods/p/"+stream, Upgrade()...).Is(b, http.StatusSwitchingProtocols)
	frame := append(binary.BigEndian.AppendUint16([]byte{0x82, 126}, payload), make([]byte, payload)...)
	go func() {
		for range frames {
			w.Write(frame)
		}
	}()
	return float64(Must(io.CopyN(io.Discard, w.Reader, int64(frames*len(frame))))(b)) / (1 << 20)
}

func BenchmarkMemoryPerWatch(b *testing.B) {
	const watches = 10_000
	u := cheapUpstream(b)
	_, gateways := u.gatewayOf(b, onAllCores(), "", "")
	for b.Loop() {
		for _, s := range []subject{u.baseline(b), gateways[0]} {
			before := residentMiB(b, s.pids[0])
			var open []io.Closer
			for range watches / 100 {
				c := s.connect()
				for range 100 {
					body := c.Open(watchPath).Body
					Must(io.CopyN(io.Discard, body, 1<<10))(b)
					open = append(open, body)
				}
			}
			show(s.name+", as the last is opened", (residentMiB(b, s.pids[0])-before)*1024/watches, "KiB")
			time.Sleep(5 * time.Second)
			each := (residentMiB(b, s.pids[0]) - before) * 1024 / watches
			if s.name == "baseline" {
				show(s.name+", 5 s later", each, "KiB")
			} else {
				judge(s.name+", 5 s later", each, "KiB", 24)
			}
			for _, body := range open {
				body.Close()
			}
		}
	}
}

// BenchmarkProfile judges nothing; it is for finding out where the gateway's time goes, in .lab/cpu.pprof.
func BenchmarkProfile(b *testing.B) {
	u := cheapUpstream(b)
	g, subjects := u.gatewayOf(b, onAllCores(), "", withAuditLog)
	taken := make(chan Reply, 1)
	for work := getting(b, subjects, u.small, 900); b.Loop(); {
		go func() { taken <- PlainGet("http://" + g.Ops + "/debug/pprof/profile?seconds=10") }()
		for i := 0; len(taken) == 0; i++ {
			work(i % len(subjects))
		}
		Check(b, os.WriteFile(filepath.Join(Lab(b).Root, ".lab", "cpu.pprof"), []byte((<-taken).Is(b, 200).Body), 0o600))
	}
}
