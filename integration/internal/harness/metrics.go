package harness

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func PlainGet(address string) Reply {
	return ReadReply((&http.Client{Timeout: Patience}).Get(address)) //nolint:noctx // The client has a timeout.
}

// Samples returns the metrics by name and labels, as they are printed.
func (g *Replica) Samples() (map[string]float64, error) {
	page := PlainGet("http://" + g.Ops + "/metrics")
	samples := map[string]float64{}
	for line := range strings.Lines(page.Body) {
		if at := strings.LastIndex(line, " "); !strings.HasPrefix(line, "#") && at > 0 {
			samples[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return samples, page.Expect(200)
}

// Reports demands whole lines of the metrics.
func (g *Replica) Reports(lines ...string) error {
	samples, err := g.Samples()
	for _, line := range lines {
		name := line[:strings.LastIndex(line, " ")]
		if value, found := samples[name]; err == nil && (!found || fmt.Sprint(name, " ", value) != line) {
			return fmt.Errorf("%s lacks the sample %s (found: %t, %v)", g.Addr, line, found, value)
		}
	}
	return err
}

func (g *Replica) AtMost(name string, most float64) error {
	samples, err := g.Samples()
	if value, found := samples[name]; err == nil && (!found || value > most) {
		return fmt.Errorf("%s is %v, want at most %v", name, value, most)
	}
	return err
}

func Scrape(t testing.TB, ops string) string {
	t.Helper()
	return ReadReply(http.Get("http://"+ops+"/metrics")).Is(t, 200).Body //nolint:noctx // It is on loopback.
}

func Metric(t testing.TB, ops, name string) int {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(Scrape(t, ops))
	if found == nil {
		t.Fatalf("there is no metric %s", name)
	}
	return int(Must(strconv.ParseFloat(found[1], 64))(t))
}
