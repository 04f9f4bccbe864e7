package enroll

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
)

// ownerLabel marks an enrollment's objects; its value is the enrollment's namespace.
const ownerLabel = v1.GroupName + "/enrollment"

// AccountOf names a component's service account.
func AccountOf(name string) string { return "gatehouse-" + name }

// Accounts makes or mends the accounts and roles of some components, as Run does, for a connector. It deletes nothing.
func Accounts(
	ctx context.Context, admin *rest.Config, via *http.Client, namespace string, members []cluster.Member, report func(change string),
) (err error) {
	e := &enrollment{Options: Options{Namespace: namespace, Report: report}, justCreated: map[string]bool{}}
	if e.typed, err = kubernetes.NewForConfigAndClient(admin, via); err != nil {
		return err
	}
	if e.objects, err = dynamic.NewForConfigAndClient(admin, via); err != nil {
		return err
	}
	changes, _, err := e.plan(ctx, members)
	if err != nil {
		return err
	}
	return e.applyChanges(ctx, changes)
}

// object is one that the enrollment wants.
type object struct {
	kind  string
	typed interface {
		runtime.Object
		metav1.Object
	}
	rules []rbacv1.PolicyRule
}

func (e *enrollment) meta(namespace, name string) metav1.ObjectMeta {
	labels := map[string]string{ownerLabel: e.Namespace, "app.kubernetes.io/managed-by": "gatehouse"}
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
}

// objectsOf gives the right to renew a Role of its own: in the ClusterRole it would cover an
// account of that name in any namespace.
func (e *enrollment) objectsOf(m cluster.Member) []object {
	ref := func(kind, name string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	account, role := AccountOf(m.Name), "gatehouse:"+e.Namespace+":"+m.Name
	renewer, renews := role+":renewal", []rbacv1.PolicyRule{renewal.Rule(account)}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: e.Namespace, Name: account}}
	objects := []object{
		{"ServiceAccount", &corev1.ServiceAccount{ObjectMeta: e.meta(e.Namespace, account), AutomountServiceAccountToken: new(false)}, nil},
		{"ClusterRole", &rbacv1.ClusterRole{ObjectMeta: e.meta("", role), Rules: m.Rules}, m.Rules},
		{"Role", &rbacv1.Role{ObjectMeta: e.meta(e.Namespace, renewer), Rules: renews}, renews},
		{
			"RoleBinding",
			&rbacv1.RoleBinding{ObjectMeta: e.meta(e.Namespace, renewer), RoleRef: ref("Role", renewer), Subjects: subjects},
			nil,
		},
	}
	for _, namespace := range m.Namespaces {
		objects = append(objects, object{
			"RoleBinding",
			&rbacv1.RoleBinding{ObjectMeta: e.meta(namespace, role), RoleRef: ref("ClusterRole", role), Subjects: subjects},
			nil,
		})
	}
	if len(m.Namespaces) == 0 {
		objects = append(objects, object{
			"ClusterRoleBinding",
			&rbacv1.ClusterRoleBinding{ObjectMeta: e.meta("", role), RoleRef: ref("ClusterRole", role), Subjects: subjects},
			nil,
		})
	}
	return objects
}

func (e *enrollment) resource(kind, namespace string) dynamic.ResourceInterface {
	version := rbacv1.SchemeGroupVersion
	if kind == "ServiceAccount" || kind == "Namespace" {
		version = corev1.SchemeGroupVersion
	}
	return e.objects.Resource(version.WithResource(strings.ToLower(kind) + "s")).Namespace(namespace)
}

