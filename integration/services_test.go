package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestARealPrometheusIsQueriedThroughAService(t *testing.T) {
	t.Parallel()
	addr, ops, dir := must(theLab.FreeAddr())(t), must(theLab.FreeAddr())(t), t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte("scrape_configs: [{job_name: gateway, scrape_interval: 200ms, static_configs: [{targets: ['"+ops+"']}]}]"), 0o600))
	prometheus := must(theLab.Start(dir, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+addr, "--web.enable-lifecycle"))(t)
	t.Cleanup(prometheus.Kill)
	g := startGateway(t, "opsListen: "+ops+"\nservices: [{name: metrics, url: 'http://"+addr+"'}]")
	reader := g.newAccount(t, "reader")
	c, query := g.as(t, reader), "query="+url.QueryEscape(`up{job="gateway"}`)
	c.get("/services/metrics/api/v1/query?"+query).is(t, 403, reader.name, `service "metrics"`, "/services/metrics/api/v1/query")
	g.anonymous(t).get("/services/metrics/api/v1/query?"+query).is(t, 403)
	g.allowOwn(t, reader, `{nonResourceURLs: [/services/metrics/*], verbs: [get]}, {nonResourceURLs: [/services/metrics/api/v1/query], verbs: [post]}`)

	eventually(t, func() error {
		return c.get("/services/metrics/api/v1/query?"+query).expect(200, `"instance":"`+ops+`"`, `"1"]`)
	})
	c.send("POST", "/services/metrics/api/v1/query", query, "Content-Type: application/x-www-form-urlencoded").is(t, 200, `"job":"gateway"`)
	contains(t, ok(t, reader.kubectl(t, "--server", g.URL(), "get", "--raw", "/services/metrics/api/v1/query?query=count(go_goroutines)")), `"status":"success"`)
	contains(t, c.get("/services/metrics/").is(t, 302).header.Get("Location"), "/services/metrics/")
	c.send("POST", "/services/metrics/-/quit", "").is(t, 403)
	equal(t, c.get("/services/metrics/api/v1/query?"+query, "Origin: https://evil.example.com").is(t, 200).header.Get("Access-Control-Allow-Origin"), "")

	prometheus.Kill()
	eventually(t, func() error { return c.get("/services/metrics/-/ready").expect(503, `cannot reach service "metrics"`) })
	c.get("/services/other/").is(t, 404, `no service called "other"`)
}

// withService starts a gateway with a mock as the service s, and the shared cluster.
func withService(t *testing.T, settings string) (*gateway, *mock) {
	t.Helper()
	m := startMock(t)
	return startGateway(t, fmt.Sprintf("audit: {path: audit.log}\nrequestTimeout: 2s\nservices: [{name: s, url: %s/base/, caFile: %s, %s}]",
		m.URL, writeFile(t, "ca.crt", m.ca.Pair.Cert), settings), "--upstream-kubeconfig", enrolled), m
}

