package standalone

import (
	"os"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestTheDoctorTriesASignOnAndARefresh(t *testing.T) {
	t.Parallel()
	p := StartSecondProvider(t)
	who := p.AddPerson("operator", "dev")
	byFile := func(config string) []string {
		return []string{"doctor", "--login", "--config", WriteFile(t, "gatehouse.yaml", []byte(config))}
	}
	report := OK(t, p.InBrowser(t, NewLaptop(t), who, byFile(p.Config())...))
	Contains(t, report, "claims of the ID token", "claims from userinfo", `groups: ["dev"]`, `name: "`+who.Email, `groups: ["sso:dev"]`,
		"ok       refresh")

	flawed := strings.NewReplacer("parameters: {prompt: consent}", "scopes: [openid, email, offline_access]").Replace(p.Config())
	report = OK(t, p.InBrowser(t, NewLaptop(t), who, byFile(flawed)...))
	Contains(t, report, "warning  groups", "the scope groups", "warning  refresh", "prompt: consent")

	wrong := p.InBrowser(t, NewLaptop(t), who, byFile(strings.Replace(p.Config(), p.SecretFile, WriteFile(t, "secret", []byte("typo")),
		1))...)
	Contains(t, wrong.Stdout, "failed   sign-on", "invalid_client", "clientSecretFile")
	Fails(t, wrong, "1 of 1 checks failed")
	Fails(t, Account{}.CLI(t, byFile(strings.Replace(p.Config(), p.URL, p.URL+"/", 1))...), "must be exactly that")
	Fails(t, Account{}.CLI(t, byFile("")...), "no login.provider")

	// A running gateway does the same for an administrator, and keeps nothing.
	g := StartGateway(t, p.Config())
	p.Change(func() { who.Locked = true })
	locked := p.InBrowser(t, g.Admin(), who, "doctor", "--login")
	Contains(t, locked.Stdout, `groups: ["sso:dev"]`, "failed   refresh", "invalid_grant")
	g.As(t, g.Admin()).Get(UsersPath+"/"+who.Email).Is(t, 404)
	g.AddUser(t, who.Email)
	Contains(t, p.InBrowser(t, g.Admin(), who, "doctor", "--login").Stdout, "failed   user", "user link", who.Subject)
	Fails(t, Account{}.CLI(t, "doctor", "--login", "--data-dir", g.Data("")), "--config")
	PostLogin(g.As(t, g.NewAccount(t, "user")), routes.DoctorLogin, loginapi.Finish{}).Is(t, 403)
	p.Change(func() { Lacks(t, report+locked.Stdout+g.Log(), append(p.RefreshTokens, ClientSecret, "eyJhbGci")...) })
}

func TestUnsafeSetUpsAreNamedByTheCheckAndAtTheStart(t *testing.T) {
	t.Parallel()
	const gitLab = "login: {workloads: [{name: w, user: ci, issuer: 'https://gitlab.com', claims: {ref: main}}]}"
	Contains(t, Says(t, Account{}.CLI(t, "config", "check", WriteFile(t, "a.yaml", []byte(gitLab)))), "anyone can get a token",
		"project_id")
	const google = "login: {provider: {type: google, issuer: 'https://127.0.0.1:1', clientID: a}}"
	Fails(t, Account{}.CLI(t, "config", "check", WriteFile(t, "a.yaml", []byte(google))), "claim hd")
	Fails(t, Account{}.CLI(t, "serve", "--config", WriteFile(t, "a.yaml", []byte(google))), "claim hd")

	// The manual's recipes for CI give no cause for a warning.
	for _, block := range strings.Split(ReadFile(t, "../../docs/guides/ci.md"), "```yaml\nlogin:")[1:] {
		config, _, _ := strings.Cut(block, "```")
		file := WriteFile(t, "a.yaml", []byte("clusters: [{kubeconfig: "+StartMock(t).Kubeconfig+"}]\nlogin:"+config))
		Equal(t, Says(t, Account{}.CLI(t, "config", "check", file)), file+" is valid.\n")
		Check(t, os.Remove(file))
	}
}
