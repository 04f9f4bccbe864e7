package cluster

import (
	"context"
	"errors"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
)

// Authorizer is the cluster's.
func (c *Cluster) Authorizer() *authz.Authorizer { return c.authorizer }

// Catalog is the cluster's resources.
func (c *Cluster) Catalog() *catalog.Catalog { return &c.catalog }

// Decide answers by the mirror, the caller's limits and the deny rules.
func (c *Cluster) Decide(ctx context.Context, caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	// Whether the cluster would refuse must be known, to serve the project list instead.
	mayBeProjects := c.projects != nil && authz.ListsNamespaces(&q.AttributesRecord)
	decision, err := c.settle(ctx, caller, &q.AttributesRecord, q.Final || mayBeProjects)
	switch {
	case err != nil:
		return decision, err
	case !decision.Allowed && mayBeProjects:
		return c.authorizer.AsProjects(caller, &q.AttributesRecord, decision), nil
	case !decision.Allowed || q.Verb == "create" || !q.OpensStream():
		return decision, nil
	}
	// Finally, because before 1.35 no cluster makes this check, and none does for proxies.
	q.Verb = "create"
	second, err := c.settle(ctx, caller, &q.AttributesRecord, true)
	return second.WithNotices(decision), err
}

func accessReviewer() component.Component {
	return component.Component{Name: "access-reviewer", Rules: []rbacv1.PolicyRule{component.Rule("create", authorizationv1.GroupName, "subjectaccessreviews")}}
}

// settle decides one request. If the answer must be final, what a mode would leave to
// the cluster is put to it as a question.
func (c *Cluster) settle(ctx context.Context, caller *identity.Caller, request *authorizer.AttributesRecord, final bool) (authz.Decision, error) {
	decision, err := c.authorizer.Authorize(caller, request)
	if err != nil {
		return decision, c.undecided(err)
	}
	if !final || !decision.Deferred() {
		return decision, nil
	}
	u := c.authorizer.UserFor(caller, request)
	asked := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: u.Name, UID: u.UID, Groups: u.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range u.Extra {
		asked.Spec.Extra[key] = values
	}
	if request.ResourceRequest {
		asked.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: request.Verb, Group: request.APIGroup, Version: request.APIVersion,
			Resource: request.Resource, Subresource: request.Subresource, Namespace: request.Namespace, Name: request.Name,
			// A node may watch only the pods that are its own.
			FieldSelector: rawSelector(request),
		}
	} else {
		asked.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: request.Verb, Path: request.Path}
	}
	answer, err := review(ctx, func(ctx context.Context) (*authorizationv1.SubjectAccessReview, error) {
		return c.accessReviewer.AuthorizationV1().SubjectAccessReviews().Create(ctx, asked, metav1.CreateOptions{})
	})
	if err != nil {
		if ctx.Err() == nil {
			c.failures.Do(func() { c.log.Warn("a SubjectAccessReview failed", "error", err) })
		}
		return authz.Decision{}, call.Unavailable("the gateway could not ask cluster %q whether this is allowed; its log says why", c.Config.Name)
	}
	return decision.Reviewed(answer.Status.Allowed && !answer.Status.Denied), nil
}

func rawSelector(request *authorizer.AttributesRecord) *authorizationv1.FieldSelectorAttributes {
	var terms []string
	for _, r := range request.FieldSelectorRequirements {
		terms = append(terms, r.Field+string(r.Operator)+fields.EscapeValue(r.Value))
	}
	if len(terms) == 0 {
		return nil
	}
	return &authorizationv1.FieldSelectorAttributes{RawSelector: strings.Join(terms, ",")}
}

func (c *Cluster) undecided(err error) error {
	if errors.Is(err, policycache.ErrStale) {
		return call.Unavailable("cluster %q has been out of reach for longer than storage.maxStaleness, so %v", c.Config.Name, err)
	}
	return call.Unavailable("the gateway is waiting for cluster %q: %v; its log says why", c.Config.Name, err)
}

func tokenReviewer() component.Component {
	return component.Component{Name: "token-reviewer", Rules: []rbacv1.PolicyRule{component.Rule("create", authenticationv1.GroupName, "tokenreviews")}}
}

func (c *Cluster) reviewToken(ctx context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
	answer, err := review(ctx, func(ctx context.Context) (*authenticationv1.TokenReview, error) {
		return c.tokenReviewer.AuthenticationV1().TokenReviews().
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
