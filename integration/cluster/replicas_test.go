package cluster

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestWhatOneReplicaIssuesAndRevokesHoldsOnTheOther(t *testing.T) {
	t.Parallel()
	one, other, _ := StartPair(t)
	namespace, admin := NewNamespace(t), one.As(t, one.Admin())
	AddPod(t, namespace, "echo first; exec sleep 100")
	Lacks(t, ReadFile(t, other.Data("serving/serving.key")), ReadFile(t, one.Data("pki/serving.key")))
	// The other has just cached the user of that name before this one.
	for range 20 {
		admin.Send("POST", UsersPath, `{"metadata":{"name":"again"}}`).Is(t, 201)
		other.WithToken(t, Decode[v1.AccessToken](t, CreateToken(admin, "again").Is(t, 201).Body).Status.Token).Get(TokensPath).Is(t, 200)
		admin.Send("DELETE", UsersPath+"/again", "").Is(t, 200)
	}

	name := one.AddUser(t, Unique("roamer"))
	Bind(t, namespace, "edit", User(name))
	token := one.TokenFor(t, name)
	near := OpenStreams(one.As(t, token).AwaitRight(namespace), namespace)
	far := OpenStreams(other.As(t, token).AwaitRight(namespace), namespace)
	kept := OpenStreams(one.As(t, other.CertFor(t, name)), namespace)
	OK(t, one.Admin().CLI(t, "token", "revoke", token.Token))
	near.AllEnd(t)
	far.AllEnd(t)
	other.As(t, token).Get(ConfigMaps(namespace)).Is(t, 401)
	kept.AllOpen(t)
}

func TestSessionsAreListedAndKilledAcrossReplicas(t *testing.T) {
	t.Parallel()
	one, other, prefix := StartPair(t)
	alice, bob := one.NewAccount(t, "alice"), one.NewAccount(t, "bob")
	watch := func(g *Replica, a Account) LiveStreams {
		open := LiveStreams{}
		open.Follow("watch", g.As(t, a).Stream(TokensPath+"?watch=1").Body)
		return open
	}
	near, far, bobs := watch(one, alice), watch(other, alice), watch(other, bob)
	nameAt := func(g *Replica, a Account) string {
		for _, s := range one.Sessions(t, a.Name) {
			if strings.HasSuffix(s.Status.Replica, strings.TrimPrefix(g.Addr, "127.0.0.1")) {
				return s.Name
			}
		}
		t.Fatalf("no session of %s is listed for %s", a.Name, g.Addr)
		return ""
	}
	nears, fars, his := nameAt(one, alice), nameAt(other, alice), nameAt(other, bob)
	Contains(t, OK(t, one.Admin().CLI(t, "session", "list")), nears, fars, his)
	Lacks(t, one.As(t, alice).Get(SessionsPath).Is(t, 200, nears, fars).Body, his)
	one.As(t, alice).Send("DELETE", SessionsPath+"/"+his, "").Is(t, 404)
	one.As(t, alice).Send("DELETE", SessionsPath+"/"+fars+"?dryRun=All", "").Is(t, 200)
	one.As(t, alice).Get(SessionsPath+"/"+fars).Is(t, 200)
	OK(t, alice.CLI(t, "session", "kill", fars))
	far.AllEnd(t)
	near.AllOpen(t)
	bobs.AllOpen(t)
	greedy, codes := one.As(t, alice), make([]int, 60)
	var asking sync.WaitGroup
	for i := range codes {
		asking.Go(func() { codes[i] = greedy.Get(SessionsPath).Code })
	}
	asking.Wait()
	Contains(t, fmt.Sprint(codes), "429")
	one.As(t, bob).Get(SessionsPath).Is(t, 200, his)
	etcd := EtcdClient(t)
	Eventually(t, func() error {
		if left := fmt.Sprint(Dump(t, etcd, prefix+"/live")); strings.Contains(left, "questions/") || strings.Contains(left, "answers/") {
			return fmt.Errorf("messages are left in the store: %s", left)
		}
		return nil
	})

	// Silence does not pass for "there is none".
	other.Signal(syscall.SIGSTOP)
	defer other.Signal(syscall.SIGCONT)
	listed := make(chan Reply, 1)
	admin := one.As(t, one.Admin())
	go func() { listed <- admin.Get(SessionsPath) }()
	admin.Send("DELETE", SessionsPath+"/"+his, "").Is(t, 503, "may be open", "did not answer")
	Contains(t, Receive(t, "the list", listed).Is(t, 200, nears).Header.Get("Warning"), "incomplete", "did not answer")
	Eventually(t, func() error {
		return admin.Send("DELETE", SessionsPath+"/"+his, "").Expect(503, "may be open", "out of touch")
	})
}

func TestOneReplicaLeadsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	one, other, _ := StartPair(t)
	Eventually(t, func() error { return one.Reports("gatehouse_leader 1") })
	Check(t, other.Reports("gatehouse_leader 0"))
	Check(t, one.Stop())
	Eventually(t, func() error { return other.Reports("gatehouse_leader 1") })
	one.StartAgain(t)
	Check(t, one.Reports("gatehouse_leader 0"))

	// One that loses its lease steps down, and the next does its work.
	dead := other.TokenFor(t, other.AddUser(t, "alice"), "--ttl", "1s")
	other.Signal(syscall.SIGSTOP)
	defer other.Signal(syscall.SIGCONT)
	Eventually(t, func() error { return one.Reports("gatehouse_leader 1") })
	Eventually(t, func() error { return one.As(t, one.Admin()).Get(TokensPath + "/" + NameOf(dead.Token)).Expect(404) })
	other.Signal(syscall.SIGCONT)
	Eventually(t, func() error { return other.Reports("gatehouse_leader 0") })
	Eventually(t, func() error { return Containing(one.Admin().CLI(t, "doctor").Stdout, "it has the same CA") })
}
