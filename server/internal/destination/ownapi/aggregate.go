package ownapi

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/gatehouse/gatehouse/internal/policy/aggregation"
	"github.com/gatehouse/gatehouse/internal/policy/component"
)

func aggregatorComponent() component.Component {
	return component.Component{Name: "role-aggregator", Rules: []rbacv1.PolicyRule{
		component.Rule("list watch update escalate", rbacv1.GroupName, "clusterroles"),
	}}
}

// aggregate keeps the rules of aggregated ClusterRoles filled until the context ends.
func aggregate(ctx context.Context, client *rbacclient.RbacV1Client, log *slog.Logger) {
	changed := make(chan struct{}, 1)
	wake := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "clusterroles", "", fields.Everything()),
		ObjectType:    &rbacv1.ClusterRole{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, role any) { wake(role) }},
	})
	go informer.RunWithContext(ctx)
	// A part of the roles would empty the ones that gather from the rest.
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return
	}
	for {
		var roles []*rbacv1.ClusterRole
		for _, object := range store.List() {
			if role, ok := object.(*rbacv1.ClusterRole); ok {
				roles = append(roles, role)
			}
		}
		var retry <-chan time.Time
		if err := fillAggregated(ctx, client.ClusterRoles(), roles); err != nil && ctx.Err() == nil {
			log.Warn("could not fill an aggregated role; trying again", "error", err)
			retry = time.After(5 * time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

func fillAggregated(ctx context.Context, client rbacclient.ClusterRoleInterface, roles []*rbacv1.ClusterRole) error {
	slices.SortFunc(roles, func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	var errs []error
	for _, role := range roles {
		if role.AggregationRule == nil {
			continue
		}
		rules := aggregation.Rules(role, roles)
		if equality.Semantic.DeepEqual(rules, role.Rules) {
			continue
		}
		filled := role.DeepCopy()
		filled.Rules = rules
		// A conflict or a deletion brings an event of its own.
		if _, err := client.Update(ctx, filled, metav1.UpdateOptions{}); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
