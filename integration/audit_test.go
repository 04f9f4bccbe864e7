package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/pires/go-proxyproto"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/gatehouse/gatehouse/internal/pki"
)

const auditEverything = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: RequestResponse\n"

func (g *gateway) auditLog(t testing.TB) string {
	return readFile(t, filepath.Join(g.Dir, "audit.log"))
}

// findEvent waits for a line that holds all the parts, and reads it strictly.
func findEvent(t testing.TB, log func() string, parts ...string) (event auditv1.Event) {
	t.Helper()
	eventually(t, func() error {
		for line := range strings.Lines(log()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				decoder := json.NewDecoder(strings.NewReader(line))
				decoder.DisallowUnknownFields()
				return decoder.Decode(&event)
			}
		}
		return fmt.Errorf("no audit event holds %q", parts)
	})
	equal(t, event.APIVersion+" "+event.Kind, "audit.k8s.io/v1 Event")
	return event
}

func lastEventOf(t testing.TB, log func() string, r reply) auditv1.Event {
	t.Helper()
	check(t, r.err)
	equal(t, len(r.header["Audit-Id"]), 1)
	return findEvent(t, log, `"auditID":"`+r.header.Get("Audit-Id")+`"`, `"stage":"ResponseComplete"`)
}

func (g *gateway) eventOf(t testing.TB, r reply) auditv1.Event {
	t.Helper()
	return lastEventOf(t, func() string { return g.auditLog(t) }, r)
}

func clusterEventOf(t testing.TB, r reply) auditv1.Event {
	t.Helper()
	return lastEventOf(t, func() string { return readFile(t, theCluster.AuditLog) }, r)
}

func bothEvents(t testing.TB, r reply) (gateway, cluster auditv1.Event) {
	t.Helper()
	return theGateway.eventOf(t, r), clusterEventOf(t, r)
}

func TestEventsSayWhoWhatWithWhichCredentialAndByWhichRule(t *testing.T) {
	t.Parallel()
	g, ns := theGateway, newNamespace(t)
	a := g.newAccount(t, "logged")
	binding, c := bind(t, ns, "view", user(a.name)), g.as(t, a)
	path := "/clusters/default" + configMaps(ns) + "?limit=5"
	eventually(t, func() error { return c.get(path).expect(200) })

	e := g.eventOf(t, c.get(path))
	equal(t, []string{e.User.Username, e.Verb, e.RequestURI, string(e.Level), fmt.Sprint(e.ResponseStatus.Code)}, []string{a.name, "list", path, "Metadata", "200"})
	equal(t, *e.ObjectRef, auditv1.ObjectReference{APIVersion: "v1", Resource: "configmaps", Namespace: ns})
	contains(t, fmt.Sprint(e.Annotations), "gatehouse.auth/credential:token:"+nameOf(a.token), "gatehouse.auth/destination:/clusters/default",
		"decision:allow", fmt.Sprintf(`RoleBinding "%s/%s" of ClusterRole "view", rule verbs=["get" "list" "watch"]`, ns, binding))

	forbidden := g.eventOf(t, c.send("DELETE", configMaps(ns)+"/x", ""))
	contains(t, fmt.Sprint(forbidden.ResponseStatus.Code, forbidden.Annotations), "403", "decision:forbid", "no RBAC rule allows it")
	for code, got := range map[int32]reply{
		401: g.withToken(t, "gatehouse_").get("/api"), 400: c.raw("GET /a/../b"), 404: c.get("/clusters/none"), 405: c.raw("TRACE /"),
		403: c.raw("GET "+execPath, upgrade("Origin: https://evil.example.com")...),
	} {
		e := g.eventOf(t, got)
		equal(t, e.ResponseStatus.Code, code)
		contains(t, got.body, strings.ReplaceAll(e.ResponseStatus.Message, `"`, `\"`))
	}

	// A stream is in the log while it is still open.
	watch := c.open(configMaps(ns) + "?watch=1")
	findEvent(t, func() string { return g.auditLog(t) }, watch.Header.Get("Audit-Id"), "ResponseStarted")
	watch.Body.Close()
	equal(t, g.eventOf(t, reply{header: watch.Header}).Verb, "watch")
}

