package cluster

import (
	"crypto/elliptic"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// victim is who loses access in one of the ways.
type victim struct {
	Account
	namespace, binding string
}

func TestEachWayToLoseAccessEndsEachKindOfStreamAndNoOther(t *testing.T) {
	t.Parallel()
	g, admin := SharedGateway(t), SharedGateway(t).Admin()
	namespace := NewNamespace(t)
	AddPod(t, namespace, "echo first; exec sleep 100")
	certificate := func(t *testing.T, name string) Account { return g.CertFor(t, name) }
	command := func(words ...string) func(*testing.T, victim) {
		return func(t *testing.T, v victim) {
			line := strings.NewReplacer("NAME", v.Name, "TOKEN", v.Token, "FILE", v.Kubeconfig).Replace(strings.Join(words, "\n"))
			OK(t, admin.CLI(t, strings.Split(line, "\n")...))
		}
	}
	for _, way := range []struct {
		name       string
		credential func(t *testing.T, name string) Account
		lose       func(*testing.T, victim)
		// then is the next request's code.
		then int
	}{
		{"token revoke", nil, command("token", "revoke", "TOKEN"), 401},
		{"cert revoke", certificate, command("cert", "revoke", "FILE"), 401},
		{"cert revoke, of another CA", func(t *testing.T, name string) Account {
			return g.AccountWith(t, name, Must(PartnerCA(t).Client(name, name+"-team"))(t).User())
		}, command("cert", "revoke", "FILE"), 401},
		{"user disable", nil, command("user", "disable", "NAME"), 401},
		{"user disable, with a certificate", certificate, command("user", "disable", "NAME"), 401},
		{"user delete", nil, command("user", "delete", "NAME"), 401},
		{"user delete, with a certificate", certificate, command("user", "delete", "NAME"), 401},
		{"a token's expiry", func(t *testing.T, name string) Account { return g.TokenFor(t, name, "--ttl", "12s") }, nil, 401},
		{"a certificate's expiry", func(t *testing.T, name string) Account { return g.CertFor(t, name, "--ttl", "12s") }, nil, 401},
		{"a change of groups", nil, func(t *testing.T, v victim) {
			OK(t, admin.Own(t, "patch", "user", v.Name, "--type=merge", "-p", `{"spec":{"groups":["elsewhere"]}}`))
		}, 403},
		{"a binding's deletion", nil, func(t *testing.T, v victim) {
			Check(t, SharedCluster(t).Admin.RbacV1().RoleBindings(v.namespace).Delete(t.Context(), v.binding, metav1.DeleteOptions{}))
		}, 403},
		{"a role's change", nil, func(t *testing.T, v victim) {
			OK(t, ClusterAdmin(t).Kubectl(t, "patch", "clusterrole", v.Name, "--type=merge", "-p", `{"rules":[]}`))
		}, 403},
		{"a deny rule", nil, func(t *testing.T, v victim) {
			g.Deny(t, v.Name, `namespaces: [`+v.namespace+`], rules: [{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`)
		}, 403},
		{"session kill", nil, func(t *testing.T, v victim) {
			Contains(t, OK(t, admin.CLI(t, "session", "list", "--user", v.Name)), "exec", "portforward", "watch", namespace+"/pods/p")
			for _, s := range g.Sessions(t, v.Name) {
				OK(t, admin.CLI(t, "session", "kill", s.Name))
			}
		}, 200},
		{"the deletion of a cluster's service account", func(t *testing.T, name string) Account {
			a := g.AccountWith(t, "system:serviceaccount:"+namespace+":"+name,
				&clientcmdapi.AuthInfo{Token: serviceAccountToken(t, namespace, name)})
			Bind(t, namespace, name, User(a.Name))
			return a
		}, func(t *testing.T, v victim) {
			OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "delete", "serviceaccount", strings.Split(v.Name, ":")[3]))
		}, 401},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			name, other := Unique("leaver"), g.NewAccount(t, "stayer")
			g.AddUser(t, name, name+"-team")
			OK(t, ClusterAdmin(t).Kubectl(t, "create", "clusterrole", name, "--verb=get,list,watch,create",
				"--resource=configmaps,pods/log,pods/exec,pods/attach,pods/portforward"))
			Bind(t, namespace, "edit", User(other.Name))
			v := victim{namespace: namespace, binding: Bind(t, namespace, name, Group(name+"-team"))}
			if way.credential == nil {
				v.Account = g.TokenFor(t, name)
			} else {
				v.Account = way.credential(t, name)
			}
			c := g.As(t, v.Account).AwaitRight(namespace)
			lost, kept := OpenStreams(c, namespace), OpenStreams(g.As(t, other).AwaitRight(namespace), namespace)
			Equal(t, len(g.Sessions(t, v.Name)), len(lost))
			lost.AllOpen(t)
			if way.lose != nil {
				way.lose(t, v)
			}
			if strings.Contains(way.name, "service account") {
				// Its bound is the review caches', here and in the cluster.
				Eventually(t, func() error { return c.Get(ConfigMaps(namespace)).Expect(401) })
			}
			lost.AllEnd(t)
			c.Get(ConfigMaps(namespace)).Is(t, way.then)
			Equal(t, len(g.Sessions(t, other.Name)), len(kept))
			for _, kind := range []string{"SPDY exec", "port-forward"} {
				delete(kept, kind) // The kubelet may have given up on them; the count above is for them.
			}
			kept.AllOpen(t)
		})
	}
}

