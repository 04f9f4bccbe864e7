package effect

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/policy/component"
)

// pattern is an RBAC rule, except that "pods/*" is pods with any subresource or none.
type pattern struct {
	rbacv1.PolicyRule
	// parts is Resources split in advance, since every request is held against every pattern.
	parts []resourceParts
}

type resourceParts struct{ resource, subresource string }

// resources takes words that are separated by spaces.
func resources(verbs, group, names string) pattern {
	p := pattern{PolicyRule: component.Rule(verbs, group, names)}
	for _, name := range p.Resources {
		resource, subresource, _ := strings.Cut(name, "/")
		if name == "*" {
			subresource = "*"
		}
		p.parts = append(p.parts, resourceParts{resource, subresource})
	}
	return p
}

func paths(verbs, urls string) pattern {
	return pattern{PolicyRule: rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(urls)}}
}

func (p *pattern) matches(r *authorizer.AttributesRecord) bool {
	return p.matchesObject(r) && (p.Verbs[0] == "*" || slices.Contains(p.Verbs, r.Verb))
}

func (p *pattern) matchesObject(r *authorizer.AttributesRecord) bool {
	if !r.ResourceRequest {
		return slices.ContainsFunc(p.NonResourceURLs, func(path string) bool {
			prefix, isPrefix := strings.CutSuffix(path, "*")
			return path == r.Path || isPrefix && strings.HasPrefix(r.Path, prefix)
		})
	}
	for _, part := range p.parts {
		if covers(part.subresource, r.Subresource) && covers(part.resource, r.Resource) {
			return covers(p.APIGroups[0], r.APIGroup)
		}
	}
	return false
}

func covers(word, value string) bool { return word == "*" || word == value }
