package standalone

import (
	"fmt"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// startWithIssuer also returns a way to get a fresh ID token, whose subject and groups are taken as they are.
func startWithIssuer(t *testing.T, config string) (*Gateway, func(name string, groups ...string) Account) {
	issuer := StartProvider(t)
	g := StartGateway(t, config+"\nauthentication:\n  jwt:"+
		issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))
	return g, func(name string, groups ...string) Account {
		return accountOf(t, g, name, issuer.IDToken(t, Login{Subject: name, Claims: map[string]any{"groups": groups}}))
	}
}

func denyGroup(t *testing.T, g *Gateway, group, more string) {
	t.Helper()
	const rules = `rules: [{apiGroups: [gatehouse.auth], resources: [grants], verbs: [get]}]`
	OK(t, g.Admin().OwnFile(t, DenyManifest(group, "subjects: [{kind: Group, name: "+group+"}], "+more+rules), "create"))
}

func TestNoCredentialOfOnesOwnUserShedsARule(t *testing.T) {
	t.Parallel()
	g, signOn := startWithIssuer(t, "authorization: {adminGroups: [admins]}\nrecording: {rules: [{groups: [recorded]}]}")
	denyGroup(t, g, "denied", "exceptSubjects: [{kind: Group, name: exempt}], ")
	denyGroup(t, g, "tried", "mode: Warn, ")
	for name, spec := range map[string]string{
		"by-subject":    `subjects: [{kind: Group, name: judged}], validations: [{expression: "false"}]`,
		"by-expression": `validations: [{expression: "!('spelled' in user.groups)"}]`,
	} {
		OK(t, g.Admin().OwnFile(t, fmt.Sprintf(`{apiVersion: gatehouse.auth/v1, kind: AdmissionPolicy, metadata: {name: %s}, `+
			`spec: {rules: [{apiGroups: [gatehouse.auth], resources: [grants], operations: [CREATE]}], %s}}`, name, spec), "create"))
	}
	g.AddUser(t, "ann")
	g.AddUser(t, "bo")
	for group, rule := range map[string]string{
		"denied": `deny rule "denied"`, "recorded": "recording.rules[0]", "judged": `"by-subject"`, "spelled": `"by-expression"`,
	} {
		Fails(t, signOn("ann", group).CLI(t, "sshkey", "add", NewKey(t).Public()), rule, "would not apply to the new one")
		admin := signOn("ann", group, "admins")
		Fails(t, admin.CLI(t, "sshkey", "add", NewKey(t).Public()), rule)
		Fails(t, admin.CLI(t, "token", "create", "--user", "ann"), rule)
		Fails(t, admin.CLI(t, "cert", "issue", "--user", "ann"), rule)
		OK(t, admin.CLI(t, "token", "create", "--user", "bo"))

		// A User in that group is bound with any credential.
		member := g.AddUser(t, Unique("member"), group)
		OK(t, signOn(member, group).CLI(t, "sshkey", "add", NewKey(t).Public()))
	}
	OK(t, signOn("ann", "unruled", "tried", "denied", "exempt").CLI(t, "sshkey", "add", NewKey(t).Public()))

	var many []string
	for i := range 500 {
		many = append(many, fmt.Sprintf("6f1c2a9e-0000-4000-8000-%012d", i))
	}
	OK(t, signOn("ann", many...).CLI(t, "sshkey", "add", NewKey(t).Public()))
}

func TestAKeyGetsRoundNoLaterRule(t *testing.T) {
	t.Parallel()
	g, signOn := startWithIssuer(t, "authorization: {adminGroups: [contractors]}")
	name, key := g.AddUser(t, "ann"), NewKey(t)
	OK(t, signOn(name, "contractors").CLI(t, "sshkey", "add", key.Public()))
	login := accountOf(t, g, name, OK(t, g.Login(t, nil, "--key", string(key))))
	callers, open := []*Caller{g.As(t, login), g.As(t, tokenBy(t, login, name))}, LiveStreams{}
	for i, c := range callers {
		c.Get(UsersPath).Is(t, 403)
		open.Follow(fmt.Sprint("watch ", i), c.Stream(TokensPath+"?watch=1").Body)
	}
	denyGroup(t, g, "contractors", "")
	open.AllEnd(t)
	Fails(t, g.Login(t, nil, "--key", string(key)), `would bypass the deny rule "contractors"`)
	for _, c := range callers {
		c.Get(TokensPath).Is(t, 401, `the deny rule "contractors"`)
	}

	g.As(t, g.Admin()).Send("PATCH", UsersPath+"/"+name, `{"spec":{"groups":["contractors"]}}`, AsMerge).Is(t, 200)
	Equal(t, callers[0].Whoami("/gatehouse").Groups, []string{"contractors", "system:authenticated"})
}
