package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAClusterToWhichTheGatewayHasNoRoute(t *testing.T) {
	t.Parallel()
	g := StartIsolated(t, fmt.Sprintf("clusters: [{name: filed, kubeconfig: %s}]\ndefaultCluster: filed\n"+
		"recording: {rules: [{clusterSelector: {matchLabels: {env: prod}}, namespaceSelector: {matchLabels: {tier: pci}}}]}", Enrolled(t)))
	connector := g.Join(t, "edge", "--label", "env=prod")
	Contains(t, g.ClusterNamed(t, "edge").Status.Version, "v1.")
	Equal(t, g.ClusterNamed(t, "filed").Status.Connected, false)
	Contains(t, g.Log(), SharedCluster(t).Addr+": connect: connection refused")

	guarded, plain := NewNamespace(t), NewNamespace(t)
	OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", guarded, "tier=pci"))
	alice := g.NewAccount(t, "alice").In(t, "edge")
	for _, namespace := range []string{guarded, plain} {
		AddPod(t, namespace, "echo first; exec sleep 100")
		Bind(t, namespace, "admin", User(alice.Name))
	}
	edge := g.As(t, alice).At("edge").AwaitRight(plain)

	t.Run("recording goes by the labels", func(t *testing.T) {
		OK(t, alice.Kubectl(t, "-n", plain, "exec", "p", "--", "echo", "unseen"))
		Equal(t, len(g.Recordings(t, alice.Name)), 0)
		OK(t, alice.Kubectl(t, "-n", guarded, "exec", "p", "--", "echo", "seen"))
		Equal(t, g.Cast(t, g.LastRecording(t, alice.Name).Name)["o"], "seen\n")
	})

	t.Run("so does admission", func(t *testing.T) {
		const selected = "clusterSelector: {matchLabels: {env: %s}}, namespaceSelector: {matchLabels: {tier: pci}}, %s, %s"
		g.AdmissionPolicy(t, selected, "dev", RulesFor("", "secrets", "CREATE"), Validating("false"))
		g.AdmissionPolicy(t, selected, "prod", RulesFor("", "configmaps", "CREATE"), Validating("false"))
		OK(t, alice.Kubectl(t, "-n", guarded, "create", "secret", "generic", "one"))
		OK(t, alice.Kubectl(t, "-n", plain, "create", "configmap", "one"))
		Fails(t, alice.Kubectl(t, "-n", guarded, "create", "configmap", "one"), "not so")
	})

	t.Run("and a deny rule which a namespace's new label brings to its streams", func(t *testing.T) {
		manifest := DenyManifest("pci", fmt.Sprintf(`subjects: [{kind: User, name: %s}], namespaceSelector: {matchLabels: {tier: pci}},
			rules: [{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`, alice.Name))
		Contains(t, Says(t, g.Admin().OwnFile(t, manifest, "create")), "whoever may create or label a namespace", `["tier"]`)
		edge.Get(ConfigMaps(guarded)).Is(t, 403, "pci")
		open := OpenStreams(edge, plain)
		OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", plain, "tier=pci"))
		open.AllEnd(t)
		// A watch outlives its namespace, and the next of that name may have other labels.
		gone := NewNamespace(t)
		OK(t, g.Admin().OwnFile(t, FleetBindingManifest("all", "subjects: [{kind: User, name: "+alice.Name+"}], "+
			"clusterSelector: {matchLabels: {env: prod}}, clusterRole: view, clusterWide: true"), "create"))
		edge.AwaitRight("default")
		open = LiveStreams{}
		open.Follow("watch", edge.Stream(ConfigMaps(gone)+"?watch=1").Body)
		OK(t, ClusterAdmin(t).Kubectl(t, "delete", "namespace", gone, "--wait=false"))
		open.AllEnd(t)
		OK(t, g.Admin().Own(t, "delete", "denyrule/pci", "fleetbinding/all"))
	})

	t.Run("a tenant's huge role harms only their own namespace", func(t *testing.T) {
		roles := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + guarded + "/roles"
		Seed(t, roles, `{"metadata":{"name":"huge"},"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"],"resourceNames":[`+
			strings.Repeat(`"a",`, 210_000)+`"a"]}]}`)
		Eventually(t, func() error { return Containing(g.Admin().CLI(t, "doctor").Stdout, guarded+`" are past their share`) })
		later := NewNamespace(t)
		Bind(t, later, "view", User(alice.Name))
		edge.AwaitRight(later)
		OK(t, ClusterAdmin(t).Kubectl(t, "delete", "--raw", roles+"/huge"))
	})

	t.Run("a cluster that is removed and added anew inherits no grant", func(t *testing.T) {
		w := workplace{g, plain, g.NewAccount(t, "asker").In(t, "edge"), alice}
		w.approve(t, w.ask(t, "view", "--cluster", "edge"))
		asker := g.As(t, w.asker).At("edge").AwaitRight(plain)
		open := OpenStreams(edge, guarded)
		OK(t, g.Admin().CLI(t, "cluster", "remove", "edge"))
		open.AllEnd(t)
		connector.AwaitRefusal(t, "has been removed")
		g.Join(t, "edge")
		edge.Get(ConfigMaps(plain)).Is(t, 200)
		asker.Get(ConfigMaps(plain)).Is(t, 403)
	})
}

