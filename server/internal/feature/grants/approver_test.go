package grants

import (
	"context"
	"errors"
	"slices"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestAGrantStoredWithoutItsApproversGroupsGoesByTheirUser(t *testing.T) {
	users := func(_ context.Context, name string) (*v1.User, error) {
		if name == "unreadable" {
			return nil, errors.New("the store is out of reach")
		}
		return map[string]*v1.User{"bo": {Spec: v1.UserSpec{Groups: []string{"dev"}}}}[name], nil
	}
	for approver, want := range map[string][]string{
		"bo": {"dev", "system:authenticated"}, "system:admin": {"system:masters"}, "no-user": nil, "unreadable": nil,
	} {
		x, g := Index{User: users}, grantIn(v1.GrantPending, v1.GrantActive)
		g.Status.Steps[1].By = approver
		x.Set("g", g)
		if got := x.Apply(alice(), "c").Grants[0].Status.ApproverGroups; !slices.Equal(got, want) || g.Status.ApproverGroups != nil {
			t.Errorf("%s: got %q, want %q; the shared grant has %q", approver, got, want, g.Status.ApproverGroups)
		}
	}
}

func TestAnOnCallGrantNeedsItsGroupAtEachRequest(t *testing.T) {
	entries := []config.OnCall{
		{Groups: []string{"duty"}, Roles: []string{"edit"}, MaxDuration: "1h"},
		{Groups: []string{"helpdesk"}, Roles: []string{"view"}, MaxDuration: "1h"},
	}
	x := Index{OnCallEntries: func() []config.OnCall { return entries }}
	g := grantIn(v1.GrantPending, v1.GrantActive)
	g.Spec.OnCall, g.Spec.RoleKind, g.Spec.Role = true, clusterRoleKind, "edit"
	x.Set("g", g)
	for group, want := range map[string]int{"duty": 1, "helpdesk": 0, "dev": 0} {
		caller := alice()
		caller.User.Groups = []string{group}
		if now, open := x.Apply(caller, "c"), x.Reapply(caller, []*v1.Grant{g}); len(now.Grants) != want || len(open.Grants) != want {
			t.Errorf("in %s: a request has %d grants and a stream %d, want %d", group, len(now.Grants), len(open.Grants), want)
		}
	}
}
