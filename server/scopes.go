package server

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// scopeWarnings names a new token's role scopes that allow nothing, most likely because of a typo.
func (p *policies) scopeWarnings(ctx context.Context, spec *v1.AccessTokenSpec) (warnings []string) {
	const mostWarnings = 10
	scopes := scope.ParseAll(spec.Scopes)
	if scopes == nil {
		return nil
	}
	destinations := p.policiesFor(spec.Clusters)
	for _, s := range scopes {
		mayHaveRole := func(policy *access.Policy) bool {
			_, found := policy.RBAC.ClusterRole(s.Role)
			return found || policy.RBAC.Err() != nil
		}
		mayHaveNamespace := func(policy *access.Policy) bool { return !p.lacksNamespace(policy.Target, s.Namespace) }
		switch {
		case s.Role == "" || len(destinations) == 0 || len(warnings) == mostWarnings:
		case !slices.ContainsFunc(destinations, mayHaveRole):
			warnings = append(warnings, fmt.Sprintf("the scope %q allows nothing, because there is no ClusterRole %q", s.Text, s.Role))
		// Whoever may only make their own tokens must not learn which namespaces there are.
		case s.Namespace != scope.AllNamespaces && !selfservice.OnlyOwn(ctx) && !slices.ContainsFunc(destinations, mayHaveNamespace):
			warnings = append(warnings, fmt.Sprintf("the scope %q allows nothing, because there is no namespace %q", s.Text, s.Namespace))
		}
	}
	return warnings
}

// policiesFor returns the policies of a token's clusters. A token that names none works everywhere.
func (p *policies) policiesFor(clusters []string) (found []*access.Policy) {
	if len(clusters) == 0 {
		clusters = append(p.destinations.ClusterNames(), routes.OwnAPIName)
	}
	for _, name := range clusters {
		if policy, err := p.destinations.PolicyOf(name); err == nil {
			found = append(found, policy)
		}
	}
	return found
}
