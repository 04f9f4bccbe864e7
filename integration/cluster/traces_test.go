package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestARealAPIServerLinksItsTraceToTheGateways(t *testing.T) {
	t.Parallel()
	otlp, addr := StartSpanSink(t, "grpc"), Must(Lab(t).FreeAddr())(t)
	settings := filepath.Join(t.TempDir(), "tracing.yaml")
	Check(t, os.WriteFile(settings, fmt.Appendf(nil,
		"apiVersion: apiserver.config.k8s.io/v1\nkind: TracingConfiguration\nendpoint: %q\nsamplingRatePerMillion: 1000000",
		strings.TrimPrefix(otlp.URL, "http://")), 0o600))
	server := Must(Lab(t).StartSibling(SharedCluster(t), addr, "--tracing-config-file="+settings))(t)
	t.Cleanup(server.Kill)
	g := StartTraced(t, WriteFile(t, "kubeconfig", []byte(strings.ReplaceAll(ReadFile(t, Enrolled(t)), SharedCluster(t).Addr, addr))),
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+otlp.URL, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=100")
	id := strings.Repeat("4", 32)
	admin := g.As(t, g.Admin())
	Check(t, server.Await(t.Context(), func() error { return admin.Get(ConfigMaps("default"), Traceparent(id)).Expect(200) }))
	// To all but the privileged, an API server answers with a trace of its own that links to theirs.
	Eventually(t, func() error {
		admin.Get(ConfigMaps("default"), Traceparent(id))
		own := otlp.Trace(id)
		if len(otlp.Spans(func(s *tracepb.Span) bool {
			return strings.HasSuffix(s.Name, "/configmaps") && len(s.Links) > 0 && slices.ContainsFunc(own, func(o *tracepb.Span) bool {
				return o.Name == "hand-off" && bytes.Equal(o.SpanId, s.Links[0].SpanId)
			})
		})) == 0 {
			return errors.New("no span of the API server's links to the hand-off")
		}
		return nil
	})
}