func TestAServiceGetsTheCallersNameAndNeverTheirCredential(t *testing.T) {
	t.Parallel()
	g, m := withService(t, "")
	a := g.newAccount(t, "caller", "dev")
	g.allowOwn(t, a, `{nonResourceURLs: [/services/s/open/*], verbs: [get, post]}, {apiGroups: [""], resources: [users], resourceNames: [friend], verbs: [impersonate]}`)
	c := g.as(t, a)
	r := c.get("/services/s/open/a%20b?x=1", "X-Remote-User: root", "X_Remote_Group: admins", "X-Forwarded-Prefix: /evil").is(t, 200)
	got := m.one(t)
	equal(t, got.RequestURI, "/base/open/a%20b?x=1")
	equal(t, got.Header, http.Header{
		"X-Remote-User": {a.name}, "X-Remote-Group": {"dev", "system:authenticated"}, "X-Forwarded-For": {"127.0.0.1"},
		"X-Forwarded-Prefix": {"/services/s"}, "Audit-Id": {r.header.Get("Audit-Id")}, "User-Agent": {"Go-http-client/2.0"},
	})
	equal(t, len(got.TLS.PeerCertificates), 0)
	equal(t, g.eventOf(t, r).Annotations["gatehouse.auth/destination"], "/services/s")
	c.raw("GET /services/s/open/", "Connection: X-Remote-User, X-Remote-Group").is(t, 200)
	equal(t, m.one(t).Header["X-Remote-User"], []string{a.name})
	g.anonymous(t).raw("GET /services/s/open/ws?access_token="+a.token, upgrade()...).is(t, 101)
	lacks(t, m.one(t).String(), a.token, "access_token")
	g.anonymous(t).raw("GET /services/s/open/ws", upgrade("Sec-WebSocket-Protocol: chat, "+subprotocol(a.token))...).is(t, 101)
	equal(t, m.one(t).Header["Sec-Websocket-Protocol"], []string{"chat"})

	for _, path := range []string{"open/../closed", "open/%2e%2e/closed", "open/..;/closed", "open/..%5cclosed", "open%2Fx"} {
		c.raw("GET /services/s/"+path).is(t, 400)
	}
	c.get("/services/s/closed").is(t, 403)
	c.get("/services/s/open/", "Impersonate-User: friend").is(t, 403, `"friend"`)
	c.send("DELETE", "/services/s/open/x", "").is(t, 403)
	c.send("POST", "/services/s/open/x", "", "Content-Type: text/plain", "Origin: https://evil.example.com").is(t, 403, "origin")
	g.as(t, g.tokenFor(t, a.name, "--cluster", "default")).get("/services/s/open/").is(t, 403, "limited to the clusters")
	g.as(t, g.scoped(t, a.name, "user:info")).get("/services/s/open/").is(t, 403, "scopes")
	g.withToken(t, serviceAccountToken(t, newNamespace(t), "s")).get("/services/s/open/").is(t, 401)
	rule := g.deny(t, a.name, `rules: [{nonResourceURLs: [/services/s/open/secret*], verbs: [get]}]`)
	c.get("/services/s/open/secret").is(t, 403, rule)
	m.none(t)

	for location, want := range map[string]string{
		"/base/next": "/services/s/next", m.URL + "/base/next": "/services/s/next", "/services/s/next": "/services/s/next", "/outside": "/services/s/outside", "https://evil.example.com/": "",
	} {
		m.answer(func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, location, http.StatusFound) })
		equal(t, c.get("/services/s/open/").is(t, map[bool]int{true: 502, false: 302}[want == ""]).header.Get("Location"), want)
	}
}

func TestAServicesUpgradeNeedsAWriteVerbAndItsStreamsEndWithTheirRight(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	for settings, rule := range map[string]string{
		"": `{nonResourceURLs: [/services/s/*], verbs: [%s]}`,
		"resourceAttributes: {apiGroup: example.com, resource: dashboards, name: main, namespace: " + namespace + "}": `{apiGroups: [example.com], resources: [dashboards], resourceNames: [main], verbs: [%s]}`,
	} {
		g, m := withService(t, settings)
		m.answer(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") == "" {
				flush(w)
				<-r.Context().Done()
			} else if conn := switchProtocols(w, r); conn != nil {
				io.Copy(conn, conn)
				conn.Close()
			}
		})
		open := func(a account) liveStreams {
			streams, w := liveStreams{}, g.as(t, a).dial()
			w.ask("GET /services/s/ws", upgrade()...).is(t, 101)
			check(t, w.SetDeadline(time.Time{}))
			streams.follow("websocket", w.reader)
			streams.follow("events", g.as(t, a).stream("/services/s/events").Body)
			return streams
		}
		reader, writer := g.newAccount(t, "reader"), g.newAccount(t, "writer")
		g.allowOwn(t, reader, fmt.Sprintf(rule, "get"))
		g.as(t, reader).raw("GET /services/s/ws", upgrade()...).is(t, 403, map[bool]string{true: "cannot post", false: "cannot create"}[settings == ""])
		m.none(t)
		binding := []string{"delete", "rolebinding", "-n", namespace, writer.name, "--wait=false"}
		if rules := fmt.Sprintf(rule, "get, post, create"); settings == "" {
			ok(t, g.admin().ownFile(t, grant("writers", rules, user(writer.name)), "create"))
			eventually(t, func() error { return g.as(t, writer).get("/gatehouse/writers").expect(404) })
			binding = []string{"delete", "clusterrolebinding", "writers"}
		} else {
			g.allowIn(t, writer, namespace, rules)
			ok(t, g.admin().own(t, "patch", "rolebinding", "-n", namespace, writer.name, "--type", "merge", "-p", `{"metadata":{"finalizers":null}}`))
			denied := g.deny(t, reader.name, `rules: [{nonResourceURLs: [/services/s/events], verbs: [get]}]`)
			g.as(t, reader).get("/services/s/events").is(t, 403, denied)
			g.as(t, reader).send("OPTIONS", "/services/s/events", "").is(t, 403, denied)
			g.as(t, reader).raw("GET /services/s/%2Fevents").is(t, 400)
		}
		spare := g.tokenFor(t, writer.name)
		revoked, unbound := open(spare), open(writer)
		time.Sleep(2500 * time.Millisecond) // Past requestTimeout.
		revoked.allOpen(t)
		equal(t, g.sessions(t, writer.name)[0].Status.Service, "s")
		ok(t, g.admin().cli(t, "token", "revoke", spare.token))
		revoked.allEnd(t)
		unbound.allOpen(t)
		ok(t, g.admin().own(t, binding...))
		unbound.allEnd(t)
	}
}

