package standalone

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const (
	doomed      = "/api/v1/namespaces/shop/configmaps/prices"
	droppedPath = "dropped the path"
)

// twoClusters is a gateway in front of production, its default, and staging. alice may do anything in both.
type twoClusters struct {
	*Replica
	production, staging *Mock
	key                 KeyFile
}

func startTwoClusters(t *testing.T) *twoClusters {
	t.Helper()
	g := &twoClusters{production: StartMock(t), staging: StartMock(t), key: NewKey(t)}
	g.production.AnswerComponent("namespace-lifecycle", ServeNoNamespaces)
	g.Replica = StartReplica(t, nil, g.both())
	g.AddKey(t, g.AddUser(t, "alice", "all"), g.key)
	return g
}

func mockCluster(name string, m *Mock) string {
	return fmt.Sprintf("- {name: %s, kubeconfig: %s}\n", name, m.Kubeconfig)
}

func (g *twoClusters) both() string {
	return "defaultCluster: production\nclusters:\n" + mockCluster("production", g.production) + mockCluster("staging", g.staging)
}

// reached demands that one cluster alone has got the deletion, or with nil that none has.
func (g *twoClusters) reached(t *testing.T, want *Mock) {
	t.Helper()
	for _, m := range []*Mock{g.production, g.staging} {
		if m == want {
			seen := m.One(t)
			Equal(t, seen.Method+" "+seen.URL.Path, "DELETE "+doomed)
		} else {
			m.None(t)
		}
	}
}

func oldKubectl(t *testing.T, a Account, args ...string) lab.Result {
	return Lab(t).With(t.Context(), a.Kubeconfig, programs.OldKubectl, args...)
}

func deleteRaw(t *testing.T, a Account, context string) lab.Result {
	return oldKubectl(t, a, "--context", context, "delete", "--raw", doomed)
}

func deleteByProxy(t *testing.T, a Account, context string, flags ...string) Reply {
	t.Helper()
	addr := Must(Lab(t).FreeAddr())(t)
	_, port, _ := net.SplitHostPort(addr)
	proxy := Must(Lab(t).Start("", "kubectl",
		append([]string{"--kubeconfig", a.Kubeconfig, "--context", context, "proxy", "--port", port}, flags...)...))(t)
	defer proxy.Kill()
	Eventually(t, func() error { return Containing(proxy.Log(), "Starting to serve") })
	request := Must(http.NewRequestWithContext(t.Context(), http.MethodDelete, "http://"+addr+doomed, nil))(t)
	return ReadReply(http.DefaultClient.Do(request))
}

