package registry

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// A mistake in an RBAC rule grants nothing and is soon noticed. One in a deny rule or an
// admission policy refuses nothing and is not, so what can never match is an error. What
// matches nothing as things stand gets a warning.

// selection is whom and where such a rule binds, and how strictly.
type selection struct {
	subjects, except                   []rbacv1.Subject
	clusters, namespaces               []string
	clusterSelector, namespaceSelector *metav1.LabelSelector
	mode                               v1.Mode
}

// inNamespaces reports whether the rule holds only in some namespaces, and so on nothing outside them.
func (s selection) inNamespaces() bool { return len(s.namespaces) > 0 || s.namespaceSelector != nil }

func defaultSelection(subjects, except []rbacv1.Subject, mode *v1.Mode) {
	rbaccheck.DefaultBinding(&rbacv1.RoleRef{}, subjects)
	rbaccheck.DefaultBinding(&rbacv1.RoleRef{}, except)
	*mode = cmp.Or(*mode, v1.ModeEnforce)
}

// validateSelection takes the clusters that the object named before, since one that has
// been taken away must not make it impossible to edit.
func (r *Registry) validateSelection(path *field.Path, s selection, before []string) field.ErrorList {
	errs := rbaccheck.OneOf(path.Child("mode"), string(s.mode), string(v1.ModeEnforce), string(v1.ModeWarn), string(v1.ModeAudit))
	errs = slices.Concat(errs,
		validateClusters(path.Child("clusters"), s.clusters, slices.Concat(r.options.Clusters(), []string{routes.OwnAPIName}, before)),
		validateNamespaces(path.Child("namespaces"), s.namespaces),
		r.validateSelector(path.Child("clusterSelector"), s.clusterSelector, "clusters", s.clusters),
		r.validateSelector(path.Child("namespaceSelector"), s.namespaceSelector, "namespaces", s.namespaces),
	)
	if s.namespaceSelector != nil && slices.Contains(s.clusters, routes.OwnAPIName) {
		errs = append(errs, field.Forbidden(path.Child("namespaceSelector"),
			"no selector matches the gateway's own API; take gatehouse out of clusters, and give it a rule of its own"))
	}
	for i, subject := range s.except {
		errs = append(errs, rbaccheck.Subject(path.Child("exceptSubjects").Index(i), subject, false)...)
		if identity.IsAgentGroup(subject.Name) {
			errs = append(errs, field.Invalid(path.Child("exceptSubjects").Index(i).Child("name"), subject.Name,
				"anyone can run an agent, and would escape the rule by it"))
		}
	}
	everyone := rbacv1.Subject{Kind: rbacv1.GroupKind, APIGroup: rbacv1.GroupName, Name: user.AllAuthenticated}
	for i, subject := range s.subjects {
		at := path.Child("subjects").Index(i)
		errs = append(errs, rbaccheck.Subject(at, subject, false)...)
		switch {
		case subject.Name == "*":
			errs = append(errs, field.Invalid(at.Child("name"), subject.Name,
				"is no wildcard; for everyone, name the group system:authenticated"))
		case slices.Contains(s.except, subject),
			slices.Contains(s.except, everyone) && subject.Name != user.Anonymous && subject.Name != user.AllUnauthenticated:
			errs = append(errs, field.Invalid(at.Child("name"), subject.Name, "is exempt through exceptSubjects"))
		}
	}
	return errs
}

// validateClusters does not list the known ones, which may be thousands, and which not everyone may see.
func validateClusters(path *field.Path, names, known []string) (errs field.ErrorList) {
	isKnown := sets.New(known...)
	for i, name := range names {
		if !isKnown.Has(name) {
			errs = append(errs, field.Invalid(path.Index(i), name, "must be one of the clusters that `gatehouse cluster list` shows"))
		}
	}
	return errs
}

func validateNamespaces(path *field.Path, names []string) (errs field.ErrorList) {
	for i, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			errs = append(errs, field.Invalid(path.Index(i), name, "must be the exact name of a namespace; there are no wildcards"))
		}
	}
	return errs
}

// validateSelector checks a rule's selector, which may be nil, beside the list of names whose place it takes.
func (r *Registry) validateSelector(path *field.Path, written *metav1.LabelSelector, list string, names []string) field.ErrorList {
	if written == nil {
		return nil
	}
	if len(names) > 0 {
		return field.ErrorList{field.Forbidden(path, "takes the place of "+list+"; set one of them")}
	}
	if errs := selector.Validate(path, written); len(errs) > 0 {
		return errs
	}
	return r.needFormat2(path, selector.Describe(written), "")
}

