package integration

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// spanSink keeps what it gets by OTLP.
type spanSink struct {
	collectorpb.UnimplementedTraceServiceServer
	url string

	mu      sync.Mutex
	batches []*tracepb.ResourceSpans
}

func (c *spanSink) Export(_ context.Context, r *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batches = append(c.batches, r.ResourceSpans...)
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func startSpanSink(t *testing.T, protocol string) *spanSink {
	c := &spanSink{}
	if protocol == "grpc" {
		server, listener := grpc.NewServer(), must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
		collectorpb.RegisterTraceServiceServer(server, c)
		go server.Serve(listener)
		t.Cleanup(server.Stop)
		c.url = "http://" + listener.Addr().String()
		return c
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" && proto.Unmarshal(body, &export) == nil {
			c.Export(r.Context(), &export)
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// spans returns the wanted ones in the order of their beginning.
func (c *spanSink) spans(wanted func(*tracepb.Span) bool) (spans []*tracepb.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, batch := range c.batches {
		for _, scope := range batch.ScopeSpans {
			spans = append(spans, slices.DeleteFunc(slices.Clone(scope.Spans), func(s *tracepb.Span) bool { return !wanted(s) })...)
		}
	}
	slices.SortStableFunc(spans, func(a, b *tracepb.Span) int { return cmp.Compare(a.StartTimeUnixNano, b.StartTimeUnixNano) })
	return spans
}

func (c *spanSink) trace(id string) []*tracepb.Span {
	return c.spans(func(s *tracepb.Span) bool { return hex.EncodeToString(s.TraceId) == id })
}

func (c *spanSink) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprint(c.batches)
}

func startTraced(t *testing.T, kubeconfig string, env ...string) *gateway {
	dir := must(theLab.NewDir("gateway"))(t)
	g := &gateway{Gateway: must(theLab.StartGatewayWith(t.Context(), env, dir, must(theLab.FreeAddr())(t), "--upstream-kubeconfig", kubeconfig))(t)}
	t.Cleanup(func() { check(t, g.stop()) })
	return g
}

func traceparent(id string) string { return "Traceparent: 00-" + id + "-00000000000000aa-01" }

func TestATraceHasASpanPerStageAndGoesOnUpstream(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		m, otlp := startMock(t), startSpanSink(t, protocol)
		g := startTraced(t, m.kubeconfig, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.url, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=front-door",
			"OTEL_BSP_SCHEDULE_DELAY=100")
		alice := g.newAccount(t, "alice", "all")
		g.admissionPolicy(t, "clusters: [gatehouse], %s, validations: [{expression: 'false'}]", rulesFor("gatehouse.auth", "accesstokens", "CREATE"))
		allowed, refused, judged := strings.Repeat("1", 32), strings.Repeat("2", 32), strings.Repeat("3", 32)
		c := g.as(t, alice)
		c.get("/api/v1/namespaces/x/pods/"+alice.token+"?command=private", traceparent(allowed)).is(t, 200)
		passedOn := m.one(t).Header.Values("Traceparent")
		g.anonymous(t).get("/api/v1/namespaces/x/pods/caf%E9", traceparent(refused), "Tracestate: a="+alice.token)
		c.send("POST", tokensPath, `{"spec":{"user":"`+alice.name+`"}}`, traceparent(judged)).is(t, 403)
		// A request's own span is the last to end.
		for _, id := range []string{allowed, refused, judged} {
			eventually(t, func() error { return containing(fmt.Sprint(otlp.trace(id)), "SPAN_KIND_SERVER") })
		}

		names := func(spans []*tracepb.Span) (names []string) {
			for _, span := range spans {
				names = append(names, span.Name)
			}
			return names
		}
		spans, all := otlp.trace(allowed), otlp.String()
		equal(t, names(spans), []string{
			"get /clusters/default", "sanitize", "route", "origin", "request-info", "deadline", "authenticate", "limit", "impersonate", "authorize", "register", "audit", "hand-off",
		})
		equal(t, hex.EncodeToString(spans[0].ParentSpanId), "00000000000000aa")
		for _, stage := range spans[1:] {
			equal(t, stage.ParentSpanId, spans[0].SpanId)
		}
		equal(t, passedOn, []string{fmt.Sprintf("00-%s-%x-01", allowed, spans[len(spans)-1].SpanId)})
		contains(t, spans[0].String(), alice.name, "/api/v1/namespaces/x/pods/", `"rbac"`)
		contains(t, all, "front-door")
		lacks(t, all, alice.token, "private")
		spans = otlp.trace(refused)
		contains(t, spans[0].String(), "gatehouse.refused_at", spans[len(spans)-1].Name)
		spans = otlp.trace(judged)
		equal(t, names(spans[len(spans)-1:]), []string{"admit AdmissionPolicy"})
	}
}

func TestARealAPIServerLinksItsTraceToTheGateways(t *testing.T) {
	t.Parallel()
	otlp, addr := startSpanSink(t, "grpc"), must(theLab.FreeAddr())(t)
	settings := filepath.Join(t.TempDir(), "tracing.yaml")
	check(t, os.WriteFile(settings, fmt.Appendf(nil, "apiVersion: apiserver.config.k8s.io/v1\nkind: TracingConfiguration\nendpoint: %q\nsamplingRatePerMillion: 1000000",
		strings.TrimPrefix(otlp.url, "http://")), 0o600))
	server := must(theLab.StartSibling(theCluster, addr, "--tracing-config-file="+settings))(t)
	t.Cleanup(server.Kill)
	g := startTraced(t, writeFile(t, "kubeconfig", []byte(strings.ReplaceAll(readFile(t, enrolled), theCluster.Addr, addr))),
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+otlp.url, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=100")
	id := strings.Repeat("4", 32)
	admin := g.as(t, g.admin())
	check(t, server.Await(t.Context(), func() error { return admin.get(configMaps("default"), traceparent(id)).expect(200) }))
	// To all but the privileged, an API server answers with a trace of its own that links to theirs.
	eventually(t, func() error {
		admin.get(configMaps("default"), traceparent(id))
		own := otlp.trace(id)
		if len(otlp.spans(func(s *tracepb.Span) bool {
			return strings.HasSuffix(s.Name, "/configmaps") && len(s.Links) > 0 && slices.ContainsFunc(own, func(o *tracepb.Span) bool {
				return o.Name == "hand-off" && bytes.Equal(o.SpanId, s.Links[0].SpanId)
			})
		})) == 0 {
			return errors.New("no span of the API server's links to the hand-off")
		}
		return nil
	})
}

func TestTracingIsOffUnlessAskedForAndBadVariablesAreNamed(t *testing.T) {
	t.Parallel()
	m, otlp := startMock(t), startSpanSink(t, "http/protobuf")
	g := startTraced(t, m.kubeconfig, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.url, "OTEL_SDK_DISABLED=true")
	header := traceparent(strings.Repeat("1", 32))
	g.anonymous(t).get("/public", header).is(t, 200)
	equal(t, "Traceparent: "+m.one(t).Header.Get("Traceparent"), header)
	check(t, g.Stop())
	equal(t, otlp.String(), "[]")
	for _, wrong := range []string{
		"OTEL_EXPORTER_OTLP_HEADERS=Authorization: Bearer secret", "OTEL_TRACES_EXPORTER=zipkin",
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/json", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=127.0.0.1:1",
	} {
		name, _, _ := strings.Cut(wrong, "=")
		result := theLab.Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: []string{"serve", "--listen", g.Addr}, Dir: t.TempDir(), Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.url, wrong},
		})
		fails(t, result, name)
		lacks(t, result.Stderr, "secret")
	}
}
