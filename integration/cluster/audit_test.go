package cluster

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"
	"unicode"

	"github.com/pires/go-proxyproto"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func clusterEventOf(t testing.TB, r Reply) auditv1.Event {
	t.Helper()
	return LastEventOf(t, func() string { return ReadFile(t, SharedCluster(t).AuditLog) }, r)
}

func bothEvents(t testing.TB, r Reply) (gateway, cluster auditv1.Event) {
	t.Helper()
	return SharedGateway(t).EventOf(t, r), clusterEventOf(t, r)
}

func TestEventsSayWhoWhatWithWhichCredentialAndByWhichRule(t *testing.T) {
	t.Parallel()
	g, ns := SharedGateway(t), NewNamespace(t)
	a := g.NewAccount(t, "logged")
	binding, c := Bind(t, ns, "view", User(a.Name)), g.As(t, a)
	path := "/clusters/default" + ConfigMaps(ns) + "?limit=5"
	Eventually(t, func() error { return c.Get(path).Expect(200) })

	e := g.EventOf(t, c.Get(path))
	Equal(t, []string{e.User.Username, e.Verb, e.RequestURI, string(e.Level), fmt.Sprint(e.ResponseStatus.Code)},
		[]string{a.Name, "list", path, "Metadata", "200"})
	Equal(t, *e.ObjectRef, auditv1.ObjectReference{APIVersion: "v1", Resource: "configmaps", Namespace: ns})
	Contains(t, fmt.Sprint(e.Annotations), "gatehouse.auth/credential:token:"+NameOf(a.Token),
		"gatehouse.auth/destination:/clusters/default",
		"decision:allow", fmt.Sprintf(`RoleBinding "%s/%s" of ClusterRole "view", rule verbs=["get" "list" "watch"]`, ns, binding))

	forbidden := g.EventOf(t, c.Send("DELETE", ConfigMaps(ns)+"/x", ""))
	Contains(t, fmt.Sprint(forbidden.ResponseStatus.Code, forbidden.Annotations), "403", "decision:forbid", "no RBAC rule allows it")
	for code, got := range map[int32]Reply{
		401: g.WithToken(t, "gatehouse_").Get("/api"), 400: c.Raw("GET /a/../b"), 404: c.Get("/clusters/none"), 405: c.Raw("TRACE /"),
		403: c.Raw("GET "+ExecPath, Upgrade("Origin: https://evil.example.com")...),
	} {
		e := g.EventOf(t, got)
		Equal(t, e.ResponseStatus.Code, code)
		Contains(t, got.Body, strings.ReplaceAll(e.ResponseStatus.Message, `"`, `\"`))
	}

	// A stream is in the log while it is still open.
	watch := c.Open(ConfigMaps(ns) + "?watch=1")
	FindEvent(t, func() string { return g.AuditLog(t) }, watch.Header.Get("Audit-Id"), "ResponseStarted")
	watch.Body.Close()
	Equal(t, g.EventOf(t, Reply{Header: watch.Header}).Verb, "watch")
}

