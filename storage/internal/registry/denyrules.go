package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/condition"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func (r *Registry) denyRuleKind() kind[*v1.DenyRule] {
	return kind[*v1.DenyRule]{
		name:      v1.GroupVersion().WithKind("DenyRule").GroupKind(),
		resource:  DenyRulesResource,
		newObject: func() *v1.DenyRule { return &v1.DenyRule{} },
		newList:   func() runtime.Object { return &v1.DenyRuleList{} },
		validate:  r.validateDenyRule,
		authorize: func(ctx context.Context, rule, _ *v1.DenyRule) error {
			r.warnOfRule(ctx, rule)
			return nil
		},
		revokes: func(*v1.DenyRule) bool { return true },
		table: table[*v1.DenyRule]{
			{name: "Mode", description: "Whether it refuses, warns or only audits.", cell: func(d *v1.DenyRule) string {
				return string(d.Spec.Mode)
			}},
			{
				name: "Subjects", description: "Whom it applies to.",
				cell: func(d *v1.DenyRule) string { return subjectsCell(d.Spec.Subjects) },
			},
			{name: "Clusters", description: "Where it holds.", cell: func(d *v1.DenyRule) string {
				return placeCell(d.Spec.Clusters, d.Spec.ClusterSelector)
			}},
			{name: "Namespaces", description: "Where it holds.", cell: func(d *v1.DenyRule) string {
				return placeCell(d.Spec.Namespaces, d.Spec.NamespaceSelector)
			}},
			{name: "Effect", description: "Whether it refuses or redacts.", wide: true, cell: func(d *v1.DenyRule) string {
				return string(cmp.Or(d.Spec.Effect, v1.EffectRefuse))
			}},
			{name: "Unless", description: "When it yields.", wide: true, cell: func(d *v1.DenyRule) string {
				if d.Spec.Unless == nil {
					return listCell()
				}
				return condition.Compile(d.Spec.Unless).String()
			}},
			{name: "Message", description: "What the refused are told.", wide: true, cell: func(d *v1.DenyRule) string {
				return listCell(d.Spec.Message)
			}},
		},
	}
}

func defaultDenyRule(rule *v1.DenyRule) {
	defaultSelection(rule.Spec.Subjects, rule.Spec.ExceptSubjects, &rule.Spec.Mode)
	if rule.Spec.Unless != nil {
		defaultApprovers(rule.Spec.Unless.Approvers)
	}
}

func (r *Registry) validateDenyRule(rule, old *v1.DenyRule) field.ErrorList {
	spec, path := &rule.Spec, field.NewPath("spec")
	var before v1.DenyRuleSpec
	if old != nil {
		before = old.Spec
	}
	selected := selection{spec.Subjects, spec.ExceptSubjects, spec.Clusters, spec.Namespaces, spec.ClusterSelector,
		spec.NamespaceSelector, spec.Mode}
	pairs := 0
	for _, rule := range spec.Rules {
		pairs += len(rule.APIGroups) * len(rule.Resources)
	}
	if errs := validateRuleSize(path, selected, len(spec.Rules), pairs); errs != nil {
		return errs
	}
	errs := slices.Concat(
		rbaccheck.Invalid(field.NewPath("metadata", "name"), rule.Name, apivalidation.NameIsDNSSubdomain(rule.Name, false)),
		r.validateDisplayText(path.Child("message"), spec.Message),
		r.validateSelection(path, selected, before.Clusters),
		r.validateEffect(path, spec),
		condition.Validate(path.Child("unless"), spec.Unless),
	)
	if spec.Unless != nil {
		errs = append(errs, r.needFormat2(path.Child("unless"), "conditions", "")...)
	}
	if spec.Unless != nil && spec.Unless.Approvers != nil && len(errs) == 0 {
		errs = validateOthersApprove(path.Child("unless", "approvers"), spec.Unless.Approvers, spec.Subjects)
	}
	if len(spec.Subjects) == 0 {
		errs = append(errs, field.Required(path.Child("subjects"), "for everyone, name the group system:authenticated"))
	}
	for i, s := range spec.Subjects {
		if s.Kind == rbacv1.GroupKind && s.Name == user.SystemPrivilegedGroup {
			errs = append(errs, field.Invalid(path.Child("subjects").Index(i).Child("name"), s.Name, "no deny rule applies to this group"))
		}
	}
	if len(spec.Rules) == 0 {
		errs = append(errs, field.Required(path.Child("rules"), "without rules nothing is refused"))
	}
	errs = append(errs, rbaccheck.Rules(path.Child("rules"), spec.Rules, false)...)
	for i, denied := range spec.Rules {
		faults := validateDenied(path.Child("rules").Index(i), &denied, spec)
		kept := isAmong(denied, before.Rules) && slices.Equal(spec.Namespaces, before.Namespaces) &&
			(spec.NamespaceSelector == nil) == (before.NamespaceSelector == nil)
		if len(faults) == 0 && !kept {
			faults = r.validateServed(path.Child("rules").Index(i), denied.APIGroups, denied.Resources, selected.inNamespaces())
		}
		errs = append(errs, faults...)
	}
	return errs
}

