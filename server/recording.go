package server

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording"
	"github.com/gatehouse/gatehouse/server/internal/feature/sessions"
)

func (g *gateway) openRecording(open *sessions.Finder) (feature, *recording.Recorder, error) {
	archive, err := g.store.Recordings(g.store.keyFor("recordings"))
	if err != nil {
		return feature{}, nil, err
	}
	recorder := recording.New(recording.Options{
		Store:    archive,
		Settings: func() config.Recording { return g.destinations.Current().Config.Recording },
		Session:  open.Of,
		Log:      g.log,
	})
	settings := g.config.Recording
	// Often enough that little room is held by what has expired.
	interval := min(max(settings.Retention.Duration()/10, time.Second), 10*time.Minute)
	sweep := func(ctx context.Context) {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := archive.Sweep(ctx); err != nil && ctx.Err() == nil {
				g.log.Warn("expired recordings could not be deleted", "error", err)
			}
		}, interval)
	}
	measure := func(ctx context.Context) {
		used := prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_recordings_bytes",
			Help: "The room that recordings take in the store.",
		})
		limit := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_recordings_max_bytes", Help: "The key recording.maxTotalMiB."})
		limit.Set(float64(int64(*settings.MaxTotalMiB) << 20))
		g.monitor.registry.MustRegister(used, limit, recorder.Failures)
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			// The store's outages are reported elsewhere.
			if bytes, err := archive.Used(ctx); err == nil {
				used.Set(float64(bytes))
			}
		}, min(interval, time.Minute))
	}
	return feature{
		resources: recording.Resources(archive, g.destinations.Own, g.log),
		run:       []func(context.Context){measure}, lead: []func(context.Context){sweep},
	}, recorder, nil
}
