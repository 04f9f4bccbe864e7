package integration

import (
	"crypto/elliptic"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const sessionsPath = "/gatehouse/apis/gatehouse.auth/v1/sessions"

// liveStreams is one open stream of each kind; a channel closes when its stream does.
type liveStreams map[string]chan struct{}

func (l liveStreams) follow(kind string, stream io.Reader) {
	ended := make(chan struct{})
	l[kind] = ended
	go func() {
		io.Copy(io.Discard, stream)
		close(ended)
	}()
}

func openStreams(c *caller, namespace string) liveStreams {
	c.t.Helper()
	open, pod := liveStreams{}, "/api/v1/namespaces/"+namespace+"/pods/p/"
	open.follow("watch", c.stream(configMaps(namespace)+"?watch=1").Body)
	open.follow("log", c.stream(pod+"log?follow=true").Body)
	command := "Sec-WebSocket-Protocol: v5.channel.k8s.io"
	for kind, request := range map[string][]string{
		"websocket watch": append([]string{"GET " + configMaps(namespace) + "?watch=1"}, upgrade("Origin: https://"+c.addr)...),
		"websocket exec":  append([]string{"GET " + pod + "exec?command=cat&stdin=true&stdout=true"}, upgrade(command)...),
		"SPDY exec":       append([]string{"POST " + pod + "exec?command=cat&stdin=true&stdout=true", "X-Stream-Protocol-Version: v4.channel.k8s.io"}, spdy()...),
		"attach":          append([]string{"GET " + pod + "attach?stdin=true&stdout=true"}, upgrade(command)...),
		"port-forward":    append([]string{"POST " + pod + "portforward", "X-Stream-Protocol-Version: portforward.k8s.io"}, spdy()...),
	} {
		w := c.dial()
		w.ask(request[0], request[1:]...).is(c.t, http.StatusSwitchingProtocols)
		// Otherwise the test's own deadline would pass for the gateway's doing.
		check(c.t, w.SetDeadline(time.Time{}))
		open.follow(kind, w.reader)
	}
	return open
}

// stream is open without the client's timeout.
func (c *caller) stream(path string, headers ...string) *http.Response {
	c.t.Helper()
	patient := *c
	patient.client = &http.Client{Transport: c.client.Transport}
	return patient.open(path, headers...)
}

func (l liveStreams) allEnd(t testing.TB) {
	t.Helper()
	// Shorter than the 30 s after which a kubelet gives up on a silent SPDY client.
	deadline := time.After(20 * time.Second)
	for kind, ended := range l {
		select {
		case <-ended:
		case <-deadline:
			t.Fatalf("the %s stayed open", kind)
		}
	}
}

func (l liveStreams) allOpen(t testing.TB) {
	t.Helper()
	for kind, ended := range l {
		select {
		case <-ended:
			t.Fatalf("the %s was closed", kind)
		default:
		}
	}
}

func (g *gateway) sessions(t testing.TB, name string) []v1.Session {
	t.Helper()
	return decode[v1.SessionList](t, g.as(t, g.admin()).get(sessionsPath+"?fieldSelector=status.user="+name).is(t, 200).body).Items
}

// awaitRight waits for a binding to reach both the gateway and the cluster.
func (c *caller) awaitRight(namespace string) *caller {
	c.t.Helper()
	eventually(c.t, func() error { return c.get(configMaps(namespace)).expect(200) })
	return c
}

// victim is who loses access in one of the ways.
type victim struct {
	account
	namespace, binding string
}

func TestEachWayToLoseAccessEndsEachKindOfStreamAndNoOther(t *testing.T) {
	t.Parallel()
	g, admin := theGateway, theGateway.admin()
	namespace := newNamespace(t)
	addPod(t, namespace, "echo first; exec sleep 100")
	certificate := func(t *testing.T, name string) account { return g.certFor(t, name) }
	command := func(words ...string) func(*testing.T, victim) {
		return func(t *testing.T, v victim) {
			line := strings.NewReplacer("NAME", v.name, "TOKEN", v.token, "FILE", v.kubeconfig).Replace(strings.Join(words, "\n"))
			ok(t, admin.cli(t, strings.Split(line, "\n")...))
		}
	}
	for _, way := range []struct {
		name       string
		credential func(t *testing.T, name string) account
		lose       func(*testing.T, victim)
		// then is the next request's code.
		then int
	}{
		{"token revoke", nil, command("token", "revoke", "TOKEN"), 401},
		{"cert revoke", certificate, command("cert", "revoke", "FILE"), 401},
		{"cert revoke, of another CA", func(t *testing.T, name string) account {
			return g.accountWith(t, name, must(partnerCA.Client(name, name+"-team"))(t).User())
		}, command("cert", "revoke", "FILE"), 401},
		{"user disable", nil, command("user", "disable", "NAME"), 401},
		{"user disable, with a certificate", certificate, command("user", "disable", "NAME"), 401},
		{"user delete", nil, command("user", "delete", "NAME"), 401},
		{"user delete, with a certificate", certificate, command("user", "delete", "NAME"), 401},
		{"a token's expiry", func(t *testing.T, name string) account { return g.tokenFor(t, name, "--ttl", "12s") }, nil, 401},
		{"a certificate's expiry", func(t *testing.T, name string) account { return g.certFor(t, name, "--ttl", "12s") }, nil, 401},
		{"a change of groups", nil, func(t *testing.T, v victim) {
			ok(t, admin.own(t, "patch", "user", v.name, "--type=merge", "-p", `{"spec":{"groups":["elsewhere"]}}`))
		}, 403},
		{"a binding's deletion", nil, func(t *testing.T, v victim) {
			check(t, theCluster.Admin.RbacV1().RoleBindings(v.namespace).Delete(t.Context(), v.binding, metav1.DeleteOptions{}))
		}, 403},
		{"a role's change", nil, func(t *testing.T, v victim) {
			ok(t, clusterAdmin().kubectl(t, "patch", "clusterrole", v.name, "--type=merge", "-p", `{"rules":[]}`))
		}, 403},
		{"a deny rule", nil, func(t *testing.T, v victim) {
			g.deny(t, v.name, `namespaces: [`+v.namespace+`], rules: [{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`)
		}, 403},
		{"session kill", nil, func(t *testing.T, v victim) {
			contains(t, ok(t, admin.cli(t, "session", "list", "--user", v.name)), "exec", "portforward", "watch", namespace+"/pods/p")
			for _, s := range g.sessions(t, v.name) {
				ok(t, admin.cli(t, "session", "kill", s.Name))
			}
		}, 200},
		{"the deletion of a cluster's service account", func(t *testing.T, name string) account {
			a := g.accountWith(t, "system:serviceaccount:"+namespace+":"+name, &clientcmdapi.AuthInfo{Token: serviceAccountToken(t, namespace, name)})
			bind(t, namespace, name, user(a.name))
			return a
		}, func(t *testing.T, v victim) {
			ok(t, clusterAdmin().kubectl(t, "-n", namespace, "delete", "serviceaccount", strings.Split(v.name, ":")[3]))
		}, 401},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			name, other := unique("leaver"), g.newAccount(t, "stayer")
			g.addUser(t, name, name+"-team")
			ok(t, clusterAdmin().kubectl(t, "create", "clusterrole", name, "--verb=get,list,watch,create",
				"--resource=configmaps,pods/log,pods/exec,pods/attach,pods/portforward"))
			bind(t, namespace, "edit", user(other.name))
			v := victim{namespace: namespace, binding: bind(t, namespace, name, group(name+"-team"))}
			if way.credential == nil {
				v.account = g.tokenFor(t, name)
			} else {
				v.account = way.credential(t, name)
			}
			c := g.as(t, v.account).awaitRight(namespace)
			lost, kept := openStreams(c, namespace), openStreams(g.as(t, other).awaitRight(namespace), namespace)
			equal(t, len(g.sessions(t, v.name)), len(lost))
			lost.allOpen(t)
			if way.lose != nil {
				way.lose(t, v)
			}
			if strings.Contains(way.name, "service account") {
				// Its bound is the review caches', here and in the cluster.
				eventually(t, func() error { return c.get(configMaps(namespace)).expect(401) })
			}
			lost.allEnd(t)
			c.get(configMaps(namespace)).is(t, way.then)
			equal(t, len(g.sessions(t, other.name)), len(kept))
			for _, kind := range []string{"SPDY exec", "port-forward"} {
				delete(kept, kind) // The kubelet may have given up on them; the count above is for them.
			}
			kept.allOpen(t)
		})
	}
}

