package explain

import (
	"context"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// WhoAmI returns the own API's resource selfsubjectreviews.
func WhoAmI() rest.Storage {
	empty := func() *authenticationv1.SelfSubjectReview { return &authenticationv1.SelfSubjectReview{} }
	return question[*authenticationv1.SelfSubjectReview]{"selfsubjectreview", empty, whoami}
}

// whoami answers `kubectl auth whoami`, with the credential and its limits as extras.
func whoami(ctx context.Context, review *authenticationv1.SelfSubjectReview) error {
	caller := call.From(ctx).Caller()
	info := identity.UserInfo(caller.User)
	for key, values := range map[string][]string{
		identity.CredentialExtra:  {caller.Credential.ID()},
		"gatehouse.auth/scopes":   caller.Credential.Scopes.Texts(),
		"gatehouse.auth/clusters": caller.Credential.Clusters,
	} {
		if info.Extra == nil {
			info.Extra = map[string]authenticationv1.ExtraValue{}
		}
		if len(values) > 0 {
			info.Extra[key] = values
		}
	}
	if touched := call.From(ctx).Route.Destination.Policy().LastTouch(&caller.Credential); !touched.IsZero() {
		info.Extra[identity.TouchedExtra] = []string{touched.UTC().Format(time.RFC3339Nano)}
	}
	review.ObjectMeta, review.Status.UserInfo = metav1.ObjectMeta{CreationTimestamp: metav1.Now()}, info
	return nil
}
