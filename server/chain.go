package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/audit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cani"
	"github.com/gatehouse/gatehouse/server/internal/impersonate"
	"github.com/gatehouse/gatehouse/server/internal/limit"
	"github.com/gatehouse/gatehouse/server/internal/origin"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
	"github.com/gatehouse/gatehouse/server/internal/telemetry"
)

// stage is one step of the chain. An error ends the call with a refusal.
type stage struct {
	// name is what spans and metrics call it.
	name string
	run  func(*call.Call) error
}

const handOffStage = "hand-off"

// handler builds the chain. Every request goes through it, whatever its route.
func (g *gateway) handler() http.Handler {
	sanitizer := sanitize.Stage{TokenParam: g.config.Authentication.TokenParam, Console: g.consoleURL()}
	// Behind PROXY headers TLS is passed through, so X-Forwarded-For is the client's own.
	if proxies := g.config.TrustedProxies; !proxies.ProxyProtocol {
		sanitizer.Forwarders = proxies.Networks()
	}
	stages := []stage{
		// First, so that no later stage, refusal or log line can see a token.
		{"sanitize", sanitizer.Run},
		{"route", func(c *call.Call) error { return g.now().router.route(c) }},
		// Before request info, to which a preflight's OPTIONS is no verb.
		{"origin", origin.New(g.identity.URL, g.config.AllowedOrigins).Run},
		// Before authentication, which honours a token in the URL only on streams.
		{"request-info", sanitize.NewParser().Run},
		// Before anything that can wait.
		{"deadline", g.bound},
		{"authenticate", unlessPublic(g.authenticate)},
		// Before --as, whose refusals cost work too.
		{"limit", unlessPublic(limit.New(g.config.Limits.Callers).Run)},
		{"impersonate", unlessPublic(impersonate.Run)},
		{"authorize", unlessPublic(authorize)},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		growStack(false)
		c := call.New(w, r)
		defer c.Finish()
		// The record spans the chain, so that a refusal at any stage is audited.
		p := passage{began: time.Now(), record: g.audit.Begin(c), trace: g.tracer.Begin(c)}
		var err error
		defer func() { g.conclude(c, &p, err, recover()) }()
		mark := g.streams.Mark()
		for _, s := range stages {
			p.enter(s.name)
			if err = s.run(c); err != nil {
				return
			}
		}
		p.enter("register")
		if err = g.register(c, mark); err != nil {
			return
		}
		p.enter("audit")
		if err = p.record.Admit(); err != nil {
			return
		}
		p.stage = "record"
		if err = g.record(c); err == nil {
			p.stage = handOffStage
			p.trace.HandOff(handOffStage, c)
			err = handOff(c)
		}
	})
}

// growStack has the runtime give the goroutine the 16 KiB that a call needs now, when there is next
// to nothing to copy. It would otherwise double the stack twice, deep in the chain.
//
//go:noinline
func growStack(use bool) {
	// The frame has the room either way, and unused it need not be cleared.
	if use {
		var room [9 << 10]byte
		runtime.KeepAlive(&room)
	}
}

// passage is what is kept about a call for those who look on.
type passage struct {
	began  time.Time
	stage  string
	record *audit.Record
	trace  *telemetry.Trace
}

func (p *passage) enter(stage string) {
	p.stage = stage
	p.trace.Stage(stage)
}

func unlessPublic(run func(*call.Call) error) func(*call.Call) error {
	return func(c *call.Call) error {
		if c.Public {
			return nil
		}
		return run(c)
	}
}

// bound gives an ordinary call its deadline. A stream has none.
func (g *gateway) bound(c *call.Call) error {
	if c.LongRunning() {
		return nil
	}
	timeout := g.config.RequestTimeout
	timer := time.AfterFunc(timeout.Duration(), func() {
		c.End(call.Refusal(http.StatusGatewayTimeout, metav1.StatusReasonTimeout,
			"the request did not finish within the gateway's requestTimeout of %s", timeout))
	})
	c.Defer(func() { timer.Stop() })
	return nil
}

// handOff answers a call that has passed every stage.
func handOff(c *call.Call) error {
	if answered, err := cani.Serve(c); answered {
		return err
	}
	return c.Destination.Serve(c)
}

// conclude answers a call that a stage refused, and audits, counts and logs it.
func (g *gateway) conclude(c *call.Call, p *passage, err error, panicked any) {
	// The proxy panics this way to break off a reply that it cannot complete.
	aborted := panicked == http.ErrAbortHandler //nolint:errorlint // net/http compares it the same way.
	if panicked != nil && !aborted {
		err, aborted = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack()), c.Status() != 0
	}
	var refusal *metav1.Status
	var refusedAt string
	if err != nil && !errors.Is(err, call.ErrAnswered) {
		if !errors.As(err, new(*apierrors.StatusError)) && (c.Context().Err() == nil || panicked != nil) {
			g.log.Error("a request failed", "error", identity.Redact(err.Error()))
		}
		refusal, refusedAt = c.Refuse(err), p.stage
	}
	if g.now().router.has(c) {
		g.requests.Count(c, time.Since(p.began), refusedAt)
	}
	g.noteActivity(c)
	p.trace.End(c, refusedAt)
	p.record.End(refusal, panicked != nil && panicked != http.ErrAbortHandler) //nolint:errorlint // As above.
	if g.log.Enabled(context.Background(), slog.LevelDebug) {
		// The query is left out: exec's holds a command line.
		fields := []any{"method", c.Request.Method, "path", identity.Redact(c.Request.URL.Path), "to", c.Where, "client", c.Client, "status", c.Status()}
		if c.Caller != nil {
			fields = append(fields, "user", c.Caller.User.Name, "credential", c.Caller.Credential.ID())
		}
		if refusal != nil {
			fields = append(fields, "refusal", refusal.Message)
		}
		g.log.Debug("request", fields...)
	}
	if aborted {
		panic(http.ErrAbortHandler)
	}
}
