// Package rbaccheck says what is wrong with an RBAC object, for the store and for
// manifests that are read offline alike.
//
// It trusts nothing. Its rules are Kubernetes', and one more: a name may not be padded
// or hold control characters, since no caller's name does.
package rbaccheck

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// DefaultBinding fills in the API groups that may be left out.
func DefaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
	for i, s := range subjects {
		if s.APIGroup == "" && (s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind) {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
}

// Name checks a role's or a binding's name.
func Name(name string) field.ErrorList {
	return Text(field.NewPath("metadata", "name"), name)
}

// Text checks a value that is compared with names.
func Text(path *field.Path, value string) field.ErrorList {
	if err := identity.CheckText(value); err != nil {
		return field.ErrorList{field.Invalid(path, value, err.Error())}
	}
	return nil
}

// Invalid turns a library's messages into a field's errors.
func Invalid(path *field.Path, value string, messages []string) field.ErrorList {
	var errs field.ErrorList
	for _, message := range messages {
		errs = append(errs, field.Invalid(path, value, message))
	}
	return errs
}

// OneOf checks a choice.
func OneOf(path *field.Path, value string, supported ...string) field.ErrorList {
	if slices.Contains(supported, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, supported)}
}

// Rules checks a Role's rules, or a ClusterRole's.
func Rules(at *field.Path, rules []rbacv1.PolicyRule, namespaced bool) field.ErrorList {
	var errs field.ErrorList
	for i, rule := range rules {
		path := at.Index(i)
		if len(rule.Verbs) == 0 {
			errs = append(errs, field.Required(path.Child("verbs"), "a rule needs at least one verb"))
		}
		if len(rule.NonResourceURLs) > 0 {
			if namespaced {
				errs = append(errs, field.Forbidden(path.Child("nonResourceURLs"), "only a ClusterRole can name URLs"))
			}
			if len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0 {
				errs = append(errs, field.Forbidden(path.Child("nonResourceURLs"), "a rule names either URLs or resources"))
			}
			continue
		}
		if len(rule.APIGroups) == 0 {
			errs = append(errs, field.Required(path.Child("apiGroups"), `a rule needs at least one API group; "" is the core group`))
		}
		if len(rule.Resources) == 0 {
			errs = append(errs, field.Required(path.Child("resources"), "a rule needs at least one resource"))
		}
	}
	return errs
}

// Aggregation checks an aggregation rule, which may be nil.
func Aggregation(rule *rbacv1.AggregationRule) field.ErrorList {
	if rule == nil {
		return nil
	}
	path := field.NewPath("aggregationRule", "clusterRoleSelectors")
	if len(rule.ClusterRoleSelectors) == 0 {
		return field.ErrorList{field.Required(path, "an aggregationRule needs at least one selector")}
	}
	var errs field.ErrorList
	for i := range rule.ClusterRoleSelectors {
		errs = append(errs, metavalidation.ValidateLabelSelector(
			&rule.ClusterRoleSelectors[i], metavalidation.LabelSelectorValidationOptions{}, path.Index(i))...)
	}
	return errs
}

// Binding checks a RoleBinding, or a ClusterRoleBinding.
func Binding(role rbacv1.RoleRef, subjects []rbacv1.Subject, namespaced bool) field.ErrorList {
	path, kinds := field.NewPath("roleRef"), []string{"ClusterRole"}
	if namespaced {
		kinds = append(kinds, "Role")
	}
	errs := slices.Concat(
		OneOf(path.Child("apiGroup"), role.APIGroup, rbacv1.GroupName),
		OneOf(path.Child("kind"), role.Kind, kinds...),
		Text(path.Child("name"), role.Name),
		Invalid(path.Child("name"), role.Name, content.IsPathSegmentName(role.Name)),
	)
	for i, s := range subjects {
		errs = append(errs, Subject(field.NewPath("subjects").Index(i), s, namespaced)...)
	}
	return errs
}

// Subject checks one subject; a namespaced binding may leave out an account's namespace.
func Subject(path *field.Path, s rbacv1.Subject, namespaced bool) field.ErrorList {
	switch s.Kind {
	case rbacv1.UserKind, rbacv1.GroupKind:
		return append(Text(path.Child("name"), s.Name), OneOf(path.Child("apiGroup"), s.APIGroup, rbacv1.GroupName)...)
	case rbacv1.ServiceAccountKind:
		errs := append(Invalid(path.Child("name"), s.Name, validation.ValidateServiceAccountName(s.Name, false)),
			OneOf(path.Child("apiGroup"), s.APIGroup, "")...)
		if s.Namespace != "" {
			errs = append(errs, Text(path.Child("namespace"), s.Namespace)...)
		} else if !namespaced {
			errs = append(errs, field.Required(path.Child("namespace"), "the account's namespace must be given here"))
		}
		return errs
	}
	return OneOf(path.Child("kind"), s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
}
