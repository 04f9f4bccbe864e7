package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const (
	NodeName = "lab-node"
	// An API server will not proxy to a loopback address. Nothing ever dials this one:
	// the API server hands it to the node's egress socket, which dials loopback.
	podAddress = "192.0.2.1"
)

// Node is a small kubelet that runs real processes, and one web application that
// every pod on it seems to serve.
type Node struct {
	cluster *lab.Cluster
	// dir is where the processes run.
	dir string

	kubelet, App *httptest.Server
	egress       *http.Server
	// ports are those that the egress socket leads to.
	ports sync.Map
}

func PortOf(server *httptest.Server) int32 {
	addr, _ := server.Listener.Addr().(*net.TCPAddr)
	return int32(addr.Port)
}

func startNode(ctx context.Context, cluster *lab.Cluster, dir string) (*Node, error) {
	n := &Node{cluster: cluster, dir: dir, App: httptest.NewServer(http.HandlerFunc(serveApp))}
	pair, err := n.cluster.CA.Server()
	if err != nil {
		return nil, err
	}
	cert, _ := pair.TLS()
	n.kubelet = httptest.NewUnstartedServer(n.routes())
	// Only the API server may run commands here.
	n.kubelet.TLS = &tls.Config{
		Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: pki.Pool(n.cluster.CA.Cert),
	}
	n.kubelet.Config.ErrorLog = log.New(io.Discard, "", 0)
	n.kubelet.StartTLS()
	n.Expose(n.kubelet)
	n.Expose(n.App)

	socket, err := (&net.ListenConfig{}).Listen(ctx, "unix", n.cluster.EgressSocket)
	if err != nil {
		return nil, err
	}
	n.egress = &http.Server{Handler: http.HandlerFunc(n.connect)}
	go n.egress.Serve(socket)
	_, err = n.cluster.Admin.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: NodeName},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: podAddress}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: PortOf(n.kubelet)}},
		},
	}, metav1.CreateOptions{})
	return n, err
}

func (n *Node) Expose(server *httptest.Server) { n.ports.Store(fmt.Sprint(PortOf(server)), true) }

func (n *Node) stop() {
	n.egress.Close()
	for _, server := range []*httptest.Server{n.kubelet, n.App} {
		server.Config.Close()
	}
}

func (n *Node) dial(ctx context.Context, port string) (*net.TCPConn, error) {
	if _, known := n.ports.Load(port); !known {
		return nil, errors.New("nothing of the test's listens on port " + port)
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", "127.0.0.1:"+port)
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}

// connect is the pod network.
func (n *Node) connect(w http.ResponseWriter, r *http.Request) {
	_, port, _ := net.SplitHostPort(r.RequestURI)
	target, err := n.dial(r.Context(), port)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	conn, _, _ := http.NewResponseController(w).Hijack()
	io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	join(conn, target)
}

func join(stream io.ReadWriteCloser, target *net.TCPConn) {
	defer stream.Close()
	defer target.Close()
	go func() {
		io.Copy(target, stream)
		target.CloseWrite()
	}()
	io.Copy(stream, target)
}

func (n *Node) routes() http.Handler {
	const idle, setUp = time.Hour, 30 * time.Second
	protocols := []string{"v4.channel.k8s.io"}
	mux := http.NewServeMux()
	mux.HandleFunc("/{verb}/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("verb") == "containerLogs" {
			n.serveLogs(w, r)
			return
		}
		options, err := remotecommand.NewOptions(r)
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case r.PathValue("verb") == "exec":
			remotecommand.ServeExec(w, r, n, "", "", "", r.URL.Query()["command"], options, idle, setUp, protocols)
		default:
			remotecommand.ServeAttach(w, r, n, "", "", "", options, idle, setUp, protocols)
		}
	})
	mux.HandleFunc("/portForward/{namespace}/{pod}", func(w http.ResponseWriter, r *http.Request) {
		portforward.ServePortForward(w, r, n, "", "", &portforward.V4Options{}, idle, setUp, portforward.SupportedProtocols)
	})
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "the kubelet is ok") })
	return mux
}

