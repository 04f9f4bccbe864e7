package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GrantPolicy says who may ask for which roles, and who must approve. Where any policy covers
// a cluster and a namespace, the policies alone decide about grants there.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type GrantPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says who may ask for what, and who must approve.
	Spec GrantPolicySpec `json:"spec"`
}

// GrantPolicySpec says who may ask for what, and who must approve.
type GrantPolicySpec struct {
	// Requesters are the users and groups who may ask.
	// +listType=atomic
	Requesters []rbacv1.Subject `json:"requesters"`

	// Roles are the ClusterRoles that they may ask for. Writing the policy takes the verb bind
	// on the clusterroles of these names at the gateway.
	// +listType=set
	Roles []string `json:"roles"`

	// Clusters limits the policy to these. By default it covers all.
	// +optional
	// +listType=set
	Clusters []string `json:"clusters,omitempty"`
	// ClusterSelector chooses the clusters by their labels, in place of clusters.
	// +optional
	ClusterSelector *metav1.LabelSelector `json:"clusterSelector,omitempty"`

	// Namespaces limits the policy to these. By default it covers all, and cluster-wide requests.
	// +optional
	// +listType=set
	Namespaces []string `json:"namespaces,omitempty"`
	// NamespaceSelector chooses the namespaces by their labels, in place of namespaces.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// MaxDuration is the longest that may be asked for. By default it is the gateway's grants.maxDuration.
	// +optional
	MaxDuration *metav1.Duration `json:"maxDuration,omitempty"`

	// Approvers says who must approve. Every entry must be met. They need no right in the cluster.
	// +listType=atomic
	Approvers []Approvers `json:"approvers"`

	// PasskeyWithin asks each approver for a touch of their passkey: one for this very grant,
	// or one on their credential that is at most this old.
	// +optional
	PasskeyWithin *metav1.Duration `json:"passkeyWithin,omitempty"`
}

// GrantPolicyList is a list of grant policies.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type GrantPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the grant policies.
	Items []GrantPolicy `json:"items"`
}
