package cluster

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// awaitKept waits until the shared cluster has so many bindings and roles for a fleet binding, and returns their names.
func awaitKept(t testing.TB, name string, count int) (found []string) {
	t.Helper()
	Eventually(t, func() error {
		found = nil
		for line := range strings.Lines(OK(t, ClusterAdmin(t).Kubectl(t, "get", "rolebindings,clusterrolebindings,clusterroles", "-A",
			"-l", "gatehouse.auth/fleet", "-o", `jsonpath={range .items[*]}{.metadata.name}{"\n"}{end}`))) {
			if strings.HasSuffix(line, ":"+name+"\n") {
				found = append(found, strings.TrimSpace(line))
			}
		}
		if len(found) != count {
			return fmt.Errorf("the cluster has %q, want %d", found, count)
		}
		return nil
	})
	return found
}

func TestOneFleetBindingGivesARoleWhereverItsSelectorsMatch(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	connector := g.Join(t, "prod", "--label", "env=prod")
	team, name, shop, other := Unique("team"), Unique("view"), NewNamespace(t), NewNamespace(t)
	admin, alice := g.Admin().In(t, "gatehouse"), g.NewAccount(t, "alice", team).In(t, "prod")
	prod := g.As(t, alice).At("prod")
	manifest := func(name, rest string) string {
		return FleetBindingManifest(name, "subjects: [{kind: Group, name: "+team+"}], clusterSelector: {matchLabels: {env: prod}}, "+rest)
	}
	inShop := "clusterRole: view, namespaces: [" + shop + "]"

	t.Run("writing one takes bind or escalate", func(t *testing.T) {
		lead, withRules := g.NewAccount(t, "lead"), manifest(name, ReadMaps+", clusterWide: true")
		g.AllowOwn(t, lead, `{apiGroups: [gatehouse.auth], resources: [fleetbindings], verbs: ["*"]},
			{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [view], verbs: [bind]}`)
		Fails(t, lead.OwnFile(t, manifest(name, "clusterRole: admin, clusterWide: true"), "create"), "bind", `"admin"`)
		Fails(t, lead.OwnFile(t, withRules, "create"), "escalate")
		OK(t, lead.OwnFile(t, manifest(name, inShop), "apply"))
		Fails(t, lead.OwnFile(t, withRules, "apply"), "escalate")
		for bad, says := range map[string]string{
			FleetBindingManifest("bad", "subjects: [{kind: Group, name: a}], "+inShop):                            "clusterSelector: {}",
			strings.Replace(manifest("bad", inShop), "kind: Group", "kind: ServiceAccount, namespace: a", 1):      "no service accounts",
			manifest("bad", "clusterRole: view"):                                                                  "exactly one of",
			manifest("bad", inShop+", "+ReadMaps):                                                                 "clusterRole or rules",
			manifest("bad", "clusterRole: view, namespaceSelector: {matchExpressions: [{key: a, operator: Is}]}"): "operator",
		} {
			Fails(t, admin.OwnFile(t, bad, "create"), says)
		}
	})

	t.Run("it works through a real binding and is explained by its own name", func(t *testing.T) {
		g.AwaitFleetBinding(t, name, 1, 1)
		prod.AwaitRight(shop).SeesProjects("", shop)
		prod.Get(ConfigMaps(other)).Is(t, 403)
		Contains(t, OK(t, alice.CLI(t, "why", "list", "pods", "-n", shop)), "FleetBinding", name, team)
		who := OK(t, g.Admin().In(t, "prod").CLI(t, "who-can", "list", "pods", "-n", shop))
		Contains(t, who, team, "FleetBinding/"+name)
		Lacks(t, who, "Group   gatehouse:fleet:")
		// Only the gateway asserts the group that is bound.
		Fails(t, ClusterAdmin(t).Kubectl(t, "-n", shop, "get", "pods", "--as", alice.Name, "--as-group", team), "forbidden")
		OK(t, ClusterAdmin(t).Kubectl(t, "-n", shop, "delete", "rolebinding", awaitKept(t, name, 1)[0]))
		awaitKept(t, name, 1)
	})

	t.Run("a second gateway's of the same name stands beside it", func(t *testing.T) {
		OK(t, SharedGateway(t).Admin().OwnFile(t, strings.Replace(manifest(name, inShop), "{matchLabels: {env: prod}}", "{}", 1), "create"))
		awaitKept(t, name, 2)
		OK(t, SharedGateway(t).Admin().Own(t, "delete", "fleetbinding", name))
		awaitKept(t, name, 1)
		prod.AwaitRight(shop)
	})

	t.Run("rules in namespaces that are selected", func(t *testing.T) {
		name := Unique("maps")
		created := admin.OwnFile(t, manifest(name, `rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch]}], `+
			"namespaceSelector: {matchLabels: {team: "+team+"}}"), "create")
		Contains(t, Says(t, created), "whoever may create or label a namespace")
		OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", other, "team="+team))
		open := LiveStreams{}
		open.Follow("watch", prod.AwaitRight(other).Stream(ConfigMaps(other)+"?watch=1").Body)
		awaitKept(t, name, 2)
		OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", other, "team-"))
		open.AllEnd(t)
		OK(t, admin.Own(t, "delete", "fleetbinding", name))
		awaitKept(t, name, 0)
	})

	t.Run("a missing role and another's binding show in the status", func(t *testing.T) {
		broken := Unique("broken")
		OK(t, admin.OwnFile(t, manifest(broken, "clusterRole: no-such-role, namespaces: ["+other+"]"), "apply"))
		g.AwaitFleetBinding(t, broken, 0, 1, `no ClusterRole "no-such-role"`)
		Contains(t, Diagnosis(t, admin), "fleet binding "+broken)
		foreign := awaitKept(t, broken, 1)[0]
		OK(t, ClusterAdmin(t).Kubectl(t, "-n", other, "label", "rolebinding", foreign, "gatehouse.auth/fleet-"))
		OK(t, admin.OwnFile(t, manifest(broken, "clusterRole: view, namespaces: ["+other+"]"), "apply"))
		g.AwaitFleetBinding(t, broken, 0, 1, "is in the way")
		OK(t, admin.Own(t, "delete", "fleetbinding", broken))
		defer func() { OK(t, ClusterAdmin(t).Kubectl(t, "-n", other, "get", "rolebinding", foreign)) }()

		open := LiveStreams{}
		open.Follow("watch", prod.Stream(ConfigMaps(shop)+"?watch=1").Body)
		OK(t, admin.Own(t, "label", "cluster", "prod", "env-"))
		open.AllEnd(t)
		awaitKept(t, name, 0)
	})

	t.Run("its removal is in force while the cluster is away", func(t *testing.T) {
		OK(t, admin.Own(t, "label", "cluster", "prod", "env=prod"))
		prod.AwaitRight(shop)
		connector.Kill()
		g.AwaitFleetBinding(t, name, 0, 1, "no connector")
		OK(t, admin.Own(t, "delete", "fleetbinding", name))
		awaitKept(t, name, 1)
		connector.Start(t)
		Eventually(t, func() error {
			got := prod.Get(ConfigMaps(shop))
			Lacks(t, got.Body, "ConfigMapList")
			return got.Expect(403)
		})
		awaitKept(t, name, 0)
	})
}
