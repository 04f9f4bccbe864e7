package integration

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const (
	usersPath  = "/gatehouse/apis/gatehouse.auth/v1/users"
	tokensPath = "/gatehouse/apis/gatehouse.auth/v1/accesstokens"
)

func nameOf(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

func createToken(c *caller, user string) reply {
	return c.send("POST", tokensPath, fmt.Sprintf(`{"spec":{"user":%q}}`, user))
}

func decode[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (r reply) token(t testing.TB) string {
	t.Helper()
	return decode[v1.AccessToken](t, r.is(t, 201).body).Status.Token
}

func (g *gateway) record(t testing.TB, token string) v1.AccessToken {
	t.Helper()
	return decode[v1.AccessToken](t, g.as(t, g.admin()).get(tokensPath+"/"+nameOf(token)).is(t, 200).body)
}

func tokenNames(t testing.TB, listing string) []string {
	t.Helper()
	names := []string{}
	for _, item := range decode[v1.AccessTokenList](t, listing).Items {
		names = append(names, item.Name)
	}
	return names
}

func TestATokenIsShownOnceAndLastsADay(t *testing.T) {
	t.Parallel()
	g, admin := theGateway, theGateway.admin()
	name := g.addUser(t, unique("once"))
	printed := ok(t, admin.cli(t, "token", "create", "--user", name, "--description", "for the build"))
	if !regexp.MustCompile(`^gatehouse_[A-Za-z0-9_-]{43}\n$`).MatchString(printed) {
		t.Fatalf("printed %q, want a bare token", printed)
	}
	token := strings.TrimSpace(printed)
	record := g.record(t, token)
	if life := record.Status.ExpiresAt.Sub(record.CreationTimestamp.Time); (life - 24*time.Hour).Abs() > 5*time.Second {
		t.Fatalf("it lasts %s, want 24h", life)
	}
	for _, format := range []string{"table", "wide", "json", "yaml"} {
		listing := ok(t, admin.cli(t, "token", "list", "--user", name, "-o", format))
		contains(t, listing, nameOf(token), name, "for the build")
		lacks(t, listing, token[10:])
	}

	g.withToken(t, token).get("/version").is(t, 200)
	revoked := theLab.Run(t.Context(), lab.Command{
		Name: "gatehouse", Args: []string{"token", "revoke", "-", "--kubeconfig", admin.kubeconfig, "--context", "gatehouse"},
		Stdin: strings.NewReader(token + "\r\n"),
	})
	ok(t, revoked)
	g.withToken(t, token).get("/version").is(t, 401)
	equal(t, tokenNames(t, ok(t, admin.cli(t, "token", "list", "--user", name, "-o", "json"))), []string{})
}

// quietGateway is for tests that wait for the reaper, whose pause grows with the time
// that a pass takes.
func quietGateway(t *testing.T) *gateway {
	return startGateway(t, "", "--upstream-kubeconfig", enrolled)
}

func TestExpiryIsCheckedOnUseAndExpiredTokensAreReaped(t *testing.T) {
	t.Parallel()
	g := quietGateway(t)
	lasting := g.newAccount(t, "brief")
	for _, a := range []account{g.tokenFor(t, lasting.name, "--ttl", "2s"), g.certFor(t, lasting.name, "--ttl", "2s")} {
		c := g.as(t, a)
		c.get("/version") // The token is now cached, and the connection open.
		time.Sleep(2 * time.Second)
		c.get("/version").is(t, 401, "expired")
	}
	eventually(t, func() error {
		left := tokenNames(t, g.as(t, g.admin()).get(tokensPath+"?fieldSelector=spec.user="+lasting.name).body)
		if !slices.Equal(left, []string{nameOf(lasting.token)}) {
			return fmt.Errorf("the tokens left are %v", left)
		}
		return nil
	})
}

func TestCredentialsDieWithTheirUserEvenWhenTheNameReturns(t *testing.T) {
	t.Parallel()
	g, admin := theGateway, theGateway.admin()
	token := g.newAccount(t, "leaver")
	callers := []*caller{g.as(t, token), g.as(t, g.certFor(t, token.name))}
	namesake := g.withCert(t, must(partnerCA.Client(token.name))(t))
	all := func(code int, why ...string) {
		t.Helper()
		for _, c := range callers {
			c.get("/version").is(t, code, why...)
		}
	}
	all(200)
	ok(t, admin.cli(t, "user", "disable", token.name))
	all(401, "disabled")
	namesake.get("/version").is(t, 401, "disabled")
	fails(t, admin.cli(t, "token", "create", "--user", token.name), "disabled")
	ok(t, admin.cli(t, "user", "enable", token.name))
	all(200)
	namesake.get("/version").is(t, 200)

	ok(t, admin.cli(t, "user", "delete", token.name))
	all(401)
	g.addUser(t, token.name)
	all(401)
	fresh := g.tokenFor(t, token.name)
	equal(t, tokenNames(t, ok(t, fresh.cli(t, "token", "list", "-o", "json"))), []string{nameOf(fresh.token)})
}

func TestAFinalizerDoesNotKeepADeletedUserAlive(t *testing.T) {
	t.Parallel()
	g := theGateway
	a := g.newAccount(t, "held")
	ok(t, g.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`))
	fails(t, a.own(t, "patch", "token", nameOf(a.token), "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`), "finalizers")
	ok(t, g.admin().cli(t, "user", "delete", a.name))
	g.as(t, a).get("/version").is(t, 401)
}

func TestUsersManageTheirOwnTokensAndNobodyElses(t *testing.T) {
	t.Parallel()
	g := theGateway
	alice, bob := g.newAccount(t, "alice"), g.newAccount(t, "bob")
	c, bobs := g.as(t, alice), tokensPath+"/"+nameOf(bob.token)
	watch := c.open(tokensPath + "?watch=1")

	g.tokenFor(t, bob.name)
	second := strings.TrimSpace(ok(t, alice.cli(t, "token", "create", "--ttl", "1h")))
	mine := []string{nameOf(alice.token), nameOf(second)}
	events := json.NewDecoder(watch.Body)
	for _, want := range mine {
		var event struct {
			Type   string
			Object v1.AccessToken
		}
		// A token's first use modifies it.
		for event.Type != "ADDED" {
			check(t, events.Decode(&event))
			equal(t, event.Object.Spec.User, alice.name)
		}
		equal(t, event.Object.Name, want)
	}
	slices.Sort(mine)
	equal(t, tokenNames(t, ok(t, alice.own(t, "get", "tokens", "--chunk-size=1", "-o", "json"))), mine)
	for _, selector := range []string{"spec.user=" + bob.name, "spec.user!=" + alice.name, "metadata.name=" + nameOf(bob.token), "spec.user=.."} {
		equal(t, tokenNames(t, c.get(tokensPath+"?fieldSelector="+selector).is(t, 200).body), []string{})
	}

	c.get(bobs).is(t, 404)
	c.send("DELETE", bobs, "").is(t, 404)
	c.send("PATCH", bobs, `{"spec":{"description":"x"}}`, "Content-Type: application/merge-patch+json").is(t, 404)
	c.send("DELETE", tokensPath, "").is(t, 403)
	for _, other := range []string{bob.name, "nobody"} {
		fails(t, alice.cli(t, "token", "create", "--user", other), `needs the verb "issue"`)
	}
	fails(t, alice.cli(t, "cert", "issue", "--user", bob.name), "forbidden")
	fails(t, alice.cli(t, "user", "list"), "forbidden")
	g.as(t, bob).get("/version").is(t, 200)

	// The same name from another CA is not that User.
	namesake := g.withCert(t, must(partnerCA.Client(alice.name))(t))
	namesake.get(tokensPath).is(t, 403, "only their own tokens")
	createToken(namesake, alice.name).is(t, 403)

	ok(t, alice.cli(t, "token", "revoke", nameOf(second)))
	g.withToken(t, second).get("/version").is(t, 401)
}

func TestACredentialMadeWithAnotherNeverOutlastsIt(t *testing.T) {
	t.Parallel()
	g := quietGateway(t)
	parent := g.tokenFor(t, g.addUser(t, unique("parent")), "--ttl", "1h")
	g.allowOwn(t, parent, `{apiGroups: [gatehouse.auth], resources: [users/certificate], verbs: [create]},
		{apiGroups: [gatehouse.auth], resources: [users], verbs: [issue]}`)

	contains(t, parent.cli(t, "token", "create", "--ttl", "30d").Stderr, "Warning: the new credential ends at")
	child := parent.issue(t, parent.name, "token", "create", "--ttl", "30d", "-o", "kubeconfig")
	cert := child.issue(t, parent.name, "cert", "issue", "--user", parent.name, "--ttl", "30d")
	grandchild := cert.issue(t, parent.name, "token", "create", "-o", "kubeconfig")
	other := parent.issue(t, "", "token", "create", "--user", g.addUser(t, unique("other")), "-o", "kubeconfig")

	end := g.record(t, parent.token).Status.ExpiresAt.Time
	equal(t, g.record(t, child.token).Status.ExpiresAt.Time, end)
	equal(t, g.record(t, grandchild.token).Status.ExpiresAt.Time, end)
	equal(t, must(cert.pair(t).TLS())(t).Leaf.NotAfter, end)
	derived := []*caller{g.as(t, child), g.as(t, cert), g.as(t, grandchild)}
	for _, c := range derived {
		c.get("/version").is(t, 200)
	}

	ok(t, g.admin().cli(t, "token", "revoke", parent.token))
	for _, c := range derived {
		c.get("/version").is(t, 401, "revoked")
	}
	g.as(t, other).get("/version").is(t, 200)
	eventually(t, func() error { return g.as(t, g.admin()).get(tokensPath + "/" + nameOf(grandchild.token)).expect(404) })
}

func TestATokensRecordCannotBeForgedOrStretched(t *testing.T) {
	t.Parallel()
	g := theGateway
	a := g.newAccount(t, "forger")
	admin, path := g.as(t, g.admin()), tokensPath+"/"+nameOf(a.token)
	chosen := "gatehouse_" + strings.Repeat("A", 43)
	forged := fmt.Sprintf(`{"apiVersion":"gatehouse.auth/v1","kind":"AccessToken","metadata":{"name":%q},"spec":{"user":%q}}`, nameOf(chosen), a.name)
	admin.send("POST", tokensPath, forged).is(t, 422, "names a token by its hash")
	admin.send("PUT", tokensPath+"/"+nameOf(chosen), forged).is(t, 404)
	admin.send("PATCH", tokensPath+"/"+nameOf(chosen)+"?fieldManager=t", forged, "Content-Type: application/apply-patch+yaml").is(t, 404)
	g.withToken(t, chosen).get("/version").is(t, 401)

	before := g.record(t, a.token)
	patch := func(body string) reply {
		return g.as(t, a).send("PATCH", path, body, "Content-Type: application/merge-patch+json")
	}
	patch(`{"spec":{"user":"other"}}`).is(t, 422, "immutable")
	patch(`{"spec":{"ttl":"100h"}}`).is(t, 422, "immutable")
	patch(`{"spec":{"description":"a\u001b[2Jb"}}`).is(t, 422, "control")
	patch(fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}}}`, a.token)).is(t, 422, "holds a gateway token")
	patch(fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}}}`, strings.Repeat("x", 9000))).is(t, 422, "Too long")
	patch(`{"spec":{"description":"mine"},"status":{"expiresAt":"2100-01-01T00:00:00Z","lastUsedAt":"2100-01-01T00:00:00Z","userUID":"x"}}`).is(t, 200)
	after := g.record(t, a.token).Status
	if after.LastUsedAt.After(time.Now()) {
		t.Fatalf("the last use was forged: %v", after.LastUsedAt)
	}
	before.Status.LastUsedAt = after.LastUsedAt // The gateway notes these very requests.
	equal(t, after, before.Status)
	contains(t, ok(t, a.cli(t, "token", "list")), "mine")

	dry := admin.send("POST", tokensPath+"?dryRun=All", fmt.Sprintf(`{"spec":{"user":%q}}`, a.name))
	equal(t, dry.token(t), "")
	equal(t, tokenNames(t, g.as(t, a).get(tokensPath).body), []string{nameOf(a.token)})
}