func TestAStreamEndsWithTheRightToImpersonate(t *testing.T) {
	t.Parallel()
	g, team, target := SharedGateway(t), Unique("team"), almighty(t)
	Allow(t, Group(team), `{apiGroups: [""], resources: [users], verbs: [impersonate]}`)
	a, as := g.NewAccount(t, "actor", team), "Impersonate-User: "+target.Name
	Contains(t, OK(t, a.Kubectl(t, "auth", "can-i", "list", "secrets", "--as", target.Name)), "yes")
	rule := g.Deny(t, a.Name, `rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`)
	Contains(t, a.Kubectl(t, "auth", "can-i", "list", "secrets", "--as", target.Name).Stdout, "no - ", rule)
	open := LiveStreams{}
	open.Follow("watch", g.As(t, a).Stream(ConfigMaps("default")+"?watch=1", as).Body)
	Equal(t, g.Sessions(t, a.Name)[0].Status.ImpersonatedUser, target.Name)
	OK(t, g.Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", `{"spec":{"groups":[]}}`))
	open.AllEnd(t)
}

func TestARevocationsExpiryCannotBeBroughtForward(t *testing.T) {
	t.Parallel()
	admin, path := SharedGateway(t).As(t, SharedGateway(t).Admin()), "/gatehouse/apis/gatehouse.auth/v1/certificaterevocations"
	name := NameOf(Unique("foreign"))
	admin.Send("POST", path, `{"metadata":{"name":"`+name+`"},"spec":{"expiresAt":"2100-01-01T00:00:00Z"}}`).Is(t, 201)
	for _, years := range [][2]string{{"2000", "2100"}, {"2200", "2200"}} {
		admin.Send("PATCH", path+"/"+name, `{"spec":{"expiresAt":"`+years[0]+`-01-01T00:00:00Z"}}`,
			"Content-Type: application/merge-patch+json").Is(t, 200, `"expiresAt":"`+years[1])
	}
}

func TestOneOfTwoCertificatesIsRevokedOnEveryReplica(t *testing.T) {
	t.Parallel()
	one, other, _ := StartPair(t)
	first, second := one.Gateway, other.Gateway
	name, namespace := first.AddUser(t, Unique("twice")), NewNamespace(t)
	AddPod(t, namespace, "echo first; exec sleep 100")
	Bind(t, namespace, "edit", User(name))
	stolen, safe := first.CertFor(t, name), first.CertFor(t, name)
	var connections []*Wire
	var lost, kept []LiveStreams
	for _, g := range []*Gateway{first, second} {
		lost = append(lost, OpenStreams(g.As(t, stolen).AwaitRight(namespace), namespace))
		kept = append(kept, OpenStreams(g.As(t, safe), namespace))
		connections = append(connections, g.As(t, stolen).Dial())
		connections[len(connections)-1].Ask("GET "+ConfigMaps(namespace)).Is(t, 200)
	}
	revoked := first.Admin().CLI(t, "cert", "revoke", stolen.Kubeconfig, "--reason", "a lost laptop")
	OK(t, revoked)
	for i, g := range []*Gateway{first, second} {
		lost[i].AllEnd(t)
		connections[i].Ask("GET "+ConfigMaps(namespace)).Is(t, 401, "revoked")
		g.As(t, safe).Get(ConfigMaps(namespace)).Is(t, 200)
		kept[i].AllOpen(t)
	}
	listed := Decode[v1.CertificateList](t, OK(t, second.Admin().CLI(t, "cert", "list", "--user", name, "-o", "json"))).Items
	Equal(t, len(listed), 2)
	Equal(t, listed[0].Status.Revoked, !listed[1].Status.Revoked)
	for _, cert := range listed {
		Equal(t, cert.Status.Revoked, strings.Contains(revoked.Stderr, cert.Name))
	}
	Check(t, first.Stop())
	first.StartAgain(t)
	Eventually(t, func() error { return first.As(t, stolen).Get(ConfigMaps(namespace)).Expect(401, "revoked") })
}

// Anyone can turn an ECDSA signature into a second valid one, and so change a
// certificate's fingerprint.
func TestARevokedCertificateStaysRevokedWithItsOtherSignature(t *testing.T) {
	t.Parallel()
	g, name := SharedGateway(t), SharedGateway(t).AddUser(t, Unique("twin"))
	pair := Must(PartnerCA(t).Client(name))(t)
	block, _ := pem.Decode(pair.Cert)
	var cert struct {
		Signed, Algorithm asn1.RawValue
		Signature         asn1.BitString
	}
	var signature struct{ R, S *big.Int }
	Must(asn1.Unmarshal(block.Bytes, &cert))(t)
	Must(asn1.Unmarshal(cert.Signature.Bytes, &signature))(t)
	signature.S.Sub(elliptic.P256().Params().N, signature.S)
	cert.Signature.Bytes = Must(asn1.Marshal(signature))(t)
	cert.Signature.BitLength = 8 * len(cert.Signature.Bytes)
	twin := pair
	twin.Cert = pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: Must(asn1.Marshal(cert))(t)})
	g.WithCert(t, twin).Get(ConfigMaps("default")).Is(t, 403, name)
	OK(t, g.Admin().CLI(t, "cert", "revoke", NameOf(string(block.Bytes))))
	for _, c := range []*Caller{g.WithCert(t, pair), g.WithCert(t, twin)} {
		c.Get(TokensPath).Is(t, 401, "revoked")
	}
}

