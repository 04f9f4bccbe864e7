package server

import (
	"bytes"
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination"
	"github.com/gatehouse/gatehouse/server/internal/observe/notices"
)

// This file puts destinations, logins and grants in force: at the start, and whenever the configuration changes.

// reloadState is how the configuration file stands to what is in force.
type reloadState struct {
	err error
	// waiting names the keys that have changed and take a restart.
	waiting []string
}

func (s *reloadState) findings() (findings []Finding) {
	if s.err != nil {
		findings = append(findings,
			finding.Fail("configuration", "the changed file is not in use: "+s.err.Error(), "fix it; the last good one stays in force"))
	}
	if len(s.waiting) > 0 {
		findings = append(findings, finding.Warn("configuration",
			"these keys have changed, and are not in force: "+strings.Join(s.waiting, ", "), "restart the gateway"))
	}
	return findings
}

// loadRenewedTokens gives the clusters that next adds to old their renewed tokens, before they run.
func (g *gateway) loadRenewedTokens(ctx context.Context, next, old *destination.Set) {
	for _, c := range next.Clusters {
		if old.Cluster(c.Config.Name) == c {
			continue
		}
		if err := c.LoadRenewedTokens(ctx, g.store.vault); err != nil {
			g.log.Warn("starting with the kubeconfig's own tokens", "cluster", c.Config.Name, "error", err)
		}
	}
}

// followConfig runs the destinations, and replaces them as the file changes, until the context ends.
func (g *gateway) followConfig(ctx context.Context) {
	tasks := destination.NewTasks()
	defer tasks.Wait()
	tasks.Start(ctx, g.destinations.Current())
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
		unchanged := bytes.Equal(text, seen)
		// What a failed one lacked may have arrived since.
		retry := g.reloaded.Load().err != nil && ticks%3 == 0
		seen = text
		if !asked && (!unchanged || bytes.Equal(text, tried) && !retry) || g.stopping.Load() {
			continue
		}
		var waiting []string
		tried = text
		if err == nil {
			waiting, err = g.reload(ctx, text, tasks)
		}
		g.report(&reloadState{err, waiting}, asked)
	}
}

func (g *gateway) report(state *reloadState, asked bool) {
	switch before := g.reloaded.Swap(state); {
	case state.err == nil:
		g.log.Info("reloaded the configuration", "clusters", strings.Join(g.destinations.ClusterNames(), ","))
	case asked || before.err == nil || before.err.Error() != state.err.Error():
		g.log.Error("the changed configuration is refused; the last good one stays in force", "error", state.err)
	}
	if len(state.waiting) > 0 {
		g.log.Warn("some changed keys take a restart", "keys", strings.Join(state.waiting, ","))
	}
}

func (g *gateway) reload(ctx context.Context, text []byte, tasks *destination.Tasks) (waiting []string, err error) {
	path, old := g.options.ConfigFile, g.destinations.Current()
	settings, err := config.Parse(path, text, g.options.flags())
	if err != nil {
		return nil, err
	}
	if config.IsEmpty(text) && len(old.Config.Clusters)+len(old.Config.Services) > len(settings.Clusters) {
		return nil, errors.New(path + " is empty; to serve no cluster, write `clusters: []`")
	}
	if settings, waiting, err = old.Config.With(settings); err != nil {
		return nil, err
	}
	next, err := g.destinations.Build(settings)
	sources, loginErr := g.login.Build(settings, g.identity.URL)
	webhook, webhookErr := notices.ReadWebhook(settings.Grants)
	if err := errors.Join(err, loginErr, webhookErr); err != nil {
		return nil, config.Report(path, err)
	}
	// Before the clusters, whose clientCAFiles may need the prefix of sign-ons' names.
	g.login.Use(sources)
	g.notices.Use(webhook)
	loginChanged := !reflect.DeepEqual(old.Config.Login, settings.Login)
	if loginChanged {
		g.logWarnings(settings)
	}
	if old.Config.DefaultCluster != "" && settings.DefaultCluster == "" && len(next.Clusters) > 0 {
		g.log.Warn("there is no default cluster any more, so a request must name its cluster, and RoleBindings of the gateway's own "+
			"follow no namespace's life; set defaultCluster to keep one", "was", old.Config.DefaultCluster)
	}
	g.loadRenewedTokens(ctx, next, old)
	tasks.Start(ctx, next)
	next.AwaitReplacements(ctx, old)
	g.destinations.Activate(next)
	if !slices.Equal(old.Clusters, next.Clusters) {
		g.clustersChanged()
	}
	g.identity.Serve(settings.Clusters)
	recordsOthers := !reflect.DeepEqual(old.Config.Recording.Rules, settings.Recording.Rules)
	onCallChanged := !reflect.DeepEqual(old.Config.Grants.OnCall, settings.Grants.OnCall)
	g.streams.CheckAll(func(c *call.Call) bool {
		return !g.stillServed(c) || next.DefaultCluster != old.DefaultCluster && c.Access.Target.Cluster == routes.OwnAPIName ||
			recordsOthers && c.Info.Verb != "watch" || onCallChanged || loginChanged
	})
	tasks.StopAllBut(next)
	for _, route := range old.RouteNames() {
		if !slices.Contains(next.RouteNames(), route) {
			g.monitor.requests.Forget(route)
		}
	}
	return waiting, nil
}