func nameOf(kind string, o metav1.Object) string {
	return kind + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

// change is one write to the cluster.
type change struct {
	text string
	do   func(context.Context) error
}

func (e *enrollment) applyChanges(ctx context.Context, changes []change) error {
	for _, c := range changes {
		if err := e.step(c.text, func() error { return c.do(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// plan returns the writes that bring the members' objects about, and the deletions of those
// that an earlier run made and that are no longer wanted.
func (e *enrollment) plan(ctx context.Context, members []cluster.Member) (changes, leftovers []change, err error) {
	if changes, err = e.planNamespaces(ctx, members); err != nil {
		return nil, nil, err
	}
	// Whether that binding is needed shows only once there are tokens.
	standIn := e.administrators()
	wanted := map[string]bool{nameOf(standIn.kind, standIn.typed): !e.Undo}
	for _, m := range members {
		for _, o := range e.objectsOf(m) {
			wanted[nameOf(o.kind, o.typed)] = true
			planned, err := e.planObject(ctx, o)
			if err != nil {
				return nil, nil, err
			}
			changes = append(changes, planned...)
		}
	}
	for _, kind := range []string{"ClusterRoleBinding", "RoleBinding", "ClusterRole", "Role", "ServiceAccount"} {
		made, err := e.resource(kind, "").List(ctx, metav1.ListOptions{LabelSelector: ownerLabel + "=" + e.Namespace})
		if err != nil {
			return nil, nil, unreadable(err)
		}
		for _, o := range made.Items {
			if !wanted[nameOf(kind, &o)] {
				leftovers = append(leftovers, change{"delete " + nameOf(kind, &o), func(ctx context.Context) error {
					return e.resource(kind, o.GetNamespace()).Delete(ctx, o.GetName(),
						*metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
				}})
			}
		}
	}
	return changes, leftovers, nil
}

func unreadable(err error) error {
	return fmt.Errorf("cannot read the cluster: %w; enrolling needs the kubeconfig of one of its administrators", err)
}

// planNamespaces makes the enrollment's own, which no undoing deletes: others may have moved in.
func (e *enrollment) planNamespaces(ctx context.Context, members []cluster.Member) (changes []change, _ error) {
	asked := map[string]bool{}
	for _, m := range members {
		for _, name := range append([]string{e.Namespace}, m.Namespaces...) {
			if asked[name] {
				continue
			}
			asked[name] = true
			switch _, err := e.typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); {
			case err == nil:
			case !apierrors.IsNotFound(err):
				return nil, unreadable(err)
			case name != e.Namespace:
				return nil, fmt.Errorf("the component %q is limited to the namespace %q, which the cluster lacks; create it first",
					m.Name, name)
			default:
				changes = append(changes, change{"create Namespace " + name, func(ctx context.Context) error {
					_, err := e.typed.CoreV1().Namespaces().Create(ctx,
						&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
					return err
				}})
			}
		}
	}
	return changes, nil
}

func (e *enrollment) planObject(ctx context.Context, o object) ([]change, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o.typed)
	if err != nil {
		return nil, err
	}
	want, resource, text := &unstructured.Unstructured{Object: content}, e.resource(o.kind, o.typed.GetNamespace()), nameOf(o.kind, o.typed)
	for _, rule := range o.rules {
		text += "\n    " + component.Describe(rule)
	}
	has, err := resource.Get(ctx, want.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		want.SetKind(o.kind)
		e.justCreated[want.GetName()] = true
		return []change{{"create " + text, func(ctx context.Context) error {
			_, err := resource.Create(ctx, want, metav1.CreateOptions{})
			return err
		}}}, nil
	case err != nil:
		return nil, unreadable(err)
	case has.GetLabels()[ownerLabel] != e.Namespace:
		return nil, fmt.Errorf("the cluster has a %s that no enrollment made; delete it, or choose another --namespace",
			nameOf(o.kind, has))
	}
	fields := []string{"rules", "aggregationRule", "subjects", "roleRef", "automountServiceAccountToken"}
	if !slices.ContainsFunc(fields, func(field string) bool { return !equality.Semantic.DeepEqual(has.Object[field], content[field]) }) {
		return nil, nil
	}
	for _, field := range fields {
		has.Object[field] = content[field]
		if content[field] == nil {
			delete(has.Object, field)
		}
	}
	return []change{{"update " + text, func(ctx context.Context) error {
		_, err := resource.Update(ctx, has, metav1.UpdateOptions{})
		return err
	}}}, nil
}
