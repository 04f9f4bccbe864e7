package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Passkey is the public half of a user's WebAuthn credential. The console creates it, with
// the answer to a PasskeyChallenge. Deleting it also ends its touches.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Passkey struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The gateway chooses the name.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says whose it is.
	Spec PasskeySpec `json:"spec"`
	// Status describes the key. The gateway fills it.
	// +optional
	Status PasskeyStatus `json:"status,omitzero"`
}

// PasskeySpec says whose a passkey is.
type PasskeySpec struct {
	// User is always the caller.
	// +optional
	User string `json:"user,omitempty"`
	// Description tells it from the user's other passkeys.
	// +optional
	Description string `json:"description,omitempty"`
	// Proof is the new key's answer to a challenge. It is not stored.
	// +optional
	Proof *PasskeyProof `json:"proof,omitempty"`
}

// PasskeyStatus describes a passkey.
type PasskeyStatus struct {
	// UserUID is the UID of its User.
	UserUID types.UID `json:"userUID"`
	// Host is the console's at the enrollment. The key works under no other.
	Host string `json:"host"`
	// CredentialID is WebAuthn's name for it.
	CredentialID []byte `json:"credentialID"`
	// PublicKey is in the COSE format.
	PublicKey []byte `json:"publicKey"`
	// Transports tell a browser where to look for it.
	// +optional
	// +listType=atomic
	Transports []string `json:"transports,omitempty"`
	// Synced is set for a key that can be copied between its user's devices.
	// +optional
	Synced bool `json:"synced,omitempty"`
	// Counter is its last count of signatures. A synced key keeps that at zero.
	// +optional
	Counter int64 `json:"counter,omitempty"`
	// LastUsedAt is when it was last touched.
	// +optional
	LastUsedAt metav1.Time `json:"lastUsedAt,omitzero"`
	// Touches has the last touch for each of the credentials that it has lately verified.
	// +optional
	// +listType=atomic
	Touches []PasskeyTouchStatus `json:"touches,omitempty"`
}

// PasskeyList is a list of passkeys.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PasskeyList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the passkeys.
	Items []Passkey `json:"items"`
}

// PasskeyProof is an authenticator's answer to a challenge.
type PasskeyProof struct {
	// State is the challenge's status.state.
	State string `json:"state"`
	// Response is the browser's PublicKeyCredential, as JSON.
	Response string `json:"response"`
}

// PasskeyChallenge begins an enrollment or a touch. It is not stored. It works once, for five
// minutes, and only for the credential that asked for it.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PasskeyChallenge struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what it is for.
	Spec PasskeyChallengeSpec `json:"spec"`
	// Status is the challenge.
	// +optional
	Status PasskeyChallengeStatus `json:"status,omitzero"`
}

// PasskeyChallengeSpec has one of credential, approves and enroll.
type PasskeyChallengeSpec struct {
	// Credential is the one of the caller's that the touch is to verify, such as "token:NAME".
	// +optional
	Credential string `json:"credential,omitempty"`
	// Approves is the UID of the grant or the approval that the touch is for.
	// +optional
	Approves types.UID `json:"approves,omitempty"`
	// Enroll asks to add a passkey. For a user who has one, the first answer is a challenge for
	// that key, and the caller asks again with the proof.
	// +optional
	Enroll bool `json:"enroll,omitempty"`
	// Proof allows an enrollment, by a passkey that the user has.
	// +optional
	Proof *PasskeyProof `json:"proof,omitempty"`
	// Invitation allows an enrollment, by an administrator's code.
	// +optional
	Invitation string `json:"invitation,omitempty"`
}

// PasskeyChallengeStatus is a challenge.
type PasskeyChallengeStatus struct {
	// State goes back with the answer.
	State string `json:"state"`
	// Options is the browser's publicKey argument, as JSON.
	Options string `json:"options"`
	// Creates is set if the options are for a new key, and not for a touch.
	// +optional
	Creates bool `json:"creates,omitempty"`
	// About describes spec.credential to its user.
	// +optional
	About string `json:"about,omitempty"`
}

// PasskeyTouch answers a challenge that names a credential. That credential alone then meets
// the condition passkeyWithin.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PasskeyTouch struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the answer.
	Spec PasskeyTouchSpec `json:"spec"`
	// Status is the touch.
	// +optional
	Status PasskeyTouchStatus `json:"status,omitzero"`
}

// PasskeyTouchSpec is the answer to a challenge.
type PasskeyTouchSpec struct {
	// Proof is the authenticator's.
	Proof PasskeyProof `json:"proof"`
}

// PasskeyTouchStatus is one touch.
type PasskeyTouchStatus struct {
	// Credential is the one that it has verified.
	Credential string `json:"credential"`
	// At is when.
	At metav1.MicroTime `json:"at"`
}

// PasskeyInvitation lets a user enroll one passkey. Making one takes the verb "issue" on that
// user, and ends their earlier invitation.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PasskeyInvitation struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says whom it is for.
	Spec PasskeyInvitationSpec `json:"spec"`
	// Status has the code.
	// +optional
	Status PasskeyInvitationStatus `json:"status,omitzero"`
}

// PasskeyInvitationSpec says whom an invitation is for.
type PasskeyInvitationSpec struct {
	// User is their name.
	User string `json:"user"`
}

// PasskeyInvitationStatus has an invitation's code.
type PasskeyInvitationStatus struct {
	// Code is in this answer only.
	Code string `json:"code"`
	// ExpiresAt is when it stops working.
	ExpiresAt metav1.Time `json:"expiresAt"`
}
