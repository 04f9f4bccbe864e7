package cluster

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestClustersComeAndGoOnAReloadAndOtherStreamsStay(t *testing.T) {
	t.Parallel()
	m, namespace := StartMock(t), NewNamespace(t)
	m.Answer(HoldOpen)
	AddPod(t, namespace, "echo first; exec sleep 100")
	first := "OPS\nclusters:\n- {name: first, kubeconfig: " + Enrolled(t) + "}\n"
	g := StartReplica(t, nil, strings.TrimPrefix(first, "OPS\n"))
	alice := g.NewAccount(t, "alice", "all")
	Bind(t, namespace, "edit", User(alice.Name))
	g.AllowIn(t, alice, namespace, createRoles)
	c, admin := g.As(t, alice).AwaitRight(namespace), g.As(t, g.Admin())
	kept := OpenStreams(c, namespace)
	kept.Follow("watch on the own API", c.Stream(OwnRBAC(namespace, "roles")+"?watch=1").Body)
	c.Get("/clusters/second/api").Is(t, 404, `no cluster called "second"`)

	second := "- {name: second, hosts: [second.example.com], kubeconfig: " + m.Kubeconfig + "}\n"
	g.Rewrite(t, first+second, Reloaded)
	const pods = "/clusters/second/api/v1/pods"
	Eventually(t, func() error { return c.Get(pods).Expect(200) })
	named := g.As(t, alice)
	named.TLS.ServerName = "second.example.com"
	Eventually(t, func() error {
		conn, err := (&tls.Dialer{Config: named.TLS}).DialContext(t.Context(), "tcp", g.Addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	c.Get("/api/v1/pods", "Host: second.example.com").Is(t, 200)
	contexts := Must(clientcmd.LoadFromFile(g.TokenFor(t, alice.Name).Kubeconfig))(t).Contexts
	Equal(t, slices.Sorted(maps.Keys(contexts)), []string{"first", "gatehouse", "second"})
	Contains(t, ReadFile(t, g.AdminKubeconfig()), "/clusters/second")
	// The first was the default only while it was alone, and so had the namespaces.
	Contains(t, g.Log(), "no default cluster any more")
	c.Get("/api").Is(t, 404, "no defaultCluster")
	admin.Send("POST", OwnRBAC("missing", "roles"), `{"metadata":{"name":"r"}}`).Is(t, 201)

	// A changed cluster starts afresh; a moved host or a further service disturbs nothing.
	seconds := LiveStreams{}
	seconds.Follow("watch", c.Stream(pods+"?watch=1").Body)
	service := "services: [{name: web, url: '" + m.URL + "'}]\n"
	g.Rewrite(t, first+strings.Replace(second, "second.example", "moved.example", 1)+service, Reloaded)
	c.Get("/api/v1/pods", "Host: moved.example.com").Is(t, 200)
	c.Get("/api/v1/pods", "Host: second.example.com").Is(t, 404)
	c.Get("/services/web/").Is(t, 403)
	seconds.AllOpen(t)
	// Nor does it follow a change of the kubeconfig's current context.
	for _, args := range []string{
		"set-cluster other --server https://" + g.Ops, "set-context other --cluster other --user lab", "use-context other",
	} {
		OK(t, Account{Kubeconfig: m.Kubeconfig}.Kubectl(t, strings.Fields("config "+args)...))
	}
	g.Rewrite(t, first+strings.Replace(second, "}", ", tokenReview: {enabled: false}}", 1), Reloaded)
	seconds.AllEnd(t)
	c.Get("/services/web/").Is(t, 404)
	seconds.Follow("watch", c.Stream(pods+"?watch=1").Body)

	g.Rewrite(t, first, Reloaded)
	seconds.AllEnd(t)
	c.Get(pods).Is(t, 404, `no cluster called "second"`)
	c.Get(ConfigMaps(namespace)).Is(t, 200)
	Eventually(t, func() error {
		return admin.Send("POST", OwnRBAC("missing", "roles"), `{"metadata":{"name":"s"}}`).Expect(404, `"first"`)
	})
	Check(t, g.Reports("gatehouse_config_valid 1"))
	Lacks(t, PlainGet("http://"+g.Ops+"/metrics").Body, `cluster="second"`, "/clusters/second")
	kept.AllOpen(t)
}

func TestOneClustersOutageAndIdentitiesStayItsOwn(t *testing.T) {
	t.Parallel()
	m, link, namespace := StartMock(t), NewRelay(t, SharedCluster(t).Addr).Open(), NewNamespace(t)
	m.Answer(HoldOpen)
	m.AnswerComponent("token-reviewer", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":{"authenticated":false}}`)
	})
	g := StartReplica(t, nil, fmt.Sprintf(`
storage: {maxStaleness: 10s}
pingInterval: 1s
defaultCluster: real
clusters: [{name: real, kubeconfig: %s, clientCAFiles: [%s]}, {name: other, kubeconfig: %s}]`,
		link.InFrontOf(Enrolled(t)), SharedCluster(t).CAFile, m.Kubeconfig))
	here, there := g.As(t, g.NewAccount(t, "here", namespace)), g.As(t, g.NewAccount(t, "there", "all"))
	Bind(t, namespace, "view", Group(namespace))
	one, other := "/clusters/real"+ConfigMaps(namespace), "/clusters/other"+ConfigMaps(namespace)
	here.AwaitRight(namespace).Get(other).Is(t, 403)
	there.Get(one).Is(t, 403)
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "sa", "robot"))
	robot := g.WithToken(t, strings.TrimSpace(OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "token", "robot"))))
	for _, c := range []*Caller{robot, g.As(t, ClusterAdmin(t))} {
		Eventually(t, func() error { return c.Get("/clusters/real/version").Expect(200) })
		c.Get("/clusters/other/version").Is(t, 401)
		c.Get("/gatehouse/version").Is(t, 401)
	}
	m.None(t)

	lost, kept := LiveStreams{}, LiveStreams{}
	lost.Follow("watch", here.Stream(one+"?watch=1").Body)
	kept.Follow("watch", there.Stream(other+"?watch=1").Body)
	link.Isolate()
	Eventually(t, func() error {
		there.Get(other).Is(t, 200)
		Check(t, g.Reports("gatehouse_ready 1"))
		return g.Reports(`gatehouse_cluster_ready{cluster="real"} 0`)
	})
	here.Get(one).Is(t, 503)
	lost.AllEnd(t)
	link.Heal()
	here.AwaitRight(namespace)
	kept.AllOpen(t)
}

