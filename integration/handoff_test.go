package integration

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// headersOf is all that the upstream should get from a caller who sends no header.
func headersOf(t testing.TB, g *gateway, a account) http.Header {
	t.Helper()
	return http.Header{
		"Authorization":     {"Bearer " + mockCredential},
		"Impersonate-User":  {a.name},
		"Impersonate-Uid":   {string(g.record(t, a.token).Status.UserUID)},
		"Impersonate-Group": {"all"},
		"X-Forwarded-For":   {"127.0.0.1"},
	}
}

func with(header http.Header, lines ...string) http.Header {
	header = maps.Clone(header)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	return header
}

func TestTheUpstreamGetsTheCheckedIdentityAndNoOther(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	c, want := g.as(t, alice), headersOf(t, g, alice)
	const exec = "GET /api/v1/namespaces/a/pods/b/exec"

	t.Run("Connection cannot take the identity away", func(t *testing.T) {
		const names = "Impersonate-User, impersonate-group, Impersonate-Uid, Authorization, X-Remote-User, X-Forwarded-For"
		c.raw("GET /api/v1/pods", "Connection: "+names).is(t, 200)
		equal(t, m.one(t).Header, want)
		for _, protocol := range []string{"websocket", "SPDY/3.1"} {
			c.raw(exec, "Connection: Upgrade, "+names, "Upgrade: "+protocol).is(t, 101)
			equal(t, m.one(t).Header, with(want, "Connection: Upgrade", "Upgrade: "+protocol))
		}
	})

	claims := []string{
		"X-Remote-User: root", "x-remote-user: root", "X-REMOTE-GROUP: system:masters", "X-Remote-Uid: 0", "X-Remote-Extra-Scopes: all",
		"X_Remote_User: root", "x-remote_group: system:masters", "Impersonate_User: root", "impersonate_group: system:masters",
		"Impersonate-Extra_Scopes: all", "Remote-User: root", "Proxy-Authorization: Basic YTpi", "Proxy_Authorization: Basic YTpi",
		"X-Forwarded-For: 192.0.2.1", "X_Forwarded_For: 192.0.2.1", "X-Real-IP: 192.0.2.1", "X_Real_Ip: 192.0.2.1", "Forwarded: for=192.0.2.1",
		"X-Forwarded-Proto: http", "X-Forwarded-User: root", "X-Forwarded-Uri: /x", "X-Auth-Request-User: root", "Audit-ID: chosen",
	}
	t.Run("a client's own claims are dropped", func(t *testing.T) {
		c.raw("GET /api/v1/pods", append(claims, "X-Custom: kept")...).is(t, 200)
		equal(t, m.one(t).Header, with(want, "X-Custom: kept"))
		c.get("/api/v1/pods", append(claims, "User-Agent: kept")...).is(t, 200) // HTTP/2
		equal(t, m.one(t).Header, with(want, "User-Agent: kept"))
		c.raw(exec, upgrade(claims...)...).is(t, 101)
		equal(t, m.one(t).Header, with(want, upgrade()...))
	})

	t.Run("trailers are dropped", func(t *testing.T) {
		body := "2\r\n{}\r\n0\r\nImpersonate-Group: system:masters\r\nX-Remote-User: root\r\n\r\n"
		c.dial().askWithBody("POST /api/v1/namespaces", body, "Transfer-Encoding: chunked", "Trailer: Impersonate-Group").is(t, 200)
		seen := m.one(t)
		equal(t, seen.body, "{}")
		lacks(t, seen.String(), "system:masters", "root", "Trailer")
	})

	t.Run("impersonation headers are authorized, never passed on", func(t *testing.T) {
		nobody := g.newAccount(t, "nobody", "readers")
		for _, header := range []string{"impersonate-user: root", "IMPERSONATE-GROUP: system:masters", "Impersonate-User: ", "Impersonate-Other: x"} {
			if got := g.as(t, nobody).raw("GET /api/v1/pods", header, header); got.expect(403) != nil && got.expect(400) != nil {
				t.Errorf("%s: %v", header, got)
			}
		}
		m.none(t)
	})

	t.Run("anonymous requests carry no credential", func(t *testing.T) {
		g.anonymous(t).raw("GET /public", claims...).is(t, 200)
		equal(t, m.one(t).Header, http.Header{"X-Forwarded-For": {"127.0.0.1"}})
	})

	t.Run("the gateway's own 401 is not the caller's", func(t *testing.T) {
		m.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		c.get("/api/v1/pods").is(t, 502, "refused the gateway's own credential")
	})
}

