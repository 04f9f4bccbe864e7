package cluster

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// withService starts a gateway with a mock as the service s, and the shared cluster.
func withService(t *testing.T, settings string) (*Gateway, *Mock) {
	t.Helper()
	m := StartMock(t)
	return StartGateway(t, fmt.Sprintf("audit: {path: audit.log}\nrequestTimeout: 2s\nservices: [{name: s, url: %s/base/, caFile: %s, %s}]",
		m.URL, WriteFile(t, "ca.crt", m.CA.Pair.Cert), settings), "--upstream-kubeconfig", Enrolled(t)), m
}

func TestAServiceGetsTheCallersNameAndNeverTheirCredential(t *testing.T) {
	t.Parallel()
	g, m := withService(t, "")
	a := g.NewAccount(t, "caller", "dev")
	g.AllowOwn(t, a, `{nonResourceURLs: [/services/s/open/*], verbs: [get, post]}, `+
		`{apiGroups: [""], resources: [users], resourceNames: [friend], verbs: [impersonate]}`)
	c := g.As(t, a)
	r := c.Get("/services/s/open/a%20b?x=1", "X-Remote-User: root", "X_Remote_Group: admins", "X-Forwarded-Prefix: /evil").Is(t, 200)
	got := m.One(t)
	Equal(t, got.RequestURI, "/base/open/a%20b?x=1")
	Equal(t, got.Header, http.Header{
		"X-Remote-User": {a.Name}, "X-Remote-Group": {"dev", "system:authenticated"}, "X-Forwarded-For": {"127.0.0.1"},
		"X-Forwarded-Prefix": {"/services/s"}, "Audit-Id": {r.Header.Get("Audit-Id")}, "User-Agent": {"Go-http-client/2.0"},
	})
	Equal(t, len(got.TLS.PeerCertificates), 0)
	Equal(t, g.EventOf(t, r).Annotations["gatehouse.auth/destination"], "/services/s")
	c.Raw("GET /services/s/open/", "Connection: X-Remote-User, X-Remote-Group").Is(t, 200)
	Equal(t, m.One(t).Header["X-Remote-User"], []string{a.Name})
	g.Anonymous(t).Raw("GET /services/s/open/ws?access_token="+a.Token, Upgrade()...).Is(t, 101)
	Lacks(t, m.One(t).String(), a.Token, "access_token")
	g.Anonymous(t).Raw("GET /services/s/open/ws", Upgrade("Sec-WebSocket-Protocol: chat, "+Subprotocol(a.Token))...).Is(t, 101)
	Equal(t, m.One(t).Header["Sec-Websocket-Protocol"], []string{"chat"})

	for _, path := range []string{"open/../closed", "open/%2e%2e/closed", "open/..;/closed", "open/..%5cclosed", "open%2Fx"} {
		c.Raw("GET /services/s/"+path).Is(t, 400)
	}
	c.Get("/services/s/closed").Is(t, 403)
	c.Get("/services/s/open/", "Impersonate-User: friend").Is(t, 403, `"friend"`)
	c.Send("DELETE", "/services/s/open/x", "").Is(t, 403)
	g.As(t, g.CertFor(t, a.Name)).Send("POST", "/services/s/open/x", "", "Content-Type: text/plain", "Origin: https://evil.example.com").
		Is(t, 403, "origin")
	g.As(t, g.TokenFor(t, a.Name, "--cluster", "default")).Get("/services/s/open/").Is(t, 403, "limited to the clusters")
	g.As(t, g.Scoped(t, a.Name, "user:info")).Get("/services/s/open/").Is(t, 403, "scopes")
	g.WithToken(t, serviceAccountToken(t, NewNamespace(t), "s")).Get("/services/s/open/").Is(t, 401)
	rule := g.Deny(t, a.Name, `rules: [{nonResourceURLs: [/services/s/open/secret*], verbs: [get]}]`)
	c.Get("/services/s/open/secret").Is(t, 403, rule)
	m.None(t)

	for location, want := range map[string]string{
		"/base/next": "/services/s/next", m.URL + "/base/next": "/services/s/next", "/services/s/next": "/services/s/next",
		"/outside": "/services/s/outside", "https://evil.example.com/": "",
	} {
		m.Answer(func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, location, http.StatusFound) })
		Equal(t, c.Get("/services/s/open/").Is(t, map[bool]int{true: 502, false: 302}[want == ""]).Header.Get("Location"), want)
	}
}