func TestAStreamEndsWithItsIDToken(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	g := startGateway(t, "authentication:\n  jwt:"+p.entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`))
	lasting := account{name: "oidc:a", token: p.idToken(t, login{subject: "a"})}
	eventually(t, func() error { return g.as(t, lasting).get("/gatehouse/apis").expect(200) })
	g.allowOwn(t, lasting, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [watch]}`)
	lost, kept := liveStreams{}, liveStreams{}
	kept.follow("watch", g.as(t, lasting).stream(usersPath+"?watch=1").Body)
	lost.follow("watch", g.withToken(t, p.idToken(t, login{subject: "a", life: 6 * time.Second})).stream(usersPath+"?watch=1").Body)
	lost.allEnd(t)
	kept.allOpen(t)
}

func TestAStreamEndsWithTheRightToImpersonate(t *testing.T) {
	t.Parallel()
	g, team, target := theGateway, unique("team"), almighty(t)
	allow(t, group(team), `{apiGroups: [""], resources: [users], verbs: [impersonate]}`)
	a, as := g.newAccount(t, "actor", team), "Impersonate-User: "+target.name
	contains(t, ok(t, a.kubectl(t, "auth", "can-i", "list", "secrets", "--as", target.name)), "yes")
	rule := g.deny(t, a.name, `rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
	contains(t, a.kubectl(t, "auth", "can-i", "list", "secrets", "--as", target.name).Stdout, "no - ", rule)
	open := liveStreams{}
	open.follow("watch", g.as(t, a).stream(configMaps("default")+"?watch=1", as).Body)
	equal(t, g.sessions(t, a.name)[0].Status.ImpersonatedUser, target.name)
	ok(t, g.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", `{"spec":{"groups":[]}}`))
	open.allEnd(t)
}

func TestARevocationsExpiryCannotBeBroughtForward(t *testing.T) {
	t.Parallel()
	admin, path := theGateway.as(t, theGateway.admin()), "/gatehouse/apis/gatehouse.auth/v1/certificaterevocations"
	name := nameOf(unique("foreign"))
	admin.send("POST", path, `{"metadata":{"name":"`+name+`"},"spec":{"expiresAt":"2100-01-01T00:00:00Z"}}`).is(t, 201)
	for _, years := range [][2]string{{"2000", "2100"}, {"2200", "2200"}} {
		admin.send("PATCH", path+"/"+name, `{"spec":{"expiresAt":"`+years[0]+`-01-01T00:00:00Z"}}`,
			"Content-Type: application/merge-patch+json").is(t, 200, `"expiresAt":"`+years[1])
	}
}

