package doctor

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
)

// checkEntries tries each path, resource and API group of a rule by itself, so that one that binds hides no other.
func (c *RuleChecker) checkEntries(ctx context.Context, r *rule, held []*access.Policy) iter.Seq[problem] {
	return func(yield func(problem) bool) {
		for i, entry := range r.entries {
			for field, part := range partsOf(entry) {
				if ctx.Err() != nil {
					yield(problem{"there was no time to check all of its rules", "split it, and run `gatehouse doctor`"})
					return
				}
				if p, idle := c.checkPart(r, part, held); idle &&
					!yield(problem{fmt.Sprintf("spec.rules[%d].%s matches nothing: %s", i, field, p.detail), p.cure}) {
					return
				}
			}
		}
	}
}

// partsOf yields an entry narrowed to each of its values in turn, with that value's field.
func partsOf(entry rbacv1.PolicyRule) iter.Seq2[string, rbacv1.PolicyRule] {
	return func(yield func(string, rbacv1.PolicyRule) bool) {
		part := entry
		each := func(field string, values *[]string) bool {
			all := *values
			for _, value := range all {
				*values = []string{value}
				if !yield(fmt.Sprintf("%s: %q", field, value), part) {
					return false
				}
			}
			*values = all
			return true
		}
		// A single API group has been tried with each resource.
		if each("nonResourceURLs", &part.NonResourceURLs) && each("resources", &part.Resources) && len(part.APIGroups) > 1 {
			each("apiGroups", &part.APIGroups)
		}
	}
}

// checkPart finds out why a part matches nothing by loosening one thing at a time.
func (c *RuleChecker) checkPart(r *rule, part rbacv1.PolicyRule, held []*access.Policy) (_ problem, idle bool) {
	if firstMatch(r.kind, r.namespaces, part, held) != nil {
		return problem{}, false
	}
	anyVerb := part
	anyVerb.Verbs = []string{"*"}
	elsewhere := firstMatch(r.kind, r.namespaces, part, c.reachableBy(r))
	switch {
	case firstMatch(r.kind, nil, part, held) != nil:
		return problem{"it lies outside the rule's namespaces", "give it a rule without namespaces"}, true
	case firstMatch(r.kind, nil, anyVerb, held) != nil:
		return problem{fmt.Sprintf("no request for it is one of %q", part.Verbs), verbsCure(r.kind, part)}, true
	case elsewhere != nil && elsewhere.Target.IsOwnAPI(), elsewhere != nil && elsewhere.Target.IsURLService():
		return problem{"it belongs to the gateway's own API, and not to a cluster", `add "gatehouse" to spec.clusters`}, true
	case len(part.NonResourceURLs) > 0:
		return unknownPath(part.NonResourceURLs[0]), true
	case elsewhere != nil:
		return problem{"it is not served where the rule holds", fmt.Sprintf("add %q to spec.clusters", elsewhere.Target.Cluster)}, true
	}
	return c.unknownResource(r, part), true
}

func verbsCure(kind ruleKind, part rbacv1.PolicyRule) string {
	switch {
	case len(part.NonResourceURLs) > 0:
		return "a path's verb is its request's method, such as get or post"
	case kind == admissionPolicy:
		return "name its operation, or *"
	}
	return "name its verb, or *"
}

func (c *RuleChecker) unknownResource(r *rule, part rbacv1.PolicyRule) problem {
	if r.kind == admissionPolicy && firstMatch(denyRule, nil, rbacv1.PolicyRule{
		Verbs: []string{"*"}, APIGroups: part.APIGroups, Resources: part.Resources,
	}, slices.DeleteFunc(c.reachableBy(r), func(p *access.Policy) bool { return p.Catalog.All() == nil })) != nil {
		return problem{"admission judges only writes that are stored, and shells and proxies", "use a deny rule"}
	}
	unknown := problem{
		fmt.Sprintf("no cluster has the resources %q in the API groups %q so far", part.Resources, part.APIGroups),
		"spell it as `kubectl api-resources` does, unless it is yet to be installed",
	}
	name, _, _ := strings.Cut(part.Resources[0], "/")
	for _, policy := range c.Policies {
		meant := v1.Action{Resource: name}
		if name != "*" && policy.Catalog.Resolve(&meant) && (meant.Resource != name || !slices.Contains(part.APIGroups, meant.APIGroup)) {
			unknown.cure = fmt.Sprintf("you may mean %q in the API group %q", meant.Resource, meant.APIGroup)
		}
	}
	return unknown
}

