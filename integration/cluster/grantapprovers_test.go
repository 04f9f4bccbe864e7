package cluster

import (
	"fmt"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

const mayIssue = `{apiGroups: [gatehouse.auth], resources: [users, users/certificate, accesstokens, sshkeys], verbs: [create, issue]}`

func TestTwoPeopleUnderOneRuleCannotLetEachOtherThrough(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "grants: {onCall: [{groups: [duty], roles: [edit]}]}", "--upstream-kubeconfig", Enrolled(t))
	w := newWorkplace(t, g, "dev", "duty")
	outsider, peer := w.approver, g.NewAccount(t, "peer", "dev")
	Bind(t, w.namespace, "admin", User(peer.Name))
	g.As(t, peer).AwaitRight(w.namespace)
	deny := func(name, resource string) {
		OK(t, g.Admin().OwnFile(t, DenyManifest(name, `subjects: [{kind: Group, name: dev}], liftedByGrant: true, `+
			`rules: [{apiGroups: [""], resources: [`+resource+`], verbs: [get]}]`), "create"))
	}
	deny("no-secrets", "secrets")
	c, byPeer := g.As(t, w.asker), w.ask(t, "edit")
	Contains(t, Says(t, peer.CLI(t, "grant", "approve", byPeer)), `the deny rule "no-secrets" applies to you too`, "is active")
	c.AwaitRight(w.namespace).Get(w.path("secrets")).Is(t, 403, "no-secrets", byPeer, "does not lift it")
	Equal(t, g.GrantNamed(t, byPeer).Status.ApproverGroups, []string{"dev", "system:authenticated"})
	Lacks(t, c.Get(GrantsPath).Is(t, 200).Body, "approverGroups")

	// Neither a later rule nor a restart gets round it.
	deny("no-pods", "pods")
	Check(t, g.StopCleanly())
	g.StartAgain(t)
	c = g.As(t, w.asker).AwaitRight(w.namespace)
	c.Get(w.path("pods")).Is(t, 403, "no-pods")
	c.Get(w.path("secrets")).Is(t, 403, "no-secrets")

	byOutsider := w.ask(t, "edit")
	Lacks(t, Says(t, outsider.CLI(t, "grant", "approve", byOutsider)), "deny rule")
	Eventually(t, func() error { return c.Get(w.path("secrets")).Expect(200) })
	OK(t, w.asker.CLI(t, "grant", "revoke", byOutsider))
	c.Get(w.path("secrets")).Is(t, 403, "no-secrets")
	w.ask(t, "edit", "--on-call")
	Eventually(t, func() error { return c.Get(w.path("secrets")).Expect(200) })
}

func TestNoGrantBeginsForAUserWhoIsShutOut(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	active, asked, approver := w.approve(t, w.ask(t, "view")), g.GrantNamed(t, w.ask(t, "edit")), g.As(t, w.approver)
	OK(t, g.Admin().CLI(t, "user", "disable", w.asker.Name))
	DecideGrant(approver, asked, "approve").Is(t, 403, "is disabled")
	Equal(t, g.GrantNamed(t, asked.Name).Status.Actions, []v1.GrantAction{v1.GrantDeny})
	OK(t, g.Admin().CLI(t, "user", "delete", w.asker.Name))
	DecideGrant(approver, asked, "approve").Is(t, 403, "has been deleted")
	g.AddUser(t, w.asker.Name)
	DecideGrant(approver, asked, "approve").Is(t, 403, "has been deleted")
	DecideGrant(approver, asked, "deny").Is(t, 201)
	Eventually(t, func() error {
		return Containing(OK(t, g.Admin().CLI(t, "grant", "show", active)), "is revoked", "its user has been deleted")
	})
}

