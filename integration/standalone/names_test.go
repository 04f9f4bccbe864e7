package standalone

import (
	"net/url"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestNamesAsDirectoriesHaveThem(t *testing.T) {
	t.Parallel()
	m, p, issuer := StartMock(t), StartSignOnProvider(t), StartProvider(t)
	g := StartGateway(t, p.Config()+"authentication:\n  jwt:"+issuer.Entry(`claimMappings:
      username: {claim: sub, prefix: ""}
      groups: {claim: groups, prefix: ""}
      extra: [{key: example.com/name, valueExpression: "claims.?name.orValue('')"}]`), "--upstream-kubeconfig", m.Kubeconfig)
	admin := g.Admin()
	holder := func(name string, claims map[string]any) *Caller {
		return g.WithToken(t, issuer.IDToken(t, Login{Subject: name, Claims: claims}))
	}

	t.Run("any name can be disabled, added and sign on", func(t *testing.T) {
		for _, name := range []string{"https://sts.example/t/#jo", "repo:acme/shop:ref:refs/heads/main",
			"100% " + strings.Repeat("é", 300), ".."} {
			foreign := holder(name, nil)
			foreign.Get("/gatehouse/apis").Is(t, 200)
			Contains(t, Says(t, admin.CLI(t, "user", "disable", name)), "No User had that name")
			foreign.Get("/gatehouse/apis").Is(t, 401, "disabled")
			who := p.AddPerson("odd")
			p.Change(func() { who.Email = name })
			PostLogin(g.Anonymous(t), "/login/finish", p.Authorize(t, g, who)).Is(t, 403, "disabled")

			OK(t, admin.CLI(t, "user", "enable", name))
			login := g.WithToken(t, p.SignOn(t, g, who).Token)
			Equal(t, login.Whoami("/gatehouse").Username, name)
			Equal(t, len(TokenNames(t, login.Get(TokensPath).Is(t, 200).Body)), 2)
			Contains(t, OK(t, admin.CLI(t, "user", "list")), "\n"+name+" ")
			OK(t, admin.CLI(t, "user", "delete", name))
			g.As(t, admin).Get(TokensPath+"?fieldSelector=spec.user="+url.QueryEscape(name)).Is(t, 200, `"items":[]`)
		}
		const name = "corp/jo"
		byCertificate, open := g.As(t, g.CertFor(t, g.AddUser(t, name, "all"))), LiveStreams{}
		byCertificate.Get("/api").Is(t, 200)
		Equal(t, m.One(t).Header.Get("Impersonate-User"), name)
		open.Follow("watch", g.As(t, g.TokenFor(t, name)).Stream(TokensPath+"?watch=1").Body)
		OK(t, admin.Own(t, "patch", "user", "gatehouse:escaped:corp~2Fjo", "--type=merge", "-p", `{"spec":{"disabled":true}}`))
		open.AllEnd(t)
		byCertificate.Get("/api").Is(t, 401, "disabled")
		Fails(t, admin.CLI(t, "user", "disable", "system:admin"), "way back in")
		Fails(t, admin.CLI(t, "user", "disable", "system:masters"), "is a group")
		OK(t, admin.CLI(t, "user", "disable", "adopted"))
		OK(t, admin.Own(t, "patch", "user", "adopted", "--type=merge", "-p", `{"spec":{"disabled":false}}`))
		adopted := g.As(t, g.TokenFor(t, "adopted"))
		OK(t, admin.CLI(t, "user", "disable", "adopted"))
		OK(t, admin.CLI(t, "user", "enable", "adopted"))
		adopted.Get("/gatehouse/apis").Is(t, 200)
		Fails(t, admin.CLI(t, "user", "add", "system:node:a"), "reserved")
		Fails(t, admin.CLI(t, "user", "add", "gatehouse:escaped:jo"), "reserved")
	})

	t.Run("an odd group becomes no other and escapes no deny rule", func(t *testing.T) {
		m.Take()
		odd := holder("jo", map[string]any{"name": "Jo ", "groups": []string{"", "all ", "readers", "Sales\u00a0", "فروش\u200cها"}})
		odd.Get("/api/v1/pods").Is(t, 200)
		sent := m.One(t).Header
		Equal(t, sent.Values("Impersonate-Group"), []string{"gatehouse:escaped:all~20", "readers", "gatehouse:escaped:Sales~C2~A0",
			"فروش\u200cها"})
		Equal(t, sent.Get("Impersonate-Extra-example.com%2Fname"), "gatehouse:escaped:Jo~20")
		odd.Send("POST", "/api/v1/pods", "{}").Is(t, 403)

		m.Answer(HoldOpen)
		open := LiveStreams{}
		open.Follow("watch", odd.Stream("/api/v1/configmaps?watch=1").Body)
		const subjects = "subjects: [{kind: Group, name: Sales}], exceptSubjects: [{kind: Group, name: all}], "
		OK(t, admin.OwnFile(t, DenyManifest("sales", subjects+ReadMaps), "create"))
		open.AllEnd(t)
		odd.Get("/api/v1/configmaps").Is(t, 403, "sales")

		who := p.AddPerson("padded", "Sales ", "dev")
		Equal(t, p.SignOn(t, g, who).Groups, []string{"gatehouse:escaped:sso:Sales~20", "sso:dev"})
		holder("jo", map[string]any{"hasgroups": true}).Get("/gatehouse/apis").Is(t, 401, "left the groups out")
	})

	t.Run("kubectl takes back a list that it has printed", func(t *testing.T) {
		manifest := func(names ...string) (text string) {
			for _, name := range names {
				text += "---\n{apiVersion: gatehouse.auth/v1, kind: User, metadata: {name: " + name + ", labels: {set: a}}}\n"
			}
			return text
		}
		OK(t, admin.OwnFile(t, manifest("ann", "bo", "cy"), "apply"))
		list := OK(t, admin.Own(t, "get", "users", "-o", "yaml"))
		Contains(t, list, "kind: List")
		applied := admin.OwnFile(t, list, "apply")
		Lacks(t, OK(t, applied)+applied.Stderr, "rror", "couldn't")
		Equal(t, OK(t, admin.OwnFile(t, OK(t, admin.Own(t, "get", "users", "-o", "yaml")), "diff")), "")
		edited := admin.OwnWith(t, []string{"KUBE_EDITOR=sed -i /set:/s/a$/b/"}, "edit", "users", "ann", "bo")
		Contains(t, OK(t, edited), "ann edited", "bo edited")
		Contains(t, OK(t, admin.OwnFile(t, manifest("ann"), "apply", "--prune", "-l", "set=a", "--prune-allowlist",
			"gatehouse.auth/v1/User")),
			"cy pruned")
	})

	t.Run("kubectl's flags and unknown commands", func(t *testing.T) {
		OK(t, admin.CLI(t, "version", "--kubeconfig", "absent", "--context", "none"))
		OK(t, admin.CLI(t, "--kubeconfig", "absent", "policy", "profile", "kube-dns"))
		Contains(t, OK(t, Account{}.CLI(t, "--kubeconfig", admin.Kubeconfig, "user", "list")), "ann")
		Fails(t, admin.CLI(t, "user", "lst", "-o", "wide"), `unknown command "lst"`)
		Fails(t, admin.CLI(t, "usr", "list", "--wide"), `unknown command "usr"`)
		Fails(t, admin.CLI(t, "user", "list", "--wide"), "unknown flag")
	})
}

func TestWhatTheFirstReleaseWouldMisreadNeedsFormat2(t *testing.T) {
	t.Parallel()
	etcd, prefix := EtcdClient(t), "/"+Unique("format")
	Must(etcd.Put(t.Context(), prefix+"/format", "1"))(t)
	g := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	at, alice := Site{Dir: g.Dir}, g.NewAccount(t, "alice")
	const account = "system:serviceaccount:ci:runner"
	for _, name := range []string{"corp/jo", account, strings.Repeat("a", 254), "فروش\u200cها"} {
		Fails(t, g.Admin().CLI(t, "user", "disable", name), "gatehouse store upgrade")
	}
	for _, text := range []string{strings.Repeat("返", 100), "padded ", "👩\u200d💻"} {
		Fails(t, alice.CLI(t, "token", "create", "--description", text), "gatehouse store upgrade")
	}
	OK(t, alice.CLI(t, "token", "create", "--description", strings.Repeat("返", 85)))
	OK(t, at.Run(t, "backup", "format-1.jsonl"))
	stop := func() {
		Check(t, g.Stop())
		AwaitLeaving(t, etcd, prefix)
	}
	stop()
	Contains(t, Says(t, at.Run(t, "store", "upgrade")), "2")
	g.StartAgain(t)
	g.As(t, alice).Get("/gatehouse/apis").Is(t, 200)
	OK(t, g.Admin().CLI(t, "user", "disable", account))

	// A restore keeps who has been disabled since, and so the format.
	stop()
	OK(t, at.Run(t, "restore", "format-1.jsonl"))
	keys := Dump(t, etcd, prefix)
	Equal(t, keys["format"], "2")
	Contains(t, keys["users/"+account], `"disabled":true`)
}
