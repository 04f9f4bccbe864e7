package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const whoamiPath = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

// whoami asks a route, such as /clusters/front, who the caller is.
func (c *caller) whoami(route string, headers ...string) authenticationv1.UserInfo {
	c.t.Helper()
	return decode[authenticationv1.SelfSubjectReview](c.t, c.send("POST", route+whoamiPath, "{}", headers...).is(c.t, 201).body).Status.UserInfo
}

func serviceAccountToken(t testing.TB, namespace, name string) string {
	t.Helper()
	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "serviceaccount", name))
	return strings.TrimSpace(ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "token", name)))
}

func TestAClustersOwnIdentitiesCountOnThatClusterAlone(t *testing.T) {
	t.Parallel()
	g, ns := theGateway, newNamespace(t)
	ok(t, clusterAdmin().kubectl(t, "-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef", "--type=bootstrap.kubernetes.io/token",
		"--from-literal=token-id=abcdef", "--from-literal=token-secret=0123456789abcdef", "--from-literal=usage-bootstrap-authentication=true"))
	robot := serviceAccountToken(t, ns, "robot")
	for name, c := range map[string]*caller{
		"system:serviceaccount:" + ns + ":robot": g.withToken(t, robot),
		"system:bootstrap:abcdef":                g.withToken(t, "abcdef.0123456789abcdef"),
		"system:kube-scheduler":                  g.withCert(t, must(theCluster.CA.Client("system:kube-scheduler"))(t)),
	} {
		eventually(t, func() error { return c.get("/api").expect(200) })
		equal(t, c.whoami("/clusters/default").Username, name)
		equal(t, c.whoami("/clusters/front").Username, name)
		c.get("/api/v1/namespaces/"+ns+"/secrets").is(t, 403, "refused by Gatehouse")
		c.get("/clusters/open/api").is(t, 401)
		c.get("/gatehouse/apis").is(t, 401)
	}
	g.withToken(t, "abcdef.0123456789abcdee").get("/api").is(t, 401, `cluster "default" does not accept it`)
	g.withCert(t, must(theCluster.CA.Client("system:admin", "system:masters"))(t)).get(usersPath).is(t, 401)
	foreign := ok(t, clusterAdmin().kubectl(t, "-n", ns, "create", "token", "robot", "--audience=elsewhere"))
	g.withToken(t, strings.TrimSpace(foreign)).get("/api").is(t, 401)

	// The gateway's own refusal shows that its cached review has run out.
	ok(t, clusterAdmin().kubectl(t, "-n", ns, "delete", "serviceaccount", "robot"))
	eventually(t, func() error { return g.withToken(t, robot).get("/api").expect(401, "does not accept it") })
	lacks(t, g.Log()+g.auditLog(t), robot[len(robot)-30:], "0123456789abcde")
}

func TestOnlyAClearYesFromATokenReviewCounts(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	var review atomic.Value
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); !strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			return
		}
		if status := review.Load(); status == "500" {
			w.WriteHeader(http.StatusInternalServerError)
			io.Copy(w, r.Body)
		} else {
			fmt.Fprintf(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":%s}`, status)
		}
	})
	const who = `"user":{"username":"robot","groups":["all"]}`
	for status, code := range map[string]int{
		`{"authenticated":false,` + who + `}`: 401, `{` + who + `}`: 401, `{"authenticated":true,"error":"partly",` + who + `}`: 401,
		`{"authenticated":true,"user":{"groups":["all"]}}`:                       401,
		`{"authenticated":true,"user":{"username":"robot","groups":[" all"]}}`:   401,
		`{"authenticated":true,"user":{"username":"a","groups":["gatehouse:"]}}`: 401,
		"500": 503, "not JSON": 503,
	} {
		review.Store(status)
		g.withToken(t, "the-clusters-own").get("/api/v1/pods").is(t, code)
		contains(t, m.one(t).URL.Path, "tokenreviews")
	}
	lacks(t, g.Log(), "the-clusters-own")

	review.Store(`{"authenticated":true,` + who + `}`)
	for _, token := range []string{"", " padded", "two words", alice.token[:40], alice.token + "x", `"` + alice.token + `"`, strings.ToUpper(alice.token), "Bearer_" + alice.token} {
		g.anonymous(t).raw("GET /api/v1/pods", "Authorization: Bearer "+token).is(t, 401)
	}
	m.none(t)

	// It is reviewed once, and then goes on unchanged with nothing of the gateway's.
	g.withToken(t, "the-clusters-own").raw("GET /api/v1/pods").is(t, 200)
	g.anonymous(t).raw("GET /api/v1/pods?watch=1&access_token=the-clusters-own").is(t, 200)
	seen := m.take()
	equal(t, len(seen), 3)
	for _, r := range seen[1:] {
		equal(t, r.Header, http.Header{"Authorization": {"Bearer the-clusters-own"}, "X-Forwarded-For": {"127.0.0.1"}})
	}
}

