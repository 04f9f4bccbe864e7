package standalone

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

const adminScope = "role:gatehouse:admin:*:!"

func tokenBy(t *testing.T, issuer Account, user string, flags ...string) Account {
	t.Helper()
	return issuer.Issue(t, user, append([]string{"token", "create", "--user", user, "-o", "kubeconfig"}, flags...)...)
}

func accountOf(t *testing.T, g *Gateway, name, token string) Account {
	return g.AccountWith(t, name, &clientcmdapi.AuthInfo{Token: strings.TrimSpace(token)})
}

func TestWhatAScopedTokenIssuesForOthersEndsWithIt(t *testing.T) {
	t.Parallel()
	provider := StartSignOnProvider(t)
	g := StartGateway(t, "authorization: {adminGroups: [admins, 'sso:admins']}\n"+provider.Config())
	admin := func(args ...string) func() { return func() { OK(t, g.Admin().CLI(t, args...)) } }
	newAdmin := func() string { return g.AddUser(t, Unique("admin"), "admins") }
	scopedBy := func(a Account) Account { return tokenBy(t, a, a.Name, "--scope", adminScope) }
	// Each case returns a token with scopes, and a way to end it.
	for name, begin := range map[string]func() (Account, func()){
		"it is revoked": func() (Account, func()) {
			a := g.Scoped(t, newAdmin(), adminScope)
			return a, admin("token", "revoke", a.Token)
		},
		"its user is disabled": func() (Account, func()) {
			a := g.Scoped(t, newAdmin(), adminScope)
			return a, admin("user", "disable", a.Name)
		},
		"its user is deleted": func() (Account, func()) {
			a := g.Scoped(t, newAdmin(), adminScope)
			return a, admin("user", "delete", a.Name)
		},
		"it lapses": func() (Account, func()) {
			a := g.TokenFor(t, newAdmin(), "--scope", adminScope, "--inactivity-timeout", "3s")
			inUse := g.As(t, a).Stream(UsersPath + "?watch=1")
			return a, func() { inUse.Body.Close() }
		},
		"its token is revoked": func() (Account, func()) {
			first := g.TokenFor(t, newAdmin())
			return scopedBy(first), admin("token", "revoke", first.Token)
		},
		"its certificate is revoked": func() (Account, func()) {
			first := g.CertFor(t, newAdmin())
			return scopedBy(first), admin("cert", "revoke", first.Kubeconfig)
		},
		"its key is deleted": func() (Account, func()) {
			user, key := newAdmin(), NewKey(t)
			end := admin("sshkey", "delete", g.AddKey(t, user, key))
			return accountOf(t, g, user, OK(t, g.Login(t, nil, "--key", string(key), "--scope", adminScope))), end
		},
		"its login ends": func() (Account, func()) {
			login := provider.SignOn(t, g, provider.AddPerson("admin", "admins"))
			return scopedBy(accountOf(t, g, login.User, login.Token)), func() {
				PostLogin(g.Anonymous(t), loginapi.EndPath, loginapi.Login{Secret: login.LoginSecret}).Is(t, 200)
			}
		},
	} {
		t.Log("the case in which", name)
		parent, end := begin()
		child := tokenBy(t, parent, newAdmin())
		derived, open := []Account{child, tokenBy(t, child, child.Name), tokenBy(t, child, newAdmin())}, LiveStreams{}
		for i, a := range derived {
			open.Follow(fmt.Sprint("watch ", i), g.As(t, a).Stream(UsersPath+"?watch=1").Body)
		}
		open.AllOpen(t)
		end()
		open.AllEnd(t)
		for _, a := range derived {
			g.As(t, a).Get(UsersPath).Is(t, 401)
		}
	}
}

func TestAChainOfScopedTokensIsShortAndLinksNobody(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "authorization: {adminGroups: [admins]}")
	first := g.Scoped(t, g.AddUser(t, "first", "admins"), adminScope)
	last := first
	for range 5 {
		last = tokenBy(t, last, g.AddUser(t, Unique("next"), "admins"))
	}
	CreateToken(g.As(t, last), first.Name).Is(t, 403, "5 derivations")
	OK(t, g.Admin().CLI(t, "user", "disable", first.Name))
	g.As(t, last).Get(UsersPath).Is(t, 401, "shut out")
	OK(t, g.Admin().CLI(t, "user", "enable", first.Name))
	g.As(t, last).Get(UsersPath).Is(t, 200)

	const link = `{"spec":{"identity":{"issuer":"https://login.example.com","subject":"s"}}}`
	g.As(t, first).Send("PATCH", UsersPath+"/"+last.Name, link, AsMerge).Is(t, 403, "a sign-on has no scopes")
}

func TestWhatAnAdministratorIssuesOutlastsTheirCredential(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "authorization: {adminGroups: [admins]}")
	admin := g.NewAccount(t, "admin", "admins")
	given := tokenBy(t, admin, g.AddUser(t, "robot"), "--scope", "user:info")
	OK(t, g.Admin().CLI(t, "user", "delete", admin.Name))
	Equal(t, g.As(t, given).Whoami("/gatehouse").Username, "robot")
}

func TestARestoreRevivesNoChildOfARevokedToken(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "authorization: {adminGroups: [admins]}")
	admin, robot := g.AddUser(t, "admin", "admins"), g.AddUser(t, "robot")
	revoked := g.Scoped(t, admin, adminScope)
	ended, kept := tokenBy(t, revoked, robot), tokenBy(t, g.Scoped(t, admin, adminScope), robot)
	site, file := Site{Dir: g.Dir}, filepath.Join(t.TempDir(), "gatehouse.backup")
	OK(t, site.Run(t, "backup", file))
	OK(t, g.Admin().CLI(t, "token", "revoke", revoked.Token))
	Check(t, g.Stop())
	OK(t, site.Run(t, "restore", file, "--undelete"))
	g.StartAgain(t)
	g.As(t, ended).Get("/gatehouse/version").Is(t, 401)
	g.As(t, kept).Get("/gatehouse/version").Is(t, 200)
}
