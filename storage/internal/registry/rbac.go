package registry

import (
	"context"
	"errors"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// rbacStores are the roles of the gateway's own policy, which bindings are
// checked against.
type rbacStores struct {
	registry     *Registry
	roles        *store[*rbacv1.Role]
	clusterRoles *store[*rbacv1.ClusterRole]
}

func newRBAC(r *Registry) (map[string]rest.Storage, error) {
	s := &rbacStores{registry: r}
	var errs [4]error
	resources := map[string]rest.Storage{}
	s.roles, errs[0] = newStore(r, s.roleKind())
	s.clusterRoles, errs[1] = newStore(r, s.clusterRoleKind())
	resources["roles"], resources["clusterroles"] = s.roles, s.clusterRoles
	resources["rolebindings"], errs[2] = newStore(r, bindingKind(s, kind[*rbacv1.RoleBinding]{
		name: rbacKind("RoleBinding"), resource: "rolebindings", namespaced: true,
		newObject: func() *rbacv1.RoleBinding { return &rbacv1.RoleBinding{} },
		newList:   func() runtime.Object { return &rbacv1.RoleBindingList{} },
	}, func(b *rbacv1.RoleBinding) binding { return binding{b.RoleRef, b.Subjects} }))
	resources["clusterrolebindings"], errs[3] = newStore(r, bindingKind(s, kind[*rbacv1.ClusterRoleBinding]{
		name: rbacKind("ClusterRoleBinding"), resource: "clusterrolebindings",
		newObject: func() *rbacv1.ClusterRoleBinding { return &rbacv1.ClusterRoleBinding{} },
		newList:   func() runtime.Object { return &rbacv1.ClusterRoleBindingList{} },
	}, func(b *rbacv1.ClusterRoleBinding) binding { return binding{b.RoleRef, b.Subjects} }))
	return resources, errors.Join(errs[:]...)
}

func rbacKind(name string) schema.GroupKind {
	return schema.GroupKind{Group: rbacv1.GroupName, Kind: name}
}

func (s *rbacStores) roleKind() kind[*rbacv1.Role] {
	return kind[*rbacv1.Role]{
		name: rbacKind("Role"), resource: "roles", namespaced: true,
		newObject: func() *rbacv1.Role { return &rbacv1.Role{} },
		newList:   func() runtime.Object { return &rbacv1.RoleList{} },
		validate: func(role, _ *rbacv1.Role) field.ErrorList {
			return append(rbaccheck.Name(role.Name), rbaccheck.Rules(field.NewPath("rules"), role.Rules, true)...)
		},
		authorize: func(ctx context.Context, role, old *rbacv1.Role) error {
			if old != nil && onlyOwnershipChanged(role, old) {
				return nil
			}
			return s.authorizeRole(ctx, "roles", role.Name, role.Rules)
		},
		table: table[*rbacv1.Role]{
			{name: "Rules", description: "How many rules it has.", cell: func(r *rbacv1.Role) string { return strconv.Itoa(len(r.Rules)) }},
		},
	}
}

func (s *rbacStores) clusterRoleKind() kind[*rbacv1.ClusterRole] {
	return kind[*rbacv1.ClusterRole]{
		name: rbacKind("ClusterRole"), resource: "clusterroles",
		newObject: func() *rbacv1.ClusterRole { return &rbacv1.ClusterRole{} },
		newList:   func() runtime.Object { return &rbacv1.ClusterRoleList{} },
		validate: func(role, _ *rbacv1.ClusterRole) field.ErrorList {
			errs := append(rbaccheck.Name(role.Name), rbaccheck.Rules(field.NewPath("rules"), role.Rules, false)...)
			return append(errs, rbaccheck.Aggregation(role.AggregationRule)...)
		},
		authorize: func(ctx context.Context, role, old *rbacv1.ClusterRole) error {
			if old != nil && onlyOwnershipChanged(role, old) {
				return nil
			}
			if role.AggregationRule != nil || old != nil && old.AggregationRule != nil {
				// A selector can gather any rule, now or later.
				return s.authorizeRole(ctx, "clusterroles", role.Name, everyRule())
			}
			return s.authorizeRole(ctx, "clusterroles", role.Name, role.Rules)
		},
		table: table[*rbacv1.ClusterRole]{
			{name: "Rules", description: "How many rules it has.", cell: func(r *rbacv1.ClusterRole) string {
				return strconv.Itoa(len(r.Rules))
			}},
			{name: "Aggregated", description: "Whether its rules are gathered from other roles.", cell: func(r *rbacv1.ClusterRole) string {
				return strconv.FormatBool(r.AggregationRule != nil)
			}},
		},
	}
}

// binding is what the two kinds of binding have in common.
type binding struct {
	role     rbacv1.RoleRef
	subjects []rbacv1.Subject
}

func bindingKind[T object](s *rbacStores, k kind[T], of func(T) binding) kind[T] {
	var none T
	k.validate = func(obj, old T) field.ErrorList {
		errs := append(rbaccheck.Name(obj.GetName()), rbaccheck.Binding(of(obj).role, of(obj).subjects, k.namespaced)...)
		if old != none && of(old).role != of(obj).role {
			errs = append(errs, field.Invalid(field.NewPath("roleRef"), of(obj).role, "cannot change roleRef"))
		}
		return errs
	}
	k.authorize = func(ctx context.Context, obj, old T) error {
		if old != none && onlyOwnershipChanged(obj, old) {
			return nil
		}
		return s.authorizeBinding(ctx, k.resource, obj.GetName(), of(obj).role)
	}
	k.table = table[T]{
		{name: "Role", description: "The role that it grants.", cell: func(b T) string { return of(b).role.Kind + "/" + of(b).role.Name }},
		{name: "Subjects", description: "Whom it grants the role to.", cell: func(b T) string { return subjectsCell(of(b).subjects) }},
	}
	return k
}

func subjectsCell(subjects []rbacv1.Subject) string {
	cells := make([]string, len(subjects))
	for i, s := range subjects {
		cells[i] = s.Kind + "/" + s.Name
		if s.Kind == rbacv1.ServiceAccountKind && s.Namespace != "" {
			cells[i] = s.Kind + "/" + s.Namespace + "/" + s.Name
		}
	}
	return listCell(cells...)
}
