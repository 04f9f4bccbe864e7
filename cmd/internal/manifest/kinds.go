package manifest

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Kind is a kind of object that the gateway's policy consists of.
type Kind struct {
	schema.GroupVersion
	Name, Resource string
	Namespaced     bool
	// Restricts is true if its objects take access away. Otherwise they give it.
	Restricts bool

	newObject func() metav1.Object
}

// Kinds returns RBAC's kinds, and with all the gateway's own too. What is referred to comes before
// what refers to it. A further kind needs only a row here, if all that a writer chooses is in its spec.
func Kinds(all bool) []Kind {
	rbac, own := rbacv1.SchemeGroupVersion, v1.GroupVersion()
	kinds := []Kind{
		{GroupVersion: rbac, Name: "ClusterRole", Resource: "clusterroles", newObject: empty[rbacv1.ClusterRole]},
		{GroupVersion: rbac, Name: "Role", Resource: "roles", Namespaced: true, newObject: empty[rbacv1.Role]},
		{GroupVersion: rbac, Name: "ClusterRoleBinding", Resource: "clusterrolebindings", newObject: empty[rbacv1.ClusterRoleBinding]},
		{GroupVersion: rbac, Name: "RoleBinding", Resource: "rolebindings", Namespaced: true, newObject: empty[rbacv1.RoleBinding]},
		{GroupVersion: own, Name: "DenyRule", Resource: "denyrules", Restricts: true, newObject: empty[v1.DenyRule]},
		{GroupVersion: own, Name: "AdmissionPolicy", Resource: "admissionpolicies", Restricts: true, newObject: empty[v1.AdmissionPolicy]},
		{GroupVersion: own, Name: "FleetBinding", Resource: "fleetbindings", newObject: empty[v1.FleetBinding]},
		// It gives too, but two that cover one request must both be met.
		{GroupVersion: own, Name: "GrantPolicy", Resource: "grantpolicies", Restricts: true, newObject: empty[v1.GrantPolicy]},
	}
	return slices.DeleteFunc(kinds, func(k Kind) bool { return !all && !k.IsRBAC() })
}

func empty[T any, P interface {
	*T
	metav1.Object
}]() metav1.Object {
	return P(new(T))
}

// KindOf returns the kind of a name, which is zero if there is none.
func KindOf(name string) Kind {
	for _, kind := range Kinds(true) {
		if kind.Name == name {
			return kind
		}
	}
	return Kind{}
}

// APIVersion is as a manifest spells it.
func (k Kind) APIVersion() string { return k.String() }

// IsRBAC is false for the gateway's own kinds.
func (k Kind) IsRBAC() bool { return k.Group == rbacv1.GroupName }

func namesIn(group string) (names []string) {
	for _, kind := range Kinds(true) {
		if kind.Group == group {
			names = append(names, kind.Name)
		}
	}
	return names
}

// Named returns an empty object for KIND/NAME or KIND/NAMESPACE/NAME. The kind may be in any case, and in the plural.
func Named(text, namespace string) (o Object, _ error) {
	words, kinds := strings.Split(text, "/"), Kinds(true)
	at := slices.IndexFunc(kinds, func(k Kind) bool {
		return strings.EqualFold(k.Name, words[0]) || strings.EqualFold(k.Resource, words[0])
	})
	if at < 0 || slices.Contains(words, "") || len(words) != 2 && (len(words) != 3 || !kinds[at].Namespaced) {
		return o, fmt.Errorf("%q is not of the form denyrule/NAME, fleetbinding/NAME, clusterrole/NAME, clusterrolebinding/NAME, "+
			"role/NAMESPACE/NAME or rolebinding/NAMESPACE/NAME", text)
	}
	o.APIVersion, o.Kind, o.Name = kinds[at].APIVersion(), kinds[at].Name, words[len(words)-1]
	if len(words) == 3 {
		o.Namespace = words[1]
	} else if kinds[at].Namespaced {
		o.Namespace = namespace
	}
	return o, nil
}
