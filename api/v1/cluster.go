package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Cluster is a Kubernetes cluster that joins the gateway through a connector. Selectors match
// its labels. The clusters of the configuration file appear too, and cannot be changed here.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Cluster struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. Setting or removing a label takes the verb assign on
	// the clusterlabels named KEY=VALUE.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says how the cluster is served, and for how long.
	// +optional
	Spec ClusterSpec `json:"spec,omitzero"`
	// Status is written by the gateway.
	// +optional
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterSpec says how a cluster is served, and for how long.
type ClusterSpec struct {
	// TTL removes the cluster this long after it was added. By default it stays.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
	// Grants says whether the cluster takes grants and fleet bindings.
	// +optional
	Grants Switch `json:"grants,omitzero"`
	// Projects says whether the gateway mirrors the cluster's namespaces, for the
	// project list and for namespace selectors.
	// +optional
	Projects ProjectsSpec `json:"projects,omitzero"`
	// TokenReview says whether the cluster's own tokens work at the gateway.
	// +optional
	TokenReview Switch `json:"tokenReview,omitzero"`
	// Authorization says how the cluster's requests are decided.
	// +optional
	Authorization ClusterAuthorization `json:"authorization,omitzero"`
}

// Switch is something that is on unless it is turned off.
type Switch struct {
	// Enabled is true by default.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
}

// ProjectsSpec says what a tenant sees across namespaces.
type ProjectsSpec struct {
	// Enabled is true by default.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// AllNamespaces serves a list or a watch across all namespaces from those in which its user has that right.
	// +optional
	AllNamespaces bool `json:"allNamespaces,omitempty"`
}

// ClusterAuthorization says how a cluster's requests are decided.
type ClusterAuthorization struct {
	// Modes are Node, RBAC and Upstream, tried in order. By default they are Node and RBAC.
	// +optional
	// +listType=atomic
	Modes []string `json:"modes,omitempty"`
}

// ClusterSource is where a cluster comes from.
//
// +enum
type ClusterSource string

const (
	// ClusterOfConnector joins through a connector.
	ClusterOfConnector ClusterSource = "Connector"
	// ClusterOfConfiguration is in the gateway's configuration file.
	ClusterOfConfiguration ClusterSource = "Configuration"
)

// ClusterAccess is what the reader of a Cluster can do there.
//
// +enum
type ClusterAccess string

const (
	// ClusterAccessGranted means that the reader has a right in the cluster.
	ClusterAccessGranted ClusterAccess = "Granted"
	// ClusterAccessRequestable means that the reader has none, and may ask for a grant.
	ClusterAccessRequestable ClusterAccess = "Requestable"
)

// ClusterStatus is what the gateway knows of a cluster.
type ClusterStatus struct {
	// Source is where the cluster comes from.
	// +optional
	Source ClusterSource `json:"source,omitempty"`
	// Connected is true while the gateway reaches the cluster and has a current mirror of its RBAC.
	// +optional
	Connected bool `json:"connected"`
	// Message says why the cluster is not connected.
	// +optional
	Message string `json:"message,omitempty"`
	// Connectors is how many are attached, on all replicas.
	// +optional
	Connectors int32 `json:"connectors,omitempty"`
	// LastSeen is when the gateway last reached the cluster.
	// +optional
	LastSeen metav1.Time `json:"lastSeen,omitzero"`
	// Version is the cluster's version of Kubernetes.
	// +optional
	Version string `json:"version,omitempty"`
	// MirrorAge is how long ago the mirror of the cluster's RBAC was last known to be
	// current. It is absent until the replica that answers has read that RBAC.
	// +optional
	MirrorAge *metav1.Duration `json:"mirrorAge,omitempty"`
	// Access is what the reader can do in the cluster. It is absent if that is nothing.
	// +optional
	Access ClusterAccess `json:"access,omitempty"`
	// ExpiresAt is when a cluster with a TTL is removed.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`
	// UID is that of the cluster's namespace kube-system. The first join fixes it.
	// +optional
	UID types.UID `json:"uid,omitempty"`
	// ConnectorKey is the public key with which the cluster's connectors attach.
	// +optional
	ConnectorKey string `json:"connectorKey,omitempty"`
	// JoinToken is the last one that was issued.
	// +optional
	JoinToken JoinTokenStatus `json:"joinToken,omitzero"`
}

// JoinTokenStatus describes a token with which a connector joins, once.
type JoinTokenStatus struct {
	// Token is only in the reply that issues it, and is never stored.
	// +optional
	Token string `json:"token,omitempty"`
	// Hash is the token's SHA-256.
	// +optional
	Hash string `json:"hash,omitempty"`
	// ExpiresAt is when the token stops working.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`
	// UsedAt is when a connector joined with it.
	// +optional
	UsedAt metav1.Time `json:"usedAt,omitzero"`
}

// ClusterList is a list of clusters.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ClusterList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the clusters.
	Items []Cluster `json:"items"`
}

// JoinTokenRequest is posted to clusters/NAME/token for a new join token, which replaces the
// last one. It is not stored.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type JoinTokenRequest struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what is asked for.
	// +optional
	Spec JoinTokenRequestSpec `json:"spec,omitzero"`
	// Status holds the token.
	// +optional
	Status JoinTokenStatus `json:"status,omitzero"`
}

// JoinTokenRequestSpec asks for a join token.
type JoinTokenRequestSpec struct {
	// TTL is how long the token can be used: by default an hour, and at most 30 days.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
	// Revoke shuts the present connectors out at once. Otherwise they work until the token is used.
	// +optional
	Revoke bool `json:"revoke,omitempty"`
}
