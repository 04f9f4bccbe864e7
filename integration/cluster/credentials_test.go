package cluster

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func whoami(t testing.TB, a Account) authenticationv1.UserInfo {
	t.Helper()
	return Must(a.Clientset(t).AuthenticationV1().SelfSubjectReviews().
		Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}))(t).Status.UserInfo
}

func TestEachCredentialReachesTheClusterAsItsUser(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	for kind, issue := range map[string]func(t *testing.T, name, team string) Account{
		"token":       func(t *testing.T, name, team string) Account { return g.TokenFor(t, g.AddUser(t, name, team)) },
		"certificate": func(t *testing.T, name, team string) Account { return g.CertFor(t, g.AddUser(t, name, team)) },
		"certificate of a configured CA": func(t *testing.T, name, team string) Account {
			return g.AccountWith(t, name, Must(PartnerCA(t).Client(name, team))(t).User())
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			namespace, team := NewNamespace(t), Unique("équipe, west")
			a := issue(t, Unique("zoë o'neil@example.com"), team)
			Bind(t, namespace, "edit", Group(team))

			uid := g.Admin().Own(t, "get", "user", a.Name, "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
			Equal(t, whoami(t, a), authenticationv1.UserInfo{
				Username: a.Name, UID: OK(t, uid), Groups: []string{team, "system:authenticated"},
			})

			maps := a.Clientset(t).CoreV1().ConfigMaps(namespace)
			Eventually(t, func() error { _, err := maps.List(t.Context(), metav1.ListOptions{}); return err })
			watch := Must(maps.Watch(t.Context(), metav1.ListOptions{}))(t)
			defer watch.Stop()
			OK(t, a.Kubectl(t, "-n", namespace, "create", "configmap", "made", "--from-literal=k=v"))
			made, _ := Receive(t, "the watch event", watch.ResultChan()).Object.(*corev1.ConfigMap)
			Equal(t, made.Data, map[string]string{"k": "v"})
			Contains(t, OK(t, a.Kubectl(t, "-n", namespace, "get", "configmaps")), "made")

			Fails(t, a.Kubectl(t, "-n", "kube-system", "get", "secrets"),
				"Forbidden", `cannot list resource "secrets"`, `namespace "kube-system"`, `refused by Gatehouse for cluster "default"`)
			if _, err := a.Clientset(t).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
				t.Fatalf("listing nodes: %v, want Forbidden", err)
			}
		})
	}
}

func TestTheAdministratorIsInSystemMasters(t *testing.T) {
	t.Parallel()
	Equal(t, whoami(t, SharedGateway(t).Admin()),
		authenticationv1.UserInfo{Username: "system:admin", Groups: []string{"system:masters", "system:authenticated"}})
	Contains(t, OK(t, SharedGateway(t).Admin().Kubectl(t, "explain", "pod.spec.nodeName")), "NodeName")
}

func TestAnonymousCallersGetWhatTheClusterGivesThem(t *testing.T) {
	t.Parallel()
	client := Must(kubernetes.NewForConfig(rest.AnonymousClientConfig(SharedGateway(t).Admin().Config(t, ""))))(t)
	Equal(t, Must(client.ServerVersion())(t), Must(SharedCluster(t).Admin.ServerVersion())(t))
	SharedGateway(t).Anonymous(t).Get("/api/v1/pods").Is(t, 403, `User "system:anonymous" cannot list`)
	SharedGateway(t).Anonymous(t).Get("/gatehouse/apis/gatehouse.auth/v1/users").Is(t, 403, `User "system:anonymous"`)
	SharedGateway(t).Anonymous(t).Get("/gatehouse/kubeconfig").Is(t, 403)
	// The cluster's own page, which the gateway's must not hide.
	SharedGateway(t).Anonymous(t).Get("/readyz?verbose").Is(t, 200, "[+]etcd ok")
}