func contextsOf(t testing.TB, a Account) string {
	return strings.Join(slices.Sorted(maps.Keys(Must(clientcmd.LoadFromFile(a.Kubeconfig))(t).Contexts)), " ")
}

func TestPeopleSeeTheClustersThatConcernThem(t *testing.T) {
	t.Parallel()
	addr := Must(Lab(t).FreeAddr())(t)
	g, m := StartGateway(t, fmt.Sprintf("console: {listen: %q}", addr)), StartMock(t)
	g.Join(t, "open", "--label", "env=prod")
	g.JoinMock(t, m, "closed", "--label", "env=secret")
	OK(t, g.Admin().Own(t, "patch", "cluster", "closed", "--type=merge", "-p", `{"spec":{"grants":{"enabled":false}}}`))
	g.JoinMock(t, m, "preview", "--ttl", "1h")
	alice, key, laptop := g.NewAccount(t, "alice"), NewKey(t), NewLaptop(t)
	namespace := NewNamespace(t)
	Bind(t, namespace, "view", User(alice.Name))
	g.As(t, alice).At("open").AwaitRight(namespace)

	listed := strings.Join(strings.Fields(OK(t, alice.CLI(t, "cluster", "list"))), " ")
	Contains(t, listed, "Granted env=prod", "preview Yes now <none> Requestable")
	Lacks(t, listed+g.As(t, alice).Get(ClustersPath).Is(t, 200).Body, "closed", "connectorKey", "joinToken")
	g.As(t, alice).Get(ClustersPath+"/closed").Is(t, 404)

	b := StartBrowser(t)
	b.Open("https://" + addr)
	b.SignIn(alice)
	b.Press("Clusters")
	b.Sees("open", "env=prod", "You have rights", "preview", "On request", "is removed")
	b.SeesNo("closed")
	b.Inspect("clusters")
	b.Enter("filter", "env=prod")
	b.SeesNo("preview")
	b.Press("Request access to open")
	b.Sees("Send the request")

	g.AddKey(t, alice.Name, key)
	login := append([]string{"login", "--ssh", "--key", string(key)}, g.ByCA()...)
	OK(t, laptop.CLI(t, login...))
	Equal(t, contextsOf(t, laptop), "gatehouse open preview")
	OK(t, laptop.Kubectl(t, "--context", "open", "-n", namespace, "get", "pods"))
	Lacks(t, contextsOf(t, g.TokenFor(t, alice.Name, "--cluster", "open")), "preview")
	OK(t, g.Admin().CLI(t, "cluster", "remove", "preview"))
	OK(t, laptop.Kubectl(t, "config", "set-context", "mine"))
	OK(t, laptop.CLI(t, login...))
	Equal(t, contextsOf(t, laptop), "gatehouse mine open preview")
	Contains(t, Says(t, laptop.CLI(t, append(login, "--prune")...)), "preview")
	Equal(t, contextsOf(t, laptop), "gatehouse mine open")
}
