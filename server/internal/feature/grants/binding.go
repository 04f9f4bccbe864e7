package grants

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// endNote is when any gateway may delete a binding, since others than its maker may share the cluster.
	endNote     = "gatehouse.auth/expires"
	callTimeout = 10 * time.Second
)

var (
	errNoRole      = errors.New("its role is gone, or has no rules")
	errNoNamespace = errors.New("its namespace has been deleted")
)

func rulesOf(cluster Cluster, spec *v1.GrantSpec) ([]rbacv1.PolicyRule, error) {
	if cluster.Policy == nil {
		return nil, call.Unavailable("cluster %q has just been removed", spec.Cluster)
	}
	policy := cluster.Policy.RBAC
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
	for b := range cluster.Policy.RBAC.Bindings("", []string{grant.Group(g)}, g.Spec.Namespace) {
		if b.Name == grant.Group(g) && b.Namespace == g.Spec.Namespace &&
			b.RoleRef.Kind == g.Spec.RoleKind && b.RoleRef.Name == g.Spec.Role {
			return true
		}
	}
	return false
}

// namespaceOf returns the UID of the namespace that has the name in a grant now, or none for a whole cluster.
func namespaceOf(ctx context.Context, cluster Cluster, g *v1.Grant) (types.UID, error) {
	if cluster.Policy == nil {
		return "", call.Unavailable("cluster %q has just been removed", g.Spec.Cluster)
	}
	if g.Spec.ClusterWide {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch namespace, err := cluster.Client().CoreV1().Namespaces().Get(ctx, g.Spec.Namespace, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err), err == nil && namespace.DeletionTimestamp != nil:
		return "", errNoNamespace
	case err != nil:
		return "", call.Unavailable("the gateway could not read the grant's namespace in cluster %q: %v", cluster.Name, err)
	default:
		return namespace.UID, nil
	}
}

// bind returns once the mirror has the binding.
func bind(ctx context.Context, cluster Cluster, g *v1.Grant) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := create(ctx, cluster, g)
	if apierrors.IsAlreadyExists(err) {
		// The mirror may lag, an approval that failed late may have left it, or someone has changed it.
		var found *rbacv1.RoleBinding
		if found, err = read(ctx, cluster, g.Spec.Namespace, grant.Group(g)); err == nil {
			if want := bindingOf(g); found.RoleRef != want.RoleRef || !slices.Contains(found.Subjects, want.Subjects[0]) {
				err = errors.Join(unbind(ctx, cluster, g.Spec.Namespace, found.Name), create(ctx, cluster, g))
			}
		}
	}
	switch {
	case apierrors.IsNotFound(err):
		return bindingRejected(cluster, err)
	case err != nil:
		return call.Unavailable("the gateway could not create the grant's binding in cluster %q: %v", cluster.Name, err)
	case wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true,
		func(context.Context) (bool, error) { return isBound(cluster, g), nil }) != nil:
		return call.Unavailable("the grant's binding has not shown in cluster %q; try again", cluster.Name)
	}
	return nil
}

// bindingOf stands for a ClusterRoleBinding too, whose fields are the same.
func bindingOf(g *v1.Grant) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{
			Name: grant.Group(g), Labels: map[string]string{nameNote: g.Name},
			Annotations: map[string]string{
				userNote: g.Spec.User,
				endNote:  time.Now().Add(g.Spec.Duration.Duration).UTC().Format(time.RFC3339),
			},
		},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: grant.Group(g)}},
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: g.Spec.RoleKind, Name: g.Spec.Role},
	}
}

func create(ctx context.Context, cluster Cluster, g *v1.Grant) (err error) {
	if b := bindingOf(g); g.Spec.ClusterWide {
		_, err = cluster.Client().RbacV1().ClusterRoleBindings().Create(ctx, (*rbacv1.ClusterRoleBinding)(b), metav1.CreateOptions{})
	} else {
		_, err = cluster.Client().RbacV1().RoleBindings(g.Spec.Namespace).Create(ctx, b, metav1.CreateOptions{})
	}
	return err
}

// dryRunBinding has an approver create the binding in a dry run, which admission may refuse where RBAC does not.
func dryRunBinding(ctx context.Context, cluster Cluster, approver *identity.Caller, g *v1.Grant) error {
	// Under a name that nobody can have taken, since a conflict would come before the gateway's admission.
	binding := bindingOf(g)
	binding.Name += "-" + strings.ToLower(rand.Text())
	object, err := json.Marshal(binding)
	if err != nil {
		return err
	}
	resource := "namespaces/" + g.Spec.Namespace + "/rolebindings"
	if g.Spec.ClusterWide {
		resource = "clusterrolebindings"
	}
	switch err = cluster.DryRunAs(ctx, approver, "/apis/"+rbacv1.SchemeGroupVersion.String()+"/"+resource, object); {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return bindingRejected(cluster, err)
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return apierrors.NewForbidden(groupResource(), g.Name,
			fmt.Errorf("user %q could not create its binding in the cluster: %w", approver.User.Name, err))
	}
	return call.Unavailable("cluster %q could not be asked whether user %q may create the binding: %v",
		cluster.Name, approver.User.Name, err)
}

func bindingRejected(cluster Cluster, why error) error {
	return call.Refusal(http.StatusConflict, metav1.StatusReasonConflict,
		"cluster %q does not take the grant's binding: %v", cluster.Name, why)
}

func read(ctx context.Context, cluster Cluster, namespace, name string) (*rbacv1.RoleBinding, error) {
	if namespace != "" {
		return cluster.Client().RbacV1().RoleBindings(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	found, err := cluster.Client().RbacV1().ClusterRoleBindings().Get(ctx, name, metav1.GetOptions{})
	return (*rbacv1.RoleBinding)(found), err
}

func unbind(ctx context.Context, cluster Cluster, namespace, name string) (err error) {
	if namespace == "" {
		err = cluster.Client().RbacV1().ClusterRoleBindings().Delete(ctx, name, metav1.DeleteOptions{})
	} else {
		err = cluster.Client().RbacV1().RoleBindings(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	}
	return utilerrors.FilterOut(err, apierrors.IsNotFound)
}

// hasEnded reads a binding's own word, and is false of one that has none.
func hasEnded(ctx context.Context, cluster Cluster, namespace, name string) bool {
	found, err := read(ctx, cluster, namespace, name)
	if err != nil {
		return false
	}
	end, err := time.Parse(time.RFC3339, found.GetAnnotations()[endNote])
	return err == nil && time.Since(end) > time.Minute // For clocks that differ.
}
