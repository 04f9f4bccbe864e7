package cluster

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestATokenIsShownOnceAndLastsADay(t *testing.T) {
	t.Parallel()
	g, admin := SharedGateway(t), SharedGateway(t).Admin()
	name := g.AddUser(t, Unique("once"))
	printed := OK(t, admin.CLI(t, "token", "create", "--user", name, "--description", "for the build"))
	if !regexp.MustCompile(`^gatehouse_[A-Za-z0-9_-]{43}\n$`).MatchString(printed) {
		t.Fatalf("printed %q, want a bare token", printed)
	}
	token := strings.TrimSpace(printed)
	record := g.Record(t, token)
	if life := record.Status.ExpiresAt.Sub(record.CreationTimestamp.Time); (life - 24*time.Hour).Abs() > 5*time.Second {
		t.Fatalf("it lasts %s, want 24h", life)
	}
	for _, format := range []string{"table", "wide", "json", "yaml"} {
		listing := OK(t, admin.CLI(t, "token", "list", "--user", name, "-o", format))
		Contains(t, listing, NameOf(token), name, "for the build")
		Lacks(t, listing, token[10:])
	}

	g.WithToken(t, token).Get("/version").Is(t, 200)
	revoked := Lab(t).Run(t.Context(), lab.Command{
		Name: "gatehouse", Args: []string{"token", "revoke", "-", "--kubeconfig", admin.Kubeconfig, "--context", "gatehouse"},
		Stdin: strings.NewReader(token + "\r\n"),
	})
	OK(t, revoked)
	g.WithToken(t, token).Get("/version").Is(t, 401)
	Equal(t, TokenNames(t, OK(t, admin.CLI(t, "token", "list", "--user", name, "-o", "json"))), []string{})
}

// quietGateway is for tests that wait for the reaper, whose pause grows with the time
// that a pass takes.
func quietGateway(t *testing.T) *Gateway {
	return StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t))
}

func TestExpiryIsCheckedOnUseAndExpiredTokensAreReaped(t *testing.T) {
	t.Parallel()
	g := quietGateway(t)
	lasting := g.NewAccount(t, "brief")
	for _, a := range []Account{g.TokenFor(t, lasting.Name, "--ttl", "2s"), g.CertFor(t, lasting.Name, "--ttl", "2s")} {
		c := g.As(t, a)
		c.Get("/version") // The token is now cached, and the connection open.
		time.Sleep(2 * time.Second)
		c.Get("/version").Is(t, 401, "expired")
	}
	Eventually(t, func() error {
		left := TokenNames(t, g.As(t, g.Admin()).Get(TokensPath+"?fieldSelector=spec.user="+lasting.Name).Body)
		if !slices.Equal(left, []string{NameOf(lasting.Token)}) {
			return fmt.Errorf("the tokens left are %v", left)
		}
		return nil
	})
}

func TestCredentialsDieWithTheirUserEvenWhenTheNameReturns(t *testing.T) {
	t.Parallel()
	g, admin := SharedGateway(t), SharedGateway(t).Admin()
	token := g.NewAccount(t, "leaver")
	callers := []*Caller{g.As(t, token), g.As(t, g.CertFor(t, token.Name))}
	namesake := g.WithCert(t, Must(PartnerCA(t).Client(token.Name))(t))
	all := func(code int, why ...string) {
		t.Helper()
		for _, c := range callers {
			c.Get("/version").Is(t, code, why...)
		}
	}
	all(200)
	OK(t, admin.CLI(t, "user", "disable", token.Name))
	all(401, "disabled")
	namesake.Get("/version").Is(t, 401, "disabled")
	Fails(t, admin.CLI(t, "token", "create", "--user", token.Name), "disabled")
	OK(t, admin.CLI(t, "user", "enable", token.Name))
	all(200)
	namesake.Get("/version").Is(t, 200)

	OK(t, admin.CLI(t, "user", "delete", token.Name))
	all(401)
	g.AddUser(t, token.Name)
	all(401)
	fresh := g.TokenFor(t, token.Name)
	Equal(t, TokenNames(t, OK(t, fresh.CLI(t, "token", "list", "-o", "json"))), []string{NameOf(fresh.Token)})
}

func TestAFinalizerDoesNotKeepADeletedUserAlive(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	a := g.NewAccount(t, "held")
	OK(t, g.Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`))
	Fails(t, a.Own(t, "patch", "token", NameOf(a.Token), "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`),
		"finalizers")
	OK(t, g.Admin().CLI(t, "user", "delete", a.Name))
	g.As(t, a).Get("/version").Is(t, 401)
}

