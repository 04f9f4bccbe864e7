package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheFirstStartSaysWhatToTypeAndThatWorks(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "", "--upstream-kubeconfig", enrolled)
	_, advice, _ := strings.Cut(g.Log(), "In another terminal:\n\n")
	advice, _, _ = strings.Cut(advice, "\n\n")
	bin := t.TempDir()
	for _, name := range []string{"kubectl", "gatehouse"} {
		check(t, os.Symlink(theLab.Programs[name], filepath.Join(bin, name)))
	}
	typed := theLab.Run(t.Context(), lab.Command{Name: "sh", Args: []string{"-ec", advice}, Dir: t.TempDir(), Env: []string{"PATH=" + bin}})
	ok(t, typed)
	contains(t, typed.Stderr, "No resources found in default namespace")

	for name, want := range map[string]os.FileMode{"": 0o700, "admin.kubeconfig": 0o600, "pki/ca.key": 0o600, "pki/serving.key": 0o600, "pki/ca.crt": 0o644} {
		equal(t, must(os.Stat(g.Data(name)))(t).Mode().Perm(), want)
	}
	config := must(clientcmd.LoadFromFile(g.AdminKubeconfig()))(t)
	equal(t, config.CurrentContext, "default")
	equal(t, config.Clusters["default"].Server, g.URL()+"/clusters/default")
	equal(t, config.Clusters["gatehouse"].Server, g.URL()+"/gatehouse")
	if runtime.GOOS == "linux" {
		_, port, _ := net.SplitHostPort(g.Addr)
		equal(t, listeners(t, g.PID()), []string{port})
	}
}

// listeners returns a process's listening TCP ports and Unix sockets.
func listeners(t *testing.T, pid int) []string {
	t.Helper()
	proc := fmt.Sprintf("/proc/%d/", pid)
	owned := map[string]bool{}
	for _, fd := range must(os.ReadDir(proc + "fd"))(t) {
		target, _ := os.Readlink(proc + "fd/" + fd.Name())
		owned[strings.TrimSuffix(strings.TrimPrefix(target, "socket:["), "]")] = true
	}
	var found []string
	for _, table := range []string{"tcp", "tcp6", "unix"} {
		text, _ := os.ReadFile(proc + "net/" + table)
		for line := range strings.Lines(string(text)) {
			switch f := strings.Fields(line); {
			case table == "unix" && owned[f[6]] && f[3] == "00010000":
				found = append(found, f[len(f)-1])
			case table != "unix" && owned[f[9]] && f[3] == "0A":
				_, port, _ := strings.Cut(f[1], ":")
				found = append(found, fmt.Sprint(must(strconv.ParseUint(port, 16, 16))(t)))
			}
		}
	}
	return found
}

func TestARestartKeepsEverything(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "")
	token := g.newAccount(t, "stays", "dev")
	cert, revoked := g.certFor(t, token.name), g.tokenFor(t, token.name)
	ok(t, g.admin().cli(t, "token", "revoke", revoked.token))
	g.allowOwn(t, token, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}`)
	// One default is changed for good, and one is lost by accident.
	ok(t, g.admin().own(t, "patch", "clusterrolebinding", "gatehouse:self-service", "--type=merge", "-p",
		`{"subjects":[],"metadata":{"annotations":{"rbac.authorization.kubernetes.io/autoupdate":"false"}}}`))
	ok(t, g.admin().own(t, "delete", "clusterrole", "gatehouse:discovery"))
	// A third cannot be put right, which must not keep the gateway from starting.
	ok(t, g.admin().own(t, "delete", "clusterrolebinding", "gatehouse:admin"))
	ok(t, g.admin().ownFile(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "gatehouse:admin", finalizers: [example.com/stuck]}
roleRef: {kind: ClusterRole, name: other}
`, "create"))
	files := func() []string {
		return []string{readFile(t, g.AdminKubeconfig()), readFile(t, g.Data("pki/ca.crt")), readFile(t, g.Data("pki/serving.crt"))}
	}
	before := files()

	check(t, g.Stop())
	g.startAgain(t)
	equal(t, files(), before)
	contains(t, g.Log(), "cannot restore a default role")
	contains(t, ok(t, token.own(t, "get", "users")), token.name, "dev")
	ok(t, cert.cli(t, "user", "list"))
	g.as(t, revoked).get(usersPath).is(t, 401)
	g.as(t, token).get(tokensPath).is(t, 403)
}

func TestAdminKubeconfigGetsAnOperatorBackIn(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "")
	fresh := func(flags ...string) account {
		return account{}.issue(t, "system:admin", append([]string{"admin", "kubeconfig", "--data-dir", g.Data("")}, flags...)...)
	}
	first := readFile(t, g.AdminKubeconfig())
	ok(t, fresh().own(t, "delete", "clusterrolebindings,clusterroles", "--all"))
	equal(t, readFile(t, g.AdminKubeconfig()), first)

	check(t, os.Remove(g.AdminKubeconfig()))
	fresh("--ttl", "1s")
	time.Sleep(time.Second)
	fails(t, g.admin().cli(t, "user", "list"), "expired")
	fresh()
	ok(t, g.admin().cli(t, "user", "list"))

	check(t, g.Stop())
	offline := fresh("--ttl", "1h")
	if left := time.Until(must(offline.pair(t).TLS())(t).Leaf.NotAfter); left > time.Hour || left < 58*time.Minute {
		t.Fatalf("it lasts %s, want 1h", left)
	}
	fails(t, offline.cli(t, "user", "list"), "cannot reach the gateway")
	g.startAgain(t)
	ok(t, offline.cli(t, "user", "add", "back"))
}

