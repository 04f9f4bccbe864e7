package ownapi

import (
	"context"
	"errors"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// whoami is the resource behind `kubectl auth whoami`.
type whoami struct{}

func (whoami) New() runtime.Object     { return &authenticationv1.SelfSubjectReview{} }
func (whoami) Destroy()                {}
func (whoami) NamespaceScoped() bool   { return false }
func (whoami) GetSingularName() string { return "selfsubjectreview" }

func (whoami) Create(ctx context.Context, _ runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	caller, ok := identity.FromContext(ctx)
	if !ok {
		return nil, errors.New("the request has no caller")
	}
	return &authenticationv1.SelfSubjectReview{
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()},
		Status:     authenticationv1.SelfSubjectReviewStatus{UserInfo: identity.UserInfo(caller.User)},
	}, nil
}
