package authz

import (
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/policy/condition"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/policycache"
)

// DenyRules is every deny rule, indexed by subject and read without a lock. Its zero
// value is empty.
type DenyRules struct {
	// Passkeys may be nil; passkeyWithin is then never met.
	Passkeys Passkeys

	byName map[string]*indexedRule
	index  lazy.Index[ruleIndex]
}

type ruleIndex struct {
	bySubject map[policycache.Subject][]*indexedRule
	all       []*v1.DenyRule
	// timed are the rules whose conditions change with time alone.
	timed []*indexedRule
}

type indexedRule struct {
	*v1.DenyRule
	subjects, except []policycache.Subject
	selectors        selector.Pair
	conditions       *condition.Set
}

// exempts reports whether a user is among the rule's exceptions.
func (r *indexedRule) exempts(u *user.DefaultInfo) bool {
	return slices.ContainsFunc(r.except, func(s policycache.Subject) bool { return s.Is(u.Name, u.Groups) })
}

// Set adds or replaces a rule, or with nil removes it. It returns the subjects of the
// old rule and of the new, who alone are affected.
func (d *DenyRules) Set(name string, rule *v1.DenyRule) (affected []policycache.Subject) {
	d.index.Change(func() {
		if d.byName == nil {
			d.byName = map[string]*indexedRule{}
		}
		if old := d.byName[name]; old != nil {
			affected = append(affected, old.subjects...)
			delete(d.byName, name)
		}
		if rule != nil {
			d.byName[name] = &indexedRule{
				rule, policycache.SubjectsOf("", rule.Spec.Subjects), policycache.SubjectsOf("", rule.Spec.ExceptSubjects),
				selector.Compile(rule.Spec.ClusterSelector, rule.Spec.NamespaceSelector), condition.Compile(rule.Spec.Unless),
			}
			affected = append(affected, d.byName[name].subjects...)
		}
	})
	return affected
}

// All returns the rules, which must not be changed.
func (d *DenyRules) All() []*v1.DenyRule { return d.index.Get(d.build).all }

func (d *DenyRules) build() ruleIndex {
	index := ruleIndex{bySubject: map[policycache.Subject][]*indexedRule{}}
	for _, name := range slices.Sorted(maps.Keys(d.byName)) {
		rule := d.byName[name]
		index.all = append(index.all, rule.DenyRule)
		for _, subject := range rule.subjects {
			index.bySubject[subject] = append(index.bySubject[subject], rule)
		}
		if unless := rule.Spec.Unless; unless != nil && (len(unless.Hours) > 0 || unless.PasskeyWithin != nil) {
			index.timed = append(index.timed, rule)
		}
	}
	return index
}

// eachRuleFor calls visit with each rule that binds a caller here, as the real user
// or as the one impersonated, until it returns false. A rule may come more than once.
func (a *Authorizer) eachRuleFor(caller *identity.Caller, visit func(*indexedRule) bool) {
	if a.DenyRules == nil {
		return
	}
	for _, u := range [...]*user.DefaultInfo{caller.Impersonator, caller.User} {
		if u == nil || identity.Privileged(u) {
			continue
		}
		index := a.DenyRules.index.Get(a.DenyRules.build).bySubject
		if len(index) == 0 {
			return
		}
		groups := identity.WithLookalikes(u.Groups)
		for i := -1; i < len(groups); i++ {
			subject := policycache.Subject{Name: u.Name}
			if i >= 0 {
				subject = policycache.Subject{Group: true, Name: groups[i]}
			}
			for _, rule := range index[subject] {
				here := a.Clusters.Binds(rule.Spec.Clusters, rule.CreationTimestamp.Time, a.Cluster) &&
					rule.selectors.BindsCluster(a.Labels)
				if here && !rule.exempts(u) && !visit(rule) {
					return
				}
			}
		}
	}
}

// Enforced names the enforcing deny rules that bind a caller here.
func (a *Authorizer) Enforced(caller *identity.Caller) (names []string) {
	seen := map[*indexedRule]bool{}
	a.eachRuleFor(caller, func(rule *indexedRule) bool {
		if enforces(rule.DenyRule) && !redacts(rule.DenyRule) && !seen[rule] {
			names, seen[rule] = append(names, rule.Name), true
		}
		return true
	})
	return names
}

// enforces takes any mode that it does not know as Enforce.
func enforces(rule *v1.DenyRule) bool {
	return rule.Spec.Mode != v1.ModeWarn && rule.Spec.Mode != v1.ModeAudit
}

// Denies applies the deny rules alone, save those that redact.
func (a *Authorizer) Denies(caller *identity.Caller, request *authorizer.AttributesRecord) (decision Decision, refused bool) {
	return a.apply(caller, request, false)
}

// Redacts applies the deny rules that redact. Its decision names one that covers any part of a read.
func (a *Authorizer) Redacts(caller *identity.Caller, request *authorizer.AttributesRecord) (decision Decision, redacted bool) {
	if caller.Credential.Agent != "" && request.APIGroup == "" && request.Resource == "secrets" {
		return Decision{cause: byAgent, why: "an agent reads secrets without their values"}, true
	}
	return a.apply(caller, request, true)
}

// redacts is false of any effect that it does not know, so that such a rule refuses.
func redacts(rule *v1.DenyRule) bool { return rule.Spec.Effect == v1.EffectRedact }

