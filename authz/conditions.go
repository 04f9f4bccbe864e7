package authz

import (
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// yields reports whether a request meets a rule's conditions.
func (r *indexedRule) yields(caller *identity.Caller) bool {
	switch now := &caller.Circumstances; {
	case r.conditions == nil:
		return false
	case now.Assume != nil && redacts(r.DenyRule):
		return false // The answer names the rule, and its conditions with it.
	case now.Assume == nil:
		return r.conditions.Met(now.Time(), now.Client)
	case enforces(r.DenyRule):
		now.Assume(r.conditions.String())
	}
	return true
}

// whyNotYielding returns the end of the message of a rule's refusal.
func (r *indexedRule) whyNotYielding(caller *identity.Caller) string {
	if r.conditions == nil {
		return ""
	}
	if caller.Circumstances.Assume != nil {
		return "; it yields only when " + r.conditions.String()
	}
	return "; " + r.conditions.Unmet(caller.Circumstances.Time(), caller.Circumstances.Client)
}

// NextChange returns when the hours next begin or end of any rule that binds a user, or one whom they impersonate, who may be nil.
// It is zero if no such rule has hours.
func (d *DenyRules) NextChange(u, impersonated *user.DefaultInfo) (first time.Time) {
	for _, rule := range d.index.Get(d.build).withHours {
		if !rule.binds(u) && (impersonated == nil || !rule.binds(impersonated)) {
			continue
		}
		if next := rule.conditions.NextChange(time.Now()); first.IsZero() || !next.IsZero() && next.Before(first) {
			first = next
		}
	}
	return first
}
