package access

import (
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
)

// Verdict is the answer to a Request. Its zero value refuses.
type Verdict struct {
	Allowed bool
	// Request is what was decided, and Effects what that does.
	Request *Request
	Effects effect.Set
	// Checks is each question that was asked. The last one decided.
	Checks []Check
	View   View
	RunAs  RunAs
	Must   Obligations
	// ValidUntil, if set, is when a stream must be decided again although nothing has changed.
	ValidUntil time.Time

	// policy is set for the view Redacted.
	policy *Policy
	// next is set by Overrule.
	next metav1.StatusCause
}

// Check is one question, with its answer and the cause of that.
type Check struct {
	Action Action
	authz.Decision
}

// View is how much of the reply a caller may see.
type View int

// The views.
const (
	// NoContent is the view of a refusal.
	NoContent View = iota
	// Whole is the destination's reply as it is.
	Whole
	// OwnObjects is the caller's own objects on the own API.
	OwnObjects
	// Projects is the namespaces in which the caller has a right.
	Projects
	// Redacted is the reply without the values of the objects that Verdict.Redacts.
	Redacted
	// Namespaces is a list or a watch across all namespaces, from those of Policy.Parts.
	Namespaces
)

// Narrowed reports whether the caller gets only a part of what they asked for.
func (v View) Narrowed() bool { return v == OwnObjects || v == Projects || v == Namespaces }

// RunAs is whom a request goes on as.
type RunAs struct {
	// Caller is the request's, with the impersonated user in the real one's place if that is allowed.
	Caller *identity.Caller
	// User is whom the destination is told of: Caller's user, without the group of any grant that does not cover the request.
	User *user.DefaultInfo
	// Component is set if the request goes under that component's credential instead.
	Component string
}

// Obligations is what must be done for an allowed request.
type Obligations struct {
	Record Recording
	// Approval is whose approval the request must wait for. ApprovalIfCreates comes on top if a PUT or an apply would create.
	Approval, ApprovalIfCreates identity.Approvals
	// IfCreates is set for a PUT or an apply if creating would be refused, or a deny rule on trial
	// would refuse it. It is the verdict that holds if the write turns out to create its object.
	IfCreates *Verdict
	// Read is set for a write if a scope or a deny rule keeps the caller from reading its object, or
	// one on trial would. It is the verdict on that read.
	Read *Verdict
	// Redact is set for a read if a deny rule redacts it, or one on trial would.
	Redact *authz.Decision
	// KeepPlaceholderOut is set for a write by someone who reads such objects redacted, and so may send one back.
	KeepPlaceholderOut bool
}

// WithholdsContent reports whether the reply, its errors and its warnings must show nothing of the object.
func (v *Verdict) WithholdsContent() bool { return v.Must.Read != nil && !v.Must.Read.Allowed }

// Decided is false of the zero value.
func (v *Verdict) Decided() bool { return len(v.Checks) > 0 }

// Word is "allow" or "forbid", as Kubernetes' audit events have it.
func (v *Verdict) Word() string {
	if v.Allowed {
		return "allow"
	}
	return "forbid"
}

// Deciding returns the check that refused, or else the last one that allowed.
func (v *Verdict) Deciding() *Check {
	if !v.Decided() {
		return &Check{}
	}
	return &v.Checks[len(v.Checks)-1]
}

// LeftToCluster reports whether some check passed only because a mode leaves it to the cluster.
func (v *Verdict) LeftToCluster() bool {
	return slices.ContainsFunc(v.Checks, Check.Deferred)
}

// RefusesImpersonation reports whether it is --as that was refused, and not the request itself.
func (v *Verdict) RefusesImpersonation() bool {
	return v.Decided() && len(v.Checks) <= v.Request.impersonationChecks()
}

func (r *Request) impersonationChecks() int {
	if r.As == nil {
		return 0
	}
	return len(r.As.Needs)
}

// Trials returns the deny rules that would refuse the request, but are in the mode Warn or Audit.
func (v *Verdict) Trials() []*v1.DenyRule {
	var all authz.Decision
	for i := range v.Checks {
		all = all.WithNotices(v.Checks[i].Decision)
	}
	return all.Notices
}

// DenyRules returns the rules that have had an effect, and those on trial that would have. One may be there twice.
func (v *Verdict) DenyRules() []*v1.DenyRule {
	if !v.Decided() {
		return nil
	}
	rules := slices.Concat(v.Trials(), v.Must.Approval.Rules)
	if rule := v.Deciding().DenyRule(); rule != nil && !v.Allowed {
		rules = append(rules, rule)
	}
	if redact := v.Must.Redact; redact != nil {
		rules = append(rules, redact.Notices...)
		if v.View == Redacted && redact.DenyRule() != nil {
			rules = append(rules, redact.DenyRule())
		}
	}
	if v.Must.Read != nil {
		rules = append(rules, v.Must.Read.DenyRules()...)
	}
	return rules
}

// Err returns nil for a verdict that allows, and otherwise Forbidden.
func (v *Verdict) Err() error {
	if v.Allowed {
		return nil
	}
	return v.Forbidden()
}

// Forbidden words the deciding check as Kubernetes words a refusal, and adds where and why.
func (v *Verdict) Forbidden() error {
	if !v.Decided() {
		return errors.New("the request has not been decided")
	}
	check := v.Deciding()
	attributes := check.Action.Attributes()
	attributes.User = v.RunAs.Caller.User
	next, words := v.nextStep()
	refusal := responsewriters.ForbiddenStatusError(attributes,
		fmt.Sprintf("refused by Gatehouse for %s: %s%s", v.Request.Target, check.Reason(), words))
	if next.Type != "" {
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{next}
	}
	return refusal
}

// LateRefusal is the error of a request that was allowed, and refused on its way: a PUT that
// turned out to create, for one. The audit event shows this verdict in place of the first.
type LateRefusal struct{ Verdict *Verdict }

func (r LateRefusal) Error() string { return r.Unwrap().Error() }

// Unwrap returns the refusal for the client.
func (r LateRefusal) Unwrap() error { return r.Verdict.Forbidden() }
