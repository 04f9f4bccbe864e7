package explain

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// A list of rules is cut short, and says so, after this many questions or rules, or this much time.
const (
	maxQuestions = 200_000
	maxActions   = 20_000
	maxListTime  = 2 * time.Second
	// perAction is the memory of one entry of the list, with its rule and its encoding.
	perAction = 2 << 10
	// perQuestion is its work, for budget.Pace.
	perQuestion, questionsAtOnce = 512, 64
)

// ruleList gathers a caller's rights. Where scopes, deny rules, grants or a component cut into them, which
// rules cannot express, it spells them out and keeps those that the destination allows.
type ruleList struct {
	call      *call.Call
	namespace string
	// verbs holds what is allowed, by an action without a verb.
	verbs     map[v1.Action][]string
	err       error
	questions int
	deadline  time.Time
	cutShort  bool
}

func answerRules(c *call.Call, review *authorizationv1.SelfSubjectRulesReview) error {
	if review.Spec.Namespace == "" {
		return call.BadRequest("no namespace on request")
	}
	done, err := budget.Turn(c.Context())
	if err != nil {
		return err
	}
	defer done()
	c.WeighReply()
	policy, caller := c.Route.Destination.Policy(), c.Caller()
	held, err := policy.Rules(policy.UserIn(caller, review.Spec.Namespace), review.Spec.Namespace)
	if err != nil {
		return call.Unavailable("%v", err)
	}
	all := []string{"*"}
	if identity.Privileged(caller.User) {
		held = []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}
	}
	list := &ruleList{call: c, namespace: review.Spec.Namespace, verbs: map[v1.Action][]string{}, deadline: time.Now().Add(maxListTime)}
	status := authorizationv1.SubjectRulesReviewStatus{
		ResourceRules:    []authorizationv1.ResourceRule{},
		NonResourceRules: []authorizationv1.NonResourceRule{},
	}
	list.addAll([]rbacv1.PolicyRule{{Verbs: []string{"list", "watch"}, APIGroups: []string{""}, Resources: []string{"namespaces"}}})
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
	if list.err != nil {
		return list.err
	} else if list.cutShort {
		caveats = append(caveats, fmt.Sprintf("the roles spell out more than the gateway checks for one list, "+
			"which is %d permissions, %d rules or %s of work; ask about single rights", maxQuestions, maxActions, maxListTime))
	}
	if err := budget.Take(c.Context(), 16*(&rbacv1.Role{Rules: held}).Size()); err != nil {
		return err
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
		names, pathVerbs := rule.ResourceNames, expandVerbs(rule.Verbs, "get", "post", "put", "patch", "delete")
		for _, path := range rule.NonResourceURLs {
			if !l.add(v1.Action{Path: path}, pathVerbs) {
				return
			}
		}
		if len(names) == 0 {
			names = []string{""}
		}
		verbs := expandVerbs(rule.Verbs, "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
		for action := range l.resources(rule) {
			for _, action.Name = range names {
				if !l.add(action, verbs) {
					return
				}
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

// resources yields what a rule names, with the destination's resources for its wildcards.
func (l *ruleList) resources(rule rbacv1.PolicyRule) iter.Seq[v1.Action] {
	return func(yield func(v1.Action) bool) {
		for _, group := range rule.APIGroups {
			for _, written := range rule.Resources {
				resource, subresource, _ := strings.Cut(written, "/")
				if group != "*" && resource != "*" {
					if !yield(v1.Action{APIGroup: group, Resource: resource, Subresource: subresource}) {
						return
					}
					continue
				}
				if !l.goesOn() {
					return
				}
				for _, r := range l.call.Route.Destination.Policy().Catalog.All() {
					if (group == "*" || group == r.Group) &&
						(written == "*" || (resource == "*" || resource == r.Name) && subresource == r.Subresource) &&
						!yield(v1.Action{APIGroup: r.Group, Resource: r.Name, Subresource: r.Subresource}) {
						return
					}
				}
			}
		}
	}
}

// goesOn counts a question, and reports whether it may be asked.
func (l *ruleList) goesOn() bool {
	l.questions++
	if l.questions%questionsAtOnce == 0 {
		began := time.Now()
		l.err = cmp.Or(l.err, budget.Pace(l.call.Context(), questionsAtOnce*perQuestion))
		l.deadline = l.deadline.Add(time.Since(began)) // Waiting for a turn is no work.
	}
	l.err = cmp.Or(l.err, l.call.Context().Err())
	l.cutShort = l.cutShort || l.questions > maxQuestions || len(l.verbs) >= maxActions || time.Now().After(l.deadline)
	return l.err == nil && !l.cutShort
}

// add reports whether the list goes on.
func (l *ruleList) add(action v1.Action, verbs []string) bool {
	for _, verb := range verbs {
		if !l.goesOn() {
			return false
		} else if slices.Contains(l.verbs[action], verb) {
			continue
		}
		asked := action
		asked.Verb, asked.Namespace = verb, l.namespace
		// A SubjectAccessReview for each of a thousand rights would be too much.
		var verdict access.Verdict
		verdict, l.err = ask(l.call, access.Survey, access.Action{Action: asked})
		if verdict.Allowed && !verdict.Deciding().Deferred() {
			if l.verbs[action] == nil {
				l.err = budget.Take(l.call.Context(), perAction)
			}
			l.verbs[action] = append(l.verbs[action], verb)
		}
	}
	return true
}

func (l *ruleList) rules() (rules []rbacv1.PolicyRule) {
	for _, action := range slices.SortedFunc(maps.Keys(l.verbs), func(a, b v1.Action) int {
		return cmp.Or(strings.Compare(a.APIGroup, b.APIGroup), strings.Compare(a.Resource, b.Resource),
			strings.Compare(a.Subresource, b.Subresource), strings.Compare(a.Name, b.Name), strings.Compare(a.Path, b.Path))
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
