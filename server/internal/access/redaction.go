package access

import (
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// redaction applies the deny rules with the effect Redact to a read. On a component's service those of its cluster hold too.
func (p *Policy) redaction(caller *identity.Caller, read *Action) (authz.Decision, bool) {
	if !effect.HasValues(read.APIGroup, read.Resource) {
		return authz.Decision{}, false
	}
	decision, redacts := p.authorizer.Redacts(caller, read.Attributes())
	if redacts || p.behind == nil {
		return decision, redacts
	}
	inCluster, redacts := p.behind.authorizer.Redacts(caller, read.Attributes())
	return inCluster.WithNotices(decision), redacts
}

// checkRedaction completes the verdict on a request that has been allowed.
func (p *Policy) checkRedaction(v *Verdict) {
	action := v.Request.Action
	if !effect.HasValues(action.APIGroup, action.Resource) {
		return
	}
	if v.Effects.Has(effect.Creates | effect.Updates) {
		// What was read in one namespace may be written to any other.
		action.Verb, action.Namespace, action.Name = "watch", "", ""
		_, v.Must.KeepPlaceholderOut = p.redaction(v.RunAs.Caller, &action)
		return
	}
	decision, redacts := p.redaction(v.RunAs.Caller, &action)
	switch {
	case redacts && p.Target.IsURLService():
		v.Allowed, v.View = false, NoContent
		v.Checks = append(v.Checks, Check{action, authz.Refused(decision.Reason() + ", and this service's replies cannot be redacted")})
	case redacts:
		v.View, v.Must.Redact, v.policy = Redacted, &decision, p
	case len(decision.Notices) > 0:
		v.Must.Redact = &decision
	}
}

// Redacts reports whether one object of the reply must lose its values. A list may hold some that no rule covers.
// It takes the caller as they are now, since a stream outlasts grants and groups.
func (v *Verdict) Redacts(caller *identity.Caller, namespace, name string) bool {
	if v.View != Redacted {
		return false
	}
	read := v.Request.Action
	read.Namespace, read.Name = namespace, name
	_, redacts := v.policy.redaction(caller, &read)
	return redacts || namespace == "" || name == ""
}