func TestTheNodeModeLeavesNodesToTheCluster(t *testing.T) {
	t.Parallel()
	g, ns := theGateway, newNamespace(t)
	addPod(t, ns, "")
	node := g.withCert(t, must(theCluster.CA.Client("system:node:"+nodeName, "system:nodes"))(t))
	groupless := g.withCert(t, must(theCluster.CA.Client("system:node:"+nodeName))(t))
	for _, route := range []string{"/clusters/default", "/clusters/front"} {
		pod := route + "/api/v1/namespaces/" + ns + "/pods/p"
		eventually(t, func() error { return node.get(pod).expect(200) })
		lacks(t, node.get(route+"/api/v1/namespaces/"+ns+"/secrets/other").is(t, 403).body, "Gatehouse")
		groupless.get(pod).is(t, 403, "refused by Gatehouse")
		// The cluster would check the gateway's right to impersonate, not the node's.
		node.get(pod, "Impersonate-User: lab-admin", "Impersonate-Group: system:masters").is(t, 403, "cannot impersonate", "refused by Gatehouse")
	}
}

func TestTheUpstreamModeLeavesTheRestToTheCluster(t *testing.T) {
	t.Parallel()
	g := theGateway
	elsewhere, nobody := g.as(t, g.newAccount(t, "iam", "lab-abac")), g.as(t, g.newAccount(t, "nobody"))
	const secrets = "/api/v1/namespaces/default/secrets"
	elsewhere.get("/clusters/default"+secrets).is(t, 403, "refused by Gatehouse")
	elsewhere.get("/clusters/open"+secrets).is(t, 200)
	lacks(t, nobody.get("/clusters/open"+secrets).is(t, 403).body, "Gatehouse")

	equal(t, elsewhere.whoami("/clusters/open", "Impersonate-User: bob").Username, "bob")
	for _, c := range []*caller{nobody, g.anonymous(t), g.withCert(t, must(g.authority(t).Client("system:node:"+nodeName, "system:nodes"))(t))} {
		c.get("/clusters/open"+secrets, "Impersonate-User: x", "Impersonate-Group: system:masters").is(t, 403, "impersonate")
	}
}

