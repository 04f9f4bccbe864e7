package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Approval is one request that waits for people. The gateway makes it, and its subresource
// "decision" approves or denies it.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Approval struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the request.
	Spec ApprovalSpec `json:"spec"`
	// Status is what became of it.
	// +optional
	Status ApprovalStatus `json:"status,omitzero"`
}

// ApprovalSpec describes a request, without its body and its query.
type ApprovalSpec struct {
	// User is the real caller.
	User string `json:"user"`
	// Agent is set if the request is from that agent of the user's.
	// +optional
	Agent string `json:"agent,omitempty"`
	// ImpersonatedUser is whom the request runs as, under --as.
	// +optional
	ImpersonatedUser string `json:"impersonatedUser,omitempty"`
	// Credential names what the caller authenticated with. Only that can use the approval.
	Credential string `json:"credential"`
	// Cluster is where the request goes; "gatehouse" is the gateway's own API, and its services.
	Cluster string `json:"cluster"`
	// Service is set if the request goes to one.
	// +optional
	Service string `json:"service,omitempty"`
	// Action is what the request does. Its name is set for a create too, if that is known.
	Action Action `json:"action"`
	// TakesInput is set for a connection over which the caller can send anything, such as a
	// shell with stdin. An approval cannot bind that.
	// +optional
	TakesInput bool `json:"takesInput,omitempty"`

	// Rules names the deny rules that ask for approvers.
	// +optional
	// +listType=atomic
	Rules []string `json:"rules,omitempty"`
	// Approvers is whom those rules ask for. An agent's request needs its owner as well.
	// +optional
	// +listType=atomic
	Approvers []Approvers `json:"approvers,omitempty"`
	// NeedsOwner is set if the agent's owner must approve, with a passkey.
	// +optional
	NeedsOwner bool `json:"needsOwner,omitempty"`
}

// ApprovalPhase is how far an approval has come.
type ApprovalPhase string

// An approval begins as pending. The last four are final; it is outdated once its object has changed.
const (
	ApprovalPending  ApprovalPhase = "Pending"
	ApprovalApproved ApprovalPhase = "Approved"
	ApprovalUsed     ApprovalPhase = "Used"
	ApprovalDenied   ApprovalPhase = "Denied"
	ApprovalOutdated ApprovalPhase = "Outdated"
	ApprovalExpired  ApprovalPhase = "Expired"
)

// ApprovalStatus describes an approval.
type ApprovalStatus struct {
	// Phase is Pending, Approved, Used, Denied, Outdated or Expired.
	// +optional
	Phase ApprovalPhase `json:"phase,omitempty"`
	// ExpiresAt is when it lapses while it is pending or approved, and otherwise when it ended.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`

	// Votes are the approvals so far, oldest first. That of an agent's owner is among them.
	// +optional
	// +listType=atomic
	Votes []Vote `json:"votes,omitempty"`
	// Denial is set if someone has denied the request.
	// +optional
	Denial *Vote `json:"denial,omitempty"`

	// UserUID is the UID of the caller's User, if the credential is bound to one.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`
	// Identity is the issuer and the subject of the caller's ID token, if they presented one.
	// +optional
	Identity Identity `json:"identity,omitzero"`
	// Issuers are the other users who issued the caller's credential. They cannot approve.
	// +optional
	// +listType=atomic
	Issuers []Principal `json:"issuers,omitempty"`
	// ClusterUID says which cluster spec.cluster meant, as in a grant.
	// +optional
	ClusterUID types.UID `json:"clusterUID,omitempty"`
	// Digest is a keyed hash of the request, by which a repeat is recognized.
	// +optional
	Digest string `json:"digest,omitempty"`
	// Object is the state of the request's object that was shown, if there is an object.
	// +optional
	Object *ObjectState `json:"object,omitempty"`

	// Needed is who must still approve. This field and those below are not stored.
	// +optional
	// +listType=atomic
	Needed []Approvers `json:"needed,omitempty"`
	// Actions are the decisions that whoever reads this may make now.
	// +optional
	// +listType=atomic
	Actions []GrantAction `json:"actions,omitempty"`
	// PasskeyRequired is set if the reader's approval needs a touch for this very request.
	// +optional
	PasskeyRequired bool `json:"passkeyRequired,omitempty"`
	// Details is the request's options or command, and the diff of its dry run. It is in the
	// answer to a get only, for a reader who may read the object.
	// +optional
	Details string `json:"details,omitempty"`
	// DetailsWithheld says why there are no details.
	// +optional
	DetailsWithheld string `json:"detailsWithheld,omitempty"`
}

// ObjectState is one version of one object.
type ObjectState struct {
	// APIVersion is the version of the API that it was read in, such as v1.
	APIVersion string `json:"apiVersion"`
	// UID is empty if the object did not exist.
	// +optional
	UID types.UID `json:"uid,omitempty"`
	// ResourceVersion is empty if the object did not exist.
	// +optional
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// Approvers is a number of people from among some users and groups.
type Approvers struct {
	// Subjects are users and groups.
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects"`
	// Count is how many of them must approve. One person counts for one entry only.
	Count int32 `json:"count"`
}

// Vote is one person's decision.
type Vote struct {
	// By is their user name.
	By string `json:"by"`
	// UserUID is the UID of their User.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`
	// At is when they decided.
	At metav1.Time `json:"at"`
	// Comment is the reason that they gave.
	// +optional
	Comment string `json:"comment,omitempty"`
	// Passkey is set if they touched one for it.
	// +optional
	Passkey bool `json:"passkey,omitempty"`
	// Issuers are the other users who issued their credential. The vote counts as theirs too.
	// +optional
	// +listType=atomic
	Issuers []Principal `json:"issuers,omitempty"`
	// Groups are those that they had when a grant began, for the same use as status.approverGroups.
	// +optional
	// +listType=atomic
	Groups []string `json:"groups,omitempty"`
}

// ApprovalList is a list of approvals.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ApprovalList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the approvals.
	Items []Approval `json:"items"`
}

// ApprovalDecision is posted to an approval's subresource "decision", which answers with the approval.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ApprovalDecision struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the decision.
	Spec ApprovalDecisionSpec `json:"spec"`
}

// ApprovalDecisionSpec is a decision about an approval.
type ApprovalDecisionSpec struct {
	// Action is approve or deny.
	Action GrantAction `json:"action"`
	// UID is that of the approval that was looked at. Approving needs it.
	// +optional
	UID types.UID `json:"uid,omitempty"`
	// Comment is kept with the decision.
	// +optional
	Comment string `json:"comment,omitempty"`
	// Passkey is a touch for this approval. An agent's owner needs one.
	// +optional
	Passkey *PasskeyProof `json:"passkey,omitempty"`
}
