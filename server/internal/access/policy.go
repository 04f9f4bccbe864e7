package access

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Rules is what the policies of all destinations share.
type Rules struct {
	Deny  authz.DenyRules
	Fleet fleetbinding.Index
	// LabelsOf returns a cluster's by its name. It may be nil if no recording rule has a selector.
	LabelsOf func(cluster string) *selector.Labels
	// Clusters may be nil; rules then go by the clusters' names alone.
	Clusters *clusterid.Directory
	// Recording returns the recording rules that are in force.
	Recording func() []config.RecordingRule
	// OnCall reports whether a caller's user has an on-call grant in a cluster. The caller itself has
	// no grants on a service's route, or with a credential that is bound to no User.
	OnCall func(ctx context.Context, caller *identity.Caller, cluster string) bool
	// Service returns a service's policy, or nil if there is no such service.
	Service func(name string) *Policy
}

// WithFleetSubjects adds to a real binding's subjects those of the fleet binding that it is kept for.
func (r *Rules) WithFleetSubjects(subjects []policycache.Subject) []policycache.Subject {
	for _, s := range subjects {
		if b := r.Fleet.ByGroup(s.Name); b != nil {
			subjects = slices.Concat(subjects, policycache.SubjectsOf("", b.Spec.Subjects))
		}
	}
	return subjects
}

// Policy decides the requests of one destination.
type Policy struct {
	Target Target
	// RBAC is the roles and bindings that decide, and Catalog the destination's resources.
	RBAC    *policycache.Cache
	Catalog *catalog.Catalog
	// Labels is what selectors match. It is nil for the own API and for services.
	Labels *selector.Labels
	// AllNamespaces yields a cluster's, and is set if that has projects.allNamespaces.
	AllNamespaces func() iter.Seq[string]
	explainer

	rules      *Rules
	authorizer *authz.Authorizer
	// check answers one question in the way of the destination's kind, and asks no cluster.
	check func(*identity.Caller, *Action) (authz.Decision, error)
	// review is nil for the own API and for services.
	review Reviewer
	// servesProjects is set for a cluster that has a project list.
	servesProjects bool
	// namespaces is set for the own API and for services.
	namespaces DefaultNamespaces
	// behind is the policy of a component service's cluster, and component is what it acts as.
	behind    *Policy
	component component.Component
	// application is set for a URL service.
	application *config.Service
}

// explainer is the part of the authorizer that allows no request. It says why, and which namespaces
// a verdict with the view Projects shows.
type explainer interface {
	Allowances(u *user.DefaultInfo, request *authorizer.AttributesRecord) []v1.Allowance
	AllowedNames(request authorizer.AttributesRecord) []string
	NearMisses(u *user.DefaultInfo, request authorizer.AttributesRecord) []string
	Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error)
	Enforced(caller *identity.Caller) []string
	NotLifted(g *v1.Grant, holder *user.DefaultInfo) []string
	UserIn(caller *identity.Caller, namespace string) *user.DefaultInfo
	HasAnyRight(caller *identity.Caller) bool
	TokenOpens(credential *identity.Credential) bool
	Defers(u *user.DefaultInfo) bool
	Projects(caller *identity.Caller, verb string, all iter.Seq[string]) iter.Seq[string]
	InProject(caller *identity.Caller, verb, name string) bool
}

// Reviewer asks a cluster whether a caller may do something. Its error is a refusal for the client.
type Reviewer func(ctx context.Context, caller *identity.Caller, action *Action) (allowed bool, err error)

func (r *Rules) newPolicy(name string, rbac *policycache.Cache, modes ...authz.Mode) *Policy {
	resources := &catalog.Catalog{}
	a := &authz.Authorizer{
		Cluster: name, Clusters: r.Clusters, Policy: rbac, Modes: modes, DenyRules: &r.Deny,
		ClusterScoped: resources.ClusterScoped, Namespaced: resources.Namespaced,
	}
	return &Policy{Target: Target{Cluster: name}, RBAC: rbac, Catalog: resources, explainer: a, rules: r, authorizer: a}
}

// ForCluster returns the policy of a cluster whose RBAC is mirrored in a cache.
func (r *Rules) ForCluster(settings config.Cluster, rbac *policycache.Cache, review Reviewer) *Policy {
	p := r.newPolicy(settings.Name, rbac, settings.Authorization.Modes...)
	p.check, p.review, p.servesProjects = p.checkCluster, review, *settings.Projects.Enabled
	p.Labels = &selector.Labels{}
	p.Labels.SetCluster(settings.Labels)
	p.authorizer.Labels = p.Labels
	if *settings.Grants.Enabled {
		p.authorizer.FleetBindings = &r.Fleet
	}
	return p
}

// LastTouch returns when a credential was last verified with a passkey, or zero.
func (p *Policy) LastTouch(credential *identity.Credential) time.Time {
	if p.rules.Deny.Passkeys == nil {
		return time.Time{}
	}
	return p.rules.Deny.Passkeys.LastTouch(credential)
}

// TakesGrants reports whether grants and fleet bindings count here.
func (p *Policy) TakesGrants() bool { return p.authorizer.FleetBindings != nil }

func (p *Policy) checkCluster(caller *identity.Caller, action *Action) (authz.Decision, error) {
	decision, err := p.authorizer.Authorize(caller, action.Attributes())
	switch {
	case errors.Is(err, policycache.ErrStale):
		return decision, unavailable("%s has been out of reach for longer than storage.maxStaleness, so %v", p.Target, err)
	case err != nil:
		return decision, unavailable("the gateway is waiting for %s: %v; its log says why", p.Target, err)
	}
	return p.fallBackToProjects(caller, action, decision), nil
}

// fallBackToProjects turns a refused list or watch of namespaces into the project list.
func (p *Policy) fallBackToProjects(caller *identity.Caller, action *Action, decision authz.Decision) authz.Decision {
	if decision.Allowed || !p.mayBeProjects(action) {
		return decision
	}
	return p.authorizer.AsProjects(caller, action.Attributes(), decision)
}

func (p *Policy) mayBeProjects(action *Action) bool {
	return p.servesProjects && authz.ListsNamespaces(action.Attributes())
}

func unavailable(format string, args ...any) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf(format, args...))
}
