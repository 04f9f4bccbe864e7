package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// route is one way to the shared cluster.
type route struct {
	name string
	// context is the gateway's, and empty for the direct way.
	context string
	// joined is the gateway that the cluster has joined through a connector, and nil for the shared one.
	joined *Gateway
}

func routes() []route {
	return []route{{name: "direct"}, {name: "impersonation", context: "default"}, {name: "front proxy", context: "front"}}
}

func (r route) gateway(t testing.TB) *Gateway { return cmp.Or(r.joined, SharedGateway(t)) }

// with returns an account that takes the route with one of the cluster's own credentials.
func (r route) with(t testing.TB, credential *clientcmdapi.AuthInfo) Account {
	t.Helper()
	if r.context == "" {
		return Account{
			Kubeconfig: WriteFile(t, "kubeconfig",
				Must(lab.Kubeconfig(SharedCluster(t).URL(), SharedCluster(t).CA.Pair.Cert, credential))(t)),
		}
	}
	return r.gateway(t).AccountWith(t, "", credential).In(t, r.context)
}

// trial is one run of a scenario: a user who may do anything, on one route, in a
// namespace of its own that has the pod "p" and the service "s".
type trial struct {
	*testing.T
	route
	Account
	namespace string
}

// Name is the test's, not the account's, so that a trial is a testing.TB.
func (r trial) Name() string { return r.T.Name() }

// scenario returns what a user saw. shows is what the direct run must hold, so that
// three equal failures do not pass.
type scenario struct {
	name  string
	run   func(trial) string
	shows []string
}

func (r trial) run(name string, stdin io.Reader, env []string, args ...string) string {
	result := Lab(r).Run(r.Context(), lab.Command{
		Name: name, Args: append([]string{"-n", r.namespace}, args...), Stdin: stdin, Env: append(env, "KUBECONFIG="+r.Kubeconfig),
	})
	return fmt.Sprintf("%s%sexit %d\n", result.Stdout, result.Stderr, result.Code)
}

// script runs kubectl once for each line.
func (r trial) script(lines ...string) (seen string) {
	for _, line := range lines {
		seen += r.run("kubectl", nil, nil, strings.Fields(line)...)
	}
	return seen
}

// http makes one request with the account's credential; NS stands for the namespace.
func (r trial) http(method, path, body string, headers ...string) Reply {
	config := r.Config(r, "")
	config.DisableCompression = true
	req := Must(http.NewRequestWithContext(r.Context(), method,
		config.Host+strings.ReplaceAll(path, "NS", r.namespace), strings.NewReader(body)))(r)
	req.Header = With(http.Header{}, headers...)
	return ReadReply(Must(rest.HTTPClientFor(config))(r).Do(req))
}

func TestEveryClientSeesThroughTheGatewayWhatItSeesDirectly(t *testing.T) {
	t.Parallel()
	name, team := Unique("parity"), Unique("team")
	Allow(t, Group(team), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}`)
	token := SharedGateway(t).TokenFor(t, SharedGateway(t).AddUser(t, name, team))
	addAggregatedAPI(t)
	var trials []trial
	for _, r := range routes() {
		a := r.with(t, Must(SharedCluster(t).CA.Client(name, team))(t).User())
		if r.context != "" {
			a = token.In(t, r.context)
		}
		trials = append(trials, trial{route: r, Account: a})
	}
	trials = append(trials, tunnelTrials(t, name, team)...)
	for i := range trials {
		trials[i].namespace = NewNamespace(t)
		AddPod(t, trials[i].namespace, "echo first; sleep 0.2; printf 'last, without a line break'")
	}
	// What must differ: ages, temporary files, and the gateway's addition to a refusal.
	incidental := regexp.MustCompile(`\b(\d+m)?\d+s\b|"/\S+\.yaml"|: refused by Gatehouse.*|: [Nn]o policy matched.*`)
	// The first minor release whose API server has the feature; for a UID, from a front proxy.
	since := map[string]uint{"a deprecated resource": 33, "kubectl --as-uid": 33, "a streaming list": 34}
	release := version.MustParseGeneric(Must(SharedCluster(t).Admin.ServerVersion())(t).GitVersion)
	for _, s := range append(requestScenarios(), streamScenarios()...) {
		if release.Minor() < since[s.name] {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			var direct string
			for _, r := range trials {
				r.T = t
				seen := incidental.ReplaceAllString(strings.ReplaceAll(s.run(r), r.namespace, "NS"), "")
				if r.context == "" {
					direct = seen
					Contains(t, direct, s.shows...)
				}
				t.Run(r.name, func(t *testing.T) { Equal(t, seen, direct) })
			}
		})
	}
}

// tunnelTrials go through a connector: from the replica that it is attached to, and from the other.
func tunnelTrials(t *testing.T, name, team string) []trial {
	one, other := StartFleetPair(t, "audit: {path: audit.log}\n")
	one.Join(t, "edge")
	other.AwaitConnectors(t, "edge", 1)
	token := one.TokenFor(t, one.AddUser(t, name, team))
	return []trial{
		{route: route{"connector", "edge", one.Gateway}, Account: token.In(t, "edge")},
		{route: route{"two replicas", "edge", other.Gateway}, Account: other.TokenFor(t, name).In(t, "edge")},
	}
}

// addAggregatedAPI registers a server whose one resource says who asked, and how.
func addAggregatedAPI(t *testing.T) {
	const version = "echo.example.com/v1"
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/apis/" + version:
			fmt.Fprintf(w, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":%q,"resources":[
				{"name":"echoes","singularName":"echo","kind":"Echo","namespaced":false,"verbs":["get"]}]}`, version)
		case "/apis/" + version + "/echoes/one":
			w.Header().Add("Warning", `299 - "from the aggregated server"`)
			json.NewEncoder(w).Encode(map[string]any{
				"apiVersion": version, "kind": "Echo", "metadata": map[string]string{"name": "one"},
				"user": r.Header["X-Remote-User"], "groups": r.Header["X-Remote-Group"], "custom": r.Header["X-Custom"],
			})
		default:
			http.NotFound(w, r)
		}
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(Must(SharedCluster(t).CA.Server())(t).TLS())(t)}}
	server.StartTLS()
	SharedNode(t).Expose(server)
	manifest := WriteFile(t, "aggregated.yaml", fmt.Appendf(nil, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.echo.example.com}
spec:
  {group: echo.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true,
   service: {namespace: gatehouse, name: echo, port: %d}}
---
apiVersion: v1
kind: Service
metadata: {name: echo, namespace: gatehouse}
spec: {type: ExternalName, externalName: localhost}
`, PortOf(server)))
	OK(t, ClusterAdmin(t).Kubectl(t, "create", "-f", manifest))
	t.Cleanup(func() {
		Lab(t).With(context.WithoutCancel(t.Context()), SharedCluster(t).AdminKubeconfig, "kubectl", "delete", "-f", manifest)
		server.Config.Close()
	})
	Eventually(t, func() error {
		return Lab(t).With(t.Context(), SharedCluster(t).AdminKubeconfig,
			"kubectl", "--cache-dir", t.TempDir(), "get", "echoes", "one").Err()
	})
}

func TestTheLabRunsTheReleaseThatWasAskedFor(t *testing.T) {
	t.Parallel()
	running := Must(SharedCluster(t).Admin.ServerVersion())(t).GitVersion
	t.Log(running)
	Contains(t, running, "v"+cmp.Or(os.Getenv(programs.ReleaseVariable), "1."))
}
