package standalone

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

const (
	touchedPath   = "/api/v1/namespaces/a/pods/b"
	needsTouchFor = `rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}], ` +
		`unless: {passkeyWithin: %s}`
)

func withConsole(t *testing.T) string {
	addr := Must(Lab(t).FreeAddr())(t)
	return ConsoleForPasskeys(addr, addr)
}

func passkeysOf(c *Caller) []v1.Passkey {
	return Decode[v1.PasskeyList](c.T, c.Get(OwnPath+"passkeys").Is(c.T, 200).Body).Items
}

func TestPasskeys(t *testing.T) {
	t.Parallel()
	provider := StartSignOnProvider(t)
	g, mock, _ := Mocked(t, withConsole(t)+provider.Config()+"audit: {path: audit.log}\n")
	enroll := func(c *Caller, key *Authenticator, fields string, args ...any) Reply {
		return c.CreateWithProof("passkeys", key.Answer(c.Challenge(`"enroll":true`+fields, args...)))
	}

	t.Run("a token alone enrolls none", func(t *testing.T) {
		a := g.NewAccount(t, "user")
		c, first, second := g.As(t, a), g.NewAuthenticator(t), g.NewAuthenticator(t)
		c.Challenge(`"enroll":true`).Is(t, 403, "gatehouse login --fresh", "gatehouse passkey invite")
		c.Send("POST", OwnPath+"passkeyinvitations", fmt.Sprintf(`{"spec":{"user":%q}}`, a.Name)).Is(t, 403)
		c.Send("POST", OwnPath+"passkeys", `{"status":{"publicKey":"AA=="}}`).Is(t, 400, "gatehouse passkey add")
		operator := g.NewAccount(t, "operator", "operators")
		g.AllowOwn(t, operator, `{apiGroups: [gatehouse.auth], resources: ["*"], verbs: ["*"]}`)
		helper := g.NewAccount(t, "helper")
		g.AllowOwn(t, helper, `{apiGroups: [gatehouse.auth], resources: ["*"], verbs: ["*"]}`)
		for _, thief := range []*Caller{g.As(t, operator), g.WithToken(t, CreateToken(g.As(t, operator), helper.Name).Token(t))} {
			thief.Send("POST", OwnPath+"passkeyinvitations", fmt.Sprintf(`{"spec":{"user":%q}}`, operator.Name)).Is(t, 403, "a thief")
		}
		replaced, code := g.Invite(t, a.Name), g.Invite(t, a.Name)
		for _, wrong := range []string{replaced, g.Invite(t, g.NewAccount(t, "other").Name), "x"} {
			c.Challenge(`"enroll":true,"invitation":%q`, wrong).Is(t, 403, "the invitation")
		}
		g.As(t, g.Scoped(t, a.Name, "user:info")).Challenge(`"enroll":true,"invitation":%q`, code).Is(t, 403, "with scopes")
		early := second.Answer(c.Challenge(`"enroll":true,"invitation":%q`, code))
		enroll(c, first, `,"invitation":%q`, " "+strings.ToLower(code)+"\n").Is(t, 201)
		c.CreateWithProof("passkeys", early).Is(t, 403, "has been used")

		t.Log("A further one takes a touch of the first, and no touch for another purpose.")
		forVerifying := first.Answer(c.Challenge(`"credential":"token:%s"`, NameOf(a.Token)))
		c.Challenge(`"enroll":true,"proof":%s`, forVerifying).Is(t, 403, "was for verifying a credential")
		c.Challenge(`"enroll":true,"proof":%s`, second.Answer(c.Challenge(`"enroll":true`))).Is(t, 403, "not owned by the user")
		enroll(c, second, `,"proof":%s`, first.Answer(c.Challenge(`"enroll":true`))).Is(t, 201)
		Equal(t, len(passkeysOf(c)), 2)
		stranger := g.As(t, g.NewAccount(t, "stranger"))
		Equal(t, len(passkeysOf(stranger)), 0)
		stranger.Send("DELETE", OwnPath+"passkeys/"+passkeysOf(c)[0].Name, "").Is(t, 404)
		Lacks(t, g.AuditLog(t), code, "clientDataJSON")
	})

	t.Run("a fresh sign-on enrolls only the very first and a reset is the way back", func(t *testing.T) {
		who := provider.AddPerson("person")
		c := g.WithToken(t, provider.SignOn(t, g, who).Token)
		g.WithToken(t, CreateToken(c, who.Email).Token(t)).Challenge(`"enroll":true`).Is(t, 403, "the first needs a sign-on")
		enroll(c, g.NewAuthenticator(t), "").Is(t, 201)
		c.Send("DELETE", OwnPath+"passkeys/"+passkeysOf(c)[0].Name, "").Is(t, 200)
		c.Challenge(`"enroll":true`).Is(t, 403, "have had one before", "gatehouse passkey reset")
		for range 2 {
			code := OK(t, g.Admin().CLI(t, "passkey", "reset", who.Email))
			Equal(t, len(passkeysOf(c)), 0)
			enroll(c, g.NewAuthenticator(t), `,"invitation":%q`, code).Is(t, 201)
		}
	})

	t.Run("an answer counts once and only where it was asked for", func(t *testing.T) {
		a, other := g.NewAccount(t, "user", "all"), g.NewAccount(t, "other", "all")
		// Enrolling and verifying work under a rule on everything.
		g.Deny(t, a.Name, fmt.Sprintf(needsTouchFor, "1h"))
		c, second := g.As(t, a), g.As(t, g.TokenFor(t, a.Name))
		key, foreign := g.Enroll(t, a), g.Enroll(t, other)
		ask := func() Reply { return c.Challenge(`"credential":"token:%s"`, NameOf(a.Token)) }
		touch := func(c *Caller, proof string) Reply { return c.CreateWithProof("passkeytouches", proof) }
		c.Get(touchedPath).Next(t, "PasskeyRequired", "gatehouse passkey verify", key.Origin+"/#/passkeys/token:"+NameOf(a.Token))

		for _, origin := range []string{"https://localhost:1", "https://evil.localhost", strings.Replace(key.Origin, "https", "http", 1)} {
			elsewhere := *key
			elsewhere.Origin = origin
			touch(c, elsewhere.Answer(ask())).Is(t, 403, "origin")
		}
		touch(c, foreign.Answer(ask())).Is(t, 403, "not owned by the user")
		touch(second, key.Answer(ask())).Is(t, 403, "given to another credential")
		touch(c, `{"state":"AAAA","response":"{}"}`).Is(t, 403, "not this gateway's")
		c.Challenge(`"credential":"token:%s"`, NameOf(other.Token)).Is(t, 403, "another user's")
		swapped := Decode[v1.PasskeyProof](t, key.Answer(ask()))
		swapped.State = Decode[v1.PasskeyProof](t, key.Answer(ask())).State
		touch(c, string(Must(json.Marshal(swapped))(t))).Is(t, 403, "challenge")
		c.Get(touchedPath).Is(t, 403)

		// A synced passkey, whose counter stays at zero.
		proof := key.Answer(ask())
		touch(c, proof).Is(t, 201)
		touch(c, proof).Is(t, 403, "has been used")
		key.Verify(c).Is(t, 201)
		c.Get(touchedPath).Is(t, 200)
		second.Get(touchedPath).Is(t, 403)
		g.WithToken(t, CreateToken(c, a.Name).Token(t)).Get(touchedPath).Is(t, 403)
		agent := c.Agent("helper").Impatient()
		asked := c.Approval(agent.Get(touchedPath).Waits(t, "its owner"))
		key.Approve(c, ApprovalsPath+asked.Name, asked.UID, asked.UID).Is(t, 201)
		agent.Get(touchedPath).Is(t, 200)
		scoped := g.As(t, g.TokenFor(t, a.Name, "--cluster", "default"))
		key.Verify(scoped).Is(t, 201)
		scoped.Get(touchedPath).Is(t, 200)

		key.Counter = 10
		key.Verify(c).Is(t, 201)
		key.Counter = 5
		key.Verify(c).Is(t, 403, "may have been copied")
	})

	t.Run("a stream ends with its touch and with its passkey", func(t *testing.T) {
		mock.Answer(HoldOpen)
		for within, end := range map[string]func(*Caller){
			"3s": func(*Caller) {},
			"1h": func(c *Caller) { c.Send("DELETE", OwnPath+"passkeys/"+passkeysOf(c)[0].Name, "").Is(t, 200) },
		} {
			a := g.NewAccount(t, "user", "all")
			g.Deny(t, a.Name, fmt.Sprintf(needsTouchFor, within))
			c, key := g.As(t, a), g.Enroll(t, a)
			var watch *http.Response
			Eventually(t, func() error {
				key.Verify(c).Is(t, 201)
				watch = Must(c.Client.Do(c.Request("GET", "/api/v1/pods?watch=true", nil)))(t)
				return Containing(watch.Status, "200")
			})
			end(c)
			Must(io.ReadAll(watch.Body))(t)
			FindEvent(t, func() string { return g.AuditLog(t) }, a.Name, "gatehouse.auth/closed", "of a touch of a passkey")
		}
	})
}

