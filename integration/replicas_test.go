package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// replica is a gateway whose metrics can be read.
type replica struct {
	*gateway
	ops string
}

// startReplica shares the pki folder of the first of the others, if there is one.
func startReplica(t testing.TB, others []*replica, config string, args ...string) *replica {
	t.Helper()
	dir, ops := must(theLab.NewDir("gateway"))(t), must(theLab.FreeAddr())(t)
	if len(others) > 0 {
		check(t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
		check(t, os.Symlink(others[0].Data("pki"), filepath.Join(dir, "data", "pki")))
	}
	return &replica{startGatewayIn(t, dir, "opsListen: "+ops+"\n"+config, args...), ops}
}

func startPair(t testing.TB) (one, other *replica, prefix string) {
	t.Helper()
	prefix = "/" + unique("replicas")
	config := onEtcd(theEtcd.Addr, prefix, "")
	one = startReplica(t, nil, config, "--upstream-kubeconfig", enrolled)
	return one, startReplica(t, []*replica{one}, config, "--upstream-kubeconfig", enrolled), prefix
}

func TestWhatOneReplicaIssuesAndRevokesHoldsOnTheOther(t *testing.T) {
	t.Parallel()
	one, other, _ := startPair(t)
	namespace, admin := newNamespace(t), one.as(t, one.admin())
	addPod(t, namespace, "echo first; exec sleep 100")
	lacks(t, readFile(t, other.Data("serving/serving.key")), readFile(t, one.Data("pki/serving.key")))
	// The other has just cached the user of that name before this one.
	for range 20 {
		admin.send("POST", usersPath, `{"metadata":{"name":"again"}}`).is(t, 201)
		other.withToken(t, decode[v1.AccessToken](t, createToken(admin, "again").is(t, 201).body).Status.Token).get(tokensPath).is(t, 200)
		admin.send("DELETE", usersPath+"/again", "").is(t, 200)
	}

	name := one.addUser(t, unique("roamer"))
	bind(t, namespace, "edit", user(name))
	token := one.tokenFor(t, name)
	near, far := openStreams(one.as(t, token).awaitRight(namespace), namespace), openStreams(other.as(t, token).awaitRight(namespace), namespace)
	kept := openStreams(one.as(t, other.certFor(t, name)), namespace)
	ok(t, one.admin().cli(t, "token", "revoke", token.token))
	near.allEnd(t)
	far.allEnd(t)
	other.as(t, token).get(configMaps(namespace)).is(t, 401)
	kept.allOpen(t)
}

func TestSessionsAreListedAndKilledAcrossReplicas(t *testing.T) {
	t.Parallel()
	one, other, prefix := startPair(t)
	alice, bob := one.newAccount(t, "alice"), one.newAccount(t, "bob")
	watch := func(g *replica, a account) liveStreams {
		open := liveStreams{}
		open.follow("watch", g.as(t, a).stream(tokensPath+"?watch=1").Body)
		return open
	}
	near, far, bobs := watch(one, alice), watch(other, alice), watch(other, bob)
	nameAt := func(g *replica, a account) string {
		for _, s := range one.sessions(t, a.name) {
			if strings.HasSuffix(s.Status.Replica, strings.TrimPrefix(g.Addr, "127.0.0.1")) {
				return s.Name
			}
		}
		t.Fatalf("no session of %s is listed for %s", a.name, g.Addr)
		return ""
	}
	nears, fars, his := nameAt(one, alice), nameAt(other, alice), nameAt(other, bob)
	contains(t, ok(t, one.admin().cli(t, "session", "list")), nears, fars, his)
	lacks(t, one.as(t, alice).get(sessionsPath).is(t, 200, nears, fars).body, his)
	one.as(t, alice).send("DELETE", sessionsPath+"/"+his, "").is(t, 404)
	one.as(t, alice).send("DELETE", sessionsPath+"/"+fars+"?dryRun=All", "").is(t, 200)
	one.as(t, alice).get(sessionsPath+"/"+fars).is(t, 200)
	ok(t, alice.cli(t, "session", "kill", fars))
	far.allEnd(t)
	near.allOpen(t)
	bobs.allOpen(t)
	greedy, codes := one.as(t, alice), make([]int, 60)
	var asking sync.WaitGroup
	for i := range codes {
		asking.Go(func() { codes[i] = greedy.get(sessionsPath).code })
	}
	asking.Wait()
	contains(t, fmt.Sprint(codes), "429")
	one.as(t, bob).get(sessionsPath).is(t, 200, his)
	etcd := etcdClient(t)
	eventually(t, func() error {
		if left := fmt.Sprint(dump(t, etcd, prefix+"/live")); strings.Contains(left, "questions/") || strings.Contains(left, "answers/") {
			return fmt.Errorf("messages are left in the store: %s", left)
		}
		return nil
	})

	// Silence does not pass for "there is none".
	other.Signal(syscall.SIGSTOP)
	defer other.Signal(syscall.SIGCONT)
	listed := make(chan reply, 1)
	admin := one.as(t, one.admin())
	go func() { listed <- admin.get(sessionsPath) }()
	admin.send("DELETE", sessionsPath+"/"+his, "").is(t, 503, "may be open", "did not answer")
	contains(t, receive(t, "the list", listed).is(t, 200, nears).header.Get("Warning"), "incomplete", "did not answer")
	eventually(t, func() error {
		return admin.send("DELETE", sessionsPath+"/"+his, "").expect(503, "may be open", "out of touch")
	})
}

func TestOneReplicaLeadsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	one, other, _ := startPair(t)
	eventually(t, func() error { return one.reports("gatehouse_leader 1") })
	check(t, other.reports("gatehouse_leader 0"))
	check(t, one.Stop())
	eventually(t, func() error { return other.reports("gatehouse_leader 1") })
	one.startAgain(t)
	check(t, one.reports("gatehouse_leader 0"))

	// One that loses its lease steps down, and the next does its work.
	dead := other.tokenFor(t, other.addUser(t, "alice"), "--ttl", "1s")
	other.Signal(syscall.SIGSTOP)
	defer other.Signal(syscall.SIGCONT)
	eventually(t, func() error { return one.reports("gatehouse_leader 1") })
	eventually(t, func() error { return one.as(t, one.admin()).get(tokensPath + "/" + nameOf(dead.token)).expect(404) })
	other.Signal(syscall.SIGCONT)
	eventually(t, func() error { return other.reports("gatehouse_leader 0") })
	eventually(t, func() error { return containing(one.admin().cli(t, "doctor").Stdout, "it has the same CA") })
}

