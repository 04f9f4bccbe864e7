package access

import (
	"context"
	"fmt"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// Ask decides a question about what a caller may do at this destination.
func (p *Policy) Ask(ctx context.Context, purpose Purpose, caller *identity.Caller, action Action) (Verdict, error) {
	return p.Decide(ctx, &Request{Caller: caller, Target: p.Target, Action: action, Purpose: purpose})
}

// Decide answers a request. It fails only if it cannot decide, and then the verdict refuses.
func (p *Policy) Decide(ctx context.Context, r *Request) (Verdict, error) {
	if r.Target != p.Target {
		return Verdict{}, fmt.Errorf("a request for %s reached the policy of %s", r.Target, p.Target)
	}
	v := Verdict{Request: r, Effects: r.Effects(), RunAs: RunAs{Caller: r.Caller}, ValidUntil: r.Caller.Credential.RecheckAt}
	if v.Effects.Has(effect.Streams) {
		// Before the checks, so that hours which end in between are not missed.
		v.ValidUntil = p.rules.Deny.NextChange(r.Caller, r.impersonated())
	}
	err := p.checkLocally(ctx, &v)
	if err == nil && r.Purpose != RecheckLocally {
		err = p.askCluster(ctx, &v)
	}
	if err == nil && !v.Deciding().Allowed {
		p.fallBackToNamespaces(&v)
	}
	if err == nil && v.Deciding().Allowed {
		err = p.allow(&v)
	}
	if err != nil {
		return Verdict{}, err
	}
	return v, nil
}

// checkLocally makes every check as far as the gateway can by itself, and stops at the first refusal.
func (p *Policy) checkLocally(ctx context.Context, v *Verdict) error {
	r := v.Request
	actions := []Action{r.Action}
	// A websocket begins with GET, so a read-only role could otherwise open a shell.
	opensTunnel := v.Effects.Has(effect.OpensShell) || v.Effects.Has(effect.Proxies) && r.Action.Upgrade != "" ||
		r.Caller.Credential.Agent != "" && r.Action.IsTwoWay()
	if post := r.Action.asPost(); opensTunnel && post.Verb != r.Action.Verb && !r.Target.IsOwnAPI() {
		actions = append(actions, post)
	}
	if r.As != nil {
		if r.Caller.Credential.Kind == identity.Anonymous {
			// It would reach a cluster that has anonymous access turned off.
			v.Checks = []Check{{r.As.Needs[0], authz.Refused("an anonymous caller cannot impersonate")}}
			return nil
		}
		// The cluster sees only the gateway's right to impersonate, so the caller's is checked here, in every mode.
		if err := p.checkEach(v, r.As.Needs...); err != nil || !v.Deciding().Allowed {
			return err
		}
		if v.LeftToCluster() && p.refusesRealCaller(ctx, v, actions) {
			return nil
		}
		v.RunAs.Caller = &identity.Caller{
			User:          r.As.User,
			Impersonator:  r.Caller.User,
			Credential:    r.Caller.Credential,
			Grants:        r.Caller.Grants,
			Circumstances: r.Caller.Circumstances,
		}
	}
	if err := p.checkEach(v, actions...); err != nil || !v.Deciding().Allowed {
		return err
	}
	p.checkRecording(ctx, v)
	return nil
}

// refusesRealCaller applies the limits that bind a caller whomever they impersonate. It reads nothing
// about the impersonated user, so its refusal need not wait for the cluster to confirm the impersonation.
func (p *Policy) refusesRealCaller(ctx context.Context, v *Verdict, actions []Action) bool {
	// Under --as, no grant lifts a rule.
	caller := new(*v.Request.Caller)
	caller.Grants, caller.Circumstances.Awaited = nil, &identity.Approvals{}
	for _, action := range actions {
		if decision, refused := p.authorizer.Limit(caller, action.Attributes()); refused && !p.mayBeProjects(&action) {
			v.Checks = append(v.Checks, Check{action, decision})
			return true
		}
	}
	p.checkRecording(ctx, v)
	return !v.Deciding().Allowed
}

func (p *Policy) checkEach(v *Verdict, actions ...Action) (err error) {
	caller := v.RunAs.Caller
	if v.Request.As != nil && v.Effects.Has(effect.Discovery) {
		// kubectl shows no refusal of discovery, so the request that follows is the one to wait for --as.
		caller = new(*caller)
		caller.Circumstances.NeedsNoPerson = true
	}
	for _, action := range actions {
		v.Checks = append(v.Checks, Check{Action: action})
		check := v.Deciding()
		check.Decision, err = p.check(caller, &check.Action)
		if err == nil && check.LacksApproval() {
			check.Decision, err = onceApproved(p.check, caller, &check.Action, &v.Must.Approval)
		}
		if err != nil || !check.Allowed {
			break
		}
	}
	return err
}

// askCluster decides by SubjectAccessReview the checks that a mode has left to the cluster.
func (p *Policy) askCluster(ctx context.Context, v *Verdict) error {
	r, firstOwn := v.Request, v.Request.impersonationChecks()
	pending := v.Checks
	if !v.Deciding().Allowed {
		// One local refusal waits for the cluster: whoever may not impersonate a user must not learn what
		// that user is refused. An open stream's impersonation was confirmed when it began.
		if v.RunAs.Caller == r.Caller || r.Purpose.ofOpenStream() {
			return nil
		}
		pending = pending[:firstOwn]
	}
	for i := range pending {
		check, caller := &pending[i], v.RunAs.Caller
		if i < firstOwn {
			caller = r.Caller
		}
		// A cluster checks the request's own verb again. None checks --as or a proxy's "create", nor a
		// shell's before 1.35; and the gateway must know of a refusal to serve a part instead, or to ask no approver.
		mustKnow := p.mayBeProjects(&check.Action) || p.mayBeNamespaces(caller, &check.Action) || v.Waits()
		if !check.Deferred() || i == firstOwn && (r.Purpose == Send || r.Purpose == Survey) && !mustKnow {
			continue
		}
		asked := *caller
		asked.User = p.authorizer.UserFor(caller, check.Action.Attributes())
		allowed, err := p.review(ctx, &asked, &check.Action)
		if err != nil {
			return err
		}
		check.Decision = p.fallBackToProjects(caller, &check.Action, check.Reviewed(allowed))
		if !check.Allowed {
			v.Checks, v.RunAs.Caller = v.Checks[:i+1], caller
			break
		}
	}
	return nil
}

// allow completes a verdict whose checks have all passed.
func (p *Policy) allow(v *Verdict) error {
	v.Allowed, v.RunAs.Component = true, p.Target.Component
	v.RunAs.User = p.standIn(p.authorizer.UserFor(v.RunAs.Caller, v.Request.Action.Attributes()))
	switch {
	case !v.Deciding().Narrowed:
		v.View = Whole
	case p.Target.IsOwnAPI():
		v.View = OwnObjects
	case p.mayBeProjects(&v.Request.Action):
		v.View = Projects
	default:
		v.View = Namespaces
		return nil // Each namespace gets a verdict of its own.
	}
	if err := p.checkCreation(v); err != nil {
		return err
	}
	p.checkRedaction(v)
	return p.checkReading(v)
}

// checkCreation keeps a PUT or an apply from creating what the caller may only change. A cluster
// asks for "create" then, but it knows nothing of scopes and deny rules, and behind a service it
// sees only the component. The own API's handlers ask when it comes to that; see AuthorizeCreation.
func (p *Policy) checkCreation(v *Verdict) (err error) {
	if !v.Request.Action.MayCreate || p.Target.IsOwnAPI() {
		return nil
	}
	check := Check{Action: v.Request.Action}
	check.Action.Verb = "create"
	ask := p.checkLimits
	if p.Target.Component != "" {
		ask = p.check
	}
	check.Decision, err = ask(v.RunAs.Caller, &check.Action)
	if err == nil && check.LacksApproval() {
		check.Decision, err = onceApproved(ask, v.RunAs.Caller, &check.Action, &v.Must.ApprovalIfCreates)
	}
	if !check.Allowed || len(check.Notices) > 0 {
		v.Must.IfCreates = &Verdict{Allowed: check.Allowed, Request: v.Request, Checks: []Check{check}, RunAs: v.RunAs}
	}
	return err
}

// checkLimits allows whatever a token's limits and the deny rules do not refuse.
func (p *Policy) checkLimits(caller *identity.Caller, action *Action) (authz.Decision, error) {
	decision, refused := p.authorizer.Limit(caller, action.Attributes())
	decision.Allowed = !refused
	return decision, nil
}
