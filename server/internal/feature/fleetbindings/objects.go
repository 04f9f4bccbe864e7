package fleetbindings

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
)

// ownerLabel marks what a gateway has made for fleet bindings. Its value is Keeper.Gateway.
const ownerLabel = v1.GroupName + "/fleet"

var errForeign = errors.New("an object of that name is in the way, which the gateway has not made; delete it")

// collection is one of a cluster's resources, in one namespace if it has them.
type collection struct {
	client              rest.Interface
	resource, namespace string
	gateway             string
}

// bindings uses the account for grants, which every enrollment has made.
func (p *pass) bindings(namespace string) collection {
	c := collection{p.cluster.ClientFor(grant.Component()).RbacV1().RESTClient(), "rolebindings", namespace, p.Gateway}
	if namespace == "" {
		c.resource = "clusterrolebindings"
	}
	return c
}

func (p *pass) roles() collection {
	return collection{p.cluster.ClientFor(fleetbinding.RolesComponent()).RbacV1().RESTClient(), "clusterroles", "", p.Gateway}
}

type object interface {
	runtime.Object
	metav1.Object
}

func (c collection) at(request *rest.Request) *rest.Request {
	return request.NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.resource)
}

// ensuring returns the change that creates an object, in place of one of this gateway's that differs.
func (c collection) ensuring(wanted object) func(context.Context) error {
	if binding, ok := wanted.(*rbacv1.RoleBinding); ok && c.namespace == "" {
		wanted = (*rbacv1.ClusterRoleBinding)(binding)
	}
	create := func(ctx context.Context) error { return c.at(c.client.Post()).Body(wanted).Do(ctx).Error() }
	return func(ctx context.Context) error {
		if err := create(ctx); !apierrors.IsAlreadyExists(err) {
			return err
		}
		found, err := c.readOwn(ctx, wanted.GetName())
		if err != nil || sameContent(found, wanted) {
			return err
		}
		if err := c.delete(ctx, found); err != nil {
			return err
		}
		return create(ctx)
	}
}

func sameContent(found, wanted object) bool {
	content := func(o object) runtime.Object {
		switch o := o.(type) {
		case *rbacv1.RoleBinding:
			return &rbacv1.RoleBinding{Subjects: o.Subjects, RoleRef: o.RoleRef}
		case *rbacv1.ClusterRoleBinding:
			return &rbacv1.RoleBinding{Subjects: o.Subjects, RoleRef: o.RoleRef}
		case *rbacv1.ClusterRole:
			return &rbacv1.ClusterRole{Rules: o.Rules, AggregationRule: o.AggregationRule}
		}
		return o
	}
	return equality.Semantic.DeepEqual(content(found), content(wanted))
}

// removing returns the change that deletes an object, if it is this gateway's.
func (c collection) removing(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		found, err := c.readOwn(ctx, name)
		if err == nil {
			err = c.delete(ctx, found)
		}
		return utilerrors.FilterOut(err, apierrors.IsNotFound, func(err error) bool { return errors.Is(err, errForeign) })
	}
}

func (c collection) readOwn(ctx context.Context, name string) (object, error) {
	read, err := c.at(c.client.Get()).Name(name).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	found, ok := read.(object)
	if !ok || found.GetName() != name || found.GetLabels()[ownerLabel] != c.gateway {
		return nil, errForeign
	}
	return found, nil
}

func (c collection) delete(ctx context.Context, found object) error {
	return c.at(c.client.Delete()).Name(found.GetName()).Body(metav1.NewPreconditionDeleteOptions(string(found.GetUID()))).Do(ctx).Error()
}
