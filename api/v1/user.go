package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// User is a person or a machine that the gateway issues credentials to.
// Credentials are bound to the user's UID, so they die with the user even when
// the name is used again.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type User struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is the user name that clusters see.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the user.
	// +optional
	Spec UserSpec `json:"spec"`
}

// UserSpec describes a user.
type UserSpec struct {
	// Groups are read at every request, so a change applies to credentials that
	// already exist. Adding or removing one needs the verb "assign" on that group.
	// +optional
	// +listType=set
	Groups []string `json:"groups,omitempty"`

	// Disabled refuses every credential under this user's name until it is unset.
	// +optional
	Disabled bool `json:"disabled,omitempty"`
}

// UserList is a list of users.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type UserList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the users.
	Items []User `json:"items"`
}
