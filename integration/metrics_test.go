package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func plainGet(address string) reply {
	return read((&http.Client{Timeout: patience}).Get(address)) //nolint:noctx // The client has a timeout.
}

// samples returns the metrics by name and labels, as they are printed.
func (g *replica) samples() (map[string]float64, error) {
	page := plainGet("http://" + g.ops + "/metrics")
	samples := map[string]float64{}
	for line := range strings.Lines(page.body) {
		if at := strings.LastIndex(line, " "); !strings.HasPrefix(line, "#") && at > 0 {
			samples[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return samples, page.expect(200)
}

// reports demands whole lines of the metrics.
func (g *replica) reports(lines ...string) error {
	samples, err := g.samples()
	for _, line := range lines {
		name := line[:strings.LastIndex(line, " ")]
		if value, found := samples[name]; err == nil && (!found || fmt.Sprint(name, " ", value) != line) {
			return fmt.Errorf("%s lacks the sample %s (found: %t, %v)", g.Addr, line, found, value)
		}
	}
	return err
}

func (g *replica) atMost(name string, most float64) error {
	samples, err := g.samples()
	if value, found := samples[name]; err == nil && (!found || value > most) {
		return fmt.Errorf("%s is %v, want at most %v", name, value, most)
	}
	return err
}

func TestMetricsCountWhatHappenedUnderLabelsThatNoClientChooses(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	g := startReplica(t, nil, "profiling: true", "--upstream-kubeconfig", m.kubeconfig)
	alice := g.newAccount(t, "alice", "readers")
	c, pods, route := g.as(t, alice), "/api/v1/namespaces/x/pods", `route="/clusters/default"`
	g.deny(t, alice.name, "rules: [{apiGroups: [''], resources: [secrets], verbs: ['*']}]")
	c.get(pods).is(t, 200)
	c.get(pods).is(t, 200)
	c.send("POST", pods, "{}").is(t, 403)
	c.get("/api/v1/secrets").is(t, 403)
	g.withToken(t, "gatehouse_"+strings.Repeat("x", 43)).get(pods).is(t, 401)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if code, err := strconv.Atoi(r.URL.Query().Get("code")); err == nil {
			w.WriteHeader(code)
			return
		}
		flush(w)
		<-r.Context().Done()
	})
	c.stream(pods + "?watch=1")
	eventually(t, func() error {
		return g.reports(`gatehouse_requests_total{code="200",`+route+`,verb="list"} 2`, `gatehouse_requests_total{code="403",`+route+`,verb="create"} 1`,
			`gatehouse_request_duration_seconds_count{`+route+`,verb="list"} 4`,
			`gatehouse_decisions_total{by="rbac",decision="allow",`+route+`} 2`, `gatehouse_decisions_total{by="no-rule",decision="forbid",`+route+`} 1`,
			`gatehouse_decisions_total{by="deny-rule",decision="forbid",`+route+`} 1`,
			`gatehouse_refusals_total{`+route+`,stage="authorize"} 2`, `gatehouse_refusals_total{`+route+`,stage="authenticate"} 1`,
			`gatehouse_authentications_total{credential="token"} 4`, `gatehouse_streams{kind="watch",`+route+`} 1`,
			`gatehouse_cache_lookups_total{cache="tokens",cluster="gatehouse",result="miss"} 2`, `gatehouse_cache_entries{cache="tokens",cluster="gatehouse"} 1`,
			`gatehouse_cache_age_seconds{cache="rbac",cluster="default"} 0`, `gatehouse_upstream_up{cluster="default",endpoint="`+m.Listener.Addr().String()+`"} 1`,
			"gatehouse_leader 1", "gatehouse_ready 1")
	})
	ca := must(pki.ReadCertificates(g.Data("pki/ca.crt")))(t)[0]
	equal(t, must(g.samples())(t)[`gatehouse_certificate_expiry_timestamp_seconds{certificate="ca"}`], float64(ca.NotAfter.Unix()))

	for i := range 10 {
		chosen := fmt.Sprint("chosen", i)
		c.get("/clusters/" + chosen)
		c.get("/services/" + chosen)
		c.get("/apis/" + chosen + "/v1/namespaces/" + chosen + "/" + chosen + "?code=" + strconv.Itoa(770+i))
		c.send(strings.ToUpper(chosen), "/"+chosen, "")
	}
	page := plainGet("http://"+g.ops+"/metrics").is(t, 200, `code="other"`, `route="none"`, `verb="other"`).body
	lacks(t, strings.ToLower(page), "chosen", `code="77`, alice.name, strings.ToLower(alice.token))
	ok(t, theLab.Run(t.Context(), lab.Command{Name: "promtool", Args: []string{"check", "metrics"}, Stdin: strings.NewReader(page)}))
	plainGet("http://"+g.ops+"/debug/pprof/goroutine?debug=1").is(t, 200, "goroutine profile")

	m.Listener.Close()
	m.CloseClientConnections()
	eventually(t, func() error {
		if g.atMost(`gatehouse_cache_age_seconds{cache="rbac",cluster="default"}`, 1) == nil {
			return fmt.Errorf("the mirror has not aged")
		}
		return g.reports(`gatehouse_upstream_up{cluster="default",endpoint="` + m.Listener.Addr().String() + `"} 0`)
	})
}

func TestTheAlertsFireAndTheDashboardHasDataForEveryPanel(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(theLab.Root, "deploy", "monitoring")
	for _, args := range [][]string{{"check", "rules", "alerts.yaml"}, {"test", "rules", "alerts_test.yaml"}} {
		result := theLab.Run(t.Context(), lab.Command{Name: "promtool", Args: args, Dir: folder})
		contains(t, ok(t, result)+result.Stderr, "SUCCESS")
	}
	alerts, dashboard := readFile(t, filepath.Join(folder, "alerts.yaml")), readFile(t, filepath.Join(folder, "dashboard.json"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		contains(t, readFile(t, filepath.Join(folder, "alerts_test.yaml")), `alertname="`+alert[1]+`"`)
	}

	second := newRelay(t, theEtcd.Addr).open()
	g := startReplica(t, nil, "audit: {path: audit.log}\n"+onEtcd(theEtcd.Addr+", https://"+second.addr, "/"+unique("scraped"), ""), "--upstream-kubeconfig", enrolled)
	equal(t, plainGet("http://"+g.ops+"/debug/pprof/").code, 404)
	dir, addr, c := must(theLab.NewDir("prometheus"))(t), must(theLab.FreeAddr())(t), g.as(t, g.newAccount(t, "nobody"))
	check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"),
		fmt.Appendf(nil, "scrape_configs: [{job_name: gatehouse, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", g.ops), 0o600))
	t.Cleanup(must(theLab.Start(dir, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+addr))(t).Kill)

	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal([]byte(dashboard), &board))
	queries := regexp.MustCompile(`gatehouse_\w+`).FindAllString(alerts+dashboard, -1)
	for _, panel := range board.Panels {
		queries = append(queries, strings.NewReplacer("$job", "gatehouse", "$__rate_interval", "1m").Replace(panel.Targets[0].Expr))
	}
	for _, query := range queries {
		eventually(t, func() error {
			c.get(configMaps("default")).is(t, 403)
			if err := plainGet("http://"+addr+"/api/v1/query?query="+url.QueryEscape(query)).expect(200, `"value":[`); err != nil {
				return fmt.Errorf("%s: %w", query, err)
			}
			return nil
		})
	}
}
