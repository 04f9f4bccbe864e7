package suggest

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Manifests returns a role and a binding for each namespace that the actions were in,
// and for the cluster. With anyName, rights are not tied to objects' names.
func Manifests(user string, actions sets.Set[v1.Action], anyName bool) ([]byte, error) {
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: user}
	if namespace, name, err := serviceaccount.SplitUsername(user); err == nil {
		subject = rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	// A name may not hold "/" or "%".
	name := "suggested:" + strings.ReplaceAll(url.PathEscape(user), "%", "_")
	byNamespace := group(actions, anyName)
	var out []byte
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		kind, meta := "Role", metav1.ObjectMeta{Name: name, Namespace: namespace}
		if namespace == "" {
			kind = "ClusterRole"
		}
		typed := func(kind string) metav1.TypeMeta {
			return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
		}
		// The cluster-wide kinds have the same fields.
		role, err := yaml.Marshal(rbacv1.Role{TypeMeta: typed(kind), ObjectMeta: meta, Rules: rules(byNamespace[namespace])})
		if err != nil {
			return nil, err
		}
		binding, err := yaml.Marshal(rbacv1.RoleBinding{
			TypeMeta: typed(kind + "Binding"), ObjectMeta: meta,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}, Subjects: []rbacv1.Subject{subject},
		})
		if err != nil {
			return nil, err
		}
		out = fmt.Appendf(out, "---\n%s---\n%s", role, binding)
	}
	return out, nil
}

// group leaves out each action that a wider one covers, and returns the verbs of the
// rest, by namespace and by an action without a verb.
func group(actions sets.Set[v1.Action], anyName bool) map[string]map[v1.Action]sets.Set[string] {
	kept := sets.New[v1.Action]()
	for action := range actions {
		if anyName && action.Verb != "impersonate" {
			action.Name = ""
		}
		kept.Insert(action)
	}
	grouped := map[string]map[v1.Action]sets.Set[string]{}
	for action := range kept {
		unnamed, everywhere, both := action, action, action
		unnamed.Name, everywhere.Namespace, both.Name, both.Namespace = "", "", "", ""
		covered := slices.ContainsFunc([]v1.Action{unnamed, everywhere, both}, func(wider v1.Action) bool {
			return wider != action && kept.Has(wider)
		})
		if covered || action.Namespace != "" && len(validation.IsDNS1123Label(action.Namespace)) > 0 {
			continue
		}
		verb, namespace := action.Verb, action.Namespace
		action.Verb = ""
		if grouped[namespace] == nil {
			grouped[namespace] = map[v1.Action]sets.Set[string]{}
		}
		grouped[namespace][action] = grouped[namespace][action].Union(sets.New(verb))
	}
	return grouped
}

// rules joins first the names, and then the resources, that share everything else, so
// no rule allows a combination that did not occur.
func rules(verbs map[v1.Action]sets.Set[string]) []rbacv1.PolicyRule {
	var all []rbacv1.PolicyRule
	for _, a := range slices.SortedFunc(maps.Keys(verbs), func(x, y v1.Action) int {
		return strings.Compare(fmt.Sprintf("%q", x), fmt.Sprintf("%q", y))
	}) {
		rule := rbacv1.PolicyRule{Verbs: sets.List(verbs[a])}
		if a.Path != "" {
			rule.NonResourceURLs = []string{a.Path}
		} else {
			rule.APIGroups, rule.Resources = []string{a.APIGroup}, []string{strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")}
		}
		if a.Name != "" {
			rule.ResourceNames = []string{a.Name}
		}
		all = append(all, rule)
	}
	all = join(all, func(r *rbacv1.PolicyRule) *[]string { return &r.ResourceNames })
	all = join(all, func(r *rbacv1.PolicyRule) *[]string { return &r.Resources })
	return join(all, func(r *rbacv1.PolicyRule) *[]string { return &r.NonResourceURLs })
}

func join(rules []rbacv1.PolicyRule, field func(*rbacv1.PolicyRule) *[]string) (joined []rbacv1.PolicyRule) {
	at := map[string]int{}
	for _, rule := range rules {
		rest := rule
		*field(&rest) = nil
		key := fmt.Sprintf("%q", rest)
		if i, ok := at[key]; ok && len(*field(&rule)) > 0 {
			*field(&joined[i]) = append(*field(&joined[i]), *field(&rule)...)
			continue
		}
		if len(*field(&rule)) > 0 {
			at[key] = len(joined)
		}
		joined = append(joined, rule)
	}
	return joined
}
