package authz

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
	"github.com/gatehouse/gatehouse/policycache"
)

const byRBAC, noRight, outOfScope, denied = "allow rbac", "refuse no-rule", "refuse scope", "refuse deny-rule"

func TestTheZeroDecisionAndAnUnreadPolicyRefuse(t *testing.T) {
	a := &Authorizer{Policy: policycache.New(time.Minute), Modes: []Mode{Upstream}}
	decision, err := a.Authorize(member("system:masters"), ask("get pods shop"))
	if !errors.Is(err, policycache.ErrNotSynced) || decision.Allowed || (Decision{}).Allowed {
		t.Errorf("got %+v, %v", decision, err)
	}
}

func TestEachModeLetsThroughItsOwn(t *testing.T) {
	const left = "allow left-to-cluster"
	node := member("system:nodes")
	node.User.Name = "system:node:n1"
	for _, c := range []struct {
		modes                  []Mode
		bound, unbound, ofNode string
	}{
		{[]Mode{RBAC}, byRBAC, noRight, noRight},
		{[]Mode{RBAC, Node}, byRBAC, noRight, left},
		{[]Mode{RBAC, Upstream}, byRBAC, left, left},
		{[]Mode{Upstream}, left, left, left},
	} {
		a := newAuthorizer(binding("dev", "view", "shop"))
		a.Modes = c.modes
		expect(t, a, member("dev", "system:nodes"), map[string]string{"get pods shop": c.bound, "get pods other": c.unbound})
		expect(t, a, node, map[string]string{"get pods shop": c.ofNode})
		expect(t, a, member("system:masters"), map[string]string{"delete nodes": "allow system-masters"})
	}
}

func TestScopesNarrowEvenSystemMasters(t *testing.T) {
	const allowed = "allow system-masters"
	const whoami, canI = "create authentication.k8s.io:selfsubjectreviews", "create authorization.k8s.io:selfsubjectaccessreviews"
	for scopes, answers := range map[string]map[string]string{
		"user:info": {
			whoami:           allowed,
			canI:             outOfScope,
			"get /apis/apps": allowed,
			"get /metrics":   outOfScope,
			"post /api":      outOfScope,
		},
		"user:check-access":  {whoami: outOfScope, canI: allowed},
		"user:list-projects": {"list namespaces": allowed, "delete namespaces shop shop": outOfScope, "list pods": outOfScope},
		"role:view:shop": {
			"get pods shop":  allowed,
			"get pods other": outOfScope,
			"list pods":      outOfScope,
			whoami:           allowed,
			canI:             allowed,
		},
		"role:edit:shop":   {"delete pods shop": allowed, "get secrets shop": outOfScope, "create pods/exec shop": outOfScope},
		"role:edit:shop:!": {"get secrets shop": allowed, "create pods/exec shop": allowed},
		"role:missing:*":   {"get pods shop": outOfScope},
		"role:all:*": {
			"get nodes": allowed, "create pods/portforward shop": allowed, "get services/proxy shop": allowed,
			"get rbac.authorization.k8s.io:roles": allowed, "create rbac.authorization.k8s.io:roles": outOfScope,
			"get certificates.k8s.io:clustertrustbundles": allowed, "get certificates.k8s.io:certificatesigningrequests": outOfScope,
			"get nodes/proxy": outOfScope, "create serviceaccounts/token shop": outOfScope, "impersonate users": outOfScope,
			"get /logs/x": outOfScope, "get /metrics": allowed, "get *": outOfScope, "* pods": outOfScope,
			"delete gatehouse.auth:accesstokens": allowed, "create gatehouse.auth:accesstokens": outOfScope,
			"get gatehouse.auth:recordings": allowed, "get gatehouse.auth:recordings/cast": outOfScope,
		},
	} {
		caller := member("system:masters")
		caller.Credential.Scopes = scope.ParseAll(strings.Fields(scopes))
		t.Run(scopes, func(t *testing.T) { expect(t, newAuthorizer(), caller, answers) })
	}
}

func TestATokenForOneClusterCanOnlyLookAfterItselfOnTheOwnAPI(t *testing.T) {
	a, caller := newAuthorizer(binding("dev", "all", "")), member("dev")
	caller.Credential.Name, caller.Credential.Clusters = "t1", []string{"prod"}
	expect(t, a, caller, map[string]string{"get pods shop": byRBAC})
	a.Cluster = "staging"
	expect(t, a, caller, map[string]string{"get pods shop": outOfScope, "get /api": outOfScope})
	a.Cluster = "gatehouse"
	expect(t, a, caller, map[string]string{
		"get /api": byRBAC, "post /console-link": byRBAC, "list gatehouse.auth:users": outOfScope,
		"delete gatehouse.auth:accesstokens - t1": byRBAC, "delete gatehouse.auth:accesstokens - t2": outOfScope,
	})
}

