package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// clustersConfig takes names and kubeconfigs in turn. The first cluster is the default.
func clustersConfig(entries ...string) string {
	config := "defaultCluster: " + entries[0] + "\nclusters:\n"
	for ; len(entries) > 0; entries = entries[2:] {
		config += fmt.Sprintf("- {name: %s, kubeconfig: %s}\n", entries[0], entries[1])
	}
	return config
}

func TestRulesTokensAndGrantsFollowTheirClusterThroughARename(t *testing.T) {
	t.Parallel()
	unrelated := StartMock(t).Kubeconfig
	g := StartReplica(t, nil, clustersConfig("first", Enrolled(t), "other", unrelated))
	w := newWorkplace(t, g.Gateway, "all")
	granted, pending := w.approve(t, w.ask(t, "edit")), w.ask(t, "view")
	limited := g.TokenFor(t, w.approver.Name, "--cluster", "first")
	rule := g.Deny(t, w.asker.Name, "clusters: [first], "+ReadMaps)
	policy := g.AdmissionPolicy(t, "clusters: [first], %s, %s", RulesFor("", "configmaps", "CREATE"), Validating("false"))
	byExpression := g.AdmissionPolicy(t, "%s, %s", RulesFor("", "services", "CREATE"), Validating("request.cluster != 'first'"))
	holdUnder := func(name string) {
		t.Helper()
		in, asker := "/clusters/"+name, g.As(t, w.asker)
		Eventually(t, func() error { return asker.Get(in + w.path("pods")).Expect(200) })
		asker.Get(in+w.path("configmaps")).Is(t, 403, rule)
		asker.Get("/clusters/other"+w.path("configmaps")).Is(t, 200)
		g.As(t, limited).Send("POST", in+w.path("configmaps"), `{"metadata":{"name":"m"}}`).Is(t, 403, policy)
		const service = `{"metadata":{"name":"s"},"spec":{"clusterIP":"None"}}`
		g.As(t, limited).Send("POST", in+w.path("services"), service).Is(t, 403, byExpression)
		g.As(t, limited).Get("/clusters/other/api").Is(t, 403, "limited to the clusters")
	}
	holdUnder("first")

	g.Rewrite(t, "OPS\n"+clustersConfig("second", Enrolled(t), "other", unrelated), Reloaded)
	holdUnder("second")
	g.Reconfigure(t, clustersConfig("third", Enrolled(t), "other", unrelated))
	holdUnder("third")
	w.approve(t, pending)
	Equal(t, g.GrantNamed(t, granted).Status.Phase, v1.GrantActive)
	Contains(t, Diagnosis(t, g.Admin()), rule+`: spec.clusters: no cluster is called "first" any more`, policy+": spec.clusters", `"third"`)

	// A further name for the cluster is no way round.
	g.Reconfigure(t, clustersConfig("first", Enrolled(t), "added", Enrolled(t), "other", unrelated))
	holdUnder("first")
	g.As(t, w.asker).Get("/clusters/added"+w.path("configmaps")).Is(t, 403, rule)

	// Nor is a restore on a host that has never seen the old name.
	backup, site := t.TempDir()+"/backup", Site{Dir: Must(Lab(t).NewDir("restored"))(t)}
	OK(t, Site{Dir: g.Dir}.Run(t, "backup", backup))
	Check(t, os.WriteFile(filepath.Join(site.Dir, "gatehouse.yaml"), nil, 0o600))
	OK(t, site.Run(t, "restore", backup))
	restored := StartGatewayIn(t, site.Dir, clustersConfig("fourth", Enrolled(t)))
	restored.As(t, w.asker).Get(w.path("configmaps")).Is(t, 403, rule)
}

