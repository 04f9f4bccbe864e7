package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
)

func object(kind, name string) *manifest.Object {
	return &manifest.Object{
		TypeMeta:   metav1.TypeMeta{Kind: kind},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{setLabel: "default"}},
	}
}

func role(name string, verbs ...string) *manifest.Object {
	o := object("ClusterRole", name)
	for _, verb := range verbs {
		o.Rules = append(o.Rules, rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: []string{"/x"}})
	}
	return o
}

func binding(name, role string, users ...string) *manifest.Object {
	o := object("ClusterRoleBinding", name)
	o.RoleRef = rbacv1.RoleRef{Kind: "ClusterRole", Name: role}
	for _, user := range users {
		o.Subjects = append(o.Subjects, rbacv1.Subject{Kind: "User", Name: user})
	}
	return o
}

func stateOf(objects ...*manifest.Object) state {
	s := state{}
	for _, o := range objects {
		s[o.Key()] = o
	}
	return s
}

// In a drawn policy, a deny rule's spec is a list of the requests that it refuses.
func drawPolicy(t *rapid.T) state {
	some := func(words string) []string {
		return slices.DeleteFunc(strings.Fields(words), func(word string) bool { return !rapid.Bool().Draw(t, word) })
	}
	one := func(words string) string { return rapid.SampledFrom(strings.Fields(words)).Draw(t, "one") }
	var objects []*manifest.Object
	for _, name := range some("r1 r2 r3") {
		o := role(name, some("get put post")...)
		o.Labels["tier"] = one("a b")
		if one("plain plain aggregated") == "aggregated" {
			selector := metav1.LabelSelector{MatchLabels: map[string]string{"tier": one("a b")}}
			o.Rules, o.AggregationRule = nil, &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{selector}}
		}
		objects = append(objects, o)
	}
	for _, name := range some("b1 b2 b3") {
		objects = append(objects, binding(name, one("r1 r2 r3"), some("u v w")...))
	}
	for _, name := range some("d1 d2") {
		o := object("DenyRule", name)
		o.Spec, _ = json.Marshal(some("u:get u:put v:get w:post"))
		objects = append(objects, o)
	}
	return stateOf(objects...)
}

// allowedBy shares no code with what it tests.
func allowedBy(s state) sets.Set[string] {
	allowed, denied := sets.New[string](), sets.New[string]()
	for _, o := range s {
		var refused []string
		json.Unmarshal(o.Spec, &refused)
		denied.Insert(refused...)
		reached := []*manifest.Object{s[manifest.Key{Kind: "ClusterRole", Name: o.RoleRef.Name}]}
		for i := 0; i < len(reached) && reached[0] != nil; i++ {
			for _, other := range s {
				if rule := reached[i].AggregationRule; rule != nil && !slices.Contains(reached, other) &&
					other.Labels["tier"] == rule.ClusterRoleSelectors[0].MatchLabels["tier"] {
					reached = append(reached, other)
				}
			}
			for _, rule := range reached[i].Rules {
				for _, subject := range o.Subjects {
					allowed.Insert(subject.Name + ":" + rule.Verbs[0])
				}
			}
		}
	}
	return allowed.Difference(denied)
}

// changesBetween lists them as a plan does: writes by kind, and then deletions.
func changesBetween(old, next state) (changes []change) {
	for _, o := range next.sorted() {
		if text(old[o.Key()]) != text(o) {
			changes = append(changes, change{old: old[o.Key()], new: o})
		}
	}
	for _, o := range slices.Backward(old.sorted()) {
		if next[o.Key()] == nil && o.Labels[setLabel] != "" {
			changes = append(changes, change{old: o})
		}
	}
	return changes
}

// walk returns the state after each step, having checked the steps and where they end.
func walk(t *rapid.T, old, next state) []state {
	either, states := allowedBy(old).Union(allowedBy(next)), []state{old}
	for i, step := range order(old, changesBetween(old, next), "default") {
		now := states[i]
		if text(now[step.key()]) != text(step.old) {
			t.Fatalf("step %d expects\n%sand finds\n%s", i, text(step.old), text(now[step.key()]))
		}
		states = append(states, now.after([]change{step}))
		if more := allowedBy(states[i+1]).Difference(either); len(more) > 0 {
			t.Fatalf("step %d, on %s, allows %v", i, step.key(), sets.List(more))
		}
	}
	if last := states[len(states)-1]; !maps.EqualFunc(last, next, func(a, b *manifest.Object) bool { return text(a) == text(b) }) {
		t.Fatalf("it ends with %v", slices.Collect(maps.Keys(last)))
	}
	return states
}

func TestNoStepAllowsWhatBothPoliciesRefuse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 2 {
			next := drawPolicy(t)
			interrupted := rapid.SampledFrom(walk(t, drawPolicy(t), next)).Draw(t, "interrupted")
			walk(t, interrupted, next)
			walk(t, interrupted, drawPolicy(t))
		}
	})
}

func TestWhoeverStaysKeepsTheirRightsThroughout(t *testing.T) {
	old := stateOf(role("r", "get"), binding("b", "r", "stays", "leaves"))
	for name, next := range map[string]state{
		"the role gains a rule, and a subject is swapped": stateOf(role("r", "get", "put"), binding("b", "r", "stays", "joins")),
		"the binding is renamed, and the role gains":      stateOf(role("r", "get", "put"), binding("c", "r", "stays")),
		"both are renamed": stateOf(role("s", "get"), binding("c", "s", "stays")),
	} {
		now := old
		for _, step := range order(old, changesBetween(old, next), "default") {
			now = now.after([]change{step})
			if !allowedBy(now).Has("stays:get") {
				t.Errorf("%s: the right is lost at %s", name, step.key())
			}
		}
	}
}
