package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SSHKey is a public key with which its user can log in. A key has one record, whatever its
// comment. Deleting that revokes the tokens of its logins.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type SSHKey struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is by default the user's, a colon, and the start
	// of the key's SHA-256 in hex.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the key and its user. Only the key's comment can change.
	Spec SSHKeySpec `json:"spec"`

	// Status is filled by the gateway.
	// +optional
	Status SSHKeyStatus `json:"status,omitzero"`
}

// SSHKeySpec is a key and its user.
type SSHKeySpec struct {
	// User is whom the key logs in as; by default the caller. Adding a key needs the verb
	// "issue" on that user, or that user's own fresh single sign-on.
	// +optional
	User string `json:"user,omitempty"`

	// PublicKey is one line as in an OpenSSH .pub file.
	PublicKey string `json:"publicKey"`
}

// SSHKeyStatus describes a key.
type SSHKeyStatus struct {
	// Fingerprint is as `ssh-keygen -l` prints it: "SHA256:" and base64.
	// +optional
	Fingerprint string `json:"fingerprint,omitempty"`

	// FingerprintMD5 is as with `-E md5`. It is only shown, and identifies nothing.
	// +optional
	FingerprintMD5 string `json:"fingerprintMD5,omitempty"`

	// UserUID is the UID that the user had when the key was added.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`

	// AddedBy is the user who added the key.
	// +optional
	AddedBy string `json:"addedBy,omitempty"`

	// Origin is what the key keeps of the credential that added it.
	// +optional
	Origin *SSHKeyOrigin `json:"origin,omitempty"`
}

// SSHKeyOrigin is what a key keeps of the credential that added it.
type SSHKeyOrigin struct {
	// IssuerChain lists the other users who added this key, or issued a credential that led to it.
	// Its logins cannot decide a grant that one of them has asked for.
	// +optional
	// +listType=atomic
	IssuerChain []Principal `json:"issuerChain,omitempty"`

	// DroppedGroups are the groups that the user had when they added their own key, and their User lacked.
	// They give nothing. The key is refused while a rule would bind the user through one of them.
	// +optional
	// +listType=atomic
	DroppedGroups []string `json:"droppedGroups,omitempty"`
}

// SSHKeyList is a list of keys.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type SSHKeyList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the keys.
	Items []SSHKey `json:"items"`
}
