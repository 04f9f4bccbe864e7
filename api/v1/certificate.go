package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
