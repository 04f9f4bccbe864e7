package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
)

const namespacesPath = "/api/v1/namespaces"

func namespaceNames(list *corev1.NamespaceList) (names []string) {
	for _, n := range list.Items {
		names = append(names, n.Name)
	}
	return names
}

func (c *caller) seesProjects(query string, want ...string) {
	c.t.Helper()
	slices.Sort(want)
	eventually(c.t, func() error {
		got := c.get(namespacesPath + query)
		if err := got.expect(200); err != nil {
			return err
		}
		if names := namespaceNames(new(decode[corev1.NamespaceList](c.t, got.body))); !slices.Equal(names, want) {
			return fmt.Errorf("sees %q, want %q", names, want)
		}
		return nil
	})
}

func unbind(t testing.TB, namespace, binding string) {
	t.Helper()
	check(t, theCluster.Admin.RbacV1().RoleBindings(namespace).Delete(t.Context(), binding, metav1.DeleteOptions{}))
}

func TestATenantListsExactlyTheirNamespaces(t *testing.T) {
	t.Parallel()
	g, team := theGateway, unique("team")
	a := g.newAccount(t, "tenant", team)
	five := []string{newNamespace(t), newNamespace(t), newNamespace(t), newNamespace(t), newNamespace(t)}
	bind(t, five[0], "view", user(a.name))
	bind(t, five[1], "edit", group(team))
	bind(t, five[2], "no-such-role", user(a.name))
	ok(t, clusterAdmin().kubectl(t, "label", "namespace", five[1], "stage=prod"))
	c, two := g.as(t, a), slices.Sorted(slices.Values(five[:2]))
	c.seesProjects("", two...)
	c.seesProjects("?labelSelector=stage=prod", five[1])
	c.seesProjects("?fieldSelector=metadata.name="+five[0], five[0])
	c.seesProjects("?fieldSelector=metadata.name=" + five[3])
	c.seesProjects("?fieldSelector=status.phase=Terminating")
	c.get(namespacesPath+"?fieldSelector=spec.x=1").is(t, 400)
	c.get(namespacesPath+"?continue=junk").is(t, 410)
	c.get(namespacesPath+"/"+five[3]).is(t, 403)
	for _, chunk := range []string{"--chunk-size=0", "--chunk-size=1"} {
		table := strings.Split(strings.TrimSpace(columns(ok(t, a.kubectl(t, "get", "ns", chunk)))), "\n")
		equal(t, len(table), 3)
		contains(t, strings.Join(table, "\n"), "NAME STATUS AGE", two[0]+" Active", two[1]+" Active")
	}
	config := a.config(t, "")
	config.AcceptContentTypes, config.ContentType = "application/vnd.kubernetes.protobuf", "application/vnd.kubernetes.protobuf"
	client := must(kubernetes.NewForConfig(config))(t).CoreV1().Namespaces()
	first := must(client.List(t.Context(), metav1.ListOptions{Limit: 1}))(t)
	second := must(client.List(t.Context(), metav1.ListOptions{Limit: 1, Continue: first.Continue}))(t)
	equal(t, [][]string{namespaceNames(first), namespaceNames(second), {second.Continue}}, [][]string{two[:1], two[1:], {""}})

	watch := must(client.Watch(t.Context(), metav1.ListOptions{}))(t)
	defer watch.Stop()
	added, _ := receive(t, "an event in protobuf", watch.ResultChan()).Object.(*corev1.Namespace)
	equal(t, added.GetName(), two[0])
	contains(t, c.get(namespacesPath+"?watch=1&timeoutSeconds=1", "Accept: application/json;as=Table;v=v1;g=meta.k8s.io").body, `"cells":["`+two[1]+`","Active"`)

	g.as(t, g.scoped(t, a.name, "role:view:"+five[0])).seesProjects("", five[0])
	g.as(t, g.scoped(t, a.name, "user:list-projects")).seesProjects("", two...)
	g.as(t, g.scoped(t, a.name, "user:info")).get(namespacesPath).is(t, 403, "scopes")
	g.anonymous(t).get(namespacesPath).is(t, 403)
	g.deny(t, a.name, `namespaces: [`+five[0]+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	c.seesProjects("", five[1])
}

// A streaming list that never says where its initial events end hangs its client.
func TestAProjectWatchFollowsAccess(t *testing.T) {
	t.Parallel()
	a, namespace := theGateway.newAccount(t, "tenant"), newNamespace(t)
	events := json.NewDecoder(theGateway.as(t, a).open(namespacesPath +
		"?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true").Body)
	next := func(kind string) corev1.Namespace {
		t.Helper()
		for {
			var event struct {
				Type   string
				Object corev1.Namespace
			}
			if check(t, events.Decode(&event)); event.Type != "BOOKMARK" || kind == "BOOKMARK" {
				equal(t, event.Type, kind)
				return event.Object
			}
		}
	}
	equal(t, next("BOOKMARK").Annotations[metav1.InitialEventsAnnotationKey], "true")
	binding := bind(t, namespace, "view", user(a.name))
	equal(t, next("ADDED").Name, namespace)
	newNamespace(t)
	ok(t, clusterAdmin().kubectl(t, "label", "namespace", namespace, "k=v"))
	equal(t, next("MODIFIED").Labels["k"], "v")
	rule := theGateway.deny(t, a.name, `namespaces: [`+namespace+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	equal(t, next("DELETED").Name, namespace)
	ok(t, theGateway.admin().own(t, "delete", "denyrule", rule))
	equal(t, next("ADDED").Name, namespace)
	unbind(t, namespace, binding)
	equal(t, next("DELETED").Name, namespace)
	bind(t, namespace, "view", group(a.name))
	ok(t, theGateway.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", `{"spec":{"groups":["`+a.name+`"]}}`))
	equal(t, next("ADDED").Name, namespace)
}

func TestAProjectInformerConvergesAcrossARestart(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "", "--upstream-kubeconfig", enrolled)
	a, before, after := g.newAccount(t, "tenant"), newNamespace(t), newNamespace(t)
	binding := bind(t, before, "view", user(a.name))
	factory := informers.NewSharedInformerFactory(a.clientset(t), 0)
	store := factory.Core().V1().Namespaces().Informer().GetStore()
	factory.Start(t.Context().Done())
	holds := func(want string) {
		t.Helper()
		eventually(t, func() error {
			if got := store.ListKeys(); !slices.Equal(got, []string{want}) {
				return fmt.Errorf("the informer holds %q, want %s", got, want)
			}
			return nil
		})
	}
	holds(before)
	check(t, g.Stop())
	unbind(t, before, binding)
	bind(t, after, "view", user(a.name))
	g.startAgain(t)
	holds(after)
}

func TestTheProjectListCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	g := startGateway(t, fmt.Sprintf("clusters: [{name: c, kubeconfig: %s, projects: {enabled: false}}]", enrolled))
	a, namespace := g.newAccount(t, "tenant"), newNamespace(t)
	bind(t, namespace, "view", user(a.name))
	g.as(t, a).awaitRight(namespace).get(namespacesPath).is(t, 403)
	equal(t, strings.HasPrefix(a.kubectl(t, "auth", "can-i", "list", "namespaces").Stdout, "no"), true)
}

func TestADeniedNamespaceIsHiddenEvenFromWhoMayListThemAll(t *testing.T) {
	t.Parallel()
	a, hidden, shown := almighty(t), newNamespace(t), newNamespace(t)
	theGateway.deny(t, a.name, `namespaces: [`+hidden+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	c := theGateway.as(t, a)
	eventually(t, func() error { return c.get(namespacesPath).expect(200, `"`+shown+`"`) })
	lacks(t, c.get(namespacesPath).body, `"`+hidden+`"`)
	c.get(namespacesPath+"/"+hidden).is(t, 403)
}
