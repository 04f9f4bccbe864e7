package server

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/host/doctor"
	"github.com/gatehouse/gatehouse/server/internal/observe/telemetry"
)

// monitor is the gateway's metrics and traces.
type monitor struct {
	registry *prometheus.Registry
	requests *telemetry.Requests
	// tracer is nil unless traces are exported.
	tracer *telemetry.Tracer
}

func newMonitor(ctx context.Context, replica string, state prometheus.Collector, log *slog.Logger) (monitor, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), state)
	tracer, err := telemetry.NewTracer(ctx, replica, log)
	return monitor{registry, telemetry.NewRequests(registry), tracer}, err
}

// counter registers one with a label, and returns what adds to it. Each value begins at zero, so that its first use shows as an increase.
func (m monitor) counter(name, help, label string, values ...string) func(value string) {
	counts := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "gatehouse_" + name, Help: help}, []string{label})
	m.registry.MustRegister(counts)
	for _, value := range values {
		counts.WithLabelValues(value)
	}
	return func(value string) { counts.WithLabelValues(value).Inc() }
}

// stateCollector is the metrics that are read at each scrape, so that they follow a reload by themselves.
type stateCollector struct{ *gateway }

// Describe leaves them unchecked, since which there are changes.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

// scrape takes the samples. Labels are names and values in turn.
type scrape chan<- prometheus.Metric

func (s scrape) put(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	named := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		named[labels[i]] = identity.Excerpt(labels[i+1], 1024)
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("gatehouse_"+name, help, nil, named), kind, value)
}

func (s scrape) gauge(name, help string, value float64, labels ...string) {
	s.put(prometheus.GaugeValue, name, help, value, labels)
}

func (s scrape) counter(name, help string, value uint64, labels ...string) {
	s.put(prometheus.CounterValue, name, help, float64(value), labels)
}

func (s scrape) flag(name, help string, set bool, labels ...string) {
	s.gauge(name, help, map[bool]float64{true: 1}[set], labels...)
}

func (s scrape) cache(c stats.Cache, cluster string) {
	const help = "Look-ups in a cache."
	s.counter("cache_lookups_total", help, c.Hits, "cache", c.Name, "cluster", cluster, "result", "hit")
	s.counter("cache_lookups_total", help, c.Misses, "cache", c.Name, "cluster", cluster, "result", "miss")
	s.gauge("cache_entries", "Entries in a cache.", float64(c.Entries), "cache", c.Name, "cluster", cluster)
}

func (s scrape) age(cache, cluster string, age time.Duration) {
	s.gauge("cache_age_seconds", "How long ago a cache was last known to be current.", age.Seconds(), "cache", cache, "cluster", cluster)
}

func (s scrape) policy(cluster string, policy *policycache.Cache) {
	if !errors.Is(policy.Err(), policycache.ErrNotSynced) {
		s.age("rbac", cluster, policy.Age())
	}
}

