package escalation

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

func TestScopesBoundWhatATokenGivesAway(t *testing.T) {
	roles := map[string][]rbacv1.PolicyRule{
		"all":     {component.Rule("*", "*", "*")},
		"logs":    {{Verbs: []string{"get"}, NonResourceURLs: []string{"/logs"}}},
		"pods":    {component.Rule("get list", "", "pods pods/log")},
		"secrets": {component.Rule("get", "", "secrets")},
	}
	for _, c := range []struct {
		scopes, namespace, role string
		within                  bool
	}{
		{"", "", "all", true},
		{"role:all:*:!", "", "all", true},
		{"role:all:shop:!", "shop", "secrets", true},
		{"role:all:shop:!", "other", "pods", false},
		{"role:all:shop:!", "", "pods", false},
		{"role:pods:*:!", "shop", "secrets", false},
		{"role:missing:*:! user:info", "shop", "pods", false},
		{"role:all:*", "shop", "pods", true},
		{"role:all:*", "shop", "secrets", false},
		{"role:logs:*", "", "logs", false},
		{"role:logs:*:!", "", "logs", true},
		{"role:all:* role:secrets:*:!", "shop", "secrets", true},
		{"role:all:* role:secrets:*:!", "shop", "all", false},
	} {
		beyond, err := BeyondScopes(scope.ParseAll(strings.Fields(c.scopes)), roles, c.namespace, roles[c.role])
		if err != nil || (beyond == nil) != c.within {
			t.Errorf("%+v: beyond the scopes are %v", c, beyond)
		}
	}
}