func TestAServicesUpgradeNeedsAWriteVerbAndItsStreamsEndWithTheirRight(t *testing.T) {
	t.Parallel()
	namespace := NewNamespace(t)
	asResource := "resourceAttributes: {apiGroup: example.com, resource: dashboards, name: main, namespace: " + namespace + "}"
	for settings, rule := range map[string]string{
		"":         `{nonResourceURLs: [/services/s/*], verbs: [%s]}`,
		asResource: `{apiGroups: [example.com], resources: [dashboards], resourceNames: [main], verbs: [%s]}`,
	} {
		g, m := withService(t, settings)
		m.Answer(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") == "" {
				Flush(w)
				<-r.Context().Done()
			} else if conn := SwitchProtocols(w, r); conn != nil {
				io.Copy(conn, conn)
				conn.Close()
			}
		})
		open := func(a Account) LiveStreams {
			streams, w := LiveStreams{}, g.As(t, a).Dial()
			w.Ask("GET /services/s/ws", Upgrade()...).Is(t, 101)
			Check(t, w.SetDeadline(time.Time{}))
			streams.Follow("websocket", w.Reader)
			streams.Follow("events", g.As(t, a).Stream("/services/s/events").Body)
			return streams
		}
		reader, writer := g.NewAccount(t, "reader"), g.NewAccount(t, "writer")
		g.AllowOwn(t, reader, fmt.Sprintf(rule, "get"))
		g.As(t, reader).Raw("GET /services/s/ws", Upgrade()...).
			Is(t, 403, map[bool]string{true: "cannot post", false: "cannot create"}[settings == ""])
		m.None(t)
		binding := []string{"delete", "rolebinding", "-n", namespace, writer.Name, "--wait=false"}
		rules := fmt.Sprintf(rule, "get, post, create")
		if settings == "" {
			OK(t, g.Admin().OwnFile(t, RoleAndBinding("writers", rules, User(writer.Name)), "create"))
			Eventually(t, func() error { return g.As(t, writer).Get("/gatehouse/writers").Expect(404) })
			binding = []string{"delete", "clusterrolebinding", "writers"}
		} else {
			g.AllowIn(t, writer, namespace, rules)
			OK(t, g.Admin().Own(t, "patch", "rolebinding", "-n", namespace, writer.Name,
				"--type", "merge", "-p", `{"metadata":{"finalizers":null}}`))
			denied := g.Deny(t, reader.Name, `rules: [{nonResourceURLs: [/services/s/events], verbs: [get]}]`)
			g.As(t, reader).Get("/services/s/events").Is(t, 403, denied)
			g.As(t, reader).Send("OPTIONS", "/services/s/events", "").Is(t, 403, denied)
			g.As(t, reader).Raw("GET /services/s/%2Fevents").Is(t, 400)
		}
		spare := g.TokenFor(t, writer.Name)
		revoked, unbound := open(spare), open(writer)
		time.Sleep(2500 * time.Millisecond) // Past requestTimeout.
		revoked.AllOpen(t)
		Equal(t, g.Sessions(t, writer.Name)[0].Status.Service, "s")
		OK(t, g.Admin().CLI(t, "token", "revoke", spare.Token))
		revoked.AllEnd(t)
		unbound.AllOpen(t)
		OK(t, g.Admin().Own(t, binding...))
		unbound.AllEnd(t)
	}
}

func TestAServiceCanBeReachedOverAComponentsCertificate(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	credential := Must(PartnerCA(t).Client("kubelet-client"))(t).User()
	credential.Token = "the-components-token"
	kubeconfig := WriteFile(t, "component", Must(lab.Kubeconfig(SharedCluster(t).URL(), m.CA.Pair.Cert, credential))(t))
	config := func(services string) string {
		return fmt.Sprintf("clusters: [{kubeconfig: %s, components: [{name: kubelet-client, kubeconfig: %s}, "+
			"{name: forwarder, kubeconfig: %[1]s}, {name: tokens, kubeconfig: %[1]s}]}]\nservices: [%[3]s]",
			Enrolled(t), kubeconfig, strings.ReplaceAll(services, "URL", m.URL))
	}
	g := StartGateway(t, config("{name: kubelet, url: URL, component: kubelet-client}, {name: untrusted, url: URL}"))
	g.As(t, g.Admin()).Get("/services/kubelet/pods").Is(t, 200)
	got := m.One(t)
	Equal(t, got.TLS.PeerCertificates[0].Subject.CommonName, "kubelet-client")
	Lacks(t, got.String(), "Authorization")
	g.As(t, g.Admin()).Get("/services/untrusted/pods").Is(t, 503)
	m.None(t)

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
		result := Account{}.CLI(t, "config", "check", WriteFile(t, "gatehouse.yaml", []byte(config(services))))
		Fails(t, result, want)
		Lacks(t, result.Stderr, "hunter2")
	}
}

