package server

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/server/internal/feature/auditor"
	"github.com/gatehouse/gatehouse/server/internal/feature/console/activity"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// openHistory comes after the store, whose CA certifies its keys. It does not wait for the database.
func (g *gateway) openHistory() feature {
	if g.config.History.Enabled {
		g.history = g.audit.AddHistory(history.Options{
			History: g.config.History, File: g.dir().History(), Replica: g.listeners.replicaName(),
			CA: g.store.ca, Key: g.store.keyFor("history"), Others: g.otherReplicas, Log: g.log,
		})
	}
	service := &auditor.Service{
		History: g.history, OmitsRequests: g.config.Audit.PolicyFile != "", Rules: &g.rules, Own: g.destinations.Own,
		PolicyOf: g.destinations.PolicyOf, Clusters: g.destinations.ClusterNames, Users: g.store.Users,
		WithGrants: g.withGrants, GrantHolder: g.grants.Holder, Log: g.log,
		Check: func(ctx context.Context, resource string, object runtime.Object) error {
			return g.storeOf(resource).Check(ctx, object)
		},
	}
	return feature{paths: service.Paths()}
}

func (g *gateway) otherReplicas(ctx context.Context) (names []string) {
	others, _ := g.store.Replicas().Others(ctx) // While the store is out of reach, so is every answer.
	for _, other := range others {
		names = append(names, other.Name)
	}
	return names
}

// activityFromHistory returns the last day for the console's overview, unless the history is off, out of reach, or lacks other replicas.
func (g *gateway) activityFromHistory(ctx context.Context) (_ activity.Report, ok bool) {
	const minutes = 24 * 60
	if g.history == nil || g.history.Err() != nil {
		return activity.Report{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	start := time.Now().Truncate(time.Minute).Add(-(minutes - 1) * time.Minute)
	coverage, err := g.history.Coverage(ctx, history.Period{Since: start})
	if err != nil || coverage.LacksReplicas {
		return activity.Report{}, false
	}
	plot, _, err := g.history.Plot(ctx, history.Filter{}, start, time.Minute, minutes)
	if err != nil {
		return activity.Report{}, false
	}
	return activity.Report{
		Start: plot.Start, Allowed: plot.Allowed, Refused: plot.Refused,
		Coverage: activity.Coverage{Since: coverage.Begins, Replicas: 1 + len(g.otherReplicas(ctx)), Gaps: coverage.Gaps},
	}, true
}

const historyCheck = "history"

// examineHistory works whether or not the gateway runs. running is nil if it is not this process.
func (in *inputs) examineHistory(ctx context.Context, running *gateway) []Finding {
	settings, file := in.config.History, in.dir().History()
	if audit := in.config.Audit; !settings.Enabled && audit.Path == "" && audit.Webhook.Kubeconfig == "" {
		return []Finding{finding.Warn("audit", "nothing is audited: the gateway keeps no record of who did what",
			"set history.enabled, audit.path or audit.webhook.kubeconfig")}
	} else if !settings.Enabled {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := history.Check(ctx, settings, file)
	if err == nil && running != nil {
		err = running.history.Err()
	}
	switch {
	case err != nil && settings.Postgres.URLFile != "":
		return []Finding{finding.Fail(historyCheck, err.Error(), "check PostgreSQL, and the URL in history.postgres.urlFile")}
	case err != nil:
		return []Finding{finding.Fail(historyCheck, err.Error(),
			"check the disk and the owner of "+file+"; if it is damaged, move its folder away")}
	case running == nil:
	case !running.history.IsShared() && len(running.otherReplicas(ctx)) > 0:
		return []Finding{finding.Warn(historyCheck, "each replica keeps its own, so an answer covers only the one that gives it",
			"set history.postgres.urlFile")}
	case running.history.Status().IsFull:
		return []Finding{finding.Warn(historyCheck, fmt.Sprintf("it is nearly full, and reaches back only to %s",
			running.history.Status().Oldest.UTC().Format(time.RFC3339)), "raise history.maxSizeMiB, or lower history.retention")}
	}
	return []Finding{finding.Pass(historyCheck, "its database can be used")}
}

func (g *gateway) collectHistory(s scrape) {
	if g.history == nil {
		return
	}
	status := g.history.Status()
	s.flag("history_up", "Whether the last write to the history succeeded.", g.history.Err() == nil)
	s.gauge("history_bytes", "About how much the history's events take.", float64(status.Bytes))
	s.gauge("history_max_bytes", "The size at which the history's oldest events go.", float64(g.history.MaxBytes()))
	if !status.Oldest.IsZero() {
		s.gauge("history_oldest_timestamp_seconds", "When the history begins.", float64(status.Oldest.Unix()))
	}
}
