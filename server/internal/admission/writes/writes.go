// Package writes puts a cluster's writes through admission.
//
// It trusts the cluster. A request's body does not show what would be stored, so the
// cluster is asked by a dry run, as the caller; the hooks judge its answer; and the request
// is then sent pinned to the version that they saw. A deletion is never dry-run, since
// an API server ignores that wish whenever there is a body. What no hook selects passes
// untouched, and nothing that an API server would take fails for the sake of a hook on trial.
// A request that waits for approval is judged in the same way, and then shown instead of sent.
package writes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// maxAttempts bounds how often a write is judged again because its object has changed.
const maxAttempts = 8

// Component reads the object that a write replaces: its caller may have no right to.
func Component() component.Component {
	return component.Component{Name: "admission", Rules: []rbacv1.PolicyRule{component.Rule("get", "*", "*")}}
}

// Gate stands in front of one cluster's hand-off.
type Gate struct {
	Policy *access.Policy
	Hooks  *admit.Chain
	// Reader is Component's client.
	Reader  rest.Interface
	HandOff relay.Sender
	Log     *slog.Logger
	// Failures keeps an outage from filling the log.
	Failures *rate.Sometimes

	objectLocks objectLocks
}

// write is one selected request.
type write struct {
	gate     *Gate
	verdict  *access.Verdict
	info     *request.RequestInfo
	out      *http.Request
	interest admit.Interest
	body     []byte
	// warnings is those of the last attempt, each as its agent and its text.
	warnings [][2]string
	// seen is what judging has found out. It is nil unless the request waits for approval.
	seen *change
}

// AddWarning makes the write the warning.Recorder of its hooks.
func (w *write) AddWarning(agent, text string) {
	w.warnings = append(w.warnings, [2]string{agent, text})
}

// Send judges a request, if need be, and hands it off. It is a relay.Sender.
func (g *Gate) Send(v *access.Verdict, out *http.Request) (*http.Response, error) {
	interest := g.interestIn(v)
	if interest == admit.None && !v.Waits() {
		return g.HandOff(v, out)
	}
	if err := g.confirmWithCluster(out.Context(), v); err != nil && interest == admit.Trial && !v.Waits() {
		return g.HandOff(v, out)
	} else if err != nil {
		return nil, err
	}
	info, err := sanitize.NewParser().Parse(&http.Request{Method: out.Method, URL: &url.URL{Path: v.Request.Action.URLPath}})
	if err != nil {
		return nil, err
	}
	w := &write{gate: g, verdict: v, info: info, out: out, interest: interest}
	if v.Waits() {
		w.verdict, w.seen = new(v.WithoutWaiting()), &change{}
	}
	ctx := admit.WithCluster(identity.NewContext(out.Context(), v.RunAs.Caller), g.Policy.Target.Cluster)
	res, err := w.run(warning.WithWarningRecorder(ctx, w))
	if relayed, ok := errors.AsType[upstreamRefusal](err); ok {
		res, err = relayed.Response, nil
	}
	for _, added := range w.warnings {
		// A reply that is filtered loses its headers.
		if err == nil && !v.WithholdsContent() {
			call.AddWarning(res.Header, added[0], added[1])
		} else {
			warning.AddWarning(ctx, added[0], added[1])
		}
	}
	return res, err
}

// confirmWithCluster asks the cluster about what a mode has left to it. Otherwise the gateway's
// reader, and the hooks, would tell a caller without any right about an object.
func (g *Gate) confirmWithCluster(ctx context.Context, v *access.Verdict) error {
	if !v.Deciding().Deferred() {
		return nil
	}
	confirmed, err := g.Policy.Ask(ctx, access.Answer, v.RunAs.Caller, v.Request.Action)
	if err == nil && !confirmed.Allowed {
		return access.LateRefusal{Verdict: &confirmed}
	}
	return err
}

// interestIn returns the most that any hook, or the verdict itself, makes of a request.
func (g *Gate) interestIn(v *access.Verdict) (interest admit.Interest) {
	r := admit.RequestFor(v, admit.OperationOf(v.Effects))
	if r.Operation == "" {
		return admit.None
	}
	interest = g.Hooks.Selects(r)
	for _, also := range admit.SideEffects(v) {
		interest = max(interest, g.Hooks.Selects(also))
	}
	if v.Request.Action.MayCreate {
		interest = max(interest, g.Hooks.Selects(admit.RequestFor(v, admission.Create)))
	}
	// Only a dry run shows whether the write would create.
	switch creation := v.Must.IfCreates; {
	case creation == nil:
		return interest
	case creation.Allowed:
		return max(interest, admit.Trial)
	}
	return admit.Enforce
}

