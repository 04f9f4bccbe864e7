package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AdmissionPolicy judges what an authorized request would store, or the options of an
// exec, attach, port-forward or proxy.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AdmissionPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says which requests are judged, and how.
	Spec AdmissionPolicySpec `json:"spec"`
}

// AdmissionPolicySpec says which requests are judged, and how. It has either
// validations or a webhook.
type AdmissionPolicySpec struct {
	// Rules are the requests to judge.
	// +listType=atomic
	Rules []AdmissionRule `json:"rules"`

	// Subjects limits the policy to these, also while they impersonate someone else.
	// By default it binds everyone.
	// +optional
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects,omitempty"`

	// ExceptSubjects are exempt.
	// +optional
	// +listType=atomic
	ExceptSubjects []rbacv1.Subject `json:"exceptSubjects,omitempty"`

	// Clusters limits the policy to these; "gatehouse" is the gateway's own API. By
	// default it holds on all of them.
	// +optional
	// +listType=set
	Clusters []string `json:"clusters,omitempty"`

	// ClusterSelector limits the policy to the clusters with some labels, in place of clusters.
	// No selector matches the gateway's own API.
	// +optional
	ClusterSelector *metav1.LabelSelector `json:"clusterSelector,omitempty"`

	// Namespaces limits the policy to these, and to the objects in them.
	// +optional
	// +listType=set
	Namespaces []string `json:"namespaces,omitempty"`

	// NamespaceSelector limits the policy to the namespaces with some labels, in place of
	// namespaces. It also holds in a namespace whose labels the gateway does not know.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Validations must all be true.
	// +optional
	// +listType=atomic
	Validations []Validation `json:"validations,omitempty"`

	// Webhook is asked instead.
	// +optional
	Webhook *Webhook `json:"webhook,omitempty"`

	// Mode is Enforce by default. Warn and Audit let a policy be tried first.
	// +optional
	Mode Mode `json:"mode,omitempty"`
}

// AdmissionRule selects requests, in every version of their API.
type AdmissionRule struct {
	// APIGroups may hold "*"; "" is the core group.
	// +listType=atomic
	APIGroups []string `json:"apiGroups"`

	// Resources are like "pods", "pods/exec", "pods/*", "*" and "*/*". A resource
	// includes the subresources that change or delete its objects, such as status, scale,
	// binding and eviction.
	// +listType=atomic
	Resources []string `json:"resources"`

	// Operations are CREATE, UPDATE, DELETE, CONNECT or "*".
	// +listType=atomic
	Operations []string `json:"operations"`
}

// Validation is one condition.
type Validation struct {
	// Expression is CEL over object, oldObject, request and user.
	Expression string `json:"expression"`

	// Message is shown if it is false. By default the expression is.
	// +optional
	Message string `json:"message,omitempty"`
}

// FailurePolicy is what becomes of a request whose webhook gives no usable answer.
//
// +enum
type FailurePolicy string

const (
	// FailurePolicyFail refuses the request.
	FailurePolicyFail FailurePolicy = "Fail"
	// FailurePolicyIgnore lets it through, and notes that in the audit log.
	FailurePolicyIgnore FailurePolicy = "Ignore"
)

// Webhook is a server that answers an admission.k8s.io/v1 AdmissionReview.
type Webhook struct {
	// URL must be https, with no user, query or fragment.
	URL string `json:"url"`

	// CABundle is the PEM certificates to verify it with. By default the system's
	// roots do.
	// +optional
	// +listType=atomic
	CABundle []byte `json:"caBundle,omitempty"`

	// FailurePolicy is Fail by default.
	// +optional
	FailurePolicy FailurePolicy `json:"failurePolicy,omitempty"`

	// TimeoutSeconds is from 1 to 30, and 10 by default.
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`

	// Mutating lets it answer with a JSON patch. The policy must then be limited to
	// the gateway's own API.
	// +optional
	Mutating bool `json:"mutating,omitempty"`
}

// AdmissionPolicyList is a list of admission policies.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AdmissionPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the policies.
	Items []AdmissionPolicy `json:"items"`
}
