package server

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/recording"
)

// recordingState is what the gateway keeps for recording sessions.
type recordingState struct{ recorder *recording.Recorder }

func (g *gateway) openRecording(context.Context) (feature, error) {
	// The seal's own key is not used for a second purpose.
	key := sha256.Sum256(append([]byte("recordings "), g.sealKey...))
	archive, err := g.store.Recordings(key[:])
	if err != nil {
		return feature{}, err
	}
	g.recording.recorder = recording.New(recording.Options{
		Store: archive, Settings: func() *config.Config { return g.now().config }, Session: g.sessions.Of, Log: g.log,
		OnCall: func(c *call.Call, cluster string) bool {
			return g.grants.index.OnCall(c.Context(), c.Caller, cluster, g.store.User)
		},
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
		used := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_recordings_bytes", Help: "The room that recordings take in the store."})
		limit := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_recordings_max_bytes", Help: "The key recording.maxTotalMiB."})
		limit.Set(float64(int64(*settings.MaxTotalMiB) << 20))
		g.metrics.MustRegister(used, limit, g.recording.recorder.Failures)
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			// The store's outages are reported elsewhere.
			if bytes, err := archive.Used(ctx); err == nil {
				used.Set(float64(bytes))
			}
		}, min(interval, time.Minute))
	}
	return feature{resources: recording.Resources(archive, g.log), run: []func(context.Context){measure}, lead: []func(context.Context){sweep}}, nil
}

// record is the chain's last stage before the hand-off.
func (g *gateway) record(c *call.Call) error { return g.recording.recorder.Run(c) }
