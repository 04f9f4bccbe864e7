package standalone

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAStreamEndsWithItsIDToken(t *testing.T) {
	t.Parallel()
	p := StartProvider(t)
	g := StartGateway(t, "authentication:\n  jwt:"+p.Entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`))
	lasting := Account{Name: "oidc:a", Token: p.IDToken(t, Login{Subject: "a"})}
	Eventually(t, func() error { return g.As(t, lasting).Get("/gatehouse/apis").Expect(200) })
	g.AllowOwn(t, lasting, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [watch]}`)
	lost, kept := LiveStreams{}, LiveStreams{}
	kept.Follow("watch", g.As(t, lasting).Stream(UsersPath+"?watch=1").Body)
	lost.Follow("watch", g.WithToken(t, p.IDToken(t, Login{Subject: "a", Life: 6 * time.Second})).Stream(UsersPath+"?watch=1").Body)
	lost.AllEnd(t)
	kept.AllOpen(t)
}

func TestAChangeChecksOnlyItsOwnStreamsAndARevocationWaitsForNoCheck(t *testing.T) {
	t.Parallel()
	// A stream that opens during any change is checked again, so none may come then. A mirror
	// that cannot be read counts as one twice a second.
	m := StartMock(t)
	m.AnswerComponent("namespace-lifecycle", ServeNoNamespaces)
	g := StartGateway(t, fmt.Sprintf("audit: {path: audit.log}\n"+
		"clusters: [{name: c, kubeconfig: %s, authorization: {modes: [RBAC, Upstream]}}]", m.Kubeconfig))
	a, asked := g.NewAccount(t, "deferred"), make(chan struct{}, 100)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "subjectaccessreviews") {
			asked <- struct{}{}
		} else {
			Flush(w)
		}
		<-r.Context().Done()
	})
	bystander := g.NewAccount(t, "bystander")
	g.Deny(t, "nobody", ReadMaps) // It is acknowledged only once the gateway has seen every write before it.
	g.As(t, bystander).Stream(ConfigMaps("n") + "?watch=1")
	watch := g.As(t, a).Stream(ConfigMaps("n") + "?watch=1")
	Equal(t, len(m.Take()), 2)
	OK(t, g.Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", `{"spec":{"groups":["other"]}}`))
	Receive(t, "the review", asked)
	OK(t, g.Admin().CLI(t, "token", "revoke", a.Token))
	// Had it waited, the review's timeout would be the reason.
	Contains(t, g.EventOf(t, ReadReply(watch, nil)).Annotations["gatehouse.auth/closed"], "revoked")
	Contains(t, m.One(t).BodyText, a.Name)
	Equal(t, len(g.Sessions(t, bystander.Name)), 1)
}

func TestUsingATokenDoesNotWriteForEachRequest(t *testing.T) {
	t.Parallel()
	prefix := "/" + Unique("usage")
	g := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	a := g.NewAccount(t, "busy")
	c := g.As(t, a)
	for range 300 {
		c.Get(TokensPath).Is(t, 200)
	}
	stored := Must(EtcdClient(t).Get(t.Context(), prefix+"/accesstokens/"+NameOf(a.Token)))(t).Kvs
	if len(stored) != 1 || stored[0].Version > 3 {
		t.Fatalf("the token's record after 300 requests: %v", stored)
	}
}