func TestCredentialsAndPolicyChangesAreAudited(t *testing.T) {
	t.Parallel()
	g := theGateway
	name := g.addUser(t, unique("recorded"), "first")
	log := func() string { return g.auditLog(t) }
	contains(t, string(findEvent(t, log, `"resource":"users"`, `"name":"`+name+`"`, `"verb":"create"`).ResponseObject.Raw), "first")

	token, other, cert := g.tokenFor(t, name), g.tokenFor(t, name), g.certFor(t, name)
	for _, id := range []string{"token:" + nameOf(token.token), "certificate:" + pki.Fingerprint(must(cert.pair(t).TLS())(t).Leaf)} {
		e := findEvent(t, log, `"gatehouse.auth/issued":"`+id)
		equal(t, []string{e.User.Username, e.Annotations["gatehouse.auth/issued-for"], string(e.Level)}, []string{"system:admin", name, "Metadata"})
	}
	ok(t, g.admin().cli(t, "token", "revoke", token.token))
	findEvent(t, log, `"gatehouse.auth/revoked":"token:`+nameOf(token.token))
	e := g.eventOf(t, g.as(t, g.admin()).send("DELETE", tokensPath+"?fieldSelector=spec.user="+name, ""))
	equal(t, e.Annotations["gatehouse.auth/revoked"], "token:"+nameOf(other.token))

	// kubectl sends this one as protobuf.
	ok(t, g.admin().own(t, "create", "clusterrolebinding", name, "--clusterrole=gatehouse:auditor", "--user", name))
	e = findEvent(t, log, `"resource":"clusterrolebindings"`, name)
	contains(t, string(e.RequestObject.Raw), `"name":"gatehouse:auditor"`)
	lacks(t, string(e.ResponseObject.Raw), "managedFields")
	// No header of a client's keeps a change out of the log.
	body := fmt.Sprintf(`{"metadata":{"name":"%s-b"}}`, name)
	hidden := g.as(t, g.admin()).dial().askWithBody("POST "+usersPath, body,
		upgrade("Content-Encoding: identity", "Content-Type: application/json", fmt.Sprint("Content-Length: ", len(body)))...).is(t, 201)
	contains(t, string(g.eventOf(t, hidden).RequestObject.Raw), name+"-b")
	bomb := g.as(t, g.admin()).send("POST", usersPath, "a: &a "+strings.Repeat("x", 20<<10)+"\nb: ["+strings.Repeat("*a,", 4000)+"]", "Content-Type: application/yaml")
	equal(t, g.eventOf(t, bomb.is(t, 413, "aliases")).Annotations["gatehouse.auth/request-omitted"], "it is too large")
	lacks(t, log(), token.token[10:], other.token[10:])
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
	g := startGateway(t, "audit: {path: audit.log, policyFile: "+writeFile(t, "policy.yaml", []byte(policy))+"}", "--upstream-kubeconfig", enrolled)
	ns, admin := newNamespace(t), g.as(t, g.admin())
	quiet := g.as(t, g.tokenFor(t, g.addUser(t, "quiet"))).get("/api")
	equal(t, g.eventOf(t, admin.get("/api", "Impersonate-User: quiet")).User.Username, "system:admin")

	made := admin.send("POST", configMaps(ns), `{"metadata":{"name":"m"},"data":{"k":"visible"}}`).is(t, 201)
	e := g.eventOf(t, made)
	contains(t, string(e.RequestObject.Raw)+e.ObjectRef.Name, `"visible"}`, "}m")
	contains(t, string(e.ResponseObject.Raw), "resourceVersion")
	findEvent(t, func() string { return g.auditLog(t) }, made.header.Get("Audit-Id"), "RequestReceived")
	e = g.eventOf(t, admin.send("PATCH", configMaps(ns)+"/m?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, data: {y: aml}}", "Content-Type: application/apply-patch+yaml"))
	if e.ResponseObject != nil || !bytes.Contains(e.RequestObject.Raw, []byte("aml")) {
		t.Fatalf("at the level Request: %+v", e)
	}
	large := admin.send("POST", configMaps(ns), fmt.Sprintf(`{"metadata":{"name":"large"},"data":{"k":%q}}`, strings.Repeat("x", 200<<10))).is(t, 201)
	equal(t, g.eventOf(t, large).Annotations["gatehouse.auth/request-omitted"], "it is too large")

	ok(t, g.admin().kubectl(t, "-n", ns, "create", "serviceaccount", "robot"))
	robot := strings.TrimSpace(ok(t, g.admin().kubectl(t, "-n", ns, "create", "token", "robot")))
	admin.send("POST", "/api/v1/namespaces/"+ns+"/secrets", `{"metadata":{"name":"s"},"stringData":{"k":"hunter2"}}`).is(t, 201)
	admin.get("/api/v1/namespaces/"+ns+"/secrets").is(t, 200, "aHVudGVyMg")
	g.eventOf(t, admin.send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", fmt.Sprintf(`{"spec":{"token":%q}}`, robot)).is(t, 201))
	lacks(t, g.auditLog(t), "hunter2", "aHVudGVyMg", robot[len(robot)-30:], quiet.header.Get("Audit-Id"))
}

func TestAClientsTextStaysTextInTheLog(t *testing.T) {
	t.Parallel()
	const agent = "x\u009b2J\u202e\"},{\"user\":\"forged\xff"
	got := theGateway.anonymous(t).raw("GET /api/v1/namespaces/a%0A%1B%7F%E2%80%A8/pods/"+strings.Repeat("n", 100<<10), "User-Agent: "+agent)
	e := theGateway.eventOf(t, got)
	equal(t, e.UserAgent, strings.ToValidUTF8(agent, "\ufffd"))
	equal(t, e.ObjectRef.Namespace, "a\n\x1b\x7f\u2028")
	for line := range strings.Lines(theGateway.auditLog(t)) {
		if strings.Contains(line, string(e.AuditID)) && (len(line) > 32<<10 || strings.ContainsFunc(line[:len(line)-1], func(r rune) bool { return !unicode.IsGraphic(r) })) {
			t.Fatalf("the line has %d bytes, or a character that is not plain text: %.2000q", len(line), line)
		}
	}
}

func TestBothLogsShareTheIDAndTheClientsAddress(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addPod(t, ns, "")
	claims := []string{"User-Agent: tool/1.0", "Audit-ID: chosen", "X-Real-Ip: 203.0.113.9", "X-Forwarded-For: 203.0.113.9, 198.51.100.7", "X-Forwarded-For: 10.1.2.3"}
	from := func(version byte) []byte {
		return must(proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP("198.51.100.8"), Port: 1}, &net.TCPAddr{IP: net.ParseIP("127.0.0.1"), Port: 2}).Format())(t)
	}
	for name, c := range map[string]struct {
		proxies   string
		preambles [][]byte
		refused   []byte
		client    string
	}{
		"no proxy is trusted":  {"{addresses: [10.0.0.0/8], proxyProtocol: true}", [][]byte{nil}, from(1), "127.0.0.1"},
		"another is trusted":   {"{addresses: [10.0.0.0/8]}", [][]byte{nil}, from(2), "127.0.0.1"},
		"a terminating proxy":  {"{addresses: [127.0.0.1, 10.0.0.0/8]}", [][]byte{nil}, from(1), "198.51.100.7"},
		"a pass-through proxy": {"{addresses: [127.0.0.0/8, 198.51.100.8], proxyProtocol: true}", [][]byte{from(1), from(2)}, nil, "198.51.100.8"},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, "audit: {path: audit.log}\ntrustedProxies: "+c.proxies, "--upstream-kubeconfig", enrolled)
			through := func(preamble []byte) *caller {
				link, admin := newRelay(t, g.Addr), g.as(t, g.admin())
				link.preamble = preamble
				admin.addr = link.open().addr
				return admin
			}
			if got := through(c.refused).get("/api"); got.err == nil {
				t.Errorf("a connection with the wrong preamble was served: %v", got)
			}
			for _, preamble := range c.preambles {
				admin := through(preamble)
				for _, got := range []reply{
					admin.get(configMaps(ns), claims...).is(t, 200),
					admin.raw("GET /api/v1/namespaces/"+ns+"/pods/p/exec?command=true&stdout=1", upgrade(append(claims, "Sec-WebSocket-Protocol: v5.channel.k8s.io")...)...).is(t, 101),
				} {
					for _, e := range []auditv1.Event{g.eventOf(t, got), clusterEventOf(t, got)} {
						equal(t, []string{e.SourceIPs[0], e.UserAgent}, []string{c.client, "tool/1.0"})
						lacks(t, fmt.Sprint(e), "203.0.113.9", "chosen")
					}
				}
			}
		})
	}
}