func TestKubeconfigsFollowExternalURLAndABroughtCertificate(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "{}")
	g.addUser(t, "alice")
	_, port, _ := net.SplitHostPort(newRelay(t, g.Addr).open().addr)
	external := "https://localhost:" + port
	ca := must(lab.NewAuthority())(t)
	brought := must(ca.Server("localhost"))(t)
	for name, data := range map[string][]byte{"tls.crt": brought.Cert, "chain.crt": slices.Concat(brought.Cert, ca.Pair.Cert), "tls.key": brought.Key, "ca.crt": ca.Pair.Cert} {
		check(t, os.WriteFile(filepath.Join(g.Dir, name), data, 0o600))
	}
	for tls, trusted := range map[string]string{
		"{}": readFile(t, g.Data("pki/ca.crt")),
		"{certFile: tls.crt, keyFile: tls.key, caFile: ca.crt}": string(ca.Pair.Cert),
		"{certFile: chain.crt, keyFile: tls.key}":               string(ca.Pair.Cert),
		"{certFile: tls.crt, keyFile: tls.key}":                 string(brought.Cert),
	} {
		check(t, g.Stop())
		check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte("externalURL: "+external+"/\ntls: "+tls), 0o600))
		g.startAgain(t)
		for _, a := range []account{g.admin(), g.tokenFor(t, "alice"), g.certFor(t, "alice"), account{}.issue(t, "system:admin", "admin", "kubeconfig", "--data-dir", g.Data(""))} {
			config := a.config(t, "")
			equal(t, config.Host, external+"/gatehouse")
			equal(t, string(config.CAData), trusted)
			contains(t, ok(t, a.kubectl(t, "auth", "whoami")), a.name)
		}
	}
}

func TestAStartThatCannotWorkSaysWhyAndWritesNothing(t *testing.T) {
	t.Parallel()
	ca := must(lab.NewAuthority())(t)
	pair, other := must(ca.Server("example.com"))(t), must(ca.Server())(t)
	cert, key, otherKey := writeFile(t, "tls.crt", pair.Cert), writeFile(t, "tls.key", pair.Key), writeFile(t, "other.key", other.Key)
	cluster := func(server string, user clientcmdapi.AuthInfo, edits ...string) string {
		text := strings.NewReplacer(edits...).Replace(string(must(lab.Kubeconfig(server, nil, &user))(t)))
		return "clusters: [{kubeconfig: " + writeFile(t, "bad.kubeconfig", []byte(text)) + "}]"
	}
	server, token := "https://"+must(theLab.FreeAddr())(t), clientcmdapi.AuthInfo{Token: "t"}

	for name, c := range map[string]struct {
		config string
		why    []string
	}{
		"unknown key":                       {"storage: {prefx: /a}", []string{"gatehouse.yaml", "storage.prefx", "prefix"}},
		"several faults":                    {"externalURL: http://a\ndefaultCluster: b", []string{"externalURL: must have the form", "defaultCluster:"}},
		"missing kubeconfig":                {"clusters: [{kubeconfig: absent.yaml}]", []string{"clusters[0].kubeconfig", "absent.yaml", "no such file"}},
		"not a kubeconfig":                  {"clusters: [{kubeconfig: " + cert + "}]", []string{"tls.crt is not a kubeconfig"}},
		"no current context":                {cluster(server, token, "current-context: lab", ""), []string{"bad.kubeconfig", "use-context"}},
		"plain HTTP":                        {cluster("http://"+server[8:], token), []string{"https://"}},
		"unverified TLS":                    {cluster(server, token, "    server:", "    insecure-skip-tls-verify: true\n    server:"), []string{"insecure-skip-tls-verify", "certificate-authority"}},
		"no credential":                     {cluster(server, clientcmdapi.AuthInfo{}), []string{"no credential"}},
		"impersonating user":                {cluster(server, clientcmdapi.AuthInfo{Token: "t", Impersonate: "x"}), []string{"impersonates"}},
		"key of another pair":               {fmt.Sprintf("tls: {certFile: %s, keyFile: %s}", cert, otherKey), []string{"tls.certFile", "other.key", "does not match"}},
		"certificate elsewhere":             {fmt.Sprintf("tls: {certFile: %s, keyFile: %s}", cert, key), []string{"set externalURL"}},
		"front proxy without a certificate": {strings.Replace(cluster(server, token), "}]", ", handoff: requestHeader}]", 1), []string{"frontProxy.certFile"}},
		"issuer over HTTP":                  {"authentication: {jwt: [{issuer: {url: 'http://localhost', audiences: [a]}}]}", []string{"authentication.jwt[0].issuer.url", "authentication.jwt[0].claimMappings.username"}},
		"misspelt audit policy":             {"audit: {path: a.log, policyFile: " + writeFile(t, "p.yaml", []byte(auditEverything+"- {level: None, user: [a]}")) + "}", []string{"audit.policyFile", "rules[1].user", "users"}},
		"a key as a CA":                     {"authentication: {clientCAFiles: [" + key + "]}", []string{"authentication.clientCAFiles", "tls.key", "PEM"}},
	} {
		t.Run(name, func(t *testing.T) {
			file := writeFile(t, "gatehouse.yaml", []byte(c.config))
			fails(t, account{}.cli(t, "config", "check", file), c.why...)
			fails(t, account{}.cli(t, "serve", "--config", file, "--listen", server[8:]), c.why...)
			equal(t, len(must(os.ReadDir(filepath.Dir(file)))(t)), 1)
		})
	}

	data := filepath.Join(t.TempDir(), "data")
	serve := func(args ...string) lab.Result {
		return account{}.cli(t, append([]string{"serve", "--data-dir", data, "--listen", server[8:]}, args...)...)
	}
	fails(t, serve("--listen", theGateway.Addr), "listen: "+theGateway.Addr+" is already in use", "choose another")
	fails(t, serve("--upstream-kubeconfig", "absent"), "--upstream-kubeconfig", "absent")
	fails(t, serve("--config", "absent.yaml"), "absent.yaml")
	if _, err := os.Stat(data); err == nil {
		t.Fatal("the data folder was created")
	}
	before := readFile(t, theGateway.AdminKubeconfig())
	fails(t, serve("--data-dir", theGateway.Data("")), "is in use by another gateway", "--data-dir")
	equal(t, readFile(t, theGateway.AdminKubeconfig()), before)
	fails(t, serve("--data-dir", cert), "dataDir", "--data-dir")

	good := writeFile(t, "gatehouse.yaml", []byte("clusters: [{kubeconfig: "+enrolled+"}]"))
	ok(t, account{}.cli(t, "config", "check", good))
	equal(t, len(must(os.ReadDir(filepath.Dir(good)))(t)), 1)
}