func TestAClusterThatTakesAnExemptNameIsNotExempt(t *testing.T) {
	t.Parallel()
	another := Must(Lab(t).StartCluster(t.Context(), SharedEtcd(t)))(t)
	t.Cleanup(another.Stop)
	g := StartReplica(t, nil, clustersConfig("production", Enrolled(t), "staging", another.AdminKubeconfig))
	policy := g.AdmissionPolicy(t, "%s, %s", RulesFor("", "configmaps", "CREATE"), Validating("request.cluster == 'staging'"))
	admin, maps := g.As(t, g.Admin()), "/api/v1/namespaces/default/configmaps?dryRun=All"
	admin.Send("POST", "/clusters/production"+maps, `{"metadata":{"name":"m"}}`).Is(t, 403, policy)
	admin.Send("POST", "/clusters/staging"+maps, `{"metadata":{"name":"m"}}`).Is(t, 201)

	g.Rewrite(t, "OPS\n"+clustersConfig("staging", Enrolled(t), "production", another.AdminKubeconfig), Reloaded)
	admin.Send("POST", "/clusters/staging"+maps, `{"metadata":{"name":"m"}}`).Is(t, 403, policy, "former name")
}

func TestAnOnCallGrantOutlastsARenameAndEndsWithItsEntry(t *testing.T) {
	t.Parallel()
	config := func(cluster, group string) string {
		return fmt.Sprintf("grants: {onCall: [{groups: [%s], roles: [view], clusters: [%s]}]}\n", group, cluster) +
			clustersConfig(cluster, Enrolled(t))
	}
	g := StartReplica(t, nil, config("first", "duty"))
	w := workplace{g: g.Gateway, namespace: NewNamespace(t), asker: g.NewAccount(t, "asker", "duty")}
	granted, asker := w.ask(t, "view", "--on-call"), g.As(t, w.asker)
	asker.AwaitRight(w.namespace)

	g.Rewrite(t, "OPS\n"+config("second", "duty"), Reloaded)
	Eventually(t, func() error { return asker.Get("/clusters/second" + w.path("pods")).Expect(200) })
	Equal(t, g.GrantNamed(t, granted).Status.Phase, v1.GrantActive)

	g.Rewrite(t, "OPS\n"+config("second", "others"), Reloaded)
	asker.Get("/clusters/second"+w.path("pods")).Is(t, 403)
}

func TestNoTokenOrGrantWidensOntoAnotherClusterThroughAName(t *testing.T) {
	t.Parallel()
	another := Must(Lab(t).StartCluster(t.Context(), SharedEtcd(t)))(t)
	t.Cleanup(another.Stop)
	g := StartReplica(t, nil, clustersConfig("edge", Enrolled(t)))
	asker := g.NewAccount(t, "asker")
	everywhere := []string{"grant", "request", "--role", "view", "--cluster-wide", "--for", "1h", "--reason", "a fault"}
	active, pending := strings.TrimSpace(OK(t, asker.CLI(t, everywhere...))), strings.TrimSpace(OK(t, asker.CLI(t, everywhere...)))
	OK(t, g.Admin().CLI(t, "grant", "approve", active))
	limited := g.TokenFor(t, g.AddUser(t, Unique("limited")), "--cluster", "edge")
	g.As(t, asker).Get("/api/v1/pods").Is(t, 200)
	g.As(t, limited).Get("/api").Is(t, 200)

	g.Rewrite(t, "OPS\n"+clustersConfig("edge", another.AdminKubeconfig), Reloaded)
	g.As(t, asker).Get("/api/v1/pods").Is(t, 403)
	g.As(t, limited).Get("/api").Is(t, 403, "not known to be the cluster that had this name")
	g.As(t, g.TokenFor(t, limited.Name, "--cluster", "edge")).Get("/api").Is(t, 200)
	for _, name := range []string{active, pending} {
		Eventually(t, func() error {
			return Containing(fmt.Sprint(g.GrantNamed(t, name).Status.Steps), string(v1.GrantRevoked), "leads to another cluster")
		})
	}
	Lacks(t, Must(another.Admin.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{}))(t).String(), "gatehouse:grant:")
}
