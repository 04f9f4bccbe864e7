package cluster

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheFirstStartSaysWhatToTypeAndThatWorks(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t))
	_, advice, _ := strings.Cut(g.Log(), "In another terminal:\n\n")
	advice, _, _ = strings.Cut(advice, "\n\n")
	bin := t.TempDir()
	for _, name := range []string{"kubectl", "gatehouse"} {
		Check(t, os.Symlink(Program(t, name), filepath.Join(bin, name)))
	}
	typed := Lab(t).Run(t.Context(), lab.Command{Name: "sh", Args: []string{"-ec", advice}, Dir: t.TempDir(), Env: []string{"PATH=" + bin}})
	OK(t, typed)
	Contains(t, typed.Stderr, "No resources found in default namespace")

	for name, want := range map[string]os.FileMode{
		"": 0o700, "admin.kubeconfig": 0o600, "pki/ca.key": 0o600, "pki/serving.key": 0o600, "pki/ca.crt": 0o644,
	} {
		Equal(t, Must(os.Stat(g.Data(name)))(t).Mode().Perm(), want)
	}
	config := Must(clientcmd.LoadFromFile(g.AdminKubeconfig()))(t)
	Equal(t, config.CurrentContext, "default")
	Equal(t, config.Clusters["default"].Server, g.URL()+"/clusters/default")
	Equal(t, config.Clusters["gatehouse"].Server, g.URL()+"/gatehouse")
	if runtime.GOOS == "linux" {
		_, port, _ := net.SplitHostPort(g.Addr)
		Equal(t, listeners(t, g.PID()), []string{port})
	}
}

// listeners returns a process's listening TCP ports and Unix sockets.
func listeners(t *testing.T, pid int) []string {
	t.Helper()
	proc := fmt.Sprintf("/proc/%d/", pid)
	owned := map[string]bool{}
	for _, fd := range Must(os.ReadDir(proc + "fd"))(t) {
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
				found = append(found, fmt.Sprint(Must(strconv.ParseUint(port, 16, 16))(t)))
			}
		}
	}
	return found
}