// tokenWithBothSigns returns a token whose base64url form would differ in base64.
func tokenWithBothSigns(t *testing.T, g *Gateway, name string) string {
	t.Helper()
	admin := g.As(t, g.Admin())
	for range 200 {
		if token := CreateToken(admin, name).Token(t); strings.Contains(token, "-") && strings.Count(token, "_") > 1 {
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
		t.Fatalf("%v: %v", err, ReadReply(res, nil))
	}
	Check(t, err)
	t.Cleanup(func() { conn.Close() })
	Check(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	return conn
}

func TestBrowsersCanWatchWithATokenInTheSubprotocolOrTheURL(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	name := g.AddUser(t, Unique("browser"))
	token := tokenWithBothSigns(t, g, name)
	Bind(t, namespace, "view", User(name))
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "configmap", "seen"))
	Eventually(t, func() error { return g.WithToken(t, token).Get(ConfigMaps(namespace)).Expect(200) })

	browser := g.Anonymous(t)
	for path, want := range map[string]string{ConfigMaps(namespace): `"name":"seen"`, TokensPath: name} {
		url := "wss://" + g.Addr + path + "?watch=true"
		for _, conn := range []*websocket.Conn{
			dialWebSocket(t, browser.TLS, url, Subprotocol(token), "binary.k8s.io"),
			dialWebSocket(t, browser.TLS, url+"&access_token="+token),
		} {
			_, event, err := conn.ReadMessage()
			Check(t, err)
			Contains(t, string(event), `"ADDED"`, want)
		}
		stream := browser.Open(path + "?access_token=" + token + "&watch=1")
		Contains(t, Must(bufio.NewReader(stream.Body).ReadString('\n'))(t), `"ADDED"`, want)
	}
	Lacks(t, g.Log()+g.AuditLog(t)+ReadFile(t, SharedCluster(t).AuditLog), token[10:], Subprotocol(token)[38:])
}

func TestACredentialThatFailsIsNeverAnonymous(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	good := g.NewAccount(t, "holder")
	unknown, storedName := identity.NewToken()
	const open = "GET /version" // Anonymous callers may get it.
	g.Anonymous(t).Raw(open).Is(t, 200)

	for name, c := range map[string]struct {
		line    string
		headers []string
		why     string
	}{
		"unknown token":              {open, []string{"Authorization: Bearer " + unknown}, "unknown"},
		"a stored name as the token": {open, []string{"Authorization: Bearer gatehouse_" + storedName}, "malformed"},
		"truncated token":            {open, []string{"Authorization: Bearer " + good.Token[:50]}, "malformed"},
		"token of no known issuer":   {open, []string{"Authorization: Bearer abc"}, "token"},
		"empty header":               {open, []string{"Authorization: "}, "Bearer TOKEN"},
		"bare Bearer":                {open, []string{"Authorization: Bearer"}, "empty"},
		"two spaces":                 {open, []string{"Authorization: Bearer  " + good.Token}, "malformed"},
		"text after the token":       {open, []string{"Authorization: Bearer " + good.Token + " more"}, "malformed"},
		"no scheme":                  {open, []string{"Authorization: " + good.Token}, "Bearer TOKEN"},
		"Basic":                      {open, []string{"Authorization: Basic YTpi"}, "Bearer TOKEN"},
		"empty subprotocol token":    {open, Upgrade("Sec-WebSocket-Protocol: x, " + Subprotocol("")), "empty"},
		"padded subprotocol token":   {open, Upgrade("Sec-WebSocket-Protocol: x, " + Subprotocol(good.Token) + "="), "base64url"},
		"unknown subprotocol token":  {open, Upgrade("Sec-WebSocket-Protocol: x, " + Subprotocol(unknown)), "unknown"},
		"subprotocol token alone":    {open, Upgrade("Sec-WebSocket-Protocol: " + Subprotocol(good.Token)), "second subprotocol"},
		"subprotocol, no upgrade":    {open, []string{"Sec-WebSocket-Protocol: x, " + Subprotocol(good.Token)}, "only on a websocket"},
		"empty parameter":            {open + "?access_token=", Upgrade(), "empty"},
		"parameter on a plain GET":   {open + "?access_token=" + good.Token, nil, "only on websocket upgrades and watches"},
		"parameter on a named GET": {
			"GET /api/v1/nodes/n?watch=1&access_token=" + good.Token, nil, "only on websocket upgrades and watches",
		},
		"parameter on SPDY": {
			open + "?access_token=" + good.Token, []string{"Connection: Upgrade", "Upgrade: SPDY/3.1"}, "only on websocket",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g.Anonymous(t).Raw(c.line, c.headers...).Is(t, 401, c.why)
			// A presented token alone decides, whatever certificate comes with it.
			g.As(t, g.Admin()).Raw(c.line, c.headers...).Is(t, 401, c.why)
		})
	}

	stranger := Must(lab.NewAuthority())(t)
	expiredCert, expiredKey, err := PartnerCA(t).NewClient(pki.Subject{Name: "late"}, time.Now().Add(-time.Minute))
	Check(t, err)
	for name, c := range map[string]struct {
		pair lab.Pair
		why  string
	}{
		"another CA":           {Must(stranger.Client("system:admin", "system:masters"))(t), "not from a CA"},
		"the front proxy's CA": {Must(SharedCluster(t).FrontProxyCA.Client("front-proxy"))(t), "not from a CA"},
		"expired":              {lab.Pair{Cert: expiredCert, Key: expiredKey}, "expired"},
		"a serving certificate": {
			lab.Pair{Cert: []byte(ReadFile(t, g.Data("pki/serving.crt"))), Key: []byte(ReadFile(t, g.Data("pki/serving.key")))},
			"key usage",
		},
		"no name":              {Must(PartnerCA(t).Client(""))(t), "must not be empty"},
		"system: name":         {Must(PartnerCA(t).Client("system:admin"))(t), "reserved"},
		"system: group":        {Must(PartnerCA(t).Client("x", "system:masters"))(t), "reserved"},
		"gatehouse: group":     {Must(PartnerCA(t).Client("x", "gatehouse:anything"))(t), "reserved"},
		"padded group":         {Must(PartnerCA(t).Client("x", " system:masters"))(t), "white space"},
		"line break in a name": {Must(PartnerCA(t).Client("x\r\nImpersonate-Group: system:masters"))(t), "control"},
	} {
		t.Run("certificate/"+name, func(t *testing.T) {
			g.WithCert(t, c.pair).Get("/version").Is(t, 401, c.why)
			g.WithCert(t, c.pair).Get("/gatehouse/version").Is(t, 401, c.why)
			g.Caller(t, good.Token, &c.pair, true).Get("/version").Is(t, 200)
		})
	}
}

