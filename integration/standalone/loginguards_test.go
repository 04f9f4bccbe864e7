package standalone

import (
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestWhatASignOnAndAConfirmationRefuse(t *testing.T) {
	t.Parallel()
	const bound = 2 * time.Second
	p, issuer := StartSignOnProvider(t), StartProvider(t)
	taken := Must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	redirect := "http://" + Must(Lab(t).FreeAddr())(t) + "/callback"
	g := StartGateway(t, fmt.Sprintf(`
login:
  confirmWithin: %s
  provider:
    issuer: %q
    caFile: %[3]q
    clientID: gatehouse
    clientSecretFile: %q
    redirectURIs: ["http://%s/callback", %q]
    deviceFlow: {enabled: false}
    claimValidationRules: [{expression: "claims.email.endsWith('@example.com')", message: staff only}]
  workloads: [{name: job, issuer: %q, caFile: %[3]q, user: robot@example.com, claims: {sub: job}}]
`, bound, p.URL, p.CAFile, p.SecretFile, taken.Addr(), redirect, issuer.URL))
	finish := func(who *Person) Reply { return PostLogin(g.Anonymous(t), loginapi.FinishPath, p.Authorize(t, g, who)) }

	t.Run("a sign-on", func(t *testing.T) {
		for why, change := range map[string]func(*Person){
			"staff only":              func(who *Person) { who.Email += ".evil.example" },
			"of another sign-on":      func(who *Person) { who.Nonce = "an earlier one" },
			"reserved for a workload": func(who *Person) { who.Email = "robot@example.com" },
		} {
			who := p.AddPerson("refused")
			p.Change(func() { change(who) })
			finish(who).Is(t, 401, why)
			g.As(t, g.Admin()).Get(UsersPath+"/"+who.Email).Is(t, 404)
		}
	})

	t.Run("a workload under a person's name", func(t *testing.T) {
		OK(t, g.Admin().CLI(t, "user", "link", g.AddUser(t, "robot@example.com"), "--subject", "someone"))
		PostLogin(g.Anonymous(t), loginapi.ExchangePath,
			loginapi.Exchange{IDToken: issuer.IDToken(t, Login{Subject: "job", Audience: g.URL()})}).Is(t, 403, "a person's")
	})

	t.Run("the first request past the bound", func(t *testing.T) {
		callers, other := map[string]*Caller{}, p.AddPerson("other")
		for why, change := range map[string]func(*Person){
			"invalid_grant":   func(who *Person) { who.Locked = true },
			"staff only":      func(who *Person) { who.Email += ".evil.example" },
			"another subject": func(who *Person) { who.AnswersAs = other.Subject },
		} {
			who := p.AddPerson("silent")
			callers[why] = g.WithToken(t, p.SignOn(t, g, who).Token)
			p.Change(func() { change(who) })
		}
		stranded := g.WithToken(t, p.SignOn(t, g, p.AddPerson("stranded")).Token)
		time.Sleep(bound)
		for why, c := range callers {
			c.Get("/gatehouse/apis").Is(t, 401, why)
		}
		p.Down.Store(true)
		defer p.Down.Store(false)
		stranded.Get("/gatehouse/apis").Is(t, 503, "could not be confirmed")
	})

	t.Run("the device flow, for which the browser stands in at a registered address", func(t *testing.T) {
		Fails(t, NewLaptop(t).CLI(t, append([]string{"login", "--device"}, g.ByCA()...)...), "device flow is turned off")
		Equal(t, Must(url.Parse(HeadlessLogin(t, g, "Sign in with your browser")))(t).Query().Get("redirect_uri"), redirect)
	})
}

func TestAUsersOldestLoginGivesWay(t *testing.T) {
	t.Parallel()
	p := StartSignOnProvider(t)
	g, who := StartGateway(t, p.Config()), p.AddPerson("restless")
	oldest := g.WithToken(t, p.SignOn(t, g, who).Token)
	time.Sleep(time.Second) // Stored times have whole seconds.
	for range 49 {
		p.SignOn(t, g, who)
	}
	oldest.Get("/gatehouse/apis").Is(t, 200)
	p.SignOn(t, g, who)
	oldest.Get("/gatehouse/apis").Is(t, 401)
	Equal(t, len(g.TokensOf(t, who.Email, func(token v1.AccessToken) bool { return token.Spec.Login })), 50)
}
