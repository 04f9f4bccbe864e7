package standalone

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// headersOf is all that the upstream should get from a caller who sends no header.
func headersOf(t testing.TB, g *Gateway, a Account) http.Header {
	t.Helper()
	return http.Header{
		"Authorization":     {"Bearer " + MockCredential},
		"Impersonate-User":  {a.Name},
		"Impersonate-Uid":   {string(g.Record(t, a.Token).Status.UserUID)},
		"Impersonate-Group": {"all"},
		"X-Forwarded-For":   {"127.0.0.1"},
	}
}

func TestTheUpstreamGetsTheCheckedIdentityAndNoOther(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	c, want := g.As(t, alice), headersOf(t, g, alice)
	const exec = "GET /api/v1/namespaces/a/pods/b/exec"

	t.Run("Connection cannot take the identity away", func(t *testing.T) {
		const names = "Impersonate-User, impersonate-group, Impersonate-Uid, Authorization, X-Remote-User, X-Forwarded-For"
		c.Raw("GET /api/v1/pods", "Connection: "+names).Is(t, 200)
		Equal(t, m.One(t).Header, want)
		for _, protocol := range []string{"websocket", "SPDY/3.1"} {
			c.Raw(exec, "Connection: Upgrade, "+names, "Upgrade: "+protocol).Is(t, 101)
			Equal(t, m.One(t).Header, With(want, "Connection: Upgrade", "Upgrade: "+protocol))
		}
	})

	claims := []string{
		"X-Remote-User: root", "x-remote-user: root", "X-REMOTE-GROUP: system:masters", "X-Remote-Uid: 0", "X-Remote-Extra-Scopes: all",
		"X_Remote_User: root", "x-remote_group: system:masters", "Impersonate_User: root", "impersonate_group: system:masters",
		"Impersonate-Extra_Scopes: all", "Remote-User: root", "Proxy-Authorization: Basic YTpi", "Proxy_Authorization: Basic YTpi",
		"X-Forwarded-For: 192.0.2.1", "X_Forwarded_For: 192.0.2.1",
		"X-Real-IP: 192.0.2.1", "X_Real_Ip: 192.0.2.1", "Forwarded: for=192.0.2.1",
		"X-Forwarded-Proto: http", "X-Forwarded-User: root", "X-Forwarded-Uri: /x", "X-Auth-Request-User: root", "Audit-ID: chosen",
	}
	t.Run("a client's own claims are dropped", func(t *testing.T) {
		c.Raw("GET /api/v1/pods", append(claims, "X-Custom: kept")...).Is(t, 200)
		Equal(t, m.One(t).Header, With(want, "X-Custom: kept"))
		c.Get("/api/v1/pods", append(claims, "User-Agent: kept")...).Is(t, 200) // HTTP/2
		Equal(t, m.One(t).Header, With(want, "User-Agent: kept"))
		c.Raw(exec, Upgrade(claims...)...).Is(t, 101)
		Equal(t, m.One(t).Header, With(want, Upgrade()...))
	})

	t.Run("trailers are dropped", func(t *testing.T) {
		body := "2\r\n{}\r\n0\r\nImpersonate-Group: system:masters\r\nX-Remote-User: root\r\n\r\n"
		c.Dial().AskWithBody("POST /api/v1/namespaces", body, "Transfer-Encoding: chunked", "Trailer: Impersonate-Group").Is(t, 200)
		seen := m.One(t)
		Equal(t, seen.BodyText, "{}")
		Lacks(t, seen.String(), "system:masters", "root", "Trailer")
	})

	t.Run("impersonation headers are authorized, never passed on", func(t *testing.T) {
		nobody := g.NewAccount(t, "nobody", "readers")
		for _, header := range []string{
			"impersonate-user: root", "IMPERSONATE-GROUP: system:masters", "Impersonate-User: ", "Impersonate-Other: x",
		} {
			if got := g.As(t, nobody).Raw("GET /api/v1/pods", header, header); got.Expect(403) != nil && got.Expect(400) != nil {
				t.Errorf("%s: %v", header, got)
			}
		}
		m.None(t)
	})

	t.Run("anonymous requests carry no credential", func(t *testing.T) {
		g.Anonymous(t).Raw("GET /public", claims...).Is(t, 200)
		Equal(t, m.One(t).Header, http.Header{"X-Forwarded-For": {"127.0.0.1"}})
	})

	t.Run("the gateway's own 401 is not the caller's", func(t *testing.T) {
		m.Answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		c.Get("/api/v1/pods").Is(t, 502, "refused the gateway's own credential")
	})
}

