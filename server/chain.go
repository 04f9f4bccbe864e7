package server

import (
	"errors"
	"net/http"
	"runtime"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/server/internal/access/explain"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/observe/audit"
	"github.com/gatehouse/gatehouse/server/internal/observe/telemetry"
	"github.com/gatehouse/gatehouse/server/internal/stage/impersonate"
	"github.com/gatehouse/gatehouse/server/internal/stage/limit"
	"github.com/gatehouse/gatehouse/server/internal/stage/origin"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// stage is one step of the chain. An error ends the call with a refusal.
type stage struct {
	// name is what spans and metrics call it.
	name string
	run  func(*chainState) error
}

// The stages that code outside the list knows by name.
const (
	impersonateStage = "impersonate"
	authorizeStage   = "authorize"
	approvalStage    = "approval"
	recordStage      = "record"
	handOffStage     = "hand-off"
)

// stages is the way of every request, whatever its route.
func (g *gateway) stages() []stage {
	sanitizer := sanitize.Stage{TokenParam: g.config.Authentication.TokenParam, Console: g.consoleURL()}
	// Behind PROXY headers TLS is passed through, so X-Forwarded-For is the client's own.
	if proxies := g.config.TrustedProxies; !proxies.ProxyProtocol {
		sanitizer.Forwarders = proxies.Networks()
	}
	authentication := g.authentication()
	checker := &streams.Checker{Authenticate: authentication.Recheck, StillServed: g.stillServed}
	return []stage{
		// First, so that no later stage, refusal or log line can see a token.
		{"sanitize", always(func(c *call.Call) error {
			if err := sanitizer.Run(c); err != nil {
				return err
			}
			return limit.Headers(c, g.config.Limits.HeaderBytes)
		})},
		{"route", always(g.route)},
		// Before request info, to which a preflight's OPTIONS is no verb.
		{"origin", always(origin.New(g.identity.URL, g.config.AllowedOrigins).Run)},
		// Before authentication, which honours a token in the URL only on streams.
		{"request-info", always(sanitize.NewParser().Run)},
		// Before anything that can wait.
		{"deadline", always(g.setDeadline)},
		{"authenticate", unlessPublic(authentication.Run)},
		// Before --as, whose refusals cost work too.
		{"limit", always(limit.New(g.config.Limits.Callers).Run)},
		{impersonateStage, unlessPublic(impersonate.Run)},
		{authorizeStage, unlessPublic(authorize)},
		// After the decision, so that the first event carries it.
		{"audit", func(p *chainState) error { return p.audit.Admit() }},
		// It may decide the call again, so no stream's recheck may have begun.
		{approvalStage, func(p *chainState) error {
			p.waitedFor = p.call.Verdict.Must.Approval.Rules
			return g.features.holder.Hold(p.call)
		}},
		{"register", func(p *chainState) error { return g.register(p.call, p.mark, checker) }},
		// Last before the hand-off, since a command may start with the upgrade.
		{recordStage, always(g.features.recorder.Run)},
		// Admission runs within the destination, where the object is known.
		{handOffStage, always(handOff)},
	}
}

// chainState is one call on its way through the stages.
type chainState struct {
	call  *call.Call
	stage string
	// mark is from before the call was authenticated, so that a stream misses no change since.
	mark  uint64
	audit *audit.Record
	trace *telemetry.Trace
	// waitedFor is the deny rules that asked for approvers, which the verdict no longer has once they have approved.
	waitedFor []*v1.DenyRule
}

// newChain returns the handler that takes each request through the stages.
func (g *gateway) newChain() http.Handler {
	stages := g.stages()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		growStack(false)
		c := call.New(w, r)
		defer c.Finish()
		// The audit record spans the chain, so that a refusal at any stage is audited.
		p := &chainState{call: c, mark: g.streams.Mark(), audit: g.audit.Begin(c), trace: g.monitor.tracer.Begin(c)}
		var err error
		defer func() { g.finishCall(p, err, recover()) }()
		for _, s := range stages {
			p.enter(s.name)
			if err = s.run(p); err != nil {
				return
			}
		}
	})
}

func (p *chainState) enter(stage string) {
	p.stage = stage
	switch stage {
	case approvalStage, recordStage: // These have work for few calls, and no span of their own.
	case handOffStage:
		p.trace.HandOff(stage, p.call)
	default:
		p.trace.Stage(stage)
	}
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

func always(run func(*call.Call) error) func(*chainState) error {
	return func(p *chainState) error { return run(p.call) }
}

func unlessPublic(run func(*call.Call) error) func(*chainState) error {
	return func(p *chainState) error {
		if p.call.Route.Public {
			return nil
		}
		return run(p.call)
	}
}

func (g *gateway) route(c *call.Call) error { return g.destinations.Current().Route(c, g.own) }

func (g *gateway) stillServed(c *call.Call) bool {
	_, same := g.destinations.Current().Serves(c)
	return same
}

// setDeadline gives an ordinary call its deadline. A stream has none.
func (g *gateway) setDeadline(c *call.Call) error {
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

func authorize(c *call.Call) (err error) {
	if c.Route.Destination == nil {
		return c.Route.NotFound
	}
	if target, isCluster := c.Route.Destination.(*cluster.Cluster); isCluster {
		if err := target.Await(c.Context()); err != nil && c.Caller().Credential.Kind == identity.Anonymous {
			return call.Unavailable("the gateway cannot reach %s; send a credential to learn why", c.Access.Target)
		} else if err != nil {
			return err
		}
	}
	if c.Verdict, err = c.Route.Destination.Policy().Decide(c.Context(), &c.Access); err != nil {
		return err
	}
	trial.Report(c.Context(), c.Verdict.Trials())
	return c.Verdict.Err()
}

// register has a stream decided again, from now on, whenever something changes that it depends on.
func (g *gateway) register(c *call.Call, mark uint64, checker *streams.Checker) error {
	if c.Route.Public || !c.LongRunning() {
		return nil
	}
	if credential := &c.Caller().Credential; credential.Kind == identity.Token {
		c.Defer(g.store.HoldToken(credential.Name))
	}
	return g.streams.Add(c, mark, checker)
}

// handOff answers a call that has passed every other stage.
func handOff(c *call.Call) error {
	if c.Verdict.Waits() {
		return errors.New("a call that waits for approval reached the hand-off")
	}
	if answered, err := explain.CanI(c); answered {
		return err
	}
	err := c.Route.Destination.Serve(c)
	c.ExplainEndedWatch()
	return err
}
