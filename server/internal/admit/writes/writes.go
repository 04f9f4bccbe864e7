// Package writes puts a cluster's writes through admission.
//
// It trusts the cluster. A request's body does not show what would be stored, so the
// cluster is asked by a dry run, as the caller; the hooks judge its answer; and the request
// is then sent pinned to the version that they saw. A deletion is never dry-run, since
// an API server ignores that wish whenever there is a body. What no hook selects passes
// untouched, and nothing that an API server would take fails for the sake of a hook on trial.
package writes

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/relay"
)

// maxAttempts bounds how often a write is judged again because its object has changed.
const maxAttempts = 8

// Component reads the object that a write replaces: its caller may have no right to.
func Component() component.Component {
	return component.Component{Name: "admission", Rules: []rbacv1.PolicyRule{component.Rule("get", "*", "*")}}
}

// Gate is the transport in front of one cluster's hand-off.
type Gate struct {
	cluster string
	hooks   *admit.Chain
	reader  rest.Interface
	handOff relay.Transport
	log     *slog.Logger

	turns    turns
	failures rate.Sometimes
}

// NewGate takes Component's client, and what sends a request under its caller's identity.
func NewGate(cluster string, hooks *admit.Chain, reader rest.Interface, handOff relay.Transport, log *slog.Logger) *Gate {
	return &Gate{cluster: cluster, hooks: hooks, reader: reader, handOff: handOff, log: log, failures: rate.Sometimes{Interval: time.Second}}
}

// write is one selected request.
type write struct {
	gate     *Gate
	in       *call.Call
	out      *http.Request
	interest admit.Interest
	// creation is the answer to whether the caller may create, if a PUT or an apply did.
	creation      authz.Decision
	creationAsked call.Question
	body          []byte
	warnings      warnings
}

// RoundTrip judges a request, if need be, and hands it off.
func (g *Gate) RoundTrip(out *http.Request) (*http.Response, error) {
	in := call.From(out.Context())
	if in == nil || in.Caller == nil || operationOf(in) == "" {
		return g.handOff(out)
	}
	interest := g.interestIn(in)
	question, creation, err := askCreation(in)
	switch {
	case err != nil:
		return nil, err
	case !creation.Allowed:
		interest = admit.Enforce
	case len(creation.Notices) > 0:
		interest = max(interest, admit.Trial)
	}
	if interest == admit.None {
		return g.handOff(out)
	}
	if err := settle(in); err != nil && interest == admit.Trial {
		return g.handOff(out)
	} else if err != nil {
		return nil, err
	}
	w := &write{gate: g, in: in, out: out, interest: interest, creation: creation, creationAsked: question}
	ctx := admit.WithCluster(identity.NewContext(auditnote.NewContext(out.Context(), &in.Notes), in.Caller), g.cluster)
	res, err := w.run(warning.WithWarningRecorder(ctx, &w.warnings))
	if relayed := (answered{}); errors.As(err, &relayed) {
		res, err = relayed.Response, nil
	}
	header := in.Writer().Header()
	if err == nil {
		header = res.Header
	}
	header["Warning"] = append(header["Warning"], w.warnings...)
	return res, err
}

// settle asks the cluster about what a mode has left to it. Or the gateway's reader, and the
// hooks, would tell a caller without any right about an object.
func settle(in *call.Call) error {
	if !in.Decision.Deferred() {
		return nil
	}
	q := in.Question()
	q.Final = true
	decision, err := in.Destination.Decide(in.Context(), in.Caller, &q)
	if err == nil && !decision.Allowed {
		return in.Forbidding(&q.AttributesRecord, decision)
	}
	return err
}

// operationOf is empty for a read. A PUT or an apply may turn out to create.
func operationOf(in *call.Call) admission.Operation {
	if !in.Info.IsResourceRequest {
		return ""
	}
	if connects(in.Info) {
		return admission.Connect
	}
	switch in.Info.Verb {
	case "create":
		return admission.Create
	case "update", "patch":
		return admission.Update
	case "delete", "deletecollection":
		return admission.Delete
	}
	return ""
}

func mayCreate(in *call.Call) bool {
	applies := in.Info.Verb == "patch" && strings.Contains(strings.ToLower(strings.Join(in.Request.Header["Content-Type"], ",")), "apply-patch")
	return in.Info.Subresource == "" && (in.Info.Verb == "update" || applies)
}

func (g *Gate) interestIn(in *call.Call) admit.Interest {
	r := admit.RequestFor(in, g.cluster, operationOf(in))
	interest := g.hooks.Selects(r)
	if mayCreate(in) {
		r.Operation = admission.Create
		return max(interest, g.hooks.Selects(r))
	}
	for also := range sideEffects(r) {
		interest = max(interest, g.hooks.Selects(also))
	}
	return interest
}

