package authz

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestAnApprovalLiftsNoRuleThatBindsTheApprover(t *testing.T) {
	for name, c := range map[string]struct {
		approver string
		groups   []string
		onCall   bool
		lifts    bool
	}{
		"in the rule's group":       {approver: "bo", groups: []string{"dev"}},
		"named by the rule":         {approver: "cy", groups: []string{"ops"}},
		"of unknown groups":         {approver: "bo"},
		"outside the rule":          {approver: "bo", groups: []string{"ops"}, lifts: true},
		"among its exceptions":      {approver: "bo", groups: []string{"dev", "leads"}, lifts: true},
		"in system:masters":         {approver: "bo", groups: []string{"dev", "system:masters"}, lifts: true},
		"the holder, being on call": {approver: "ann", onCall: true, lifts: true},
	} {
		t.Run(name, func(t *testing.T) {
			holder, kept := withGrant(member("dev"), "view", view.Rules)
			g := holder.Grants[0]
			g.Spec.OnCall, g.Status.ApproverGroups = c.onCall, c.groups
			g.Status.Steps = []v1.GrantStep{{Phase: v1.GrantPending, By: "ann"}, {Phase: v1.GrantActive, By: c.approver}}
			a := newAuthorizer(kept)
			a.deny("elsewhere", v1.DenyRuleSpec{Rules: all.Rules, LiftedByGrant: true, Namespaces: []string{"other"}})
			a.deny("rule", v1.DenyRuleSpec{
				Rules: all.Rules, LiftedByGrant: true,
				Subjects:       []rbacv1.Subject{{Kind: "Group", Name: "dev"}, {Kind: "User", Name: "cy"}},
				ExceptSubjects: []rbacv1.Subject{{Kind: "Group", Name: "leads"}},
			})
			decision, err := a.Authorize(holder, ask("get pods shop"))
			if err != nil || decision.Allowed != c.lifts || strings.Contains(decision.Reason(), "does not lift it") == c.lifts {
				t.Errorf("allowed %t: %s, %v", decision.Allowed, decision.Reason(), err)
			}
			want := map[bool][]string{false: {"rule"}}[c.lifts]
			if told := a.NotLifted(g, holder.User); !slices.Equal(told, want) {
				t.Errorf("the approver is told of %q, want %q", told, want)
			}
		})
	}
}
