package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// maxAllocations is a few more than a request takes under the race detector, where pools forget at random.
const maxAllocations = 96

func TestARequestsAllocationsAreBounded(t *testing.T) {
	get := startChain(t).newCaller(t)
	// The least of several, since the store and the mirrors allocate too.
	least := testing.AllocsPerRun(200, get)
	for range 4 {
		least = min(least, testing.AllocsPerRun(200, get))
	}
	if least > maxAllocations {
		t.Errorf("a request allocates %.0f times, want at most %d; BenchmarkChain with -memprofile shows where", least, maxAllocations)
	}
}

// BenchmarkChain is a token's request through every stage and to an upstream, without the HTTP server in front.
// With -cpu and -mutexprofile it shows what requests wait for.
func BenchmarkChain(b *testing.B) {
	chain := startChain(b)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(runs *testing.PB) {
		for get := chain.newCaller(b); runs.Next(); {
			get()
		}
	})
}

type chainRig struct {
	handler http.Handler
	budget  *budget.Budget
	token   string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startChain runs a gateway whose user has a role, a deny rule that misses, and one that yields.
func startChain(t testing.TB) *chainRig {
	upstream, dir := &cannedCluster{}, t.TempDir()
	settings := filepath.Join(dir, "gatehouse.yaml")
	os.WriteFile(settings, []byte("limits: {callers: [{requestsPerSecond: 1000000}]}"), 0o600)
	g := must(newGateway(Options{
		ConfigFile: settings, UpstreamKubeconfig: upstream.start(t), Listen: "127.0.0.1:0", DataDir: filepath.Join(dir, "data"),
		Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(g.close)
	if err := g.open(t.Context()); err != nil {
		t.Fatal(err)
	}
	ready, stopped := make(chan Ready), make(chan error)
	go func() { stopped <- g.run(t.Context(), func(r Ready) { ready <- r }) }()
	t.Cleanup(func() { <-stopped })
	started := <-ready
	admin := must(rest.HTTPClientFor(must(clientcmd.BuildConfigFromFlags("", started.AdminKubeconfig))))
	defer admin.CloseIdleConnections()
	create := func(resource, object string) []byte {
		address := started.URL + "/gatehouse/apis/gatehouse.auth/v1/" + resource
		request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader(object)))
		request.Header.Set("Content-Type", "application/yaml")
		res := must(admin.Do(request))
		defer res.Body.Close()
		body := must(io.ReadAll(res.Body))
		if res.StatusCode != http.StatusCreated {
			t.Fatalf("%s: %s", resource, body)
		}
		return body
	}
	create("users", "{metadata: {name: alice}, spec: {groups: [staff, engineering, readers]}}")
	const rule = `{metadata: {name: %s}, spec: {subjects: [{kind: User, name: alice}],
  rules: [{apiGroups: [""], resources: [%[1]s], verbs: [get]}], unless: {networks: [192.0.2.0/24]}}}`
	create("denyrules", fmt.Sprintf(rule, "secrets"))
	create("denyrules", fmt.Sprintf(rule, "configmaps"))
	var token v1.AccessToken
	json.Unmarshal(create("accesstokens", "{spec: {user: alice}}"), &token)

	chain := &chainRig{handler: g.newChain(), budget: g.budget, token: token.Status.Token}
	for get, deadline := chain.newCaller(t), time.Now().Add(time.Minute); !upstream.tookPlainConnection.Load(); get() {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatal("no request took a plain connection")
		}
	}
	return chain
}

// newCaller returns what sends one request, on a connection that the budget counts.
func (c *chainRig) newCaller(t testing.TB) func() {
	listener := c.budget.Listener(must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")))
	defer listener.Close()
	defer must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())).Close()
	conn := must(listener.Accept())
	t.Cleanup(func() { conn.Close() })
	ctx := call.WithConnection(budget.ConnOf(conn).NewContext(context.Background()), conn)
	request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/v1/namespaces/n/configmaps/small", nil)
	request.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {"kubectl"}}
	w, credential := &countingWriter{header: http.Header{}}, []string{"Bearer " + c.token}
	return func() {
		clear(w.header)
		w.status, w.bytes, request.Header["Authorization"] = 0, 0, credential
		c.handler.ServeHTTP(w, request)
		if w.status != http.StatusOK || w.bytes != len(cannedBody) {
			t.Errorf("got %d with %d bytes", w.status, w.bytes)
		}
	}
}

type countingWriter struct {
	header        http.Header
	status, bytes int
}

func (w *countingWriter) Header() http.Header    { return w.header }
func (w *countingWriter) WriteHeader(status int) { w.status = status }
func (w *countingWriter) Write(data []byte) (int, error) {
	w.bytes += len(data)
	return len(data), nil
}

var cannedBody = strings.Repeat("x", 1<<10)

// cannedCluster lets the group "readers" get anything. On a plain connection it allocates nothing.
type cannedCluster struct{ tookPlainConnection atomic.Bool }

// start returns its kubeconfig.
func (c *cannedCluster) start(t testing.TB) string {
	server := httptest.NewUnstartedServer(c)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	os.WriteFile(kubeconfig, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  users: [{name: u, user: {token: secret}}], clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]}`,
		server.URL, base64.StdEncoding.EncodeToString(pki.EncodeDER(server.Certificate().Raw))), 0o600)
	return kubeconfig
}

func (c *cannedCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const list = `{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "%sList", "metadata": {"resourceVersion": "1"}, "items": [%s]}`
	w.Header().Set("Content-Type", "application/json")
	switch resource := path.Base(r.URL.Path); {
	case r.URL.Query().Has("watch"):
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	case resource == "small" && r.ProtoMajor == 1:
		c.answerPlainly(w, r.Header.Get("Audit-Id"))
	case resource == "small":
		io.WriteString(w, cannedBody)
	case resource == "selfsubjectaccessreviews":
		io.WriteString(w, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "status": {"allowed": true}}`)
	case resource == "clusterroles":
		fmt.Fprintf(w, list, "ClusterRole",
			`{"metadata": {"name": "r"}, "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}]}`)
	case resource == "clusterrolebindings":
		fmt.Fprintf(w, list, "ClusterRoleBinding", `{"metadata": {"name": "b"},
			"roleRef": {"kind": "ClusterRole", "name": "r"}, "subjects": [{"kind": "Group", "name": "readers"}]}`)
	case resource == "roles":
		fmt.Fprintf(w, list, "Role", "")
	case resource == "rolebindings":
		fmt.Fprintf(w, list, "RoleBinding", "")
	default:
		http.NotFound(w, r)
	}
}

func (c *cannedCluster) answerPlainly(w http.ResponseWriter, firstID string) {
	conn, buffered, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	c.tookPlainConnection.Store(true)
	const head = "HTTP/1.1 200 OK\r\nAudit-Id: "
	reply := fmt.Appendf(nil, head+"%s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		firstID, len(cannedBody), cannedBody)
	for line, err := []byte("\r\n"), error(nil); err == nil; line, err = buffered.ReadSlice('\n') {
		if id, found := bytes.CutPrefix(line, []byte("Audit-Id: ")); found {
			copy(reply[len(head):], id)
		} else if bytes.Equal(line, []byte("\r\n")) {
			conn.Write(reply)
		}
	}
}
