package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AccessToken is the record of one bearer token. The gateway makes the token,
// returns it once, and names the record by the token's SHA-256. Deleting the
// record revokes the token.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AccessToken struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. Leave the name empty when creating a token.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what was asked for. Only its description can change.
	// +optional
	Spec AccessTokenSpec `json:"spec"`

	// Status is what was issued. The gateway fills it.
	// +optional
	Status AccessTokenStatus `json:"status,omitzero"`
}

// AccessTokenSpec asks for a token.
type AccessTokenSpec struct {
	// User is whom the token authenticates; by default the caller. Naming someone
	// else needs the verb "issue" on that user.
	// +optional
	User string `json:"user,omitempty"`

	// TTL is how long the token should last, such as "90m"; by default 24 hours.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`

	// InactivityTimeout ends the token once it has not been used for so long. An open
	// stream counts as use.
	// +optional
	InactivityTimeout *metav1.Duration `json:"inactivityTimeout,omitempty"`

	// Scopes limit the token to a part of its user's rights: user:full, user:info,
	// user:check-access, user:list-projects, or role:ROLE:NAMESPACE for the rules of a
	// ClusterRole, with * for all namespaces. A role scope leaves out whatever yields
	// another credential unless it ends in ":!". By default they are those of the
	// token that asks.
	// +optional
	// +listType=atomic
	Scopes []string `json:"scopes,omitempty"`

	// Clusters limits the token to these. On the gateway's own API it can then only
	// identify and revoke itself.
	// +optional
	// +listType=atomic
	Clusters []string `json:"clusters,omitempty"`

	// Description says what the token is for.
	// +optional
	Description string `json:"description,omitempty"`

	// Login marks the record of a login, whose secret is good only for getting short-lived
	// tokens. Only a signed SSH challenge may ask for one; a sign-on makes the others.
	// +optional
	Login bool `json:"login,omitempty"`

	// Agent makes it the token of the user's agent of this name. An agent reads secrets redacted,
	// and each of its writes waits for the user's approval with a passkey.
	// +optional
	Agent string `json:"agent,omitempty"`
}

// AccessTokenStatus describes an issued token.
type AccessTokenStatus struct {
	// Token is the secret itself. It is in the reply to the create request only,
	// and is never stored.
	// +optional
	Token string `json:"token,omitempty"`

	// UserUID is the UID that the user had when the token was issued.
	// +optional
	UserUID types.UID `json:"userUID,omitempty"`

	// ClusterUIDs has, for each name in spec.clusters, the UID of that cluster's namespace
	// kube-system. The token follows those clusters through a rename, and works on no other.
	// For a cluster whose UID could not be read, the value is "unknown", "lost" or "assumed:UID".
	// +optional
	ClusterUIDs map[string]types.UID `json:"clusterUIDs,omitempty"`

	// ExpiresAt is when the token stops working.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`

	// LastUsedAt is when the token was last used, and may be a minute behind, or under a great load more.
	// +optional
	LastUsedAt metav1.Time `json:"lastUsedAt,omitzero"`

	// IssuedBy is the user who asked for the token.
	// +optional
	IssuedBy string `json:"issuedBy,omitempty"`

	// IssuerChain lists the other users who issued this token, or a credential that led to it.
	// It cannot decide a grant that one of them has asked for.
	// +optional
	// +listType=atomic
	IssuerChain []Principal `json:"issuerChain,omitempty"`

	// DerivedFrom lists the user's own credentials that this token was made with,
	// oldest first, as "token:NAME", "certificate:FINGERPRINT" or "sshkey:NAME/UID". The
	// token dies when any of them is revoked. The first may be another user's token with
	// scopes, and then the token works only while that one does.
	// +optional
	// +listType=atomic
	DerivedFrom []string `json:"derivedFrom,omitempty"`

	// Login is set on a login's short-lived token, and names that login's record. Revoking
	// either ends the login.
	// +optional
	Login string `json:"login,omitempty"`

	// SignedOnAt is when a login's user proved who they are, if the provider said so.
	// +optional
	SignedOnAt metav1.Time `json:"signedOnAt,omitzero"`

	// Series is the user's status.series at a login's sign-on.
	// +optional
	Series string `json:"series,omitempty"`
}

// AccessTokenList is a list of tokens.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AccessTokenList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the tokens.
	Items []AccessToken `json:"items"`
}
