package ownapi

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
)

// Policy is the gateway's own RBAC. It exists before the store that it is read
// from, because the store asks it about writes.
type Policy struct {
	Authorizer *authz.Authorizer
	catalog    catalog.Catalog
	namespaces Namespaces
}

// Namespaces knows which of the default cluster's namespaces stand.
type Namespaces interface {
	Stands(namespace, uid string) bool
	// Err is nil while that is known.
	Err() error
}

// NewPolicy returns a policy that API.Run fills.
func NewPolicy(maxStaleness time.Duration, denyRules *authz.DenyRules, namespaces Namespaces) *Policy {
	p := &Policy{namespaces: namespaces}
	p.Authorizer = &authz.Authorizer{
		Cluster: routes.OwnAPIName, Policy: policycache.New(maxStaleness), Modes: []authz.Mode{authz.RBAC},
		DenyRules: denyRules, ClusterScoped: p.catalog.ClusterScoped, Namespaced: p.catalog.Namespaced,
	}
	p.Authorizer.Policy.Stands = namespaces.Stands
	return p
}

// Catalog is the own API's resources.
func (p *Policy) Catalog() *catalog.Catalog { return &p.catalog }

// Decide is the Authorizer's answer, or a refusal that says why there is none.
func (p *Policy) Decide(caller *identity.Caller, request *authorizer.AttributesRecord) (authz.Decision, error) {
	decision, err := p.Authorizer.Authorize(caller, request)
	switch {
	case err != nil:
		return decision, call.Unavailable("the gateway's own policy cannot decide: %v", err)
	case decision.LacksRight() && request.Namespace != "" && p.namespaces.Err() != nil:
		return decision, call.Unavailable("the gateway's own policy cannot decide: its bindings in the namespace %q count only while "+
			"it can read the default cluster's namespaces; `gatehouse doctor` says why it cannot", request.Namespace)
	}
	return decision, nil
}

// Allows answers the further questions of a request that the chain has let in.
func (p *Policy) Allows(caller *identity.Caller, request *authorizer.AttributesRecord) (bool, error) {
	if caller.Credential.Kind == identity.Loopback {
		return caller.Credential.Permits(request), nil
	}
	decision, err := p.Authorizer.Authorize(caller, request)
	return decision.Allowed, err
}

// Rules returns the rules that a user holds in a namespace.
func (p *Policy) Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	return p.Authorizer.Rules(u, namespace)
}

// forLibrary is what the REST handlers ask when a PUT or an apply would create.
func (p *Policy) forLibrary(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	caller, ok := identity.FromContext(ctx)
	if !ok {
		return authorizer.DecisionDeny, "the request has no caller", nil
	}
	request := new(call.Record(a))
	if allowed, _ := p.Allows(caller, request); allowed {
		return authorizer.DecisionAllow, "", nil
	}
	decision, err := p.Authorizer.Authorize(caller, request)
	return authorizer.DecisionDeny, decision.Reason(), err
}
