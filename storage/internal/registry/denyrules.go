package registry

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/kubeconfig"
)

// A mistake in an RBAC rule grants nothing and is soon noticed. One in a deny rule
// refuses nothing and is not, so whatever can match nothing is an error here.

func (r *Registry) denyRuleKind() kind[*v1.DenyRule] {
	return kind[*v1.DenyRule]{
		name:      v1.GroupVersion().WithKind("DenyRule").GroupKind(),
		resource:  DenyRulesResource,
		newObject: func() *v1.DenyRule { return &v1.DenyRule{} },
		newList:   func() runtime.Object { return &v1.DenyRuleList{} },
		validate:  r.validateDenyRule,
		authorize: r.warnOfUnknownResources,
		table: table[*v1.DenyRule]{
			{name: "Mode", description: "Whether it refuses, warns or only audits.", cell: func(d *v1.DenyRule) string { return string(d.Spec.Mode) }},
			{name: "Subjects", description: "Whom it binds.", cell: func(d *v1.DenyRule) string { return subjectsCell(d.Spec.Subjects) }},
			{name: "Clusters", description: "Where it holds.", cell: func(d *v1.DenyRule) string { return orAll(d.Spec.Clusters) }},
			{name: "Namespaces", description: "Where it holds.", cell: func(d *v1.DenyRule) string { return orAll(d.Spec.Namespaces) }},
			{name: "Message", description: "What the refused are told.", wide: true, cell: func(d *v1.DenyRule) string { return listCell(d.Spec.Message) }},
		},
	}
}

func orAll(values []string) string {
	if len(values) == 0 {
		return "<all>"
	}
	return listCell(values...)
}

func defaultDenyRule(rule *v1.DenyRule) {
	defaultBinding(&rbacv1.RoleRef{}, rule.Spec.Subjects)
	defaultBinding(&rbacv1.RoleRef{}, rule.Spec.ExceptSubjects)
	if rule.Spec.Mode == "" {
		rule.Spec.Mode = v1.ModeEnforce
	}
}

func (r *Registry) validateDenyRule(rule, old *v1.DenyRule) field.ErrorList {
	spec, path := &rule.Spec, field.NewPath("spec")
	// A cluster that has been taken away must not make the rule impossible to edit.
	clusters := append(r.options.Clusters(), kubeconfig.OwnContext)
	if old != nil {
		clusters = append(clusters, old.Spec.Clusters...)
	}
	errs := slices.Concat(
		invalid(field.NewPath("metadata", "name"), rule.Name, apivalidation.NameIsDNSSubdomain(rule.Name, false)),
		oneOf(path.Child("mode"), string(spec.Mode), string(v1.ModeEnforce), string(v1.ModeWarn), string(v1.ModeAudit)),
		validateRemark(path.Child("message"), spec.Message),
		validateDenySubjects(spec, path),
	)
	for i, cluster := range spec.Clusters {
		errs = append(errs, oneOf(path.Child("clusters").Index(i), cluster, clusters...)...)
	}
	for i, namespace := range spec.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			errs = append(errs, field.Invalid(path.Child("namespaces").Index(i), namespace, "must be the exact name of a namespace; leave the list out for all"))
		}
	}
	if len(spec.Rules) == 0 {
		errs = append(errs, field.Required(path.Child("rules"), "without rules nothing is refused"))
	}
	errs = append(errs, validateRules(path.Child("rules"), spec.Rules, false)...)
	for i := range spec.Rules {
		errs = append(errs, r.validateDenied(path.Child("rules").Index(i), &spec.Rules[i], spec)...)
	}
	return errs
}

func validateDenySubjects(spec *v1.DenyRuleSpec, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if len(spec.Subjects) == 0 {
		errs = append(errs, field.Required(path.Child("subjects"), "for everyone, name the group system:authenticated"))
	}
	for i, s := range spec.ExceptSubjects {
		errs = append(errs, validateSubject(path.Child("exceptSubjects").Index(i), s, false)...)
	}
	everyone := rbacv1.Subject{Kind: rbacv1.GroupKind, APIGroup: rbacv1.GroupName, Name: user.AllAuthenticated}
	for i, s := range spec.Subjects {
		at := path.Child("subjects").Index(i)
		switch errs = append(errs, validateSubject(at, s, false)...); {
		case s.Name == "*":
			errs = append(errs, field.Invalid(at.Child("name"), s.Name, "is no wildcard; for everyone, name the group system:authenticated"))
		case s.Kind == rbacv1.GroupKind && s.Name == user.SystemPrivilegedGroup:
			errs = append(errs, field.Invalid(at.Child("name"), s.Name, "no deny rule binds this group"))
		case slices.Contains(spec.ExceptSubjects, s),
			slices.Contains(spec.ExceptSubjects, everyone) && s.Name != user.Anonymous && s.Name != user.AllUnauthenticated:
			errs = append(errs, field.Invalid(at.Child("name"), s.Name, "is exempt through exceptSubjects"))
		}
	}
	return errs
}