func TestUsersManageTheirOwnTokensAndNobodyElses(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	alice, bob := g.NewAccount(t, "alice"), g.NewAccount(t, "bob")
	c, bobs := g.As(t, alice), TokensPath+"/"+NameOf(bob.Token)
	watch := c.Open(TokensPath + "?watch=1")

	g.TokenFor(t, bob.Name)
	second := strings.TrimSpace(OK(t, alice.CLI(t, "token", "create", "--ttl", "1h")))
	mine := []string{NameOf(alice.Token), NameOf(second)}
	events := json.NewDecoder(watch.Body)
	for _, want := range mine {
		var event struct {
			Type   string
			Object v1.AccessToken
		}
		// A token's first use modifies it.
		for event.Type != "ADDED" {
			Check(t, events.Decode(&event))
			Equal(t, event.Object.Spec.User, alice.Name)
		}
		Equal(t, event.Object.Name, want)
	}
	slices.Sort(mine)
	Equal(t, TokenNames(t, OK(t, alice.Own(t, "get", "tokens", "--chunk-size=1", "-o", "json"))), mine)
	for _, selector := range []string{
		"spec.user=" + bob.Name, "spec.user!=" + alice.Name, "metadata.name=" + NameOf(bob.Token), "spec.user=..",
	} {
		Equal(t, TokenNames(t, c.Get(TokensPath+"?fieldSelector="+selector).Is(t, 200).Body), []string{})
	}

	c.Get(bobs).Is(t, 404)
	c.Send("DELETE", bobs, "").Is(t, 404)
	c.Send("PATCH", bobs, `{"spec":{"description":"x"}}`, "Content-Type: application/merge-patch+json").Is(t, 404)
	c.Send("DELETE", TokensPath, "").Is(t, 403)
	for _, other := range []string{bob.Name, "nobody"} {
		Fails(t, alice.CLI(t, "token", "create", "--user", other), `needs the verb "issue"`)
	}
	Fails(t, alice.CLI(t, "cert", "issue", "--user", bob.Name), "forbidden")
	Fails(t, alice.CLI(t, "user", "list"), "forbidden")
	g.As(t, bob).Get("/version").Is(t, 200)

	// The same name from another CA is not that User.
	namesake := g.WithCert(t, Must(PartnerCA(t).Client(alice.Name))(t))
	namesake.Get(TokensPath).Is(t, 403, "only their own tokens")
	CreateToken(namesake, alice.Name).Is(t, 403)

	OK(t, alice.CLI(t, "token", "revoke", NameOf(second)))
	g.WithToken(t, second).Get("/version").Is(t, 401)
}

func TestACredentialMadeWithAnotherNeverOutlastsIt(t *testing.T) {
	t.Parallel()
	g := quietGateway(t)
	parent := g.TokenFor(t, g.AddUser(t, Unique("parent")), "--ttl", "1h")
	g.AllowOwn(t, parent, `{apiGroups: [gatehouse.auth], resources: [users/certificate], verbs: [create]},
		{apiGroups: [gatehouse.auth], resources: [users], verbs: [issue]}`)

	Contains(t, parent.CLI(t, "token", "create", "--ttl", "30d").Stderr, "Warning: the new credential ends at")
	child := parent.Issue(t, parent.Name, "token", "create", "--ttl", "30d", "-o", "kubeconfig")
	cert := child.Issue(t, parent.Name, "cert", "issue", "--user", parent.Name, "--ttl", "30d")
	grandchild := cert.Issue(t, parent.Name, "token", "create", "-o", "kubeconfig")
	other := parent.Issue(t, "", "token", "create", "--user", g.AddUser(t, Unique("other")), "-o", "kubeconfig")

	end := g.Record(t, parent.Token).Status.ExpiresAt.Time
	Equal(t, g.Record(t, child.Token).Status.ExpiresAt.Time, end)
	Equal(t, g.Record(t, grandchild.Token).Status.ExpiresAt.Time, end)
	Equal(t, Must(cert.Pair(t).TLS())(t).Leaf.NotAfter, end)
	derived := []*Caller{g.As(t, child), g.As(t, cert), g.As(t, grandchild)}
	for _, c := range derived {
		c.Get("/version").Is(t, 200)
	}

	OK(t, g.Admin().CLI(t, "token", "revoke", parent.Token))
	for _, c := range derived {
		c.Get("/version").Is(t, 401, "revoked")
	}
	g.As(t, other).Get("/version").Is(t, 200)
	Eventually(t, func() error { return g.As(t, g.Admin()).Get(TokensPath + "/" + NameOf(grandchild.Token)).Expect(404) })
}