func (a *Authorizer) apply(
	caller *identity.Caller, request *authorizer.AttributesRecord, redacting bool,
) (decision Decision, refused bool) {
	a.eachRuleFor(caller, func(indexed *indexedRule) bool {
		rule := indexed.DenyRule
		if redacts(rule) != redacting {
			return true
		}
		switch overlap := a.overlapWithAny(indexed, request); {
		case overlap == noOverlap, a.grantLifts(indexed, caller, request), a.yields(indexed, caller, request):
		case !enforces(rule):
			if !slices.Contains(decision.Notices, rule) {
				decision.Notices = append(decision.Notices, rule)
			}
		case !refused || overlap == fullOverlap:
			decision.cause, decision.deny, decision.wider, refused = byDenyRule, rule, overlap == partialOverlap, true
			decision.why, decision.remedy = a.whyNotYielding(indexed, caller)
		}
		return !refused || decision.wider
	})
	return decision, refused
}

// overlap is how much of a request a deny rule covers.
type overlap int

const (
	noOverlap overlap = iota
	partialOverlap
	fullOverlap
)

// overlapWithAny also holds a rule against whatever else the request amounts to.
func (a *Authorizer) overlapWithAny(rule *indexedRule, r *authorizer.AttributesRecord) overlap {
	most := a.overlap(rule, r)
	equivalents := effect.Equivalents(r)
	for i := range equivalents {
		most = max(most, a.overlap(rule, &equivalents[i]))
	}
	return most
}

func (a *Authorizer) overlap(rule *indexedRule, r *authorizer.AttributesRecord) overlap {
	where := fullOverlap
	if !a.holdsIn(rule, r.Namespace) {
		where = a.namespaceOverlap(rule, r)
		if where == noOverlap {
			return noOverlap
		}
	}
	what := noOverlap
	for i := range rule.Spec.Rules {
		what = max(what, ruleOverlap(&rule.Spec.Rules[i], r))
	}
	return min(where, what)
}

// holdsIn reports whether a rule holds in a namespace, or with none outside namespaces.
func (a *Authorizer) holdsIn(rule *indexedRule, namespace string) bool {
	if rule.selectors.SelectsNamespaces() {
		return namespace != "" && rule.selectors.BindsNamespace(a.Labels, namespace)
	}
	return len(rule.Spec.Namespaces) == 0 || slices.Contains(rule.Spec.Namespaces, namespace)
}

// namespaceOverlap is for a request that names none of a rule's namespaces. It may still reach them, as a list
// across all namespaces does.
func (a *Authorizer) namespaceOverlap(rule *indexedRule, r *authorizer.AttributesRecord) overlap {
	switch {
	case !r.ResourceRequest || r.Namespace != "":
		return noOverlap
	case !isCollection(r):
		// Only a question has this shape, and it is about every namespace.
		if a.Namespaced == nil || !a.Namespaced(r.APIGroup, r.Resource) {
			return noOverlap
		}
	case r.APIGroup == "" && r.Resource == "namespaces":
		if r.Name != "" && !a.holdsIn(rule, r.Name) {
			return noOverlap
		}
	case a.ClusterScoped != nil && a.ClusterScoped(r.APIGroup, r.Resource):
		return noOverlap
	}
	return partialOverlap
}

// isCollection is true of the verb "*" too, which in a question stands for every verb.
func isCollection(r *authorizer.AttributesRecord) bool {
	return r.Verb == "*" || effect.Of(r).Has(effect.OnCollection)
}

func ruleOverlap(rule *rbacv1.PolicyRule, r *authorizer.AttributesRecord) overlap {
	if !r.ResourceRequest {
		if verbDenied(rule.Verbs, r.Verb) && pathDenied(rule.NonResourceURLs, r.Path) {
			return fullOverlap
		}
		return noOverlap
	}
	switch {
	case len(rule.Resources) == 0 || !verbDenied(rule.Verbs, r.Verb) && !verbDenied(rule.Verbs, twinVerb(r)),
		r.APIGroup != "*" && !listed(rule.APIGroups, r.APIGroup),
		r.Resource != "*" && !resourceListed(rule.Resources, r.Resource, r.Subresource):
		return noOverlap
	case len(rule.ResourceNames) == 0,
		slices.ContainsFunc(rule.ResourceNames, func(name string) bool { return effect.MayName(name, r) }):
		return fullOverlap
	// A POST's name is in its body, so a rule that spells out "create" must refuse them all. So is the pod that a binding updates.
	case r.Name == "" && (isCollection(r) || r.Verb == "create" && slices.Contains(rule.Verbs, "create") || updatesUnnamed(r)):
		return partialOverlap
	}
	return noOverlap
}

// IsShell is true of exec, attach and port-forward, which a GET and a POST open alike.
func IsShell(group, subresource string) bool {
	return group == "" && subresource != "" && effect.OfCoreSubresource(subresource).Has(effect.OpensShell)
}

// updatesUnnamed tells a binding's update of its pod from a question, which has no name and no path.
func updatesUnnamed(r *authorizer.AttributesRecord) bool { return r.Verb == "update" && r.Path != "" }

// twinVerb returns the other verb that does the same to a resource, or else the request's own.
func twinVerb(r *authorizer.AttributesRecord) string {
	switch {
	case IsShell(r.APIGroup, r.Subresource):
		return "get"
	case r.Verb == "update":
		return "patch"
	case r.Verb == "patch":
		return "update"
	}
	return r.Verb
}

// pathDenied also catches a final slash, which most servers ignore. In a question, "*" is any path.
func pathDenied(denied []string, path string) bool {
	return pathListed(denied, path) || pathListed(denied, strings.TrimSuffix(path, "/")) || path == "*" && len(denied) > 0
}

// verbDenied also catches the verb that would do the same to many objects at once.
func verbDenied(denied []string, verb string) bool {
	switch {
	case listed(denied, verb), verb == "*":
		return true
	case verb == "watch":
		return slices.Contains(denied, "get") || slices.Contains(denied, "list")
	case verb == "list", verb == "head":
		return slices.Contains(denied, "get")
	}
	return verb == "deletecollection" && slices.Contains(denied, "delete")
}