func TestAClusterThatIsDownIsWaitedFor(t *testing.T) {
	t.Parallel()
	link, ops := newRelay(t, theCluster.Addr), must(theLab.FreeAddr())(t)
	g := startGateway(t, "storage: {maxStaleness: 3s}\nopsListen: "+ops, "--upstream-kubeconfig", link.inFrontOf(enrolled))
	contains(t, g.Log(), "its routes answer 503")
	a, ns := g.newAccount(t, "early"), newNamespace(t)
	binding := bind(t, ns, "view", user(a.name))
	c := g.as(t, a)
	c.get(configMaps(ns)).is(t, 503, `waiting for cluster "default"`)
	g.as(t, g.admin()).get("/version").is(t, 503)
	g.anonymous(t).get("/gatehouse/readyz").is(t, 200)
	for _, probe := range []string{"/livez", "/readyz"} {
		read(http.Get("http://"+ops+probe)).is(t, 200, "ok") //nolint:noctx // It is on loopback.
	}

	link.open()
	eventually(t, func() error { return c.get(configMaps(ns)).expect(200) })

	// What changes during an outage counts after it.
	link.cut()
	eventually(t, func() error { return c.get(configMaps(ns)).expect(503, "maxStaleness") })
	ok(t, clusterAdmin().kubectl(t, "-n", ns, "delete", "rolebinding", binding))
	link.open()
	eventually(t, func() error { return c.get(configMaps(ns)).expect(403, "refused by Gatehouse") })
}

func TestShutdownFinishesRequestsAndEndsStreams(t *testing.T) {
	t.Parallel()
	g, m, alice := mocked(t, "")
	arrived, release := make(chan bool), make(chan bool)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Upgrade") != "":
			io.Copy(io.Discard, switchProtocols(w, r))
		case r.URL.Query().Has("watch"):
			flush(w)
			<-r.Context().Done()
		default:
			close(arrived)
			<-release
			io.WriteString(w, "finished")
		}
	})
	c := g.as(t, alice)
	watch, ownWatch, shell := c.open("/api/v1/pods?watch=1"), c.open(tokensPath+"?watch=1"), c.dial()
	shell.ask("GET /api/v1/namespaces/a/pods/b/exec", upgrade()...).is(t, 101)
	slow := make(chan reply)
	go func() { slow <- c.get("/api/v1/pods") }()
	receive(t, "the slow request", arrived)

	g.Signal(syscall.SIGTERM)
	for _, stream := range []io.Reader{watch.Body, ownWatch.Body, bufio.NewReader(shell)} {
		must(io.ReadAll(stream))(t)
	}
	if got := g.anonymous(t).get("/gatehouse/readyz"); got.err == nil {
		t.Errorf("a new connection was answered: %v", got)
	}
	close(release)
	receive(t, "the slow reply", slow).is(t, 200, "finished")
	check(t, g.Wait())
}
