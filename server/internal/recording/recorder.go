// Package recording records execs and attaches, and serves the recordings.
//
// It trusts the chain to have authorized each call, and the configuration to say who is recorded. A
// recording is in the store before its command starts, and has room for each frame before that is passed
// on, unchanged. Where recording is required, no frame passes once it has failed, and the ways to a
// command that cannot be recorded are refused. Ending a call never waits for the store.
package recording

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// The annotations of a session's audit event.
const (
	recordedNote = "gatehouse.auth/recording"
	failedNote   = "gatehouse.auth/recording-failed"
	closedNote   = "gatehouse.auth/closed"
)

// mostOpen bounds one user's recordings on a replica, each of which may write every second.
const mostOpen = 250

// What recordings that are deleted again may add to etcd's history, in bytes: each second, and at once.
// One counts for leastDiscard or its first line.
const discardRate, discardBurst, leastDiscard = 64 << 10, 2 << 20, 16 << 10

// Store is where recordings go.
type Store interface {
	Begin(ctx context.Context, about *v1.Recording, header []byte, terms recorded.Terms) (recorded.Writer, error)
	Delete(ctx context.Context, name string) error
}

// Options is what a Recorder is made of.
type Options struct {
	Store Store
	// Settings returns the configuration that is in force.
	Settings func() *config.Config
	// Session describes a call that is an open stream.
	Session func(*call.Call) (v1.Session, bool)
	// OnCall reports whether a call's user has an on-call grant in a cluster. The call itself has none on a service's
	// route, or with a credential that is bound to no User.
	OnCall func(c *call.Call, cluster string) bool
	Log    *slog.Logger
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
		Options: options, discards: rate.NewLimiter(discardRate, discardBurst), warnings: rate.Sometimes{First: 10, Interval: time.Second}, open: map[string]int{},
		Failures: prometheus.NewCounter(prometheus.CounterOpts{Name: "gatehouse_recording_failures_total", Help: "Sessions that could not be recorded in full."}),
	}
}

// Run begins a call's recording, if it is to have one.
func (r *Recorder) Run(c *call.Call) error {
	settings := r.Settings()
	route, at := routeOf(c, settings)
	if route == elsewhere {
		return nil
	}
	n := needOf(settings.Recording.Rules, c.Caller, at)
	if r.OnCall(c, at.cluster) {
		n.recorded, n.required, n.onCall = true, true, true
	}
	var t *tap
	switch {
	case route == prelude:
		// kubectl shows no warning that comes with an upgrade, and this leaves the session's own bytes alone.
		if n.recorded {
			warn(c.Writer().Header(), n, at)
		}
		return nil
	case route == detour && n.required:
		return forbidden("user %q must be recorded in cluster %q, and this way to a container cannot be; use exec or attach", c.Caller.Real().Name, at.cluster)
	case route == shell && n.recorded:
		var err error
		if t, err = r.begin(c, settings.Recording, n, at); err != nil && c.Context().Err() != nil {
			return err
		} else if err != nil {
			if why := r.report(c, err); n.required {
				return unrecordable(c, why)
			}
		}
	}
	r.keepUp(c, at, t)
	return nil
}

// keepUp ends a stream that comes to need a recording which it lacks, as when its user joins a group.
// The tap is nil if it has none.
func (r *Recorder) keepUp(c *call.Call, at place, t *tap) {
	check := func() {
		if n := needOf(r.Settings().Recording.Rules, c.CurrentCaller(), at); n.required && (t == nil || !t.require(n)) {
			end(c, forbidden("the sessions of user %q must now be recorded, and this one is not; open another", c.Caller.Real().Name))
		}
	}
	c.OnRefresh(func() { go check() })
	if c.CurrentCaller() != c.Caller {
		check()
	}
}

// admit counts a user's recording until the call finishes.
func (r *Recorder) admit(c *call.Call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	user := c.Caller.Real().Name
	if r.open[user] >= mostOpen {
		return explained(fmt.Sprintf("the user has %d recorded sessions open", mostOpen))
	}
	r.open[user]++
	c.Defer(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.open[user]--; r.open[user] == 0 {
			delete(r.open, user)
		}
	})
	return nil
}

// explained is a failure whose text may be shown to the user.
type explained string

func (e explained) Error() string { return string(e) }

// report logs, counts and audits a failure, and returns what may be shown of it.
func (r *Recorder) report(c *call.Call, err error) (why string) {
	why = "the gateway's store failed"
	if errors.As(err, new(explained)) || errors.Is(err, recorded.ErrFull) || errors.Is(err, recorded.ErrUserFull) {
		why = err.Error()
	}
	r.Failures.Inc()
	r.warnings.Do(func() { r.Log.Warn("a session cannot be recorded", "user", c.Caller.Real().Name, "error", err) })
	note(c, failedNote, why)
	return why
}

func warn(header http.Header, n need, at place) {
	what := "what they print"
	if n.input {
		what += " and what you type, passwords included"
	}
	// It fails only for a control character, which no real namespace has.
	if warning, err := utilnet.NewWarningHeader(299, "", fmt.Sprintf("your exec and attach sessions in namespace %q are recorded: %s", at.namespace, what)); err == nil {
		header.Add("Warning", warning)
	}
}

func note(c *call.Call, key, value string) {
	auditnote.Add(auditnote.NewContext(context.Background(), &c.Notes), key, value)
}

func end(c *call.Call, why error) {
	if c.Context().Err() == nil {
		note(c, closedNote, why.Error())
	}
	c.End(why)
}

func forbidden(format string, args ...any) error {
	return call.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, format, args...)
}

func unrecordable(c *call.Call, why string) error {
	return call.Unavailable("the session of user %q in %s must be recorded, and cannot be: %s", c.Caller.Real().Name, c.Where, why)
}
