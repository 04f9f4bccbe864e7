package cluster

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// governed is a namespace for which a grant policy decides.
type governed struct {
	workplace
	t    *testing.T
	devs string
}

func newGoverned(t *testing.T, g *Gateway) governed {
	devs := Unique("devs")
	return governed{newWorkplace(t, g, devs), t, devs}
}

func (w governed) policy(spec string, args ...any) string {
	w.t.Helper()
	name := Unique("policy")
	w.g.Write(w.t, "grantpolicies", GrantPolicyManifest(name, fmt.Sprintf("requesters: [{kind: Group, name: %s}], namespaces: [%s], ",
		w.devs, w.namespace)+fmt.Sprintf(spec, args...))).Is(w.t, 201)
	return name
}

func (w governed) asks(who Account, fields string) Reply {
	return w.g.As(w.t, who).Send("POST", GrantsPath, `{"spec":{"reason":"a fault","duration":"1h",`+fields+`}}`)
}

func (w governed) pending(role string) v1.Grant {
	w.t.Helper()
	return Decode[v1.Grant](w.t, w.asks(w.asker, fmt.Sprintf(`"role":%q,"namespace":%q`, role, w.namespace)).Is(w.t, 201).Body)
}

// Its policies would cover every other test's cluster-wide grant, so it has a gateway of its own.
func TestGrantPoliciesDecideWhereTheyCover(t *testing.T) {
	t.Parallel()
	addr := Must(Lab(t).FreeAddr())(t)
	g := StartGateway(t, ConsoleForPasskeys(addr, addr), "--upstream-kubeconfig", Enrolled(t))
	member := func(t *testing.T, groups ...string) *Caller { return g.As(t, g.NewAccount(t, "member", groups...)) }

	t.Run("what may be asked for", func(t *testing.T) {
		w := newGoverned(t, g)
		policy := w.policy("roles: [edit], maxDuration: 2h, approvers: [%s]", ApprovedBy(1, "leads"))
		here := `"namespace":"` + w.namespace + `"`
		for fields, why := range map[string]string{
			`"role":"view",` + here:                   `only the ClusterRoles ["edit"]`,
			`"role":"edit","roleKind":"Role",` + here: `only the ClusterRoles ["edit"]`,
			`"role":"edit","lasting":true,` + here:    "without lasting rights",
			`"role":"edit","duration":"3h",` + here:   policy + `" allows at most 2h`,
			`"role":"edit","clusterWide":true`:        "ask for one namespace",
		} {
			w.asks(w.asker, fields).Is(t, 403, why)
		}
		w.asks(w.approver, `"role":"edit",`+here).Is(t, 403, "none offers this user a role in that namespace")
		g.As(t, w.asker).Send("POST", OwnPath+"grantoffers", "{}").Is(t, 201, policy)

		t.Log("The namespace's administrator can end it, and no longer approve it. Elsewhere they still do.")
		asked, admin := w.pending("edit"), g.As(t, w.approver)
		DecideGrant(admin, asked, "approve").Is(t, 403, "not among its approvers")
		DecideGrant(g.As(t, g.Admin()), asked, "approve").Is(t, 403, "bound to a User")
		DecideGrant(admin, asked, "revoke").Is(t, 201)
		elsewhere := newGoverned(t, g)
		DecideGrant(g.As(t, elsewhere.approver), elsewhere.pending("view"), "approve").Is(t, 201, `"phase":"Active"`)
	})

	t.Run("who counts", func(t *testing.T) {
		w, leads, security := newGoverned(t, g), Unique("leads"), Unique("security")
		w.policy("roles: [edit], approvers: [%s]", ApprovedBy(2, leads))
		w.policy("roles: [edit, view], approvers: [%s, %s]", ApprovedBy(1, leads), ApprovedBy(1, security))
		both, leaver := g.NewAccount(t, "both", leads, security), g.NewAccount(t, "leaver", leads)
		asked := w.pending("edit")
		needs := func(c *Caller, want string) {
			t.Helper()
			status := Decode[v1.Grant](t, DecideGrant(c, asked, "approve").Is(t, 201).Body).Status
			Equal(t, string(status.Phase)+" "+quorum.Describe(status.Needed), strings.NewReplacer("L", leads, "S", security).Replace(want))
		}
		needs(g.As(t, both), `Pending 1 of the group "L", and 1 of the group "S"`)
		needs(g.As(t, g.CertFor(t, both.Name)), `Pending 1 of the group "L", and 1 of the group "S"`)
		needs(g.As(t, leaver), `Pending 1 of the group "S"`)
		Contains(t, OK(t, w.asker.CLI(t, "grant", "show", asked.Name)), `Approved by "`+both.Name+`", "`+leaver.Name, "It needs 1 of")
		OK(t, g.Admin().CLI(t, "user", "disable", leaver.Name))

		for issuer, why := range map[Account]string{both: "an earlier one counts as that of", w.asker: "who asked for it, issued this"} {
			puppet := g.AddUser(t, Unique("puppet"), leads)
			g.AllowOwn(t, issuer, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [issue]},
				{apiGroups: [gatehouse.auth], resources: [accesstokens], verbs: [create]}`)
			DecideGrant(g.WithToken(t, CreateToken(g.As(t, issuer), puppet).Token(t)), asked, "approve").Is(t, 403, why)
		}
		DecideGrant(member(t, leads).Agent("helper"), asked, "approve").Is(t, 403, "an agent")
		needs(member(t, leads), `Pending 1 of the group "S"`)
		g.As(t, w.asker).Get(w.path("configmaps")).Is(t, 403)
		// The one who is in both teams now counts for the other.
		needs(member(t, leads), "Active ")
		g.As(t, w.asker).Get(w.path("configmaps")).Is(t, 200)
		g.As(t, w.asker).Agent("helper").Get(w.path("configmaps")).Is(t, 403, "no RBAC rule")
	})

	t.Run("last votes at once start one grant and a denial wins", func(t *testing.T) {
		w, leads := newGoverned(t, g), Unique("leads")
		w.policy("roles: [view], approvers: [%s]", ApprovedBy(2, leads))
		voters := []*Caller{member(t, leads), member(t, leads), member(t, leads), member(t, leads)}
		for _, last := range []string{"approve", "deny", "deny"} {
			asked := w.pending("view")
			var votes sync.WaitGroup
			for i, action := range []string{"approve", "approve", "approve", last} {
				votes.Go(func() { DecideGrant(voters[i], asked, action) })
			}
			votes.Wait()
			status := g.GrantNamed(t, asked.Name).Status
			Equal(t, status.Phase, map[string]v1.GrantPhase{"approve": v1.GrantActive, "deny": v1.GrantDenied}[last])
			Equal(t, len(status.Steps) == 2 || last == "deny", true)
		}
	})

	t.Run("a passkey is asked of each approver and a rule yields to them", func(t *testing.T) {
		w, leads := newGoverned(t, g), Unique("leads")
		w.policy("roles: [view], passkeyWithin: 5m, approvers: [%s]", ApprovedBy(2, leads))
		g.Deny(t, w.asker.Name, "liftedByGrant: true, "+ReadMaps)
		first, second := g.NewAccount(t, "lead", leads), g.NewAccount(t, "lead", leads)
		asked, other, c := w.pending("view"), w.pending("view"), g.As(t, first)
		DecideGrant(c, asked, "approve").Is(t, 403, "a touch of a passkey", "gatehouse passkey add")
		key := g.Enroll(t, first)
		key.Approve(c, GrantsPath+"/"+asked.Name, asked.UID, other.UID).Is(t, 403, "for another request")
		key.Approve(c, GrantsPath+"/"+asked.Name, asked.UID, asked.UID).Is(t, 201)
		DecideGrant(c, other, "approve").Is(t, 403, "gatehouse passkey verify")
		g.Enroll(t, second).Verify(g.As(t, second)).Is(t, 201)
		DecideGrant(g.As(t, second), asked, "approve").Is(t, 201, `"phase":"Active"`)
		g.As(t, w.asker).Get(w.path("configmaps")).Is(t, 200)
	})

	t.Run("who may write one", func(t *testing.T) {
		writer := g.NewAccount(t, "writer")
		g.AllowOwn(t, writer, `{apiGroups: [gatehouse.auth], resources: [grantpolicies], verbs: [create]},
			{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [view], verbs: [bind]}`)
		write := func(roles string) Reply {
			return g.As(t, writer).Send("POST", OwnPath+"grantpolicies", GrantPolicyManifest(Unique("policy"),
				"requesters: [{kind: Group, name: a}], namespaces: [none], roles: ["+roles+"], approvers: ["+ApprovedBy(9, "few")+"]"),
				AsYAML)
		}
		write("view, edit").Is(t, 403, `the role "edit" needs the verb "bind"`)
		Contains(t, fmt.Sprint(write("view").Is(t, 201).Header["Warning"]), "it needs another 9 of the group")
	})
}
