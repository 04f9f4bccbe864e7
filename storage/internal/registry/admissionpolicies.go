package registry

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/routes"
)

const (
	// With the cost limit of one expression, these bound the work of a policy.
	maxValidations = 32
	maxExpression  = 8 << 10

	defaultWebhookSeconds, maxWebhookSeconds = 10, 30
)

func (r *Registry) admissionPolicyKind() kind[*v1.AdmissionPolicy] {
	return kind[*v1.AdmissionPolicy]{
		name:      v1.GroupVersion().WithKind("AdmissionPolicy").GroupKind(),
		resource:  AdmissionPoliciesResource,
		newObject: func() *v1.AdmissionPolicy { return &v1.AdmissionPolicy{} },
		newList:   func() runtime.Object { return &v1.AdmissionPolicyList{} },
		validate:  r.validateAdmissionPolicy,
		authorize: func(ctx context.Context, policy, _ *v1.AdmissionPolicy) error {
			r.warnOfRule(ctx, policy)
			if r.options.PoliciesOff {
				warning.AddWarning(ctx, "", "this policy has no effect: the gateway's admission.hooks leaves out AdmissionPolicy")
			}
			return nil
		},
		table: table[*v1.AdmissionPolicy]{
			{name: "Mode", description: "Whether it refuses, warns or only audits.", cell: func(p *v1.AdmissionPolicy) string {
				return string(p.Spec.Mode)
			}},
			{name: "Resources", description: "What it judges.", cell: func(p *v1.AdmissionPolicy) string {
				var resources []string
				for _, rule := range p.Spec.Rules {
					resources = append(resources, rule.Resources...)
				}
				return listCell(resources...)
			}},
			{name: "Clusters", description: "Where it holds.", cell: func(p *v1.AdmissionPolicy) string {
				return placeCell(p.Spec.Clusters, p.Spec.ClusterSelector)
			}},
			{name: "Namespaces", description: "Where it holds.", cell: func(p *v1.AdmissionPolicy) string {
				return placeCell(p.Spec.Namespaces, p.Spec.NamespaceSelector)
			}},
			{name: "Webhook", description: "Whom it asks.", wide: true, cell: func(p *v1.AdmissionPolicy) string {
				if p.Spec.Webhook == nil {
					return listCell()
				}
				return p.Spec.Webhook.URL
			}},
		},
	}
}

func defaultAdmissionPolicy(policy *v1.AdmissionPolicy) {
	defaultSelection(policy.Spec.Subjects, policy.Spec.ExceptSubjects, &policy.Spec.Mode)
	if webhook := policy.Spec.Webhook; webhook != nil {
		webhook.FailurePolicy = cmp.Or(webhook.FailurePolicy, v1.FailurePolicyFail)
		webhook.TimeoutSeconds = cmp.Or(webhook.TimeoutSeconds, defaultWebhookSeconds)
	}
}

func (r *Registry) validateAdmissionPolicy(policy, old *v1.AdmissionPolicy) field.ErrorList {
	spec, path := &policy.Spec, field.NewPath("spec")
	var before v1.AdmissionPolicySpec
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
		rbaccheck.Invalid(field.NewPath("metadata", "name"), policy.Name, apivalidation.NameIsDNSSubdomain(policy.Name, false)),
		r.validateSelection(path, selected, before.Clusters),
	)
	if len(spec.Rules) == 0 {
		errs = append(errs, field.Required(path.Child("rules"), "without rules nothing is judged"))
	}
	for i, rule := range spec.Rules {
		faults := validateAdmissionRule(path.Child("rules").Index(i), rule)
		kept := isAmong(rule, before.Rules) && slices.Equal(spec.Namespaces, before.Namespaces) &&
			(spec.NamespaceSelector == nil) == (before.NamespaceSelector == nil)
		if len(faults) == 0 && !kept {
			faults = r.validateServed(path.Child("rules").Index(i), rule.APIGroups, rule.Resources, selected.inNamespaces())
		}
		errs = append(errs, faults...)
	}
	switch {
	case (len(spec.Validations) == 0) == (spec.Webhook == nil):
		return append(errs, field.Required(path.Child("validations"), "a policy has either validations or a webhook"))
	case spec.Webhook != nil:
		return append(errs, validateWebhook(path.Child("webhook"), spec)...)
	case len(spec.Validations) > maxValidations:
		return append(errs, field.TooMany(path.Child("validations"), len(spec.Validations), maxValidations))
	}
	for i, validation := range spec.Validations {
		at := path.Child("validations").Index(i)
		errs = append(errs, r.validateDisplayText(at.Child("message"), validation.Message)...)
		if len(validation.Expression) > maxExpression {
			errs = append(errs, field.TooLong(at.Child("expression"), "", maxExpression))
		} else if err := r.options.CheckExpression(validation.Expression); err != nil {
			errs = append(errs, field.Invalid(at.Child("expression"), field.OmitValueType{}, err.Error()))
		}
	}
	return errs
}

