package integration

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gorilla/websocket"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func whoami(t testing.TB, a account) authenticationv1.UserInfo {
	t.Helper()
	return must(a.clientset(t).AuthenticationV1().SelfSubjectReviews().
		Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}))(t).Status.UserInfo
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func TestEachCredentialReachesTheClusterAsItsUser(t *testing.T) {
	t.Parallel()
	g := theGateway
	for kind, issue := range map[string]func(t *testing.T, name, team string) account{
		"token":       func(t *testing.T, name, team string) account { return g.tokenFor(t, g.addUser(t, name, team)) },
		"certificate": func(t *testing.T, name, team string) account { return g.certFor(t, g.addUser(t, name, team)) },
		"certificate of a configured CA": func(t *testing.T, name, team string) account {
			return g.accountWith(t, name, must(partnerCA.Client(name, team))(t).User())
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			namespace, team := newNamespace(t), unique("équipe, west")
			a := issue(t, unique("zoë o'neil@example.com"), team)
			bind(t, namespace, "edit", group(team))

			uid := g.admin().own(t, "get", "user", a.name, "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
			equal(t, whoami(t, a), authenticationv1.UserInfo{Username: a.name, UID: ok(t, uid), Groups: []string{team, "system:authenticated"}})

			maps := a.clientset(t).CoreV1().ConfigMaps(namespace)
			eventually(t, func() error { _, err := maps.List(t.Context(), metav1.ListOptions{}); return err })
			watch := must(maps.Watch(t.Context(), metav1.ListOptions{}))(t)
			defer watch.Stop()
			ok(t, a.kubectl(t, "-n", namespace, "create", "configmap", "made", "--from-literal=k=v"))
			made, _ := receive(t, "the watch event", watch.ResultChan()).Object.(*corev1.ConfigMap)
			equal(t, made.Data, map[string]string{"k": "v"})
			contains(t, ok(t, a.kubectl(t, "-n", namespace, "get", "configmaps")), "made")

			fails(t, a.kubectl(t, "-n", "kube-system", "get", "secrets"),
				"Forbidden", `cannot list resource "secrets"`, `namespace "kube-system"`, `refused by Gatehouse for cluster "default"`)
			if _, err := a.clientset(t).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
				t.Fatalf("listing nodes: %v, want Forbidden", err)
			}
		})
	}
}

func TestTheAdministratorIsInSystemMasters(t *testing.T) {
	t.Parallel()
	equal(t, whoami(t, theGateway.admin()),
		authenticationv1.UserInfo{Username: "system:admin", Groups: []string{"system:masters", "system:authenticated"}})
	contains(t, ok(t, theGateway.admin().kubectl(t, "explain", "pod.spec.nodeName")), "NodeName")
}

func TestAnonymousCallersGetWhatTheClusterGivesThem(t *testing.T) {
	t.Parallel()
	client := must(kubernetes.NewForConfig(rest.AnonymousClientConfig(theGateway.admin().config(t, ""))))(t)
	equal(t, must(client.ServerVersion())(t), must(theCluster.Admin.ServerVersion())(t))
	theGateway.anonymous(t).get("/api/v1/pods").is(t, 403, `User "system:anonymous" cannot list`)
	theGateway.anonymous(t).get("/gatehouse/apis/gatehouse.auth/v1/users").is(t, 403, `User "system:anonymous"`)
	theGateway.anonymous(t).get("/gatehouse/kubeconfig").is(t, 403)
	// The cluster's own page, which the gateway's must not hide.
	theGateway.anonymous(t).get("/readyz?verbose").is(t, 200, "[+]etcd ok")
}

// tokenWithBothSigns returns a token whose base64url form would differ in base64.
func tokenWithBothSigns(t *testing.T, g *gateway, name string) string {
	t.Helper()
	admin := g.as(t, g.admin())
	for range 200 {
		if token := createToken(admin, name).token(t); strings.Contains(token, "-") && strings.Count(token, "_") > 1 {
			return token
		}
	}
	t.Fatal(`no token held both "-" and "_"`)
	return ""
}

func dialWebSocket(t testing.TB, config *tls.Config, url string, protocols ...string) *websocket.Conn {
	t.Helper()
	dialer := websocket.Dialer{TLSClientConfig: config, Subprotocols: protocols}
	origin, _, _ := strings.Cut(strings.TrimPrefix(url, "wss://"), "/")
	conn, res, err := dialer.DialContext(t.Context(), url, http.Header{"Origin": {"https://" + origin}})
	if err != nil && res != nil {
		t.Fatalf("%v: %v", err, read(res, nil))
	}
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetReadDeadline(time.Now().Add(patience)))
	return conn
}