func TestADenyRuleCatchesTheWiderRequestToo(t *testing.T) {
	rules := func(verbs, resources string, names ...string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{component.Rule(verbs, "", resources, names...)}
	}
	for name, c := range map[string]struct {
		spec            v1.DenyRuleSpec
		refused, passed string
	}{
		"get": {
			v1.DenyRuleSpec{Rules: rules("get", "secrets")},
			"get secrets a,list secrets,watch secrets a,* secrets",
			"create secrets a",
		},
		"delete":        {v1.DenyRuleSpec{Rules: rules("delete", "pods")}, "deletecollection pods a", "get pods a,delete pods/exec a"},
		"a shell's GET": {v1.DenyRuleSpec{Rules: rules("get", "pods/exec")}, "create pods/exec a", "get pods a"},
		"a namespace": {
			v1.DenyRuleSpec{Rules: rules("get", "*"), Namespaces: []string{"a"}},
			"get pods a,list pods,list unknown,list namespaces", "get pods b,list nodes,get /api",
		},
		"a name": {
			v1.DenyRuleSpec{Rules: rules("get create", "pods pods/proxy", "x")},
			"get pods a x,list pods a,create pods a,get pods/proxy a https:x:443", "get pods a y,list pods a y",
		},
		"a proxy's port by number": {
			v1.DenyRuleSpec{Rules: rules("get", "pods/proxy", "x:80")},
			"get pods/proxy a http:x:80,get pods/proxy a x:080,get pods/proxy a x,get pods/proxy a x:web",
			"get pods/proxy a x:81,get pods/proxy a y:80",
		},
		"a proxy's port by name": {
			v1.DenyRuleSpec{Rules: rules("get", "services/proxy", "x:admin")},
			"get services/proxy a https:x:admin,get services/proxy a x:80", "get services/proxy a x:web",
		},
		"another cluster": {v1.DenyRuleSpec{Rules: rules("*", "*"), Clusters: []string{"staging"}}, "", "get pods a"},
		"an exception": {
			v1.DenyRuleSpec{Rules: rules("*", "*"), ExceptSubjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}},
			"",
			"get pods a",
		},
		"an unknown mode": {v1.DenyRuleSpec{Rules: rules("*", "*"), Mode: "Later"}, "get pods a", ""},
	} {
		a, answers := newAuthorizer(binding("dev", "all", "")), map[string]string{}
		a.deny("rule", c.spec)
		for want, requests := range map[string]string{denied: c.refused, byRBAC: c.passed} {
			for request := range strings.FieldsFuncSeq(requests, func(r rune) bool { return r == ',' }) {
				answers[request] = want
			}
		}
		t.Run(name, func(t *testing.T) { expect(t, a, member("dev"), answers) })
	}
}

func TestDenyRulesBindBothIdentitiesUnderImpersonation(t *testing.T) {
	a := newAuthorizer(binding("dev", "all", ""), binding("ops", "all", ""))
	a.deny("rule", v1.DenyRuleSpec{Rules: all.Rules})
	for _, c := range [][3]string{
		{"dev", "ops", denied},
		{"ops", "dev", denied},
		{"dev", "system:masters", denied},
		{"system:masters", "dev", denied},
		{"ops", "ops", byRBAC},
	} {
		caller := member(c[1])
		caller.Impersonator = member(c[0]).User
		expect(t, a, caller, map[string]string{"get pods a": c[2]})
	}
}

func TestAGrantReachesAsFarAsWasApproved(t *testing.T) {
	holder, kept := withGrant(member("dev"), "edit", edit.Rules)
	a := newAuthorizer(kept)
	expect(t, a, holder, map[string]string{
		"delete pods shop": byRBAC, "get secrets shop": byRBAC, "delete pods other": noRight, "create secrets shop": noRight,
	})
	holder.Grants[0].Spec.Lasting = true
	expect(t, a, holder, map[string]string{"create secrets shop": byRBAC})

	// The role has been widened since.
	holder.Grants[0].Status.Rules = view.Rules
	expect(t, a, holder, map[string]string{"get pods shop": byRBAC, "delete pods shop": noRight})
	if groups := a.UserFor(holder, ask("delete pods shop")).Groups; !slices.Equal(groups, []string{"dev"}) {
		t.Errorf("beyond the grant, the cluster is told of the groups %q", groups)
	}
}

func TestAGrantLiftsOnlyARuleThatSaysSoAndOnlyForWhatItGrants(t *testing.T) {
	holder, kept := withGrant(member("dev"), "view", view.Rules)
	a := newAuthorizer(kept, binding("dev", "all", ""))
	a.deny("rule", v1.DenyRuleSpec{Rules: all.Rules, LiftedByGrant: true})
	expect(t, a, holder, map[string]string{"get pods shop": byRBAC, "delete pods shop": denied, "get pods other": denied})
	a.deny("rule", v1.DenyRuleSpec{Rules: all.Rules})
	expect(t, a, holder, map[string]string{"get pods shop": denied})
}

func TestTheProjectListShowsWhereOneIsBound(t *testing.T) {
	a := newAuthorizer(binding("dev", "view", "a"), binding("dev", "view", "b"),
		binding("dev", "missing", "c"), binding("ops", "view", "d"))
	a.deny("rule", v1.DenyRuleSpec{Rules: all.Rules, Namespaces: []string{"b"}})
	refusal, _ := a.Authorize(member("dev"), ask("list namespaces"))
	decision := a.AsProjects(member("dev"), ask("list namespaces"), refusal)
	if refusal.Allowed || !decision.Allowed || !decision.Narrowed {
		t.Errorf("%s, and then %s", refusal.Reason(), decision.Reason())
	}
	got := slices.Sorted(a.Projects(member("dev"), "list", slices.Values([]string{"a", "b", "c", "d"})))
	if !slices.Equal(got, []string{"a"}) {
		t.Errorf("got %q", got)
	}
}
