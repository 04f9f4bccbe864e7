package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AccessReview asks why a user may or may not do something. It is not stored.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AccessReview struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the question. The reply holds it as it was understood.
	Spec AccessReviewSpec `json:"spec"`
	// Status is the answer.
	// +optional
	Status AccessReviewStatus `json:"status,omitzero"`
}

// AccessReviewSpec is a question about one user.
type AccessReviewSpec struct {
	// Cluster is by default the gateway's default one; "gatehouse" is its own API.
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// Action is what the user would do. Without an apiGroup, its resource may be
	// written as for kubectl, such as "deploy", "deployments.apps" or "pods/log".
	Action Action `json:"action"`
	// User is by default the caller, with the scopes of the caller's token.
	// +optional
	User string `json:"user,omitempty"`
	// Groups are added to those that the gateway knows the user to have.
	// +optional
	// +listType=atomic
	Groups []string `json:"groups,omitempty"`

	// At is when the request would be made, by default now. Only deny rules' hours go by it.
	// +optional
	At metav1.Time `json:"at,omitzero"`

	// From is the address that it would come from. By default it is the caller's in a question
	// about themselves, and otherwise not known.
	// +optional
	From string `json:"from,omitempty"`
}

// AccessReviewStatus is the answer about one user.
type AccessReviewStatus struct {
	// Allowed is what would happen.
	Allowed bool `json:"allowed"`
	// Reason says what decides.
	Reason string `json:"reason"`
	// Allowances are the user's bindings that allow the action, even if something
	// else then refuses it.
	// +optional
	// +listType=atomic
	Allowances []Allowance `json:"allowances,omitempty"`
	// Missing is the rule that no binding gives the user.
	// +optional
	Missing *rbacv1.PolicyRule `json:"missing,omitempty"`
	// Notes are near misses, and deny rules that only warn or audit.
	// +optional
	// +listType=atomic
	Notes []string `json:"notes,omitempty"`
}

// Allowance is one way in which RBAC allows an action.
type Allowance struct {
	// Subject is whom the binding names.
	Subject rbacv1.Subject `json:"subject"`
	// Binding is "ClusterRoleBinding/NAME" or "RoleBinding/NAMESPACE/NAME". It is empty
	// for system:masters, which needs none.
	// +optional
	Binding string `json:"binding,omitempty"`
	// FleetBinding names the one that the binding is kept for, if any. Subject is then one of its subjects.
	// +optional
	FleetBinding string `json:"fleetBinding,omitempty"`
	// Role is "ClusterRole/NAME" or "Role/NAME".
	// +optional
	Role string `json:"role,omitempty"`
	// Rule is the role's first rule that allows the action.
	// +optional
	Rule rbacv1.PolicyRule `json:"rule,omitzero"`
	// RefusedBy says what refuses the subject all the same, such as a deny rule.
	// +optional
	RefusedBy string `json:"refusedBy,omitempty"`
	// OnlyWhen words the conditions without which deny rules refuse the subject. Only a
	// ResourceAccessReview has it.
	// +optional
	OnlyWhen string `json:"onlyWhen,omitempty"`

	// RedactedBy says what keeps the objects' values from them, if anything does.
	// +optional
	RedactedBy string `json:"redactedBy,omitempty"`

	// Exceptions are those within the subject who get another answer. Only a
	// ResourceAccessReview has them. One for a user overrides those for groups.
	// +optional
	// +listType=atomic
	Exceptions []Exception `json:"exceptions,omitempty"`
}

// Exception is an answer for some of those whom an allowance's subject stands for.
type Exception struct {
	// Subject is one of them, or a group that some of them may be in as well.
	Subject rbacv1.Subject `json:"subject"`
	// RefusedBy says what refuses them. Without it they are allowed.
	// +optional
	RefusedBy string `json:"refusedBy,omitempty"`

	// OnlyWhen words the conditions under which they are allowed, if there are any.
	// +optional
	OnlyWhen string `json:"onlyWhen,omitempty"`

	// RedactedBy says what keeps the objects' values from them, if anything does.
	// +optional
	RedactedBy string `json:"redactedBy,omitempty"`
}

// ResourceAccessReview asks who may do something. It is not stored.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ResourceAccessReview struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the question. The reply holds it as it was understood.
	Spec ResourceAccessReviewSpec `json:"spec"`
	// Status is the answer.
	// +optional
	Status ResourceAccessReviewStatus `json:"status,omitzero"`
}

// ResourceAccessReviewSpec is a question about everyone.
type ResourceAccessReviewSpec struct {
	// Cluster is as in an AccessReview.
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// Action is as in an AccessReview.
	Action Action `json:"action"`
}

// ResourceAccessReviewStatus is the answer about everyone.
type ResourceAccessReviewStatus struct {
	// Allowances has an entry for each subject of each binding that allows the action.
	// +listType=atomic
	Allowances []Allowance `json:"allowances"`
	// Related are the further answers: for single objects that a role or a deny rule
	// names, and with the verb get for the list and the watch that show the same objects.
	// +optional
	// +listType=atomic
	Related []RelatedAccess `json:"related,omitempty"`
	// Incomplete, if set, says which exceptions or related answers were left out.
	// +optional
	Incomplete string `json:"incomplete,omitempty"`
}

// RelatedAccess is who may do something that is close to what was asked about.
type RelatedAccess struct {
	// Action differs from the question's in its name, its verb or both.
	Action Action `json:"action"`
	// Allowances leaves out what an earlier answer has said. For this action, an entry
	// replaces an earlier one with the same subject and binding.
	// +listType=atomic
	Allowances []Allowance `json:"allowances"`
}
