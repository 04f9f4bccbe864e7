package standalone

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// hostedRig is one gateway, which gets each provider by a reload.
type hostedRig struct {
	*Replica
	*testing.T
	p *Hosted
}

const confirmWithin = "login:\n  confirmWithin: 1s\n"

func (r hostedRig) Name() string { return r.T.Name() }

func (r hostedRig) use(t *testing.T, profile Profile, config func(*Hosted) string) hostedRig {
	r.T, r.p = t, StartHosted(t, profile)
	r.setSecret(ClientSecret)
	r.Reload(t, "OPS\n"+config(r.p))
	return r
}

func (r hostedRig) setSecret(secret string) {
	Check(r.T, os.WriteFile(filepath.Join(r.Dir, "client-secret"), []byte(secret), 0o600))
}

// withKeys is the least that an operator can write, and further keys of the provider.
func withKeys(keys string) func(*Hosted) string {
	return func(p *Hosted) string {
		return confirmWithin + fmt.Sprintf("  provider: {issuer: %q, caFile: %q, clientID: gatehouse, clientSecretFile: client-secret, "+
			"redirectURIs: ['http://localhost:8000/callback'], %s}", p.Issuer, p.CAFile, keys)
	}
}

// recipe is the manual's configuration for a type, with the mock's address.
func recipe(t *testing.T, kind string) func(*Hosted) string {
	found := regexp.MustCompile("```yaml\nlogin:\n(  provider:\n    type: " + kind + "\n[^`]*)```").
		FindStringSubmatch(ReadFile(t, "../../docs/guides/providers.md"))
	if found == nil {
		t.Fatalf("the manual has no recipe for %s", kind)
	}
	return func(p *Hosted) string {
		return confirmWithin + regexp.MustCompile(`issuer: .*`).ReplaceAllString(found[1], "issuer: "+p.Issuer+"\n    caFile: "+p.CAFile)
	}
}

func (r hostedRig) finish(who *Person) Reply {
	return PostLogin(r.Anonymous(r.T), loginapi.FinishPath, r.p.Authorize(r.T, r.Gateway, who))
}

func (r hostedRig) signOn(who *Person) (*Caller, loginapi.Issued) {
	r.Helper()
	issued := Decode[loginapi.Issued](r.T, r.finish(who).Is(r.T, 200).Body)
	return r.WithToken(r.T, issued.Token), issued
}

func (r hostedRig) await(c *Caller, code int, parts ...string) {
	r.Helper()
	Eventually(r.T, func() error { return c.Get("/gatehouse/apis").Expect(code, parts...) })
}

// awaitRefresh returns once the gateway has taken a refresh that began after the call.
func (r hostedRig) awaitRefresh(c *Caller, who *Person) {
	r.Helper()
	r.p.Change(func() { who.Refreshes = 0 })
	Eventually(r.T, func() (err error) {
		c.Get("/gatehouse/apis").Is(r.T, 200)
		r.p.Change(func() {
			if who.Refreshes < 2 {
				err = fmt.Errorf("%d refreshes", who.Refreshes)
			}
		})
		return err
	})
}

// lastLine is the operator's, which must hold certain things.
func (r hostedRig) lastLine(message string, parts ...string) {
	r.Helper()
	log := r.Replica.Log()
	line, _, _ := strings.Cut(log[max(0, strings.LastIndex(log, message)):], "\n")
	Contains(r.T, line, append(parts, message)...)
}

func (r hostedRig) listed(who *Person, status string) {
	r.Helper()
	r.As(r.T, r.Admin()).Get(UsersPath+"/"+who.Email, "Accept: application/json;as=Table;g=meta.k8s.io;v=v1").
		Is(r.T, 200, `"`+status+`"`)
}

