package escalation

import (
	"errors"
	"flag"
	"fmt"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.nofailfile", "true")
	m.Run()
}

func TestUncoveredAgreesWithKubernetes(t *testing.T) {
	some := func(t *rapid.T, least int, values ...string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(values), least, 3).Draw(t, values[0])
	}
	rule := rapid.Custom(func(t *rapid.T) (r rbacv1.PolicyRule) {
		r.Verbs = some(t, 1, "get", "list", "*")
		kind := rapid.IntRange(0, 9).Draw(t, "kind")
		if kind < 3 {
			r.NonResourceURLs = some(t, 0, "/a", "/a*", "/a/b", "/a/**", "*", "")
		}
		if kind > 1 {
			r.APIGroups, r.Resources = some(t, 1, "", "apps", "*"), some(t, 0, "pods", "pods/log", "*/log", "*", "pods/*", "a/b/log")
		}
		if kind > 6 || kind == 0 {
			r.ResourceNames = some(t, 0, "web", "*", "")
		}
		return r
	})
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			held, wanted := rapid.SliceOfN(rule, 0, 12).Draw(t, "held"), rapid.SliceOfN(rule, 1, 2).Draw(t, "wanted")
			covered, _ := validation.Covers(held, wanted)
			missing, err := Uncovered(held, wanted)
			if err != nil || covered != (missing == nil) {
				t.Fatalf("Kubernetes says %t, and got %v, %v", covered, missing, err)
			}
			outcomes[covered]++
			if covered {
				continue
			}
			isHeld, _ := validation.Covers(held, []rbacv1.PolicyRule{*missing})
			isWanted, _ := validation.Covers(wanted, []rbacv1.PolicyRule{*missing})
			if isHeld || !isWanted && missing.NonResourceURLs == nil {
				t.Fatalf("%v is held or is not wanted", missing)
			}
		}
	})
	if outcomes[true] < 100 || outcomes[false] < 100 {
		t.Errorf("the outcomes were %v", outcomes)
	}
}

func numbered(count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint("v", i))
	}
	return values
}

func TestAWideRuleIsNotMultipliedOut(t *testing.T) {
	values := numbered(2000)
	wide := []rbacv1.PolicyRule{{Verbs: values, APIGroups: values, Resources: values, ResourceNames: values}}
	narrower := []rbacv1.PolicyRule{{Verbs: values, APIGroups: values, Resources: values[1:]}}
	if missing, err := Uncovered(wide, wide); missing != nil || err != nil {
		t.Errorf("it does not cover itself: %v, %v", missing, err)
	}
	if missing, err := Uncovered(narrower, wide); missing == nil || missing.Resources[0] != "v0" || err != nil {
		t.Errorf("got %v, %v", missing, err)
	}
	var varied []rbacv1.PolicyRule
	for i := range 300 {
		all := []string{"*"}
		varied = append(varied, rbacv1.PolicyRule{Verbs: values[i : i+1], APIGroups: all, Resources: all},
			rbacv1.PolicyRule{Verbs: all, APIGroups: values[i : i+1], Resources: all})
	}
	if _, err := Uncovered(varied, wide); !errors.Is(err, ErrTooComplex) {
		t.Errorf("rules that tell every pair apart got %v", err)
	}
}
