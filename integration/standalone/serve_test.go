package standalone

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestARestartKeepsEverything(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	token := g.NewAccount(t, "stays", "dev")
	cert, revoked := g.CertFor(t, token.Name), g.TokenFor(t, token.Name)
	OK(t, g.Admin().CLI(t, "token", "revoke", revoked.Token))
	g.AllowOwn(t, token, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}`)
	// One default is changed for good, and one is lost by accident.
	OK(t, g.Admin().Own(t, "patch", "clusterrolebinding", "gatehouse:self-service", "--type=merge", "-p",
		`{"subjects":[],"metadata":{"annotations":{"rbac.authorization.kubernetes.io/autoupdate":"false"}}}`))
	OK(t, g.Admin().Own(t, "delete", "clusterrole", "gatehouse:discovery"))
	// A third cannot be put right, which must not keep the gateway from starting.
	OK(t, g.Admin().Own(t, "delete", "clusterrolebinding", "gatehouse:admin"))
	OK(t, g.Admin().OwnFile(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "gatehouse:admin", finalizers: [example.com/stuck]}
roleRef: {kind: ClusterRole, name: other}
`, "create"))
	files := func() []string {
		return []string{ReadFile(t, g.AdminKubeconfig()), ReadFile(t, g.Data("pki/ca.crt")), ReadFile(t, g.Data("pki/serving.crt"))}
	}
	before := files()

	Check(t, g.Stop())
	g.StartAgain(t)
	Equal(t, files(), before)
	Contains(t, g.Log(), "cannot restore a default role")
	Contains(t, OK(t, token.Own(t, "get", "users")), token.Name, "dev")
	OK(t, cert.CLI(t, "user", "list"))
	g.As(t, revoked).Get(UsersPath).Is(t, 401)
	g.As(t, token).Get(TokensPath).Is(t, 403)
}

func TestAdminKubeconfigGetsAnOperatorBackIn(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	fresh := func(flags ...string) Account {
		return Account{}.Issue(t, "system:admin", append([]string{"admin", "kubeconfig", "--data-dir", g.Data("")}, flags...)...)
	}
	first := ReadFile(t, g.AdminKubeconfig())
	OK(t, fresh().Own(t, "delete", "clusterrolebindings,clusterroles", "--all"))
	Equal(t, ReadFile(t, g.AdminKubeconfig()), first)

	Check(t, os.Remove(g.AdminKubeconfig()))
	fresh("--ttl", "1s")
	time.Sleep(time.Second)
	Fails(t, g.Admin().CLI(t, "user", "list"), "expired")
	fresh()
	OK(t, g.Admin().CLI(t, "user", "list"))

	Check(t, g.Stop())
	offline := fresh("--ttl", "1h")
	if left := time.Until(Must(offline.Pair(t).TLS())(t).Leaf.NotAfter); left > time.Hour || left < 58*time.Minute {
		t.Fatalf("it lasts %s, want 1h", left)
	}
	Fails(t, offline.CLI(t, "user", "list"), "cannot reach the gateway")
	g.StartAgain(t)
	OK(t, offline.CLI(t, "user", "add", "back"))
}

func TestKubeconfigsFollowExternalURLAndABroughtCertificate(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "{}")
	g.AddUser(t, "alice")
	_, port, _ := net.SplitHostPort(NewRelay(t, g.Addr).Open().Addr)
	external := "https://localhost:" + port
	ca := Must(lab.NewAuthority())(t)
	brought := Must(ca.Server("localhost"))(t)
	for name, data := range map[string][]byte{
		"tls.crt": brought.Cert, "chain.crt": slices.Concat(brought.Cert, ca.Pair.Cert), "tls.key": brought.Key, "ca.crt": ca.Pair.Cert,
	} {
		Check(t, os.WriteFile(filepath.Join(g.Dir, name), data, 0o600))
	}
	for tls, trusted := range map[string]string{
		"{}": ReadFile(t, g.Data("pki/ca.crt")),
		"{certFile: tls.crt, keyFile: tls.key, caFile: ca.crt}": string(ca.Pair.Cert),
		"{certFile: chain.crt, keyFile: tls.key}":               string(ca.Pair.Cert),
		"{certFile: tls.crt, keyFile: tls.key}":                 string(brought.Cert),
	} {
		Check(t, g.Stop())
		Check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte("externalURL: "+external+"/\ntls: "+tls), 0o600))
		g.StartAgain(t)
		for _, a := range []Account{
			g.Admin(), g.TokenFor(t, "alice", "--ttl", "1h"), g.CertFor(t, "alice"),
			Account{}.Issue(t, "system:admin", "admin", "kubeconfig", "--data-dir", g.Data("")),
		} {
			config := a.Config(t, "")
			Equal(t, config.Host, external+"/gatehouse")
			Equal(t, string(config.CAData), trusted)
			Contains(t, OK(t, a.Kubectl(t, "auth", "whoami")), a.Name)
		}
	}
}

func TestShutdownFinishesRequestsAndEndsStreams(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	arrived, release := make(chan bool), make(chan bool)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Upgrade") != "":
			io.Copy(io.Discard, SwitchProtocols(w, r))
		case r.URL.Query().Has("watch"):
			Flush(w)
			<-r.Context().Done()
		default:
			close(arrived)
			<-release
			io.WriteString(w, "finished")
		}
	})
	c := g.As(t, alice)
	watch, ownWatch, shell := c.Open("/api/v1/pods?watch=1"), c.Open(TokensPath+"?watch=1"), c.Dial()
	shell.Ask("GET /api/v1/namespaces/a/pods/b/exec", Upgrade()...).Is(t, 101)
	slow := make(chan Reply)
	go func() { slow <- c.Get("/api/v1/pods") }()
	Receive(t, "the slow request", arrived)

	g.Signal(syscall.SIGTERM)
	for _, stream := range []io.Reader{watch.Body, ownWatch.Body, bufio.NewReader(shell)} {
		Must(io.ReadAll(stream))(t)
	}
	if got := g.Anonymous(t).Get("/gatehouse/readyz"); got.Err == nil {
		t.Errorf("a new connection was answered: %v", got)
	}
	close(release)
	Receive(t, "the slow reply", slow).Is(t, 200, "finished")
	Check(t, g.Wait())
}
