package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Authorize decides a call by the mirror.
func (c *Cluster) Authorize(in *call.Call) (authz.Decision, error) {
	request := in.Attributes()
	decision, err := c.authorizer.Authorize(&request)
	if err != nil {
		return decision, c.undecided(err)
	}
	if decision.Allowed && request.Verb != "create" && opensStream(in) {
		// Alone, because before 1.35 no cluster makes this check, and none does for proxies.
		request.Verb = "create"
		if decision, err = c.AuthorizeAlone(in, &request); err != nil {
			return decision, err
		}
	}
	if !decision.Allowed {
		return decision, in.Forbid(&request, decision)
	}
	return decision, nil
}

// opensStream reports the requests that need "create" whatever their method. A
// websocket begins with GET, so a read-only role could otherwise open a shell.
func opensStream(in *call.Call) bool {
	switch in.Info.Subresource {
	case "exec", "attach", "portforward":
		return in.Info.APIGroup == ""
	}
	return in.Proxied() && in.Upgrade != ""
}

// AuthorizeAlone decides what the cluster will not check again. In the Upstream mode,
// what the mirror does not allow is put to the cluster as a question.
func (c *Cluster) AuthorizeAlone(in *call.Call, request *authorizer.AttributesRecord) (authz.Decision, error) {
	decision, err := c.authorizer.AuthorizeAlone(request)
	if err != nil {
		return decision, c.undecided(err)
	}
	if decision.Allowed || !slices.Contains(c.Config.Authorization.Modes, authz.Upstream) {
		return decision, nil
	}
	asked := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: request.User.GetName(), UID: request.User.GetUID(), Groups: request.User.GetGroups(),
		Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: request.Verb, Group: request.APIGroup, Version: request.APIVersion,
			Resource: request.Resource, Subresource: request.Subresource, Namespace: request.Namespace, Name: request.Name,
		},
	}}
	for key, values := range request.User.GetExtra() {
		asked.Spec.Extra[key] = values
	}
	answer, err := review(in.Context(), func(ctx context.Context) (*authorizationv1.SubjectAccessReview, error) {
		return c.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, asked, metav1.CreateOptions{})
	})
	if err != nil {
		c.failures.Do(func() { c.log.Warn("a SubjectAccessReview failed", "error", err) })
		return decision, call.Unavailable("the gateway could not ask cluster %q whether this is allowed; its log says why", c.Config.Name)
	}
	return authz.Reviewed(answer.Status.Allowed && !answer.Status.Denied), nil
}

func (c *Cluster) undecided(err error) error {
	if errors.Is(err, policycache.ErrStale) {
		return call.Unavailable("cluster %q has been out of reach for longer than storage.maxStaleness, so %v", c.Config.Name, err)
	}
	return call.Unavailable("the gateway is waiting for cluster %q: %v; its log says why", c.Config.Name, err)
}

func (c *Cluster) reviewToken(ctx context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
	answer, err := review(ctx, func(ctx context.Context) (*authenticationv1.TokenReview, error) {
		return c.client.AuthenticationV1().TokenReviews().
			Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	})
	if err != nil {
		c.failures.Do(func() {
			c.log.Warn("a TokenReview failed", "error", strings.ReplaceAll(err.Error(), token, "[redacted]"))
		})
		return authenticationv1.TokenReviewStatus{}, err
	}
	return answer.Status, nil
}
