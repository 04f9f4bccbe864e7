package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FleetBinding gives a role in every matching cluster and namespace, through real bindings
// there. It counts only for requests that cross the gateway.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type FleetBinding struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says who gets which role, and where.
	Spec FleetBindingSpec `json:"spec"`
	// Status is written by the gateway.
	// +optional
	Status FleetBindingStatus `json:"status,omitzero"`
}

// FleetBindingSpec says who gets which role, and where. It has either clusterRole or rules,
// and one of namespaces, namespaceSelector and clusterWide.
type FleetBindingSpec struct {
	// Subjects are users and groups, and no service accounts.
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects"`

	// ClusterRole names a role that each cluster has. Writing it takes the verb bind on
	// the clusterroles of that name at the gateway.
	// +optional
	ClusterRole string `json:"clusterRole,omitempty"`
	// Rules are those of a role that the gateway keeps in each cluster. Writing them takes
	// the verb escalate on clusterroles at the gateway.
	// +optional
	// +listType=atomic
	Rules []rbacv1.PolicyRule `json:"rules,omitempty"`

	// ClusterSelector chooses the clusters by their labels; {} is all of them.
	ClusterSelector *metav1.LabelSelector `json:"clusterSelector"`
	// Namespaces are where the role is given.
	// +optional
	// +listType=set
	Namespaces []string `json:"namespaces,omitempty"`
	// NamespaceSelector chooses them by their labels. Whoever can label a namespace
	// can bring it under the binding.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// ClusterWide gives the role throughout each cluster.
	// +optional
	ClusterWide bool `json:"clusterWide,omitempty"`
}

// FleetBindingStatus says how far a fleet binding is in force.
type FleetBindingStatus struct {
	// ObservedGeneration is the metadata.generation that the rest describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Clusters is how many the selector matches.
	// +optional
	Clusters int32 `json:"clusters"`
	// ReadyClusters is how many of those have the role and all bindings.
	// +optional
	ReadyClusters int32 `json:"readyClusters"`
	// Problems says why the others are not ready, for at most 20 of them.
	// +optional
	// +listType=atomic
	Problems []ClusterProblem `json:"problems,omitempty"`
}

// ClusterProblem is why something is not in force in one cluster.
type ClusterProblem struct {
	// Cluster is its name.
	Cluster string `json:"cluster"`
	// Message says what is wrong, and what to do.
	Message string `json:"message"`
}

// FleetBindingList is a list of fleet bindings.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type FleetBindingList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the fleet bindings.
	Items []FleetBinding `json:"items"`
}
