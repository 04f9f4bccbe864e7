package ownapi

import (
	"context"
	"log/slog"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/reconciliation"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/component"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
)

// defaultRole is a ClusterRole, and a binding of the same name if it has a group.
type defaultRole struct {
	name  string
	group string
	rules []rbacv1.PolicyRule
}

func defaultRoles() []defaultRole {
	list := func(values ...string) []string { return values }
	return []defaultRole{
		{name: "gatehouse:admin", group: user.SystemPrivilegedGroup, rules: []rbacv1.PolicyRule{
			{Verbs: list("*"), APIGroups: list("*"), Resources: list("*")},
			{Verbs: list("*"), NonResourceURLs: list("*")},
		}},
		{name: "gatehouse:auditor", rules: []rbacv1.PolicyRule{
			{Verbs: list("get", "list", "watch"), APIGroups: list(v1.GroupName, rbacv1.GroupName), Resources: list("*")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("accessreviews", "resourceaccessreviews")},
		}},
		{name: "gatehouse:self-service", group: user.AllAuthenticated, rules: []rbacv1.PolicyRule{
			{Verbs: list("create", "get", "list", "watch", "update", "patch", "delete"), APIGroups: list(v1.GroupName), Resources: list("accesstokens/self")},
			{Verbs: list("get", "list", "delete"), APIGroups: list(v1.GroupName), Resources: list("sessions/self")},
			{Verbs: list("create"), APIGroups: list(v1.GroupName), Resources: list("accessreviews/self")},
		}},
		{name: "gatehouse:discovery", group: user.AllAuthenticated, rules: []rbacv1.PolicyRule{
			{Verbs: list("get"), NonResourceURLs: list("/api", "/api/*", "/apis", "/apis/*", "/openapi/*", "/version", kubeconfig.TemplatePath)},
			{Verbs: list("create"), APIGroups: list(authenticationv1.GroupName), Resources: list("selfsubjectreviews")},
			{Verbs: list("create"), APIGroups: list(authorizationv1.GroupName), Resources: list("selfsubjectaccessreviews", "selfsubjectrulesreviews")},
		}},
	}
}

func defaultsComponent() component.Component {
	var names []string
	for _, role := range defaultRoles() {
		names = append(names, role.name)
	}
	return component.Component{Name: "default-roles", Rules: []rbacv1.PolicyRule{
		// A POST has no name to be limited by.
		component.Rule("create escalate", rbacv1.GroupName, "clusterroles"),
		component.Rule("create", rbacv1.GroupName, "clusterrolebindings"),
		component.Rule("get update bind", rbacv1.GroupName, "clusterroles", names...),
		component.Rule("get update delete", rbacv1.GroupName, "clusterrolebindings", names...),
	}}
}

// installDefaults adds what is missing and removes nothing, as Kubernetes does. It
// leaves an object alone whose autoupdate annotation is "false". A failure must not
// stop the gateway: only a running one lets the administrator mend the cause.
func installDefaults(ctx context.Context, client rbacclient.RbacV1Interface, log *slog.Logger) {
	for _, role := range defaultRoles() {
		if ctx.Err() != nil {
			return
		}
		meta := metav1.ObjectMeta{Name: role.name, Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"}}
		_, err := (&reconciliation.ReconcileRoleOptions{
			Role:    reconciliation.ClusterRoleRuleOwner{ClusterRole: &rbacv1.ClusterRole{ObjectMeta: meta, Rules: role.rules}},
			Client:  reconciliation.ClusterRoleModifier{Client: client.ClusterRoles()},
			Confirm: true,
		}).Run()
		if err == nil && role.group != "" {
			_, err = (&reconciliation.ReconcileRoleBindingOptions{
				RoleBinding: reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: &rbacv1.ClusterRoleBinding{
					ObjectMeta: meta,
					RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.name},
					Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: role.group}},
				}},
				Client:  reconciliation.ClusterRoleBindingClientAdapter{Client: client.ClusterRoleBindings()},
				Confirm: true,
			}).Run()
		}
		if err != nil {
			log.Error("cannot restore a default role or its binding; delete it, with its finalizers, and restart", "name", role.name, "error", err)
		}
	}
}
