package integration

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

// rewrite changes the running gateway's configuration, and waits for a further line in its log.
func (g *replica) rewrite(t testing.TB, config, logged string) {
	t.Helper()
	before := strings.Count(g.Log(), logged)
	check(t, atomicfile.Write(filepath.Join(g.Dir, "gatehouse.yaml"), []byte(strings.Replace(config, "OPS", "opsListen: "+g.ops, 1)), 0o600))
	eventually(t, func() error {
		if strings.Count(g.Log(), logged) == before {
			return fmt.Errorf("the gateway has not logged %q", logged)
		}
		return nil
	})
}

const reloaded, refusedConfig = "reloaded the configuration", "the changed configuration is refused"

func holdOpen(w http.ResponseWriter, r *http.Request) {
	if flush(w); r.URL.Query().Has("watch") {
		<-r.Context().Done()
	}
}

func TestClustersComeAndGoOnAReloadAndOtherStreamsStay(t *testing.T) {
	t.Parallel()
	m, namespace := startMock(t), newNamespace(t)
	m.answer(holdOpen)
	addPod(t, namespace, "echo first; exec sleep 100")
	first := "OPS\nclusters:\n- {name: first, kubeconfig: " + enrolled + "}\n"
	g := startReplica(t, nil, strings.TrimPrefix(first, "OPS\n"))
	alice := g.newAccount(t, "alice", "all")
	bind(t, namespace, "edit", user(alice.name))
	g.allowIn(t, alice, namespace, createRoles)
	c, admin := g.as(t, alice).awaitRight(namespace), g.as(t, g.admin())
	kept := openStreams(c, namespace)
	kept.follow("watch on the own API", c.stream(ownRBAC(namespace, "roles")+"?watch=1").Body)
	c.get("/clusters/second/api").is(t, 404, `no cluster called "second"`)

	second := "- {name: second, hosts: [second.example.com], kubeconfig: " + m.kubeconfig + "}\n"
	g.rewrite(t, first+second, reloaded)
	const pods = "/clusters/second/api/v1/pods"
	eventually(t, func() error { return c.get(pods).expect(200) })
	named := g.as(t, alice)
	named.tls.ServerName = "second.example.com"
	eventually(t, func() error {
		conn, err := (&tls.Dialer{Config: named.tls}).DialContext(t.Context(), "tcp", g.Addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	c.get("/api/v1/pods", "Host: second.example.com").is(t, 200)
	contexts := must(clientcmd.LoadFromFile(g.tokenFor(t, alice.name).kubeconfig))(t).Contexts
	equal(t, slices.Sorted(maps.Keys(contexts)), []string{"first", "gatehouse", "second"})
	contains(t, readFile(t, g.AdminKubeconfig()), "/clusters/second")
	// The first was the default only while it was alone, and so had the namespaces.
	contains(t, g.Log(), "no default cluster any more")
	c.get("/api").is(t, 404, "no defaultCluster")
	admin.send("POST", ownRBAC("missing", "roles"), `{"metadata":{"name":"r"}}`).is(t, 201)

	// A changed cluster starts afresh; a moved host or a further service disturbs nothing.
	seconds := liveStreams{}
	seconds.follow("watch", c.stream(pods+"?watch=1").Body)
	service := "services: [{name: web, url: '" + m.URL + "'}]\n"
	g.rewrite(t, first+strings.Replace(second, "second.example", "moved.example", 1)+service, reloaded)
	c.get("/api/v1/pods", "Host: moved.example.com").is(t, 200)
	c.get("/api/v1/pods", "Host: second.example.com").is(t, 404)
	c.get("/services/web/").is(t, 403)
	seconds.allOpen(t)
	// Nor does it follow a change of the kubeconfig's current context.
	for _, args := range []string{"set-cluster other --server https://" + g.ops, "set-context other --cluster other --user lab", "use-context other"} {
		ok(t, account{kubeconfig: m.kubeconfig}.kubectl(t, strings.Fields("config "+args)...))
	}
	g.rewrite(t, first+strings.Replace(second, "}", ", tokenReview: {enabled: false}}", 1), reloaded)
	seconds.allEnd(t)
	c.get("/services/web/").is(t, 404)
	seconds.follow("watch", c.stream(pods+"?watch=1").Body)

	g.rewrite(t, first, reloaded)
	seconds.allEnd(t)
	c.get(pods).is(t, 404, `no cluster called "second"`)
	c.get(configMaps(namespace)).is(t, 200)
	eventually(t, func() error {
		return admin.send("POST", ownRBAC("missing", "roles"), `{"metadata":{"name":"s"}}`).expect(404, `"first"`)
	})
	check(t, g.reports("gatehouse_config_valid 1"))
	lacks(t, plainGet("http://"+g.ops+"/metrics").body, `cluster="second"`, "/clusters/second")
	kept.allOpen(t)
}

func TestABadConfigurationKeepsTheOldOne(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	m.answer(holdOpen)
	good := "OPS\ndefaultCluster: a\nclusters:\n- {name: a, kubeconfig: " + m.kubeconfig + "}\n"
	g := startReplica(t, nil, strings.TrimPrefix(good, "OPS\n"))
	c, open := g.as(t, g.newAccount(t, "alice", "all")), liveStreams{}
	open.follow("watch", c.stream("/api/v1/pods?watch=1").Body)
	late := filepath.Join(t.TempDir(), "late.kubeconfig")
	for _, bad := range []struct{ config, cause string }{
		{good + "clustres: []", "clustres"},
		{"# clusters\n", "is empty"},
		{strings.Replace(good, "name: a", "name: b", 1), "defaultCluster"},
		{good + "- {name: b, kubeconfig: " + late + "}", "late.kubeconfig"},
	} {
		g.rewrite(t, bad.config, refusedConfig)
		contains(t, g.Log()[strings.LastIndex(g.Log(), refusedConfig):], bad.cause)
		check(t, g.reports("gatehouse_config_valid 0", "gatehouse_ready 1"))
		c.get("/clusters/a/api/v1/pods").is(t, 200)
		c.get("/clusters/b/api/v1/pods").is(t, 404)
	}
	contains(t, g.admin().cli(t, "doctor").Stdout, "the changed file is not in use")
	// A file that arrives after the configuration that names it.
	check(t, os.Rename(kubeconfigFor(t, m.URL, m.ca), late))
	eventually(t, func() error { return c.get("/clusters/b/api/v1/pods").expect(200) })

	g.rewrite(t, good+"requestTimeout: 1s", `take a restart" keys=requestTimeout`)
	check(t, g.reports("gatehouse_config_valid 1", "gatehouse_config_restart_required 1"))
	c.get("/clusters/b/api/v1/pods").is(t, 404)
	before := strings.Count(g.Log(), reloaded)
	g.Signal(syscall.SIGHUP)
	eventually(t, func() error {
		if strings.Count(g.Log(), reloaded) == before {
			return errors.New("SIGHUP has reloaded nothing")
		}
		return nil
	})
	open.allOpen(t)
}

func TestOneClustersOutageAndIdentitiesStayItsOwn(t *testing.T) {
	t.Parallel()
	m, link, namespace := startMock(t), newRelay(t, theCluster.Addr).open(), newNamespace(t)
	m.answer(holdOpen)
	m.answerComponent("token-reviewer", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":{"authenticated":false}}`)
	})
	g := startReplica(t, nil, fmt.Sprintf(`
storage: {maxStaleness: 10s}
pingInterval: 1s
defaultCluster: real
clusters: [{name: real, kubeconfig: %s, clientCAFiles: [%s]}, {name: other, kubeconfig: %s}]`, link.inFrontOf(enrolled), theCluster.CAFile, m.kubeconfig))
	here, there := g.as(t, g.newAccount(t, "here", namespace)), g.as(t, g.newAccount(t, "there", "all"))
	bind(t, namespace, "view", group(namespace))
	one, other := "/clusters/real"+configMaps(namespace), "/clusters/other"+configMaps(namespace)
	here.awaitRight(namespace).get(other).is(t, 403)
	there.get(one).is(t, 403)
	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "sa", "robot"))
	robot := g.withToken(t, strings.TrimSpace(ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "token", "robot"))))
	for _, c := range []*caller{robot, g.as(t, clusterAdmin())} {
		eventually(t, func() error { return c.get("/clusters/real/version").expect(200) })
		c.get("/clusters/other/version").is(t, 401)
		c.get("/gatehouse/version").is(t, 401)
	}
	m.none(t)

	lost, kept := liveStreams{}, liveStreams{}
	lost.follow("watch", here.stream(one+"?watch=1").Body)
	kept.follow("watch", there.stream(other+"?watch=1").Body)
	link.isolate()
	eventually(t, func() error {
		there.get(other).is(t, 200)
		check(t, g.reports("gatehouse_ready 1"))
		return g.reports(`gatehouse_cluster_ready{cluster="real"} 0`)
	})
	here.get(one).is(t, 503)
	lost.allEnd(t)
	link.heal()
	here.awaitRight(namespace)
	kept.allOpen(t)
}