func TestBrowsersCanWatchWithATokenInTheSubprotocolOrTheURL(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	name := g.addUser(t, unique("browser"))
	token := tokenWithBothSigns(t, g, name)
	bind(t, namespace, "view", user(name))
	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "configmap", "seen"))
	eventually(t, func() error { return g.withToken(t, token).get(configMaps(namespace)).expect(200) })

	browser := g.anonymous(t)
	for path, want := range map[string]string{configMaps(namespace): `"name":"seen"`, tokensPath: name} {
		url := "wss://" + g.Addr + path + "?watch=true"
		for _, conn := range []*websocket.Conn{
			dialWebSocket(t, browser.tls, url, subprotocol(token), "binary.k8s.io"),
			dialWebSocket(t, browser.tls, url+"&access_token="+token),
		} {
			_, event, err := conn.ReadMessage()
			check(t, err)
			contains(t, string(event), `"ADDED"`, want)
		}
		stream := browser.open(path + "?access_token=" + token + "&watch=1")
		contains(t, must(bufio.NewReader(stream.Body).ReadString('\n'))(t), `"ADDED"`, want)
	}
	lacks(t, g.Log()+g.auditLog(t)+readFile(t, theCluster.AuditLog), token[10:], subprotocol(token)[38:])
}

func TestACredentialThatFailsIsNeverAnonymous(t *testing.T) {
	t.Parallel()
	g := theGateway
	good := g.newAccount(t, "holder")
	unknown, storedName := identity.NewToken()
	const open = "GET /version" // Anonymous callers may get it.
	g.anonymous(t).raw(open).is(t, 200)

	for name, c := range map[string]struct {
		line    string
		headers []string
		why     string
	}{
		"unknown token":              {open, []string{"Authorization: Bearer " + unknown}, "unknown"},
		"a stored name as the token": {open, []string{"Authorization: Bearer gatehouse_" + storedName}, "malformed"},
		"truncated token":            {open, []string{"Authorization: Bearer " + good.token[:50]}, "malformed"},
		"token of no known issuer":   {open, []string{"Authorization: Bearer abc"}, "token"},
		"empty header":               {open, []string{"Authorization: "}, "Bearer TOKEN"},
		"bare Bearer":                {open, []string{"Authorization: Bearer"}, "empty"},
		"two spaces":                 {open, []string{"Authorization: Bearer  " + good.token}, "malformed"},
		"text after the token":       {open, []string{"Authorization: Bearer " + good.token + " more"}, "malformed"},
		"no scheme":                  {open, []string{"Authorization: " + good.token}, "Bearer TOKEN"},
		"Basic":                      {open, []string{"Authorization: Basic YTpi"}, "Bearer TOKEN"},
		"empty subprotocol token":    {open, upgrade("Sec-WebSocket-Protocol: x, " + subprotocol("")), "empty"},
		"padded subprotocol token":   {open, upgrade("Sec-WebSocket-Protocol: x, " + subprotocol(good.token) + "="), "base64url"},
		"unknown subprotocol token":  {open, upgrade("Sec-WebSocket-Protocol: x, " + subprotocol(unknown)), "unknown"},
		"subprotocol token alone":    {open, upgrade("Sec-WebSocket-Protocol: " + subprotocol(good.token)), "second subprotocol"},
		"subprotocol, no upgrade":    {open, []string{"Sec-WebSocket-Protocol: x, " + subprotocol(good.token)}, "only on a websocket"},
		"empty parameter":            {open + "?access_token=", upgrade(), "empty"},
		"parameter on a plain GET":   {open + "?access_token=" + good.token, nil, "only on websocket upgrades and watches"},
		"parameter on a named GET":   {"GET /api/v1/nodes/n?watch=1&access_token=" + good.token, nil, "only on websocket upgrades and watches"},
		"parameter on SPDY":          {open + "?access_token=" + good.token, []string{"Connection: Upgrade", "Upgrade: SPDY/3.1"}, "only on websocket"},
	} {
		t.Run(name, func(t *testing.T) {
			g.anonymous(t).raw(c.line, c.headers...).is(t, 401, c.why)
			// A presented token alone decides, whatever certificate comes with it.
			g.as(t, g.admin()).raw(c.line, c.headers...).is(t, 401, c.why)
		})
	}

	stranger := must(lab.NewAuthority())(t)
	expiredCert, expiredKey, err := partnerCA.NewClient(pki.Subject{Name: "late"}, time.Now().Add(-time.Minute))
	check(t, err)
	for name, c := range map[string]struct {
		pair lab.Pair
		why  string
	}{
		"another CA":            {must(stranger.Client("system:admin", "system:masters"))(t), "not from a CA"},
		"the front proxy's CA":  {must(theCluster.FrontProxyCA.Client("front-proxy"))(t), "not from a CA"},
		"expired":               {lab.Pair{Cert: expiredCert, Key: expiredKey}, "expired"},
		"a serving certificate": {lab.Pair{Cert: []byte(readFile(t, g.Data("pki/serving.crt"))), Key: []byte(readFile(t, g.Data("pki/serving.key")))}, "key usage"},
		"no name":               {must(partnerCA.Client(""))(t), "must not be empty"},
		"system: name":          {must(partnerCA.Client("system:admin"))(t), "reserved"},
		"system: group":         {must(partnerCA.Client("x", "system:masters"))(t), "reserved"},
		"gatehouse: group":      {must(partnerCA.Client("x", "gatehouse:anything"))(t), "reserved"},
		"padded group":          {must(partnerCA.Client("x", " system:masters"))(t), "white space"},
		"line break in a name":  {must(partnerCA.Client("x\r\nImpersonate-Group: system:masters"))(t), "control"},
	} {
		t.Run("certificate/"+name, func(t *testing.T) {
			g.withCert(t, c.pair).get("/version").is(t, 401, c.why)
			g.withCert(t, c.pair).get("/gatehouse/version").is(t, 401, c.why)
			g.caller(t, good.token, &c.pair, true).get("/version").is(t, 200)
		})
	}
}