func TestTheLogIsRotatedAndNothingIsLostAtShutdown(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "audit: {path: logs/audit.log, maxSizeMiB: 4}")
	c := g.caller(t, "", nil, false)
	const requests = 600
	for range requests {
		c.get("/gatehouse/apis?pad="+strings.Repeat("x", 16<<10)).is(t, 403)
	}
	check(t, g.Stop())
	files, events := must(filepath.Glob(filepath.Join(g.Dir, "logs", "*")))(t), 0
	for _, file := range files {
		info := must(os.Stat(file))(t)
		if info.Size() > 4<<20 || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes and the mode %s", file, info.Size(), info.Mode())
		}
		for line := range strings.Lines(readFile(t, file)) {
			decode[auditv1.Event](t, line)
			events++
		}
	}
	equal(t, []int{len(files), events}, []int{3, requests})
	fails(t, account{}.cli(t, "serve", "--listen", g.Addr, "--config", writeFile(t, "c.yaml", []byte("audit: {path: "+g.Dir+"}"))), "audit.path", "is a directory")
}

// startCollector is a webhook that can be made to fail.
func startCollector(t *testing.T) (collector *mock, status *atomic.Int32, events func() string) {
	collector, status = startMock(t), &atomic.Int32{}
	status.Store(http.StatusOK)
	var accepted atomic.Value
	accepted.Store("")
	collector.answer(func(w http.ResponseWriter, r *http.Request) {
		var list struct {
			Kind  string
			Items []json.RawMessage
		}
		code := int(status.Load())
		if body, _ := io.ReadAll(r.Body); code == http.StatusOK && json.Unmarshal(body, &list) == nil && list.Kind == "EventList" {
			for _, item := range list.Items {
				accepted.Store(fmt.Sprint(accepted.Load(), string(item), "\n"))
			}
		}
		w.Header().Set("Location", collector.URL+"/elsewhere")
		w.WriteHeader(code)
	})
	return collector, status, func() string { return fmt.Sprint(accepted.Load()) }
}