func TestImpersonationIsAuthorizedPartByPartAndAuditedOnBothSides(t *testing.T) {
	t.Parallel()
	g, ns, team, target := theGateway, newNamespace(t), unique("support"), unique("target")
	a := g.newAccount(t, "helper", team)
	bind(t, ns, "view", user(target), rbacv1.Subject{Kind: "ServiceAccount", Name: "robot"})
	robotToken := serviceAccountToken(t, ns, "robot")
	robot := "system:serviceaccount:" + ns + ":robot"
	rules := fmt.Sprintf(`{apiGroups: [""], resources: [users, serviceaccounts, groups], resourceNames: [%s, robot, allowed, "gatehouse:x"], verbs: [impersonate]},
		{apiGroups: [authentication.k8s.io], resources: [uids, userextras/example.com/why, userextras/gatehouse.auth/original-user], resourceNames: [allowed], verbs: [impersonate]}`, target)
	allow(t, group(team), rules)
	allow(t, user(robot), rules)
	c, as := g.as(t, a), "Impersonate-User: "+target

	for _, context := range []string{"default", "front"} {
		route := "/clusters/" + context
		ok(t, a.kubectl(t, "--context", context, "-n", ns, "get", "configmaps", "--as", target))
		ok(t, a.kubectl(t, "--context", context, "-n", ns, "get", "configmaps", "--as", robot))
		fails(t, a.kubectl(t, "--context", context, "-n", ns, "get", "secrets", "--as", target), fmt.Sprintf("User %q cannot list", target))
		equal(t, c.whoami(route, as, "Impersonate-Group: allowed", "Impersonate-Uid: allowed", "Impersonate-Extra-example.com%2Fwhy: allowed"), authenticationv1.UserInfo{
			Username: target, UID: "allowed", Groups: []string{"allowed", "system:authenticated"},
			Extra: map[string]authenticationv1.ExtraValue{"example.com/why": {"allowed"}, "gatehouse.auth/original-user": {a.name}},
		})
		// A cluster's own token is not forwarded under --as.
		equal(t, g.withToken(t, robotToken).whoami(route, as).Extra["gatehouse.auth/original-user"], authenticationv1.ExtraValue{robot})

		// /version is open to the caller, so a request that ran as the caller would pass.
		for code, cases := range map[int][][]string{
			403: {{"Impersonate-User: other"}, {"Impersonate-User: system:serviceaccount:" + ns + ":other"}, {as, "Impersonate-Group: allowed", "Impersonate-Group: system:masters"},
				{as, "Impersonate-Uid: other"}, {as, "Impersonate-Extra-example.com%2Fwhy: other"}, {as, "Impersonate-Extra-other: allowed"}},
			400: {{"Impersonate-Group: allowed"}, {"Impersonate-User: "}, {as, as}, {as, "Impersonate-Role: x"}, {as, "Impersonate-Group: "}, {as, "Impersonate-Group: gatehouse:x"},
				{as, "Impersonate-Group: allowed "}, {as, "Impersonate-Extra-gatehouse.auth%2Foriginal-user: allowed"}, {as, "Impersonate-Extra-a%0Ab: allowed"}},
		} {
			for _, headers := range cases {
				if err := c.get(route+"/version", headers...).expect(code); err != nil {
					t.Errorf("%s %q: %v", context, headers, err)
				}
			}
		}

		here, there := bothEvents(t, c.get(route+configMaps(ns), as).is(t, 200))
		equal(t, []string{here.User.Username, here.ImpersonatedUser.Username}, []string{a.name, target})
		if there.ImpersonatedUser != nil {
			there.User = *there.ImpersonatedUser
		}
		equal(t, []string{there.User.Extra["gatehouse.auth/original-user"][0], there.User.Username}, []string{a.name, target})
		refused := g.eventOf(t, c.get(route+"/version", "Impersonate-User: other"))
		equal(t, []string{refused.User.Username, refused.ImpersonatedUser.Username, refused.Annotations["authorization.k8s.io/decision"]}, []string{a.name, "other", "forbid"})
	}
}

func TestImpersonationOnTheOwnAPIIsNoSelfService(t *testing.T) {
	t.Parallel()
	g := theGateway
	a, victim := g.tokenFor(t, g.addUser(t, unique("actor")), "--ttl", "1h"), g.newAccount(t, "victim")
	fails(t, a.own(t, "get", "--raw", "/gatehouse/apis", "--as", victim.name), "cannot impersonate")
	g.allowOwn(t, a, `{apiGroups: ["", authentication.k8s.io], resources: [users, groups, uids], verbs: [impersonate]}`)
	c, as := g.as(t, a), []string{"Impersonate-User: " + victim.name, "Impersonate-Uid: " + string(g.record(t, victim.token).Status.UserUID)}
	equal(t, c.whoami("/gatehouse", as...).Username, victim.name)
	c.get(tokensPath, as...).is(t, 403, "without --as")
	c.send("POST", tokensPath, "{}", as...).is(t, 403, `"issue"`)

	// Nor is it a way to outlive one's own token.
	made := c.send("POST", tokensPath, fmt.Sprintf(`{"spec":{"user":%q}}`, a.name), "Impersonate-User: x", "Impersonate-Group: system:masters").token(t)
	equal(t, g.record(t, made).Status.ExpiresAt, g.record(t, a.token).Status.ExpiresAt)
	equal(t, g.record(t, made).Status.IssuedBy, a.name)
}

