package v1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DenyRule refuses requests whatever RBAC allows, to all but system:masters.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type DenyRule struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says who is refused what, and where.
	Spec DenyRuleSpec `json:"spec"`
}

// Mode is what a rule does to a request that it matches.
//
// +enum
type Mode string

const (
	// ModeEnforce refuses the request.
	ModeEnforce Mode = "Enforce"
	// ModeWarn lets it through with a warning, and notes it in the audit log.
	ModeWarn Mode = "Warn"
	// ModeAudit only notes it in the audit log.
	ModeAudit Mode = "Audit"
)

// Effect is what a deny rule does to a request.
//
// +enum
type Effect string

const (
	// EffectRefuse refuses it.
	EffectRefuse Effect = "Refuse"
	// EffectRedact lets secrets and config maps be read without their values.
	EffectRedact Effect = "Redact"
)

// DenyRuleSpec says who is refused what, and where.
type DenyRuleSpec struct {
	// Subjects are whom the rule binds, also while they impersonate someone else.
	// The group system:authenticated is everyone with a credential, and gatehouse:agents every agent.
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects"`

	// ExceptSubjects are exempt.
	// +optional
	// +listType=atomic
	ExceptSubjects []rbacv1.Subject `json:"exceptSubjects,omitempty"`

	// Clusters limits the rule to these; "gatehouse" is the gateway's own API. By
	// default it holds on all of them.
	// +optional
	// +listType=set
	Clusters []string `json:"clusters,omitempty"`

	// ClusterSelector limits the rule to the clusters with some labels, in place of clusters.
	// No selector matches the gateway's own API.
	// +optional
	ClusterSelector *metav1.LabelSelector `json:"clusterSelector,omitempty"`

	// Namespaces limits the rule to requests in these, and to the requests across
	// all namespaces that would include them.
	// +optional
	// +listType=set
	Namespaces []string `json:"namespaces,omitempty"`

	// NamespaceSelector limits the rule to the namespaces with some labels, in place of
	// namespaces. It also holds in a namespace whose labels the gateway does not know.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Rules are what is refused, written as in RBAC. Refusing get refuses the list
	// and the watch that would show the object, and refusing delete the
	// deletecollection that would include it.
	// +listType=atomic
	Rules []rbacv1.PolicyRule `json:"rules"`

	// Effect is Refuse by default. Redact takes only secrets and configmaps, and the verbs get, list and watch.
	// +optional
	Effect Effect `json:"effect,omitempty"`

	// Message is shown to whoever is refused or warned.
	// +optional
	Message string `json:"message,omitempty"`

	// Mode is Enforce by default. Warn and Audit let a rule be tried first.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// LiftedByGrant has the rule yield to a grant, for the requests that the grant allows.
	// It does not yield to a grant whose approver it binds too.
	// +optional
	LiftedByGrant bool `json:"liftedByGrant,omitempty"`

	// Unless has the rule yield to a request that meets all that is listed.
	// +optional
	Unless *Conditions `json:"unless,omitempty"`
}

// Conditions are about when a request is made, from where, and who has confirmed it.
type Conditions struct {
	// Networks is met by a request from any of these, such as 192.0.2.0/24, or from one address.
	// +optional
	// +listType=atomic
	Networks []string `json:"networks,omitempty"`

	// Hours is met during any of these.
	// +optional
	// +listType=atomic
	Hours []Hours `json:"hours,omitempty"`

	// PasskeyWithin is met for this long after a touch of a passkey on the request's credential.
	// +optional
	PasskeyWithin *metav1.Duration `json:"passkeyWithin,omitempty"`

	// Approvers is met once these people have approved this one request, which the gateway
	// holds for them. Every entry must be met.
	// +optional
	// +listType=atomic
	Approvers []Approvers `json:"approvers,omitempty"`
}

// Hours is a time of the day, by the clocks of a time zone.
type Hours struct {
	// Days are those on which the hours begin: Mon, Tue, Wed, Thu, Fri, Sat or Sun. By default they are all.
	// +optional
	// +listType=atomic
	Days []string `json:"days,omitempty"`

	// From is when they begin, such as "09:00".
	From string `json:"from"`

	// To is when they end, at the latest "24:00". If it is before from, they end on the next day.
	To string `json:"to"`

	// TimeZone is a name such as Europe/Berlin or UTC.
	TimeZone string `json:"timeZone"`
}

// DenyRuleList is a list of deny rules.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type DenyRuleList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the rules.
	Items []DenyRule `json:"items"`
}
