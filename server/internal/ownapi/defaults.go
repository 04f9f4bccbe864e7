package ownapi

import (
	"context"
	"log/slog"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/reconciliation"

	"github.com/gatehouse/gatehouse/internal/component"
	"github.com/gatehouse/gatehouse/internal/defaultroles"
)

func defaultsComponent() component.Component {
	names := defaultroles.Names()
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
	for _, role := range defaultroles.All() {
		if ctx.Err() != nil {
			return
		}
		meta := metav1.ObjectMeta{Name: role.Name, Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"}}
		_, err := (&reconciliation.ReconcileRoleOptions{
			Role:    reconciliation.ClusterRoleRuleOwner{ClusterRole: &rbacv1.ClusterRole{ObjectMeta: meta, Rules: role.Rules}},
			Client:  reconciliation.ClusterRoleModifier{Client: client.ClusterRoles()},
			Confirm: true,
		}).Run()
		if err == nil && role.Group != "" {
			_, err = (&reconciliation.ReconcileRoleBindingOptions{
				RoleBinding: reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: &rbacv1.ClusterRoleBinding{
					ObjectMeta: meta,
					RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
					Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: role.Group}},
				}},
				Client:  reconciliation.ClusterRoleBindingClientAdapter{Client: client.ClusterRoleBindings()},
				Confirm: true,
			}).Run()
		}
		if err != nil {
			log.Error("cannot restore a default role or its binding; delete it, with its finalizers, and restart", "name", role.Name, "error", err)
		}
	}
}
