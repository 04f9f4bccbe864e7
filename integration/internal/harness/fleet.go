package harness

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const (
	ClustersPath      = OwnPath + "clusters"
	FleetBindingsPath = OwnPath + "fleetbindings"
)

// AddCluster returns the file of the join token.
func (g *Gateway) AddCluster(t testing.TB, name string, flags ...string) string {
	t.Helper()
	return WriteFile(t, "token", []byte(OK(t, g.Admin().CLI(t, append([]string{"cluster", "add", name}, flags...)...))))
}

func (g *Gateway) ClusterNamed(t testing.TB, name string) v1.Cluster {
	t.Helper()
	return Decode[v1.Cluster](t, g.As(t, g.Admin()).Get(ClustersPath+"/"+name).Is(t, 200).Body)
}

// AwaitConnectors waits until a cluster has so many, and with any until it is served.
func (g *Gateway) AwaitConnectors(t testing.TB, name string, count int32) {
	t.Helper()
	admin := g.As(t, g.Admin())
	Eventually(t, func() error {
		status := Decode[v1.Cluster](t, admin.Get(ClustersPath+"/"+name).Is(t, 200).Body).Status
		if status.Connectors != count || status.Connected != (count > 0) {
			return fmt.Errorf("cluster %s has the status %+v, want %d connectors", name, status, count)
		}
		return nil
	})
}

// Connector is how `gatehouse connector` is run, and once it has been started its process.
type Connector struct {
	*lab.Process
	// Addr is where it finds the gateway.
	Addr, CAFile, TokenFile, StateDir string
	Args, Env                         []string
}

// ConnectorFor is one outside the shared cluster, with a state of its own.
func (g *Gateway) ConnectorFor(t testing.TB, tokenFile string) Connector {
	t.Helper()
	c := g.connector(t, tokenFile)
	c.Args = []string{"--kubeconfig", SharedCluster(t).AdminKubeconfig}
	return c
}

func (g *Gateway) connector(t testing.TB, tokenFile string) Connector {
	return Connector{Addr: g.Addr, CAFile: g.Data("pki/ca.crt"), TokenFile: tokenFile, StateDir: filepath.Join(t.TempDir(), "state")}
}

// ConnectorIn is one in a pod of a mock, which plays the cluster with some UID for it.
func (g *Gateway) ConnectorIn(t testing.TB, m *Mock, uid, tokenFile string) Connector {
	t.Helper()
	m.AnswerComponent("connector", ServeConnector)
	m.AnswerComponent("project-cache", ServeNoNamespaces)
	c := g.connector(t, tokenFile)
	account := filepath.Dir(WriteFile(t, "token", []byte(uid)))
	Check(t, os.WriteFile(filepath.Join(account, "ca.crt"), m.CA.Pair.Cert, 0o600))
	host, port, _ := net.SplitHostPort(m.Listener.Addr().String())
	c.Args = []string{"--service-account-dir", account}
	c.Env = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	return c
}

// ServeConnector takes a connector's token for its cluster's UID, and issues tokens that name that, the account and a serial number.
func ServeConnector(w http.ResponseWriter, r *http.Request) {
	uid := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	w.Header().Set("Content-Type", "application/json")
	if account, isToken := strings.CutSuffix(r.URL.Path, "/token"); isToken {
		fmt.Fprintf(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenRequest","status":{"token":%q}}`,
			Unique(uid+"/"+filepath.Base(account)))
		return
	}
	fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"kube-system","uid":%q}}`, uid)
}

func (c Connector) command() lab.Command {
	args := []string{"connector", "--gateway", "https://" + c.Addr, "--token-file", c.TokenFile, "--state-dir", c.StateDir,
		"--log-level=debug"}
	if c.CAFile != "" {
		args = append(args, "--ca-file", c.CAFile)
	}
	return lab.Command{Name: "gatehouse", Args: slices.Concat(args, c.Args), Env: c.Env}
}

// Run is for one that is refused.
func (c Connector) Run(t testing.TB) lab.Result { return Lab(t).Run(t.Context(), c.command()) }

// Start does not wait for it to connect.
func (c Connector) Start(t testing.TB) *Connector {
	t.Helper()
	process := Must(Lab(t).StartCommand(c.command()))(t)
	c.Process = process
	t.Cleanup(func() {
		process.Kill()
		if log := process.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("a connector logged:\n%s", log)
		} else if t.Failed() {
			t.Logf("a connector's log ends:\n%s", log[max(0, len(log)-2000):])
		}
	})
	return &c
}

// Via returns the same connector with another way to the gateway.
func (c Connector) Via(addr string) Connector {
	c.Addr = addr
	return c
}

// AwaitRefusal demands that the process ends by itself, and says certain things.
func (c *Connector) AwaitRefusal(t testing.TB, parts ...string) {
	t.Helper()
	Receive(t, "the connector's end", c.Done())
	Contains(t, fmt.Sprint(c.Wait()), append(parts, "exit code 1")...)
}

// Join adds the shared cluster under a name, and returns its connector once it is served.
func (g *Gateway) Join(t testing.TB, name string, flags ...string) *Connector {
	t.Helper()
	c := g.ConnectorFor(t, g.AddCluster(t, name, flags...)).Start(t)
	g.AwaitConnectors(t, name, 1)
	return c
}

// JoinMock is Join for a mock, which plays a cluster whose UID is its name.
func (g *Gateway) JoinMock(t testing.TB, m *Mock, name string, flags ...string) *Connector {
	t.Helper()
	c := g.ConnectorIn(t, m, name, g.AddCluster(t, name, flags...)).Start(t)
	g.AwaitConnectors(t, name, 1)
	return c
}

// StartFleetPair starts two replicas with no cluster.
func StartFleetPair(t testing.TB, config string) (one, other *Replica) {
	t.Helper()
	config = OnEtcd(t, SharedEtcd(t).Addr, "/"+Unique("fleet"), "") + config
	one = StartReplica(t, nil, config)
	return one, StartReplica(t, []*Replica{one}, config)
}

// StartIsolated starts a gateway in a network namespace that has only its own loopback.
func StartIsolated(t testing.TB, config string) *Gateway {
	t.Helper()
	Check(t, Lab(t).Build(t.Context(), "isolated", "./integration/cmd/isolated"))
	dir := Must(Lab(t).NewDir("gateway"))(t)
	script := filepath.Join(dir, "isolated")
	Check(t, os.WriteFile(script, fmt.Appendf(nil,
		"#!/bin/sh\nfor a; do [ \"$last\" = --listen ] && addr=$a; last=$a; done\nexec %q \"$addr\" %q \"$@\"\n",
		Program(t, "isolated"), Program(t, "gatehouse")), 0o700))
	return startIn(t, Lab(t).Replacing(dir, "gatehouse", script), dir, config)
}

func FleetBindingManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: FleetBinding, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// AwaitFleetBinding waits until its status is that of its spec, with so many clusters ready of so many, and with some words.
func (g *Gateway) AwaitFleetBinding(t testing.TB, name string, ready, clusters int32, parts ...string) {
	t.Helper()
	admin := g.As(t, g.Admin())
	Eventually(t, func() error {
		b := Decode[v1.FleetBinding](t, admin.Get(FleetBindingsPath+"/"+name).Is(t, 200).Body)
		var err error
		if b.Status.ObservedGeneration != b.Generation || b.Status.ReadyClusters != ready || b.Status.Clusters != clusters {
			err = fmt.Errorf("generation %d has the status %+v, want %d/%d", b.Generation, b.Status, ready, clusters)
		}
		return errors.Join(err, Containing(fmt.Sprint(b.Status.Problems), parts...))
	})
}