// sideEffects yields what else a write of another kind is: a scale updates its parent, an
// eviction deletes its pod, and a binding, under either of its paths, updates it.
func sideEffects(r admit.Request) iter.Seq[admit.Request] {
	return func(yield func(admit.Request) bool) {
		as := func(operation admission.Operation, resource, subresource string) bool {
			also := r
			also.Operation, also.Resource, also.Subresource = operation, resource, subresource
			return yield(also)
		}
		switch creates := r.Operation == admission.Create && r.Group == ""; {
		case r.Subresource == "scale" && r.Operation == admission.Update:
			as(admission.Update, r.Resource, "")
		case creates && r.Resource == "pods" && r.Subresource == "eviction":
			as(admission.Delete, "pods", "")
		case creates && r.Resource == "pods" && r.Subresource == "binding":
			_ = as(admission.Create, "bindings", "") && as(admission.Update, "pods", "")
		case creates && r.Resource == "bindings":
			_ = as(admission.Create, "pods", "binding") && as(admission.Update, "pods", "")
		}
	}
}

// askCreation keeps a PUT or an apply from creating what the caller may only change. The
// cluster asks for "create" then, but knows nothing of scopes and deny rules, and behind a
// service it sees only the component.
func askCreation(in *call.Call) (q call.Question, decision authz.Decision, err error) {
	if !mayCreate(in) {
		return q, authz.Decision{Allowed: true}, nil
	}
	q = in.Question()
	if q.Verb = "create"; in.Component != "" {
		asked := q
		decision, err = in.Destination.Decide(in.Context(), in.Caller, &asked)
		return q, decision, err
	}
	asked := q.AttributesRecord
	decision, refused := in.Destination.Authorizer().Limit(in.Caller, &asked)
	decision.Allowed = !refused
	return q, decision, nil
}

// answered is the cluster's own refusal of a step, which is the request's too.
type answered struct{ *http.Response }

func (a answered) Error() string { return fmt.Sprintf("the cluster answered %d", a.StatusCode) }

func (w *write) request(operation admission.Operation) admit.Request {
	return admit.RequestFor(w.in, w.gate.cluster, operation)
}

func (w *write) run(ctx context.Context) (*http.Response, error) {
	var err error
	switch {
	case connects(w.in.Info):
		if err = w.judgeConnect(ctx); w.interest == admit.Trial {
			err = nil
		}
	case w.in.Info.Verb == "deletecollection":
		err = w.gate.hooks.CheckCollection(ctx, w.request(admission.Delete))
	default:
		if w.body, err = readBody(w.out); err != nil {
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
	return w.gate.handOff(w.out)
}

// try judges a write, and sends it as it came whatever happens.
func (w *write) try(ctx context.Context) (*http.Response, error) {
	_, err := w.judge(ctx)
	if relayed := (answered{}); errors.As(err, &relayed) {
		_ = relayed.Body.Close()
	} else if err != nil {
		auditnote.Add(ctx, admit.UnjudgedNote, "it could not be judged for the policies on trial")
	}
	return w.send(w.original(), nil)
}

func (w *write) enforce(ctx context.Context) (*http.Response, error) {
	// Or the gateway's own writes to one object would keep undoing each other's pins.
	if w.in.Info.Name != "" {
		done, err := w.gate.turns.take(ctx, w.objectPath())
		if err != nil {
			return nil, err
		}
		defer done()
	}
	for attempt := 1; ; attempt++ {
		judged, err := w.judge(ctx)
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
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(rand.N(time.Duration(attempt) * 10 * time.Millisecond)): //nolint:gosec // Jitter.
		}
	}
}

// judge returns what may be sent.
func (w *write) judge(ctx context.Context) (payload, error) {
	w.warnings = nil
	if w.in.Info.Verb == "delete" {
		return w.judgeDelete(ctx)
	}
	if err := checkFormat(w.out); err != nil {
		return payload{}, err
	}
	aggregated, err := w.isAggregated(ctx)
	switch info := w.in.Info; {
	case err != nil:
		return payload{}, err
	case info.Verb == "create" && (aggregated || info.Subresource != "" || info.APIGroup == "" && info.Resource == "bindings"):
		return w.judgeAsSent(ctx)
	case aggregated:
		return payload{}, admit.Unjudged(ctx, w.request(admission.Update), w.interest,
			"the gateway must see what it would store, for admission or for whether it creates, and an aggregated API server cannot be relied on to show that without storing it")
	}
	return w.judgeByDryRun(ctx)
}

// warnings collects the hooks' warnings as header values.
type warnings []string

func (w *warnings) AddWarning(agent, text string) {
	if header, err := utilnet.NewWarningHeader(299, agent, text); err == nil && !slices.Contains(*w, header) {
		*w = append(*w, header)
	}
}