func TestSelfServiceCannotFillTheStore(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "")
	a := g.newAccount(t, "greedy")
	c := g.as(t, a)
	var creators sync.WaitGroup
	for range 20 {
		creators.Go(func() {
			for range 30 {
				createToken(c, a.name)
			}
		})
	}
	creators.Wait()
	createToken(c, a.name).is(t, 403, "already has 500 tokens")
	g.tokenFor(t, a.name)
	equal(t, strings.Count(ok(t, a.cli(t, "token", "list")), a.name), 501) // More than one page.
}

func TestCommandsExplainTheirMistakes(t *testing.T) {
	t.Parallel()
	g := theGateway
	a := g.newAccount(t, "typo")
	for args, why := range map[string]string{
		"user add " + a.name:                                   "already exists",
		"user add system:x":                                    "reserved",
		"user add x --group system:masters":                    "reserved",
		"user add x --group a --group a":                       "Duplicate",
		"user add a/b":                                         "'/'",
		"user add":                                             "usage: gatehouse user add NAME",
		"user remove x":                                        "unknown command",
		"user delete nobody":                                   `"nobody" not found`,
		"user disable system:admin":                            "not found",
		"user list -o xml":                                     "table, wide, json, yaml",
		"user list --context nowhere":                          "nowhere",
		"user list --kubeconfig /no/such/file":                 "/no/such/file",
		"token create --user nobody":                           `"nobody" not found`,
		"token create --user=":                                 "empty",
		"token create --user " + a.name + " --ttl 0":           "positive",
		"token create --user " + a.name + " --ttl 24":          "with a unit",
		"token create --user " + a.name + " --ttl 366d":        "authentication.maxTTL",
		"token revoke " + a.token[:40]:                         "neither a whole token",
		"token revoke " + strings.Repeat("0", 64):              "0000",
		"cert issue":                                           "--user",
		"admin kubeconfig --data-dir /no/such/folder":          "not a gateway's data folder",
		"user list --kubeconfig " + theCluster.AdminKubeconfig: "not a Gatehouse gateway",
	} {
		t.Run(strings.Fields(args)[1], func(t *testing.T) {
			result := g.admin().cli(t, strings.Fields(args)...)
			fails(t, result, why)
			equal(t, result.Stdout, "")
			lacks(t, result.Stderr, a.token[10:30])
		})
	}
	for _, name := range []string{" padded", "padded\t", "esc\x1b[2J", "zero\u200bwidth"} {
		result := g.admin().cli(t, "user", "add", name)
		fails(t, result, "must not")
		lacks(t, result.Stderr, "\x1b")
	}
	fails(t, account{}.cli(t, "user", "list"), "no kubeconfig was found")
}
