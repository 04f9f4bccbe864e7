package cluster

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// adminTrial is a trial of the gateway's administrator on a gateway of the test's own.
func adminTrial(t *testing.T, a Account, logCommand string) trial {
	r := trial{T: t, Account: a, namespace: NewNamespace(t)}
	AddPod(t, r.namespace, logCommand)
	return r
}

func TestStreamsOutlastTheRequestTimeoutIdleAndBusy(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "requestTimeout: 1s", "--upstream-kubeconfig", Enrolled(t))
	feed := WriteFile(t, "feed", []byte("ready\n"))
	r := adminTrial(t, g.Admin(), "exec tail -f "+feed)
	log := Must(os.OpenFile(feed, os.O_WRONLY|os.O_APPEND, 0))(t)
	defer log.Close()

	logs := r.start(nil, "logs", "-f", "p")
	Equal(t, logs.line(t), "ready")
	watch := bufio.NewReader(g.As(t, g.Admin()).Open(ConfigMaps(r.namespace) + "?watch=1").Body)
	exchanges := []func(word string){
		func(word string) {
			fmt.Fprintln(log, word)
			Equal(t, logs.line(t), word)
		},
		func(word string) {
			Check(t, SharedCluster(t).Admin.CoreV1().RESTClient().Post().AbsPath(ConfigMaps(r.namespace)).
				Body([]byte(`{"metadata":{"name":"`+word+`"}}`)).Do(t.Context()).Error())
			Contains(t, Must(watch.ReadString('\n'))(t), word)
		},
	}
	for _, env := range protocols() {
		shell := r.start(env, "exec", "-i", "p", "--", "cat")
		tunnel := Must((&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.forward(env), "http://")))(t)
		defer tunnel.Close()
		replies := bufio.NewReader(tunnel)
		exchanges = append(exchanges, func(word string) {
			fmt.Fprintln(shell.in, word)
			Equal(t, shell.line(t), word)
			fmt.Fprintf(tunnel, "GET /%s HTTP/1.1\r\nHost: app\r\n\r\n", word)
			ReadReply(http.ReadResponse(replies, nil)).Is(t, 200, word)
		})
	}
	all := func() {
		word := Unique("word")
		for _, exchange := range exchanges {
			exchange(word)
		}
	}
	for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(100 * time.Millisecond) {
		all()
	}
	time.Sleep(5 * time.Second)
	all()
}

func TestSilentStreamsSurviveLoadBalancersThatDropIdleConnections(t *testing.T) {
	t.Parallel()
	behind := NewRelay(t, SharedCluster(t).Addr)
	behind.IdleLimit = 3 * time.Second
	g := StartGateway(t, "pingInterval: 500ms", "--upstream-kubeconfig", behind.Open().InFrontOf(Enrolled(t)))
	before := NewRelay(t, g.Addr)
	before.IdleLimit = 3 * time.Second
	r := adminTrial(t, Account{Kubeconfig: before.Open().InFrontOf(g.AdminKubeconfig())}, "")

	// Neither client sends pings of its own, as a browser sends none.
	c := g.As(t, g.Admin())
	c.Addr = before.Addr
	watch := bufio.NewReader(c.Open(ConfigMaps(r.namespace) + "?watch=1").Body)
	shell := r.webSocket("/api/v1/namespaces/NS/pods/p/exec?command=cat&stdin=1&stdout=1", "v5.channel.k8s.io")
	output := make(chan []byte, 10)
	go func() {
		defer close(output)
		for {
			_, message, err := shell.ReadMessage()
			if err != nil {
				return
			}
			if len(message) > 1 { // The API server opens with an empty message.
				output <- message
			}
		}
	}()
	control := c.Dial() // The relay does cut what nobody keeps alive.

	time.Sleep(10 * time.Second)
	if got := control.Ask("GET /version"); got.Err == nil {
		t.Fatal("the relay left an idle connection open")
	}
	Check(t, shell.WriteMessage(websocket.BinaryMessage, []byte("\x00still here")))
	Equal(t, string(Receive(t, "the shell's output", output)), "\x01still here")
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", r.namespace, "create", "configmap", "late"))
	if event := Must(watch.ReadString('\n'))(t); !strings.HasPrefix(event, `{"type":"ADDED"`) {
		t.Fatalf("the watch's first bytes are %q", event)
	}
}

func TestKubectlFallsBackToSPDYWhenTheWebSocketIsRefused(t *testing.T) {
	t.Parallel()
	a := SharedGateway(t).NewAccount(t, "spdy-only")
	Allow(t, User(a.Name), `{apiGroups: [""], resources: [pods], verbs: [get]},
		{apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [create]}`)
	// On "open" it is the cluster that refuses the GET, and on "default" the gateway.
	for _, context := range []string{"open", "default"} {
		r := adminTrial(t, a.In(t, context), "")
		Equal(t, r.script("exec p -- echo works"), "works\nexit 0\n")
		Equal(t, r.run("kubectl", strings.NewReader("a"), nil, "attach", "-qi", "p"), "Aexit 0\n")
		ReadReply(http.Get(r.forward(nil))).Is(t, 200) //nolint:noctx // It is on loopback.
		for _, subresource := range []string{"exec", "attach", "portforward"} {
			r.used(subresource, "SPDY")
			refusal := FindEvent(t, func() string { return SharedGateway(t).AuditLog(t) }, r.namespace+"/pods/p/"+subresource, `"code":403`)
			Equal(t, refusal.Annotations["authorization.k8s.io/decision"], map[string]string{"open": "allow", "default": "forbid"}[context])
		}
	}
}

func TestAReadOnlyRoleOpensNoStream(t *testing.T) {
	t.Parallel()
	a := SharedGateway(t).NewAccount(t, "reader")
	Allow(t, User(a.Name),
		`{apiGroups: [""], resources: [pods, pods/log, pods/exec, pods/attach, pods/portforward, pods/proxy, services/proxy, nodes/proxy],
		verbs: [get, list, watch]}`)
	marker := filepath.Join(t.TempDir(), "ran")
	for _, context := range []string{"default", "front", "open"} {
		r := adminTrial(t, a.In(t, context), "echo readable")
		Equal(t, r.script("logs p"), "readable\nexit 0\n")
		for _, env := range protocols() {
			for _, args := range [][]string{{"exec", "p", "--", "touch", marker}, {"attach", "-q", "p"}, {"port-forward", "p", ":80"}} {
				Contains(t, r.run("kubectl", nil, env, args...), "cannot create resource", "exit 1")
			}
		}
		c, base := SharedGateway(t).As(t, a), "/clusters/"+context+"/api/v1"
		for _, proxy := range []string{
			"/namespaces/" + r.namespace + "/pods/p/proxy/", "/namespaces/" + r.namespace + "/services/s:80/proxy/",
			"/nodes/" + NodeName + "/proxy/healthz",
		} {
			c.Get(base+proxy).Is(t, 200)
			c.Raw("GET "+base+proxy, Upgrade()...).Is(t, 403, "cannot create")
			c.Raw("GET "+base+proxy, "Connection: keep-alive, upgrade", "Upgrade: spdy/3.1").Is(t, 403, "cannot create")
			// An API server takes any Connection header that holds the word as an upgrade.
			Equal(t, c.Raw("GET "+base+proxy, "Connection: x-upgrade", "Upgrade: websocket",
				"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==").Code, 200)
		}
	}
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the command ran")
	}
}
