package cluster

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheConnectorsChart(t *testing.T) {
	t.Parallel()
	g, r := StartGateway(t, ""), NewChartRelease(t)
	r.Chart = ConnectorChart
	fingerprint := strings.TrimSpace(OK(t, g.Admin().CLI(t, "fingerprint")))
	r.Install(fmt.Sprintf("{gateway: {url: %q, fingerprint: %q}, joinToken: {value: %q}}", g.URL(), fingerprint,
		ReadFile(t, g.AddCluster(t, "edge"))))

	t.Run("two pods join with one token and a later one needs none", func(t *testing.T) {
		first, second := r.ConnectorPod().Start(), r.ConnectorPod().Start()
		g.AwaitConnectors(t, "edge", 2)
		Contains(t, Diagnosis(t, g.Admin()), "1 of 1 clusters have one attached")
		OK(t, g.Admin().In(t, "edge").Kubectl(t, "get", "namespaces"))
		first.Signal(syscall.SIGTERM)
		Check(t, errors.Join(second.Stop(), first.Wait()))
		r.Install(fmt.Sprintf("{gateway: {url: %q, ca: %q}}", g.URL(), ReadFile(t, g.Data("pki/ca.crt"))))
		r.ConnectorPod().Start()
		g.AwaitConnectors(t, "edge", 1)
	})

	t.Run("it grants what a connector outside the cluster would", func(t *testing.T) {
		outside := StartGateway(t, "")
		outside.Join(t, "edge")
		made := OK(t, ClusterAdmin(t).Kubectl(t, "get", "clusterroles,clusterrolebindings",
			"-l", "gatehouse.auth/enrollment=gatehouse-connector", "-o", "json"))
		want := boundRules(Decode[struct{ Items []accessObject }](t, made).Items)
		Contains(t, fmt.Sprint(want), "fleet-roles in the cluster")
		got := boundRules(manifestsOf[accessObject](t, OK(t, ConnectorChart.Helm(t, "gateway: {url: https://example.com}", "template")),
			"ClusterRole"))
		delete(got, "connector in the cluster")
		Equal(t, got, want)
	})

	t.Run("impossible values are refused", func(t *testing.T) {
		for values, says := range map[string]string{
			"{}":                                 "gateway.url is required",
			"gateway: {url: http://example.com}": "/gateway/url",
			"gateway: {url: https://example.com, ca: PRIVATE KEY}":                            "private key",
			"{gateway: {url: https://example.com}, replica: 1}":                               "replica",
			"{gateway: {url: https://example.com}, joinToken: {value: a, existingSecret: b}}": "not both",
		} {
			Fails(t, ConnectorChart.Helm(t, values, "template"), says)
		}
	})
}