func TestEventsGoToStdoutAndAWebhookAndDropsAreCounted(t *testing.T) {
	t.Parallel()
	collector, status, events := startCollector(t)
	ops := must(theLab.FreeAddr())(t)
	g := startGateway(t, fmt.Sprintf("opsListen: %s\naudit: {path: \"-\", webhook: {kubeconfig: %s}}", ops, collector.kubeconfig))
	admin := g.as(t, g.admin())
	got := admin.get(usersPath)
	equal(t, lastEventOf(t, events, got), lastEventOf(t, g.Log, got))
	equal(t, collector.one(t).Header.Get("Authorization"), "Bearer "+mockCredential)

	status.Store(http.StatusTemporaryRedirect)
	for range 3 {
		lastEventOf(t, g.Log, admin.get(usersPath).is(t, 200))
	}
	eventually(t, func() error {
		return containing(scrape(t, ops), `gatehouse_audit_events_dropped_total{sink="webhook"} 3`)
	})
	equal(t, metric(t, ops, `gatehouse_audit_events_dropped_total{sink="file"}`), 0)
	contains(t, g.Log(), "audit events are being dropped", "the webhook answered 307")
	lacks(t, fmt.Sprint(collector.take()), "/elsewhere")
}

func TestTheStrictModeRefusesRatherThanDrop(t *testing.T) {
	t.Parallel()
	collector, status, events := startCollector(t)
	ops := must(theLab.FreeAddr())(t)
	g, m, alice := mocked(t, fmt.Sprintf("opsListen: %s\naudit: {strict: true, webhook: {kubeconfig: %s}}", ops, collector.kubeconfig))
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(events(), r.Header.Get("Audit-Id")) {
			w.WriteHeader(http.StatusTeapot) // It got here before its event was delivered.
		}
	})
	c := g.as(t, alice)
	c.send("DELETE", "/api/v1/namespaces/a", "").is(t, 200)
	m.take()

	status.Store(http.StatusInternalServerError)
	var refused []reply
	for range 3 {
		refused = append(refused, c.send("DELETE", "/api/v1/namespaces/a", "").is(t, 503, "audit.strict"))
	}
	fails(t, g.admin().cli(t, "user", "add", "unrecorded"), "audit.strict")
	m.none(t)
	time.Sleep(2 * time.Second) // Longer than a batch is tried outside the strict mode.

	status.Store(http.StatusOK)
	eventually(t, func() error { return c.get("/api").expect(200) })
	for _, r := range refused {
		equal(t, lastEventOf(t, events, r).ResponseStatus.Code, 503)
	}
	equal(t, metric(t, ops, `gatehouse_audit_events_dropped_total{sink="webhook"}`), 0)
	lacks(t, ok(t, g.admin().cli(t, "user", "list")), "unrecorded")
}
