package balance

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	checkInterval = time.Second
	checkTimeout  = 3 * time.Second
	// cutAfter failed checks in a row strand an endpoint's connections. One may be a pause.
	cutAfter = 2
)

// Check asks for /readyz, and returns the reply's code. Its context picks the endpoint.
type Check func(context.Context) (int, error)

// Run checks each endpoint until the context ends.
func (e *Endpoints) Run(ctx context.Context, check Check, log *slog.Logger) {
	var running sync.WaitGroup
	for at, one := range e.all {
		running.Go(func() { e.follow(context.WithValue(ctx, pinKey{}, at), one, check, log.With("endpoint", one.host)) })
	}
	running.Wait()
}

func (e *Endpoints) follow(ctx context.Context, one *endpoint, check Check, log *slog.Logger) {
	for failures, logged := 0, ready; ; {
		state, why := stateBy(ctx, check)
		if ctx.Err() != nil {
			return
		}
		one.state.Store(state)
		switch {
		case state != logged && state == ready:
			log.Info("an API server is ready again")
		case state != logged:
			log.Warn("an API server is passed over while another is better", "error", why)
		}
		if logged, failures = state, failures+1; state != unreachable {
			failures = 0
		}
		// If none answers, the fault may be the gateway's, and the streams have nowhere to go.
		if failures >= cutAfter && slices.ContainsFunc(e.all, func(other *endpoint) bool { return other.state.Load() != unreachable }) {
			one.conns.CloseAll()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
	}
}

// stateBy takes a refusal of the check as no sign of a fault.
func stateBy(ctx context.Context, check Check) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch code, err := check(ctx); {
	case err != nil:
		return unreachable, err
	case code >= http.StatusInternalServerError:
		return notReady, fmt.Errorf("its /readyz answered %d", code)
	}
	return ready, nil
}