func TestRevokingTwiceSucceedsAndRevokingNothingSaysSo(t *testing.T) {
	t.Parallel()
	admin, a := SharedGateway(t).Admin(), SharedGateway(t).NewAccount(t, "twice")
	for _, args := range [][]string{{"token", "revoke", a.Token}, {"cert", "revoke", SharedGateway(t).CertFor(t, a.Name).Kubeconfig}} {
		first, again := admin.CLI(t, args...), admin.CLI(t, args...)
		Equal(t, []int{first.Code, again.Code}, []int{0, 0})
		Lacks(t, first.Stderr, "already")
		Contains(t, again.Stderr, "had already been revoked")
	}
	Fails(t, admin.CLI(t, "token", "revoke", NameOf(Unique("never"))), "never existed")
	Fails(t, admin.CLI(t, "session", "kill", "never"), "not found")
	Fails(t, admin.CLI(t, "cert", "revoke", "never.crt"), "neither a file nor")
	Fails(t, admin.CLI(t, "cert", "revoke", SharedGateway(t).Data("pki/ca.crt")), "CA's certificate")
	Contains(t, admin.CLI(t, "cert", "revoke", NameOf(Unique("never"))).Stderr, "Warning")
	Fails(t, SharedGateway(t).TokenFor(t, a.Name).CLI(t, "cert", "revoke", admin.Kubeconfig), "forbidden")
}

func TestAUserSeesAndEndsOnlyTheirOwnSessions(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	alice, bob := g.NewAccount(t, "alice"), g.NewAccount(t, "bob")
	Bind(t, namespace, "view", User(alice.Name))
	open := LiveStreams{}
	open.Follow("watch", g.As(t, alice).AwaitRight(namespace).Stream(ConfigMaps(namespace)+"?watch=1").Body)
	session := g.Sessions(t, alice.Name)[0]
	Equal(t, session.Status.Action, v1.Action{Verb: "watch", Resource: "configmaps", Namespace: namespace})
	Lacks(t, OK(t, bob.CLI(t, "session", "list")), session.Name)
	Fails(t, bob.CLI(t, "session", "kill", session.Name))
	open.AllOpen(t)
	Contains(t, OK(t, alice.Own(t, "get", "sessions")), session.Name)
	OK(t, alice.CLI(t, "session", "kill", session.Name))
	open.AllEnd(t)
	FindEvent(t, func() string { return g.AuditLog(t) }, session.Name, "gatehouse.auth/closed")
}

func TestAnIdleTokenEndsButNotWhileItsStreamIsOpen(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	a := g.NewAccount(t, "idle")
	Bind(t, namespace, "view", User(a.Name))
	g.As(t, a).AwaitRight(namespace)
	busy := g.As(t, g.TokenFor(t, a.Name, "--inactivity-timeout", "4s"))
	open := LiveStreams{}
	open.Follow("watch", busy.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	idle := g.TokenFor(t, a.Name, "--inactivity-timeout", "4s")
	time.Sleep(7 * time.Second)
	g.As(t, idle).Get(ConfigMaps(namespace)).Is(t, 401)
	open.AllOpen(t)
	busy.Get(ConfigMaps(namespace)).Is(t, 200)
	if g.Record(t, busy.Token).Status.LastUsedAt.Time.IsZero() {
		t.Fatal("the token's use is not shown")
	}
}
