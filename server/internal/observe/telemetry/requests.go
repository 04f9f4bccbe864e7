// Package telemetry counts and traces what the chain does.
//
// It trusts no request. A metric's labels come from the configuration or from a fixed set, so
// no client can add a series. A span holds no query, header or body, and nothing that looks
// like a gateway token.
package telemetry

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Requests is the metrics of the chain.
type Requests struct {
	total, refusals, authentications, decisions *prometheus.CounterVec
	duration                                    *prometheus.HistogramVec
}

// NewRequests registers them.
func NewRequests(registry *prometheus.Registry) *Requests {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	r := &Requests{
		total: counter("gatehouse_requests_total", "Requests that have ended.", "route", "verb", "code"),
		refusals: counter("gatehouse_refusals_total",
			"Requests that the gateway answered with an error of its own.", "route", "stage"),
		authentications: counter("gatehouse_authentications_total", "Requests whose caller was established.", "credential"),
		decisions:       counter("gatehouse_decisions_total", "Authorization decisions on requests.", "route", "decision", "by"),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gatehouse_request_duration_seconds", Help: "How long requests took, the upstream's time included and streams left out.",
			Buckets: []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60},
		}, []string{"route", "verb"}),
	}
	registry.MustRegister(r.total, r.refusals, r.authentications, r.decisions, r.duration)
	return r
}

// Route is a call's destination, as a label.
func Route(c *call.Call) string { return cmp.Or(c.Route.Name, "none") }

// Count records a call that has ended. refusedAt is the stage that refused it, if one did.
func (r *Requests) Count(c *call.Call, refusedAt string) {
	route, verb := Route(c), verbOf(c)
	r.total.WithLabelValues(route, verb, codeOf(c.Status())).Inc()
	if c.Info == nil || !c.LongRunning() {
		r.duration.WithLabelValues(route, verb).Observe(time.Since(c.Access.Context.Time).Seconds())
	}
	if refusedAt != "" {
		r.refusals.WithLabelValues(route, refusedAt).Inc()
	}
	if c.Caller() != nil {
		r.authentications.WithLabelValues(string(c.Caller().Credential.Kind)).Inc()
	}
	if v := c.Outcome(); v.Decided() {
		r.decisions.WithLabelValues(route, v.Word(), v.Deciding().Cause()).Inc()
	}
}

// Forget drops the series of a route that is gone.
func (r *Requests) Forget(route string) {
	for _, family := range []*prometheus.MetricVec{r.total.MetricVec, r.refusals.MetricVec, r.decisions.MetricVec, r.duration.MetricVec} {
		family.DeletePartialMatch(prometheus.Labels{"route": route})
	}
}

func verbOf(c *call.Call) string {
	if c.Info != nil {
		switch verb := c.Info.Verb; verb {
		case "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "post", "put":
			return verb
		}
	}
	return "other"
}

// codeOf keeps a pod or a service from making up codes. A handler that writes nothing sends 200.
func codeOf(status int) string {
	status = cmp.Or(status, http.StatusOK)
	if http.StatusText(status) == "" && status != call.StatusClientLeft {
		return "other"
	}
	return strconv.Itoa(status)
}