func TestATokensRecordCannotBeForgedOrStretched(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	a := g.NewAccount(t, "forger")
	admin, path := g.As(t, g.Admin()), TokensPath+"/"+NameOf(a.Token)
	chosen := "gatehouse_" + strings.Repeat("A", 43)
	forged := fmt.Sprintf(`{"apiVersion":"gatehouse.auth/v1","kind":"AccessToken","metadata":{"name":%q},"spec":{"user":%q}}`,
		NameOf(chosen), a.Name)
	admin.Send("POST", TokensPath, forged).Is(t, 422, "names a token by its hash")
	admin.Send("PUT", TokensPath+"/"+NameOf(chosen), forged).Is(t, 404)
	admin.Send("PATCH", TokensPath+"/"+NameOf(chosen)+"?fieldManager=t", forged, "Content-Type: application/apply-patch+yaml").Is(t, 404)
	g.WithToken(t, chosen).Get("/version").Is(t, 401)

	before := g.Record(t, a.Token)
	patch := func(body string) Reply {
		return g.As(t, a).Send("PATCH", path, body, "Content-Type: application/merge-patch+json")
	}
	patch(`{"spec":{"user":"other"}}`).Is(t, 422, "immutable")
	patch(`{"spec":{"ttl":"100h"}}`).Is(t, 422, "immutable")
	patch(`{"spec":{"description":"a\u001b[2Jb"}}`).Is(t, 422, "control")
	patch(fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}}}`, a.Token)).Is(t, 422, "holds a gateway token")
	patch(fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}}}`, strings.Repeat("x", 9000))).Is(t, 422, "Too long")
	patch(`{"spec":{"description":"mine"},"status":{"expiresAt":"2100-01-01T00:00:00Z",`+
		`"lastUsedAt":"2100-01-01T00:00:00Z","userUID":"x"}}`).Is(t, 200)
	after := g.Record(t, a.Token).Status
	if after.LastUsedAt.After(time.Now()) {
		t.Fatalf("the last use was forged: %v", after.LastUsedAt)
	}
	before.Status.LastUsedAt = after.LastUsedAt // The gateway notes these very requests.
	Equal(t, after, before.Status)
	Contains(t, OK(t, a.CLI(t, "token", "list")), "mine")

	dry := admin.Send("POST", TokensPath+"?dryRun=All", fmt.Sprintf(`{"spec":{"user":%q}}`, a.Name))
	Equal(t, dry.Token(t), "")
	Equal(t, TokenNames(t, g.As(t, a).Get(TokensPath).Body), []string{NameOf(a.Token)})
}

func TestCommandsExplainTheirMistakes(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	a := g.NewAccount(t, "typo")
	for args, why := range map[string]string{
		"user add " + a.Name:                                         "already exists",
		"user add system:x":                                          "reserved",
		"user add x --group system:masters":                          "reserved",
		"user add x --group a --group a":                             "Duplicate",
		"user add gatehouse:a":                                       "reserved",
		"user add":                                                   "usage: gatehouse user add NAME",
		"user remove x":                                              "unknown command",
		"user delete nobody":                                         `"nobody" not found`,
		"user disable system:admin":                                  "cannot be disabled",
		"user list -o xml":                                           "table, wide, json, yaml",
		"user list --context nowhere":                                "nowhere",
		"user list --kubeconfig /no/such/file":                       "/no/such/file",
		"token create --user nobody":                                 `"nobody" not found`,
		"token create --user=":                                       "empty",
		"token create --user " + a.Name + " --ttl 0":                 "positive",
		"token create --user " + a.Name + " --ttl 24":                "with a unit",
		"token create --user " + a.Name + " --ttl 366d":              "authentication.maxTTL",
		"token revoke " + a.Token[:40]:                               "neither a whole token",
		"token revoke " + strings.Repeat("0", 64):                    "0000",
		"cert issue":                                                 "--user",
		"admin kubeconfig --data-dir /no/such/folder":                "not a gateway's data folder",
		"user list --kubeconfig " + SharedCluster(t).AdminKubeconfig: "not a Gatehouse gateway",
	} {
		t.Run(strings.Fields(args)[1], func(t *testing.T) {
			result := g.Admin().CLI(t, strings.Fields(args)...)
			Fails(t, result, why)
			Equal(t, result.Stdout, "")
			Lacks(t, result.Stderr, a.Token[10:30])
		})
	}
	for _, name := range []string{" padded", "padded\t", "esc\x1b[2J", "zero\u200bwidth"} {
		result := g.Admin().CLI(t, "user", "add", name)
		Fails(t, result, "must not")
		Lacks(t, result.Stderr, "\x1b")
	}
	Fails(t, Account{}.CLI(t, "user", "list"), "no kubeconfig was found")
}
