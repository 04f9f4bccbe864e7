package v1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// User is a person or a machine that the gateway issues credentials to.
// Credentials are bound to the user's UID, so they die with the user even when
// the name is used again.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type User struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is the user name that clusters see. One with "/" or "%" is
	// escaped: "a/b" becomes "gatehouse:escaped:a~2Fb". Everywhere else it is written as it is.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the user.
	// +optional
	Spec UserSpec `json:"spec"`

	// Status is what the provider has said of a user who has an identity. The gateway fills it.
	// +optional
	Status UserStatus `json:"status,omitzero"`
}

// AllGroups returns the assigned groups, and then the provider's. The result must not be changed.
func (u *User) AllGroups() []string {
	if len(u.Spec.Groups) == 0 {
		return u.Status.Groups
	}
	all := slices.Clip(u.Spec.Groups)
	for _, group := range u.Status.Groups {
		if !slices.Contains(u.Spec.Groups, group) {
			all = append(all, group)
		}
	}
	return all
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

	// Identity is who signs in as this user. With one, every credential under the user's name works
	// only while the provider confirms them. Changing it needs the verb "issue" on the user.
	// +optional
	Identity *Identity `json:"identity,omitempty"`
}

// Identity is an account at an OIDC provider.
type Identity struct {
	// Issuer is the claim "iss".
	Issuer string `json:"issuer"`
	// Subject is the claim "sub".
	Subject string `json:"subject"`
}

// Principal is someone who has made a request, with a credential of any source.
type Principal struct {
	// Name is their user name.
	Name string `json:"name"`
	// Identity is set if they presented an ID token.
	// +optional
	Identity Identity `json:"identity,omitzero"`
}

// UserStatus is what the provider has said of a user.
type UserStatus struct {
	// Groups are the provider's, which the user has beside the assigned ones.
	// +optional
	// +listType=atomic
	Groups []string `json:"groups,omitempty"`

	// ConfirmedAt is when the provider last confirmed the user and those groups.
	// +optional
	ConfirmedAt metav1.MicroTime `json:"confirmedAt,omitzero"`

	// Series stays the same from a sign-on until the provider refuses the user or the identity
	// changes, and is then empty. Logins of an earlier series have ended.
	// +optional
	Series string `json:"series,omitempty"`

	// Refusal says why the provider did not confirm the user, until the next sign-on.
	// +optional
	Refusal string `json:"refusal,omitempty"`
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