func TestEachRecipeOfTheManualSignsOnConfirmsAndShutsOut(t *testing.T) {
	t.Parallel()
	rig := hostedRig{Replica: StartReplica(t, nil, "")}
	for _, kind := range slices.Sorted(maps.Keys(Profiles())) {
		t.Run(kind, func(t *testing.T) {
			r := rig.use(t, Profiles()[kind], recipe(t, kind))
			who, want := r.p.AddPerson(kind, "dev"), []string{}
			if r.p.GroupsClaim != "" {
				want = []string{"sso:" + r.p.GroupPrefix + "dev"}
			}
			c, issued := r.signOn(who)
			Equal(t, []any{issued.User, issued.Groups, issued.Hints}, []any{who.Email, want, []string(nil)})

			r.p.Change(func() { who.Groups = append(who.Groups, "ops") })
			r.awaitRefresh(c, who)
			Equal(t, slices.Contains(c.Whoami("/gatehouse").Groups, "sso:"+r.p.GroupPrefix+"ops"), r.p.GroupsClaim != "")
			r.deviceFlow()

			r.p.Change(func() { who.Locked = true })
			if kind == "dex" {
				// It answers as in an outage, until it shows for someone else that it is well.
				r.await(c, 503, "could not be confirmed")
				r.listed(who, "Unconfirmed")
				r.signOn(r.p.AddPerson("colleague", "dev"))
			}
			r.await(c, 401)
			r.listed(who, "MustSignIn")
			r.p.Change(func() { who.Locked = false })
			r.signOn(who)
			c.Get("/gatehouse/apis").Is(t, 401)
			r.p.Change(func() { Lacks(t, r.Replica.Log(), append(r.p.RefreshTokens, ClientSecret, "eyJhbGci")...) })
		})
	}
	Check(t, rig.Reports(`gatehouse_logins_total{result="refused",step="confirmation"} 9`))
}

// deviceFlow works, or sends the client to the browser.
func (r hostedRig) deviceFlow() {
	c, who := r.Anonymous(r.T), r.p.AddPerson("remote", "dev")
	started := PostLogin(c, loginapi.DeviceStartPath, loginapi.Start{})
	if r.p.Device == "" || strings.HasSuffix(r.p.Device, " client") {
		started.Is(r.T, 404, "sign in with a browser")
		return
	}
	begun := Decode[loginapi.Started](r.T, started.Is(r.T, 200).Body)
	PostLogin(c, loginapi.DevicePollPath, loginapi.Finish{State: begun.State}).Is(r.T, 200, loginapi.AuthorizationPending)
	r.p.FillIn(r.T, begun.URL, who.Subject, EveryonesPassword)
	PostLogin(c, loginapi.DevicePollPath, loginapi.Finish{State: begun.State}).Is(r.T, 200, who.Email)
}

