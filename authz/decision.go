package authz

import (
	"fmt"
	"slices"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/policycache"
)

// cause is what decided. The zero value is that no RBAC rule allows the request.
type cause int

const (
	noRule cause = iota
	byRule
	byPrivilege
	leftToCluster
	byReview
	byScopes
	byClusters
	byDenyRule
	asProjects
	asNamespaces
	byDestination
	byAgent
)

// remedy is what a person could do to have a refused request allowed.
type remedy int

const (
	noRemedy remedy = iota
	byTouch
	byApproval
)

// Decision is the answer to one request.
type Decision struct {
	Allowed bool
	// Narrowed is set if the caller gets only a part of what was asked for: their own
	// objects, their projects, or what is in some namespaces.
	Narrowed bool
	// Notices are the deny rules that match and only warn or audit.
	Notices []*v1.DenyRule

	cause cause
	mode  Mode
	// binding is the one that allowed, or in a refusal one whose role is absent. fleet is what it is kept for, if anything.
	binding    *policycache.Binding
	fleet      *fleetbinding.Binding
	rule       *rbacv1.PolicyRule
	deny       *v1.DenyRule
	credential *identity.Credential
	// wider is set if a deny rule refuses only a part of the request.
	wider  bool
	why    string
	remedy remedy
}

// Refused is a destination's own refusal.
func Refused(why string) Decision { return Decision{cause: byDestination, why: why} }

// LimitedToClusters refuses a token that counts only on certain clusters.
func LimitedToClusters(credential *identity.Credential) Decision {
	return Decision{cause: byClusters, credential: credential}
}

// WithNotices adds the notices of another decision about the same request.
func (d Decision) WithNotices(other Decision) Decision {
	for _, notice := range other.Notices {
		if !slices.Contains(d.Notices, notice) {
			d.Notices = append(slices.Clip(d.Notices), notice)
		}
	}
	return d
}

// DenyRule returns the rule that refuses or redacts, or nil.
func (d Decision) DenyRule() *v1.DenyRule { return d.deny }

// Deferred reports whether the request was let through for the cluster to decide.
func (d Decision) Deferred() bool { return d.cause == leftToCluster }

// Reviewed completes a deferred decision with the answer of the cluster's SubjectAccessReview.
func (d Decision) Reviewed(allowed bool) Decision {
	d.Allowed, d.cause = allowed, byReview
	return d
}

// ByReview reports whether the cluster gave the answer.
func (d Decision) ByReview() bool { return d.cause == byReview }

// LacksRight reports whether a refusal is for want of a right, and not by a scope or
// a deny rule.
func (d Decision) LacksRight() bool { return !d.Allowed && (d.cause == noRule || d.cause == byReview) }

// Limited reports whether a token's limits or a deny rule refused.
func (d Decision) Limited() bool {
	return d.cause == byScopes || d.cause == byClusters || d.cause == byDenyRule || d.cause == byAgent
}

// LacksApproval reports whether a refusal is for want of people's approval. Other causes may hide behind it.
func (d Decision) LacksApproval() bool { return d.remedy == byApproval }

// LacksTouch reports whether a refusal is for want of a recent touch of a passkey.
func (d Decision) LacksTouch() bool { return d.remedy == byTouch }

// Partial reports whether the deciding deny rule covers only a part of the request, such as one namespace of a list.
func (d Decision) Partial() bool { return d.wider }

// Cause names what decided, in one of a few fixed words.
func (d Decision) Cause() string {
	return [...]string{
		noRule: "no-rule", byRule: "rbac", byPrivilege: "system-masters", leftToCluster: "left-to-cluster", byReview: "cluster-review",
		byScopes: "scope", byClusters: "scope", byDenyRule: "deny-rule", asProjects: "project-list",
		asNamespaces: "some-namespaces", byDestination: "destination", byAgent: "agent",
	}[d.cause]
}

// Reason words the decision. It is apart so that deciding allocates nothing.
func (d Decision) Reason() string {
	switch d.cause {
	case byPrivilege:
		return "allowed for the group system:masters"
	case byRule:
		return "RBAC: allowed by " + d.describeBinding() + " of " + d.binding.RoleRef.Kind +
			" " + strconv.Quote(d.binding.RoleRef.Name) + ", rule " + describeRule(d.rule)
	case leftToCluster:
		if d.mode == "" {
			return "left to the cluster, which confirms each impersonation by one of its own tokens"
		}
		return fmt.Sprintf("%s mode: left to the cluster", d.mode)
	case asProjects:
		return "the project list: only the namespaces in which the user has a right"
	case asNamespaces:
		return "not across the cluster, but from each namespace in which the user has that right"
	case byDestination, byAgent:
		return d.why
	case byClusters:
		return fmt.Sprintf("the token is limited to the clusters %q", d.credential.Clusters) + d.why
	case byScopes:
		return fmt.Sprintf("it is outside the token's scopes %q", d.credential.Scopes.Texts()) + d.escalationAdvice()
	case byDenyRule:
		if redacts(d.deny) {
			return fmt.Sprintf("the deny rule %q redacts values", d.deny.Name) + Message(d.deny) + d.why
		}
		if d.wider {
			return fmt.Sprintf("it would include what the deny rule %q refuses", d.deny.Name) + Message(d.deny) + d.why
		}
		return fmt.Sprintf("the deny rule %q refuses it", d.deny.Name) + Message(d.deny) + d.why
	case byReview:
		if d.Allowed {
			return "allowed by the cluster's SubjectAccessReview"
		}
		if d.mode == "" {
			return "the cluster does not confirm that this token of its own may impersonate"
		}
		return "neither an RBAC rule nor the cluster's SubjectAccessReview allows it"
	case noRule:
	}
	if d.binding != nil {
		return fmt.Sprintf("no RBAC rule allows it; %s refers to the missing %s %q",
			d.describeBinding(), d.binding.RoleRef.Kind, d.binding.RoleRef.Name)
	}
	return "no RBAC rule allows it" + d.why
}

func (d Decision) describeBinding() string {
	if d.fleet != nil {
		return "FleetBinding " + strconv.Quote(d.fleet.Name)
	}
	return describe(d.binding)
}

func (d Decision) escalationAdvice() string {
	if d.rule != nil {
		return `; it can yield another credential, which takes ":!"`
	}
	return ""
}

// Message returns a deny rule's message as the end of a sentence.
func Message(rule *v1.DenyRule) string {
	if rule.Spec.Message == "" {
		return ""
	}
	return ": " + rule.Spec.Message
}
