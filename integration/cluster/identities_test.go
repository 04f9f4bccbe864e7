package cluster

import (
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func serviceAccountToken(t testing.TB, namespace, name string) string {
	t.Helper()
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "serviceaccount", name))
	return strings.TrimSpace(OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "token", name)))
}

func TestAClustersOwnIdentitiesCountOnThatClusterAlone(t *testing.T) {
	t.Parallel()
	g, ns := SharedGateway(t), NewNamespace(t)
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", "kube-system", "create", "secret",
		"generic", "bootstrap-token-abcdef", "--type=bootstrap.kubernetes.io/token",
		"--from-literal=token-id=abcdef", "--from-literal=token-secret=0123456789abcdef",
		"--from-literal=usage-bootstrap-authentication=true"))
	robot := serviceAccountToken(t, ns, "robot")
	for name, c := range map[string]*Caller{
		"system:serviceaccount:" + ns + ":robot": g.WithToken(t, robot),
		"system:bootstrap:abcdef":                g.WithToken(t, "abcdef.0123456789abcdef"),
		"system:kube-scheduler":                  g.WithCert(t, Must(SharedCluster(t).CA.Client("system:kube-scheduler"))(t)),
	} {
		Eventually(t, func() error { return c.Get("/api").Expect(200) })
		Equal(t, c.Whoami("/clusters/default").Username, name)
		Equal(t, c.Whoami("/clusters/front").Username, name)
		c.Get("/api/v1/namespaces/"+ns+"/secrets").Is(t, 403, "refused by Gatehouse")
		c.Get("/clusters/open/api").Is(t, 401)
		c.Get("/gatehouse/apis").Is(t, 401)
	}
	g.WithToken(t, "abcdef.0123456789abcdee").Get("/api").Is(t, 401, `cluster "default" does not accept it`)
	g.WithCert(t, Must(SharedCluster(t).CA.Client("system:admin", "system:masters"))(t)).Get(UsersPath).Is(t, 401)
	foreign := OK(t, ClusterAdmin(t).Kubectl(t, "-n", ns, "create", "token", "robot", "--audience=elsewhere"))
	g.WithToken(t, strings.TrimSpace(foreign)).Get("/api").Is(t, 401)

	// The gateway's own refusal shows that its cached review has run out.
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", ns, "delete", "serviceaccount", "robot"))
	Eventually(t, func() error { return g.WithToken(t, robot).Get("/api").Expect(401, "does not accept it") })
	Lacks(t, g.Log()+g.AuditLog(t), robot[len(robot)-30:], "0123456789abcde")
}

func TestTheNodeModeLeavesNodesToTheCluster(t *testing.T) {
	t.Parallel()
	g, ns := SharedGateway(t), NewNamespace(t)
	AddPod(t, ns, "")
	node := g.WithCert(t, Must(SharedCluster(t).CA.Client("system:node:"+NodeName, "system:nodes"))(t))
	groupless := g.WithCert(t, Must(SharedCluster(t).CA.Client("system:node:"+NodeName))(t))
	for _, route := range []string{"/clusters/default", "/clusters/front"} {
		pod := route + "/api/v1/namespaces/" + ns + "/pods/p"
		Eventually(t, func() error { return node.Get(pod).Expect(200) })
		Lacks(t, node.Get(route+"/api/v1/namespaces/"+ns+"/secrets/other").Is(t, 403).Body, "Gatehouse")
		groupless.Get(pod).Is(t, 403, "refused by Gatehouse")
		// The cluster would check the gateway's right to impersonate, not the node's.
		node.Get(pod, "Impersonate-User: lab-admin", "Impersonate-Group: system:masters").
			Is(t, 403, "cannot impersonate", "refused by Gatehouse")
	}
}

func TestTheUpstreamModeLeavesTheRestToTheCluster(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	elsewhere, nobody := g.As(t, g.NewAccount(t, "iam", "lab-abac")), g.As(t, g.NewAccount(t, "nobody"))
	const secrets = "/api/v1/namespaces/default/secrets"
	elsewhere.Get("/clusters/default"+secrets).Is(t, 403, "refused by Gatehouse")
	elsewhere.Get("/clusters/open"+secrets).Is(t, 200)
	Lacks(t, nobody.Get("/clusters/open"+secrets).Is(t, 403).Body, "Gatehouse")

	Equal(t, elsewhere.Whoami("/clusters/open", "Impersonate-User: bob").Username, "bob")
	for _, c := range []*Caller{
		nobody, g.Anonymous(t), g.WithCert(t, Must(g.Authority(t).Client("system:node:"+NodeName, "system:nodes"))(t)),
	} {
		c.Get("/clusters/open"+secrets, "Impersonate-User: x", "Impersonate-Group: system:masters").Is(t, 403, "impersonate")
	}
}