func TestCredentialsAndPolicyChangesAreAudited(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	name := g.AddUser(t, Unique("recorded"), "first")
	log := func() string { return g.AuditLog(t) }
	Contains(t, string(FindEvent(t, log, `"resource":"users"`, `"name":"`+name+`"`, `"verb":"create"`).ResponseObject.Raw), "first")

	token, other, cert := g.TokenFor(t, name), g.TokenFor(t, name), g.CertFor(t, name)
	for _, id := range []string{"token:" + NameOf(token.Token), "certificate:" + pki.Fingerprint(Must(cert.Pair(t).TLS())(t).Leaf)} {
		e := FindEvent(t, log, `"gatehouse.auth/issued":"`+id)
		Equal(t, []string{e.User.Username, e.Annotations["gatehouse.auth/issued-for"], string(e.Level)},
			[]string{"system:admin", name, "Metadata"})
	}
	OK(t, g.Admin().CLI(t, "token", "revoke", token.Token))
	FindEvent(t, log, `"gatehouse.auth/revoked":"token:`+NameOf(token.Token))
	e := g.EventOf(t, g.As(t, g.Admin()).Send("DELETE", TokensPath+"?fieldSelector=spec.user="+name, ""))
	Equal(t, e.Annotations["gatehouse.auth/revoked"], "token:"+NameOf(other.Token))

	// kubectl sends this one as protobuf.
	OK(t, g.Admin().Own(t, "create", "clusterrolebinding", name, "--clusterrole=gatehouse:auditor", "--user", name))
	e = FindEvent(t, log, `"resource":"clusterrolebindings"`, name)
	Contains(t, string(e.RequestObject.Raw), `"name":"gatehouse:auditor"`)
	Lacks(t, string(e.ResponseObject.Raw), "managedFields")
	// No header of a client's keeps a change out of the log.
	body := fmt.Sprintf(`{"metadata":{"name":"%s-b"}}`, name)
	hidden := g.As(t, g.Admin()).Dial().AskWithBody("POST "+UsersPath, body,
		Upgrade("Content-Encoding: identity", "Content-Type: application/json", fmt.Sprint("Content-Length: ", len(body)))...).Is(t, 201)
	Contains(t, string(g.EventOf(t, hidden).RequestObject.Raw), name+"-b")
	bomb := g.As(t, g.Admin()).Send("POST", UsersPath, "a: &a "+strings.Repeat("x", 20<<10)+"\nb: ["+strings.Repeat("*a,", 4000)+"]",
		"Content-Type: application/yaml")
	Equal(t, g.EventOf(t, bomb.Is(t, 413, "aliases")).Annotations["gatehouse.auth/request-omitted"], "it is too large")
	Lacks(t, log(), token.Token[10:], other.Token[10:])
}

