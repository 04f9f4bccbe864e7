package server

import (
	"bytes"
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// This file puts destinations in force: at the start, and whenever the configuration changes.

// running holds the tasks of the destinations, each with what stops it.
type running struct {
	stops map[task]context.CancelFunc
	all   sync.WaitGroup
}

func (r *running) start(ctx context.Context, d *destinations) {
	for _, t := range d.tasks() {
		if r.stops[t] == nil {
			ctx, stop := context.WithCancel(ctx) //nolint:gosec // stopAllBut calls it.
			r.stops[t] = stop
			r.all.Go(func() { t.Run(ctx) })
		}
	}
}

func (r *running) stopAllBut(d *destinations) {
	kept := d.tasks()
	for t, stop := range r.stops {
		if !slices.Contains(kept, t) {
			stop()
			delete(r.stops, t)
		}
	}
}

// reloadState is how the configuration file stands to what is in force.
type reloadState struct {
	err error
	// waiting names the keys that have changed and take a restart.
	waiting []string
}

func (s *reloadState) findings() (findings []Finding) {
	if s.err != nil {
		findings = append(findings, finding.Fail("configuration", "the changed file is not in use: "+s.err.Error(), "mend it; the last good one stays in force"))
	}
	if len(s.waiting) > 0 {
		findings = append(findings, finding.Warn("configuration", "these keys have changed, and are not in force: "+strings.Join(s.waiting, ", "), "restart the gateway"))
	}
	return findings
}

// prepare readies the clusters that d adds to old, before they run.
func (g *gateway) prepare(ctx context.Context, d, old *destinations) {
	for _, c := range d.clusters {
		if old.cluster(c.Config.Name) == c {
			continue
		}
		g.observeCluster(c)
		if err := c.Recall(ctx, g.vault); err != nil {
			g.log.Warn("starting with the kubeconfig's own tokens", "cluster", c.Config.Name, "error", err)
		}
	}
	d.router = newRouter(g.own, d)
}

// followConfig runs the destinations, and replaces them as the file changes, until the context ends.
func (g *gateway) followConfig(ctx context.Context) {
	tasks := &running{stops: map[task]context.CancelFunc{}}
	defer tasks.all.Wait()
	tasks.start(ctx, g.now())
	// A pipe can be read only once, and opening it again may block for ever.
	if info, err := os.Stat(g.options.ConfigFile); g.options.ConfigFile == "" || err == nil && !info.Mode().IsRegular() {
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	tried, seen := g.configText, g.configText
	for ticks := 0; ; ticks++ {
		asked := false
		select {
		case <-ctx.Done():
			return
		case <-g.options.Reload:
			asked = true
		case <-ticker.C:
		}
		text, err := config.Read(g.options.ConfigFile)
		// A file that is still being written may be valid, and lack half its clusters.
		settled := bytes.Equal(text, seen)
		// What a failed one lacked may have arrived since.
		retry := g.reloaded.Load().err != nil && ticks%3 == 0
		if seen = text; !asked && (!settled || bytes.Equal(text, tried) && !retry) || g.stopping.Load() {
			continue
		}
		var waiting []string
		if tried = text; err == nil {
			waiting, err = g.reload(ctx, text, tasks)
		}
		g.report(&reloadState{err, waiting}, asked)
	}
}

func (g *gateway) report(state *reloadState, asked bool) {
	switch before := g.reloaded.Swap(state); {
	case state.err == nil:
		g.log.Info("reloaded the configuration", "clusters", strings.Join(g.clusterNames(), ","))
	case asked || before.err == nil || before.err.Error() != state.err.Error():
		g.log.Error("the changed configuration is refused; the last good one stays in force", "error", state.err)
	}
	if len(state.waiting) > 0 {
		g.log.Warn("some changed keys take a restart", "keys", strings.Join(state.waiting, ","))
	}
}

func (g *gateway) reload(ctx context.Context, text []byte, tasks *running) (waiting []string, err error) {
	path, old := g.options.ConfigFile, g.now()
	settings, err := config.Parse(path, text, g.options.flags())
	if err != nil {
		return nil, err
	}
	if config.IsEmpty(text) && len(old.config.Clusters)+len(old.config.Services) > len(settings.Clusters) {
		return nil, errors.New(path + " is empty; to serve no cluster, write `clusters: []`")
	}
	if settings, waiting, err = old.config.With(settings); err != nil {
		return nil, err
	}
	next, err := g.readDestinations(settings, old)
	if err != nil {
		return nil, config.Report(path, err)
	}
	if old.config.DefaultCluster != "" && settings.DefaultCluster == "" && len(next.clusters) > 0 {
		g.log.Warn("there is no default cluster any more, so a request must name its cluster, and RoleBindings of the gateway's own "+
			"follow no namespace's life; set defaultCluster to keep one", "was", old.config.DefaultCluster)
	}
	g.prepare(ctx, next, old)
	tasks.start(ctx, next)
	next.awaitReplacements(ctx, old)
	g.enforce(next)
	g.identity.Serve(settings.Clusters)
	recordsOthers := !reflect.DeepEqual(old.config.Recording.Rules, settings.Recording.Rules)
	g.streams.CheckAll(func(c *call.Call) bool {
		return !next.stillServes(c) || next.home != old.home && c.Cluster == routes.OwnAPIName || recordsOthers && c.Info.Verb != "watch"
	})
	tasks.stopAllBut(next)
	for _, route := range old.routes() {
		if !slices.Contains(next.routes(), route) {
			g.requests.Forget(route)
		}
	}
	return waiting, nil
}

// awaitReplacements spares the callers of a changed cluster a moment of 503.
func (d *destinations) awaitReplacements(ctx context.Context, old *destinations) {
	for _, c := range d.clusters {
		if was := old.cluster(c.Config.Name); was != nil && was != c {
			select {
			case <-ctx.Done():
			case <-c.Tried():
			}
		}
	}
	if d.home != old.home {
		d.home.WaitForFirstTry(ctx, 10*time.Second)
	}
}