func TestAChangeChecksOnlyItsOwnStreamsAndARevocationWaitsForNoCheck(t *testing.T) {
	t.Parallel()
	// A stream that opens during any change is checked again, so none may come then. A mirror
	// that cannot be read counts as one twice a second.
	m := startMock(t)
	m.answerComponent("namespace-lifecycle", serveNoNamespaces)
	g := startGateway(t, fmt.Sprintf("audit: {path: audit.log}\nclusters: [{name: c, kubeconfig: %s, authorization: {modes: [RBAC, Upstream]}}]", m.kubeconfig))
	a, asked := g.newAccount(t, "deferred"), make(chan struct{}, 100)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "subjectaccessreviews") {
			asked <- struct{}{}
		} else {
			flush(w)
		}
		<-r.Context().Done()
	})
	bystander := g.newAccount(t, "bystander")
	g.deny(t, "nobody", readMaps) // It is acknowledged only once the gateway has seen every write before it.
	g.as(t, bystander).stream(configMaps("n") + "?watch=1")
	watch := g.as(t, a).stream(configMaps("n") + "?watch=1")
	equal(t, len(m.take()), 2)
	ok(t, g.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", `{"spec":{"groups":["other"]}}`))
	receive(t, "the review", asked)
	ok(t, g.admin().cli(t, "token", "revoke", a.token))
	// Had it waited, the review's timeout would be the reason.
	contains(t, g.eventOf(t, read(watch, nil)).Annotations["gatehouse.auth/closed"], "revoked")
	contains(t, m.one(t).body, a.name)
	equal(t, len(g.sessions(t, bystander.name)), 1)
}

