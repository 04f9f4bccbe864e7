package cluster

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestIDTokensOfSeveralIssuers(t *testing.T) {
	t.Parallel()
	staff, partners, unknown := StartProvider(t), StartProvider(t), StartProvider(t)
	g := StartGateway(t, "audit: {path: audit.log}\nauthentication:\n  jwt:"+
		staff.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`)+
		partners.Entry(`claimMappings:
      username: {expression: '"partner:" + claims.sub'}
      uid: {claim: sub}
      extra: [{key: example.com/tenant, valueExpression: claims.tenant}]
    claimValidationRules: [{expression: 'claims.tenant != "closed"', message: the tenant is closed}]`),
		"--upstream-kubeconfig", Enrolled(t))
	name, team, ns := Unique("oidc"), Unique("team"), NewNamespace(t)
	Bind(t, ns, "view", Group(team))

	// A jti makes the library add an extra, which must not need a grant.
	token := staff.IDToken(t, Login{Subject: name, Claims: map[string]any{"groups": []string{team}, "jti": "42"}})
	a := g.AccountWith(t, name, &clientcmdapi.AuthInfo{Token: token})
	Equal(t, whoami(t, a), authenticationv1.UserInfo{Username: name, Groups: []string{team, "system:authenticated"}})
	Eventually(t, func() error { return a.Kubectl(t, "-n", ns, "get", "configmaps").Err() })
	Equal(t, g.As(t, a).Whoami("/gatehouse").Username, name)
	Equal(t, g.EventOf(t, g.As(t, a).Get("/api")).Annotations["gatehouse.auth/credential"], "id-token:"+NameOf(token))

	partner := g.WithToken(t, partners.IDToken(t, Login{
		Subject: name, Claims: map[string]any{"tenant": "north", "groups": []string{team}},
	}))
	Equal(t, partner.Whoami(""), authenticationv1.UserInfo{
		Username: "partner:" + name, UID: name, Groups: []string{"system:authenticated"},
		Extra: map[string]authenticationv1.ExtraValue{"example.com/tenant": {"north"}},
	})
	partner.Get(ConfigMaps(ns)).Is(t, 403)
	twoLines := g.WithToken(t, partners.IDToken(t, Login{Subject: name, Claims: map[string]any{"tenant": "a\nb"}}))
	Equal(t, twoLines.Whoami("").Extra["example.com/tenant"], authenticationv1.ExtraValue{"gatehouse:escaped:a~0Ab"})

	parts := strings.Split(token, ".")
	groups := func(name string) map[string]any { return map[string]any{"groups": []string{name}} }
	impostor := &Provider{Storage: unknown.Storage, URL: staff.URL, Key: partners.Key}
	for token, why := range map[string]string{
		staff.IDToken(t, Login{Subject: name, Audience: "other"}):                             "audience",
		staff.IDToken(t, Login{Subject: name, Life: -time.Minute}):                            "expired",
		staff.IDToken(t, Login{Subject: "system:admin"}):                                      "reserved",
		staff.IDToken(t, Login{Subject: name, Claims: groups("system:masters")}):              "reserved",
		staff.IDToken(t, Login{Subject: name, Claims: groups(" system:masters")}):             "white space",
		staff.IDToken(t, Login{Subject: name, Claims: groups("gatehouse:grant")}):             "reserved",
		staff.IDToken(t, Login{Subject: "a\r\nb"}):                                            "control",
		partners.IDToken(t, Login{Subject: name, Claims: map[string]any{"tenant": "closed"}}): "the tenant is closed",
		impostor.IDToken(t, Login{Subject: name}):                                             "signature",
		base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".": "is refused",
	} {
		// Its own issuer's refusal: none falls through to the cluster.
		g.WithToken(t, token).Get("/version").Is(t, 401, "the ID token of", why)
	}
	g.WithToken(t, unknown.IDToken(t, Login{Subject: name})).Get("/version").Is(t, 401, "does not accept it")

	brief := g.WithToken(t, staff.IDToken(t, Login{Subject: name, Life: 3 * time.Second}))
	brief.Get("/version")
	time.Sleep(3 * time.Second)
	brief.Get("/version").Is(t, 401, "expired")

	g.AddUser(t, name)
	CreateToken(g.As(t, a), name).Is(t, 403)
	OK(t, g.Admin().CLI(t, "user", "disable", name))
	g.As(t, a).Get("/version").Is(t, 401, "disabled")
	Lacks(t, g.Log()+g.AuditLog(t), parts[2])
}
