package harness

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// SpanSink keeps what it gets by OTLP.
type SpanSink struct {
	collectorpb.UnimplementedTraceServiceServer
	URL string

	mu      sync.Mutex
	batches []*tracepb.ResourceSpans
}

func (c *SpanSink) Export(_ context.Context, r *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batches = append(c.batches, r.ResourceSpans...)
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func StartSpanSink(t *testing.T, protocol string) *SpanSink {
	c := &SpanSink{}
	if protocol == "grpc" {
		server, listener := grpc.NewServer(), Must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
		collectorpb.RegisterTraceServiceServer(server, c)
		go server.Serve(listener)
		t.Cleanup(server.Stop)
		c.URL = "http://" + listener.Addr().String()
		return c
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" && proto.Unmarshal(body, &export) == nil {
			c.Export(r.Context(), &export)
		}
	}))
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

// Spans returns the wanted ones in the order of their beginning.
func (c *SpanSink) Spans(wanted func(*tracepb.Span) bool) (spans []*tracepb.Span) {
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

func (c *SpanSink) Trace(id string) []*tracepb.Span {
	return c.Spans(func(s *tracepb.Span) bool { return hex.EncodeToString(s.TraceId) == id })
}

func (c *SpanSink) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprint(c.batches)
}

func StartTraced(t *testing.T, kubeconfig string, env ...string) *Gateway {
	dir := Must(Lab(t).NewDir("gateway"))(t)
	g := &Gateway{
		Gateway: Must(Lab(t).StartGatewayWith(t.Context(), env, dir, Must(Lab(t).FreeAddr())(t), "--upstream-kubeconfig", kubeconfig))(t),
	}
	t.Cleanup(func() { Check(t, g.StopCleanly()) })
	return g
}

func Traceparent(id string) string { return "Traceparent: 00-" + id + "-00000000000000aa-01" }
