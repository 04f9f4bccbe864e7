package standalone

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestATrialOnTheOwnAPIShowsExactlyWhatEnforcingRefuses(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "audit: {path: audit.log}")
	other := g.AddUser(t, "other")
	const rbac, dryRun = "/gatehouse/apis/rbac.authorization.k8s.io/v1/", "?dryRun=All&fieldManager=test"
	const newUser = `{"apiVersion":"gatehouse.auth/v1","kind":"User","metadata":{"name":"new"},"spec":{"groups":["dev"]}}`
	role := func(resource string) string {
		return `{"metadata":{"name":"new"},"rules":[{"apiGroups":["gatehouse.auth"],"resources":["` + resource + `"],"verbs":["get"]}]}`
	}
	key := fmt.Sprintf(`{"spec":{"user":%q,"publicKey":%q}}`, other, strings.TrimSpace(ReadFile(t, string(NewKey(t))+".pub")))
	for name, c := range map[string]struct {
		verb, method, path, body, header string
		// harmless is set if the caller does not need the right that the rule denies.
		harmless bool
	}{
		"issuing a token":       {verb: "issue", method: "POST", path: OwnPath + "accesstokens", body: `{"spec":{"user":"other"}}`},
		"adding a key":          {verb: "issue", method: "POST", path: SSHKeysPath, body: key},
		"assigning a group":     {verb: "assign", method: "POST", path: UsersPath, body: newUser},
		"a PUT that creates":    {verb: "create", method: "PUT", path: UsersPath + "/new", body: newUser},
		"an apply that creates": {"create", "PATCH", UsersPath + "/new", newUser, "Content-Type: application/apply-patch+yaml", false},
		"escalating":            {verb: "escalate", method: "POST", path: rbac + "clusterroles", body: role("denyrules")},
		"binding": {
			verb: "bind", method: "POST", path: rbac + "clusterrolebindings",
			body: `{"metadata":{"name":"new"},"roleRef":{"kind":"ClusterRole","name":"gatehouse:admin"}}`,
		},
		"a role within one's rights": {verb: "escalate", method: "POST", path: rbac + "clusterroles", body: role("users"), harmless: true},
		"a token for oneself":        {verb: "issue", method: "POST", path: OwnPath + "accesstokens", body: `{}`, harmless: true},
		"a patch that only updates":  {"create", "PATCH", UsersPath + "/other", `{}`, AsMerge, true},
	} {
		a := g.NewAccount(t, "tried")
		g.AllowOwn(t, a, `{apiGroups: [gatehouse.auth], resources: [users, groups, accesstokens, sshkeys], verbs: ["*"]}, `+
			`{apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: ["*"]}`)
		rule := g.Deny(t, a.Name, `mode: Warn, clusters: [gatehouse], rules: [{apiGroups: ["*"], resources: ["*"], verbs: [`+c.verb+`]}]`)
		caller := g.As(t, a)
		for _, mode := range []string{"Warn", "Audit", "Enforce"} {
			g.As(t, g.Admin()).Send("PATCH", OwnPath+"denyrules/"+rule, `{"spec":{"mode":"`+mode+`"}}`, AsMerge).Is(t, 200)
			got := caller.Send(c.method, c.path+dryRun, c.body, cmp.Or(c.header, "Content-Type: application/json"))
			refused, warned := got.Code/100 != 2, strings.Contains(strings.Join(got.Header["Warning"], ""), rule)
			noted := g.EventOf(t, got).Annotations["gatehouse.auth/would-deny"] == rule
			want := map[string][3]bool{"Warn": {false, true, true}, "Audit": {false, false, true}, "Enforce": {true, false, false}}[mode]
			if c.harmless {
				want = [3]bool{}
			}
			if [3]bool{refused, warned, noted} != want {
				t.Errorf("%s, in the mode %s: refused %t, warned %t, noted %t: %v", name, mode, refused, warned, noted, got)
			}
		}
	}
}