// upstreamRefusal is the cluster's own refusal of a step, which is the request's too.
type upstreamRefusal struct{ *http.Response }

func (a upstreamRefusal) Error() string { return fmt.Sprintf("the cluster answered %d", a.StatusCode) }

func (w *write) request(operation admission.Operation) admit.Request {
	return admit.RequestFor(w.verdict, operation)
}

func (w *write) run(ctx context.Context) (*http.Response, error) {
	var err error
	switch {
	case w.seen != nil:
		return nil, w.preview(ctx)
	case w.verdict.Effects.Has(effect.Connects):
		err = w.judgeConnect(ctx)
		if w.interest == admit.Trial {
			err = nil
		}
	case w.info.Verb == "deletecollection":
		err = w.gate.Hooks.CheckCollection(ctx, w.request(admission.Delete))
	default:
		if w.body, err = call.JudgedWrite().Read(ctx, w.out.Body, w.out.ContentLength); err != nil {
			return nil, err
		}
		if w.interest == admit.Trial {
			return w.try(ctx)
		}
		return w.enforce(ctx)
	}
	if err != nil {
		return nil, err
	}
	return w.gate.HandOff(w.verdict, w.out)
}

// try judges a write, and sends it as it came whatever happens.
func (w *write) try(ctx context.Context) (*http.Response, error) {
	_, err := w.judge(ctx)
	if relayed, ok := errors.AsType[upstreamRefusal](err); ok {
		_ = relayed.Body.Close()
	} else if err != nil {
		auditnote.Add(ctx, admit.UnjudgedNote, "it could not be judged for the policies on trial")
	}
	return w.send(w.original(), nil)
}

func (w *write) enforce(ctx context.Context) (*http.Response, error) {
	// Or the gateway's own writes to one object would keep undoing each other's pins.
	if w.info.Name != "" {
		done, err := w.gate.objectLocks.lock(ctx, w.objectPath())
		if err != nil {
			return nil, err
		}
		defer done()
	}
	for attempt := 1; ; attempt++ {
		judged, err := w.judge(ctx)
		if err == nil && judged.pinned {
			err = budget.Take(ctx, len(judged.body))
		}
		if err == nil {
			var res *http.Response
			// The caller's own conflict, if it is that, comes back from the next attempt.
			if res, err = w.send(judged, nil); err != nil || res.StatusCode != http.StatusConflict || !judged.pinned {
				return res, err
			}
			_ = res.Body.Close()
		} else if !errors.Is(err, errChanged) {
			return nil, err
		}
		if attempt == maxAttempts {
			return nil, w.conflict("it kept changing while the gateway's admission judged this write; try again")
		}
		if !sleep.For(ctx, rand.N(time.Duration(attempt)*10*time.Millisecond)) { //nolint:gosec // Jitter.
			return nil, ctx.Err()
		}
	}
}

// judge returns what may be sent.
func (w *write) judge(ctx context.Context) (payload, error) {
	w.warnings = nil
	// What is decoded here is garbage once the write has been judged.
	defer budget.Scope(ctx)()
	return w.judgeBody(ctx)
}

func (w *write) judgeBody(ctx context.Context) (payload, error) {
	if err := call.JudgedWrite().Check(ctx, w.body, mediaTypeOf(w.out)); err != nil {
		return payload{}, err
	}
	if w.info.Verb == "delete" {
		return w.judgeDelete(ctx)
	}
	if err := checkFormat(w.out); err != nil {
		return payload{}, err
	}
	aggregated, err := w.isAggregated(ctx)
	switch info := w.info; {
	case err != nil:
		return payload{}, err
	case info.Verb == "create" && (aggregated || info.Subresource != "" || info.APIGroup == "" && info.Resource == "bindings"):
		return w.judgeAsSent(ctx)
	case aggregated:
		return payload{}, admit.Unjudged(ctx, w.request(admission.Update), w.interest,
			"the gateway must see what it would store, for admission or for whether it creates, "+
				"and an aggregated API server cannot be relied on to show that without storing it")
	}
	return w.judgeByDryRun(ctx)
}
