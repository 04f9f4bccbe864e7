package authz

import (
	"cmp"
	"fmt"
	"iter"
	"path"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

// Allowances returns each way in which RBAC allows a request: to one user, or with nil
// to anyone.
func (a *Authorizer) Allowances(u *user.DefaultInfo, request *authorizer.AttributesRecord) []v1.Allowance {
	var found []v1.Allowance
	if masters := (policycache.Subject{Group: true, Name: user.SystemPrivilegedGroup}); u == nil || masters.Is(u.Name, u.Groups) {
		found = append(found, v1.Allowance{Subject: masters.RBAC()})
	}
	for _, binding := range a.bindingsOf(u, request.Namespace) {
		rules, _ := binding.Rules()
		rule := firstAllowing(rules, request)
		if rule == nil {
			continue
		}
		allowance := v1.Allowance{Binding: bindingName(binding), Role: binding.RoleRef.Kind + "/" + binding.RoleRef.Name, Rule: *rule}
		for _, bound := range binding.Subjects() {
			var subjects []policycache.Subject
			subjects, allowance.FleetBinding = a.subjectsBehind(bound, request.Namespace)
			for _, subject := range subjects {
				if u == nil || bound.Is(u.Name, u.Groups) && subject.Is(u.Name, u.Groups) {
					allowance.Subject = subject.RBAC()
					found = append(found, allowance)
				}
			}
		}
	}
	slices.SortFunc(found, func(x, y v1.Allowance) int {
		return cmp.Or(cmp.Compare(x.Subject.Kind, y.Subject.Kind), cmp.Compare(x.Subject.Namespace, y.Subject.Namespace),
			cmp.Compare(x.Subject.Name, y.Subject.Name), cmp.Compare(x.Binding, y.Binding))
	})
	return slices.CompactFunc(found, func(x, y v1.Allowance) bool { return x.Subject == y.Subject && x.Binding == y.Binding })
}

// Supporting yields every binding that allows a request to a caller, perhaps more than once. With inAnyNamespace, it also
// yields those that allow it in their own namespace.
func (a *Authorizer) Supporting(
	caller *identity.Caller, request *authorizer.AttributesRecord, inAnyNamespace bool,
) iter.Seq[*policycache.Binding] {
	return func(yield func(*policycache.Binding) bool) {
		offer := func(binding *policycache.Binding) bool {
			rules, _ := binding.Rules()
			return firstAllowing(rules, request) == nil || yield(binding)
		}
		u := a.UserFor(caller, request)
		if inAnyNamespace {
			u = a.userInAnyNamespace(caller)
			for binding := range a.Policy.RoleBindings(u.Name, u.Groups) {
				if !offer(binding) {
					return
				}
			}
		}
		a.Policy.Bindings(u.Name, u.Groups, request.Namespace)(offer)
	}
}

// AllowedNames returns the objects for which a rule with resourceNames allows a request to someone, perhaps more than once.
func (a *Authorizer) AllowedNames(request authorizer.AttributesRecord) (names []string) {
	for _, binding := range a.bindingsOf(nil, request.Namespace) {
		rules, _ := binding.Rules()
		for _, rule := range rules {
			for _, request.Name = range rule.ResourceNames {
				if ruleAllows(&rule, &request) {
					names = append(names, request.Name)
				}
			}
		}
	}
	return names
}

func (a *Authorizer) bindingsOf(u *user.DefaultInfo, namespace string) []*policycache.Binding {
	if u != nil {
		return slices.Collect(a.Policy.Bindings(u.Name, u.Groups, namespace))
	}
	return slices.DeleteFunc(a.Policy.AllBindings(), func(b *policycache.Binding) bool {
		return b.Namespace != "" && b.Namespace != namespace
	})
}

func bindingName(b *policycache.Binding) string {
	if b.Namespace == "" {
		return "ClusterRoleBinding/" + b.Name
	}
	return path.Join("RoleBinding", b.Namespace, b.Name)
}

// NearMisses says which of a user's bindings would allow a request but for one thing.
func (a *Authorizer) NearMisses(u *user.DefaultInfo, request authorizer.AttributesRecord) []string {
	const most = 10
	var notes []string
	for binding := range a.Policy.Bindings(u.Name, u.Groups, request.Namespace) {
		rules, exists := binding.Rules()
		if !exists {
			notes = append(notes, fmt.Sprintf("%s refers to the missing %s %q",
				describe(binding), binding.RoleRef.Kind, binding.RoleRef.Name))
		}
		for _, rule := range rules {
			loose := rule
			loose.Verbs, loose.ResourceNames = []string{"*"}, nil
			if ruleAllows(&loose, &request) {
				notes = append(notes, fmt.Sprintf("%s allows only %s", describe(binding), describeRule(&rule)))
			}
		}
	}
	for binding := range a.Policy.RoleBindings(u.Name, u.Groups) {
		if rules, _ := binding.Rules(); binding.Namespace != request.Namespace && firstAllowing(rules, &request) != nil {
			notes = append(notes, describe(binding)+" allows it only in its own namespace")
		}
	}
	slices.Sort(notes)
	notes = slices.Compact(notes)
	return notes[:min(len(notes), most)]
}
