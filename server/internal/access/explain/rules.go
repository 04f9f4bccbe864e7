package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// ruleList gathers a caller's rights. Where scopes, deny rules, grants or a component cut into them, which
// rules cannot express, it spells them out and keeps those that the destination allows.
type ruleList struct {
	call      *call.Call
	namespace string
	// verbs holds what is allowed, by an action without a verb.
	verbs map[v1.Action][]string
	err   error
}

func answerRules(c *call.Call, review *authorizationv1.SelfSubjectRulesReview) error {
	if review.Spec.Namespace == "" {
		return call.BadRequest("no namespace on request")
	}
	policy, caller := c.Route.Destination.Policy(), c.Caller()
	held, err := policy.Rules(caller.User, review.Spec.Namespace)
	if err != nil {
		return call.Unavailable("%v", err)
	}
	all := []string{"*"}
	if identity.Privileged(caller.User) {
		held = []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}
	}
	list := &ruleList{call: c, namespace: review.Spec.Namespace, verbs: map[v1.Action][]string{}}
	status := authorizationv1.SubjectRulesReviewStatus{
		ResourceRules:    []authorizationv1.ResourceRule{},
		NonResourceRules: []authorizationv1.NonResourceRule{},
	}
	var caveats []string
	denies := policy.Enforced(caller)
	if len(denies) > 0 || len(caller.Grants) > 0 || caller.Credential.Limited() || policy.Target.Component != "" {
		// A scope's role may allow by name what the user's own rule allows in general.
		for _, s := range caller.Credential.Scopes {
			rules, _ := policy.RBAC.ClusterRole(s.Role)
			held = append(held, rules...)
		}
		list.addAll(append(held,
			rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/api", "/apis", "/openapi/*", "/version"}}))
		held = nil
		if len(denies) > 0 {
			caveats = append(caveats, fmt.Sprintf("the deny rules %q may refuse single names, paths or resources beyond these", denies))
		}
	}
	list.addAll([]rbacv1.PolicyRule{{Verbs: []string{"list", "watch"}, APIGroups: []string{""}, Resources: []string{"namespaces"}}})
	if list.err != nil {
		return list.err
	}
	for _, rule := range append(held, list.rules()...) {
		if len(rule.Resources) > 0 {
			status.ResourceRules = append(status.ResourceRules,
				authorizationv1.ResourceRule{
					Verbs:         rule.Verbs,
					APIGroups:     rule.APIGroups,
					Resources:     rule.Resources,
					ResourceNames: rule.ResourceNames,
				})
		} else {
			status.NonResourceRules = append(status.NonResourceRules,
				authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		}
	}
	if !policy.Target.IsOwnAPI() && policy.RecordingOf(c.Context(), &c.Verdict).Required {
		caveats = append(caveats, "sessions must be recorded, so nodes/proxy can only be read")
	}
	if policy.Defers(caller.User) {
		caveats = append(caveats, "the cluster's other authorizers may allow more")
	}
	status.Incomplete, status.EvaluationError = len(caveats) > 0, strings.Join(caveats, "; ")
	review.Status = status
	return nil
}

func (l *ruleList) addAll(rules []rbacv1.PolicyRule) {
	for _, rule := range rules {
		verbs, names := rule.Verbs, rule.ResourceNames
		for _, path := range rule.NonResourceURLs {
			l.add(v1.Action{Path: path}, expandVerbs(verbs, "get", "post", "put", "patch", "delete"))
		}
		if len(names) == 0 {
			names = []string{""}
		}
		for _, action := range l.resources(rule) {
			for _, action.Name = range names {
				l.add(action, expandVerbs(verbs, "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"))
			}
		}
	}
}

func expandVerbs(verbs []string, usual ...string) []string {
	if slices.Contains(verbs, "*") {
		return usual
	}
	return verbs
}

// resources returns what a rule names, with the destination's resources for its wildcards.
func (l *ruleList) resources(rule rbacv1.PolicyRule) (actions []v1.Action) {
	for _, group := range rule.APIGroups {
		for _, written := range rule.Resources {
			resource, subresource, _ := strings.Cut(written, "/")
			if group != "*" && resource != "*" {
				actions = append(actions, v1.Action{APIGroup: group, Resource: resource, Subresource: subresource})
				continue
			}
			for _, r := range l.call.Route.Destination.Policy().Catalog.All() {
				if (group == "*" || group == r.Group) &&
					(written == "*" || (resource == "*" || resource == r.Name) && subresource == r.Subresource) {
					actions = append(actions, v1.Action{APIGroup: r.Group, Resource: r.Name, Subresource: r.Subresource})
				}
			}
		}
	}
	return actions
}

func (l *ruleList) add(action v1.Action, verbs []string) {
	for _, verb := range verbs {
		if l.err != nil || slices.Contains(l.verbs[action], verb) {
			continue
		}
		asked := action
		asked.Verb, asked.Namespace = verb, l.namespace
		// A SubjectAccessReview for each of a thousand rights would be too much.
		var verdict access.Verdict
		verdict, l.err = ask(l.call, access.Survey, access.Action{Action: asked})
		if verdict.Allowed && !verdict.Deciding().Deferred() {
			l.verbs[action] = append(l.verbs[action], verb)
		}
	}
}

func (l *ruleList) rules() (rules []rbacv1.PolicyRule) {
	for _, action := range slices.SortedFunc(maps.Keys(l.verbs), func(a, b v1.Action) int {
		return strings.Compare(fmt.Sprint(a), fmt.Sprint(b))
	}) {
		rules = append(rules, ruleFor(action, l.verbs[action]...))
	}
	return rules
}

// ruleFor returns the RBAC rule that allows just an action, with some verbs.
func ruleFor(a v1.Action, verbs ...string) rbacv1.PolicyRule {
	if a.Path != "" {
		return rbacv1.PolicyRule{Verbs: verbs, NonResourceURLs: []string{a.Path}}
	}
	resource := strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")
	rule := rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{a.APIGroup}, Resources: []string{resource}}
	if a.Name != "" {
		rule.ResourceNames = []string{a.Name}
	}
	return rule
}
