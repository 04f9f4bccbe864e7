package authz

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"pgregory.net/rapid"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

func oneOf[T any](t *rapid.T, label string, among ...T) T {
	return rapid.SampledFrom(among).Draw(t, label)
}

// drawn is a random authorizer, a member of "dev", and a request.
func drawn(t *rapid.T) (*Authorizer, *identity.Caller, *authorizer.AttributesRecord) {
	a := newAuthorizer(binding("dev", oneOf(t, "role", "all", "edit", "view"), oneOf(t, "bound in", "", "shop")))
	a.Modes = oneOf(t, "modes", []Mode{RBAC}, []Mode{RBAC, Node}, []Mode{RBAC, Upstream})
	return a, member("dev"), ask(strings.Join([]string{
		oneOf(t, "verb", "get", "list", "watch", "create", "patch", "delete", "deletecollection"),
		oneOf(t, "resource", "pods", "secrets", "pods/exec", "nodes"),
		oneOf(t, "namespace", "shop", "other", "-"), oneOf(t, "name", "", "x"),
	}, " "))
}

func drawnDenial(t *rapid.T) v1.DenyRuleSpec {
	return v1.DenyRuleSpec{
		Namespaces: strings.Fields(oneOf(t, "denied in", "", "shop")),
		Rules: []rbacv1.PolicyRule{component.Rule(oneOf(t, "denied verbs", "*", "get", "create delete"), "",
			oneOf(t, "denied resources", "*", "pods", "secrets pods/exec"), strings.Fields(oneOf(t, "denied names", "", "x"))...)},
	}
}

func allows(t *rapid.T, a *Authorizer, caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	decision, err := a.Authorize(caller, request)
	if err != nil {
		t.Fatal(err)
	}
	return decision.Allowed
}

func TestAScopeAllowsAtMostWhatBothTheUserAndItsRoleMay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, caller, request := drawn(t)
		role, namespace := oneOf(t, "scope's role", "all", "edit", "view"), oneOf(t, "scope's namespace", "*", "shop")
		byRole := allows(t, newAuthorizer(binding("dev", role, strings.Trim(namespace, "*"))), caller, request)
		want := byRole && allows(t, a, caller, request)
		caller.Credential.Scopes = scope.ParseAll([]string{"role:" + role + ":" + namespace + ":!"})
		if got := allows(t, a, caller, request); got != want {
			t.Fatalf("with :! it is %t, and not %t", got, want)
		}
		want = want && request.Resource != "secrets" && request.Subresource != "exec"
		caller.Credential.Scopes[0].Escalating = false
		if got := allows(t, a, caller, request); got != want {
			t.Fatalf("without :! it is %t, and not %t", got, want)
		}
	})
}

func TestADenyRuleOnlyRefusesAndItsTrialTellsExactlyWhere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, caller, request := drawn(t)
		spec, before := drawnDenial(t), allows(t, a, caller, request)
		spec.Mode = oneOf(t, "mode", v1.ModeWarn, v1.ModeAudit)
		a.deny("rule", spec)
		trial, _ := a.Authorize(caller, request)
		spec.Mode = v1.ModeEnforce
		a.deny("rule", spec)
		if after := allows(t, a, caller, request); trial.Allowed != before || after != (before && len(trial.Notices) == 0) {
			t.Fatalf("before %t, on trial %+v, enforced %t", before, trial, after)
		}
		if firstAllowing(spec.Rules, request) != nil && len(spec.Namespaces) == 0 && allows(t, a, caller, request) {
			t.Fatal("the rule lets through what it names")
		}
		a.DenyRules.Set("rule", nil)
		if allows(t, a, caller, request) != before {
			t.Fatal("the rule has left a trace")
		}
	})
}

func TestAGrantTakesNothingAwayAndAddsOnlyWhatWasApproved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, caller, request := drawn(t)
		spec := drawnDenial(t)
		spec.LiftedByGrant = oneOf(t, "lifted", true, false)
		a.deny("rule", spec)
		before, approved := allows(t, a, caller, request), oneOf(t, "approved", view, edit).Rules
		holder, kept := withGrant(caller, oneOf(t, "role now", "view", "edit", "all"), approved)
		a.Policy, _ = a.Policy.CopyWith([]runtime.Object{kept}, nil)
		covered := request.Namespace == "shop" && firstAllowing(approved, request) != nil
		if after := allows(t, a, holder, request); before && !after || after && !before && !covered {
			t.Fatalf("before %t, with the grant %t", before, after)
		}
	})
}
