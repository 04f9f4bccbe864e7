package standalone

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestATraceHasASpanPerStageAndGoesOnUpstream(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		m, otlp := StartMock(t), StartSpanSink(t, protocol)
		g := StartTraced(t, m.Kubeconfig, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.URL,
			"OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=front-door",
			"OTEL_BSP_SCHEDULE_DELAY=100")
		alice := g.NewAccount(t, "alice", "all")
		g.AdmissionPolicy(t, "clusters: [gatehouse], %s, validations: [{expression: 'false'}]",
			RulesFor("gatehouse.auth", "accesstokens", "CREATE"))
		allowed, refused, judged := strings.Repeat("1", 32), strings.Repeat("2", 32), strings.Repeat("3", 32)
		c := g.As(t, alice)
		c.Get("/api/v1/namespaces/x/pods/"+alice.Token+"?command=private", Traceparent(allowed)).Is(t, 200)
		passedOn := m.One(t).Header.Values("Traceparent")
		g.Anonymous(t).Get("/api/v1/namespaces/x/pods/caf%E9", Traceparent(refused), "Tracestate: a="+alice.Token)
		c.Send("POST", TokensPath, `{"spec":{"user":"`+alice.Name+`"}}`, Traceparent(judged)).Is(t, 403)
		// A request's own span is the last to end.
		for _, id := range []string{allowed, refused, judged} {
			Eventually(t, func() error { return Containing(fmt.Sprint(otlp.Trace(id)), "SPAN_KIND_SERVER") })
		}

		names := func(spans []*tracepb.Span) (names []string) {
			for _, span := range spans {
				names = append(names, span.Name)
			}
			return names
		}
		spans, all := otlp.Trace(allowed), otlp.String()
		Equal(t, names(spans), []string{
			"get /clusters/default", "sanitize", "route", "origin", "request-info", "deadline",
			"authenticate", "limit", "impersonate", "authorize", "audit", "register", "hand-off",
		})
		Equal(t, hex.EncodeToString(spans[0].ParentSpanId), "00000000000000aa")
		for _, stage := range spans[1:] {
			Equal(t, stage.ParentSpanId, spans[0].SpanId)
		}
		Equal(t, passedOn, []string{fmt.Sprintf("00-%s-%x-01", allowed, spans[len(spans)-1].SpanId)})
		Contains(t, spans[0].String(), alice.Name, "/api/v1/namespaces/x/pods/", `"rbac"`)
		Contains(t, all, "front-door")
		Lacks(t, all, alice.Token, "private")
		spans = otlp.Trace(refused)
		Contains(t, spans[0].String(), "gatehouse.refused_at", spans[len(spans)-1].Name)
		spans = otlp.Trace(judged)
		Equal(t, names(spans[len(spans)-1:]), []string{"admit AdmissionPolicy"})
	}
}

func TestTracingIsOffUnlessAskedForAndBadVariablesAreNamed(t *testing.T) {
	t.Parallel()
	m, otlp := StartMock(t), StartSpanSink(t, "http/protobuf")
	g := StartTraced(t, m.Kubeconfig, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.URL, "OTEL_SDK_DISABLED=true")
	header := Traceparent(strings.Repeat("1", 32))
	g.Anonymous(t).Get("/public", header).Is(t, 200)
	Equal(t, "Traceparent: "+m.One(t).Header.Get("Traceparent"), header)
	Check(t, g.Stop())
	Equal(t, otlp.String(), "[]")
	legal := StartTraced(t, m.Kubeconfig, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.URL, "OTEL_BSP_SCHEDULE_DELAY=100",
		"OTEL_TRACES_EXPORTER=console, otlp", "OTEL_EXPORTER_OTLP_PROTOCOL=http/json")
	legal.Anonymous(t).Get("/public", header).Is(t, 200)
	Eventually(t, func() error { return Containing(otlp.String(), "SPAN_KIND_SERVER") })
	Contains(t, legal.Log(), "exporter=console", "sends http/protobuf")
	for _, wrong := range []string{
		"OTEL_EXPORTER_OTLP_HEADERS=Authorization: Bearer secret", "OTEL_TRACES_EXPORTER=otpl",
		"OTEL_EXPORTER_OTLP_PROTOCOL=http", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=127.0.0.1:1",
	} {
		name, _, _ := strings.Cut(wrong, "=")
		result := Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: []string{"serve", "--listen", g.Addr}, Dir: t.TempDir(),
			Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL, wrong},
		})
		Fails(t, result, name)
		Lacks(t, result.Stderr, "secret")
	}
}