func TestAStartThatCannotWorkSaysWhyAndWritesNothing(t *testing.T) {
	t.Parallel()
	ca := Must(lab.NewAuthority())(t)
	pair, other := Must(ca.Server("example.com"))(t), Must(ca.Server())(t)
	cert, key, otherKey := WriteFile(t, "tls.crt", pair.Cert), WriteFile(t, "tls.key", pair.Key), WriteFile(t, "other.key", other.Key)
	cluster := func(server string, user clientcmdapi.AuthInfo, edits ...string) string {
		text := strings.NewReplacer(edits...).Replace(string(Must(lab.Kubeconfig(server, nil, &user))(t)))
		return "clusters: [{kubeconfig: " + WriteFile(t, "bad.kubeconfig", []byte(text)) + "}]"
	}
	server, token := "https://"+Must(Lab(t).FreeAddr())(t), clientcmdapi.AuthInfo{Token: "t"}

	for name, c := range map[string]struct {
		config string
		why    []string
	}{
		"unknown key": {"storage: {prefx: /a}", []string{"gatehouse.yaml", "storage.prefx", "prefix"}},
		"several faults": {
			"externalURL: http://a\ndefaultCluster: b", []string{"externalURL: must have the form", "defaultCluster:"},
		},
		"missing kubeconfig": {
			"clusters: [{kubeconfig: absent.yaml}]", []string{"clusters[0].kubeconfig", "absent.yaml", "no such file"},
		},
		"not a kubeconfig": {"clusters: [{kubeconfig: " + cert + "}]", []string{"tls.crt is not a kubeconfig"}},
		"no current context": {
			cluster(server, token, "current-context: lab", ""), []string{"bad.kubeconfig", "use-context"},
		},
		"plain HTTP": {cluster("http://"+server[8:], token), []string{"https://"}},
		"unverified TLS": {
			cluster(server, token, "    server:", "    insecure-skip-tls-verify: true\n    server:"),
			[]string{"insecure-skip-tls-verify", "certificate-authority"},
		},
		"no credential": {cluster(server, clientcmdapi.AuthInfo{}), []string{"no credential"}},
		"impersonating user": {
			cluster(server, clientcmdapi.AuthInfo{Token: "t", Impersonate: "x"}), []string{"impersonates"},
		},
		"key of another pair": {
			fmt.Sprintf("tls: {certFile: %s, keyFile: %s}", cert, otherKey), []string{"tls.certFile", "other.key", "does not match"},
		},
		"certificate elsewhere": {fmt.Sprintf("tls: {certFile: %s, keyFile: %s}", cert, key), []string{"set externalURL"}},
		"front proxy without a certificate": {
			strings.Replace(cluster(server, token), "}]", ", handoff: requestHeader}]", 1), []string{"frontProxy.certFile"},
		},
		"issuer over HTTP": {
			"authentication: {jwt: [{issuer: {url: 'http://localhost', audiences: [a]}}]}",
			[]string{"authentication.jwt[0].issuer.url", "authentication.jwt[0].claimMappings.username"},
		},
		"misspelt audit policy": {
			"audit: {path: a.log, policyFile: " + WriteFile(t, "p.yaml", []byte(AuditEverything+"- {level: None, user: [a]}")) + "}",
			[]string{"audit.policyFile", "rules[1].user", "users"},
		},
		"a key as a CA": {
			"authentication: {clientCAFiles: [" + key + "]}", []string{"authentication.clientCAFiles", "tls.key", "PEM"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			file := WriteFile(t, "gatehouse.yaml", []byte(c.config))
			Fails(t, Account{}.CLI(t, "config", "check", file), c.why...)
			Fails(t, Account{}.CLI(t, "serve", "--config", file, "--listen", server[8:]), c.why...)
			Equal(t, len(Must(os.ReadDir(filepath.Dir(file)))(t)), 1)
		})
	}

	data := filepath.Join(t.TempDir(), "data")
	serve := func(args ...string) lab.Result {
		return Account{}.CLI(t, append([]string{"serve", "--data-dir", data, "--listen", server[8:]}, args...)...)
	}
	Fails(t, serve("--listen", SharedGateway(t).Addr), "listen: "+SharedGateway(t).Addr+" is already in use", "choose another")
	Fails(t, serve("--upstream-kubeconfig", "absent"), "--upstream-kubeconfig", "absent")
	Fails(t, serve("--config", "absent.yaml"), "absent.yaml")
	if _, err := os.Stat(data); err == nil {
		t.Fatal("the data folder was created")
	}
	before := ReadFile(t, SharedGateway(t).AdminKubeconfig())
	Fails(t, serve("--data-dir", SharedGateway(t).Data("")), "is in use by another gateway", "--data-dir")
	Equal(t, ReadFile(t, SharedGateway(t).AdminKubeconfig()), before)
	Fails(t, serve("--data-dir", cert), "dataDir", "--data-dir")

	good := WriteFile(t, "gatehouse.yaml", []byte("clusters: [{kubeconfig: "+Enrolled(t)+"}]"))
	OK(t, Account{}.CLI(t, "config", "check", good))
	Equal(t, len(Must(os.ReadDir(filepath.Dir(good)))(t)), 1)
}

func TestAClusterThatIsDownIsWaitedFor(t *testing.T) {
	t.Parallel()
	link, ops := NewRelay(t, SharedCluster(t).Addr), Must(Lab(t).FreeAddr())(t)
	g := StartGateway(t, "storage: {maxStaleness: 3s}\nopsListen: "+ops, "--upstream-kubeconfig", link.InFrontOf(Enrolled(t)))
	Contains(t, g.Log(), "its routes answer 503")
	a, ns := g.NewAccount(t, "early"), NewNamespace(t)
	binding := Bind(t, ns, "view", User(a.Name))
	c := g.As(t, a)
	c.Get(ConfigMaps(ns)).Is(t, 503, `waiting for cluster "default"`)
	g.As(t, g.Admin()).Get("/version").Is(t, 503)
	g.Anonymous(t).Get("/gatehouse/readyz").Is(t, 200)
	for _, probe := range []string{"/livez", "/readyz"} {
		ReadReply(http.Get("http://"+ops+probe)).Is(t, 200, "ok") //nolint:noctx // It is on loopback.
	}

	link.Open()
	Eventually(t, func() error { return c.Get(ConfigMaps(ns)).Expect(200) })

	// What changes during an outage counts after it.
	link.Cut()
	Eventually(t, func() error { return c.Get(ConfigMaps(ns)).Expect(503, "maxStaleness") })
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", ns, "delete", "rolebinding", binding))
	link.Open()
	Eventually(t, func() error { return c.Get(ConfigMaps(ns)).Expect(403, "refused by Gatehouse") })
}