// firstMatch returns the first of some destinations that can get a request which an entry matches, or nil.
func firstMatch(kind ruleKind, namespaces []string, entry rbacv1.PolicyRule, among []*access.Policy) *access.Policy {
	for _, policy := range among {
		matches := policy.WouldDeny(namespaces, entry)
		if kind == admissionPolicy {
			matches = wouldJudge(policy.Target, namespaces, entry)
		}
		// Whatever a cluster has whose discovery cannot be read, it is not the gateway's own group.
		mayHave := policy.Catalog.All() == nil &&
			slices.ContainsFunc(entry.APIGroups, func(group string) bool { return group != v1.GroupName })
		if mayHave || slices.ContainsFunc(pathRequests(policy, entry), matches) ||
			slices.ContainsFunc(resourceRequests(policy, namespaces, entry), matches) {
			return policy
		}
	}
	return nil
}

// wouldJudge is Policy.WouldDeny for an admission policy.
func wouldJudge(target access.Target, namespaces []string, entry rbacv1.PolicyRule) func(v1.Action) bool {
	rules := []v1.AdmissionRule{{APIGroups: entry.APIGroups, Resources: entry.Resources, Operations: entry.Verbs}}
	return func(a v1.Action) bool {
		v := &access.Verdict{Request: &access.Request{Target: target, Action: access.Action{Action: a}}}
		effects := v.Request.Effects()
		r := admit.RequestFor(v, admit.OperationOf(effects))
		judged := r.Operation != "" && !effects.Has(effect.Review) && (!target.IsOwnAPI() || !effects.Has(effect.Connects))
		return judged && slices.ContainsFunc(append(admit.SideEffects(v), r), func(write admit.Request) bool {
			alias, hasAlias := write.Alias()
			return (len(namespaces) == 0 || slices.Contains(namespaces, write.Namespace)) &&
				(write.CoveredBy(rules) || hasAlias && alias.CoveredBy(rules))
		})
	}
}

// resourceRequests returns a request for each verb of each of a destination's resources, with an entry's
// namespace and name where it has room for them.
func resourceRequests(policy *access.Policy, namespaces []string, entry rbacv1.PolicyRule) (requests []v1.Action) {
	if len(entry.Resources) == 0 {
		return nil
	}
	if policy.Target.IsURLService() {
		for _, verb := range catalog.PathVerbs() {
			requests = append(requests, policy.ApplicationAction(strings.ToUpper(verb), "/").Action)
		}
		return requests
	}
	namespace, name := firstOr(namespaces, "default"), firstOr(entry.ResourceNames, "name")
	for _, resource := range resourcesOf(policy, entry) {
		for _, verb := range resource.Verbs {
			request := v1.Action{
				Verb: verb, APIGroup: resource.Group, Resource: resource.Name, Subresource: resource.Subresource, Name: name,
			}
			switch {
			case resource.Namespaced:
				request.Namespace = namespace
			case resource.Group == "" && resource.Name == "namespaces":
				// A namespace lies in itself.
				at := slices.IndexFunc(namespaces, func(n string) bool { return slices.Contains(entry.ResourceNames, n) })
				request.Name = firstOr(namespaces[max(at, 0):], name)
				request.Namespace = request.Name
			}
			requests = append(requests, request)
			if policy.Target.IsOwnAPI() && effect.Of((&access.Action{Action: request}).Attributes()).Has(effect.SelfService) {
				request.Subresource = "self"
				requests = append(requests, request)
			}
		}
	}
	return requests
}

// resourcesOf returns all that is checked at a destination. An extra of --as may have any key.
func resourcesOf(policy *access.Policy, entry rbacv1.PolicyRule) []catalog.Resource {
	resources := slices.Concat(policy.Catalog.All(), catalog.CheckedOnly(policy.Target.IsOwnAPI()))
	for _, written := range entry.Resources {
		if key, isExtra := strings.CutPrefix(written, "userextras/"); isExtra {
			resources = append(resources,
				catalog.Resource{Group: authenticationv1.GroupName, Name: "userextras", Subresource: key, Verbs: []string{"impersonate"}})
		}
	}
	return resources
}

func firstOr(values []string, fallback string) string {
	if len(values) == 0 {
		return fallback
	}
	return values[0]
}
