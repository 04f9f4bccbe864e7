package grants

import (
	"context"
	"errors"
	"net/http"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/component"
	"github.com/gatehouse/gatehouse/internal/grant"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// endNote is when any gateway may delete a binding, since others than its maker may share the cluster.
	endNote     = "gatehouse.auth/expires"
	callTimeout = 10 * time.Second
)

var errNoRole = errors.New("its role is gone, or has no rules")

// Component keeps the bindings in a cluster.
func Component() component.Component {
	return component.Component{Name: "grants", Rules: []rbacv1.PolicyRule{
		component.Rule("create get delete", rbacv1.GroupName, "rolebindings clusterrolebindings"),
		component.Rule("bind", rbacv1.GroupName, "roles clusterroles"),
	}}
}

func rulesOf(cluster Cluster, spec *v1.GrantSpec) ([]rbacv1.PolicyRule, error) {
	if cluster.Decider == nil {
		return nil, call.Unavailable("cluster %q has just been removed", spec.Cluster)
	}
	policy := cluster.Authorizer().Policy
	if err := policy.Err(); err != nil {
		return nil, call.Unavailable("cluster %q: %v", cluster.Name, err)
	}
	rules, _ := policy.ClusterRole(spec.Role)
	if spec.RoleKind == roleKind {
		rules = policy.Role(spec.Namespace, spec.Role)
	}
	if len(rules) == 0 {
		return nil, errNoRole
	}
	return rules, nil
}

// isBound reports whether the cluster's mirror has a grant's binding.
func isBound(cluster Cluster, g *v1.Grant) bool {
	for b := range cluster.Authorizer().Policy.Bindings("", []string{grant.Group(g)}, g.Spec.Namespace) {
		if b.Name == grant.Group(g) && b.Namespace == g.Spec.Namespace && b.RoleRef.Kind == g.Spec.RoleKind && b.RoleRef.Name == g.Spec.Role {
			return true
		}
	}
	return false
}

// bind returns once the mirror has the binding.
func bind(ctx context.Context, cluster Cluster, g *v1.Grant) error {
	if cluster.Decider == nil {
		return call.Unavailable("cluster %q has just been removed", g.Spec.Cluster)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := create(ctx, cluster, g)
	if apierrors.IsAlreadyExists(err) {
		// An approval that failed late has left it, or someone has changed it.
		if err = nil; !awaitBound(ctx, cluster, g, time.Second) {
			err = errors.Join(unbind(ctx, cluster, g.Spec.Namespace, grant.Group(g)), create(ctx, cluster, g))
		}
	}
	switch {
	case apierrors.IsNotFound(err):
		return call.Refusal(http.StatusConflict, metav1.StatusReasonConflict, "cluster %q did not take the grant's binding: %v", cluster.Name, err)
	case err != nil:
		return call.Unavailable("the gateway could not create the grant's binding in cluster %q: %v", cluster.Name, err)
	case !awaitBound(ctx, cluster, g, callTimeout):
		return call.Unavailable("the grant's binding has not shown in cluster %q; try again", cluster.Name)
	}
	return nil
}

func awaitBound(ctx context.Context, cluster Cluster, g *v1.Grant, limit time.Duration) bool {
	return wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, limit, true, func(context.Context) (bool, error) { return isBound(cluster, g), nil }) == nil
}

func create(ctx context.Context, cluster Cluster, g *v1.Grant) (err error) {
	meta := metav1.ObjectMeta{
		Name: grant.Group(g), Labels: map[string]string{nameNote: g.Name},
		Annotations: map[string]string{userNote: g.Spec.User, endNote: time.Now().Add(g.Spec.Duration.Duration).UTC().Format(time.RFC3339)},
	}
	subjects := []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: grant.Group(g)}}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: g.Spec.RoleKind, Name: g.Spec.Role}
	if g.Spec.ClusterWide {
		_, err = cluster.Client().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	} else {
		_, err = cluster.Client().RoleBindings(g.Spec.Namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	}
	return err
}

func unbind(ctx context.Context, cluster Cluster, namespace, name string) (err error) {
	if namespace == "" {
		err = cluster.Client().ClusterRoleBindings().Delete(ctx, name, metav1.DeleteOptions{})
	} else {
		err = cluster.Client().RoleBindings(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// hasEnded reads a binding's own word, and is false of one that has none.
func hasEnded(ctx context.Context, cluster Cluster, namespace, name string) bool {
	var found metav1.Object
	var err error
	if namespace == "" {
		found, err = cluster.Client().ClusterRoleBindings().Get(ctx, name, metav1.GetOptions{})
	} else {
		found, err = cluster.Client().RoleBindings(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return false
	}
	end, err := time.Parse(time.RFC3339, found.GetAnnotations()[endNote])
	return err == nil && time.Since(end) > time.Minute // For clocks that differ.
}