func TestAnOnCallGrantEndsWithItsGroup(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "grants: {onCall: [{groups: [duty], roles: [view]}]}", "--upstream-kubeconfig", Enrolled(t))
	w := workplace{g: g, namespace: NewNamespace(t), asker: g.NewAccount(t, "asker", "duty")}
	setGroups := func(groups string) {
		g.As(t, g.Admin()).Send("PATCH", UsersPath+"/"+w.asker.Name, `{"spec":{"groups":[`+groups+`]}}`, AsMerge).Is(t, 200)
	}
	granted, open := g.GrantNamed(t, w.ask(t, "view", "--on-call")), LiveStreams{}
	c := g.As(t, w.asker).AwaitRight(w.namespace)
	open.Follow("watch", c.Stream(w.path("pods?watch=1")).Body)
	setGroups(`"duty","dev"`)
	c.Get(w.path("pods")).Is(t, 200)
	open.AllOpen(t)

	setGroups(`"dev"`)
	c.Get(w.path("pods")).Is(t, 403)
	open.AllEnd(t)
	awaitUnbound(t, granted)
	Contains(t, OK(t, w.asker.CLI(t, "grant", "show", granted.Name)), "is revoked", "no longer on call")
	setGroups(`"duty"`)
	c.Get(w.path("pods")).Is(t, 403)
}

func TestNoCredentialThatTheRequesterIssuedDecides(t *testing.T) {
	t.Parallel()
	issuer := StartProvider(t)
	g := StartGateway(t, fmt.Sprintf("login: {provider: {issuer: %q, clientID: gatehouse, claimMappings: {username: {prefix: 'sso:'}}}}\n"+
		"authentication:\n  jwt:", issuer.URL)+issuer.Entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`),
		"--upstream-kubeconfig", Enrolled(t))
	w := newWorkplace(t, g)
	name, clerk := w.approver.Name, g.NewAccount(t, "clerk")
	alias := g.AccountWith(t, "oidc:asker", &clientcmdapi.AuthInfo{Token: issuer.IDToken(t, Login{Subject: "asker"})})
	for _, a := range []Account{w.asker, w.approver, clerk, alias} {
		g.AllowOwn(t, a, mayIssue)
	}
	token := func(by Account, user string) Account {
		return by.Issue(t, user, "token", "create", "--user", user, "-o", "kubeconfig")
	}
	certificate := func(by Account) Account { return by.Issue(t, name, "cert", "issue", "--user", name) }
	key := func(by Account) Account {
		file := NewKey(t)
		OK(t, by.CLI(t, "sshkey", "add", file.Public(), "--user", name))
		return g.AccountWith(t, name, &clientcmdapi.AuthInfo{Token: strings.TrimSpace(OK(t, g.Login(t, nil, "--key", string(file))))})
	}
	asked := g.GrantNamed(t, w.ask(t, "edit"))
	issued := map[string]Account{
		"a token":                        token(w.asker, name),
		"a certificate":                  certificate(w.asker),
		"a key":                          key(w.asker),
		"a token's token":                token(token(w.asker, name), name),
		"a certificate's token":          token(certificate(w.asker), name),
		"a key's certificate":            certificate(key(w.asker)),
		"a token's key":                  key(token(w.asker, name)),
		"a token by way of another user": token(token(w.asker, clerk.Name), name),
		"a token by their ID token":      token(alias, name),
	}
	OK(t, g.Admin().CLI(t, "user", "link", w.asker.Name, "--subject", "asker"))
	for what, a := range issued {
		for _, action := range []string{"approve", "deny"} {
			if err := DecideGrant(g.As(t, a), asked, action).Expect(403, "issued this credential"); err != nil {
				t.Errorf("%s, to %s: %v", what, action, err)
			}
		}
	}
	DecideGrant(g.As(t, token(clerk, name)), asked, "approve").Is(t, 201)
}

func TestAScopedTokenApprovesNoRoleBeyondItsScopes(t *testing.T) {
	t.Parallel()
	g, role := SharedGateway(t), Unique("binder")
	w := newWorkplace(t, g)
	const decides = `{apiGroups: [gatehouse.auth], resources: [grants/decision, grants/self], verbs: [create, get]}`
	OK(t, g.Admin().OwnFile(t, RoleAndBinding(role, decides, User(w.approver.Name)), "create"))
	Seed(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"{metadata: {name: "+role+"}, rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}]}")
	asked, binds := g.GrantNamed(t, w.ask(t, "edit")), "role:"+role+":*:!"
	narrow := g.As(t, g.Scoped(t, w.approver.Name, binds, "role:edit:"+w.namespace))
	Eventually(t, func() error {
		return DecideGrant(narrow, asked, "approve").Expect(403, "allow neither all of the role's rights")
	})
	DecideGrant(g.As(t, g.Scoped(t, w.approver.Name, binds, "role:edit:"+w.namespace+":!")), asked, "approve").Is(t, 201)
}
