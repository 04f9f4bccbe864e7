package cluster

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"k8s.io/client-go/rest"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// protocols is what makes kubectl use each protocol for its streams.
func protocols() map[string][]string {
	return map[string][]string{
		"websocket": nil,
		"SPDY":      {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false", "KUBECTL_PORT_FORWARD_WEBSOCKETS=false"},
	}
}

func sum(t testing.TB, data io.Reader) string {
	t.Helper()
	hash := sha256.New()
	Must(io.Copy(hash, data))(t)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// used names the protocol of the namespace's last exec, attach or port-forward, as the
// API server saw it. kubectl falls back to SPDY in silence.
func (r trial) used(subresource string, want string) string {
	verb := map[string]string{"websocket": "get", "SPDY": "create"}[want]
	FindEvent(r, func() string { return ReadFile(r, SharedCluster(r).AuditLog) },
		"/namespaces/"+r.namespace+"/pods/p/"+subresource, `"verb":"`+verb+`"`, `"code":101`)
	return "over " + want
}

func streamScenarios() (all []scenario) {
	for protocol, env := range protocols() {
		all = append(all, scenario{"exec over " + protocol, func(r trial) string {
			return r.run("kubectl", nil, env, "exec", "p", "--", "sh", "-c", "printf out; printf err >&2; exit 7") +
				r.used("exec", protocol)
		}, []string{"outerr", "exit 7"}}, scenario{"64 MiB into exec over " + protocol, func(r trial) string {
			seen := r.run("kubectl", Noise(64<<20), env, "exec", "-i", "p", "--", "sh", "-c", "sha256sum 2>/dev/null || shasum -a 256")
			return strings.Replace(seen, sum(r, Noise(64<<20)), "the right sum", 1)
		}, []string{"the right sum", "exit 0"}}, scenario{"attach over " + protocol, func(r trial) string {
			return r.run("kubectl", strings.NewReader("shout"), env, "attach", "-qi", "p") + r.used("attach", protocol)
		}, []string{"SHOUTexit 0"}}, scenario{"cp over " + protocol, func(r trial) string {
			data, inPod, back := Must(io.ReadAll(Noise(3<<20)))(r), Unique("copy"), filepath.Join(r.TempDir(), "back")
			seen := r.run("kubectl", nil, env, "cp", WriteFile(r, "file", data), "p:"+inPod) + r.run("kubectl",
				nil, env, "cp", "p:"+inPod, back)
			return fmt.Sprint(seen, ReadFile(r, back) == string(data))
		}, []string{"exit 0\nexit 0\ntrue"}}, scenario{"port-forward over " + protocol, func(r trial) string {
			url := r.forward(env)
			posted := ReadReply(http.Post(url+"/a", "", strings.NewReader("one"))) //nolint:noctx // It is on loopback.
			got := ReadReply(http.Get(url + "/b"))                                 //nolint:noctx // It is on loopback.
			return posted.Body + got.Body + r.used("portforward", protocol)
		}, []string{"POST /a custom= body=one", "GET /b"}})
	}
	return append(all, scenario{"logs -f", func(r trial) string {
		return r.script("logs -f p")
	}, []string{"first\nlast, without a line breakexit 0"}}, scenario{"a websocket watch", func(r trial) string {
		_, event, err := r.webSocket("/api/v1/namespaces/NS/pods?watch=1&fieldSelector=metadata.name=p").ReadMessage()
		return fmt.Sprint(string(event[:40]), err)
	}, []string{`{"type":"ADDED","object":{"kind":"Pod"`}}, scenario{"a streaming list", func(r trial) string {
		list := r.http("GET", "/api/v1/namespaces/NS/services?watch=1&sendInitialEvents=true&"+
			"resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=1", "")
		return fmt.Sprint(regexp.MustCompile(`ADDED|k8s.io/initial-events-end`).FindAllString(list.Body, -1), list.Err)
	}, []string{"[ADDED k8s.io/initial-events-end] <nil>"}}, scenario{"pod, service and node proxies", func(r trial) (seen string) {
		for _, proxy := range []string{"/api/v1/namespaces/NS/pods/p/proxy", "/api/v1/namespaces/NS/services/s:80/proxy"} {
			for _, line := range []string{"GET /a%20b/?q=1&r=%2F", "PUT /", "OPTIONS /x", "GET /moved", "GET /private", "GET "} {
				method, path, _ := strings.Cut(line, " ")
				got := r.http(method, proxy+path, map[string]string{"PUT": "sent"}[method], "X-Custom: kept")
				seen += fmt.Sprintln(got.Code, got.Body, got.Err)
			}
			conn := r.webSocket(proxy + "/socket")
			Check(r, conn.WriteMessage(websocket.TextMessage, []byte("echo")))
			_, answer, err := conn.ReadMessage()
			seen += fmt.Sprintln(string(answer), err)
		}
		return seen + r.http("GET", "/api/v1/nodes/"+NodeName+"/proxy/healthz", "").Body
	}, []string{
		"GET /a%20b/?q=1&r=%2F custom=kept", "body=sent", "OPTIONS /x", "GET /new", "401 the app wants", "ECHO <nil>", "the kubelet is ok",
	}})
}

func (r trial) webSocket(path string, protocols ...string) *websocket.Conn {
	config := r.Config(r, "")
	if config.BearerToken != "" {
		protocols = append(protocols, Subprotocol(config.BearerToken), "binary.k8s.io")
	}
	url := "wss" + strings.TrimPrefix(config.Host, "https") + strings.ReplaceAll(path, "NS", r.namespace)
	return dialWebSocket(r, Must(rest.TLSConfigFor(config))(r), url, protocols...)
}

// session is a running kubectl.
type session struct {
	in  io.WriteCloser
	out *bufio.Reader
	// end kills it.
	end func()
}

func (r trial) start(env []string, args ...string) *session {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	cmd := Lab(r).Cmd(ctx, lab.Command{
		Name: "kubectl", Args: append([]string{"-n", r.namespace}, args...), Env: append(env, "KUBECONFIG="+r.Kubeconfig),
	})
	s := &session{in: Must(cmd.StdinPipe())(r), out: bufio.NewReader(Must(cmd.StdoutPipe())(r)), end: cancel}
	cmd.Stderr = cmd.Stdout
	Check(r, cmd.Start())
	r.Cleanup(func() {
		cancel()
		cmd.Wait()
	})
	return s
}

func (s *session) line(t testing.TB) string {
	t.Helper()
	return strings.TrimSpace(Must(s.out.ReadString('\n'))(t))
}

// forward starts a port-forward to the pod's application and returns its URL.
func (r trial) forward(env []string) string {
	line := r.start(env, "port-forward", "--address=127.0.0.1", "p", fmt.Sprint(":", PortOf(SharedNode(r).App))).line(r)
	Contains(r, line, "Forwarding from")
	return "http://" + strings.Fields(line)[2]
}