func matching(path *field.Path, values []string, pattern, want string) (errs field.ErrorList) {
	if len(values) == 0 {
		return nil
	}
	whole := regexp.MustCompile(`^(` + pattern + `)$`)
	for i, value := range values {
		if !whole.MatchString(value) {
			errs = append(errs, field.Invalid(path.Index(i), value, "can match nothing: "+want))
		}
	}
	return errs
}

func validateGroups(rule *field.Path, groups []string) field.ErrorList {
	return matching(rule.Child("apiGroups"), groups, `\*|[a-z0-9.-]*`, `it must be *, or a group without a version; "" is the core group`)
}

// validateRuleSize bounds the work of holding a rule's entries against each other and against the clusters.
func validateRuleSize(path *field.Path, s selection, rules int, pairs int) field.ErrorList {
	const maxRules, maxSubjects, maxPairs = 500, 2000, 50_000
	switch {
	case rules > maxRules:
		return field.ErrorList{field.TooMany(path.Child("rules"), rules, maxRules)}
	case len(s.except) > maxSubjects:
		return field.ErrorList{field.TooMany(path.Child("exceptSubjects"), len(s.except), maxSubjects)}
	case pairs > maxPairs:
		return field.ErrorList{field.Forbidden(path.Child("rules"),
			fmt.Sprintf("they pair an API group with a resource more than %d times; use * or split them up", maxPairs))}
	}
	return nil
}

// isAmong reports whether an update keeps one of an object's rules. Such a rule is not held against the
// clusters again: a resource that has gone since must not make the object impossible to edit.
func isAmong[T any](rule T, before []T) bool {
	return slices.ContainsFunc(before, func(old T) bool { return equality.Semantic.DeepEqual(old, rule) })
}

// validateServed holds a well-formed rule's resources against those that exist.
func (r *Registry) validateServed(path *field.Path, groups, resources []string, namespaced bool) (errs field.ErrorList) {
	if namespaced && !r.mayBeInNamespace(groups, resources) {
		return field.ErrorList{field.Invalid(path.Child("resources"), resources,
			"can match nothing: they lie outside spec.namespaces, and any other")}
	}
	// A group without a dot cannot be a custom resource's, so what it lacks will not come.
	if slices.ContainsFunc(groups, func(group string) bool { return group == "*" || strings.Contains(group, ".") }) {
		return nil
	}
	for _, resource := range r.unserved(groups, resources) {
		errs = append(errs, field.Invalid(path.Child("resources"), resource,
			fmt.Sprintf("can match nothing: no cluster has it in the API groups %q; "+
				"resources are plural, as `kubectl api-resources` lists them", groups)))
	}
	return errs
}

func (r *Registry) mayBeInNamespace(groups, resources []string) bool {
	return slices.ContainsFunc(resources, func(written string) bool {
		resource, _, _ := strings.Cut(written, "/")
		return slices.ContainsFunc(groups, func(group string) bool {
			// A namespace counts as lying in itself.
			return resource == "namespaces" || !r.options.ClusterScoped(group, resource)
		})
	})
}

// unserved returns the resources that no destination has in any of the groups.
func (r *Registry) unserved(groups, resources []string) []string {
	return slices.DeleteFunc(slices.Clone(resources), func(resource string) bool {
		// The last three exist only for RBAC.
		if strings.HasPrefix(resource, "*") || slices.Contains([]string{"users", "groups", "uids"}, resource) ||
			strings.HasPrefix(resource, "userextras/") {
			return true
		}
		resource = strings.TrimSuffix(strings.TrimSuffix(resource, "/self"), "/*")
		return slices.ContainsFunc(groups, func(group string) bool { return r.options.MayServe(group, resource) })
	})
}

// warnOfRule passes on what is doubtful about a rule, and yet no error: what it names may come to exist.
func (r *Registry) warnOfRule(ctx context.Context, rule runtime.Object) {
	if r.options.RuleWarnings == nil {
		return
	}
	for _, text := range r.options.RuleWarnings(ctx, rule) {
		warning.AddWarning(ctx, "", text)
	}
}

// placeCell words where something holds: by a list of names, or else by a selector.
func placeCell(names []string, written *metav1.LabelSelector) string {
	switch {
	case written != nil:
		return selector.Describe(written)
	case len(names) == 0:
		return "<all>"
	}
	return listCell(names...)
}
