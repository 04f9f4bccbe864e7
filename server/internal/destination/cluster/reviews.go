package cluster

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

func accessReviewer() component.Component {
	return component.Component{
		Name:  "access-reviewer",
		Rules: []rbacv1.PolicyRule{component.Rule("create", authorizationv1.GroupName, "subjectaccessreviews")},
	}
}

// reviewer puts questions to the cluster. Its clients act as the gateway, and never for a caller.
type reviewer struct {
	*connections
	tokens authenticationclient.TokenReviewInterface
	access authorizationclient.SubjectAccessReviewInterface
}

func newReviewer(c *connections) *reviewer {
	return &reviewer{
		connections: c,
		tokens:      c.ClientFor(tokenReviewer()).AuthenticationV1().TokenReviews(),
		access:      c.ClientFor(accessReviewer()).AuthorizationV1().SubjectAccessReviews(),
	}
}

// reviewAccess is an access.Reviewer.
func (r *reviewer) reviewAccess(ctx context.Context, caller *identity.Caller, a *access.Action) (bool, error) {
	ask := r.askAbout
	if caller.ImpersonatesWithClusterToken(a.Verb) {
		ask = r.askAs
	}
	status, err := review(ctx, func(ctx context.Context) (authorizationv1.SubjectAccessReviewStatus, error) {
		return ask(ctx, caller, questionFor(a))
	})
	if err != nil {
		if ctx.Err() == nil {
			r.failures.Do(func() { r.log.Warn("a SubjectAccessReview failed", "error", err) })
		}
		return false, call.Unavailable("the gateway could not ask cluster %q whether this is allowed; its log says why", r.Config.Name)
	}
	return status.Allowed && !status.Denied, nil
}

// askAbout asks as the gateway.
func (r *reviewer) askAbout(
	ctx context.Context, caller *identity.Caller, question authorizationv1.SelfSubjectAccessReviewSpec,
) (authorizationv1.SubjectAccessReviewStatus, error) {
	u := caller.User
	asked := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: question.ResourceAttributes, NonResourceAttributes: question.NonResourceAttributes,
		User: u.Name, UID: u.UID, Groups: u.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range u.Extra {
		asked.Spec.Extra[key] = values
	}
	answer, err := r.access.Create(ctx, asked, metav1.CreateOptions{})
	return answer.Status, err
}

// askAs asks with the caller's own token, so it needs no right that an enrolled cluster may lack.
// A token that may not even ask is confirmed in nothing.
func (r *reviewer) askAs(
	ctx context.Context, caller *identity.Caller, question authorizationv1.SelfSubjectAccessReviewSpec,
) (authorizationv1.SubjectAccessReviewStatus, error) {
	via := transport.NewBearerAuthRoundTripper(caller.Credential.Secret(), limitReplies(r.upstream.Get().passthrough.short))
	answer, err := newClient(r.server, "gatehouse/impersonation", via).AuthorizationV1().SelfSubjectAccessReviews().
		Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	return answer.Status, utilerrors.FilterOut(err, apierrors.IsForbidden, apierrors.IsUnauthorized)
}

func questionFor(a *access.Action) (question authorizationv1.SelfSubjectAccessReviewSpec) {
	if a.Path != "" {
		question.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: a.Verb, Path: a.Path}
		return question
	}
	question.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: a.Verb, Group: a.APIGroup, Version: a.APIVersion,
		Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
	}
	// A node may watch only the pods that are its own.
	if selector, err := fields.ParseSelector(a.FieldSelector); err == nil && !selector.Empty() {
		question.ResourceAttributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: selector.String()}
	}
	return question
}

func tokenReviewer() component.Component {
	return component.Component{
		Name:  "token-reviewer",
		Rules: []rbacv1.PolicyRule{component.Rule("create", authenticationv1.GroupName, "tokenreviews")},
	}
}

func (r *reviewer) reviewToken(ctx context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
	answer, err := review(ctx, func(ctx context.Context) (*authenticationv1.TokenReview, error) {
		return r.tokens.Create(ctx,
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	})
	if err != nil {
		r.failures.Do(func() {
			r.log.Warn("a TokenReview failed", "error", strings.ReplaceAll(err.Error(), token, "[redacted]"))
		})
		return authenticationv1.TokenReviewStatus{}, err
	}
	return answer.Status, nil
}

const reviewTimeout = 10 * time.Second

// review asks the cluster a question, which is safe to repeat, over a broken connection too.
func review[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		answer, err := ask(ctx)
		if !errors.As(err, new(*url.Error)) || attempt == maxAttempts || ctx.Err() != nil {
			return answer, err
		}
		time.Sleep(pause)
	}
}