func TestARestoreRevivesNoPasskeyInvitationOrApproval(t *testing.T) {
	t.Parallel()
	prefix := "/" + Unique("passkeys")
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "")
	g := StartGateway(t, withConsole(t)+config)
	kept, lost, lead := g.NewAccount(t, "kept"), g.NewAccount(t, "lost"), g.NewAccount(t, "lead", "leads")
	key := g.Enroll(t, kept)
	g.Enroll(t, lost)
	code := g.Invite(t, lost.Name)
	g.Write(t, "grantpolicies", GrantPolicyManifest("p", "requesters: [{kind: Group, name: a}], roles: [edit], approvers: ["+
		ApprovedBy(1, "leads")+"]")).Is(t, 201)
	g.Deny(t, kept.Name, `rules: [{apiGroups: [gatehouse.auth], resources: [accesstokens], verbs: [create]}], unless: {approvers: [`+
		ApprovedBy(1, "leads")+`]}`)
	mint := func() Reply { return g.As(t, kept).Impatient().Send("POST", TokensPath, "{}") }
	g.As(t, lead).Decide(mint().Waits(t), "approve").Is(t, 201)
	site, file := Site{Dir: g.Dir}, filepath.Join(t.TempDir(), "backup")
	OK(t, site.Run(t, "backup", file))

	mint().Is(t, 201)
	OK(t, g.Admin().CLI(t, "passkey", "reset", lost.Name))
	Check(t, g.Stop())
	AwaitLeaving(t, EtcdClient(t), prefix)
	OK(t, site.Run(t, "restore", file))
	g.StartAgain(t)
	Equal(t, len(passkeysOf(g.As(t, lost))), 0)
	g.As(t, lost).Challenge(`"enroll":true,"invitation":%q`, code).Is(t, 403, "the invitation")
	key.Verify(g.As(t, kept)).Is(t, 201)
	mint().Waits(t)
	g.As(t, g.Admin()).Get(OwnPath+"grantpolicies/p").Is(t, 200)

	t.Log("Under another host, the doctor says what has become of the passkeys.")
	addr := Must(Lab(t).FreeAddr())(t)
	Contains(t, Diagnosis(t, g.Admin(), "--config", filepath.Join(g.Dir, "gatehouse.yaml")), "ok passkeys: they work under localhost")
	for external, want := range map[string]string{
		"": "need a domain name or localhost", "https://console.example": "1 of them are for another host",
	} {
		file := filepath.Join(g.Dir, "other.yaml")
		Check(t, os.WriteFile(file, fmt.Appendf(nil, "%sconsole: {listen: %q, externalURL: %q}", config, addr, external), 0o600))
		Contains(t, Diagnosis(t, g.Admin(), "--config", file), "warning passkeys: ", want)
	}
}