func TestSignOnWithoutAType(t *testing.T) {
	t.Parallel()
	rig, profiles := hostedRig{Replica: StartReplica(t, nil, "")}, Profiles()

	t.Run("a thin ID token, and refreshes without one", func(t *testing.T) {
		r := rig.use(t, profiles["okta"], withKeys(""))
		who := r.p.AddPerson("thin", "dev")
		c, _ := r.signOn(who)
		r.p.Change(func() { r.p.NoIDTokenOnRefresh, who.Groups = true, []string{"ops"} })
		r.awaitRefresh(c, who)
		Equal(t, c.Whoami("/gatehouse").Groups, []string{"sso:ops", "system:authenticated"})

		for _, status := range []int{503, 401} {
			r.p.Change(func() { r.p.UserInfoStatus = status })
			r.await(c, 503)
			r.p.Change(func() { r.p.UserInfoStatus = 0 })
			r.await(c, 200)
		}
		r.p.Change(func() { r.p.UserInfoStatus = 500 })
		r.finish(who).Is(t, 503, "try again")
		r.lastLine("a sign-on was refused", who.Email, "userinfo answered 500", "login.provider.userInfo")
		r.p.Change(func() { r.p.UserInfoStatus, r.p.UserInfoSubject = 0, "another" })
		r.finish(who).Is(t, 401, "another subject")
	})

	t.Run("userinfo that refuses is no verdict", func(t *testing.T) {
		r := rig.use(t, profiles["okta"], withKeys("type: okta"))
		who := r.p.AddPerson("firewalled", "dev")
		c, _ := r.signOn(who)
		r.p.Change(func() { r.p.UserInfoStatus = 403 })
		r.await(c, 503)
		r.finish(who).Is(t, 503)
		r.lastLine("a sign-on was refused", "userinfo answered 403")
		r.p.Change(func() { r.p.UserInfoStatus = 0 })
		r.await(c, 200)
	})

	t.Run("of an expression's claims only those count that were there", func(t *testing.T) {
		r := rig.use(t, profiles["dex"],
			withKeys(`claimMappings: {groups: {expression: "dyn(claims).?groups.orValue([]) + claims.?roles.orValue([])"}}`))
		who := r.p.AddPerson("mover", "dev", "ops")
		c, _ := r.signOn(who)
		r.p.Change(func() { who.Groups = []string{"dev"} })
		r.awaitRefresh(c, who)
		Equal(t, c.Whoami("/gatehouse").Groups, []string{"dev", "system:authenticated"})
		r.p.Change(func() { r.p.GroupsClaim = "" })
		r.await(c, 401)
	})

	t.Run("groups that vanish are not taken for none", func(t *testing.T) {
		r := rig.use(t, profiles["dex"], withKeys(""))
		member, loner := r.p.AddPerson("member", "contractors"), r.p.AddPerson("loner")
		bound, _ := r.signOn(member)
		free, issued := r.signOn(loner)
		Contains(t, fmt.Sprint(issued.Hints), `no claim "groups"`)
		r.deviceFlow()
		r.p.Change(func() { r.p.GroupsClaim = "" })
		Eventually(t, func() error {
			got := bound.Send("POST", "/gatehouse"+WhoamiPath, "{}")
			if got.Code == 201 {
				got.Is(t, 201, "sso:contractors")
			}
			return got.Expect(401)
		})
		r.lastLine("no longer confirms", member.Email, `no longer sends the claim \"groups\"`, "login.provider.scopes")
		// Nor does signing in again shed a rule, until an administrator vouches for the change.
		const rule = "subjects: [{kind: Group, name: 'sso:contractors'}], rules: [{nonResourceURLs: [/doctor], verbs: [get]}]"
		OK(t, r.Admin().OwnFile(t, DenyManifest("hired", rule), "create"))
		r.finish(member).Is(t, 401, "hired")
		r.lastLine("a sign-on was refused", member.Email, "user link")
		OK(t, r.Admin().CLI(t, "user", "unlink", member.Email))
		OK(t, r.Admin().CLI(t, "user", "link", member.Email, "--subject", member.Subject))
		r.signOn(member)

		// Someone who never had the claim is none the worse, whatever userinfo does.
		r.p.Change(func() { r.p.UserInfoStatus = 502 })
		r.awaitRefresh(free, loner)
		r.p.ForgetTokens()
		r.await(free, 401)
	})

	t.Run("groups that are left out for their number", func(t *testing.T) {
		r := rig.use(t, profiles["entra"], withKeys(""))
		who := r.p.AddPerson("popular", "dev")
		r.finish(who).Is(t, 401, "email is verified", "ask an administrator")
		r.lastLine("a sign-on was refused", who.Email, "login.provider.type")
		r.p.Change(func() { r.p.Claims = map[string]any{"xms_edov": true} })
		c, _ := r.signOn(who)
		PostLogin(r.Anonymous(t), loginapi.DeviceStartPath, loginapi.Start{}).Is(t, 404, "sign in with a browser")
		r.p.Change(func() { who.Groups = strings.Fields(strings.Repeat("g ", 201)) })
		r.await(c, 401)
		r.finish(who).Is(t, 401, "too many")
		r.lastLine("a sign-on was refused", who.Email, "assigned to the application")
	})

	t.Run("a wrong client secret ends no login", func(t *testing.T) {
		r := rig.use(t, profiles["auth0"], withKeys(""))
		one, other := r.p.AddPerson("one", "dev"), r.p.AddPerson("other", "dev")
		first, _ := r.signOn(one)
		second, _ := r.signOn(other)
		r.lastLine("without the claim for groups", "https://example.com/groups", "claimMappings.groups.claim")
		r.setSecret("mistyped")
		r.await(first, 503)
		r.await(second, 503)
		r.lastLine("a user could not be confirmed", "access_denied", "clientSecretFile")
		r.finish(one).Is(t, 503)
		r.setSecret(ClientSecret)
		r.await(first, 200)
		r.await(second, 200)
		Lacks(t, r.Replica.Log(), "mistyped")
	})

	t.Run("an error in the browser reaches the log", func(t *testing.T) {
		r := rig.use(t, profiles["cognito"], withKeys("scopes: [openid, offline_access]"))
		r.finish(r.p.AddPerson("early")).Is(t, 401, "invalid_scope", "ask an administrator")
		r.lastLine("a sign-on was refused", "invalid_scope", "login.provider.scopes")

		// Configured scopes are sent as they are, and otherwise discovery chooses.
		r.Reload(t, "OPS\n"+withKeys("")(r.p))
		_, issued := r.signOn(r.p.AddPerson("late"))
		Equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(time.Hour), 12*time.Hour)
	})
}