// routeByServerName passes TLS through for "localhost" in just that spelling, and drops any other connection.
func routeByServerName(t *testing.T, to string) (addr string) {
	t.Helper()
	listener := Must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	pass := func(client net.Conn) {
		defer client.Close()
		const recordHeader = 5
		from := bufio.NewReader(client)
		header, err := from.Peek(recordHeader)
		if err != nil {
			return
		}
		hello, _ := from.Peek(recordHeader + int(header[3])<<8 + int(header[4]))
		if !bytes.Contains(hello, []byte("\x00\x09localhost")) {
			return
		}
		if server, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", to); err == nil {
			go func() {
				defer server.Close()
				io.Copy(server, from)
			}()
			io.Copy(client, server)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return listener.Addr().String()
}

// terminateTLS has a certificate of its own, and passes the client's host on in Host, or else in X-Forwarded-Host.
func terminateTLS(t *testing.T, g *Gateway, pair lab.Pair, rewritesHost bool) (addr string) {
	t.Helper()
	target := Must(url.Parse(g.URL()))(t)
	proxy := &httputil.ReverseProxy{Transport: g.Anonymous(t).Client.Transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		if rewritesHost {
			r.SetXForwarded()
		} else {
			r.Out.Host = r.In.Host
		}
	}}
	server := httptest.NewUnstartedServer(proxy)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(pair.TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAContextThatLosesItsPathReachesItsOwnClusterOrNone(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct {
		host                                                 string
		brought, routed, terminated, rewritesHost, isRefused bool
	}{
		"directly":                       {},
		"a brought certificate by name":  {host: "localhost", brought: true},
		"a brought certificate by IP":    {host: "127.0.0.1", brought: true, isRefused: true},
		"a router by server name":        {host: "localhost", routed: true},
		"a terminating balancer by name": {host: "localhost", terminated: true},
		"a balancer that rewrites Host":  {host: "localhost", terminated: true, rewritesHost: true},
		"a terminating balancer by IP":   {host: "127.0.0.1", terminated: true, isRefused: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, issuer, ca := startTwoClusters(t), StartProvider(t), Must(lab.NewAuthority())(t)
			pair, caFile, addr := Must(ca.Server())(t), WriteFile(t, "ca.crt", ca.Pair.Cert), g.Addr
			config := g.both() + "authentication:\n  jwt:" +
				issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`) + "\n"
			switch {
			case way.brought:
				config += fmt.Sprintf("tls: {certFile: %s, keyFile: %s, caFile: %s}\n",
					WriteFile(t, "crt", pair.Cert), WriteFile(t, "key", pair.Key), caFile)
			case way.terminated:
				addr, config = terminateTLS(t, g.Gateway, pair, way.rewritesHost), config+"tls: {caFile: "+caFile+"}\n"
			case way.routed:
				addr, caFile = routeByServerName(t, g.Addr), g.Data("pki/ca.crt")
			default:
				caFile = g.Data("pki/ca.crt")
			}
			address := "https://" + strings.Replace(addr, "127.0.0.1", cmp.Or(way.host, "127.0.0.1"), 1)
			if way.host != "" {
				config += "externalURL: " + address + "\n"
			}
			g.Reconfigure(t, config)

			laptop, logIn := NewLaptop(t), []string{"login", "--ssh", "--key", string(g.key)}
			OK(t, laptop.CLI(t, append(logIn, address, "--ca-file", caFile)...))
			// This one finds the gateway by the contexts of the first, and must hand no context's mark to another.
			OK(t, laptop.CLI(t, logIn...))
			Equal(t, len(Must(clientcmd.LoadFromFile(laptop.Kubeconfig))(t).Clusters), 3)
			token := laptop.Issue(t, "alice", "token", "create", "-o", "kubeconfig")
			idToken := issuer.IDToken(t, Login{Subject: "carol", Claims: map[string]any{"groups": []string{"all"}}})
			served := OK(t, oldKubectl(t, token, "get", "--raw", "/gatehouse/kubeconfig"))
			accounts := []Account{laptop, token, token.Issue(t, "alice", append(logIn, "-o", "kubeconfig")...), {
				Kubeconfig: WriteFile(t, "kubeconfig",
					Must(kubeconfig.WithCredential([]byte(served), "carol", &clientcmdapi.AuthInfo{Token: idToken}))(t)),
			}}
			if !way.terminated {
				accounts = append(accounts, g.Admin(), g.CertFor(t, "alice"))
			}
			for _, a := range accounts {
				if way.isRefused {
					Fails(t, deleteRaw(t, a, "staging"), droppedPath, "--append-server-path")
					g.reached(t, nil)
				} else {
					OK(t, deleteRaw(t, a, "staging"))
					g.reached(t, g.staging)
				}
			}
			if way.isRefused {
				deleteByProxy(t, laptop, "staging").Is(t, 400, droppedPath)
				Fails(t, deleteRaw(t, token, "gatehouse"), droppedPath)
				g.reached(t, nil)
			} else {
				deleteByProxy(t, laptop, "staging").Is(t, 200)
				g.reached(t, g.staging)
				OK(t, deleteRaw(t, token, "production"))
				g.reached(t, g.production)
				Contains(t, OK(t, oldKubectl(t, token, "--context", "gatehouse", "get", "--raw", "/apis")), "gatehouse.auth")
				deleteByProxy(t, token, "gatehouse").Is(t, 403, "alice")
				g.reached(t, nil)
			}

			// The cures that a refusal names.
			deleteByProxy(t, token, "staging", "--append-server-path").Is(t, 200)
			g.reached(t, g.staging)
			OK(t, token.Kubectl(t, "--context", "staging", "delete", "--raw", doomed))
			g.reached(t, g.staging)
			OK(t, oldKubectl(t, token, "--context", "staging", "delete", "--raw", "/clusters/staging"+doomed))
			g.reached(t, g.staging)

			handWritten := Account{Kubeconfig: WriteFile(t, "kubeconfig",
				Must(lab.Kubeconfig(address, pki.Encode(Must(pki.ReadCertificates(caFile))(t)...), token.Credential(t)))(t))}
			OK(t, deleteRaw(t, handWritten, ""))
			g.reached(t, g.production)
			deleteByProxy(t, handWritten, "").Is(t, 200)
			g.reached(t, g.production)
		})
	}
}

func TestAContextKeepsItsClusterWhileOthersComeAndGo(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"127.0.0.1", "localhost"} {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			g := startTwoClusters(t)
			base := "externalURL: " + strings.Replace(g.URL(), "127.0.0.1", host, 1) + "\nclusters:\n"
			staging, production := mockCluster("staging.eu", g.staging), mockCluster("production", g.production)
			g.Reconfigure(t, base+staging)
			early := g.TokenFor(t, "alice")
			for _, config := range []string{staging + production, staging + production + "defaultCluster: production"} {
				g.Rewrite(t, base+config, Reloaded)
				OK(t, deleteRaw(t, early, "staging.eu"))
				g.reached(t, g.staging)
			}

			g.Rewrite(t, base+staging+strings.Replace(production, "}", ", hosts: ["+host+"]}", 1), Reloaded)
			Fails(t, deleteRaw(t, early, "staging.eu"), droppedPath, "selects another cluster")
			g.Rewrite(t, base+production, Reloaded)
			Fails(t, deleteRaw(t, early, "staging.eu"), droppedPath, "has no cluster")
			deleteByProxy(t, early, "staging.eu").Is(t, 400, droppedPath)
			g.reached(t, nil)
		})
	}
}

func TestAMarkThatFitsTwoClustersReachesNeither(t *testing.T) {
	t.Parallel()
	g := startTwoClusters(t)
	address := strings.Replace(g.URL(), "127.0.0.1", "localhost", 1)
	hostOf := func(name string) string {
		return Must(url.Parse(kubeconfig.InHost.Entry(address, name).Server))(t).Host
	}
	twin := Unique("twin")
	for hostOf(twin) != hostOf("staging") {
		twin = Unique("twin")
	}
	g.Rewrite(t, "OPS\n"+g.both()+mockCluster(twin, g.production), Reloaded)
	g.As(t, g.Admin()).Send("DELETE", doomed, "", "Host: "+hostOf("staging")).Is(t, 400, "more than one cluster")
	g.reached(t, nil)
}

func TestAnUnmarkedAdminKubeconfigIsMarkedAndKeepsItsContext(t *testing.T) {
	t.Parallel()
	g := startTwoClusters(t)
	Check(t, g.Stop())
	for _, file := range []string{g.AdminKubeconfig(), g.Data("template.kubeconfig")} {
		config := Must(clientcmd.LoadFromFile(file))(t)
		for _, cluster := range config.Clusters {
			cluster.TLSServerName = ""
		}
		Check(t, clientcmd.WriteToFile(*config, file))
	}
	OK(t, g.Admin().Kubectl(t, "config", "use-context", "staging"))
	OK(t, g.Admin().Kubectl(t, "config", "set-context", "--current", "--namespace", "shop"))
	g.StartAgain(t)
	OK(t, deleteRaw(t, g.Admin(), ""))
	g.reached(t, g.staging)
	Contains(t, ReadFile(t, g.AdminKubeconfig()), "namespace: shop")
}

func TestALogoutEndsEveryLoginThatRanAtOnce(t *testing.T) {
	t.Parallel()
	g, file := startTwoClusters(t), WriteFile(t, "config", nil)
	logIn := append([]string{"login", "--ssh", "--key", string(g.key)}, g.ByCA()...)
	results := make([]lab.Result, 6)
	var running sync.WaitGroup
	for i := range results {
		// By its own link, each would choose a cache of its own.
		link := filepath.Join(t.TempDir(), "config")
		Check(t, os.Symlink(file, link))
		running.Go(func() { results[i] = Account{Kubeconfig: link}.CLI(t, logIn...) })
	}
	running.Wait()
	for _, result := range results {
		OK(t, result)
	}
	Equal(t, len(g.TokensOf(t, "alice", isLogin)), len(results))
	laptop := Account{Kubeconfig: file}
	OK(t, deleteRaw(t, laptop, "staging"))

	// With logouts among them, each login is either ended or left for the next logout.
	for i := range results {
		running.Go(func() { results[i] = laptop.CLI(t, [][]string{logIn, {"logout"}}[i%2]...) })
	}
	running.Wait()
	for _, result := range results {
		OK(t, result)
	}
	OK(t, laptop.CLI(t, "logout"))
	Equal(t, len(g.TokensOf(t, "alice", isLogin)), 0)
}

func isLogin(token v1.AccessToken) bool { return token.Spec.Login }
