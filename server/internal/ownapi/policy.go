package ownapi

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Policy is the gateway's own RBAC. It exists before the store that it is read
// from, because the store asks it about writes.
type Policy struct {
	cache      *policycache.Cache
	authorizer *authz.Authorizer
}

// NewPolicy returns a policy that API.Run fills.
func NewPolicy(maxStaleness time.Duration) *Policy {
	cache := policycache.New(maxStaleness)
	return &Policy{cache: cache, authorizer: authz.New(cache, authz.RBAC)}
}

// Allows answers the further questions of a request that the chain has let in.
func (p *Policy) Allows(request *authorizer.AttributesRecord) (bool, error) {
	// The default roles are written before there is a policy to ask.
	if identity.Privileged(request.User) {
		return true, nil
	}
	decision, err := p.authorizer.Authorize(request)
	return decision.Allowed, err
}

// Rules returns the rules that a user holds in a namespace.
func (p *Policy) Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	return p.authorizer.Rules(u, namespace)
}

// forLibrary is what the REST handlers ask when a PUT or an apply would create.
func (p *Policy) forLibrary(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	allowed, err := p.Allows(new(call.Record(a)))
	if !allowed {
		return authorizer.DecisionNoOpinion, "no RBAC rule of the gateway allows it", err
	}
	return authorizer.DecisionAllow, "", nil
}