func TestAServiceCanBeReachedOverAComponentsCertificate(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	credential := must(partnerCA.Client("kubelet-client"))(t).User()
	credential.Token = "the-components-token"
	kubeconfig := writeFile(t, "component", must(lab.Kubeconfig(theCluster.URL(), m.ca.Pair.Cert, credential))(t))
	config := func(services string) string {
		return fmt.Sprintf("clusters: [{kubeconfig: %s, components: [{name: kubelet-client, kubeconfig: %s}, {name: forwarder, kubeconfig: %[1]s}, {name: tokens, kubeconfig: %[1]s}]}]\nservices: [%[3]s]",
			enrolled, kubeconfig, strings.ReplaceAll(services, "URL", m.URL))
	}
	g := startGateway(t, config("{name: kubelet, url: URL, component: kubelet-client}, {name: untrusted, url: URL}"))
	g.as(t, g.admin()).get("/services/kubelet/pods").is(t, 200)
	got := m.one(t)
	equal(t, got.TLS.PeerCertificates[0].Subject.CommonName, "kubelet-client")
	lacks(t, got.String(), "Authorization")
	g.as(t, g.admin()).get("/services/untrusted/pods").is(t, 503)
	m.none(t)

	for services, want := range map[string]string{
		"{name: s, url: URL, component: forwarder}":    "one of the gateway's own",
		"{name: s, url: URL, component: tokens}":       "needs a client certificate",
		"{name: s, component: kubelet-client}":         "has no rules",
		"{name: s, component: absent}":                 "declares no component",
		"{name: s, cluster: other, component: tokens}": "not among the clusters",
		"{name: s}": "needs a url",
		"{name: s, url: URL}, {name: s, url: URL}":           "used twice",
		"{name: s/x, url: URL}":                              "services[0].name",
		"{name: s, url: 'https://me:hunter2@x'}":             "services[0].url",
		"{name: s, url: 'ftp://x'}":                          "services[0].url",
		"{name: s, url: 'http://x', component: tokens}":      "use https",
		"{name: s, url: URL, resourceAttributes: {name: x}}": "resource: is missing",
	} {
		result := account{}.cli(t, "config", "check", writeFile(t, "gatehouse.yaml", []byte(config(services))))
		fails(t, result, want)
		lacks(t, result.Stderr, "hunter2")
	}
}