func TestKubectlWorksByPrefixAndByHostName(t *testing.T) {
	t.Parallel()
	g := startGateway(t, fmt.Sprintf("clusters: [{name: decoy, kubeconfig: %s}, {name: real, hosts: [localhost], kubeconfig: %s}]", startMock(t).kubeconfig, enrolled))
	namespace, alice := newNamespace(t), g.newAccount(t, "alice")
	addPod(t, namespace, "exec sleep 100")
	bind(t, namespace, "edit", user(alice.name))
	for _, server := range []string{g.URL() + "/clusters/real", strings.Replace(g.URL(), "127.0.0.1", "localhost", 1)} {
		flags := []string{"--server", server, "--cache-dir", t.TempDir(), "-n", namespace}
		kubectl := func(args ...string) lab.Result { return alice.kubectl(t, slices.Concat(flags, args)...) }
		eventually(t, func() error { return kubectl("get", "pod", "p").Err() })
		contains(t, ok(t, kubectl("api-resources")), "deployments")
		contains(t, ok(t, kubectl("explain", "deployment.spec.replicas")), "desired pods")
		for _, env := range protocols() {
			command := lab.Command{Name: "kubectl", Env: append(env, "KUBECONFIG="+alice.kubeconfig)}
			command.Args = slices.Concat(flags, []string{"exec", "p", "--", "echo", "inside"})
			equal(t, ok(t, theLab.Run(t.Context(), command)), "inside\n")
			command.Args = slices.Concat(flags, []string{"port-forward", "--address=127.0.0.1", "p", fmt.Sprint(":", portOf(theNode.app))})
			forward := theLab.Cmd(t.Context(), command)
			out := bufio.NewReader(must(forward.StdoutPipe())(t))
			check(t, forward.Start())
			plainGet("http://"+strings.Fields(must(out.ReadString('\n'))(t))[2]+"/through").is(t, 200, "GET /through")
			forward.Process.Kill()
			forward.Wait()
		}
	}
	g.as(t, alice).get("/clusters/unknown/api").is(t, 404, `the gateway has no cluster called "unknown"`)
	g.as(t, alice).get("/api", "Host: unknown.example.com").is(t, 404, `no cluster has the host name "unknown.example.com"`)
}
