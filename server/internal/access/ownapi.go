package access

import (
	"context"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
)

// DefaultNamespaces knows whether the default cluster's namespaces, on which the gateway's own RoleBindings depend, can be read.
type DefaultNamespaces interface {
	Err() error
}

// ForOwnAPI returns the policy of the gateway's own API, from which those of services are made.
func (r *Rules) ForOwnAPI(rbac *policycache.Cache, namespaces DefaultNamespaces) *Policy {
	p := r.newPolicy(routes.OwnAPIName, rbac, authz.RBAC)
	p.check, p.namespaces = p.checkOwnAPI, namespaces
	// The gateway's own group has nothing in namespaces, also where discovery does not list it, as with the history.
	p.authorizer.ClusterScoped = func(group, resource string) bool {
		return group == v1.GroupName || p.Catalog.ClusterScoped(group, resource)
	}
	return p
}

// checkOwnAPI also lets a request in by a right on RESOURCE/self, narrowed to the caller's own objects.
func (p *Policy) checkOwnAPI(caller *identity.Caller, action *Action) (authz.Decision, error) {
	request := action.Attributes()
	decision, err := p.byOwnRBAC(caller, request)
	// No role suffices for the backup, which holds the whole store.
	if decision.Allowed && action.Path == routes.Backup && (!caller.Credential.BreakGlass || caller.Impersonator != nil) {
		return authz.Refused("the backup is for " + identity.Admin + " alone; run `gatehouse backup` where the data folder is"), nil
	}
	if err != nil || decision.Allowed || !effect.Of(request).Has(effect.SelfService) {
		return decision, err
	}
	// A deny rule for the resource is one for the caller's own part of it too.
	if _, denied := p.authorizer.Denies(caller, request); denied {
		return decision, nil
	}
	request.Subresource = "self"
	own, err := p.byOwnRBAC(caller, request)
	switch {
	case own.Cause() == "deny-rule":
		return own, err
	case !own.Allowed:
		return decision, err
	}
	own.Narrowed = true
	return own.WithNotices(decision), nil
}

func (p *Policy) byOwnRBAC(caller *identity.Caller, request *authorizer.AttributesRecord) (authz.Decision, error) {
	decision, err := p.authorizer.Authorize(caller, request)
	switch {
	case err != nil:
		return decision, unavailable("the gateway's own policy cannot decide: %v", err)
	case decision.LacksRight() && request.Namespace != "" && p.namespaces.Err() != nil:
		return decision, unavailable("the gateway's own policy cannot decide: its bindings in the namespace %q count only while "+
			"it can read the default cluster's namespaces; `gatehouse doctor` says why it cannot", request.Namespace)
	}
	return decision, nil
}

// The methods below answer the further questions of a request that the own API has let in, such
// as whether its caller may issue a token for the user whom its body names.

func (p *Policy) furtherRight(caller *identity.Caller, request *authorizer.AttributesRecord) (authz.Decision, error) {
	if caller.Credential.Kind == identity.Loopback {
		return authz.Decision{Allowed: caller.Credential.Permits(request)}, nil
	}
	return p.authorizer.Authorize(caller, request)
}

// Allows reports whether a caller has a right, on everyone's objects.
func (p *Policy) Allows(caller *identity.Caller, request *authorizer.AttributesRecord) (bool, error) {
	decision, err := p.furtherRight(caller, request)
	return decision.Allowed, err
}

// Objection returns the end of a refusal's message, if it is a deny rule that takes a right away.
func (p *Policy) Objection(caller *identity.Caller, request *authorizer.AttributesRecord) string {
	switch decision, _ := p.furtherRight(caller, request); {
	case decision.LacksApproval():
		return ": " + decision.Reason() + ". Approvers are asked only if the rule covers the request itself too"
	case decision.Cause() == "deny-rule":
		return ": " + decision.Reason()
	}
	return ""
}

// Trials returns the deny rules on trial that would take a right away.
func (p *Policy) Trials(caller *identity.Caller, request *authorizer.AttributesRecord) []*v1.DenyRule {
	decision, _ := p.furtherRight(caller, request)
	return decision.Notices
}

// AuthorizeCreation is what the REST handlers of k8s.io/apiserver ask when a PUT or an apply creates.
func (p *Policy) AuthorizeCreation(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	caller, ok := identity.FromContext(ctx)
	if !ok {
		return authorizer.DecisionDeny, "the request has no caller", nil
	}
	decision, err := p.furtherRight(caller, new(ActionOf(a)).Attributes())
	trial.Report(ctx, decision.Notices)
	if !decision.Allowed {
		return authorizer.DecisionDeny, decision.Reason(), err
	}
	return authorizer.DecisionAllow, "", nil
}
