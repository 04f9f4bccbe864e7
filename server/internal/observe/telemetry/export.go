package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/time/rate"
)

// NewTracer follows the standard OTEL_ variables. It returns nil unless they name a collector
// or ask for the OTLP exporter, and sets no global, which is the embedding program's.
func NewTracer(ctx context.Context, replica string, log *slog.Logger) (*Tracer, error) {
	exporter, err := newExporter(ctx, log)
	if exporter == nil || err != nil {
		return nil, err
	}
	about, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "gatehouse"), attribute.String("service.instance.id", replica)),
		resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	// The batcher drops spans rather than hold up a request.
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(about),
		sdktrace.WithBatcher(&reporting{SpanExporter: exporter, log: log, failures: rate.Sometimes{Interval: time.Minute}}))
	return &Tracer{provider: provider, tracer: provider.Tracer("gatehouse")}, nil
}

// setting returns the variable for traces, or else the one for all signals, and its name.
func setting(suffix string) (value, name string) {
	for _, name = range []string{"OTEL_EXPORTER_OTLP_TRACES_" + suffix, "OTEL_EXPORTER_OTLP_" + suffix} {
		value = strings.TrimSpace(os.Getenv(name))
		if value != "" {
			break
		}
	}
	return value, name
}

// wantsOTLP reads OTEL_TRACES_EXPORTER, which is a list. It is often set for a whole fleet, so an exporter
// that the standard knows and the gateway lacks stops nothing.
func wantsOTLP(hasEndpoint bool, log *slog.Logger) (wanted bool, _ error) {
	kinds := strings.FieldsFunc(strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER")),
		func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, kind := range kinds {
		switch kind {
		case "otlp", "none":
		case "console", "logging", "zipkin", "jaeger", "otlp/stdout":
			log.Warn("OTEL_TRACES_EXPORTER names an exporter that the gateway lacks; it has only otlp", "exporter", kind)
		default:
			return false, fmt.Errorf("OTEL_TRACES_EXPORTER has %q; it must be otlp or none", kind)
		}
	}
	return slices.Contains(kinds, "otlp") || len(kinds) == 0 && hasEndpoint, nil
}

func newExporter(ctx context.Context, log *slog.Logger) (sdktrace.SpanExporter, error) {
	if strings.EqualFold(strings.TrimSpace(os.Getenv("OTEL_SDK_DISABLED")), "true") {
		return nil, nil
	}
	endpoint, name := setting("ENDPOINT")
	if wanted, err := wantsOTLP(endpoint != "", log); !wanted {
		return nil, err
	}
	// The exporters would send to another address, and say nothing.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("%s must have the form http[s]://HOST:PORT", name)
	}
	if err := checkHeaders(); err != nil {
		return nil, err
	}
	switch protocol, name := setting("PROTOCOL"); cmp.Or(strings.ToLower(protocol), "http/protobuf") {
	case "http/protobuf":
		return otlptracehttp.New(ctx)
	case "http/json":
		log.Warn(name + " is http/json; the gateway sends http/protobuf, which collectors take at the same address")
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("%s is %q; it must be http/protobuf or grpc", name, protocol)
	}
}

// checkHeaders comes before the exporters, which would log a wrong one, with its secret, and go on without it.
func checkHeaders() error {
	for _, name := range []string{"OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"} {
		list := strings.TrimSpace(os.Getenv(name))
		for pair := range strings.SplitSeq(list, ",") {
			key, value, found := strings.Cut(pair, "=")
			if _, err := url.PathUnescape(value); list != "" &&
				(!found || err != nil || !httpguts.ValidHeaderFieldName(strings.TrimSpace(key))) {
				return fmt.Errorf("%s must have the form KEY=VALUE,KEY=VALUE, with each value percent-encoded", name)
			}
		}
	}
	return nil
}

// reporting sends failures to the gateway's log, and not to the SDK's global handler.
type reporting struct {
	sdktrace.SpanExporter
	log      *slog.Logger
	failures rate.Sometimes
}

func (r *reporting) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := r.SpanExporter.ExportSpans(ctx, spans); err != nil {
		r.failures.Do(func() { r.log.Warn("spans are being lost, since the collector does not take them", "error", err) })
	}
	return nil
}

// Close sends what is left, for a moment.
func (t *Tracer) Close() {
	if t != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = t.provider.Shutdown(ctx) // A collector that is down must not hold up the end.
	}
}