func TestThePolicyChoosesLevelsAndNeverRecordsACredential(t *testing.T) {
	t.Parallel()
	policy := "\ufeff" + strings.ReplaceAll(`apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, users: [quiet]}
- {level: Request, verbs: [patch], omitStages: [RequestReceived]}
- {level: RequestResponse}
`, "\n", "\r\n")
	g := StartGateway(t, "audit: {path: audit.log, policyFile: "+WriteFile(t, "policy.yaml", []byte(policy))+"}",
		"--upstream-kubeconfig", Enrolled(t))
	ns, admin := NewNamespace(t), g.As(t, g.Admin())
	quiet := g.As(t, g.TokenFor(t, g.AddUser(t, "quiet"))).Get("/api")
	Equal(t, g.EventOf(t, admin.Get("/api", "Impersonate-User: quiet")).User.Username, "system:admin")

	made := admin.Send("POST", ConfigMaps(ns), `{"metadata":{"name":"m"},"data":{"k":"visible"}}`).Is(t, 201)
	e := g.EventOf(t, made)
	Contains(t, string(e.RequestObject.Raw)+e.ObjectRef.Name, `"visible"}`, "}m")
	Contains(t, string(e.ResponseObject.Raw), "resourceVersion")
	FindEvent(t, func() string { return g.AuditLog(t) }, made.Header.Get("Audit-Id"), "RequestReceived")
	e = g.EventOf(t, admin.Send("PATCH", ConfigMaps(ns)+"/m?fieldManager=t",
		"{apiVersion: v1, kind: ConfigMap, data: {y: aml}}", "Content-Type: application/apply-patch+yaml"))
	if e.ResponseObject != nil || !bytes.Contains(e.RequestObject.Raw, []byte("aml")) {
		t.Fatalf("at the level Request: %+v", e)
	}
	large := admin.Send("POST", ConfigMaps(ns), fmt.Sprintf(`{"metadata":{"name":"large"},"data":{"k":%q}}`, strings.Repeat("x", 200<<10))).
		Is(t, 201)
	Equal(t, g.EventOf(t, large).Annotations["gatehouse.auth/request-omitted"], "it is too large")

	OK(t, g.Admin().Kubectl(t, "-n", ns, "create", "serviceaccount", "robot"))
	robot := strings.TrimSpace(OK(t, g.Admin().Kubectl(t, "-n", ns, "create", "token", "robot")))
	admin.Send("POST", "/api/v1/namespaces/"+ns+"/secrets", `{"metadata":{"name":"s"},"stringData":{"k":"hunter2"}}`).Is(t, 201)
	admin.Get("/api/v1/namespaces/"+ns+"/secrets").Is(t, 200, "aHVudGVyMg")
	g.EventOf(t, admin.Send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", fmt.Sprintf(`{"spec":{"token":%q}}`, robot)).Is(t, 201))
	Lacks(t, g.AuditLog(t), "hunter2", "aHVudGVyMg", robot[len(robot)-30:], quiet.Header.Get("Audit-Id"))
}

func TestAClientsTextStaysTextInTheLog(t *testing.T) {
	t.Parallel()
	const agent = "x\u009b2J\u202e\"},{\"user\":\"forged\xff"
	got := SharedGateway(t).Anonymous(t).Raw("GET /api/v1/namespaces/a%0A%1B%7F%E2%80%A8/pods/"+strings.Repeat("n", 100<<10),
		"User-Agent: "+agent)
	e := SharedGateway(t).EventOf(t, got)
	Equal(t, e.UserAgent, strings.ToValidUTF8(agent, "\ufffd"))
	Equal(t, e.ObjectRef.Namespace, "a\n\x1b\x7f\u2028")
	for line := range strings.Lines(SharedGateway(t).AuditLog(t)) {
		if strings.Contains(line, string(e.AuditID)) && (len(line) > 32<<10 ||
			strings.ContainsFunc(line[:len(line)-1], func(r rune) bool { return !unicode.IsGraphic(r) })) {
			t.Fatalf("the line has %d bytes, or a character that is not plain text: %.2000q", len(line), line)
		}
	}
}

func TestBothLogsShareTheIDAndTheClientsAddress(t *testing.T) {
	t.Parallel()
	ns := NewNamespace(t)
	AddPod(t, ns, "")
	claims := []string{
		"User-Agent: tool/1.0", "Audit-ID: chosen", "X-Real-Ip: 203.0.113.9",
		"X-Forwarded-For: 203.0.113.9, 198.51.100.7", "X-Forwarded-For: 10.1.2.3",
	}
	from := func(version byte) []byte {
		return Must(proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP("198.51.100.8"), Port: 1},
			&net.TCPAddr{IP: net.ParseIP("127.0.0.1"), Port: 2}).Format())(t)
	}
	for name, c := range map[string]struct {
		proxies   string
		preambles [][]byte
		refused   []byte
		client    string
	}{
		"no proxy is trusted": {"{addresses: [10.0.0.0/8], proxyProtocol: true}", [][]byte{nil}, from(1), "127.0.0.1"},
		"another is trusted":  {"{addresses: [10.0.0.0/8]}", [][]byte{nil}, from(2), "127.0.0.1"},
		"a terminating proxy": {"{addresses: [127.0.0.1, 10.0.0.0/8]}", [][]byte{nil}, from(1), "198.51.100.7"},
		"a pass-through proxy": {
			"{addresses: [127.0.0.0/8, 198.51.100.8], proxyProtocol: true}", [][]byte{from(1), from(2)}, nil, "198.51.100.8",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := StartGateway(t, "audit: {path: audit.log}\ntrustedProxies: "+c.proxies, "--upstream-kubeconfig", Enrolled(t))
			through := func(preamble []byte) *Caller {
				link, admin := NewRelay(t, g.Addr), g.As(t, g.Admin())
				link.Preamble = preamble
				admin.Addr = link.Open().Addr
				return admin
			}
			if got := through(c.refused).Get("/api"); got.Err == nil {
				t.Errorf("a connection with the wrong preamble was served: %v", got)
			}
			for _, preamble := range c.preambles {
				admin := through(preamble)
				for _, got := range []Reply{
					admin.Get(ConfigMaps(ns), claims...).Is(t, 200),
					admin.Raw("GET /api/v1/namespaces/"+ns+"/pods/p/exec?command=true&stdout=1",
						Upgrade(append(claims, "Sec-WebSocket-Protocol: v5.channel.k8s.io")...)...).Is(t, 101),
				} {
					for _, e := range []auditv1.Event{g.EventOf(t, got), clusterEventOf(t, got)} {
						Equal(t, []string{e.SourceIPs[0], e.UserAgent}, []string{c.client, "tool/1.0"})
						Lacks(t, fmt.Sprint(e), "203.0.113.9", "chosen")
					}
				}
			}
		})
	}
}
