package standalone

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestARealPrometheusIsQueriedThroughAService(t *testing.T) {
	t.Parallel()
	addr, ops, dir := Must(Lab(t).FreeAddr())(t), Must(Lab(t).FreeAddr())(t), t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"),
		[]byte("scrape_configs: [{job_name: gateway, scrape_interval: 200ms, static_configs: [{targets: ['"+ops+"']}]}]"), 0o600))
	prometheus := Must(Lab(t).Start(dir, "prometheus", "--config.file=prometheus.yml",
		"--storage.tsdb.path=data", "--web.listen-address="+addr, "--web.enable-lifecycle"))(t)
	t.Cleanup(prometheus.Kill)
	g := StartGateway(t, "opsListen: "+ops+"\nservices: [{name: metrics, url: 'http://"+addr+"'}]")
	reader := g.NewAccount(t, "reader")
	c, query := g.As(t, reader), "query="+url.QueryEscape(`up{job="gateway"}`)
	c.Get("/services/metrics/api/v1/query?"+query).Is(t, 403, reader.Name, `service "metrics"`, "/services/metrics/api/v1/query")
	g.Anonymous(t).Get("/services/metrics/api/v1/query?"+query).Is(t, 403)
	g.AllowOwn(t, reader,
		`{nonResourceURLs: [/services/metrics/*], verbs: [get]}, {nonResourceURLs: [/services/metrics/api/v1/query], verbs: [post]}`)

	Eventually(t, func() error {
		return c.Get("/services/metrics/api/v1/query?"+query).Expect(200, `"instance":"`+ops+`"`, `"1"]`)
	})
	c.Send("POST", "/services/metrics/api/v1/query", query, "Content-Type: application/x-www-form-urlencoded").Is(t, 200, `"job":"gateway"`)
	Contains(t, OK(t, reader.Kubectl(t, "--server", g.URL(), "get", "--raw", "/services/metrics/api/v1/query?query=count(go_goroutines)")),
		`"status":"success"`)
	Contains(t, c.Get("/services/metrics/").Is(t, 302).Header.Get("Location"), "/services/metrics/")
	c.Send("POST", "/services/metrics/-/quit", "").Is(t, 403)
	Equal(t, c.Get("/services/metrics/api/v1/query?"+query, "Origin: https://evil.example.com").
		Is(t, 200).Header.Get("Access-Control-Allow-Origin"), "")

	prometheus.Kill()
	Eventually(t, func() error { return c.Get("/services/metrics/-/ready").Expect(503, `cannot reach service "metrics"`) })
	c.Get("/services/other/").Is(t, 404, `no service called "other"`)
}
