package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Grant is a user's request for a role in a cluster, for a time, and what became of it.
// It cannot be edited; its subresource "decision" approves, denies or revokes it.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Grant struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. Without a name, the gateway makes one up.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what was asked for.
	Spec GrantSpec `json:"spec"`

	// Status is what became of it. The gateway fills it.
	// +optional
	Status GrantStatus `json:"status,omitzero"`
}

// GrantSpec asks for a role.
type GrantSpec struct {
	// User is who asks. It is always the caller.
	// +optional
	User string `json:"user,omitempty"`

	// Cluster is by default the gateway's default one.
	// +optional
	Cluster string `json:"cluster,omitempty"`

	// Namespace is where the role is to hold. Either it or clusterWide must be set.
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// ClusterWide asks for the role in the whole cluster.
	// +optional
	ClusterWide bool `json:"clusterWide,omitempty"`

	// Role is the name of a ClusterRole, or with roleKind of a Role.
	Role string `json:"role"`

	// RoleKind is ClusterRole, the default, or Role.
	// +optional
	RoleKind string `json:"roleKind,omitempty"`

	// Duration is how long the grant lasts from its approval, such as "1h".
	Duration metav1.Duration `json:"duration"`

	// Reason says why the user needs it.
	Reason string `json:"reason"`

	// Lasting also asks for the role's rights whose use can outlast the grant: writing RBAC,
	// impersonating, and minting credentials.
	// +optional
	Lasting bool `json:"lasting,omitempty"`

	// OnCall activates it at once, without an approver, for a member of an on-call group.
	// +optional
	OnCall bool `json:"onCall,omitempty"`
}

// GrantPhase is how far a grant has come.
type GrantPhase string

// A grant begins as pending, or on call as active. The last three are final.
const (
	GrantPending GrantPhase = "Pending"
	GrantActive  GrantPhase = "Active"
	GrantDenied  GrantPhase = "Denied"
	GrantRevoked GrantPhase = "Revoked"
	GrantExpired GrantPhase = "Expired"
)

// GrantStatus describes a grant.
type GrantStatus struct {
	// Phase is Pending, Active, Denied, Revoked or Expired.
	// +optional
	Phase GrantPhase `json:"phase,omitempty"`

	// UserUID is the UID of the User who asked.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`

	// ClusterUID is the UID of the cluster's namespace kube-system. The grant follows that cluster
	// through a rename, and is revoked if spec.cluster comes to name another.
	// +optional
	ClusterUID types.UID `json:"clusterUID,omitempty"`

	// NamespaceUID is the UID that the namespace had when the grant began; a lost binding is put back
	// only there. It is empty for a cluster-wide grant. A namespaced one that was stored without it
	// goes by the namespace's name.
	// +optional
	NamespaceUID types.UID `json:"namespaceUID,omitempty"`

	// Rules are the role's when it was asked for. The grant never gives more.
	// +optional
	// +listType=atomic
	Rules []rbacv1.PolicyRule `json:"rules,omitempty"`

	// LastingRights names those of the rules' rights whose use can outlast the grant. They are
	// left out unless spec.lasting is set.
	// +optional
	// +listType=atomic
	LastingRights []string `json:"lastingRights,omitempty"`

	// ApproverGroups are the groups that the approver of an active grant had. The grant lifts no
	// deny rule that binds the approver. Only those who may read all grants are shown them.
	// +optional
	// +listType=atomic
	ApproverGroups []string `json:"approverGroups,omitempty"`

	// ExpiresAt is when an active grant ends, or a pending one lapses.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`

	// Steps is what has been done with it, oldest first.
	// +optional
	// +listType=atomic
	Steps []GrantStep `json:"steps,omitempty"`

	// Votes are the approvals under grant policies, oldest first.
	// +optional
	// +listType=atomic
	Votes []Vote `json:"votes,omitempty"`

	// Issuers are the other users who issued the requester's credential. Under a grant policy they cannot approve.
	// +optional
	// +listType=atomic
	Issuers []Principal `json:"issuers,omitempty"`

	// Policies names the grant policies that decide a pending grant. It is not stored.
	// +optional
	// +listType=atomic
	Policies []string `json:"policies,omitempty"`

	// Needed is who must still approve under those policies. It is not stored.
	// +optional
	// +listType=atomic
	Needed []Approvers `json:"needed,omitempty"`

	// PasskeyRequired is set if the reader's approval needs a touch of a passkey now. It is not stored.
	// +optional
	PasskeyRequired bool `json:"passkeyRequired,omitempty"`

	// Actions are the decisions that whoever reads this may make now. They are not stored.
	// +optional
	// +listType=atomic
	Actions []GrantAction `json:"actions,omitempty"`
}

// GrantStep is one change of a grant's phase.
type GrantStep struct {
	// Phase is the one that it led to.
	Phase GrantPhase `json:"phase"`
	// At is when it was taken.
	At metav1.Time `json:"at"`
	// By is who took it. It is empty if the gateway did, as for an expiry.
	// +optional
	By string `json:"by,omitempty"`
	// Comment is the reason that was given for it.
	// +optional
	Comment string `json:"comment,omitempty"`
}

// GrantList is a list of grants.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type GrantList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the grants.
	Items []Grant `json:"items"`
}

// GrantAction is a decision about a grant.
type GrantAction string

// Revoking a pending grant withdraws it.
const (
	GrantApprove GrantAction = "approve"
	GrantDeny    GrantAction = "deny"
	GrantRevoke  GrantAction = "revoke"
)

// GrantDecision is posted to a grant's subresource "decision", which answers with the grant.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type GrantDecision struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the decision.
	Spec GrantDecisionSpec `json:"spec"`
}

// GrantDecisionSpec is a decision about a grant.
type GrantDecisionSpec struct {
	// Action is approve, deny or revoke.
	Action GrantAction `json:"action"`
	// UID is that of the grant that was looked at. An approval needs it.
	// +optional
	UID types.UID `json:"uid,omitempty"`
	// Lasting must be set to approve a grant that asks for lasting rights.
	// +optional
	Lasting bool `json:"lasting,omitempty"`
	// Comment is kept with the decision.
	// +optional
	Comment string `json:"comment,omitempty"`
	// Passkey is a touch for this grant, where a grant policy asks for one.
	// +optional
	Passkey *PasskeyProof `json:"passkey,omitempty"`
}

// GrantOffer asks what the caller may request. It is not stored.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type GrantOffer struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is the answer.
	// +optional
	Status GrantOfferStatus `json:"status,omitzero"`
}

// GrantOfferStatus is what a caller may request.
type GrantOfferStatus struct {
	// Clusters are those that take grants.
	// +optional
	// +listType=atomic
	Clusters []string `json:"clusters,omitempty"`
	// Roles are the ClusterRoles on offer; none means any role.
	// +optional
	// +listType=atomic
	Roles []string `json:"roles,omitempty"`
	// MaxDuration is the longest that may be asked for.
	// +optional
	MaxDuration metav1.Duration `json:"maxDuration,omitzero"`
	// OnCallRoles are those that the caller may activate somewhere without an approver.
	// +optional
	// +listType=atomic
	OnCallRoles []string `json:"onCallRoles,omitempty"`
	// Policies are the grant policies that name the caller as a requester. Where policies cover
	// a place, their roles and durations count, and not those above.
	// +optional
	// +listType=atomic
	Policies []GrantPolicy `json:"policies,omitempty"`
}