func (r *Registry) validateEffect(path *field.Path, spec *v1.DenyRuleSpec) field.ErrorList {
	if spec.Effect != v1.EffectRedact {
		return rbaccheck.OneOf(path.Child("effect"), string(cmp.Or(spec.Effect, v1.EffectRefuse)), string(v1.EffectRefuse),
			string(v1.EffectRedact))
	}
	errs := r.needFormat2(path.Child("effect"), string(spec.Effect), "")
	if spec.Unless != nil && spec.Unless.Approvers != nil {
		errs = append(errs, field.Forbidden(path.Child("unless", "approvers"),
			"a rule that redacts holds no request; use liftedByGrant, or the effect Refuse"))
	}
	for i, rule := range spec.Rules {
		at := path.Child("rules").Index(i)
		only := func(name string, values []string, allowed ...string) {
			if slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(allowed, value) }) {
				errs = append(errs, field.Invalid(at.Child(name), values,
					fmt.Sprintf("with the effect Redact it may hold only %q", allowed)))
			}
		}
		only("apiGroups", rule.APIGroups, "")
		only("resources", rule.Resources, "secrets", "configmaps")
		only("verbs", rule.Verbs, "get", "list", "watch")
		if len(rule.NonResourceURLs) > 0 {
			errs = append(errs, field.Forbidden(at.Child("nonResourceURLs"), "only secrets and configmaps can be redacted"))
		}
	}
	return errs
}

func validateDenied(path *field.Path, rule *rbacv1.PolicyRule, spec *v1.DenyRuleSpec) field.ErrorList {
	var errs field.ErrorList
	verbs := "get|list|watch|create|update|patch|delete|deletecollection|impersonate"
	// A cluster checks bind and escalate by itself, out of the gateway's sight.
	if slices.Equal(spec.Clusters, []string{routes.OwnAPIName}) {
		verbs += "|bind|escalate|issue|assign"
	}
	if len(rule.NonResourceURLs) > 0 {
		verbs = "get|head|post|put|patch|delete|options"
		if len(spec.Namespaces) > 0 || spec.NamespaceSelector != nil {
			errs = append(errs, field.Forbidden(path.Child("nonResourceURLs"), "can match nothing: a URL is in no namespace"))
		}
	}
	return slices.Concat(errs,
		matching(path.Child("verbs"), rule.Verbs, `\*|`+verbs,
			"the verbs that the gateway sees here are *, "+strings.ReplaceAll(verbs, "|", ", ")+
				"; bind, escalate, issue and assign take clusters: [gatehouse]"),
		validateGroups(path, rule.APIGroups),
		matching(path.Child("resources"), rule.Resources, `\*|[a-z0-9.-]+|(\*|[a-z0-9.-]+)/[^*\s]+`,
			"it must be like *, pods, pods/log or */log; pods/* is no wildcard"),
		matching(path.Child("resourceNames"), rule.ResourceNames, `[^*/\s]([^*/]*[^*/\s])?`,
			"names are exact, with no wildcard; leave the list out for all"),
		matching(path.Child("nonResourceURLs"), rule.NonResourceURLs, `\*|/[^*\s]*\*?`, "it must begin with / and may end in *"),
	)
}
