package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Recording describes a recorded exec or attach. Its subresource "cast" is the recording
// itself, as asciicast v2.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Recording struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is its session's, and it was created as that began.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status describes the recording.
	Status RecordingStatus `json:"status"`
}

// RecordingStatus describes a recording.
type RecordingStatus struct {
	// Session is the stream, as it began.
	Session SessionStatus `json:"session"`
	// UserUID is the UID of the caller's User, if they have one.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`
	// Container is the one that was asked for.
	// +optional
	Container string `json:"container,omitempty"`
	// Command is that of an exec, as a shell would read it, cut at 1 KiB. Only those who may read the cast see it.
	// The cast has it whole.
	// +optional
	Command string `json:"command,omitempty"`
	// Grants names those that the user held in the cluster.
	// +optional
	// +listType=atomic
	Grants []string `json:"grants,omitempty"`
	// Input is set if what the user typed is recorded too.
	// +optional
	Input bool `json:"input,omitempty"`
	// Bytes is the size of the asciicast so far.
	// +optional
	Bytes int64 `json:"bytes,omitempty"`
	// EndedAt is unset while it is being recorded.
	// +optional
	EndedAt metav1.Time `json:"endedAt,omitzero"`
	// Incomplete says why a part of the session is missing, if one is.
	// +optional
	Incomplete string `json:"incomplete,omitempty"`
	// ExpiresAt is when it will be deleted, at the latest.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`
}

// RecordingList is a list of recordings.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type RecordingList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the recordings.
	Items []Recording `json:"items"`
}