func validateAdmissionRule(path *field.Path, rule v1.AdmissionRule) field.ErrorList {
	errs := slices.Concat(
		validateGroups(path, rule.APIGroups),
		matching(path.Child("resources"), rule.Resources, `(\*|[a-z0-9.-]+)(/(\*|[a-z0-9.-]+))?`,
			"it must be like pods, pods/exec, pods/*, * or */*"),
		matching(path.Child("operations"), rule.Operations, `\*|CREATE|UPDATE|DELETE|CONNECT`,
			"the operations are CREATE, UPDATE, DELETE, CONNECT and *"),
	)
	if len(rule.APIGroups) == 0 || len(rule.Resources) == 0 || len(rule.Operations) == 0 {
		errs = append(errs, field.Required(path, `a rule needs apiGroups, resources and operations; "" is the core group`))
	}
	if len(errs) > 0 || slices.Contains(rule.Operations, "*") {
		return errs
	}
	inCore := slices.Contains(rule.APIGroups, "") || slices.Contains(rule.APIGroups, "*")
	connects := slices.Contains(rule.Operations, "CONNECT")
	writes := slices.ContainsFunc(rule.Operations, func(operation string) bool { return operation != "CONNECT" })
	for i, resource := range rule.Resources {
		_, subresource, _ := strings.Cut(resource, "/")
		isStream := inCore && effect.OfCoreSubresource(subresource).Has(effect.Connects)
		if subresource != "*" && (isStream && !connects || !isStream && !writes) {
			errs = append(errs, field.Invalid(path.Child("resources").Index(i), resource,
				"can match nothing: CONNECT is the operation of the core group's subresources "+
					"exec, attach, portforward and proxy, and of nothing else"))
		}
	}
	return errs
}

func validateWebhook(path *field.Path, spec *v1.AdmissionPolicySpec) field.ErrorList {
	webhook := spec.Webhook
	errs := rbaccheck.OneOf(path.Child("failurePolicy"), string(webhook.FailurePolicy),
		string(v1.FailurePolicyFail), string(v1.FailurePolicyIgnore))
	// The values are left out: they may hold a password or a key.
	if u, err := url.Parse(webhook.URL); err != nil || u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || strings.ContainsAny(webhook.URL, "?# ") {
		errs = append(errs, field.Invalid(path.Child("url"), field.OmitValueType{}, "must have the form https://HOST[:PORT][/PATH]"))
	}
	if _, err := certutil.ParseCertsPEM(webhook.CABundle); len(webhook.CABundle) > 0 &&
		(err != nil || strings.Contains(string(webhook.CABundle), "PRIVATE KEY")) {
		errs = append(errs, field.Invalid(path.Child("caBundle"), field.OmitValueType{}, "must be PEM certificates and no key, in base64"))
	}
	if webhook.TimeoutSeconds < 1 || webhook.TimeoutSeconds > maxWebhookSeconds {
		errs = append(errs, field.Invalid(path.Child("timeoutSeconds"), webhook.TimeoutSeconds, "must be between 1 and 30"))
	}
	if webhook.Mutating && !slices.Equal(spec.Clusters, []string{routes.OwnAPIName}) {
		errs = append(errs, field.Forbidden(path.Child("mutating"),
			"takes clusters: [gatehouse]; to change a cluster's objects, use a MutatingWebhookConfiguration in that cluster"))
	}
	return errs
}
