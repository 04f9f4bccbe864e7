package registry

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
)

// approvalKind only stores. The server puts its own resource in front of this one.
func (r *Registry) approvalKind() kind[*v1.Approval] {
	return kind[*v1.Approval]{
		name:      v1.GroupVersion().WithKind("Approval").GroupKind(),
		resource:  ApprovalsResource,
		newObject: func() *v1.Approval { return &v1.Approval{} },
		newList:   func() runtime.Object { return &v1.ApprovalList{} },
		validate: func(a, _ *v1.Approval) field.ErrorList {
			errs := append(r.needFormat2(field.NewPath("kind"), "Approval", ""), r.validateVotes(a.Status.Votes...)...)
			if a.Status.Denial != nil {
				errs = append(errs, r.validateVotes(*a.Status.Denial)...)
			}
			return errs
		},
		revokes: func(a *v1.Approval) bool { return a.Status.Phase == v1.ApprovalDenied },
		attributes: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			a := as[*v1.Approval](obj)
			return a.Labels, fields.Set{"metadata.name": a.Name, userField: a.Spec.User}, nil
		},
		table: table[*v1.Approval]{
			{name: "User", description: "Who asked.", cell: func(a *v1.Approval) string { return a.Spec.User }},
			{name: "Agent", description: "Through which agent.", cell: func(a *v1.Approval) string { return listCell(a.Spec.Agent) }},
			{name: "Request", description: "What it does.", cell: func(a *v1.Approval) string { return approval.What(&a.Spec) }},
			{name: "Phase", description: "How far it has come.", cell: func(a *v1.Approval) string { return string(a.Status.Phase) }},
			{name: "Approved By", description: "Who has approved.", cell: func(a *v1.Approval) string {
				return votersCell(a.Status.Votes)
			}},
			{name: "Needs", description: "Who must still approve.", cell: func(a *v1.Approval) string {
				return listCell(approval.StillNeeded(a))
			}},
		},
	}
}

func votersCell(votes []v1.Vote) string {
	names := make([]string, len(votes))
	for i, vote := range votes {
		names[i] = vote.By
	}
	return listCell(names...)
}

func (r *Registry) validateVotes(votes ...v1.Vote) (errs field.ErrorList) {
	for _, vote := range votes {
		errs = append(errs, r.validateDisplayText(field.NewPath("spec", "comment"), vote.Comment)...)
	}
	return errs
}