func TestOneOfTwoCertificatesIsRevokedOnEveryReplica(t *testing.T) {
	t.Parallel()
	one, other, _ := startPair(t)
	first, second := one.gateway, other.gateway
	name, namespace := first.addUser(t, unique("twice")), newNamespace(t)
	addPod(t, namespace, "echo first; exec sleep 100")
	bind(t, namespace, "edit", user(name))
	stolen, safe := first.certFor(t, name), first.certFor(t, name)
	var connections []*wire
	var lost, kept []liveStreams
	for _, g := range []*gateway{first, second} {
		lost = append(lost, openStreams(g.as(t, stolen).awaitRight(namespace), namespace))
		kept = append(kept, openStreams(g.as(t, safe), namespace))
		connections = append(connections, g.as(t, stolen).dial())
		connections[len(connections)-1].ask("GET "+configMaps(namespace)).is(t, 200)
	}
	revoked := first.admin().cli(t, "cert", "revoke", stolen.kubeconfig, "--reason", "a lost laptop")
	ok(t, revoked)
	for i, g := range []*gateway{first, second} {
		lost[i].allEnd(t)
		connections[i].ask("GET "+configMaps(namespace)).is(t, 401, "revoked")
		g.as(t, safe).get(configMaps(namespace)).is(t, 200)
		kept[i].allOpen(t)
	}
	listed := decode[v1.CertificateList](t, ok(t, second.admin().cli(t, "cert", "list", "--user", name, "-o", "json"))).Items
	equal(t, len(listed), 2)
	equal(t, listed[0].Status.Revoked, !listed[1].Status.Revoked)
	for _, cert := range listed {
		equal(t, cert.Status.Revoked, strings.Contains(revoked.Stderr, cert.Name))
	}
	check(t, first.Stop())
	first.startAgain(t)
	eventually(t, func() error { return first.as(t, stolen).get(configMaps(namespace)).expect(401, "revoked") })
}

// Anyone can turn an ECDSA signature into a second valid one, and so change a
// certificate's fingerprint.
func TestARevokedCertificateStaysRevokedWithItsOtherSignature(t *testing.T) {
	t.Parallel()
	g, name := theGateway, theGateway.addUser(t, unique("twin"))
	pair := must(partnerCA.Client(name))(t)
	block, _ := pem.Decode(pair.Cert)
	var cert struct {
		Signed, Algorithm asn1.RawValue
		Signature         asn1.BitString
	}
	var signature struct{ R, S *big.Int }
	must(asn1.Unmarshal(block.Bytes, &cert))(t)
	must(asn1.Unmarshal(cert.Signature.Bytes, &signature))(t)
	signature.S.Sub(elliptic.P256().Params().N, signature.S)
	cert.Signature.Bytes = must(asn1.Marshal(signature))(t)
	cert.Signature.BitLength = 8 * len(cert.Signature.Bytes)
	twin := pair
	twin.Cert = pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: must(asn1.Marshal(cert))(t)})
	g.withCert(t, twin).get(configMaps("default")).is(t, 403, name)
	ok(t, g.admin().cli(t, "cert", "revoke", nameOf(string(block.Bytes))))
	for _, c := range []*caller{g.withCert(t, pair), g.withCert(t, twin)} {
		c.get(tokensPath).is(t, 401, "revoked")
	}
}

