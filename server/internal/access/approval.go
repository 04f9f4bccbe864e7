package access

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// This file is a request that is allowed once people have approved it. Only the request's own checks can wait.
// To any other, such as whether its caller may read the reply, a missing approval is a refusal.

// onceApproved asks again as if everyone had approved, so that any refusal comes before the waiting. If that
// allows the action, it adds to needed whose approval it takes.
func onceApproved(
	ask func(*identity.Caller, *Action) (authz.Decision, error), caller *identity.Caller, action *Action, needed *identity.Approvals,
) (authz.Decision, error) {
	circumstances := caller.Circumstances
	circumstances.Awaited = &identity.Approvals{}
	decision, err := ask(caller.In(circumstances), action)
	if decision.Allowed {
		*needed = needed.With(*circumstances.Awaited)
	}
	return decision, err
}

// Waits reports whether a request must not be carried out yet, although it is allowed.
func (v *Verdict) Waits() bool { return !v.Must.Approval.None() || !v.Must.ApprovalIfCreates.None() }

// Awaited returns whose approval a request needs, once it is known whether it creates its object.
func (v *Verdict) Awaited(creates bool) identity.Approvals {
	if creates {
		return v.Must.Approval.With(v.Must.ApprovalIfCreates)
	}
	return v.Must.Approval
}

// WithoutWaiting returns the verdict for a dry run of its request, or for a write that has been pinned so that it needs no approval.
func (v Verdict) WithoutWaiting() Verdict {
	v.Must.Approval, v.Must.ApprovalIfCreates = identity.Approvals{}, identity.Approvals{}
	return v
}

// WhyWaiting words whose approval a request needs, and is empty if it needs none.
func (v *Verdict) WhyWaiting() string {
	needed := v.Awaited(true)
	var parts []string
	if needed.Owner {
		parts = append(parts, "the agent's owner")
	}
	for _, rule := range needed.Rules {
		parts = append(parts, fmt.Sprintf("%s, under the deny rule %q", quorum.Describe(rule.Spec.Unless.Approvers), rule.Name))
	}
	switch {
	case parts == nil:
		return ""
	case v.Must.Approval.None():
		return "if it creates its object, it needs approval by " + strings.Join(parts, ", and by ")
	}
	return "it needs approval by " + strings.Join(parts, ", and by ")
}

// The types of the causes by which a refusal tells a program what to do next. Programs depend on them.
const (
	// PasskeyRequired asks for `gatehouse passkey verify`, and then for a repeat.
	PasskeyRequired metav1.CauseType = "PasskeyRequired"
	// ApprovalPending asks for a repeat once people have approved.
	ApprovalPending metav1.CauseType = "ApprovalPending"
	// ApprovalEnded says that a repeat would ask people anew.
	ApprovalEnded metav1.CauseType = "ApprovalEnded"
	// DoNotRetry says that no repeat can succeed until a person has acted.
	DoNotRetry metav1.CauseType = "DoNotRetry"
)

// Overrule returns the refusal of a request that this verdict allows. If next is set, the refusal has a cause
// of that type, which may name an approval.
func (v *Verdict) Overrule(why string, next metav1.CauseType, approval string) error {
	return LateRefusal{&Verdict{
		Request: v.Request, Effects: v.Effects, RunAs: v.RunAs, Checks: []Check{{v.Request.Action, authz.Refused(why)}},
		next: metav1.StatusCause{Type: next, Message: approval},
	}}
}

// nextStep returns what a refusal tells a program to do, if anything, and the same in words for an agent.
func (v *Verdict) nextStep() (next metav1.StatusCause, words string) {
	next, isAgent := v.next, v.RunAs.Caller.Credential.Agent != ""
	switch {
	case next.Type != "":
	case isAgent:
		next.Type = DoNotRetry
	case v.Deciding().LacksTouch():
		next.Type = PasskeyRequired
	}
	if isAgent && next.Type == DoNotRetry {
		words = ". You are an agent: do not retry, and use no other credential; tell your owner what you need"
	}
	return next, words
}
