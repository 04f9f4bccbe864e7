package telemetry

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Tracer begins traces. A nil one does nothing, and costs nothing.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// Trace is one call's spans. They stay out of the call's context, where Kubernetes' libraries
// would add spans that quote the request.
type Trace struct {
	tracer      trace.Tracer
	root, stage trace.Span
}

// Begin continues the client's trace, if it sent one.
func (t *Tracer) Begin(c *call.Call) *Trace {
	if t == nil {
		return nil
	}
	parent := propagation.TraceContext{}.Extract(context.Background(), propagation.HeaderCarrier(c.Request.Header))
	if remote := trace.SpanContextFromContext(parent); identity.Redact(remote.TraceState().String()) != remote.TraceState().String() {
		parent = trace.ContextWithRemoteSpanContext(parent, remote.WithTraceState(trace.TraceState{}))
	}
	tr := &Trace{tracer: t.tracer}
	_, tr.root = t.tracer.Start(parent, "request", trace.WithSpanKind(trace.SpanKindServer))
	c.Request = c.Request.WithContext(context.WithValue(c.Context(), traceKey{}, tr))
	return tr
}

func (t *Trace) child(of trace.Span, name string, options ...trace.SpanStartOption) trace.Span {
	_, span := t.tracer.Start(trace.ContextWithSpan(context.Background(), of), name, options...)
	return span
}

// Stage ends the span of the stage before, and begins the next one's.
func (t *Trace) Stage(name string, options ...trace.SpanStartOption) {
	if t == nil {
		return
	}
	if t.stage != nil {
		t.stage.End()
	}
	t.stage = t.child(t.root, name, options...)
}

// HandOff is Stage for the last one, which becomes the parent of the upstream's spans.
func (t *Trace) HandOff(name string, c *call.Call) {
	if t != nil {
		t.Stage(name, trace.WithSpanKind(trace.SpanKindClient))
		c.Request.Header.Del("Tracestate")
		propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), t.stage), propagation.HeaderCarrier(c.Request.Header))
	}
}

type traceKey struct{}

// Span runs a part of the present stage, and times it if the context's call is traced.
func Span(ctx context.Context, name string, run func() error) error {
	t, traced := ctx.Value(traceKey{}).(*Trace)
	if !traced {
		return run()
	}
	span := t.child(t.stage, name)
	defer span.End()
	err := run()
	span.SetAttributes(attribute.Bool("gatehouse.refused", err != nil))
	return err
}

// End is called once the call has been answered. refusedAt is as for Count.
func (t *Trace) End(c *call.Call, refusedAt string) {
	if t == nil {
		return
	}
	defer t.root.End()
	defer t.stage.End()
	if !t.root.IsRecording() {
		return
	}
	set := func(key, value string) {
		if value != "" {
			// One string that is not UTF-8 would cost the whole batch.
			t.root.SetAttributes(attribute.String(key, identity.Excerpt(value, 512)))
		}
	}
	t.root.SetName(verbOf(c) + " " + Route(c))
	t.root.SetAttributes(attribute.Int("http.response.status_code", c.Status()))
	set("http.request.method", c.Request.Method)
	set("http.route", c.Route.Name)
	path, _, _ := strings.Cut(c.URI, "?")
	if path, err := url.PathUnescape(path); err == nil {
		set("url.path", path)
	}
	set("client.address", c.Client().String())
	set("gatehouse.audit_id", c.AuditID)
	set("gatehouse.refused_at", refusedAt)
	if c.Caller() != nil {
		set("user.name", c.Caller().Real().Name)
	}
	if v := c.Outcome(); v.Decided() {
		set("gatehouse.decision", v.Word())
		set("gatehouse.decided_by", v.Deciding().Cause())
	}
	if c.Status() >= http.StatusInternalServerError {
		t.root.SetStatus(codes.Error, "")
		t.stage.SetStatus(codes.Error, "")
	}
}
