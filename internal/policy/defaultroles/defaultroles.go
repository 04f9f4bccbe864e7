// Package defaultroles is the roles that every gateway has in its own policy. It trusts
// nothing, being constants; the gateway restores them at each start.
package defaultroles

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// The roles that allow everything, and reading everything.
const (
	Admin   = "gatehouse:admin"
	Auditor = "gatehouse:auditor"
)

// The bindings that follow the configuration.
const (
	ConfiguredAdmins   = "gatehouse:configured-admins"
	ConfiguredAuditors = "gatehouse:configured-auditors"
)

// Role is a ClusterRole, and a binding of the same name if it has a group.
type Role struct {
	Name  string
	Group string
	Rules []rbacv1.PolicyRule
}

// All returns the roles.
func All() []Role {
	list := func(values ...string) []string { return values }
	return []Role{
		{Name: Admin, Group: user.SystemPrivilegedGroup, Rules: []rbacv1.PolicyRule{
			{Verbs: list("*"), APIGroups: list("*"), Resources: list("*")},
			{Verbs: list("*"), NonResourceURLs: list("*")},
		}},
		{Name: Auditor, Rules: []rbacv1.PolicyRule{
			{Verbs: list("get", "list", "watch"), APIGroups: list(v1.GroupName, rbacv1.GroupName), Resources: list("*")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("accessreviews", "resourceaccessreviews", "history")},
			{Verbs: list("get"), NonResourceURLs: list(routes.Activity, routes.RuleMatches)},
		}},
		{Name: "gatehouse:self-service", Group: user.AllAuthenticated, Rules: []rbacv1.PolicyRule{
			{
				Verbs:     list("create", "get", "list", "watch", "update", "patch", "delete"),
				APIGroups: list(v1.GroupName),
				Resources: list("accesstokens/self"),
			},
			{Verbs: list("create", "get", "list", "watch", "delete"), APIGroups: list(v1.GroupName), Resources: list("sshkeys/self")},
			{Verbs: list("get", "list", "delete"), APIGroups: list(v1.GroupName), Resources: list("sessions/self")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("accessreviews/self", "grantoffers", "grants/decision")},
			{Verbs: list("create", "get", "list"), APIGroups: list(v1.GroupName), Resources: list("grants/self")},
			{Verbs: list("get", "list"), APIGroups: list(v1.GroupName), Resources: list("recordings/self", "clusters/self")},
			{Verbs: list("get", "list"), APIGroups: list(v1.GroupName), Resources: list("approvals/self")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("approvals/decision")},
			{Verbs: list("create", "get", "list", "delete"), APIGroups: list(v1.GroupName), Resources: list("passkeys/self")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("passkeychallenges", "passkeytouches")},
			{Verbs: list("list"), APIGroups: list(v1.GroupName), Resources: list("history/self")},
			{Verbs: list("post"), NonResourceURLs: list(routes.Logout, routes.ConsoleLink)},
		}},
		{Name: "gatehouse:discovery", Group: user.AllAuthenticated, Rules: []rbacv1.PolicyRule{
			{Verbs: list("get"), NonResourceURLs: list("/api", "/api/*", "/apis", "/apis/*", "/openapi/*", "/version", routes.Kubeconfig)},
			{Verbs: list("create"), APIGroups: list(authenticationv1.GroupName), Resources: list("selfsubjectreviews")},
			{
				Verbs:     list("create"),
				APIGroups: list(authorizationv1.GroupName),
				Resources: list("selfsubjectaccessreviews", "selfsubjectrulesreviews"),
			},
		}},
	}
}

// Names returns the roles' names.
func Names() (names []string) {
	for _, role := range All() {
		names = append(names, role.Name)
	}
	return names
}

// ManagedNames returns the names of all that the gateway keeps itself, roles and bindings.
func ManagedNames() []string { return append(Names(), ConfiguredAdmins, ConfiguredAuditors) }
