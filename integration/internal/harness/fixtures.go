package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// Main runs a package's tests, and then stops the fixtures that they started.
func Main(m *testing.M) {
	klog.SetLogger(logr.Discard()) // The test kubelet's libraries complain of every stream that is cut.
	code := m.Run()
	if err := stopFixtures(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		code = 1
	}
	os.Exit(code)
}

// MainWithoutControlPlane is Main for a package that must stay cheap: a test that asks for the control plane fails.
func MainWithoutControlPlane(m *testing.M) {
	sharedCluster = func() (*lab.Cluster, error) {
		return nil, errors.New("this package has no control plane; move the test to integration/cluster")
	}
	Main(m)
}

// Lab returns the scratch folder and the programs, among them the gateway that is built from the checkout.
func Lab(t testing.TB) *lab.Lab {
	t.Helper()
	return Must(sharedLab())(t)
}

// Program returns the path of one of the lab's programs, and installs it first if need be.
func Program(t testing.TB, name string) string {
	t.Helper()
	return Must(Lab(t).Program(name))(t)
}

// SharedEtcd returns the etcd in which each test uses a prefix of its own.
func SharedEtcd(t testing.TB) *lab.Etcd {
	t.Helper()
	return Must(sharedEtcd())(t)
}

// SharedCluster returns the control plane. Its start takes seconds, so ask for it before anything that is timed.
func SharedCluster(t testing.TB) *lab.Cluster {
	t.Helper()
	return Must(sharedCluster())(t)
}

// Enrolled returns the kubeconfig that `gatehouse cluster enroll` wrote for the shared cluster.
func Enrolled(t testing.TB) string {
	t.Helper()
	return Must(enrolled())(t)
}

// SharedNode returns the test kubelet, which is the shared cluster's one node.
func SharedNode(t testing.TB) *Node {
	t.Helper()
	return Must(sharedNode())(t)
}

// PartnerCA returns a CA whose client certificates the shared gateway accepts.
func PartnerCA(t testing.TB) *lab.Authority {
	t.Helper()
	return Must(partnerCA())(t)
}

// SharedGateway returns a gateway that has the shared cluster, enrolled, three times: as "default" by impersonation, as "front"
// by front-proxy headers, and as "open" in the Upstream mode with none of its own identities.
func SharedGateway(t testing.TB) *Gateway {
	t.Helper()
	return Must(sharedGateway())(t)
}

// The fixtures outlive the test that starts them, so none uses that test's context.
var (
	sharedLab     = sync.OnceValues(startLab)
	sharedEtcd    = sync.OnceValues(startEtcd)
	sharedCluster = sync.OnceValues(startCluster)
	enrolled      = sync.OnceValues(func() (string, error) { return enroll("gatehouse", "") })
	sharedNode    = sync.OnceValues(startSharedNode)
	partnerCA     = sync.OnceValues(lab.NewAuthority)
	sharedGateway = sync.OnceValues(startSharedGateway)
)

var (
	stopsMu sync.Mutex
	stops   []func() error
)

func stopAtExit(stop func() error) {
	stopsMu.Lock()
	defer stopsMu.Unlock()
	stops = append(stops, stop)
}

// stopFixtures stops the last started first.
func stopFixtures() (err error) {
	stopsMu.Lock()
	defer stopsMu.Unlock()
	for _, stop := range slices.Backward(stops) {
		err = errors.Join(err, stop())
	}
	return err
}

func startLab() (*lab.Lab, error) {
	l, err := lab.New(context.Background())
	if err != nil {
		return nil, err
	}
	stopAtExit(l.Close)
	return l, nil
}

func startEtcd() (*lab.Etcd, error) {
	l, err := sharedLab()
	if err != nil {
		return nil, err
	}
	return l.StartEtcd(context.Background())
}

func startCluster() (*lab.Cluster, error) {
	l, err := sharedLab()
	if err != nil {
		return nil, err
	}
	etcd, err := sharedEtcd()
	if err != nil {
		return nil, err
	}
	return l.StartCluster(context.Background(), etcd)
}

func labAndCluster() (*lab.Lab, *lab.Cluster, error) {
	cluster, err := sharedCluster()
	if err != nil {
		return nil, nil, err
	}
	l, err := sharedLab()
	return l, cluster, err
}

func enroll(namespace, config string) (string, error) {
	l, cluster, err := labAndCluster()
	if err != nil {
		return "", err
	}
	return l.Enroll(context.Background(), cluster, namespace, config)
}

func startSharedNode() (*Node, error) {
	l, cluster, err := labAndCluster()
	if err != nil {
		return nil, err
	}
	n, err := startNode(context.Background(), cluster, l.Dir)
	if err != nil {
		return nil, err
	}
	stopAtExit(func() error {
		n.stop()
		return nil
	})
	return n, nil
}

const sharedGatewayConfig = `
authentication: {clientCAFiles: [%s]}
audit: {path: audit.log}
allowedOrigins: [https://console.example.com]
defaultCluster: default
clusters:
- {name: default, kubeconfig: %[2]s, clientCAFiles: [%[3]s]}
- {name: front, kubeconfig: %[4]s, clientCAFiles: [%[3]s], %[5]s}
- {name: open, kubeconfig: %[2]s, tokenReview: {enabled: false}, authorization: {modes: [RBAC, Upstream]}}
`

func startSharedGateway() (*Gateway, error) {
	l, cluster, err := labAndCluster()
	if err != nil {
		return nil, err
	}
	partner, err := partnerCA()
	if err != nil {
		return nil, err
	}
	partnerFile := filepath.Join(l.Dir, "partner.crt")
	if err := os.WriteFile(partnerFile, partner.Pair.Cert, 0o600); err != nil {
		return nil, err
	}
	impersonating, err := enrolled()
	if err != nil {
		return nil, err
	}
	frontProxy := fmt.Sprintf("handoff: requestHeader, frontProxy: {certFile: %s, keyFile: %s}",
		cluster.FrontProxyCert, cluster.FrontProxyKey)
	front, err := enroll("gatehouse-front", "clusters: [{"+frontProxy+"}]")
	if err != nil {
		return nil, err
	}
	dir, err := l.NewDir("gateway")
	if err != nil {
		return nil, err
	}
	console, err := l.FreeAddr()
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(sharedGatewayConfig, partnerFile, impersonating, cluster.CAFile, front, frontProxy) +
		ConsoleForPasskeys(console, console)
	g, err := launch(context.Background(), l, dir, config)
	if err != nil {
		return nil, err
	}
	stopAtExit(g.StopCleanly)
	return g, nil
}
