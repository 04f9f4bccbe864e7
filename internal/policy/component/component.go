// Package component describes the gateway's parts that call an API, and holds each to
// the rules that it declares.
//
// It trusts those declarations. The rules are checked before a request leaves, so they hold
// even where the credential behind a client would allow more.
package component

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// Component is one part, with all that it may do.
type Component struct {
	Name  string
	Rules []rbacv1.PolicyRule
	// Namespaces, if set, are the only ones in which the rules hold.
	Namespaces []string
}

// Rule returns a rule; verbs and resources are separated by spaces.
func Rule(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs:         strings.Fields(verbs),
		APIGroups:     []string{group},
		Resources:     strings.Fields(resources),
		ResourceNames: names,
	}
}

// Describe words a rule.
func Describe(rule rbacv1.PolicyRule) string {
	text := strings.Join(rule.Verbs, ", ") + " on " + strings.Join(slices.Concat(rule.Resources, rule.NonResourceURLs), ", ")
	if len(rule.ResourceNames) > 0 {
		text += " named " + strings.Join(rule.ResourceNames, ", ")
	}
	if len(rule.APIGroups) > 0 {
		text += fmt.Sprintf(" in the API groups %q", rule.APIGroups)
	}
	return text
}

// UserAgent names the component in an API server's logs.
func (c Component) UserAgent() string { return "gatehouse/" + c.Name }

// Allows reports whether a request is within the component's rules.
func (c Component) Allows(r *authorizer.AttributesRecord) bool {
	if len(c.Namespaces) > 0 && !slices.Contains(c.Namespaces, r.Namespace) {
		return false
	}
	asked := rbacv1.PolicyRule{Verbs: []string{r.Verb}, NonResourceURLs: []string{r.Path}}
	if r.ResourceRequest {
		asked = rbacv1.PolicyRule{
			Verbs: asked.Verbs, APIGroups: []string{r.APIGroup}, Resources: []string{strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")},
		}
		if r.Name != "" {
			asked.ResourceNames = []string{r.Name}
		}
	}
	covered, _ := validation.Covers(c.Rules, []rbacv1.PolicyRule{asked})
	return covered
}

// RestrictTransport returns a transport that sends only what the component may. base is the path
// under which the API is served, if any.
func (c Component) RestrictTransport(base string, next http.RoundTripper) http.RoundTripper {
	return restrictedTransport{c, base, next, request.RequestInfoFactory{
		APIPrefixes:          sets.NewString("api", "apis"),
		GrouplessAPIPrefixes: sets.NewString("api"),
	}}
}

type restrictedTransport struct {
	component Component
	base      string
	next      http.RoundTripper
	parser    request.RequestInfoFactory
}

func (t restrictedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	i, err := t.parser.NewRequestInfo(&http.Request{
		Method: r.Method,
		URL:    &url.URL{Path: strings.TrimPrefix(r.URL.Path, t.base), RawQuery: r.URL.RawQuery},
	})
	if err == nil {
		asked := &authorizer.AttributesRecord{
			Verb: i.Verb, ResourceRequest: i.IsResourceRequest, Path: i.Path,
			APIGroup: i.APIGroup, Resource: i.Resource, Subresource: i.Subresource, Namespace: i.Namespace, Name: i.Name,
		}
		if t.component.Allows(asked) {
			return t.next.RoundTrip(r)
		}
		err = responsewriters.ForbiddenStatusError(asked, fmt.Sprintf("it is outside the rules of the component %q", t.component.Name))
	}
	if r.Body != nil {
		_ = r.Body.Close() // A transport must, whatever the outcome.
	}
	return nil, err
}
