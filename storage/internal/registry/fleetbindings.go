package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
)

const (
	// maxFleetBindings bounds the groups that one request can gain, which go to its cluster as headers.
	maxFleetBindings = 2000
	// maxEntries bounds a fleet binding's subjects, its namespaces and its rules.
	maxEntries = 2000
)

func (r *Registry) fleetBindingKind() kind[*v1.FleetBinding] {
	return kind[*v1.FleetBinding]{
		name:      v1.GroupVersion().WithKind("FleetBinding").GroupKind(),
		resource:  FleetBindingsResource,
		newObject: func() *v1.FleetBinding { return &v1.FleetBinding{} },
		newList:   func() runtime.Object { return &v1.FleetBindingList{} },
		prepare: func(b, old *v1.FleetBinding) {
			b.Status, b.Generation = v1.FleetBindingStatus{}, 1
			if old != nil {
				b.Status, b.Generation = old.Status, old.Generation
			}
		},
		newGeneration: func(b, old *v1.FleetBinding) bool { return !equality.Semantic.DeepEqual(b.Spec, old.Spec) },
		validate:      r.validateFleetBinding,
		authorize:     r.authorizeFleetBinding,
		// Only an update can take a subject out.
		revokes: func(b *v1.FleetBinding) bool { return b.Generation > 1 },
		table: table[*v1.FleetBinding]{
			{name: "Role", description: "The role that it gives.", cell: func(b *v1.FleetBinding) string {
				return cmp.Or(b.Spec.ClusterRole, "<rules>")
			}},
			{name: "Subjects", description: "Who gets it.", cell: func(b *v1.FleetBinding) string { return subjectsCell(b.Spec.Subjects) }},
			{name: "Clusters", description: "Where.", cell: func(b *v1.FleetBinding) string {
				return placeCell(nil, b.Spec.ClusterSelector)
			}},
			{name: "Namespaces", description: "Where.", cell: func(b *v1.FleetBinding) string {
				return placeCell(b.Spec.Namespaces, b.Spec.NamespaceSelector)
			}},
			{name: "Ready", description: "In how many of the matching clusters it is in force.", cell: func(b *v1.FleetBinding) string {
				return fmt.Sprintf("%d/%d", b.Status.ReadyClusters, b.Status.Clusters)
			}},
			{name: "Problem", description: "Why one of the others is not ready.", wide: true, cell: func(b *v1.FleetBinding) string {
				if len(b.Status.Problems) == 0 {
					return listCell()
				}
				return b.Status.Problems[0].Cluster + ": " + b.Status.Problems[0].Message
			}},
		},
	}
}

func (r *Registry) validateFleetBinding(b, _ *v1.FleetBinding) field.ErrorList {
	spec, path := &b.Spec, field.NewPath("spec")
	for name, count := range map[string]int{"subjects": len(spec.Subjects), "namespaces": len(spec.Namespaces), "rules": len(spec.Rules)} {
		if count > maxEntries {
			return field.ErrorList{field.TooMany(path.Child(name), count, maxEntries)}
		}
	}
	errs := slices.Concat(
		r.needFormat2(field.NewPath("kind"), "FleetBinding", ""),
		rbaccheck.Invalid(field.NewPath("metadata", "name"), b.Name, validation.IsDNS1123Subdomain(b.Name)),
		validateFleetSubjects(path.Child("subjects"), spec.Subjects),
		rbaccheck.Rules(path.Child("rules"), spec.Rules, !spec.ClusterWide),
		selector.Validate(path.Child("clusterSelector"), spec.ClusterSelector),
		selector.Validate(path.Child("namespaceSelector"), spec.NamespaceSelector),
		validateNamespaces(path.Child("namespaces"), spec.Namespaces),
	)
	switch role := path.Child("clusterRole"); {
	case (spec.ClusterRole == "") == (len(spec.Rules) == 0):
		errs = append(errs, field.Required(role, "a fleet binding has either clusterRole or rules"))
	case spec.ClusterRole != "":
		errs = slices.Concat(errs,
			rbaccheck.Text(role, spec.ClusterRole), rbaccheck.Invalid(role, spec.ClusterRole, content.IsPathSegmentName(spec.ClusterRole)))
	}
	if spec.ClusterSelector == nil {
		errs = append(errs, field.Required(path.Child("clusterSelector"), "for all clusters, write clusterSelector: {}"))
	}
	places := []bool{len(spec.Namespaces) > 0, spec.NamespaceSelector != nil, spec.ClusterWide}
	if len(slices.DeleteFunc(places, func(set bool) bool { return !set })) != 1 {
		errs = append(errs, field.Required(path.Child("namespaces"),
			"set exactly one of namespaces, namespaceSelector and clusterWide: true"))
	}
	return errs
}

func validateFleetSubjects(path *field.Path, subjects []rbacv1.Subject) (errs field.ErrorList) {
	if len(subjects) == 0 {
		return field.ErrorList{field.Required(path, "name the users and groups who get the role")}
	}
	for i, s := range subjects {
		errs = append(errs, rbaccheck.Subject(path.Index(i), s, true)...)
		switch name, reserved := path.Index(i).Child("name"), identity.CheckSystemName(s.Name); {
		case s.Kind == rbacv1.ServiceAccountKind, strings.HasPrefix(s.Name, "system:serviceaccount"):
			errs = append(errs, field.Invalid(name, s.Name, "a fleet binding takes no service accounts: one name is another "+
				"account in each cluster; bind it in its own cluster"))
		case s.Name == user.Anonymous, s.Name == user.AllUnauthenticated:
			errs = append(errs, field.Invalid(name, s.Name, "a fleet binding counts only for callers with a credential"))
		case s.Name == "*":
			errs = append(errs, field.Invalid(name, s.Name, "is no wildcard; for everyone, name the group system:authenticated"))
		case reserved != nil && identity.CheckText(s.Name) == nil:
			errs = append(errs, field.Invalid(name, identity.Excerpt(s.Name, 100), reserved.Error()))
		}
	}
	return errs
}

// authorizeFleetBinding never goes by the rights that the writer holds: the role is another in each cluster.
func (r *Registry) authorizeFleetBinding(ctx context.Context, b, old *v1.FleetBinding) error {
	if old != nil && equality.Semantic.DeepEqual(b.Spec, old.Spec) {
		return nil
	}
	needed := right{verb: "bind", resource: rbacv1.Resource("clusterroles"), name: b.Spec.ClusterRole}
	action := fmt.Sprintf("a fleet binding to the role %q", b.Spec.ClusterRole)
	if len(b.Spec.Rules) > 0 {
		needed.verb, action = "escalate", "a fleet binding with rules"
	}
	if err := r.require(ctx, needed, action); err != nil {
		return err
	}
	r.warnOfRule(ctx, b)
	if old != nil {
		return nil
	}
	return r.fleetBindings.checkRoom(ctx, b.Name, maxFleetBindings, "fleet bindings")
}