func TestAnonymousRequestsDoNotRideOnTheGatewaysCertificate(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	file := writeFile(t, "kubeconfig", must(lab.Kubeconfig(m.URL+"/base/", m.ca.Pair.Cert, must(m.ca.Client("the-gateway"))(t).User()))(t))
	g := startGateway(t, "", "--upstream-kubeconfig", file)
	g.as(t, g.admin()).get("/public").is(t, 200)
	equal(t, m.one(t).TLS.PeerCertificates[0].Subject.CommonName, "the-gateway")
	for _, headers := range [][]string{nil, upgrade()} {
		g.anonymous(t).raw("GET /public", headers...)
		seen := m.one(t)
		equal(t, len(seen.TLS.PeerCertificates), 0)
		equal(t, seen.RequestURI, "/base/public")
	}
}

func TestRedirectsAreNeitherFollowedNorRelayedElsewhere(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	other, c := startMock(t), g.as(t, alice)
	redirect := func(code int, location string) {
		m.answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(code)
		})
	}
	host := strings.TrimPrefix(other.URL, "https://")
	for _, location := range []string{other.URL + "/x", "//" + host, `/\` + host, "///" + host, m.URL + "//" + host, "/.//" + host, m.URL + "@" + host, "http:" + m.URL[6:]} {
		for _, code := range []int{301, 302, 303, 307, 308} {
			redirect(code, location)
			equal(t, c.get("/api/v1/pods").is(t, 502, "redirected").header.Get("Location"), "")
			c.raw("GET /api/v1/namespaces/a/pods/b/exec", upgrade()...).is(t, 502, "redirected")
		}
	}
	other.none(t)

	// Nor to another of the gateway's routes.
	for _, location := range []string{usersPath + "/alice", "/clusters/b/api", "/%63lusters", "/services/x", "/x/%2e%2e/gatehouse", `/x\..\gatehouse`} {
		redirect(307, location)
		c.send("DELETE", "/api/v1/namespaces/a", "").is(t, 502, "redirected")
	}
	redirect(307, "/%2e%2e/b/api")
	c.get("/clusters/default/api").is(t, 502, "redirected")

	m.take()
	for location, want := range map[string]string{"/a/?b=c": "/a/?b=c", m.URL + "/a": "/a", "b/": "/x/b/"} {
		redirect(302, location)
		equal(t, c.get("/clusters/default/x/y").is(t, 302).header.Get("Location"), "/clusters/default"+want)
		m.one(t)
	}
	m.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotModified) })
	c.get("/openapi/v2", `If-None-Match: "x"`).is(t, 304)
}

func TestARequestCannotPickItsUpstream(t *testing.T) {
	t.Parallel()
	m, other, impostor := startMock(t), startMock(t), startMock(t)
	g := startGateway(t, fmt.Sprintf(`
defaultCluster: one
clusters: [{name: one, kubeconfig: %s}, {name: wrong-ca, kubeconfig: %s}]
`, m.kubeconfig, kubeconfigFor(t, impostor.URL, m.ca)))
	c, host := g.as(t, g.admin()), strings.TrimPrefix(other.URL, "https://")

	c.raw("GET /api", "Host: "+host).is(t, 200)
	c.raw("GET "+other.URL+"/api").is(t, 200)
	c.raw("GET /api", "X-Forwarded-Host: "+host).is(t, 200)
	seen := m.take()
	equal(t, len(seen), 3)
	for _, r := range seen {
		equal(t, "https://"+r.Host+r.RequestURI, m.URL+"/api")
	}
	c.raw("CONNECT "+host).is(t, 405)
	c.raw("CONNECT /api").is(t, 405)
	c.get("/clusters/"+host+"/api").is(t, 404)
	g.withToken(t, "bad").get("/clusters/none/api").is(t, 401)
	c.get("/clusters/wrong-ca/api").is(t, 503, "waiting for cluster")
	m.none(t)
	other.none(t)
	impostor.none(t)
	eventually(t, func() error { return containing(g.Log(), "certificate signed by unknown authority") })
}

func TestWhatWasAuthorizedIsWhatIsForwarded(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	c, nobody := g.as(t, alice), g.as(t, g.newAccount(t, "nobody"))
	const proxy = "/api/v1/namespaces/a/services/b/proxy"

	for _, prefix := range []string{"", "/clusters/default", "/gatehouse"} {
		for _, target := range []string{
			"/api/v1/namespaces/a/../b/secrets", "/api/v1/namespaces/a/%2e%2E/b/secrets", "/api/v1/./pods", "/api/v1/pods/..", "/../api",
			"//api/v1/pods", "/api/v1//pods", "/api/v1/pods//",
			"/api/v1/namespaces/a%2Fsecrets", "/api%2fv1/pods", "/api/v1/namespaces/a/pods/b%2Fproxy/x", "/api/v1/namespaces/a/pods/b%2Fexec/{",
			proxy + "%2Fx", proxy + "/../../c/proxy", proxy + "/x%2F..%2F..%2F..", "/version%2F",
			"/api/v1/pods?a=1;watch=1", "/api/v1/pods?a=%zz", "/api/v1/watch",
		} {
			if err := c.raw("GET " + prefix + target).expect(400); err != nil {
				t.Errorf("%s%s: %v", prefix, target, err)
			}
		}
	}
	c.raw("GET /%67atehouse/apis").is(t, 400)
	c.raw("GET /clusters/default%2Fapi").is(t, 400)
	c.raw("OPTIONS *").is(t, 400)
	c.raw("OPTIONS /api/v1/pods").is(t, 405)
	c.raw("TRACE /api/v1/pods").is(t, 405)
	c.raw("get /api/v1/pods").is(t, 405)
	c.raw("GET /api", "Connection: Upgrade", "Upgrade: h2c").is(t, 400)
	m.none(t)

	// A refusal words what the gateway authorizes; the API server's parser, run at
	// the mock, must come to the same words.
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	for _, line := range []string{
		"GET /api/v1/namespaces/a/pods/", "GET /api/v1/namespaces/%61/%70ods/b", "GET /api/v1/namespaces/a/pods/b%252Fexec",
		"GET /api/v1/namespaces/a/pods/b;x=y", "GET /api/v1/namespaces/a/pods/b%3Fwatch=1", "GET /api/v1/namespaces/a/pods/b%5C..",
		"GET /api/v1/namespaces/a/pods/...", "GET /api/v1/namespaces/a/pods/%C3%A9", "GET /api/v1/namespaces/a", "PUT /api/v1/namespaces/a/finalize",
		"GET /api/v1/pods?watch=0&watch=1", "GET /api/v1/pods?%77atch=true", "GET /api/v1/pods?watch=1&limit=many", "GET /api/v1/nodes/n?watch=1",
		"GET /api/v1/pods?fieldSelector=metadata.name%3Db&fieldSelector=", "DELETE /api/v1/pods?fieldSelector=metadata.name=b",
		"DELETE /api/v1/watch/namespaces/a/pods", "PATCH /apis/apps/v1/namespaces/a/deployments/b/scale", "POST /apis/apps", "GET /apis/",
		"GET " + proxy + "/", "GET " + proxy + "/x%2Fy/https:%2F%2Fz?q=%20+", "OPTIONS " + proxy + "/x",
	} {
		method, target, _ := strings.Cut(line, " ")
		for _, prefix := range []string{"", "/clusters/default"} {
			c.raw(method+" "+prefix+target).is(t, 200)
			seen := m.one(t)
			equal(t, seen.Method+" "+seen.RequestURI, line)
			info := must(parser.NewRequestInfo(seen.Request))(t)
			want := []string{fmt.Sprintf("cannot %s path %q", info.Verb, info.Path)}
			if info.IsResourceRequest {
				want = []string{fmt.Sprintf("cannot %s resource %q in API group %q", info.Verb, strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/"), info.APIGroup)}
				if want = append(want, "at the cluster scope"); info.Namespace != "" {
					want[1] = fmt.Sprintf("in the namespace %q", info.Namespace)
				}
			}
			refusal := nobody.raw(method+" "+prefix+target).is(t, 403, want...)
			equal(t, decode[struct{ Details struct{ Name string } }](t, refusal.body).Details.Name, info.Name)
		}
	}
}

func TestNoTokenIsLoggedStoredOrForwarded(t *testing.T) {
	t.Parallel()
	ops := must(theLab.FreeAddr())(t)
	// TokenReview is off, since a cluster's own token is rightly sent to it.
	m := startMock(t)
	g := startGateway(t, fmt.Sprintf(`
opsListen: %s
audit: {path: data/audit.log, policyFile: %s}
clusters: [{kubeconfig: %s, tokenReview: {enabled: false}}]
`, ops, writeFile(t, "policy.yaml", []byte(auditEverything)), m.kubeconfig))
	alice := g.tokenFor(t, g.addUser(t, "alice", "all"))
	unknown, _ := identity.NewToken()
	markers := []string{alice.token, unknown, "marker-of-no-known-form-7731"}
	var replies strings.Builder
	for _, token := range markers {
		for _, path := range []string{"/api/v1/pods", tokensPath, "/clusters/none/x", "/api/../x"} {
			c := g.anonymous(t)
			for _, got := range []reply{
				c.raw("GET "+path, "Authorization: Bearer "+token),
				c.raw("GET "+path, "Authorization: Bearer "+token, "Authorization: "+token),
				c.raw("GET "+path+"?limit=bad", upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io, "+subprotocol(token))...),
				c.raw("GET "+path+"?watch=1&limit=bad&access_token="+token, "Referer: https://example.com/?access_token="+token),
				c.raw("GET " + path + "?access_token=" + token),
				c.raw("GET " + path + "?watch=1;access_token=" + token),
				c.raw("GET /api/v1/watch?access_token=" + token),
			} {
				fmt.Fprint(&replies, got)
			}
		}
	}
	// A token where a name belongs.
	g.as(t, g.admin()).get(tokensPath+"/"+unknown).is(t, 404)
	g.as(t, g.admin()).get(usersPath+"?limit="+unknown).is(t, 400)
	fails(t, g.admin().cli(t, "user", "add", unknown), "never stored")

	forwarded := m.take()
	equal(t, len(forwarded), 3)
	equal(t, forwarded[1].Header["Sec-Websocket-Protocol"], []string{"v5.channel.k8s.io"})
	replies.WriteString(scrape(t, ops))
	check(t, g.Stop())
	contains(t, readFile(t, g.Data("audit.log")), "gatehouse_[redacted]", `"code":401`)
	contains(t, g.Log(), "level=DEBUG", "credential=token:"+nameOf(alice.token))
	var stored strings.Builder
	check(t, filepath.WalkDir(g.Data(""), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			stored.WriteString(readFile(t, path))
		}
		return err
	}))
	contains(t, stored.String(), nameOf(alice.token))
	for _, place := range []string{g.Log(), fmt.Sprint(forwarded), replies.String(), stored.String()} {
		for _, token := range markers {
			lacks(t, place, token[10:], subprotocol(token)[38:])
		}
	}
}

// Each step of the upstream waits for the client, so any buffering is a deadlock.
func TestAWatchIsFlushedAtOnceAndHasNoDeadline(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "requestTimeout: 3s")
	event := strings.Repeat("e", 49) + "\n"
	for _, http2 := range []bool{false, true} {
		next := make(chan bool)
		m.answer(func(w http.ResponseWriter, r *http.Request) {
			for flush(w); ; flush(w) {
				select {
				case <-next:
					io.WriteString(w, event)
				case <-r.Context().Done():
					return
				}
			}
		})
		res := g.caller(t, alice.token, nil, http2).open("/api/v1/pods?watch=true")
		equal(t, res.ProtoMajor == 2, http2)
		for _, pause := range []time.Duration{0, 3500 * time.Millisecond} {
			time.Sleep(pause)
			next <- true
			got := make([]byte, len(event))
			must(io.ReadFull(res.Body, got))(t)
			equal(t, string(got), event)
		}
		res.Body.Close()
		receive(t, "the upstream's watch to end with the client's", m.one(t).Context().Done())

		m.answer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		g.caller(t, alice.token, nil, http2).get("/api/v1/pods").is(t, 504, "requestTimeout")
		m.one(t)
	}
}
