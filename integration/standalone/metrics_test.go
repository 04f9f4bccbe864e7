package standalone

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestMetricsCountWhatHappenedUnderLabelsThatNoClientChooses(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartReplica(t, nil, "profiling: true", "--upstream-kubeconfig", m.Kubeconfig)
	alice := g.NewAccount(t, "alice", "readers")
	c, pods, route := g.As(t, alice), "/api/v1/namespaces/x/pods", `route="/clusters/default"`
	g.Deny(t, alice.Name, "rules: [{apiGroups: [''], resources: [secrets], verbs: ['*']}]")
	c.Get(pods).Is(t, 200)
	c.Get(pods).Is(t, 200)
	c.Send("POST", pods, "{}").Is(t, 403)
	c.Get("/api/v1/secrets").Is(t, 403)
	g.WithToken(t, "gatehouse_"+strings.Repeat("x", 43)).Get(pods).Is(t, 401)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if code, err := strconv.Atoi(r.URL.Query().Get("code")); err == nil {
			w.WriteHeader(code)
			return
		}
		Flush(w)
		<-r.Context().Done()
	})
	c.Stream(pods + "?watch=1")
	Eventually(t, func() error {
		return g.Reports(`gatehouse_requests_total{code="200",`+route+`,verb="list"} 2`,
			`gatehouse_requests_total{code="403",`+route+`,verb="create"} 1`,
			`gatehouse_request_duration_seconds_count{`+route+`,verb="list"} 4`,
			`gatehouse_decisions_total{by="rbac",decision="allow",`+route+`} 2`,
			`gatehouse_decisions_total{by="no-rule",decision="forbid",`+route+`} 1`,
			`gatehouse_decisions_total{by="deny-rule",decision="forbid",`+route+`} 1`,
			`gatehouse_refusals_total{`+route+`,stage="authorize"} 2`, `gatehouse_refusals_total{`+route+`,stage="authenticate"} 1`,
			`gatehouse_authentications_total{credential="token"} 4`, `gatehouse_streams{kind="watch",`+route+`} 1`,
			`gatehouse_cache_lookups_total{cache="tokens",cluster="gatehouse",result="miss"} 2`,
			`gatehouse_cache_entries{cache="tokens",cluster="gatehouse"} 1`,
			`gatehouse_cache_age_seconds{cache="rbac",cluster="default"} 0`,
			`gatehouse_upstream_up{cluster="default",endpoint="`+m.Listener.Addr().String()+`"} 1`,
			"gatehouse_leader 1", "gatehouse_ready 1")
	})
	ca := Must(pki.ReadCertificates(g.Data("pki/ca.crt")))(t)[0]
	Equal(t, Must(g.Samples())(t)[`gatehouse_certificate_expiry_timestamp_seconds{certificate="ca"}`], float64(ca.NotAfter.Unix()))

	for i := range 10 {
		chosen := fmt.Sprint("chosen", i)
		c.Get("/clusters/" + chosen)
		c.Get("/services/" + chosen)
		c.Get("/apis/" + chosen + "/v1/namespaces/" + chosen + "/" + chosen + "?code=" + strconv.Itoa(770+i))
		c.Send(strings.ToUpper(chosen), "/"+chosen, "")
	}
	page := PlainGet("http://"+g.Ops+"/metrics").Is(t, 200, `code="other"`, `route="none"`, `verb="other"`).Body
	Lacks(t, strings.ToLower(page), "chosen", `code="77`, alice.Name, strings.ToLower(alice.Token))
	OK(t, Lab(t).Run(t.Context(), lab.Command{Name: "promtool", Args: []string{"check", "metrics"}, Stdin: strings.NewReader(page)}))
	PlainGet("http://"+g.Ops+"/debug/pprof/goroutine?debug=1").Is(t, 200, "goroutine profile")

	m.Listener.Close()
	m.CloseClientConnections()
	Eventually(t, func() error {
		if g.AtMost(`gatehouse_cache_age_seconds{cache="rbac",cluster="default"}`, 1) == nil {
			return fmt.Errorf("the mirror has not aged")
		}
		return g.Reports(`gatehouse_upstream_up{cluster="default",endpoint="` + m.Listener.Addr().String() + `"} 0`)
	})
}
