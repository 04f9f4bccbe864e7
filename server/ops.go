package server

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gatehouse/gatehouse/server/internal/host/serving"
)

// opsServer answers probes and scrapes on a listener of its own, so that it hides no cluster's
// /readyz. It is plain HTTP without authentication, and tells nothing secret.
func (g *gateway) opsServer() *http.Server {
	probe := func(check func() error) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, "ok\n")
		}
	}
	router := chi.NewRouter()
	// Liveness ignores etcd and the clusters: a restart would cure neither.
	router.Handle("/livez", probe(func() error { return nil }))
	router.Handle("/readyz", probe(g.ready))
	router.Handle("/metrics",
		promhttp.HandlerFor(g.monitor.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, ErrorHandling: promhttp.ContinueOnError}))
	if g.config.Profiling {
		router.HandleFunc("/debug/pprof/*", pprof.Index)
		router.HandleFunc("/debug/pprof/profile", pprof.Profile)
		router.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return serving.CountConnections(&http.Server{
		Handler: serving.CountRequests(router, 0), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelDebug),
	})
}
