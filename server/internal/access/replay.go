package access

import (
	"context"
	"iter"
	"time"

	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

// Replay decides past requests with Policy.Decide, under rules of its own. It asks no cluster, changes nothing that is in force,
// and is not safe for concurrent use.
type Replay struct {
	rules Rules
	// rbacOf returns the roles and bindings that stand in for those of a cluster or of the own API.
	rbacOf   func(context.Context, *Policy) (*policycache.Cache, error)
	own      *Policy
	policies map[*Policy]*Policy
	touch    assumedTouch
}

// assumedTouch is when every credential has touched a passkey, or zero for never.
type assumedTouch struct{ at time.Time }

func (t *assumedTouch) LastTouch(*identity.Credential) time.Time { return t.at }
func (*assumedTouch) HowToTouch(*identity.Caller) string         { return "They would have to touch one" }

// NewReplay has the rules that are in force now. own is the own API's policy.
func NewReplay(own *Policy) *Replay { return newReplay(own, own.rules) }

func newReplay(own *Policy, from *Rules) *Replay {
	r := &Replay{
		rules: Rules{LabelsOf: from.LabelsOf, Clusters: from.Clusters, Recording: from.Recording, OnCall: from.OnCall,
			Service: from.Service},
		rbacOf: func(_ context.Context, live *Policy) (*policycache.Cache, error) { return live.RBAC, live.RBAC.Err() },
		own:    own, policies: map[*Policy]*Policy{},
	}
	r.rules.Deny.Passkeys = &r.touch
	for _, rule := range from.Deny.All() {
		r.rules.Deny.Set(rule.Name, rule)
	}
	for _, binding := range from.Fleet.All() {
		r.rules.Fleet.Set(binding.Name, binding.FleetBinding)
	}
	return r
}

// PolicyLike returns what stands in for a policy that is in force.
func (r *Replay) PolicyLike(ctx context.Context, live *Policy) (like *Policy, err error) {
	if r.policies[live] != nil {
		return r.policies[live], nil
	}
	if live.Target.Service == "" {
		like, err = r.copyOf(ctx, live)
	} else {
		like, err = r.serviceLike(ctx, live)
	}
	if err == nil {
		r.policies[live] = like
	}
	return like, err
}

func (r *Replay) copyOf(ctx context.Context, live *Policy) (_ *Policy, err error) {
	p, a := new(*live), new(*live.authorizer)
	if a.Policy, err = r.rbacOf(ctx, live); err != nil {
		return nil, err
	}
	a.DenyRules = &r.rules.Deny
	if a.FleetBindings != nil {
		a.FleetBindings = &r.rules.Fleet
	}
	p.rules, p.RBAC, p.authorizer, p.explainer, p.check, p.review = &r.rules, a.Policy, a, a, p.checkCluster, nil
	if live.Target.IsOwnAPI() {
		p.check = p.checkOwnAPI
	}
	return p, nil
}

func (r *Replay) serviceLike(ctx context.Context, live *Policy) (*Policy, error) {
	own, err := r.PolicyLike(ctx, r.own)
	if err != nil {
		return nil, err
	} else if live.application != nil {
		return own.ForURLService(*live.application), nil
	}
	behind, err := r.PolicyLike(ctx, live.behind)
	if err != nil {
		return nil, err
	}
	return own.ForComponentService(live.Target.Service, behind, live.component), nil
}

// Decide returns what a request would get from one of this replay's policies. The caller's circumstances give its time.
func (r *Replay) Decide(ctx context.Context, p *Policy, request *Request) (historyapi.Outcome, Verdict, error) {
	request.Target, request.Purpose = p.Target, RecheckLocally
	v, err := p.Decide(ctx, request)
	needsTouch := err == nil && !v.Allowed && v.Deciding().LacksTouch()
	if needsTouch {
		// Another refusal may hide behind this one.
		r.touch.at = request.Caller.Circumstances.At
		v, err = p.Decide(ctx, request)
		r.touch.at = time.Time{}
	}
	switch {
	case err != nil, v.Allowed && v.LeftToCluster():
		return historyapi.Unknown, v, err
	case !v.Allowed:
		return historyapi.Refused, v, nil
	case !v.Awaited(false).None():
		return historyapi.NeedsApproval, v, nil
	case needsTouch:
		return historyapi.NeedsPasskey, v, nil
	case v.View != Whole, v.WithholdsContent():
		return historyapi.AllowedInPart, v, nil
	}
	return historyapi.Allowed, v, nil
}

// Why words the cause of an outcome that Decide has returned with this verdict.
func (v *Verdict) Why(outcome historyapi.Outcome) string {
	switch {
	case outcome == historyapi.NeedsApproval:
		return v.WhyWaiting()
	case outcome == historyapi.NeedsPasskey:
		return "a deny rule asks for a recent touch of a passkey"
	case v.View == Redacted:
		return v.Must.Redact.Reason()
	case v.Allowed && v.WithholdsContent():
		return "the reply would show no content: " + v.Must.Read.Deciding().Reason()
	}
	return v.Deciding().Reason()
}

// Supporting yields every binding that an allowed request could rest on, with the name of the user whom it serves.
func (p *Policy) Supporting(v *Verdict) iter.Seq2[string, *policycache.Binding] {
	return func(yield func(string, *policycache.Binding) bool) {
		for i := range v.Checks {
			caller, actions := v.RunAs.Caller, []Action{v.Checks[i].Action}
			if i < v.Request.impersonationChecks() {
				caller = v.Request.Caller
			}
			switch also := actions[0]; {
			case v.View == OwnObjects:
				also.Subresource = "self"
				actions = append(actions, also)
			case v.View == Namespaces:
				also.Verb = "list" // For a watch's first events.
				actions = append(actions, also)
			case p.Target.Component != "":
				actions = append(actions, *p.byPath(&also))
			}
			for _, action := range actions {
				for binding := range p.authorizer.Supporting(caller, action.Attributes(), v.View == Namespaces) {
					if !yield(caller.User.Name, binding) {
						return
					}
				}
			}
		}
	}
}