// Collect reports the gateway as it is now.
func (g stateCollector) Collect(to chan<- prometheus.Metric) {
	s, reloaded := scrape(to), g.reloaded.Load()
	if info, ok := debug.ReadBuildInfo(); ok {
		s.flag("build_info", "Always 1.", true, "version", info.Main.Version)
	}
	s.flag("ready", "Whether /readyz succeeds.", g.ready() == nil)
	s.flag("leader", "Whether this replica runs the controllers.", g.store.Replicas().Leading())
	s.flag("config_valid", "Whether the configuration file was accepted when it last changed.", reloaded.err == nil)
	s.flag("config_restart_required", "Whether a key has changed that needs a restart.", len(reloaded.waiting) > 0)
	s.gauge("cache_max_age_seconds", "The key storage.maxStaleness.", g.config.Storage.MaxStaleness.Duration().Seconds())
	for sink, count := range g.audit.Dropped() {
		s.counter("audit_events_dropped_total", "Audit events that a destination never got.", count.All, "sink", sink)
		s.counter("audit_unauthenticated_events_dropped_total", "Those of them whose callers had proved no identity.",
			count.Unauthenticated, "sink", sink)
	}
	store := g.store.Vitals()
	s.age("store", routes.OwnAPIName, store.Age)
	s.gauge("store_used_bytes", "How much of etcd's quota is in use, history included.", float64(store.UsedBytes))
	s.gauge("store_quota_bytes", "The quota of etcd, of which the last quarter is for taking access away.", float64(store.QuotaBytes))
	s.policy(routes.OwnAPIName, g.destinations.Own.RBAC)
	for _, c := range append(store.Caches, g.issuers.Vitals()) {
		s.cache(c, routes.OwnAPIName)
	}
	for _, member := range store.Members {
		s.flag("etcd_member_up", "Whether a member of the store answers a read that needs a quorum.", member.Up, "endpoint", member.Address)
	}
	for _, c := range g.destinations.Current().AllClusters() {
		s.cluster(c)
	}
	s.gauge("tunnels", "The connectors that are attached to this replica.", float64(g.destinations.Tunnels.Tunnels()))
	for _, b := range g.rules.Fleet.All() {
		const help = "The clusters that a fleet binding matches, by whether it is in force there."
		s.gauge("fleet_binding_clusters", help, float64(b.Status.ReadyClusters), "binding", b.Name, "ready", "true")
		s.gauge("fleet_binding_clusters", help, float64(b.Status.Clusters-b.Status.ReadyClusters), "binding", b.Name, "ready", "false")
	}
	s.gauge("approvals_pending", "The approvals that wait for people, on all replicas.", float64(g.approvals.Pending()))
	s.gauge("requests_held", "The requests that this replica holds for approval.", float64(g.features.holder.Held()))
	s.budget("memory", "bytes", g.budget.Memory)
	s.budget("descriptors", "descriptors", g.budget.Descriptors)
	g.collectStreams(s)
	g.collectHistory(s)
	g.collectMatches(s)
	g.collectCertificates(s)
}

func (s scrape) cluster(c *cluster.Cluster) {
	name := c.Config.Name
	if c.Object() != nil {
		var status v1.ClusterStatus
		c.Describe(&status)
		s.gauge("cluster_connectors", "The connectors of a cluster that has them, on all replicas.", float64(status.Connectors),
			"cluster", name)
		// It is normal for such a cluster to be away, so it has none of the series on which an outage raises alerts.
		if status.Connectors == 0 {
			return
		}
	}
	s.flag("cluster_ready", "Whether a cluster's routes are served.", c.Err() == nil, "cluster", name)
	s.policy(name, c.Policy().RBAC)
	s.cache(c.Identities.Vitals(), name)
	for _, server := range c.Servers() {
		s.flag("upstream_up", "Whether an API server is ready.", server.Up, "cluster", name, "endpoint", server.Address)
	}
	for component, token := range c.RenewedTokens() {
		s.gauge("component_token_expiry_timestamp_seconds", "When a component's token ends, unless it is renewed.",
			float64(token.Expires().Unix()), "cluster", name, "component", component)
		s.gauge("component_token_life_seconds", "How long the cluster lets a component's token last.",
			token.Life.Seconds(), "cluster", name, "component", component)
	}
}

func (g stateCollector) collectStreams(s scrape) {
	type key struct{ route, kind string }
	open := map[key]int{}
	for _, route := range append(g.destinations.Current().RouteNames(), routes.OwnAPI) {
		open[key{route, "watch"}] = 0
	}
	for _, stream := range g.streams.List() {
		kind := stream.Call.Info.Subresource
		switch {
		case stream.Call.Info.Verb == "watch":
			kind = "watch"
		case kind != "log" && !stream.Call.Effects.Has(effect.OpensShell):
			kind = "proxy"
		}
		open[key{telemetry.Route(stream.Call), kind}]++
	}
	for k, count := range open {
		s.gauge("streams", "Open streams.", float64(count), "route", k.route, "kind", k.kind)
	}
}

func (g stateCollector) collectCertificates(s scrape) {
	ends := doctor.Expiries(g.destinations.Current().Config)
	// These two go by what is in use, which a broken or rotated file does not show.
	ends["ca"], ends["serving"] = g.store.ca.Cert.NotAfter, g.identity.Certificate().NotAfter
	for name, end := range ends {
		s.gauge("certificate_expiry_timestamp_seconds",
			"When a certificate ends: ca, serving, or that of a configured file.", float64(end.Unix()), "certificate", name)
	}
}