func TestImpersonationIsAuthorizedPartByPartAndAuditedOnBothSides(t *testing.T) {
	t.Parallel()
	g, ns, team, target := SharedGateway(t), NewNamespace(t), Unique("support"), Unique("target")
	a := g.NewAccount(t, "helper", team)
	Bind(t, ns, "view", User(target), rbacv1.Subject{Kind: "ServiceAccount", Name: "robot"})
	robotToken := serviceAccountToken(t, ns, "robot")
	robot := "system:serviceaccount:" + ns + ":robot"
	rules := fmt.Sprintf(`{apiGroups: [""], resources: [users, serviceaccounts, groups],
		resourceNames: [%s, robot, allowed, "gatehouse:x"], verbs: [impersonate]},
		{apiGroups: [authentication.k8s.io], resources: [uids, userextras/example.com/why, userextras/gatehouse.auth/original-user],
		resourceNames: [allowed], verbs: [impersonate]}`, target)
	Allow(t, Group(team), rules)
	Allow(t, User(robot), rules)
	c, as := g.As(t, a), "Impersonate-User: "+target

	for _, context := range []string{"default", "front"} {
		route := "/clusters/" + context
		OK(t, a.Kubectl(t, "--context", context, "-n", ns, "get", "configmaps", "--as", target))
		OK(t, a.Kubectl(t, "--context", context, "-n", ns, "get", "configmaps", "--as", robot))
		Fails(t, a.Kubectl(t, "--context", context, "-n", ns, "get", "secrets", "--as", target), fmt.Sprintf("User %q cannot list", target))
		Equal(t, c.Whoami(route, as, "Impersonate-Group: allowed", "Impersonate-Uid: allowed",
			"Impersonate-Extra-example.com%2Fwhy: allowed"), authenticationv1.UserInfo{
			Username: target, UID: "allowed", Groups: []string{"allowed", "system:authenticated"},
			Extra: map[string]authenticationv1.ExtraValue{"example.com/why": {"allowed"}, "gatehouse.auth/original-user": {a.Name}},
		})
		// A cluster's own token is not forwarded under --as.
		Equal(t, g.WithToken(t, robotToken).Whoami(route, as).Extra["gatehouse.auth/original-user"], authenticationv1.ExtraValue{robot})

		// /version is open to the caller, so a request that ran as the caller would pass.
		for code, cases := range map[int][][]string{
			403: {
				{"Impersonate-User: other"}, {"Impersonate-User: system:serviceaccount:" + ns + ":other"},
				{as, "Impersonate-Group: allowed", "Impersonate-Group: system:masters"},
				{as, "Impersonate-Uid: other"}, {as, "Impersonate-Extra-example.com%2Fwhy: other"},
				{as, "Impersonate-Extra-other: allowed"},
			},
			400: {
				{"Impersonate-Group: allowed"}, {"Impersonate-User: "}, {as, as}, {as, "Impersonate-Role: x"},
				{as, "Impersonate-Group: "}, {as, "Impersonate-Group: gatehouse:x"},
				{as, "Impersonate-Group: allowed "}, {as, "Impersonate-Extra-gatehouse.auth%2Foriginal-user: allowed"},
				{as, "Impersonate-Extra-a%0Ab: allowed"},
			},
		} {
			for _, headers := range cases {
				if err := c.Get(route+"/version", headers...).Expect(code); err != nil {
					t.Errorf("%s %q: %v", context, headers, err)
				}
			}
		}

		here, there := bothEvents(t, c.Get(route+ConfigMaps(ns), as).Is(t, 200))
		Equal(t, []string{here.User.Username, here.ImpersonatedUser.Username}, []string{a.Name, target})
		if there.ImpersonatedUser != nil {
			there.User = *there.ImpersonatedUser
		}
		Equal(t, []string{there.User.Extra["gatehouse.auth/original-user"][0], there.User.Username}, []string{a.Name, target})
		refused := g.EventOf(t, c.Get(route+"/version", "Impersonate-User: other"))
		Equal(t, []string{refused.User.Username, refused.ImpersonatedUser.Username, refused.Annotations["authorization.k8s.io/decision"]},
			[]string{a.Name, "other", "forbid"})
	}
}

