package policy

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/defaultroles"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// AbsentRoles warns of the bindings whose role is not in the files. exists, if not nil, says
// whether the gateway has it.
func AbsentRoles(set *manifest.Set, exists func(manifest.Key) bool) (warnings []string) {
	for _, e := range set.Entries {
		switch {
		case !e.IsBinding() || set.Has(e.Role()):
		case exists == nil && e.RoleRef.Kind == "ClusterRole" && slices.Contains(defaultroles.Names(), e.RoleRef.Name):
		case exists == nil:
			warnings = append(warnings,
				fmt.Sprintf("%s: its %s is not in these files; it grants nothing unless the gateway has that", e.Place, e.Role()))
		case !exists(e.Role()):
			warnings = append(warnings, fmt.Sprintf("%s: its %s is absent, so it grants nothing", e.Place, e.Role()))
		}
	}
	return warnings
}

// risk is a right that leads to more than it seems to.
type risk struct {
	rbacv1.PolicyRule
	what string
}

func risks() []risk {
	const writes = "create update patch"
	return []risk{
		{component.Rule("get list watch", "", "secrets"), "read secrets"},
		{component.Rule("create", "", "serviceaccounts/token"), "mint service accounts' tokens"},
		{component.Rule("create get", "", "pods/exec pods/attach nodes/proxy"), "run commands in containers"},
		{component.Rule("create", "", "pods"), "create pods, which can mount any secret of their namespace"},
		{component.Rule("impersonate", "", "users groups serviceaccounts"), "act as others"},
		{component.Rule("bind escalate", rbacv1.GroupName, "roles clusterroles"), "grant rights that it does not hold"},
		{component.Rule("update patch", "certificates.k8s.io", "certificatesigningrequests/approval"), "approve certificates"},
		{
			component.Rule(writes, "admissionregistration.k8s.io", "mutatingwebhookconfigurations validatingwebhookconfigurations"),
			"have every write sent to a webhook",
		},
		{component.Rule("issue", v1.GroupName, "users"), "issue credentials for others"},
		{component.Rule("assign", v1.GroupName, "groups"), "put users into groups"},
		{component.Rule(writes, v1.GroupName, "admissionpolicies"), "have every write on every cluster sent to a webhook"},
		{
			component.Rule("update patch delete deletecollection", v1.GroupName, "denyrules admissionpolicies certificaterevocations"),
			"lift the gateway's restrictions",
		},
	}
}

func overlap(granted, risky []string) bool {
	return slices.ContainsFunc(granted, func(entry string) bool {
		return entry == "*" || slices.ContainsFunc(risky, func(r string) bool {
			return r == entry || strings.HasPrefix(entry, "*/") && strings.HasSuffix(r, entry[1:])
		})
	})
}

// in reports whether a rule gives any part of the risky right.
func (r risk) in(rule rbacv1.PolicyRule) bool {
	return overlap(rule.Verbs, r.Verbs) && overlap(rule.APIGroups, r.APIGroups) && overlap(rule.Resources, r.Resources)
}

func allowsAnything(rule rbacv1.PolicyRule) bool {
	return slices.Contains(rule.Verbs, "*") && slices.Contains(rule.APIGroups, "*") && slices.Contains(rule.Resources, "*")
}

func risksOf(rule rbacv1.PolicyRule) (found []string) {
	if allowsAnything(rule) {
		return []string{"do anything"}
	}
	for _, r := range risks() {
		if r.in(rule) {
			found = append(found, r.what)
		}
	}
	if slices.ContainsFunc(rule.NonResourceURLs, func(url string) bool {
		services, prefix := routes.Services+"/", strings.TrimRight(url, "*")
		return prefix != url && strings.HasPrefix(services, prefix)
	}) {
		found = append(found, "reach every service, later ones too")
	}
	if len(found) == 0 &&
		(slices.Contains(rule.Verbs, "*") || slices.Contains(rule.Resources, "*") || slices.Contains(rule.APIGroups, "*")) {
		found = append(found, "use whatever its wildcard comes to cover")
	}
	return found
}

// Risks warns of rules that lead to further rights, and of bindings to everyone.
func Risks(set *manifest.Set) (warnings []string) {
	for _, e := range set.Entries {
		if e.RoleRef.Kind == "ClusterRole" && e.RoleRef.Name == defaultroles.Admin {
			warnings = append(warnings, fmt.Sprintf("%s: %s lets its subjects do anything", e.Place, defaultroles.Admin))
		}
		if e.AggregationRule != nil && slices.ContainsFunc(e.AggregationRule.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
			return len(s.MatchLabels)+len(s.MatchExpressions) == 0
		}) {
			warnings = append(warnings, fmt.Sprintf("%s: an empty selector gathers every role, so it lets its holder do anything", e.Place))
		}
		for i, rule := range e.Rules {
			// A custom verb may have any spelling, so this is no error.
			odd := func(verb string) bool { return strings.ContainsAny(verb, ", ") || verb != strings.ToLower(verb) }
			if at := slices.IndexFunc(rule.Verbs, odd); at >= 0 {
				warnings = append(warnings, fmt.Sprintf(
					"%s: rules[%d]: no request has the verb %q; verbs are in lower case, one to an entry", e.Place, i, rule.Verbs[at]))
			}
			if found := risksOf(rule); len(found) > 0 {
				limit := map[bool]string{true: " (by name only)"}[len(rule.ResourceNames) > 0]
				warnings = append(warnings, fmt.Sprintf("%s: rules[%d] lets its holder %s%s", e.Place, i, strings.Join(found, "; "), limit))
			}
		}
		for i, s := range e.Subjects {
			switch {
			case s.Name == user.Anonymous && s.Kind == rbacv1.UserKind, s.Name == user.AllUnauthenticated && s.Kind == rbacv1.GroupKind:
				warnings = append(warnings, fmt.Sprintf("%s: subjects[%d] is anyone without a credential", e.Place, i))
			case s.Kind == rbacv1.GroupKind && (s.Name == user.AllAuthenticated || s.Name == serviceaccount.AllServiceAccountsGroup):
				warnings = append(warnings, fmt.Sprintf("%s: subjects[%d] is everyone in %s", e.Place, i, s.Name))
			}
		}
	}
	return warnings
}
