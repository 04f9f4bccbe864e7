package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of the types in this package.
const GroupName = "gatehouse.auth"

// GroupVersion returns gatehouse.auth/v1.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: GroupName, Version: "v1"}
}

// AddToScheme registers the types of this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(),
		&User{}, &UserList{},
		&AccessToken{}, &AccessTokenList{},
		&CertificateRequest{},
		&Certificate{}, &CertificateList{},
		&CertificateRevocation{}, &CertificateRevocationList{},
		&SSHKey{}, &SSHKeyList{},
		&DenyRule{}, &DenyRuleList{},
		&AdmissionPolicy{}, &AdmissionPolicyList{},
		&Grant{}, &GrantList{}, &GrantDecision{}, &GrantOffer{},
		&GrantPolicy{}, &GrantPolicyList{},
		&Approval{}, &ApprovalList{}, &ApprovalDecision{},
		&Passkey{}, &PasskeyList{}, &PasskeyChallenge{}, &PasskeyTouch{}, &PasskeyInvitation{},
		&Cluster{}, &ClusterList{}, &JoinTokenRequest{},
		&FleetBinding{}, &FleetBindingList{},
		&Recording{}, &RecordingList{},
		&Session{}, &SessionList{},
		&AccessReview{}, &ResourceAccessReview{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