func TestImpersonationSendsNoGroupThatTheClusterAddsItself(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	g := startGateway(t, "clusters: [{kubeconfig: "+m.kubeconfig+", authorization: {modes: [Upstream]}}]")
	for _, c := range []struct {
		name         string
		groups, sent []string
	}{
		{"bob", nil, nil},
		{"system:serviceaccount:a:b", nil, nil},
		{"system:anonymous", nil, nil},
		{"bob", []string{"dev", "system:authenticated"}, []string{"dev"}},
		// Without it, the cluster would add the groups of service accounts.
		{"system:serviceaccount:a:b", []string{"system:authenticated"}, []string{"system:authenticated"}},
	} {
		headers := []string{"Impersonate-User: " + c.name}
		for _, group := range c.groups {
			headers = append(headers, "Impersonate-Group: "+group)
		}
		g.as(t, g.admin()).get("/api", headers...).is(t, 200)
		equal(t, m.one(t).Header["Impersonate-Group"], c.sent)
	}
}

func TestFrontProxyHeaders(t *testing.T) {
	t.Parallel()
	a := theGateway.newAccount(t, "fronted", "dev")
	c := theGateway.as(t, a)
	// X-Lab-Group is a header that only this API server's flags make trusted.
	me := c.whoami("/clusters/front", "X-Remote-Group: system:masters", "x-lab-group: system:masters", "X-Remote-Extra-Scopes: all")
	equal(t, me, c.whoami("/clusters/default"))
	equal(t, me.Groups, []string{"dev", "system:authenticated"})
	_, there := bothEvents(t, c.get("/clusters/front/api").is(t, 200))
	if there.User.Username != a.name || there.ImpersonatedUser != nil {
		t.Fatalf("the cluster saw %v as %v", there.User, there.ImpersonatedUser)
	}
}

func TestAFrontProxyCertificateIsUsedOnlyIfTheClusterTakesItAsOne(t *testing.T) {
	t.Parallel()
	cluster := func(name string, credential *clientcmdapi.AuthInfo, more string) string {
		file := writeFile(t, "kubeconfig", must(lab.Kubeconfig(theCluster.URL(), theCluster.CA.Pair.Cert, credential))(t))
		return fmt.Sprintf("- {name: %s, kubeconfig: %s, handoff: requestHeader, %s}\n", name, file, more)
	}
	unlisted := must(theCluster.FrontProxyCA.Client("unlisted"))(t)
	g := startGateway(t, "clusters:\n"+
		cluster("alone", must(theCluster.FrontProxyCA.Client("front-proxy"))(t).User(), "")+
		cluster("administrator", clusterAdmin().credential(t), "")+
		cluster("unlisted", clusterAdmin().credential(t), fmt.Sprintf("frontProxy: {certFile: %s, keyFile: %s}", writeFile(t, "c", unlisted.Cert), writeFile(t, "k", unlisted.Key))))
	a := g.newAccount(t, "careful")
	equal(t, g.as(t, a).whoami("/clusters/alone").Username, a.name)
	for name, cause := range map[string]string{"administrator": `takes the certificate as the user \"lab-admin\"`, "unlisted": "--requestheader-allowed-names"} {
		g.as(t, a).send("POST", "/clusters/"+name+whoamiPath, "{}").is(t, 503, "front-proxy certificate")
		contains(t, g.Log(), cause)
	}
}
