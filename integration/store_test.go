package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestKillingTheGatewayLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "")
	var mu sync.Mutex
	var users []string
	tokens := map[string]string{}
	for round := 1; round <= 3; round++ {
		admin := g.as(t, g.admin())
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() {
				for range 1000 {
					name := unique("survivor")
					if admin.send("POST", usersPath, fmt.Sprintf(`{"metadata":{"name":%q}}`, name)).expect(201) != nil {
						return
					}
					created := createToken(admin, name)
					var token v1.AccessToken
					mu.Lock()
					users = append(users, name)
					if created.expect(201) == nil && json.Unmarshal([]byte(created.body), &token) == nil {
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
		receive(t, "the kill", g.Done())
		g.startAgain(t)
	}

	listing := ok(t, g.admin().cli(t, "user", "list"))
	for _, name := range users {
		contains(t, listing, name+" ")
	}
	c := g.anonymous(t)
	for token, name := range tokens {
		// This is read from the index by user, so that has survived too.
		equal(t, tokenNames(t, c.get(tokensPath, "Authorization: Bearer "+token).is(t, 200, name).body), []string{nameOf(token)})
	}
}

// onEtcd configures a store in the shared etcd, reached at an address.
func onEtcd(addr, prefix, more string) string {
	return fmt.Sprintf("storage: {prefix: %s, etcd: {endpoints: [https://%s], caFile: %s, certFile: %s, keyFile: %s}, %s}\n",
		prefix, addr, theEtcd.CAFile, theEtcd.CertFile, theEtcd.KeyFile, more)
}

func etcdClient(t testing.TB) *clientv3.Client {
	t.Helper()
	client := must(theEtcd.Client())(t)
	t.Cleanup(func() { client.Close() })
	return client
}

func dump(t testing.TB, etcd *clientv3.Client, prefix string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, kv := range must(etcd.Get(t.Context(), prefix+"/", clientv3.WithPrefix()))(t).Kvs {
		all[strings.TrimPrefix(string(kv.Key), prefix+"/")] = string(kv.Value)
	}
	return all
}

// awaitLeaving outlasts the keys of a stopped gateway that etcd was too slow to delete for it.
func awaitLeaving(t testing.TB, etcd *clientv3.Client, prefix string) {
	t.Helper()
	eventually(t, func() error {
		if left := fmt.Sprint(dump(t, etcd, prefix+"/live")); strings.Contains(left, "replicas/") || strings.Contains(left, "leader/") {
			return fmt.Errorf("still there: %s", left)
		}
		return nil
	})
	must(etcd.Delete(t.Context(), prefix+"/live/known/", clientv3.WithPrefix()))(t) // Too long to wait for.
}

func TestTheStoreKeepsToItsPrefixAndFormat(t *testing.T) {
	t.Parallel()
	prefix, etcd := "/"+unique("store"), etcdClient(t)
	config := onEtcd(theEtcd.Addr, prefix, "")
	g := startGateway(t, config)
	a := g.tokenFor(t, g.addUser(t, "alice"))
	stored := dump(t, etcd, prefix)
	equal(t, stored["format"], "1")
	contains(t, stored["accesstokens/"+nameOf(a.token)], `"apiVersion":"gatehouse.auth/v1"`, `"user":"alice"`)
	equal(t, stored["accesstokens-by-user/alice/"+nameOf(a.token)], stored["accesstokens/"+nameOf(a.token)])
	lacks(t, fmt.Sprint(stored), a.token[10:])

	// What is written to etcd by other hands takes effect, and is not trusted blindly.
	c, original := g.as(t, a), stored["users/alice"]
	c.get(tokensPath).is(t, 200)
	for edit, why := range map[string]string{
		strings.Replace(original, `"spec":{}`, `"spec":{"groups":["system:masters"]}`, 1):  "reserved",
		strings.Replace(original, `"spec":{}`, `"spec":{"groups":[" system:masters"]}`, 1): "white space",
	} {
		must(etcd.Put(t.Context(), prefix+"/users/alice", edit))(t)
		eventually(t, func() error { return c.get(tokensPath).expect(401, why) })
	}
	must(etcd.Put(t.Context(), prefix+"/users/alice", regexp.MustCompile(`"uid":"[^"]*"`).ReplaceAllString(original, `"uid":"another"`)))(t)
	eventually(t, func() error { return containing(c.get(tokensPath).body, "has been deleted") })
	eventually(t, func() error {
		if left := fmt.Sprint(dump(t, etcd, prefix)); strings.Contains(left, nameOf(a.token)) {
			return fmt.Errorf("the orphaned token or its copy is still there: %s", left)
		}
		return nil
	})

	// A store that changes its format under a gateway is no longer relied on.
	must(etcd.Put(t.Context(), prefix+"/format", "2"))(t)
	eventually(t, func() error { return g.anonymous(t).get("/gatehouse/readyz").expect(503, "newer version") })
	must(etcd.Put(t.Context(), prefix+"/format", "1"))(t)
	eventually(t, func() error { return g.anonymous(t).get("/gatehouse/readyz").expect(200) })

	check(t, g.Stop())
	awaitLeaving(t, etcd, prefix)
	serve := []string{"serve", "--listen", g.Addr, "--config", writeFile(t, "gatehouse.yaml", []byte(config))}
	must(etcd.Put(t.Context(), prefix+"/format", "2"))(t)
	before := dump(t, etcd, prefix)
	fails(t, account{}.cli(t, serve...), `has format "2"`, "newer version")
	equal(t, dump(t, etcd, prefix), before)
	must(etcd.Delete(t.Context(), prefix+"/format"))(t)
	fails(t, account{}.cli(t, serve...), "not a gateway's", "storage.prefix")
}

func TestAStoreOutOfReachIs503AndNeverAWayIn(t *testing.T) {
	t.Parallel()
	// An etcd of its own, since compacting would disturb the shared API server.
	own := must(theLab.StartEtcd(t.Context()))(t)
	t.Cleanup(own.Kill)
	etcd := must(own.Client())(t)
	defer etcd.Close()
	link, m := newRelay(t, own.Addr).open(), startMock(t)
	config := strings.NewReplacer(theEtcd.CAFile, own.CAFile, theEtcd.CertFile, own.CertFile, theEtcd.KeyFile, own.KeyFile).
		Replace(onEtcd(link.addr, "/gatehouse", "maxStaleness: 12s"))
	g := startGateway(t, config, "--upstream-kubeconfig", m.kubeconfig)
	known := g.newAccount(t, "known", "all")
	unseen, revoked := g.tokenFor(t, known.name), g.tokenFor(t, known.name)
	g.as(t, revoked).get("/public").is(t, 200)
	g.as(t, known).get("/public").is(t, 200)

	link.cut()
	g.as(t, known).get("/public").is(t, 200)
	m.take()
	g.as(t, unseen).get("/public").is(t, 503, "could not be checked")
	m.none(t)
	g.as(t, g.admin()).get(usersPath+"/x").is(t, 503, "store did not answer")
	eventually(t, func() error { return g.as(t, known).get("/public").expect(503) })
	g.anonymous(t).get("/gatehouse/readyz").is(t, 503, "maxStaleness")
	g.as(t, g.admin()).get("/public").is(t, 200)

	// The deletion is compacted away before the gateway can see it.
	must(etcd.Delete(t.Context(), "/gatehouse/accesstokens/"+nameOf(revoked.token)))(t)
	must(etcd.Put(t.Context(), "elsewhere", ""))(t)
	must(etcd.Compact(t.Context(), must(etcd.Put(t.Context(), "elsewhere", ""))(t).Header.Revision))(t)
	m.take()
	link.open()
	eventually(t, func() error { return g.as(t, revoked).get("/public").expect(401) })
	m.none(t)
	g.as(t, unseen).get("/public").is(t, 200)
}
