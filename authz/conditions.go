package authz

import (
	"fmt"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Passkeys knows when each credential was last verified with one.
type Passkeys interface {
	// LastTouch is zero for a credential that never was.
	LastTouch(*identity.Credential) time.Time
	// HowToTouch tells a caller what to do for a touch.
	HowToTouch(*identity.Caller) string
}

// yields reports whether a request meets a rule's conditions.
func (a *Authorizer) yields(r *indexedRule, caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	switch now := &caller.Circumstances; {
	case r.conditions == nil:
		return false
	case now.Assume != nil && redacts(r.DenyRule):
		return false // The answer names the rule, and its conditions with it.
	case now.Assume != nil && enforces(r.DenyRule):
		now.Assume(r.conditions.String())
	case now.Assume == nil:
		return r.conditions.Met(now.Time(), now.Client) && (a.needsNoPerson(caller, request) || a.isTouched(r, caller) && r.isApproved(now))
	}
	return true
}

func (a *Authorizer) needsNoPerson(caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	effects := effect.Of(request)
	return caller.Circumstances.NeedsNoPerson || effects.Has(effect.Discovery|effect.AsksWhoAmI|effect.AsksCanI) ||
		a.Cluster == routes.OwnAPIName && effects.Has(effect.NeedsNoPerson)
}

func (a *Authorizer) isTouched(r *indexedRule, caller *identity.Caller) bool {
	switch now := &caller.Circumstances; {
	case r.conditions.PasskeyWithin == 0:
	case caller.Credential.Agent == "":
		return now.Time().Before(a.DenyRules.touchEnds(r, caller))
	// An agent has no touches, but its owner's approval is one for this very request.
	case now.Approved != nil && now.Approved.Owner:
	case now.Awaited != nil && enforces(r.DenyRule):
		now.Awaited.Owner = true
	default:
		return false
	}
	return true
}

// touchEnds is when a caller's last touch stops meeting a rule's passkeyWithin.
func (d *DenyRules) touchEnds(r *indexedRule, caller *identity.Caller) time.Time {
	if d.Passkeys == nil {
		return time.Time{}
	}
	return d.Passkeys.LastTouch(&caller.Credential).Add(r.conditions.PasskeyWithin)
}

// isApproved never makes a request wait for a rule on trial.
func (r *indexedRule) isApproved(now *identity.Circumstances) bool {
	switch {
	case r.conditions.Approvers == nil, now.Approved.Has(r.DenyRule):
	case now.Awaited != nil && enforces(r.DenyRule):
		*now.Awaited = now.Awaited.With(identity.Approvals{Rules: []*v1.DenyRule{r.DenyRule}})
	default:
		return false
	}
	return true
}

// whyNotYielding returns the end of the message of a rule's refusal, and who could change that.
func (a *Authorizer) whyNotYielding(r *indexedRule, caller *identity.Caller) (string, remedy) {
	now := &caller.Circumstances
	switch {
	case r.conditions == nil:
		return "", noRemedy
	case now.Assume != nil:
		return "; it yields only when " + r.conditions.String(), noRemedy
	case !r.conditions.Met(now.Time(), now.Client):
		return "; " + r.conditions.Unmet(now.Time(), now.Client), noRemedy
	case r.conditions.PasskeyWithin > 0 && caller.Credential.Agent != "":
		return "; for an agent it yields only to a request that its owner approves with a passkey", byApproval
	case a.isTouched(r, caller):
		return "; it yields only to a request that is approved by " + quorum.Describe(r.conditions.Approvers), byApproval
	}
	why := fmt.Sprintf("; it yields only within %s of a touch of a passkey on this credential", r.conditions.PasskeyWithin)
	if a.DenyRules.Passkeys != nil {
		why += ". " + a.DenyRules.Passkeys.HowToTouch(caller)
	}
	return why, byTouch
}

// NextChange returns when a stream must be decided again: at the earliest of the credential's RecheckAt, and of the moments at which
// hours begin or end, or a touch lapses, for any rule that binds the caller or whom they impersonate, who may be nil. Zero is never.
func (d *DenyRules) NextChange(caller *identity.Caller, impersonated *user.DefaultInfo) time.Time {
	earliest, now := identity.Credential{RecheckAt: caller.Credential.RecheckAt}, time.Now()
	for _, rule := range d.index.Get(d.build).timed {
		if !rule.binds(caller.User) && (impersonated == nil || !rule.binds(impersonated)) {
			continue
		}
		earliest.RecheckBy(rule.conditions.NextChange(now))
		if end := d.touchEnds(rule, caller); end.After(now) {
			earliest.RecheckBy(end)
		}
	}
	return earliest.RecheckAt
}
