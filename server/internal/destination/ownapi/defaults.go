package ownapi

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/reconciliation"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/defaultroles"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func defaultsComponent() component.Component {
	return component.Component{Name: "default-roles", Rules: []rbacv1.PolicyRule{
		// A POST has no name to be limited by.
		component.Rule("create escalate", rbacv1.GroupName, "clusterroles"),
		component.Rule("create", rbacv1.GroupName, "clusterrolebindings"),
		component.Rule("get update bind", rbacv1.GroupName, "clusterroles", defaultroles.Names()...),
		component.Rule("get update delete", rbacv1.GroupName, "clusterrolebindings", defaultroles.ManagedNames()...),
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
			log.Error("cannot restore a default role or its binding; delete it, with its finalizers, and restart",
				"name", role.Name, "error", err)
		}
	}
}

// bindGroups makes the configured bindings hold exactly the configured groups. It goes on
// trying, since a group that has been taken out would otherwise keep its role.
func bindGroups(
	ctx context.Context, client rbacclient.ClusterRoleBindingInterface, groups config.Authorization, log *slog.Logger, tried func(),
) {
	var failures rate.Sometimes
	_ = wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		defer tried()
		err := errors.Join(bindExactly(ctx, client, defaultroles.ConfiguredAdmins, defaultroles.Admin, groups.AdminGroups),
			bindExactly(ctx, client, defaultroles.ConfiguredAuditors, defaultroles.Auditor, groups.AuditorGroups))
		if err != nil && ctx.Err() == nil {
			failures.Do(func() { log.Error("cannot bind the groups under the key authorization; trying again", "error", err) })
		}
		return err == nil, nil
	})
}

func bindExactly(ctx context.Context, client rbacclient.ClusterRoleBindingInterface, name, role string, groups []string) error {
	want := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
	for _, group := range groups {
		want.Subjects = append(want.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group})
	}
	have, err := client.Get(ctx, name, metav1.GetOptions{})
	switch absent := apierrors.IsNotFound(err); {
	case absent && len(groups) == 0:
		return nil
	case absent:
		_, err = client.Create(ctx, want, metav1.CreateOptions{})
	case err != nil:
	case !slices.Equal(have.Subjects, want.Subjects) || have.RoleRef != want.RoleRef:
		// Emptied and not deleted, which a finalizer could hold up.
		have.Subjects, have.RoleRef = want.Subjects, want.RoleRef
		_, err = client.Update(ctx, have, metav1.UpdateOptions{})
	}
	return err
}
