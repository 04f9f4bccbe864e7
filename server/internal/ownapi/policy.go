package ownapi

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
)

// Policy is the gateway's own RBAC. It exists before the store that it is read
// from, because the store asks it about writes.
type Policy struct {
	Authorizer *authz.Authorizer
	catalog    catalog.Catalog
}

// NewPolicy returns a policy that API.Run fills.
func NewPolicy(maxStaleness time.Duration, denyRules *authz.DenyRules) *Policy {
	p := &Policy{}
	p.Authorizer = &authz.Authorizer{
		Cluster: kubeconfig.OwnContext, Policy: policycache.New(maxStaleness), Modes: []authz.Mode{authz.RBAC},
		DenyRules: denyRules, ClusterScoped: p.catalog.ClusterScoped, Namespaced: p.catalog.Namespaced,
	}
	return p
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
