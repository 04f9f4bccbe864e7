package standalone

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestKillingTheGatewayLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	var mu sync.Mutex
	var users []string
	tokens := map[string]string{}
	for round := 1; round <= 3; round++ {
		admin := g.As(t, g.Admin())
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() {
				for range 1000 {
					name := Unique("survivor")
					if admin.Send("POST", UsersPath, fmt.Sprintf(`{"metadata":{"name":%q}}`, name)).Expect(201) != nil {
						return
					}
					created := CreateToken(admin, name)
					var token v1.AccessToken
					mu.Lock()
					users = append(users, name)
					if created.Expect(201) == nil && json.Unmarshal([]byte(created.Body), &token) == nil {
						tokens[token.Status.Token] = name
					}
					if len(tokens) >= 40*round {
						g.Kill() // The other writers are in mid-request.
					}
					mu.Unlock()
				}
			})
		}
		writers.Wait()
		Receive(t, "the kill", g.Done())
		g.StartAgain(t)
	}

	listing := OK(t, g.Admin().CLI(t, "user", "list"))
	for _, name := range users {
		Contains(t, listing, name+" ")
	}
	c := g.Anonymous(t)
	for token, name := range tokens {
		// This is read from the index by user, so that has survived too.
		Equal(t, TokenNames(t, c.Get(TokensPath, "Authorization: Bearer "+token).Is(t, 200, name).Body), []string{NameOf(token)})
	}
}

func TestTheStoreKeepsToItsPrefixAndFormat(t *testing.T) {
	t.Parallel()
	prefix, etcd := "/"+Unique("store"), EtcdClient(t)
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "")
	g := StartGateway(t, config)
	a := g.TokenFor(t, g.AddUser(t, "alice"))
	stored := Dump(t, etcd, prefix)
	Equal(t, stored["format"], "2")
	Contains(t, stored["accesstokens/"+NameOf(a.Token)], `"apiVersion":"gatehouse.auth/v1"`, `"user":"alice"`)
	Equal(t, stored["accesstokens-by-user/alice/"+NameOf(a.Token)], stored["accesstokens/"+NameOf(a.Token)])
	Lacks(t, fmt.Sprint(stored), a.Token[10:])

	// What is written to etcd by other hands takes effect, and is not trusted blindly.
	c, original := g.As(t, a), stored["users/alice"]
	c.Get(TokensPath).Is(t, 200)
	for edit, why := range map[string]string{
		strings.Replace(original, `"spec":{}`, `"spec":{"groups":["system:masters"]}`, 1):  "reserved",
		strings.Replace(original, `"spec":{}`, `"spec":{"groups":[" system:masters"]}`, 1): "white space",
	} {
		Must(etcd.Put(t.Context(), prefix+"/users/alice", edit))(t)
		Eventually(t, func() error { return c.Get(TokensPath).Expect(401, why) })
	}
	Must(etcd.Put(t.Context(), prefix+"/users/alice", regexp.MustCompile(`"uid":"[^"]*"`).ReplaceAllString(original, `"uid":"another"`)))(t)
	Eventually(t, func() error { return Containing(c.Get(TokensPath).Body, "has been deleted") })
	Eventually(t, func() error {
		if left := fmt.Sprint(Dump(t, etcd, prefix)); strings.Contains(left, NameOf(a.Token)) {
			return fmt.Errorf("the orphaned token or its copy is still there: %s", left)
		}
		return nil
	})

	// A store that changes its format under a gateway is no longer relied on.
	Must(etcd.Put(t.Context(), prefix+"/format", "3"))(t)
	Eventually(t, func() error { return g.Anonymous(t).Get("/gatehouse/readyz").Expect(503, "newer version") })
	Must(etcd.Put(t.Context(), prefix+"/format", "2"))(t)
	Eventually(t, func() error { return g.Anonymous(t).Get("/gatehouse/readyz").Expect(200) })

	Check(t, g.Stop())
	AwaitLeaving(t, etcd, prefix)
	serve := []string{"serve", "--listen", g.Addr, "--config", WriteFile(t, "gatehouse.yaml", []byte(config))}
	Must(etcd.Put(t.Context(), prefix+"/format", "3"))(t)
	before := Dump(t, etcd, prefix)
	Fails(t, Account{}.CLI(t, serve...), `has format "3"`, "newer version")
	Equal(t, Dump(t, etcd, prefix), before)
	Must(etcd.Delete(t.Context(), prefix+"/format"))(t)
	Fails(t, Account{}.CLI(t, serve...), "not a gateway's", "storage.prefix")
}

func TestAStoreOutOfReachIs503AndNeverAWayIn(t *testing.T) {
	t.Parallel()
	// An etcd of its own, since compacting would disturb the shared API server.
	own := Must(Lab(t).StartEtcd(t.Context()))(t)
	t.Cleanup(own.Kill)
	etcd := Must(own.Client())(t)
	defer etcd.Close()
	link, m := NewRelay(t, own.Addr).Open(), StartMock(t)
	config := StorageConfig(own, link.Addr, "/gatehouse", "maxStaleness: 12s")
	g := StartGateway(t, config, "--upstream-kubeconfig", m.Kubeconfig)
	known := g.NewAccount(t, "known", "all")
	unseen, revoked := g.TokenFor(t, known.Name), g.TokenFor(t, known.Name)
	g.As(t, revoked).Get("/public").Is(t, 200)
	g.As(t, known).Get("/public").Is(t, 200)

	link.Cut()
	g.As(t, known).Get("/public").Is(t, 200)
	m.Take()
	g.As(t, unseen).Get("/public").Is(t, 503, "could not be checked")
	m.None(t)
	g.As(t, g.Admin()).Get(UsersPath+"/x").Is(t, 503, "store did not answer")
	Eventually(t, func() error { return g.As(t, known).Get("/public").Expect(503) })
	g.Anonymous(t).Get("/gatehouse/readyz").Is(t, 503, "maxStaleness")
	g.As(t, g.Admin()).Get("/public").Is(t, 200)

	// The deletion is compacted away before the gateway can see it.
	Must(etcd.Delete(t.Context(), "/gatehouse/accesstokens/"+NameOf(revoked.Token)))(t)
	Must(etcd.Put(t.Context(), "elsewhere", ""))(t)
	Must(etcd.Compact(t.Context(), Must(etcd.Put(t.Context(), "elsewhere", ""))(t).Header.Revision))(t)
	m.Take()
	link.Open()
	Eventually(t, func() error { return g.As(t, revoked).Get("/public").Expect(401) })
	m.None(t)
	g.As(t, unseen).Get("/public").Is(t, 200)
}