func TestTwoTokensAreABadRequest(t *testing.T) {
	t.Parallel()
	token := theGateway.newAccount(t, "twice").token
	header, protocol := "Authorization: Bearer "+token, "Sec-WebSocket-Protocol: x, "+subprotocol(token)
	for query, headers := range map[string][][]string{
		"":                      {{header, header}, {header, "Authorization: "}, upgrade(header, protocol), upgrade(protocol, protocol)},
		"access_token=" + token: {{header}, upgrade(protocol)},
		fmt.Sprintf("access_token=%s&access%%5Ftoken=%[1]s", token): {nil},
	} {
		for _, set := range headers {
			theGateway.anonymous(t).raw("GET /api/v1/pods?watch=1&"+query, set...).is(t, 400, "more than one token")
		}
	}
	theGateway.withToken(t, token).get("/version", header).is(t, 400, "more than one token") // HTTP/2
}

func TestAnonymousAndTheParameterCanBeConfigured(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, `authentication: {anonymous: {enabled: false}, tokenParam: ticket}`)
	g.anonymous(t).get("/public").is(t, 401, "anonymous access turned off")
	g.anonymous(t).get("/api/v1/pods?watch=1&access_token="+alice.token).is(t, 401, "does not take tokens in the parameter")
	m.none(t)
	g.anonymous(t).get("/gatehouse/readyz").is(t, 200, "ok")
	g.withToken(t, "bad").get("/gatehouse/readyz").is(t, 200, "ok")

	g.anonymous(t).get("/api/v1/pods?ticket="+alice.token+"&watch=1&access_token=an-apps-own").is(t, 200)
	equal(t, m.one(t).RequestURI, "/api/v1/pods?watch=1&access_token=an-apps-own")
}

func TestGroupsAreReadAtUse(t *testing.T) {
	t.Parallel()
	g := theGateway
	token := g.newAccount(t, "mover", "before")
	for _, a := range []account{token, g.certFor(t, token.name)} {
		team := unique("after")
		whoami(t, a) // The user is now cached.
		ok(t, g.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", fmt.Sprintf(`{"spec":{"groups":[%q]}}`, team)))
		if groups := whoami(t, a).Groups; !slices.Equal(groups, []string{team, "system:authenticated"}) {
			t.Fatalf("groups are %q, want %s", groups, team)
		}
	}
}

func TestACertificateEndsOnAConnectionThatHasVerifiedIt(t *testing.T) {
	t.Parallel()
	cert, key, err := partnerCA.NewClient(pki.Subject{Name: unique("brief")}, time.Now().Add(20*time.Second))
	check(t, err)
	connection := theGateway.withCert(t, lab.Pair{Cert: cert, Key: key}).dial()
	connection.ask("GET /gatehouse/version").is(t, 200)
	eventually(t, func() error { return connection.ask("GET /gatehouse/version").expect(401, "expired") })
}
