package server

import (
	"context"
	"time"

	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// clustersChanged has recordClusterNames look again. It does not block.
func (p *policies) clustersChanged() {
	select {
	case p.clustersHaveChanged <- struct{}{}:
	default:
	}
}

// recordClusterNames stores which cluster each name leads to, so that rules, tokens and grants still
// know their clusters after a rename.
func (g *gateway) recordClusterNames(ctx context.Context) {
	var unsaved []clusterid.Record
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.clustersHaveChanged:
			// A rule may hold under a further name now, and a token or a grant under one less.
			g.streams.CheckAll(func(c *call.Call) bool { return !c.Access.Target.IsOwnAPI() })
		case <-time.After(10 * time.Second):
			// A write may have failed, or a replica may have recorded another configuration.
		}
		for _, record := range g.clusters.Unrecorded(g.destinations.Current().Built) {
			if record.Left.IsZero() {
				g.log.Info("identified a cluster", "cluster", record.Name, "uid", record.UID)
			}
			g.clusters.Set(record) // In force here even while the store takes no writes.
			unsaved = append(unsaved, record)
		}
		// The store reports its own outages.
		for len(unsaved) > 0 && g.store.RecordClusterName(ctx, unsaved[0]) == nil {
			unsaved = unsaved[1:]
		}
	}
}