func TestKubectlWorksByPrefixAndByHostName(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, fmt.Sprintf("clusters: [{name: decoy, kubeconfig: %s}, {name: real, hosts: [localhost], kubeconfig: %s}]",
		StartMock(t).Kubeconfig, Enrolled(t)))
	namespace, alice := NewNamespace(t), g.NewAccount(t, "alice")
	AddPod(t, namespace, "exec sleep 100")
	Bind(t, namespace, "edit", User(alice.Name))
	for _, server := range []string{g.URL() + "/clusters/real", strings.Replace(g.URL(), "127.0.0.1", "localhost", 1)} {
		flags := []string{"--server", server, "--cache-dir", t.TempDir(), "-n", namespace}
		kubectl := func(args ...string) lab.Result { return alice.Kubectl(t, slices.Concat(flags, args)...) }
		Eventually(t, func() error { return kubectl("get", "pod", "p").Err() })
		Contains(t, OK(t, kubectl("api-resources")), "deployments")
		Contains(t, OK(t, kubectl("explain", "deployment.spec.replicas")), "desired pods")
		for _, env := range protocols() {
			command := lab.Command{Name: "kubectl", Env: append(env, "KUBECONFIG="+alice.Kubeconfig)}
			command.Args = slices.Concat(flags, []string{"exec", "p", "--", "echo", "inside"})
			Equal(t, OK(t, Lab(t).Run(t.Context(), command)), "inside\n")
			command.Args = slices.Concat(flags, []string{
				"port-forward", "--address=127.0.0.1", "p", fmt.Sprint(":", PortOf(SharedNode(t).App)),
			})
			forward := Lab(t).Cmd(t.Context(), command)
			out := bufio.NewReader(Must(forward.StdoutPipe())(t))
			Check(t, forward.Start())
			PlainGet("http://"+strings.Fields(Must(out.ReadString('\n'))(t))[2]+"/through").Is(t, 200, "GET /through")
			forward.Process.Kill()
			forward.Wait()
		}
	}
	g.As(t, alice).Get("/clusters/unknown/api").Is(t, 404, `the gateway has no cluster called "unknown"`)
	g.As(t, alice).Get("/api", "Host: unknown.example.com").Is(t, 404, `no cluster has the host name "unknown.example.com"`)
}