func TestTwoTokensAreABadRequest(t *testing.T) {
	t.Parallel()
	token := SharedGateway(t).NewAccount(t, "twice").Token
	header, protocol := "Authorization: Bearer "+token, "Sec-WebSocket-Protocol: x, "+Subprotocol(token)
	for query, headers := range map[string][][]string{
		"":                      {{header, header}, {header, "Authorization: "}, Upgrade(header, protocol), Upgrade(protocol, protocol)},
		"access_token=" + token: {{header}, Upgrade(protocol)},
		fmt.Sprintf("access_token=%s&access%%5Ftoken=%[1]s", token): {nil},
	} {
		for _, set := range headers {
			SharedGateway(t).Anonymous(t).Raw("GET /api/v1/pods?watch=1&"+query, set...).Is(t, 400, "more than one token")
		}
	}
	SharedGateway(t).WithToken(t, token).Get("/version", header).Is(t, 400, "more than one token") // HTTP/2
}

func TestGroupsAreReadAtUse(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	token := g.NewAccount(t, "mover", "before")
	for _, a := range []Account{token, g.CertFor(t, token.Name)} {
		team := Unique("after")
		whoami(t, a) // The user is now cached.
		OK(t, g.Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", fmt.Sprintf(`{"spec":{"groups":[%q]}}`, team)))
		if groups := whoami(t, a).Groups; !slices.Equal(groups, []string{team, "system:authenticated"}) {
			t.Fatalf("groups are %q, want %s", groups, team)
		}
	}
}

func TestACertificateEndsOnAConnectionThatHasVerifiedIt(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t) // Its start must not use up the certificate's life.
	cert, key, err := PartnerCA(t).NewClient(pki.Subject{Name: Unique("brief")}, time.Now().Add(20*time.Second))
	Check(t, err)
	connection := g.WithCert(t, lab.Pair{Cert: cert, Key: key}).Dial()
	connection.Ask("GET /gatehouse/version").Is(t, 200)
	Eventually(t, func() error { return connection.Ask("GET /gatehouse/version").Expect(401, "expired") })
}