func (r *Registry) validateDenied(path *field.Path, rule *rbacv1.PolicyRule, spec *v1.DenyRuleSpec) field.ErrorList {
	var errs field.ErrorList
	namespaced := len(spec.Namespaces) > 0
	each := func(child string, values []string, pattern, want string) {
		for i, value := range values {
			if !regexp.MustCompile(`^(` + pattern + `)$`).MatchString(value) {
				errs = append(errs, field.Invalid(path.Child(child).Index(i), value, "can match nothing: "+want))
			}
		}
	}
	verbs := "get|list|watch|create|update|patch|delete|deletecollection|impersonate"
	// A cluster checks bind and escalate by itself, out of the gateway's sight.
	if slices.Equal(spec.Clusters, []string{kubeconfig.OwnContext}) {
		verbs += "|bind|escalate|issue|assign"
	}
	if len(rule.NonResourceURLs) > 0 {
		verbs = "get|head|post|put|patch|delete|options"
		if namespaced {
			errs = append(errs, field.Forbidden(path.Child("nonResourceURLs"), "can match nothing: a URL is in no namespace"))
		}
	}
	each("verbs", rule.Verbs, `\*|`+verbs, "the verbs that the gateway sees here are *, "+strings.ReplaceAll(verbs, "|", ", ")+
		"; bind, escalate, issue and assign take clusters: [gatehouse]")
	each("apiGroups", rule.APIGroups, `\*|[a-z0-9.-]*`, `it must be *, or a group without a version; "" is the core group`)
	each("resources", rule.Resources, `\*|[a-z0-9.-]+|(\*|[a-z0-9.-]+)/[^*\s]+`, "it must be like *, pods, pods/log or */log; pods/* is no wildcard")
	each("resourceNames", rule.ResourceNames, `[^*/\s]([^*/]*[^*/\s])?`, "names are exact, with no wildcard; leave the list out for all")
	each("nonResourceURLs", rule.NonResourceURLs, `\*|/[^*\s]*\*?`, "it must begin with / and may end in *")
	if len(errs) > 0 {
		return errs
	}
	if namespaced && !r.mayBeInNamespace(rule) {
		return field.ErrorList{field.Invalid(path.Child("resources"), rule.Resources, "can match nothing: they lie outside spec.namespaces, and any other")}
	}
	// A group without a dot cannot be a custom resource's, so what it lacks will not come.
	for _, resource := range r.unserved(rule) {
		if !slices.ContainsFunc(rule.APIGroups, func(group string) bool { return group == "*" || strings.Contains(group, ".") }) {
			errs = append(errs, field.Invalid(path.Child("resources"), resource,
				fmt.Sprintf("can match nothing: no cluster has it in the API groups %q; resources are plural, as `kubectl api-resources` lists them", rule.APIGroups)))
		}
	}
	return errs
}

func (r *Registry) mayBeInNamespace(rule *rbacv1.PolicyRule) bool {
	return slices.ContainsFunc(rule.Resources, func(written string) bool {
		resource, _, _ := strings.Cut(written, "/")
		return slices.ContainsFunc(rule.APIGroups, func(group string) bool {
			// A namespace counts as lying in itself.
			return resource == "namespaces" || !r.options.ClusterScoped(group, resource)
		})
	})
}

// unserved returns a rule's resources that no destination has in any of its groups.
func (r *Registry) unserved(rule *rbacv1.PolicyRule) []string {
	return slices.DeleteFunc(slices.Clone(rule.Resources), func(resource string) bool {
		// The last three exist only for RBAC.
		if strings.HasPrefix(resource, "*") || slices.Contains([]string{"users", "groups", "uids"}, resource) || strings.HasPrefix(resource, "userextras/") {
			return true
		}
		return slices.ContainsFunc(rule.APIGroups, func(group string) bool { return r.options.MayServe(group, strings.TrimSuffix(resource, "/self")) })
	})
}

func (r *Registry) warnOfUnknownResources(ctx context.Context, rule, _ *v1.DenyRule) error {
	for i := range rule.Spec.Rules {
		for _, resource := range r.unserved(&rule.Spec.Rules[i]) {
			warning.AddWarning(ctx, "", fmt.Sprintf("spec.rules[%d]: no cluster has the resource %q in those API groups so far", i, resource))
		}
	}
	return nil
}