// serveLogs runs the pod's command, which stands in its annotation.
func (n *Node) serveLogs(w http.ResponseWriter, r *http.Request) {
	pod, err := n.cluster.Admin.CoreV1().Pods(r.PathValue("namespace")).Get(r.Context(), r.PathValue("pod"), metav1.GetOptions{})
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	n.runProcess(r.Context(), []string{"sh", "-c", pod.Annotations["log"]}, nil, flushing{w}, nil)
}

type flushing struct{ http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	defer Flush(f.ResponseWriter)
	return f.ResponseWriter.Write(data)
}

func (n *Node) runProcess(ctx context.Context, command []string, in io.Reader, out, errOut io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, out, errOut
	if in != nil {
		// Not cmd.Stdin, with which Wait would wait for the client's end too.
		stdin, _ := cmd.StdinPipe()
		go func() {
			io.Copy(stdin, in)
			stdin.Close()
		}()
	}
	err := cmd.Run()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		return utilexec.CodeExitError{Err: err, Code: exit.ExitCode()}
	}
	return err
}

func (n *Node) ExecInContainer(ctx context.Context, _, _, _ string, command []string, in io.Reader, out, errOut io.WriteCloser,
	_ bool, sizes <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	if sizes != nil {
		// Unread, they would hold up the input behind them.
		go func() {
			for range sizes { //nolint:revive // There is no terminal to resize.
			}
		}()
	}
	return n.runProcess(ctx, command, in, out, errOut)
}

func (n *Node) AttachContainer(ctx context.Context, _, _, _ string, in io.Reader, out, errOut io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize,
) error {
	return n.runProcess(ctx, []string{"tr", "a-z", "A-Z"}, in, out, errOut)
}

func (n *Node) PortForward(ctx context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	target, err := n.dial(ctx, fmt.Sprint(port))
	if err == nil {
		join(stream, target)
	}
	return err
}

// serveApp says what it was asked.
func serveApp(w http.ResponseWriter, r *http.Request) {
	switch {
	case websocket.IsWebSocketUpgrade(r):
		conn, err := (&websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}).Upgrade(w, r, nil)
		for err == nil {
			var message []byte
			if _, message, err = conn.ReadMessage(); err == nil {
				err = conn.WriteMessage(websocket.TextMessage, []byte(strings.ToUpper(string(message))))
			} else {
				conn.Close()
			}
		}
	case r.URL.Path == "/moved":
		http.Redirect(w, r, "/new", http.StatusFound)
	case r.URL.Path == "/private":
		http.Error(w, "the app wants its own login", http.StatusUnauthorized)
	default:
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s custom=%s body=%s", r.Method, r.RequestURI, r.Header.Get("X-Custom"), body)
	}
}

// AddPod makes a running pod "p" on the node, whose log is a shell command's output,
// and a service "s" in front of it.
func AddPod(t testing.TB, namespace, logCommand string) {
	t.Helper()
	core, port, create := SharedCluster(t).Admin.CoreV1(), PortOf(SharedNode(t).App), metav1.CreateOptions{}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p", Annotations: map[string]string{"log": logCommand}},
		Spec: corev1.PodSpec{NodeName: NodeName, Containers: []corev1.Container{
			{Name: "c", Image: "none", Stdin: true, Ports: []corev1.ContainerPort{{ContainerPort: port}}},
		}},
	}
	// The namespace's service account comes a moment after it.
	Eventually(t, func() error { _, err := core.Pods(namespace).Create(t.Context(), pod, create); return err })
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: podAddress, ContainerStatuses: []corev1.ContainerStatus{
		{Name: "c", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}}
	Must(core.Pods(namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "-f", WriteFile(t, "service.yaml", fmt.Appendf(nil, `
apiVersion: v1
kind: Service
metadata: {name: s}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: s}
subsets: [{addresses: [{ip: %[1]s, targetRef: {kind: Pod, name: p, namespace: %[2]s}}], ports: [{port: %[3]d}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: s, labels: {kubernetes.io/service-name: s}}
addressType: IPv4
endpoints: [{addresses: [%[1]s], targetRef: {kind: Pod, name: p, namespace: %[2]s}}]
ports: [{port: %[3]d}]
`, podAddress, namespace, port))))
}