func TestImpersonationOnTheOwnAPIIsNoSelfService(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	a, victim := g.TokenFor(t, g.AddUser(t, Unique("actor")), "--ttl", "1h"), g.NewAccount(t, "victim")
	Fails(t, a.Own(t, "get", "--raw", "/gatehouse/apis", "--as", victim.Name), "cannot impersonate")
	g.AllowOwn(t, a, `{apiGroups: ["", authentication.k8s.io], resources: [users, groups, uids], verbs: [impersonate]}`)
	c := g.As(t, a)
	as := []string{"Impersonate-User: " + victim.Name, "Impersonate-Uid: " + string(g.Record(t, victim.Token).Status.UserUID)}
	Equal(t, c.Whoami("/gatehouse", as...).Username, victim.Name)
	c.Get(TokensPath, as...).Is(t, 403, "without --as")
	c.Send("POST", TokensPath, "{}", as...).Is(t, 403, `"issue"`)

	// Nor is it a way to outlive one's own token.
	made := c.Send("POST", TokensPath, fmt.Sprintf(`{"spec":{"user":%q}}`, a.Name),
		"Impersonate-User: x", "Impersonate-Group: system:masters").Token(t)
	Equal(t, g.Record(t, made).Status.ExpiresAt, g.Record(t, a.Token).Status.ExpiresAt)
	Equal(t, g.Record(t, made).Status.IssuedBy, a.Name)
}

func TestFrontProxyHeaders(t *testing.T) {
	t.Parallel()
	a := SharedGateway(t).NewAccount(t, "fronted", "dev")
	c := SharedGateway(t).As(t, a)
	// X-Lab-Group is a header that only this API server's flags make trusted.
	me := c.Whoami("/clusters/front", "X-Remote-Group: system:masters", "x-lab-group: system:masters", "X-Remote-Extra-Scopes: all")
	Equal(t, me, c.Whoami("/clusters/default"))
	Equal(t, me.Groups, []string{"dev", "system:authenticated"})
	_, there := bothEvents(t, c.Get("/clusters/front/api").Is(t, 200))
	if there.User.Username != a.Name || there.ImpersonatedUser != nil {
		t.Fatalf("the cluster saw %v as %v", there.User, there.ImpersonatedUser)
	}
}

func TestAFrontProxyCertificateIsUsedOnlyIfTheClusterTakesItAsOne(t *testing.T) {
	t.Parallel()
	cluster := func(name string, credential *clientcmdapi.AuthInfo, more string) string {
		file := WriteFile(t, "kubeconfig", Must(lab.Kubeconfig(SharedCluster(t).URL(), SharedCluster(t).CA.Pair.Cert, credential))(t))
		return fmt.Sprintf("- {name: %s, kubeconfig: %s, handoff: requestHeader, %s}\n", name, file, more)
	}
	unlisted := Must(SharedCluster(t).FrontProxyCA.Client("unlisted"))(t)
	g := StartGateway(t, "clusters:\n"+
		cluster("alone", Must(SharedCluster(t).FrontProxyCA.Client("front-proxy"))(t).User(), "")+
		cluster("administrator", ClusterAdmin(t).Credential(t), "")+
		cluster("unlisted", ClusterAdmin(t).Credential(t),
			fmt.Sprintf("frontProxy: {certFile: %s, keyFile: %s}", WriteFile(t, "c", unlisted.Cert), WriteFile(t, "k", unlisted.Key))))
	a := g.NewAccount(t, "careful")
	Equal(t, g.As(t, a).Whoami("/clusters/alone").Username, a.Name)
	for name, cause := range map[string]string{
		"administrator": `takes the certificate as the user \"lab-admin\"`, "unlisted": "--requestheader-allowed-names",
	} {
		g.As(t, a).Send("POST", "/clusters/"+name+WhoamiPath, "{}").Is(t, 503, "front-proxy certificate")
		Contains(t, g.Log(), cause)
	}
}
