package registry

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// These are Kubernetes' rules for RBAC objects, and one more: a name may not be
// padded or hold control characters, since no caller's name does.

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	if role.APIGroup == "" {
		role.APIGroup = rbacv1.GroupName
	}
	for i, s := range subjects {
		if s.APIGroup == "" && (s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind) {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
}

func validateRBACName(name string) field.ErrorList {
	return validateText(field.NewPath("metadata", "name"), name)
}

func validateText(path *field.Path, value string) field.ErrorList {
	if err := identity.CheckText(value); err != nil {
		return field.ErrorList{field.Invalid(path, value, err.Error())}
	}
	return nil
}

// validateRemark checks optional text that is shown to people.
func validateRemark(path *field.Path, text string) field.ErrorList {
	const most = 256
	if len(text) > most {
		return field.ErrorList{field.TooLong(path, "", most)}
	}
	if text == "" {
		return nil
	}
	return validateText(path, text)
}

func invalid(path *field.Path, value string, messages []string) field.ErrorList {
	var errs field.ErrorList
	for _, message := range messages {
		errs = append(errs, field.Invalid(path, value, message))
	}
	return errs
}

func oneOf(path *field.Path, value string, supported ...string) field.ErrorList {
	if slices.Contains(supported, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, supported)}
}

func validateRules(at *field.Path, rules []rbacv1.PolicyRule, namespaced bool) field.ErrorList {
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

func validateAggregation(rule *rbacv1.AggregationRule) field.ErrorList {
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

func validateBinding(b binding, namespaced bool) field.ErrorList {
	path, kinds := field.NewPath("roleRef"), []string{"ClusterRole"}
	if namespaced {
		kinds = append(kinds, "Role")
	}
	errs := slices.Concat(
		oneOf(path.Child("apiGroup"), b.role.APIGroup, rbacv1.GroupName),
		oneOf(path.Child("kind"), b.role.Kind, kinds...),
		validateText(path.Child("name"), b.role.Name),
		invalid(path.Child("name"), b.role.Name, content.IsPathSegmentName(b.role.Name)),
	)
	for i, s := range b.subjects {
		errs = append(errs, validateSubject(field.NewPath("subjects").Index(i), s, namespaced)...)
	}
	return errs
}

func validateSubject(path *field.Path, s rbacv1.Subject, namespaced bool) field.ErrorList {
	switch s.Kind {
	case rbacv1.UserKind, rbacv1.GroupKind:
		return append(validateText(path.Child("name"), s.Name), oneOf(path.Child("apiGroup"), s.APIGroup, rbacv1.GroupName)...)
	case rbacv1.ServiceAccountKind:
		errs := append(invalid(path.Child("name"), s.Name, validation.ValidateServiceAccountName(s.Name, false)),
			oneOf(path.Child("apiGroup"), s.APIGroup, "")...)
		if s.Namespace != "" {
			errs = append(errs, validateText(path.Child("namespace"), s.Namespace)...)
		} else if !namespaced {
			errs = append(errs, field.Required(path.Child("namespace"), "the account's namespace must be given here"))
		}
		return errs
	}
	return oneOf(path.Child("kind"), s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
}