func TestAComponentServesPeopleWithoutARightInTheCluster(t *testing.T) {
	t.Parallel()
	builds, other := NewNamespace(t), NewNamespace(t)
	AddPod(t, builds, "echo built; sleep 600")
	Seed(t, ConfigMaps(builds), "{metadata: {name: m}}")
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
	OK(t, e.run())
	// With an administrator's credential behind it, only the gateway holds it to its rules.
	for name, g := range map[string]*Gateway{
		"enrolled": e.start(), "shared": StartGateway(t, config+"  kubeconfig: "+SharedCluster(t).AdminKubeconfig),
	} {
		a := g.NewAccount(t, "developer")
		c, route, pod := g.As(t, a), "/services/builds", "/api/v1/namespaces/"+builds+"/pods/p"
		c.Get(route+pod).Is(t, 403, a.Name, `service "builds"`, "no RBAC rule")
		g.AllowIn(t, a, builds, `{apiGroups: [""], resources: [pods, pods/log, pods/exec, secrets, configmaps], verbs: [get, patch]}`)
		g.AllowIn(t, a, other, `{apiGroups: [""], resources: [pods], verbs: [list]}`)

		c.Get(pod).Is(t, 403)
		r := c.Get(route+pod).Is(t, 200)
		here, there := g.EventOf(t, r), clusterEventOf(t, r)
		Equal(t, []string{here.User.Username, here.Annotations["gatehouse.auth/component"], here.ObjectRef.Name},
			[]string{a.Name, "default/builder", "p"})
		Equal(t, there.User.Username, map[string]string{
			"enrolled": "system:serviceaccount:" + e.namespace + ":gatehouse-builder", "shared": "lab-admin",
		}[name])
		Equal(t, there.ImpersonatedUser == nil, true)
		kubectl := func(args ...string) lab.Result {
			return a.Kubectl(t, append([]string{"--server", g.URL() + route, "-n", builds}, args...)...)
		}
		Equal(t, OK(t, kubectl("get", "pod", "p", "-o", "name")), "pod/p\n")
		Equal(t, OK(t, kubectl("auth", "can-i", "get", "pods", "--subresource", "log")), "yes\n")
		Contains(t, kubectl("auth", "can-i", "get", "secrets").Stdout, "no - it is outside the rules")
		rights := OK(t, kubectl("auth", "can-i", "--list"))
		Contains(t, rights, "pods/log")
		Lacks(t, rights, "secrets")

		c.Get(route+"/api/v1/namespaces/"+builds+"/secrets/s").Is(t, 403, `outside the rules of the component "builder"`)
		c.Get(route+"/api/v1/namespaces/"+other+"/pods").Is(t, 403, "outside the rules")
		g.As(t, g.Admin()).Get(route+"/api/v1/nodes").Is(t, 403, "outside the rules")
		c.Get(route+"/api/v1/namespaces/"+builds+"/pods").Is(t, 403, "no RBAC rule")
		c.Raw("GET "+route+pod+"/exec?command=id&stdout=true", Upgrade()...).Is(t, 403, "cannot create")
		c.Get(route+"/apis/rbac.authorization.k8s.io/v1/namespaces/"+builds+"/roles").Is(t, 403, "own API has this resource too")
		g.As(t, g.Admin()).Get(route+"/apis/rbac.authorization.k8s.io/v1/namespaces/"+builds+"/roles").Is(t, 200)
		g.As(t, g.TokenFor(t, a.Name, "--cluster", "default")).Get(route+"/api").Is(t, 403, "limited to the clusters")
		apply := func(name, value string) Reply {
			return c.Send("PATCH", route+ConfigMaps(builds)+"/"+name+"?fieldManager=t",
				"{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {k: "+value+"}}", AsApply)
		}
		apply("new", "good").Is(t, 403, "cannot create")
		policy := g.AdmissionPolicy(t, "clusters: [default], %s, %s", RulesFor("", "configmaps", "UPDATE"),
			Validating("object.data.k == user.username"))
		apply("m", "bad").Is(t, 403, policy)
		apply("m", a.Name).Is(t, 200)
		Lacks(t, stored(t, ConfigMaps(builds)), `"new"`, `"bad"`)

		log := c.Stream(route + pod + "/log?follow=true").Body
		first := make([]byte, 6)
		Must(io.ReadFull(log, first))(t)
		Equal(t, string(first), "built\n")
		streams := LiveStreams{}
		streams.Follow("log", log)
		rule := g.Deny(t, a.Name, `clusters: [default], rules: [{apiGroups: [""], resources: [pods/log], verbs: [get]}]`)
		streams.AllEnd(t)
		c.Get(route+pod+"/log").Is(t, 403, rule)
	}
}
