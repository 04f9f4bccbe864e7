package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const nodeName = "demo-node"

// startNode plays a kubelet, so that there is a shell to record. It runs nothing: every exec gets the same text.
func startNode(ctx context.Context, cluster *lab.Cluster) (stop func(), _ error) {
	pair, err := cluster.CA.Server()
	if err != nil {
		return nil, err
	}
	cert, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	socket, err := (&net.ListenConfig{}).Listen(ctx, "unix", cluster.EgressSocket)
	if err != nil {
		return nil, err
	}
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(serveExec))
	kubelet.TLS = &tls.Config{
		Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAndVerifyClientCert,
		ClientCAs: pki.Pool(cluster.CA.Cert), MinVersion: tls.VersionTLS12,
	}
	kubelet.StartTLS()
	egress := &http.Server{Handler: tunnelTo(kubelet.Listener.Addr().String()), ReadHeaderTimeout: time.Minute}
	go func() { _ = egress.Serve(socket) }() // It ends with stop.
	// Nothing dials this address: the API server hands it to the egress socket.
	_, err = cluster.Admin.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}},
	}, metav1.CreateOptions{})
	return func() { _, _ = egress.Close(), kubelet.Config.Close() }, err
}

// tunnelTo joins every CONNECT to one address, whichever it asks for.
func tunnelTo(addr string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		target, err := (&net.Dialer{}).DialContext(r.Context(), "tcp", addr)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			_ = target.Close()
			return
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		pass := func(to, from net.Conn) {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		}
		go pass(target, client)
		pass(client, target)
	}
}

func serveExec(w http.ResponseWriter, r *http.Request) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, "the demo's node only plays execs", http.StatusBadRequest)
		return
	}
	remotecommand.ServeExec(w, r, stagedShell{}, "", "", "", nil, options, time.Minute, time.Minute, []string{"v4.channel.k8s.io"})
}

type stagedShell struct{}

func (stagedShell) ExecInContainer(_ context.Context, _, _, _ string, _ []string, _ io.Reader, out, _ io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	colour := func(code int, text string) string { return "\x1b[" + strconv.Itoa(code) + "m" + text + "\x1b[m" }
	for _, exchange := range [][2]string{
		{"cat /etc/motd", "The demo has no containers, so this shell is staged."},
		{
			"tail -n 2 orders.log", colour(32, "INFO") + "  order 1041 is paid\r\n" +
				colour(31, "ERROR") + " order 1042: there is no price for " + colour(33, "coffee"),
		},
	} {
		_, _ = fmt.Fprint(out, colour(36, "web"), " $ ")
		for _, key := range exchange[0] {
			time.Sleep(60 * time.Millisecond)
			_, _ = fmt.Fprint(out, string(key))
		}
		if _, err := fmt.Fprint(out, "\r\n", exchange[1], "\r\n"); err != nil {
			return err
		}
	}
	return nil
}