func TestRevokingTwiceSucceedsAndRevokingNothingSaysSo(t *testing.T) {
	t.Parallel()
	admin, a := theGateway.admin(), theGateway.newAccount(t, "twice")
	for _, args := range [][]string{{"token", "revoke", a.token}, {"cert", "revoke", theGateway.certFor(t, a.name).kubeconfig}} {
		first, again := admin.cli(t, args...), admin.cli(t, args...)
		equal(t, []int{first.Code, again.Code}, []int{0, 0})
		lacks(t, first.Stderr, "already")
		contains(t, again.Stderr, "had already been revoked")
	}
	fails(t, admin.cli(t, "token", "revoke", nameOf(unique("never"))), "never existed")
	fails(t, admin.cli(t, "session", "kill", "never"), "not found")
	fails(t, admin.cli(t, "cert", "revoke", "never.crt"), "neither a file nor")
	fails(t, admin.cli(t, "cert", "revoke", theGateway.Data("pki/ca.crt")), "CA's certificate")
	contains(t, admin.cli(t, "cert", "revoke", nameOf(unique("never"))).Stderr, "Warning")
	fails(t, theGateway.tokenFor(t, a.name).cli(t, "cert", "revoke", admin.kubeconfig), "forbidden")
}

func TestAUserSeesAndEndsOnlyTheirOwnSessions(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	alice, bob := g.newAccount(t, "alice"), g.newAccount(t, "bob")
	bind(t, namespace, "view", user(alice.name))
	open := liveStreams{}
	open.follow("watch", g.as(t, alice).awaitRight(namespace).stream(configMaps(namespace)+"?watch=1").Body)
	session := g.sessions(t, alice.name)[0]
	equal(t, session.Status.Action, v1.Action{Verb: "watch", Resource: "configmaps", Namespace: namespace})
	lacks(t, ok(t, bob.cli(t, "session", "list")), session.Name)
	fails(t, bob.cli(t, "session", "kill", session.Name))
	open.allOpen(t)
	contains(t, ok(t, alice.own(t, "get", "sessions")), session.Name)
	ok(t, alice.cli(t, "session", "kill", session.Name))
	open.allEnd(t)
	findEvent(t, func() string { return g.auditLog(t) }, session.Name, "gatehouse.auth/closed")
}

func TestAnIdleTokenEndsButNotWhileItsStreamIsOpen(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	a := g.newAccount(t, "idle")
	bind(t, namespace, "view", user(a.name))
	g.as(t, a).awaitRight(namespace)
	busy := g.as(t, g.tokenFor(t, a.name, "--inactivity-timeout", "4s"))
	open := liveStreams{}
	open.follow("watch", busy.stream(configMaps(namespace)+"?watch=1").Body)
	idle := g.tokenFor(t, a.name, "--inactivity-timeout", "4s")
	time.Sleep(7 * time.Second)
	g.as(t, idle).get(configMaps(namespace)).is(t, 401)
	open.allOpen(t)
	busy.get(configMaps(namespace)).is(t, 200)
	if g.record(t, busy.token).Status.LastUsedAt.Time.IsZero() {
		t.Fatal("the token's use is not shown")
	}
}

func TestUsingATokenDoesNotWriteForEachRequest(t *testing.T) {
	t.Parallel()
	prefix := "/" + unique("usage")
	g := startGateway(t, onEtcd(theEtcd.Addr, prefix, ""))
	a := g.newAccount(t, "busy")
	c := g.as(t, a)
	for range 300 {
		c.get(tokensPath).is(t, 200)
	}
	stored := must(etcdClient(t).Get(t.Context(), prefix+"/accesstokens/"+nameOf(a.token)))(t).Kvs
	if len(stored) != 1 || stored[0].Version > 3 {
		t.Fatalf("the token's record after 300 requests: %v", stored)
	}
}