func TestAReplicaMakesNoCAOfItsOwnAndReportsAnother(t *testing.T) {
	t.Parallel()
	config := onEtcd(theEtcd.Addr, "/"+unique("replicas"), "")
	first, stranger, empty := startGateway(t, config), startGateway(t, "{}"), t.TempDir()
	fails(t, account{}.cli(t, "serve", "--listen", must(theLab.FreeAddr())(t), "--config", filepath.Join(first.Dir, "gatehouse.yaml"), "--data-dir", empty),
		"does not hold its CA", "ca.key")
	if _, err := os.Stat(filepath.Join(empty, "pki")); err == nil {
		t.Fatal("it has made a CA of its own")
	}
	stranger.reconfigure(t, config)
	contains(t, stranger.Log(), "the replicas differ", "another CA")
	contains(t, first.admin().cli(t, "doctor").Stdout, "another CA")
}

func TestConfiguredGroupsHoldTheirRolesAndLoseThem(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "authorization: {adminGroups: [platform, 'on call'], auditorGroups: [security]}")
	admin, auditor := g.newAccount(t, "admin", "on call"), g.newAccount(t, "auditor", "security")
	const user = `{"metadata":{"name":"new"}}`
	g.as(t, auditor).get(usersPath).is(t, 200)
	g.as(t, auditor).send("POST", usersPath, user).is(t, 403)
	g.as(t, admin).send("POST", usersPath, user).is(t, 201)
	g.reconfigure(t, "authorization: {adminGroups: [platform]}")
	g.as(t, admin).get(usersPath).is(t, 403)
	g.as(t, auditor).get(usersPath).is(t, 403)
	fails(t, account{}.cli(t, "config", "check", writeFile(t, "c.yaml", []byte("authorization: {adminGroups: ['system:authenticated']}"))), "adminGroups[0]", "reserved")
}

// BenchmarkRevocationAcrossReplicas times a revocation from its request on one replica to the
// end of the token's watch on the other.
func BenchmarkRevocationAcrossReplicas(b *testing.B) {
	one, other, _ := startPair(b)
	admin, name := one.as(b, one.admin()), one.addUser(b, "alice")
	for b.Loop() {
		b.StopTimer()
		token, open := decode[v1.AccessToken](b, createToken(admin, name).is(b, 201).body).Status.Token, liveStreams{}
		open.follow("watch", other.withToken(b, token).stream(tokensPath+"?watch=1").Body)
		b.StartTimer()
		admin.send("DELETE", tokensPath+"/"+nameOf(token), "").is(b, 200)
		open.allEnd(b)
	}
}
