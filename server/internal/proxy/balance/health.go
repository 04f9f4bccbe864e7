package balance

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	checkInterval = time.Second
	checkTimeout  = 3 * time.Second
	// cutAfter failed checks in a row strand an endpoint's connections. One may be a pause.
	cutAfter = 2
)

// Check asks for /readyz, if fresh is set on a new connection, and returns the reply's code.
// Its context picks the endpoint.
type Check func(ctx context.Context, fresh bool) (int, error)

// Survey checks each endpoint once, and returns what is wrong with any.
func (e *Endpoints) Survey(ctx context.Context, check Check) []error {
	faults := make([]error, len(e.all))
	var running sync.WaitGroup
	for at, one := range e.all {
		running.Go(func() {
			state, why := stateBy(context.WithValue(ctx, pinKey{}, at), check, true)
			if ctx.Err() == nil && why != nil {
				one.set(state)
				faults[at] = fmt.Errorf("the API server %s: %w", one.host, why)
			}
		})
	}
	running.Wait()
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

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
		// An old connection shows neither that the others are lost too, nor that a new one can be made.
		state, why := stateBy(ctx, check, one.state.Load() == unreachable)
		if ctx.Err() != nil {
			return
		}
		one.set(state)
		switch {
		case state != logged && state == ready:
			log.Info("an API server is ready again")
		case state != logged:
			log.Warn("an API server is passed over while another is better", "error", why)
		}
		logged = state
		// If none answers, the fault may be the gateway's, and the streams have nowhere to go.
		if state == unreachable && e.AnyAnswers() {
			failures++
		} else {
			failures = 0
		}
		if failures >= cutAfter {
			one.conns.CloseAll()
		}
		if !sleep.For(ctx, checkInterval) {
			return
		}
	}
}

// AnyAnswers reports whether some endpoint was in reach when it was last tried.
func (e *Endpoints) AnyAnswers() bool {
	return slices.ContainsFunc(e.all, func(one *endpoint) bool { return one.state.Load() != unreachable })
}

// stateBy takes a refusal of the check as no sign of a fault.
func stateBy(ctx context.Context, check Check, fresh bool) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch code, err := check(ctx, fresh); {
	case err != nil:
		return unreachable, err
	case code >= http.StatusInternalServerError:
		return notReady, fmt.Errorf("its /readyz answered %d", code)
	}
	return ready, nil
}

// Servers returns each endpoint as it was last found.
func (e *Endpoints) Servers() (servers []stats.Server) {
	for _, one := range e.all {
		servers = append(servers, stats.Server{Address: one.host, Up: one.state.Load() == ready})
	}
	return servers
}