func TestAnonymousRequestsDoNotRideOnTheGatewaysCertificate(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	file := WriteFile(t, "kubeconfig", Must(lab.Kubeconfig(m.URL+"/base/", m.CA.Pair.Cert, Must(m.CA.Client("the-gateway"))(t).User()))(t))
	g := StartGateway(t, "", "--upstream-kubeconfig", file)
	g.As(t, g.Admin()).Get("/public").Is(t, 200)
	Equal(t, m.One(t).TLS.PeerCertificates[0].Subject.CommonName, "the-gateway")
	for _, headers := range [][]string{nil, Upgrade()} {
		g.Anonymous(t).Raw("GET /public", headers...)
		seen := m.One(t)
		Equal(t, len(seen.TLS.PeerCertificates), 0)
		Equal(t, seen.RequestURI, "/base/public")
	}
}

func TestRedirectsAreNeitherFollowedNorRelayedElsewhere(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	other, c := StartMock(t), g.As(t, alice)
	redirect := func(code int, location string) {
		m.Answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(code)
		})
	}
	host := strings.TrimPrefix(other.URL, "https://")
	for _, location := range []string{
		other.URL + "/x", "//" + host, `/\` + host, "///" + host, m.URL + "//" + host,
		"/.//" + host, m.URL + "@" + host, "http:" + m.URL[6:],
	} {
		for _, code := range []int{301, 302, 303, 307, 308} {
			redirect(code, location)
			Equal(t, c.Get("/api/v1/pods").Is(t, 502, "redirected").Header.Get("Location"), "")
			c.Raw("GET /api/v1/namespaces/a/pods/b/exec", Upgrade()...).Is(t, 502, "redirected")
		}
	}
	other.None(t)

	// Nor to another of the gateway's routes.
	for _, location := range []string{
		UsersPath + "/alice", "/clusters/b/api", "/%63lusters", "/services/x", "/x/%2e%2e/gatehouse", `/x\..\gatehouse`,
	} {
		redirect(307, location)
		c.Send("DELETE", "/api/v1/namespaces/a", "").Is(t, 502, "redirected")
	}
	redirect(307, "/%2e%2e/b/api")
	c.Get("/clusters/default/api").Is(t, 502, "redirected")

	m.Take()
	for location, want := range map[string]string{"/a/?b=c": "/a/?b=c", m.URL + "/a": "/a", "b/": "/x/b/"} {
		redirect(302, location)
		Equal(t, c.Get("/clusters/default/x/y").Is(t, 302).Header.Get("Location"), "/clusters/default"+want)
		m.One(t)
	}
	m.Answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotModified) })
	c.Get("/openapi/v2", `If-None-Match: "x"`).Is(t, 304)
}

func TestARequestCannotPickItsUpstream(t *testing.T) {
	t.Parallel()
	m, other, impostor := StartMock(t), StartMock(t), StartMock(t)
	g := StartGateway(t, fmt.Sprintf(`
defaultCluster: one
clusters: [{name: one, kubeconfig: %s}, {name: wrong-ca, kubeconfig: %s}]
`, m.Kubeconfig, KubeconfigFor(t, impostor.URL, m.CA)))
	c, host := g.As(t, g.Admin()), strings.TrimPrefix(other.URL, "https://")

	c.Raw("GET /api", "Host: "+host).Is(t, 200)
	c.Raw("GET "+other.URL+"/api").Is(t, 200)
	c.Raw("GET /api", "X-Forwarded-Host: "+host).Is(t, 200)
	seen := m.Take()
	Equal(t, len(seen), 3)
	for _, r := range seen {
		Equal(t, "https://"+r.Host+r.RequestURI, m.URL+"/api")
	}
	c.Raw("CONNECT "+host).Is(t, 405)
	c.Raw("CONNECT /api").Is(t, 405)
	c.Get("/clusters/"+host+"/api").Is(t, 404)
	g.WithToken(t, "bad").Get("/clusters/none/api").Is(t, 401)
	c.Get("/clusters/wrong-ca/api").Is(t, 503, "waiting for cluster")
	m.None(t)
	other.None(t)
	impostor.None(t)
	Eventually(t, func() error { return Containing(g.Log(), "certificate signed by unknown authority") })
}

func TestWhatWasAuthorizedIsWhatIsForwarded(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	c, nobody := g.As(t, alice), g.As(t, g.NewAccount(t, "nobody"))
	const proxy = "/api/v1/namespaces/a/services/b/proxy"

	for _, prefix := range []string{"", "/clusters/default", "/gatehouse"} {
		for _, target := range []string{
			"/api/v1/namespaces/a/../b/secrets", "/api/v1/namespaces/a/%2e%2E/b/secrets", "/api/v1/./pods", "/api/v1/pods/..", "/../api",
			"//api/v1/pods", "/api/v1//pods", "/api/v1/pods//",
			"/api/v1/namespaces/a%2Fsecrets", "/api%2fv1/pods", "/api/v1/namespaces/a/pods/b%2Fproxy/x",
			"/api/v1/namespaces/a/pods/b%2Fexec/{",
			proxy + "%2Fx", proxy + "/../../c/proxy", proxy + "/x%2F..%2F..%2F..", "/version%2F",
			"/api/v1/pods?a=1;watch=1", "/api/v1/pods?a=%zz", "/api/v1/watch",
		} {
			if err := c.Raw("GET " + prefix + target).Expect(400); err != nil {
				t.Errorf("%s%s: %v", prefix, target, err)
			}
		}
	}
	c.Raw("GET /%67atehouse/apis").Is(t, 400)
	c.Raw("GET /clusters/default%2Fapi").Is(t, 400)
	c.Raw("OPTIONS *").Is(t, 400)
	c.Raw("OPTIONS /api/v1/pods").Is(t, 405)
	c.Raw("TRACE /api/v1/pods").Is(t, 405)
	c.Raw("get /api/v1/pods").Is(t, 405)
	c.Raw("GET /api", "Connection: Upgrade", "Upgrade: h2c").Is(t, 400)
	m.None(t)

	// A refusal words what the gateway authorizes; the API server's parser, run at
	// the mock, must come to the same words.
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	for _, line := range []string{
		"GET /api/v1/namespaces/a/pods/", "GET /api/v1/namespaces/%61/%70ods/b", "GET /api/v1/namespaces/a/pods/b%252Fexec",
		"GET /api/v1/namespaces/a/pods/b;x=y", "GET /api/v1/namespaces/a/pods/b%3Fwatch=1", "GET /api/v1/namespaces/a/pods/b%5C..",
		"GET /api/v1/namespaces/a/pods/...", "GET /api/v1/namespaces/a/pods/%C3%A9",
		"GET /api/v1/namespaces/a", "PUT /api/v1/namespaces/a/finalize",
		"GET /api/v1/pods?watch=0&watch=1", "GET /api/v1/pods?%77atch=true",
		"GET /api/v1/pods?watch=1&limit=many", "GET /api/v1/nodes/n?watch=1",
		"GET /api/v1/pods?fieldSelector=metadata.name%3Db&fieldSelector=", "DELETE /api/v1/pods?fieldSelector=metadata.name=b",
		"DELETE /api/v1/watch/namespaces/a/pods", "PATCH /apis/apps/v1/namespaces/a/deployments/b/scale", "POST /apis/apps", "GET /apis/",
		"GET " + proxy + "/", "GET " + proxy + "/x%2Fy/https:%2F%2Fz?q=%20+", "OPTIONS " + proxy + "/x",
	} {
		method, target, _ := strings.Cut(line, " ")
		for _, prefix := range []string{"", "/clusters/default"} {
			c.Raw(method+" "+prefix+target).Is(t, 200)
			seen := m.One(t)
			Equal(t, seen.Method+" "+seen.RequestURI, line)
			info := Must(parser.NewRequestInfo(seen.Request))(t)
			want := []string{fmt.Sprintf("cannot %s path %q", info.Verb, info.Path)}
			if info.IsResourceRequest {
				want = []string{
					fmt.Sprintf("cannot %s resource %q in API group %q", info.Verb,
						strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/"), info.APIGroup),
				}
				want = append(want, "at the cluster scope")
				if info.Namespace != "" {
					want[1] = fmt.Sprintf("in the namespace %q", info.Namespace)
				}
			}
			refusal := nobody.Raw(method+" "+prefix+target).Is(t, 403, want...)
			Equal(t, Decode[struct{ Details struct{ Name string } }](t, refusal.Body).Details.Name, info.Name)
		}
	}
}

func TestNoTokenIsLoggedStoredOrForwarded(t *testing.T) {
	t.Parallel()
	ops := Must(Lab(t).FreeAddr())(t)
	// TokenReview is off, since a cluster's own token is rightly sent to it.
	m := StartMock(t)
	g := StartGateway(t, fmt.Sprintf(`
opsListen: %s
audit: {path: data/audit.log, policyFile: %s}
clusters: [{kubeconfig: %s, tokenReview: {enabled: false}}]
`, ops, WriteFile(t, "policy.yaml", []byte(AuditEverything)), m.Kubeconfig))
	alice := g.TokenFor(t, g.AddUser(t, "alice", "all"))
	unknown, _ := identity.NewToken()
	markers := []string{alice.Token, unknown, "marker-of-no-known-form-7731"}
	var replies strings.Builder
	for _, token := range markers {
		for _, path := range []string{"/api/v1/pods", TokensPath, "/clusters/none/x", "/api/../x"} {
			c := g.Anonymous(t)
			for _, got := range []Reply{
				c.Raw("GET "+path, "Authorization: Bearer "+token),
				c.Raw("GET "+path, "Authorization: Bearer "+token, "Authorization: "+token),
				c.Raw("GET "+path+"?limit=bad", Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io, "+Subprotocol(token))...),
				c.Raw("GET "+path+"?watch=1&limit=bad&access_token="+token, "Referer: https://example.com/?access_token="+token),
				c.Raw("GET " + path + "?access_token=" + token),
				c.Raw("GET " + path + "?watch=1;access_token=" + token),
				c.Raw("GET /api/v1/watch?access_token=" + token),
			} {
				fmt.Fprint(&replies, got)
			}
		}
	}
	// A token where a name belongs.
	g.As(t, g.Admin()).Get(TokensPath+"/"+unknown).Is(t, 404)
	g.As(t, g.Admin()).Get(UsersPath+"?limit="+unknown).Is(t, 400)
	Fails(t, g.Admin().CLI(t, "user", "add", unknown), "never stored")

	forwarded := m.Take()
	Equal(t, len(forwarded), 3)
	Equal(t, forwarded[1].Header["Sec-Websocket-Protocol"], []string{"v5.channel.k8s.io"})
	replies.WriteString(Scrape(t, ops))
	Check(t, g.Stop())
	Contains(t, ReadFile(t, g.Data("audit.log")), "gatehouse_[redacted]", `"code":401`)
	Contains(t, g.Log(), "level=DEBUG", "credential=token:"+NameOf(alice.Token))
	var stored strings.Builder
	Check(t, filepath.WalkDir(g.Data(""), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			stored.WriteString(ReadFile(t, path))
		}
		return err
	}))
	Contains(t, stored.String(), NameOf(alice.Token))
	for _, place := range []string{g.Log(), fmt.Sprint(forwarded), replies.String(), stored.String()} {
		for _, token := range markers {
			Lacks(t, place, token[10:], Subprotocol(token)[38:])
		}
	}
}

// Each step of the upstream waits for the client, so any buffering is a deadlock.
func TestAWatchIsFlushedAtOnceAndHasNoDeadline(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "requestTimeout: 3s")
	event := strings.Repeat("e", 49) + "\n"
	for _, http2 := range []bool{false, true} {
		next := make(chan bool)
		m.Answer(func(w http.ResponseWriter, r *http.Request) {
			for Flush(w); ; Flush(w) {
				select {
				case <-next:
					io.WriteString(w, event)
				case <-r.Context().Done():
					return
				}
			}
		})
		res := g.Caller(t, alice.Token, nil, http2).Open("/api/v1/pods?watch=true")
		Equal(t, res.ProtoMajor == 2, http2)
		for _, pause := range []time.Duration{0, 3500 * time.Millisecond} {
			time.Sleep(pause)
			next <- true
			got := make([]byte, len(event))
			Must(io.ReadFull(res.Body, got))(t)
			Equal(t, string(got), event)
		}
		res.Body.Close()
		Receive(t, "the upstream's watch to end with the client's", m.One(t).Context().Done())

		m.Answer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		g.Caller(t, alice.Token, nil, http2).Get("/api/v1/pods").Is(t, 504, "requestTimeout")
		m.One(t)
	}
}
