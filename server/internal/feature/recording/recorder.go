// Package recording records execs and attaches, and serves the recordings.
//
// It trusts each call's verdict to say whether it is recorded. A
// recording is in the store before its command starts, and has room for each frame before that is passed
// on, unchanged. Where recording is required, no frame passes once it has failed.
// Ending a call never waits for the store.
package recording

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// The annotations of a session's audit event.
const (
	recordedNote = auditnote.Recording
	failedNote   = "gatehouse.auth/recording-failed"
)

// maxOpen bounds one user's recordings on a replica, each of which may write every second.
const maxOpen = 250

// What recordings that are deleted again may add to etcd's history, in bytes: each second, and at once.
// One counts for minDiscardBytes or its first line.
const discardRate, discardBurst, minDiscardBytes = 64 << 10, 2 << 20, 16 << 10

// Store is where recordings go.
type Store interface {
	Begin(ctx context.Context, about *v1.Recording, header []byte, terms recorded.Terms) (recorded.Writer, error)
	Delete(ctx context.Context, name string) error
}

// Options is what a Recorder is made of.
type Options struct {
	Store Store
	// Settings returns those that are in force.
	Settings func() config.Recording
	// Session describes a call that is an open stream.
	Session func(*call.Call) (v1.Session, bool)
	Log     *slog.Logger
}

// Recorder is a stage of the chain.
type Recorder struct {
	Options
	// Failures counts the sessions that could not be recorded in full.
	Failures prometheus.Counter
	// discards bounds the recordings that are made and deleted again, which no limit on room counts.
	discards *rate.Limiter
	warnings rate.Sometimes

	mu   sync.Mutex
	open map[string]int
}

// New writes nothing.
func New(options Options) *Recorder {
	return &Recorder{
		Options:  options,
		discards: rate.NewLimiter(discardRate, discardBurst),
		warnings: rate.Sometimes{First: 10, Interval: time.Second},
		open:     map[string]int{},
		Failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "gatehouse_recording_failures_total",
			Help: "Sessions that could not be recorded in full.",
		}),
	}
}

// Run begins a call's recording, if its verdict asks for one.
func (r *Recorder) Run(c *call.Call) error {
	if precedesShell(c) {
		// kubectl shows no warning that comes with an upgrade, and this leaves the session's own bytes alone.
		if need := c.Route.Destination.Policy().RecordingOf(c.Context(), &c.Verdict); need.Recorded {
			warn(c.Writer().Header(), c, need)
		}
	}
	if !c.Effects.Has(effect.RunsCommand) {
		return nil
	}
	var t *tap
	if need := c.Verdict.Must.Record; need.Recorded {
		var err error
		if t, err = r.begin(c, r.Settings(), need); err != nil && c.Context().Err() != nil {
			return err
		} else if err != nil {
			if why := r.report(c, err); need.Required {
				return unrecordable(c, why)
			}
		}
	}
	// A session ends if it comes to need a recording that it lacks, as when its user joins a group.
	checkRecorded := func(v *access.Verdict) error {
		if need := v.Must.Record; need.Required && (t == nil || !t.require(need)) {
			return call.Forbidden("the sessions of user %q must now be recorded, and this one is not; open another", c.Caller().Real().Name)
		}
		return nil
	}
	c.OnRecheck(checkRecorded)
	return checkRecorded(c.CurrentVerdict())
}

// reserveSlot counts a user's recording until the call finishes.
func (r *Recorder) reserveSlot(c *call.Call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	user := c.Caller().Real().Name
	if r.open[user] >= maxOpen {
		return publicError(fmt.Sprintf("the user has %d recorded sessions open", maxOpen))
	}
	r.open[user]++
	c.Defer(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.open[user]--
		if r.open[user] == 0 {
			delete(r.open, user)
		}
	})
	return nil
}

// publicError is a failure whose text may be shown to the user.
type publicError string

func (e publicError) Error() string { return string(e) }

// report logs, counts and audits a failure, and returns what may be shown of it.
func (r *Recorder) report(c *call.Call, err error) (why string) {
	why = "the gateway's store failed"
	if errors.As(err, new(publicError)) || errors.Is(err, recorded.ErrFull) || errors.Is(err, recorded.ErrUserFull) {
		why = err.Error()
	}
	r.Failures.Inc()
	r.warnings.Do(func() { r.Log.Warn("a session cannot be recorded", "user", c.Caller().Real().Name, "error", err) })
	auditnote.Add(c.Context(), failedNote, why)
	return why
}

func unrecordable(c *call.Call, why string) error {
	return call.Unavailable("the session of user %q in %s must be recorded, and cannot be: %s",
		c.Caller().Real().Name, c.Access.Target, why)
}
