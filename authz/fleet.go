package authz

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/policycache"
)

// takesFleetGroups is false of a caller whose request goes to the cluster as it came, so that no group can be added.
func takesFleetGroups(caller *identity.Caller) bool {
	return caller.Impersonator != nil || caller.Credential.Kind != identity.ClusterToken && caller.Credential.Kind != identity.Anonymous
}

// UserIn returns a caller's user, in the group of each fleet binding that covers them in a namespace, or with none outside namespaces.
func (a *Authorizer) UserIn(caller *identity.Caller, namespace string) *user.DefaultInfo {
	return a.withFleetGroups(caller, func(b *fleetbinding.Binding) bool { return b.Covers(a.Labels, namespace) })
}

// userInAnyNamespace is for finding the namespaces that are worth asking about.
func (a *Authorizer) userInAnyNamespace(caller *identity.Caller) *user.DefaultInfo {
	return a.withFleetGroups(caller, func(b *fleetbinding.Binding) bool { return b.CoversCluster(a.Labels) })
}

func (a *Authorizer) withFleetGroups(caller *identity.Caller, counts func(*fleetbinding.Binding) bool) *user.DefaultInfo {
	u := caller.User
	if agent := caller.Credential.Agent; agent != "" {
		u = identity.ForRBAC(*u, agent)
	}
	found := a.FleetBindings.Naming(u, counts)
	if len(found) == 0 || !takesFleetGroups(caller) {
		return u
	}
	with := *u
	with.Groups = slices.Clip(with.Groups)
	for _, b := range found {
		with.Groups = append(with.Groups, b.Group)
	}
	return &with
}

// fleetBindingOf returns the fleet binding that a subject is the group of, or nil.
func (a *Authorizer) fleetBindingOf(s policycache.Subject) *fleetbinding.Binding {
	if a.FleetBindings == nil || !s.Group || !isFleetGroup(s.Name) {
		return nil
	}
	return a.FleetBindings.ByGroup(s.Name)
}

// HasAnyRight reports whether a caller may have a right here beyond those that Kubernetes gives everyone.
func (a *Authorizer) HasAnyRight(caller *identity.Caller) bool {
	u := a.userInAnyNamespace(caller)
	if identity.Privileged(u) || a.Defers(u) || slices.ContainsFunc(u.Groups, isFleetGroup) {
		return true
	}
	everyone := policycache.Subject{Group: true, Name: user.AllAuthenticated}
	counts := func(b *policycache.Binding) bool {
		rules, _ := b.Rules()
		byDefault := strings.HasPrefix(b.RoleRef.Name, "system:") && slices.Contains(b.Subjects(), everyone)
		return len(rules) > 0 && !byDefault
	}
	return slices.ContainsFunc(slices.Collect(a.Policy.Bindings(u.Name, u.Groups, "")), counts) ||
		slices.ContainsFunc(slices.Collect(a.Policy.RoleBindings(u.Name, u.Groups)), counts)
}

// subjectsBehind returns who is meant by a binding's subject in a namespace. For the group of a fleet binding
// that is its subjects, with its name. For such a group that nobody is given there, it is nobody.
func (a *Authorizer) subjectsBehind(bound policycache.Subject, namespace string) (_ []policycache.Subject, fleetBinding string) {
	if !bound.Group || !isFleetGroup(bound.Name) {
		return []policycache.Subject{bound}, ""
	}
	if b := a.fleetBindingOf(bound); b != nil && b.Covers(a.Labels, namespace) {
		return policycache.SubjectsOf("", b.Spec.Subjects), b.Name
	}
	return nil, ""
}

func isFleetGroup(name string) bool { return strings.HasPrefix(name, fleetbinding.Prefix) }