func TestAComponentServesPeopleWithoutARightInTheCluster(t *testing.T) {
	t.Parallel()
	builds, other := newNamespace(t), newNamespace(t)
	addPod(t, builds, "echo built; sleep 600")
	seed(t, configMaps(builds), "{metadata: {name: m}}")
	config := fmt.Sprintf(`
audit: {path: audit.log}
services: [{name: builds, cluster: default, component: builder}]
clusters:
- components:
  - name: builder
    namespaces: [%s]
    rules:
    - {apiGroups: [""], resources: [pods, pods/log, pods/exec, configmaps], verbs: [get, list, create, patch]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [list]}
`, builds)
	e := newEnrollment(t, config)
	ok(t, e.run())
	// With an administrator's credential behind it, only the gateway holds it to its rules.
	for name, g := range map[string]*gateway{"enrolled": e.start(), "shared": startGateway(t, config+"  kubeconfig: "+theCluster.AdminKubeconfig)} {
		a := g.newAccount(t, "developer")
		c, route, pod := g.as(t, a), "/services/builds", "/api/v1/namespaces/"+builds+"/pods/p"
		c.get(route+pod).is(t, 403, a.name, `service "builds"`, "no RBAC rule")
		g.allowIn(t, a, builds, `{apiGroups: [""], resources: [pods, pods/log, pods/exec, secrets, configmaps], verbs: [get, patch]}`)
		g.allowIn(t, a, other, `{apiGroups: [""], resources: [pods], verbs: [list]}`)

		c.get(pod).is(t, 403)
		r := c.get(route+pod).is(t, 200)
		here, there := g.eventOf(t, r), clusterEventOf(t, r)
		equal(t, []string{here.User.Username, here.Annotations["gatehouse.auth/component"], here.ObjectRef.Name}, []string{a.name, "default/builder", "p"})
		equal(t, there.User.Username, map[string]string{"enrolled": "system:serviceaccount:" + e.namespace + ":gatehouse-builder", "shared": "lab-admin"}[name])
		equal(t, there.ImpersonatedUser == nil, true)
		kubectl := func(args ...string) lab.Result {
			return a.kubectl(t, append([]string{"--server", g.URL() + route, "-n", builds}, args...)...)
		}
		equal(t, ok(t, kubectl("get", "pod", "p", "-o", "name")), "pod/p\n")
		equal(t, ok(t, kubectl("auth", "can-i", "get", "pods", "--subresource", "log")), "yes\n")
		contains(t, kubectl("auth", "can-i", "get", "secrets").Stdout, "no - it is outside the rules")
		rights := ok(t, kubectl("auth", "can-i", "--list"))
		contains(t, rights, "pods/log")
		lacks(t, rights, "secrets")

		c.get(route+"/api/v1/namespaces/"+builds+"/secrets/s").is(t, 403, `outside the rules of the component "builder"`)
		c.get(route+"/api/v1/namespaces/"+other+"/pods").is(t, 403, "outside the rules")
		g.as(t, g.admin()).get(route+"/api/v1/nodes").is(t, 403, "outside the rules")
		c.get(route+"/api/v1/namespaces/"+builds+"/pods").is(t, 403, "no RBAC rule")
		c.raw("GET "+route+pod+"/exec?command=id&stdout=true", upgrade()...).is(t, 403, "cannot create")
		c.get(route+"/apis/rbac.authorization.k8s.io/v1/namespaces/"+builds+"/roles").is(t, 403, "own API has this resource too")
		g.as(t, g.admin()).get(route+"/apis/rbac.authorization.k8s.io/v1/namespaces/"+builds+"/roles").is(t, 200)
		g.as(t, g.tokenFor(t, a.name, "--cluster", "default")).get(route+"/api").is(t, 403, "limited to the clusters")
		apply := func(name, value string) reply {
			return c.send("PATCH", route+configMaps(builds)+"/"+name+"?fieldManager=t", "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {k: "+value+"}}", asApply)
		}
		apply("new", "good").is(t, 403, "cannot create")
		policy := g.admissionPolicy(t, "clusters: [default], %s, %s", rulesFor("", "configmaps", "UPDATE"), validating("object.data.k == user.username"))
		apply("m", "bad").is(t, 403, policy)
		apply("m", a.name).is(t, 200)
		lacks(t, stored(t, configMaps(builds)), `"new"`, `"bad"`)

		log := c.stream(route + pod + "/log?follow=true").Body
		first := make([]byte, 6)
		must(io.ReadFull(log, first))(t)
		equal(t, string(first), "built\n")
		streams := liveStreams{}
		streams.follow("log", log)
		rule := g.deny(t, a.name, `clusters: [default], rules: [{apiGroups: [""], resources: [pods/log], verbs: [get]}]`)
		streams.allEnd(t)
		c.get(route+pod+"/log").is(t, 403, rule)
	}
}
