package auditor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/defaultroles"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// binding is a real one, with those whom it is meant for.
type binding struct {
	*policycache.Binding
	cluster  string
	subjects []policycache.Subject
	// fleet and ofGrant say what the gateway keeps it for, if anything.
	fleet   *fleetbinding.Binding
	ofGrant bool
}

// holder is a user who has a binding, through a group if that is set. A group without a known member has one with no user.
type holder struct{ user, group string }

// bindingsOf leaves out what Kubernetes and the gateway give to everyone, and to their own components.
func (r *report) bindingsOf(policy *access.Policy) (all []binding) {
	for _, bound := range policy.RBAC.AllBindings() {
		b := binding{Binding: bound, cluster: policy.Target.Cluster}
		for _, s := range bound.Subjects() {
			holder, ofGrant := r.GrantHolder(s.RBAC())
			fleet := r.Rules.Fleet.ByGroup(s.Name)
			switch {
			case ofGrant && holder != "":
				b.subjects, b.ofGrant = append(b.subjects, policycache.Subject{Name: holder}), true
			case s.Group && fleet != nil && policy.TakesGrants() && fleet.Covers(policy.Labels, bound.Namespace):
				b.subjects, b.fleet = append(b.subjects, policycache.SubjectsOf("", fleet.Spec.Subjects)...), fleet
			case !ofGrant && !strings.HasPrefix(s.Name, fleetbinding.Prefix):
				b.subjects = append(b.subjects, s)
			}
		}
		isDefault := identity.IsSystem(bound.Name) || bound.Name == "cluster-admin" ||
			policy.Target.IsOwnAPI() && slices.Contains(defaultroles.Names(), bound.Name)
		if slices.ContainsFunc(b.subjects, func(s policycache.Subject) bool { return !isDefault || !identity.IsSystem(s.Name) }) {
			all = append(all, b)
		}
	}
	return all
}

func (r *report) holdersOf(b binding) (holders []holder) {
	for _, s := range b.subjects {
		if !s.Group {
			holders = append(holders, holder{user: s.Name})
			continue
		}
		for _, name := range slices.Sorted(slices.Values(r.members[s.Name])) {
			holders = append(holders, holder{name, s.Name})
		}
		if len(r.members[s.Name]) == 0 || s.Name == user.AllAuthenticated {
			holders = append(holders, holder{group: s.Name})
		}
	}
	return holders
}

// judge calls a binding unused only if the history would have shown its use.
func (r *report) judge(b binding) verdict {
	unobserved := func(why string) verdict { return verdict{historyapi.NotObserved, why} }
	rules, _ := b.Rules()
	switch {
	case r.used[nameOf(b.cluster, b.Binding)]:
		return verdict{use: historyapi.Used}
	case r.blind != "":
		return unobserved(r.blind)
	case b.ofGrant:
		return unobserved("it is a grant's, and ends with that")
	case b.Created.After(r.Since):
		return unobserved("it is younger than the period")
	case hasUnseenRights(rules):
		return unobserved("its role has rights that are checked within other requests, such as bind or use")
	case r.Own.Target.Cluster == b.cluster && slices.Contains(defaultroles.ManagedNames(), b.Name):
		return unobserved("the gateway's configuration keeps it")
	}
	for _, h := range r.holdersOf(b) {
		switch p, known := r.people[h.user]; {
		case identity.IsSystem(cmp.Or(h.user, h.group)):
			return unobserved("it names a service account or a system: subject")
		case !known:
			return unobserved(fmt.Sprintf("the requests of %q may not cross the gateway", cmp.Or(h.user, h.group)))
		case p.created.After(r.Since):
			return unobserved(fmt.Sprintf("the user %q is younger than the period", h.user))
		case r.givers[userIn{h.user, b.cluster}], r.givers[userIn{user: h.user}] && b.cluster != r.Own.Target.Cluster:
			return unobserved(fmt.Sprintf("%q has made requests within which any of their rights may be checked", h.user))
		}
	}
	return verdict{use: historyapi.Unused}
}

// judgeFleetBindings lets a fleet binding go only if it is unused in every cluster.
func (r *report) judgeFleetBindings(policy *access.Policy) {
	for _, b := range r.bindingsOf(policy) {
		if b.fleet == nil {
			continue
		}
		judged, before := r.judge(b), r.fleetUse[b.fleet.Name]
		if judged.use == historyapi.Unused && r.Unread != nil {
			judged = verdict{historyapi.NotObserved, "it may be in use in a cluster that cannot be read"}
		}
		if before.use == "" || before.use == historyapi.Unused || judged.use == historyapi.Used {
			r.fleetUse[b.fleet.Name] = judged
		}
	}
}

func (b binding) String() string {
	switch {
	case b.fleet != nil:
		return "FleetBinding/" + b.fleet.Name
	case b.Namespace == "":
		return "ClusterRoleBinding/" + b.Name
	}
	return path.Join("RoleBinding", b.Namespace, b.Name)
}

// kubectl returns a command on the binding, in a context of a generated kubeconfig.
func (b binding) kubectl(verb string, flags ...string) []string {
	context, resource, name := b.cluster, "clusterrolebinding", b.Name
	if b.fleet != nil {
		context, resource, name = routes.OwnAPIName, "fleetbinding", b.fleet.Name
	} else if b.Namespace != "" {
		resource, flags = "rolebinding", append([]string{"-n", b.Namespace}, flags...)
	}
	if strings.HasPrefix(name, "-") {
		return slices.Concat([]string{"kubectl", "--context", context, verb, resource}, flags, []string{"--", name})
	}
	return slices.Concat([]string{"kubectl", "--context", context, verb, resource, name}, flags)
}

func (b binding) deletion() []string { return b.kubectl("delete") }

// removalOf takes one user out, wherever they stand. The patch fails if they no longer stand there.
func (b binding) removalOf(name string) []string {
	named := policycache.Subject{Name: name}
	if !slices.ContainsFunc(b.subjects, func(s policycache.Subject) bool { return s != named }) {
		return b.deletion()
	}
	field, written := "/subjects/", b.Written()
	if b.fleet != nil {
		field, written = "/spec/subjects/", b.fleet.Spec.Subjects
	}
	var steps []map[string]string
	for i, s := range slices.Backward(written) {
		if at := fmt.Sprint(field, i); slices.Contains(policycache.SubjectsOf(b.Namespace, written[i:i+1]), named) {
			steps = append(steps, map[string]string{"op": "test", "path": at + "/name", "value": s.Name},
				map[string]string{"op": "remove", "path": at})
		}
	}
	patch, _ := json.Marshal(steps) // Strings cannot fail.
	return b.kubectl("patch", "--type", "json", "-p", string(patch))
}

// idleFleetBindings returns those that are in force in no cluster that can be read. They would give access once one matches.
func (r *report) idleFleetBindings() (idle []binding) {
	for _, fleet := range r.Rules.Fleet.All() {
		if _, inForce := r.fleetUse[fleet.Name]; !inForce {
			r.fleetUse[fleet.Name] = verdict{historyapi.NotObserved, "it is in force in no cluster"}
			idle = append(idle, binding{
				Binding: &policycache.Binding{RoleRef: rbacv1.RoleRef{Kind: "ClusterRole",
					Name: cmp.Or(fleet.Spec.ClusterRole, fleet.Group)}},
				fleet: fleet, subjects: policycache.SubjectsOf("", fleet.Spec.Subjects),
			})
		}
	}
	return idle
}
