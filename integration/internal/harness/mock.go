package harness

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const MockCredential = "the-gateways-own-credential"

// Mock is an upstream that records what it gets and fails on request. In its policy
// the group "all" may do anything, "readers" may get, list and watch, and anonymous
// callers may get /public.
type Mock struct {
	*httptest.Server
	CA         *lab.Authority
	Kubeconfig string

	mu      sync.Mutex
	seen    []SeenRequest
	handler http.HandlerFunc
	// components holds handlers by the user agent of one of the gateway's parts.
	components sync.Map
}

type SeenRequest struct {
	*http.Request
	BodyText string
}

func StartMock(t testing.TB, options ...func(*httptest.Server)) *Mock {
	t.Helper()
	m := &Mock{CA: Must(lab.NewAuthority())(t)}
	m.Server = httptest.NewUnstartedServer(m)
	m.EnableHTTP2 = true
	m.TLS = &tls.Config{
		Certificates: []tls.Certificate{Must(Must(m.CA.Server())(t).TLS())(t)},
		NextProtos:   []string{"h2", "http/1.1"}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12,
	}
	m.Config.ErrorLog = log.New(io.Discard, "", 0)
	for _, option := range options {
		option(m.Server)
	}
	m.StartTLS()
	t.Cleanup(func() {
		m.CloseClientConnections()
		m.Close()
	})
	m.Kubeconfig = KubeconfigFor(t, m.URL, m.CA)
	return m
}

func KubeconfigFor(t testing.TB, server string, ca *lab.Authority) string {
	t.Helper()
	return WriteFile(t, "mock.kubeconfig", Must(lab.Kubeconfig(server, ca.Pair.Cert, &clientcmdapi.AuthInfo{Token: MockCredential}))(t))
}

// Mocked starts a gateway in front of a mock, with a user who may do anything there.
func Mocked(t testing.TB, config string) (*Gateway, *Mock, Account) {
	t.Helper()
	m := StartMock(t)
	g := StartGateway(t, config, "--upstream-kubeconfig", m.Kubeconfig)
	return g, m, g.TokenFor(t, g.AddUser(t, "alice", "all"))
}

func (m *Mock) Answer(handler http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handler = handler
}

func (m *Mock) AnswerComponent(name string, handler http.HandlerFunc) {
	m.components.Store(name, handler)
}

// Take returns the requests since it was last called.
func (m *Mock) Take() []SeenRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.seen
	m.seen = nil
	return seen
}

func (m *Mock) One(t testing.TB) SeenRequest {
	t.Helper()
	seen := m.Take()
	if len(seen) != 1 {
		t.Fatalf("the upstream got %d requests, want 1: %v", len(seen), seen)
	}
	return seen[0]
}

func (m *Mock) None(t testing.TB) {
	t.Helper()
	if seen := m.Take(); len(seen) > 0 {
		t.Fatalf("the upstream should have got nothing, and got %v", seen)
	}
}

func (r SeenRequest) String() string {
	return fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", r.Header, r.Trailer, r.BodyText[:min(len(r.BodyText), 1000)])
}

func (m *Mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	component, own := strings.CutPrefix(r.UserAgent(), "gatehouse/")
	switch special, _ := m.components.Load(component); {
	case !own:
	case strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews"):
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview","status":{"allowed":true}}`)
		return
	case special != nil:
		special.(http.HandlerFunc)(w, r)
		return
	case component == "admission":
	case component == "policy-cache":
		serveMockPolicy(w, r)
		return
	case r.Method == http.MethodGet:
		http.NotFound(w, r) // Discovery and namespaces.
		return
	}
	var body []byte
	if r.Header.Get("Mock-Leave-Body") == "" {
		body, _ = io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	m.mu.Lock()
	m.seen = append(m.seen, SeenRequest{r.Clone(r.Context()), string(body)})
	handler := m.handler
	m.mu.Unlock()
	switch {
	case handler != nil:
		handler(w, r)
	case r.Header.Get("Upgrade") != "":
		SwitchProtocols(w, r).Close()
	default:
		io.WriteString(w, "{}")
	}
}

// SwitchProtocols accepts an upgrade.
func SwitchProtocols(w http.ResponseWriter, r *http.Request) *tls.Conn {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	secure, _ := conn.(*tls.Conn)
	return secure
}

func Flush(w http.ResponseWriter) { http.NewResponseController(w).Flush() }

func ServeNoNamespaces(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") {
		Flush(w)
		<-r.Context().Done()
		return
	}
	io.WriteString(w, `{"apiVersion":"v1","kind":"NamespaceList","metadata":{"resourceVersion":"1"},"items":[]}`)
}

func serveMockPolicy(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") {
		Flush(w)
		<-r.Context().Done()
		return
	}
	all := []string{"*"}
	policy := map[string][]rbacv1.PolicyRule{
		"all":                    {{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}},
		"readers":                {{Verbs: []string{"get", "list", "watch"}, APIGroups: all, Resources: all}},
		"system:unauthenticated": {{Verbs: []string{"get"}, NonResourceURLs: []string{"/public"}}},
	}
	items := []any{}
	for name, rules := range policy {
		meta := (metav1.ObjectMeta{Name: name})
		switch path.Base(r.URL.Path) {
		case "clusterroles":
			items = append(items, rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
		case "clusterrolebindings":
			items = append(items, rbacv1.ClusterRoleBinding{
				ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}, Subjects: []rbacv1.Subject{Group(name)},
			})
		}
	}
	kind := map[string]string{
		"roles": "RoleList", "rolebindings": "RoleBindingList", "clusterroles": "ClusterRoleList",
		"clusterrolebindings": "ClusterRoleBindingList",
	}[path.Base(r.URL.Path)]
	json.NewEncoder(w).Encode(map[string]any{
		"apiVersion": rbacv1.SchemeGroupVersion.String(), "kind": kind, "metadata": metav1.ListMeta{ResourceVersion: "1"}, "items": items,
	})
}

func HoldOpen(w http.ResponseWriter, r *http.Request) {
	Flush(w)
	if r.URL.Query().Has("watch") {
		<-r.Context().Done()
	}
}
