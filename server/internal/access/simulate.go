package access

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/policy/aggregation"
	"github.com/gatehouse/gatehouse/policycache"
)

// bytesPerBinding is the memory of a copy of a policy, which shares its rules with the original.
const bytesPerBinding = 1 << 10

// Change is a proposed one. In its maps, nil deletes.
type Change struct {
	DenyRules     map[string]*v1.DenyRule
	FleetBindings map[string]*v1.FleetBinding
	// RBAC and DeletedRBAC are roles and bindings of Cluster, which may be the own API.
	Cluster           string
	RBAC, DeletedRBAC []runtime.Object
}

// NewSimulation returns a replay of the present policy, and one that differs from it by just a change.
func NewSimulation(own *Policy, change Change) (present, proposed *Replay) {
	present = NewReplay(own)
	proposed = newReplay(own, &present.rules)
	for _, old := range present.rules.Deny.All() {
		if rule := change.DenyRules[old.Name]; rule != nil {
			rule.CreationTimestamp = old.CreationTimestamp // It says which clusters its names mean.
		}
	}
	for name, rule := range change.DenyRules {
		proposed.rules.Deny.Set(name, rule)
	}
	for name, binding := range change.FleetBindings {
		proposed.rules.Fleet.Set(name, binding)
	}
	touches := func(p *Policy) bool {
		return p.Target.Cluster == change.Cluster && len(change.RBAC)+len(change.DeletedRBAC) > 0 || proposed.keptFor(p, change) != nil
	}
	// Both start from one copy, so that what others change meanwhile does not show as a difference.
	present.rbacOf = func(ctx context.Context, live *Policy) (*policycache.Cache, error) {
		if !touches(live) {
			return live.RBAC, live.RBAC.Err()
		}
		if err := budget.Take(ctx, 2*bytesPerBinding*len(live.RBAC.AllBindings())); err != nil {
			return nil, err
		}
		return live.RBAC.CopyWith(nil, nil)
	}
	proposed.rbacOf = func(ctx context.Context, live *Policy) (*policycache.Cache, error) {
		before, err := present.PolicyLike(ctx, live)
		switch {
		case err != nil:
			return nil, err
		case !touches(live):
			return before.RBAC, nil
		case live.Target.Cluster != change.Cluster:
			return before.RBAC.CopyWith(proposed.keptFor(live, change), nil)
		}
		after, err := before.RBAC.CopyWith(slices.Concat(change.RBAC, proposed.keptFor(live, change)), change.DeletedRBAC)
		if err != nil {
			return nil, err
		}
		return after.CopyWith(aggregatedAnew(before.RBAC, after), nil)
	}
	return present, proposed
}

// keptFor returns what stands in for the objects that the gateway would keep in a cluster for changed fleet bindings. One binding
// does for all namespaces, since a request gets the group only where the fleet binding covers it.
func (r *Replay) keptFor(p *Policy, change Change) (objects []runtime.Object) {
	for _, b := range r.rules.Fleet.All() {
		if change.FleetBindings[b.Name] == nil || !p.TakesGrants() || !b.CoversCluster(p.Labels) {
			continue
		}
		meta, role := metav1.ObjectMeta{Name: b.Group}, b.Spec.ClusterRole
		if role == "" {
			role, objects = b.Group, append(objects, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: b.Spec.Rules})
		}
		objects = append(objects, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: b.Group}},
		})
	}
	return objects
}

// aggregatedAnew returns the aggregated roles that a change reaches, as a cluster's controller would fill them.
func aggregatedAnew(before, after *policycache.Cache) (changed []runtime.Object) {
	old, roles := before.ClusterRoles(), after.ClusterRoles()
	for _, role := range roles {
		if role.AggregationRule == nil {
			continue
		}
		filled := new(*role)
		filled.Rules = aggregation.Rules(role, roles)
		at := slices.IndexFunc(old, func(r *rbacv1.ClusterRole) bool { return equality.Semantic.DeepEqual(r, role) })
		if at < 0 || !equality.Semantic.DeepEqual(aggregation.Rules(old[at], old), filled.Rules) {
			changed = append(changed, filled)
		}
	}
	return changed
}
