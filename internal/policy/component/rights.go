package component

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// Missing asks a cluster, with the component's credential, about each right that the
// component declares, and words those that it lacks.
func (c Component) Missing(ctx context.Context, reviews authorizationclient.SelfSubjectAccessReviewInterface) ([]string, error) {
	var missing []string
	for _, right := range c.rights() {
		answer, err := reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: right}, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if !answer.Status.Allowed {
			missing = append(missing, describe(right))
		}
	}
	return missing, nil
}

func (c Component) rights() (all []authorizationv1.SelfSubjectAccessReviewSpec) {
	namespaces := c.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, rule := range c.Rules {
		for _, one := range validation.BreakdownRule(rule) {
			if len(one.NonResourceURLs) > 0 {
				all = append(all, authorizationv1.SelfSubjectAccessReviewSpec{
					NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: one.Verbs[0], Path: one.NonResourceURLs[0]},
				})
				continue
			}
			resource, subresource, _ := strings.Cut(one.Resources[0], "/")
			for _, namespace := range namespaces {
				all = append(all, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: one.Verbs[0], Group: one.APIGroups[0], Resource: resource, Subresource: subresource,
					Namespace: namespace, Name: strings.Join(one.ResourceNames, ""),
				}})
			}
		}
	}
	return all
}

func describe(right authorizationv1.SelfSubjectAccessReviewSpec) string {
	r := right.ResourceAttributes
	if r == nil {
		return right.NonResourceAttributes.Verb + " " + right.NonResourceAttributes.Path
	}
	text := r.Verb + " " + strings.TrimSuffix(strings.TrimSuffix(r.Resource+"."+r.Group, ".")+"/"+r.Subresource, "/")
	if r.Name != "" {
		text += " named " + r.Name
	}
	if r.Namespace != "" {
		text += fmt.Sprintf(" in the namespace %s", r.Namespace)
	}
	return text
}
