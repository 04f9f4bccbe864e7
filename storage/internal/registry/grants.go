package registry

import (
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// grantKind only stores. What may be asked and decided depends on clusters, so the server puts its
// own resource in front of this one.
func (r *Registry) grantKind() kind[*v1.Grant] {
	return kind[*v1.Grant]{
		name:      v1.GroupVersion().WithKind("Grant").GroupKind(),
		resource:  GrantsResource,
		newObject: func() *v1.Grant { return &v1.Grant{} },
		newList:   func() runtime.Object { return &v1.GrantList{} },
		validate:  r.validateGrant,
		revokes:   func(g *v1.Grant) bool { return g.Status.Phase != v1.GrantPending && g.Status.Phase != v1.GrantActive },
		attributes: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			g := as[*v1.Grant](obj)
			return g.Labels, fields.Set{"metadata.name": g.Name, userField: g.Spec.User}, nil
		},
		table: table[*v1.Grant]{
			{name: "User", description: "Who asked.", cell: func(g *v1.Grant) string { return g.Spec.User }},
			{name: "Role", description: "What they asked for.", cell: grantedRole},
			{name: "Where", description: "The cluster, and the namespace or *.", cell: grantedPlace},
			{name: "For", description: "How long it lasts.", cell: func(g *v1.Grant) string { return g.Spec.Duration.Duration.String() }},
			{name: "Phase", description: "How far it has come.", cell: func(g *v1.Grant) string { return string(g.Status.Phase) }},
			{name: "Ends", description: "When it ends, or lapses undecided.", cell: grantEnd},
			{name: "Reason", description: "Why they asked.", cell: func(g *v1.Grant) string { return listCell(g.Spec.Reason) }},
			{name: "Approved By", description: "Who has approved under grant policies.", wide: true, cell: func(g *v1.Grant) string {
				return votersCell(g.Status.Votes)
			}},
			{name: "Needs", description: "Who must still approve under those.", wide: true, cell: func(g *v1.Grant) string {
				return listCell(quorum.Describe(g.Status.Needed))
			}},
			{name: "By", description: "Who took each step.", wide: true, cell: grantActors},
		},
	}
}

func grantedRole(g *v1.Grant) string {
	role := g.Spec.Role
	if g.Spec.RoleKind == "Role" {
		role = "Role/" + role
	}
	if g.Spec.Lasting {
		role += " (lasting)"
	}
	if g.Spec.OnCall {
		role += " (on call)"
	}
	return role
}

func grantedPlace(g *v1.Grant) string {
	if g.Spec.ClusterWide {
		return g.Spec.Cluster + "/*"
	}
	return g.Spec.Cluster + "/" + g.Spec.Namespace
}

func grantEnd(g *v1.Grant) string {
	if g.Status.Phase == v1.GrantPending || g.Status.Phase == v1.GrantActive {
		return expiry(g.Status.ExpiresAt)
	}
	return listCell()
}

func grantActors(g *v1.Grant) string {
	var names []string
	for _, step := range g.Status.Steps {
		if step.By != "" {
			names = append(names, step.By)
		}
	}
	return listCell(names...)
}

func (r *Registry) validateGrant(g, _ *v1.Grant) field.ErrorList {
	reason := field.NewPath("spec", "reason")
	errs := r.validateDisplayText(reason, g.Spec.Reason)
	if strings.TrimSpace(g.Spec.Reason) == "" {
		errs = append(errs, field.Required(reason, "say why you need it"))
	}
	for _, step := range g.Status.Steps {
		errs = append(errs, r.validateDisplayText(field.NewPath("spec", "comment"), step.Comment)...)
	}
	errs = append(errs, r.validateVotes(g.Status.Votes...)...)
	if len(g.Finalizers) > 0 {
		errs = append(errs, field.Forbidden(field.NewPath("metadata", "finalizers"), "nothing could take them off again"))
	}
	return errs
}
