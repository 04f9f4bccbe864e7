package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/condition"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

const (
	// maxGrantPolicies bounds the work of deciding about one grant, which reads them all.
	maxGrantPolicies = 2000
	maxPolicyRoles   = 100
)

func (r *Registry) grantPolicyKind() kind[*v1.GrantPolicy] {
	return kind[*v1.GrantPolicy]{
		name:      v1.GroupVersion().WithKind("GrantPolicy").GroupKind(),
		resource:  GrantPoliciesResource,
		newObject: func() *v1.GrantPolicy { return &v1.GrantPolicy{} },
		newList:   func() runtime.Object { return &v1.GrantPolicyList{} },
		validate:  r.validateGrantPolicy,
		authorize: r.authorizeGrantPolicy,
		revokes:   func(*v1.GrantPolicy) bool { return true },
		table: table[*v1.GrantPolicy]{
			{name: "Requesters", description: "Who may ask.", cell: func(p *v1.GrantPolicy) string {
				return subjectsCell(p.Spec.Requesters)
			}},
			{name: "Roles", description: "For what.", cell: func(p *v1.GrantPolicy) string { return listCell(p.Spec.Roles...) }},
			{name: "Clusters", description: "Where.", cell: func(p *v1.GrantPolicy) string {
				return placeCell(p.Spec.Clusters, p.Spec.ClusterSelector)
			}},
			{name: "Namespaces", description: "Where.", cell: func(p *v1.GrantPolicy) string {
				return placeCell(p.Spec.Namespaces, p.Spec.NamespaceSelector)
			}},
			{name: "Approvers", description: "Who must approve.", cell: func(p *v1.GrantPolicy) string {
				return quorum.Describe(p.Spec.Approvers)
			}},
		},
	}
}

func defaultGrantPolicy(p *v1.GrantPolicy) {
	rbaccheck.DefaultBinding(&rbacv1.RoleRef{}, p.Spec.Requesters)
	defaultApprovers(p.Spec.Approvers)
}

func defaultApprovers(entries []v1.Approvers) {
	for _, entry := range entries {
		rbaccheck.DefaultBinding(&rbacv1.RoleRef{}, entry.Subjects)
	}
}

func (r *Registry) validateGrantPolicy(p, old *v1.GrantPolicy) field.ErrorList {
	spec, path := &p.Spec, field.NewPath("spec")
	switch {
	case len(spec.Roles) > maxPolicyRoles:
		return field.ErrorList{field.TooMany(path.Child("roles"), len(spec.Roles), maxPolicyRoles)}
	case len(spec.Namespaces) > maxEntries:
		return field.ErrorList{field.TooMany(path.Child("namespaces"), len(spec.Namespaces), maxEntries)}
	}
	known := r.options.Clusters()
	if old != nil {
		known = slices.Concat(known, old.Spec.Clusters)
	}
	errs := slices.Concat(
		r.needFormat2(field.NewPath("kind"), "GrantPolicy", ""),
		rbaccheck.Invalid(field.NewPath("metadata", "name"), p.Name, validation.IsDNS1123Subdomain(p.Name)),
		quorum.ValidatePeople(path.Child("requesters"), spec.Requesters),
		validatePolicyRoles(path.Child("roles"), spec.Roles),
		validateClusters(path.Child("clusters"), spec.Clusters, known),
		validateNamespaces(path.Child("namespaces"), spec.Namespaces),
		r.validateSelector(path.Child("clusterSelector"), spec.ClusterSelector, "clusters", spec.Clusters),
		r.validateSelector(path.Child("namespaceSelector"), spec.NamespaceSelector, "namespaces", spec.Namespaces),
		quorum.Validate(path.Child("approvers"), spec.Approvers),
		condition.ValidatePasskeyWithin(path.Child("passkeyWithin"), spec.PasskeyWithin),
	)
	for name, list := range map[string][]string{"clusters": spec.Clusters, "namespaces": spec.Namespaces} {
		if list != nil && len(list) == 0 {
			errs = append(errs, field.Required(path.Child(name), "it is empty; name some, or for all leave it out"))
		}
	}
	if most := spec.MaxDuration; most != nil && most.Duration < time.Second {
		errs = append(errs, field.Invalid(path.Child("maxDuration"), most.Duration.String(), "must be at least 1s"))
	}
	if len(errs) > 0 {
		return errs
	}
	return validateOthersApprove(path.Child("approvers"), spec.Approvers, spec.Requesters)
}

func validatePolicyRoles(path *field.Path, roles []string) (errs field.ErrorList) {
	if len(roles) == 0 {
		return field.ErrorList{field.Required(path, "name the ClusterRoles that may be asked for")}
	}
	for i, role := range roles {
		errs = slices.Concat(errs, rbaccheck.Text(path.Index(i), role),
			rbaccheck.Invalid(path.Index(i), role, content.IsPathSegmentName(role)))
		if strings.Contains(role, "*") {
			errs = append(errs, field.Invalid(path.Index(i), role, "must be the exact name of a ClusterRole; there are no wildcards"))
		}
	}
	return errs
}

// validateOthersApprove refuses approvers who could be enough only if each requester approved their own request.
func validateOthersApprove(path *field.Path, approvers []v1.Approvers, requesters []rbacv1.Subject) field.ErrorList {
	// Among more requesters than this, it takes too long to find out, and is unlikely.
	const few = 20
	if len(requesters) > few || slices.ContainsFunc(requesters, func(s rbacv1.Subject) bool {
		return s.Kind != rbacv1.UserKind || quorum.Satisfiable(approvers, s.Name)
	}) {
		return nil
	}
	return field.ErrorList{field.Forbidden(path, "nobody could satisfy it: it needs the requester's own approval, which never counts")}
}

// authorizeGrantPolicy never goes by the rights that the writer holds: a role is another in each cluster.
func (r *Registry) authorizeGrantPolicy(ctx context.Context, p, old *v1.GrantPolicy) error {
	if old != nil && equality.Semantic.DeepEqual(p.Spec, old.Spec) {
		return nil
	}
	for _, role := range p.Spec.Roles {
		needed := right{verb: "bind", resource: rbacv1.Resource("clusterroles"), name: role}
		if err := r.require(ctx, needed, fmt.Sprintf("a grant policy for the role %q", role)); err != nil {
			return err
		}
	}
	r.warnOfRule(ctx, p)
	if old != nil {
		return nil
	}
	return r.grantPolicies.checkRoom(ctx, p.Name, maxGrantPolicies, "grant policies")
}
