package cluster

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheAlertsFireAndTheDashboardHasDataForEveryPanel(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(Lab(t).Root, "deploy", "monitoring")
	for _, args := range [][]string{{"check", "rules", "alerts.yaml"}, {"test", "rules", "alerts_test.yaml"}} {
		result := Lab(t).Run(t.Context(), lab.Command{Name: "promtool", Args: args, Dir: folder})
		Contains(t, OK(t, result)+result.Stderr, "SUCCESS")
	}
	alerts, dashboard := ReadFile(t, filepath.Join(folder, "alerts.yaml")), ReadFile(t, filepath.Join(folder, "dashboard.json"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		Contains(t, ReadFile(t, filepath.Join(folder, "alerts_test.yaml")), `alertname="`+alert[1]+`"`)
	}

	second := NewRelay(t, SharedEtcd(t).Addr).Open()
	g := StartReplica(t, nil, "audit: {path: audit.log}\n"+
		OnEtcd(t, SharedEtcd(t).Addr+", https://"+second.Addr, "/"+Unique("scraped"), ""), "--upstream-kubeconfig", Enrolled(t))
	Equal(t, PlainGet("http://"+g.Ops+"/debug/pprof/").Code, 404)
	dir, addr, c := Must(Lab(t).NewDir("prometheus"))(t), Must(Lab(t).FreeAddr())(t), g.As(t, g.NewAccount(t, "nobody"))
	Check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"),
		fmt.Appendf(nil, "scrape_configs: [{job_name: gatehouse, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", g.Ops), 0o600))
	t.Cleanup(Must(Lab(t).Start(dir, "prometheus", "--config.file=prometheus.yml",
		"--storage.tsdb.path=data", "--web.listen-address="+addr))(t).Kill)

	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	Check(t, json.Unmarshal([]byte(dashboard), &board))
	queries := regexp.MustCompile(`gatehouse_\w+`).FindAllString(alerts+dashboard, -1)
	for _, panel := range board.Panels {
		queries = append(queries, strings.NewReplacer("$job", "gatehouse", "$__rate_interval", "1m").Replace(panel.Targets[0].Expr))
	}
	for _, query := range queries {
		Eventually(t, func() error {
			c.Get(ConfigMaps("default")).Is(t, 403)
			if err := PlainGet("http://"+addr+"/api/v1/query?query="+url.QueryEscape(query)).Expect(200, `"value":[`); err != nil {
				return fmt.Errorf("%s: %w", query, err)
			}
			return nil
		})
	}
}
