package harness

import (
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const SessionsPath = "/gatehouse/apis/gatehouse.auth/v1/sessions"

// LiveStreams is one open stream of each kind; a channel closes when its stream does.
type LiveStreams map[string]chan struct{}

func (l LiveStreams) Follow(kind string, stream io.Reader) {
	ended := make(chan struct{})
	l[kind] = ended
	go func() {
		io.Copy(io.Discard, stream)
		close(ended)
	}()
}

func OpenStreams(c *Caller, namespace string) LiveStreams {
	c.T.Helper()
	open, pod := LiveStreams{}, "/api/v1/namespaces/"+namespace+"/pods/p/"
	open.Follow("watch", c.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	open.Follow("log", c.Stream(pod+"log?follow=true").Body)
	command := "Sec-WebSocket-Protocol: v5.channel.k8s.io"
	for kind, request := range map[string][]string{
		"websocket watch": append([]string{"GET " + ConfigMaps(namespace) + "?watch=1"}, Upgrade("Origin: https://"+c.Addr)...),
		"websocket exec":  append([]string{"GET " + pod + "exec?command=cat&stdin=true&stdout=true"}, Upgrade(command)...),
		"SPDY exec": append([]string{
			"POST " + pod + "exec?command=cat&stdin=true&stdout=true", "X-Stream-Protocol-Version: v4.channel.k8s.io",
		}, SPDY()...),
		"attach":       append([]string{"GET " + pod + "attach?stdin=true&stdout=true"}, Upgrade(command)...),
		"port-forward": append([]string{"POST " + pod + "portforward", "X-Stream-Protocol-Version: portforward.k8s.io"}, SPDY()...),
	} {
		w := c.Dial()
		w.Ask(request[0], request[1:]...).Is(c.T, http.StatusSwitchingProtocols)
		// Otherwise the test's own deadline would pass for the gateway's doing.
		Check(c.T, w.SetDeadline(time.Time{}))
		open.Follow(kind, w.Reader)
	}
	return open
}

// Stream is open without the client's timeout.
func (c *Caller) Stream(path string, headers ...string) *http.Response {
	c.T.Helper()
	patient := *c
	patient.Client = &http.Client{Transport: c.Client.Transport}
	return patient.Open(path, headers...)
}

func (l LiveStreams) AllEnd(t testing.TB) {
	t.Helper()
	// Shorter than the 30 s after which a kubelet gives up on a silent SPDY client.
	deadline := time.After(20 * time.Second)
	for kind, ended := range l {
		select {
		case <-ended:
		case <-deadline:
			t.Fatalf("the %s stayed open", kind)
		}
	}
}

func (l LiveStreams) AllOpen(t testing.TB) {
	t.Helper()
	for kind, ended := range l {
		select {
		case <-ended:
			t.Fatalf("the %s was closed", kind)
		default:
		}
	}
}

func (g *Gateway) Sessions(t testing.TB, name string) []v1.Session {
	t.Helper()
	return Decode[v1.SessionList](t, g.As(t, g.Admin()).Get(SessionsPath+"?fieldSelector=status.user="+name).Is(t, 200).Body).Items
}

// AwaitRight waits for a binding to reach both the gateway and the cluster.
func (c *Caller) AwaitRight(namespace string) *Caller {
	c.T.Helper()
	Eventually(c.T, func() error { return c.Get(ConfigMaps(namespace)).Expect(200) })
	return c
}

const ExecPath = "/api/v1/namespaces/a/pods/b/exec"

func SPDY() []string { return []string{"Connection: Upgrade", "Upgrade: SPDY/3.1"} }

func Noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
