package authz

import (
	"iter"
	"slices"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// ListsNamespaces reports whether a request is a list or a watch of namespaces.
func ListsNamespaces(r *authorizer.AttributesRecord) bool {
	return r.Resource == "namespaces" && r.Verb != "get" && effect.Of(r).Has(effect.ReadsNamespaces)
}

// AsProjects turns the refusal of a list or a watch of namespaces into the project
// list, unless the refusal is of the whole of it.
func (a *Authorizer) AsProjects(caller *identity.Caller, request *authorizer.AttributesRecord, refusal Decision) Decision {
	scopes := caller.Credential.Scopes
	inScope := scopes.Has(scope.ListProjects) || slices.ContainsFunc(scopes, func(s scope.Scope) bool { return s.Role != "" })
	if !inScope || refusal.cause == byClusters || caller.Credential.Kind == identity.Anonymous {
		return refusal
	}
	denial, denied := a.Denies(caller, request)
	if denied && !denial.wider {
		return denial
	}
	return Decision{Allowed: true, Narrowed: true, cause: asProjects, Notices: denial.Notices}
}

// Projects yields the namespaces that a caller sees in the project list, perhaps more
// than once. It reads all only for a caller with a right over every namespace.
func (a *Authorizer) Projects(caller *identity.Caller, verb string, all iter.Seq[string]) iter.Seq[string] {
	u := a.userInAnyNamespace(caller)
	return func(yield func(string) bool) {
		offer := func(name string) bool { return !a.InProject(caller, verb, name) || yield(name) }
		if a.seesNamespace(caller, "") {
			all(offer)
			return
		}
		for binding := range a.Policy.RoleBindings(u.Name, u.Groups) {
			if !offer(binding.Namespace) {
				return
			}
		}
		for binding := range a.Policy.Bindings(u.Name, u.Groups, "") {
			rules, _ := binding.Rules()
			for _, rule := range rules {
				if listed(rule.Resources, "namespaces") &&
					slices.ContainsFunc(rule.ResourceNames, func(name string) bool { return !offer(name) }) {
					return
				}
			}
		}
	}
}

// InProject reports whether a caller sees one namespace in the project list.
func (a *Authorizer) InProject(caller *identity.Caller, verb, name string) bool {
	scopes := caller.Credential.Scopes
	if !scopes.Has(scope.ListProjects) && !slices.ContainsFunc(scopes, func(s scope.Scope) bool {
		_, exists := a.Policy.ClusterRole(s.Role)
		return exists && s.Covers(name)
	}) {
		return false
	}
	if _, denied := a.Denies(caller, new(namespaceRequest(verb, name))); denied {
		return false
	}
	for binding := range a.Policy.Bindings(caller.User.Name, a.UserIn(caller, name).Groups, name) {
		if rules, _ := binding.Rules(); binding.Namespace != "" && len(rules) > 0 {
			return true
		}
	}
	return a.seesNamespace(caller, name)
}

// seesNamespace is the only way in which a cluster-wide right counts: everyone has
// some, and they must not show every namespace to all.
func (a *Authorizer) seesNamespace(caller *identity.Caller, name string) bool {
	return identity.Privileged(caller.User) || slices.ContainsFunc([]string{"get", "list"}, func(verb string) bool {
		request := namespaceRequest(verb, name)
		return rbac(a.Policy, a.UserFor(caller, &request), &request).Allowed
	})
}

func namespaceRequest(verb, name string) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{ResourceRequest: true, Verb: verb, Resource: "namespaces", Namespace: name, Name: name}
}
