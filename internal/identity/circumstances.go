package identity

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Circumstances is what the conditions of deny rules go by.
type Circumstances struct {
	// Client is the caller's address, as far as trusted proxies tell it.
	Client netip.Addr
	// At is set for a question about another time than now.
	At time.Time
	// Assume is set for a question that takes all conditions as met. It is told of each that this has mattered for.
	Assume func(conditions string)
	// Approved is what people have approved this one request for. It may be nil.
	Approved *Approvals
	// Awaited is set for a check that takes all other approvals as given too. It collects those that have mattered.
	Awaited *Approvals
	// NeedsNoPerson is set for a check that takes neither a passkey nor approvers, such as one for revoking.
	NeedsNoPerson bool
}

// Time is when the request is decided, which for an open stream is later than it was made.
func (c *Circumstances) Time() time.Time {
	if c.At.IsZero() {
		return time.Now()
	}
	return c.At
}

// In returns the caller in other circumstances.
func (c Caller) In(circumstances Circumstances) *Caller {
	c.Circumstances = circumstances
	return &c
}

// Approvals is whose consent one request has, or needs.
type Approvals struct {
	// Rules stands for the approvers of these deny rules.
	Rules []*v1.DenyRule
	// Owner stands for the owner of the agent that makes the request.
	Owner bool
}

// None reports whether it stands for nobody.
func (a Approvals) None() bool { return len(a.Rules) == 0 && !a.Owner }

// Has is false of a rule whose approvers have changed since, and of nil.
func (a *Approvals) Has(rule *v1.DenyRule) bool {
	return a != nil && slices.ContainsFunc(a.Rules, func(had *v1.DenyRule) bool {
		return had.Name == rule.Name && equality.Semantic.DeepEqual(had.Spec.Unless.Approvers, rule.Spec.Unless.Approvers)
	})
}

// With returns both together.
func (a Approvals) With(more Approvals) Approvals {
	for _, rule := range more.Rules {
		if !a.Has(rule) {
			a.Rules = append(slices.Clip(a.Rules), rule)
		}
	}
	a.Owner = a.Owner || more.Owner
	return a
}
