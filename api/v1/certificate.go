package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// CertificateRequest asks the gateway's CA for a user's client certificate. It is
// posted to users/NAME/certificate and is not stored.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CertificateRequest struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what is asked for.
	Spec CertificateRequestSpec `json:"spec"`

	// Status is what was issued. The gateway fills it.
	// +optional
	Status CertificateRequestStatus `json:"status,omitzero"`
}

// CertificateRequestSpec asks for a certificate.
type CertificateRequestSpec struct {
	// Request is a PKCS#10 request in PEM form. Only its public key is used.
	Request string `json:"request"`

	// TTL is how long the certificate should last, such as "90m"; by default 24 hours.
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
}

// CertificateRequestStatus holds an issued certificate.
type CertificateRequestStatus struct {
	// Certificate is the certificate in PEM form.
	// +optional
	Certificate string `json:"certificate,omitempty"`

	// ExpiresAt is when the certificate stops working.
	// +optional
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`
}

// Certificate is the record of a client certificate that the gateway issued to a
// user. It is named by the certificate's SHA-256, and can only be read.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Certificate struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status describes the certificate.
	Status CertificateStatus `json:"status"`
}

// CertificateStatus describes an issued certificate.
type CertificateStatus struct {
	// User is whom it authenticates.
	User string `json:"user"`
	// UserUID is the UID that the user had when it was issued.
	UserUID types.UID `json:"userUID"`
	// ExpiresAt is when it stops working.
	ExpiresAt metav1.Time `json:"expiresAt"`
	// IssuedBy is the user who asked for it.
	IssuedBy string `json:"issuedBy"`
	// IssuerChain lists the other users who issued this certificate, or a credential that led to it.
	// It cannot decide a grant that one of them has asked for.
	// +optional
	// +listType=atomic
	IssuerChain []Principal `json:"issuerChain,omitempty"`
	// DerivedFrom lists the credentials that it dies with, as a token's does.
	// +optional
	// +listType=atomic
	DerivedFrom []string `json:"derivedFrom,omitempty"`
	// Revoked is true while a CertificateRevocation of the same name exists.
	// +optional
	Revoked bool `json:"revoked,omitempty"`
}

// CertificateList is a list of certificates' records.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CertificateList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the records.
	Items []Certificate `json:"items"`
}

// CertificateRevocation shuts out one client certificate, of whichever CA, for as
// long as it exists.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CertificateRevocation struct {
	metav1.TypeMeta `json:",inline"`
	// Standard object metadata. The name is the certificate's SHA-256 in lower-case hex.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the certificate.
	// +optional
	Spec CertificateRevocationSpec `json:"spec"`
}

// CertificateRevocationSpec describes a revoked certificate.
type CertificateRevocationSpec struct {
	// User is whom the certificate names, for people to read.
	// +optional
	User string `json:"user,omitempty"`
	// Reason says why it was revoked.
	// +optional
	Reason string `json:"reason,omitempty"`
	// ExpiresAt is the certificate's own end. The revocation is deleted a day after
	// it, and without it is kept for good.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
}

// CertificateRevocationList is a list of revocations.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CertificateRevocationList struct {
	metav1.TypeMeta `json:",inline"`
	// Standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the revocations.
	Items []CertificateRevocation `json:"items"`
}
