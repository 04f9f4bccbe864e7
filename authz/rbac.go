package authz

import (
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/policycache"
)

// rbac applies Kubernetes' RBAC to a policy. Rules only add, so the first that
// matches decides.
func rbac(policy *policycache.Cache, u *user.DefaultInfo, request *authorizer.AttributesRecord) Decision {
	var refusal Decision
	for binding := range policy.Bindings(u.Name, u.Groups, request.Namespace) {
		rules, exists := binding.Rules()
		if !exists {
			refusal.binding = binding
		}
		if rule := firstAllowing(rules, request); rule != nil {
			return Decision{Allowed: true, cause: byRule, binding: binding, rule: rule}
		}
	}
	return refusal
}

func firstAllowing(rules []rbacv1.PolicyRule, request *authorizer.AttributesRecord) *rbacv1.PolicyRule {
	for i := range rules {
		if ruleAllows(&rules[i], request) {
			return &rules[i]
		}
	}
	return nil
}

func ruleAllows(rule *rbacv1.PolicyRule, request *authorizer.AttributesRecord) bool {
	if !listed(rule.Verbs, request.Verb) {
		return false
	}
	if !request.ResourceRequest {
		return pathListed(rule.NonResourceURLs, request.Path)
	}
	return listed(rule.APIGroups, request.APIGroup) &&
		resourceListed(rule.Resources, request.Resource, request.Subresource) &&
		// Among names, "*" is no wildcard.
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, request.Name))
}

func listed(entries []string, value string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool { return entry == value || entry == "*" })
}

// resourceListed knows "*", "pods", "pods/log" and "*/log". "pods/*" is a literal.
func resourceListed(entries []string, resource, subresource string) bool {
	if subresource == "" {
		return listed(entries, resource)
	}
	for _, entry := range entries {
		if entry == "*" {
			return true
		}
		parent, ok := strings.CutSuffix(entry, subresource)
		if !ok {
			continue
		}
		if parent, ok = strings.CutSuffix(parent, "/"); ok && (parent == resource || parent == "*") {
			return true
		}
	}
	return false
}

// pathListed takes trailing stars as a plain prefix: "/foo*" matches "/foobar".
func pathListed(entries []string, path string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		return entry == path || strings.HasSuffix(entry, "*") && strings.HasPrefix(path, strings.TrimRight(entry, "*"))
	})
}

func describe(binding *policycache.Binding) string {
	if binding.Namespace == "" {
		return "ClusterRoleBinding " + strconv.Quote(binding.Name)
	}
	return "RoleBinding " + strconv.Quote(binding.Namespace+"/"+binding.Name)
}

// describeRule does without fmt, since the audit log asks for each request.
func describeRule(rule *rbacv1.PolicyRule) string {
	text := appendList(make([]byte, 0, 256), "verbs=", rule.Verbs)
	if len(rule.NonResourceURLs) > 0 {
		return string(appendList(text, " nonResourceURLs=", rule.NonResourceURLs))
	}
	text = appendList(appendList(text, " apiGroups=", rule.APIGroups), " resources=", rule.Resources)
	if len(rule.ResourceNames) > 0 {
		text = appendList(text, " resourceNames=", rule.ResourceNames)
	}
	return string(text)
}

func appendList(text []byte, label string, values []string) []byte {
	text = append(append(text, label...), '[')
	for i, value := range values {
		if i > 0 {
			text = append(text, ' ')
		}
		text = strconv.AppendQuote(text, value)
	}
	return append(text, ']')
}
