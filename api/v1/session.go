package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Session is an open stream: a watch, a log, an exec, an attach, a port-forward or a
// proxied request. It is not stored. Deleting it ends the stream.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Session struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is the request's audit ID, if it has one.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status describes the stream.
	Status SessionStatus `json:"status"`
}

// SessionStatus describes an open stream.
type SessionStatus struct {
	// User is the real caller.
	User string `json:"user"`
	// Agent is set if the stream is from that agent of the user's.
	// +optional
	Agent string `json:"agent,omitempty"`
	// ImpersonatedUser is whom the stream runs as, under --as.
	// +optional
	ImpersonatedUser string `json:"impersonatedUser,omitempty"`
	// Credential names what the caller authenticated with.
	Credential string `json:"credential"`
	// Cluster is where the stream goes; "gatehouse" is the gateway's own API, and its
	// services.
	Cluster string `json:"cluster"`
	// Service is set if the stream goes to one.
	// +optional
	Service string `json:"service,omitempty"`
	// Action is what was asked for.
	Action Action `json:"action"`
	// ClientAddress is where the stream comes from.
	ClientAddress string `json:"clientAddress"`
	// Replica is the host and port of the gateway that holds the stream.
	Replica string `json:"replica"`
}

// Action is a verb on a resource, or on a path that is none.
type Action struct {
	// Verb is as in RBAC.
	Verb string `json:"verb"`
	// APIGroup is empty for the core group.
	// +optional
	APIGroup string `json:"apiGroup,omitempty"`
	// Resource is such as "pods".
	// +optional
	Resource string `json:"resource,omitempty"`
	// Subresource is such as "exec".
	// +optional
	Subresource string `json:"subresource,omitempty"`
	// Namespace is empty for all namespaces, and for resources that have none.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Name is that of one object.
	// +optional
	Name string `json:"name,omitempty"`
	// Path is set instead of a resource.
	// +optional
	Path string `json:"path,omitempty"`
}

// SessionList is a list of sessions.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type SessionList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the sessions.
	Items []Session `json:"items"`
}
