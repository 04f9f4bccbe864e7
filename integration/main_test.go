package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// What all tests share. TestMain sets these, and nothing changes them after.
var (
	theLab     *lab.Lab
	theEtcd    *lab.Etcd
	theCluster *lab.Cluster
	// enrolled is the kubeconfig that `gatehouse cluster enroll` wrote for theCluster.
	enrolled string
	// theGateway has theCluster, enrolled, three times: as "default" by impersonation, as "front"
	// by front-proxy headers, and as "open" in the Upstream mode with none of its own
	// identities. It accepts certificates of partnerCA.
	theGateway *gateway
	partnerCA  *lab.Authority
	theNode    *node
	serial     atomic.Int64
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	ctx := context.Background()
	klog.SetLogger(logr.Discard()) // The test kubelet's libraries complain of every stream that is cut.
	if theLab, err = lab.New(ctx, programs.ForTests()...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, theLab.Close()) }()
	if theEtcd, err = theLab.StartEtcd(ctx); err != nil {
		return err
	}
	if theCluster, err = theLab.StartCluster(ctx, theEtcd); err != nil {
		return err
	}
	if enrolled, err = theLab.Enroll(ctx, theCluster, "gatehouse", ""); err != nil {
		return err
	}
	if theNode, err = startNode(ctx); err != nil {
		return err
	}
	defer theNode.stop()
	if partnerCA, err = lab.NewAuthority(); err != nil {
		return err
	}
	partnerFile := filepath.Join(theLab.Dir, "partner.crt")
	if err := os.WriteFile(partnerFile, partnerCA.Pair.Cert, 0o600); err != nil {
		return err
	}
	frontProxy := fmt.Sprintf("handoff: requestHeader, frontProxy: {certFile: %s, keyFile: %s}", theCluster.FrontProxyCert, theCluster.FrontProxyKey)
	front, err := theLab.Enroll(ctx, theCluster, "gatehouse-front", "clusters: [{"+frontProxy+"}]")
	if err != nil {
		return err
	}
	dir, err := theLab.NewDir("gateway")
	if err != nil {
		return err
	}
	theGateway, err = launch(ctx, dir, fmt.Sprintf(`
authentication: {clientCAFiles: [%s]}
audit: {path: audit.log}
allowedOrigins: [https://console.example.com]
defaultCluster: default
clusters:
- {name: default, kubeconfig: %[2]s, clientCAFiles: [%[3]s]}
- {name: front, kubeconfig: %[4]s, clientCAFiles: [%[3]s], %[5]s}
- {name: open, kubeconfig: %[2]s, tokenReview: {enabled: false}, authorization: {modes: [RBAC, Upstream]}}
`, partnerFile, enrolled, theCluster.CAFile, front, frontProxy))
	if err != nil {
		return err
	}
	if m.Run() != 0 {
		err = errors.New("tests failed")
	}
	return errors.Join(err, theGateway.stop())
}

// unique returns a name that no other test uses.
func unique(prefix string) string { return fmt.Sprintf("%s-%d", prefix, serial.Add(1)) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must unwraps a result: must(os.ReadFile(name))(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// patience bounds every wait. It is no speed target: only a hang reaches it.
const patience = 45 * time.Second

func eventually(t testing.TB, condition func() error) {
	t.Helper()
	check(t, lab.Eventually(t.Context(), patience, condition))
}

func receive[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	check(t, containing(text, parts...))
}

func containing(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("missing %q in:\n%s", part, text)
		}
	}
	return nil
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if at := strings.Index(text, part); at >= 0 {
			t.Fatalf("unwanted %q in: …%s…", part, text[max(0, at-300):min(len(text), at+300)])
		}
	}
}

// ok returns the output of a command that must have succeeded.
func ok(t testing.TB, result lab.Result) string {
	t.Helper()
	check(t, result.Err())
	return result.Stdout
}

// fails demands a failure that says certain things, and no result.
func fails(t testing.TB, result lab.Result, parts ...string) {
	t.Helper()
	if result.Code != 1 {
		t.Fatalf("exit code %d, want 1; it printed:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	contains(t, result.Stderr, parts...)
}

func writeFile(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	return string(must(os.ReadFile(path))(t))
}
