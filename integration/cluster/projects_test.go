package cluster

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

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func unbind(t testing.TB, namespace, binding string) {
	t.Helper()
	Check(t, SharedCluster(t).Admin.RbacV1().RoleBindings(namespace).Delete(t.Context(), binding, metav1.DeleteOptions{}))
}

func TestATenantListsExactlyTheirNamespaces(t *testing.T) {
	t.Parallel()
	g, team := SharedGateway(t), Unique("team")
	a := g.NewAccount(t, "tenant", team)
	five := []string{NewNamespace(t), NewNamespace(t), NewNamespace(t), NewNamespace(t), NewNamespace(t)}
	Bind(t, five[0], "view", User(a.Name))
	Bind(t, five[1], "edit", Group(team))
	Bind(t, five[2], "no-such-role", User(a.Name))
	OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", five[1], "stage=prod"))
	c, two := g.As(t, a), slices.Sorted(slices.Values(five[:2]))
	c.SeesProjects("", two...)
	c.SeesProjects("?labelSelector=stage=prod", five[1])
	c.SeesProjects("?fieldSelector=metadata.name="+five[0], five[0])
	c.SeesProjects("?fieldSelector=metadata.name=" + five[3])
	c.SeesProjects("?fieldSelector=status.phase=Terminating")
	c.Get(NamespacesPath+"?fieldSelector=spec.x=1").Is(t, 400)
	c.Get(NamespacesPath+"?continue=junk").Is(t, 410)
	c.Get(NamespacesPath+"/"+five[3]).Is(t, 403)
	for _, chunk := range []string{"--chunk-size=0", "--chunk-size=1"} {
		table := strings.Split(strings.TrimSpace(columns(OK(t, a.Kubectl(t, "get", "ns", chunk)))), "\n")
		Equal(t, len(table), 3)
		Contains(t, strings.Join(table, "\n"), "NAME STATUS AGE", two[0]+" Active", two[1]+" Active")
	}
	config := a.Config(t, "")
	config.AcceptContentTypes, config.ContentType = "application/vnd.kubernetes.protobuf", "application/vnd.kubernetes.protobuf"
	client := Must(kubernetes.NewForConfig(config))(t).CoreV1().Namespaces()
	first := Must(client.List(t.Context(), metav1.ListOptions{Limit: 1}))(t)
	second := Must(client.List(t.Context(), metav1.ListOptions{Limit: 1, Continue: first.Continue}))(t)
	Equal(t, [][]string{NamespaceNames(first), NamespaceNames(second), {second.Continue}}, [][]string{two[:1], two[1:], {""}})

	watch := Must(client.Watch(t.Context(), metav1.ListOptions{}))(t)
	defer watch.Stop()
	added, _ := Receive(t, "an event in protobuf", watch.ResultChan()).Object.(*corev1.Namespace)
	Equal(t, added.GetName(), two[0])
	Contains(t, c.Get(NamespacesPath+"?watch=1&timeoutSeconds=1", "Accept: application/json;as=Table;v=v1;g=meta.k8s.io").Body,
		`"cells":["`+two[1]+`","Active"`)

	g.As(t, g.Scoped(t, a.Name, "role:view:"+five[0])).SeesProjects("", five[0])
	g.As(t, g.Scoped(t, a.Name, "user:list-projects")).SeesProjects("", two...)
	g.As(t, g.Scoped(t, a.Name, "user:info")).Get(NamespacesPath).Is(t, 403, "scopes")
	g.Anonymous(t).Get(NamespacesPath).Is(t, 403)
	g.Deny(t, a.Name, `namespaces: [`+five[0]+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	c.SeesProjects("", five[1])
}

// A streaming list that never says where its initial events end hangs its client.
func TestAProjectWatchFollowsAccess(t *testing.T) {
	t.Parallel()
	a, namespace := SharedGateway(t).NewAccount(t, "tenant"), NewNamespace(t)
	events := json.NewDecoder(SharedGateway(t).As(t, a).Open(NamespacesPath +
		"?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true").Body)
	next := func(kind string) corev1.Namespace {
		t.Helper()
		for {
			var event struct {
				Type   string
				Object corev1.Namespace
			}
			Check(t, events.Decode(&event))
			if event.Type != "BOOKMARK" || kind == "BOOKMARK" {
				Equal(t, event.Type, kind)
				return event.Object
			}
		}
	}
	Equal(t, next("BOOKMARK").Annotations[metav1.InitialEventsAnnotationKey], "true")
	binding := Bind(t, namespace, "view", User(a.Name))
	Equal(t, next("ADDED").Name, namespace)
	NewNamespace(t)
	OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", namespace, "k=v"))
	Equal(t, next("MODIFIED").Labels["k"], "v")
	rule := SharedGateway(t).Deny(t, a.Name, `namespaces: [`+namespace+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	Equal(t, next("DELETED").Name, namespace)
	OK(t, SharedGateway(t).Admin().Own(t, "delete", "denyrule", rule))
	Equal(t, next("ADDED").Name, namespace)
	unbind(t, namespace, binding)
	Equal(t, next("DELETED").Name, namespace)
	Bind(t, namespace, "view", Group(a.Name))
	OK(t, SharedGateway(t).Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", `{"spec":{"groups":["`+a.Name+`"]}}`))
	Equal(t, next("ADDED").Name, namespace)
}

func TestAProjectInformerConvergesAcrossARestart(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t))
	a, before, after := g.NewAccount(t, "tenant"), NewNamespace(t), NewNamespace(t)
	binding := Bind(t, before, "view", User(a.Name))
	factory := informers.NewSharedInformerFactory(a.Clientset(t), 0)
	store := factory.Core().V1().Namespaces().Informer().GetStore()
	factory.Start(t.Context().Done())
	holds := func(want string) {
		t.Helper()
		Eventually(t, func() error {
			if got := store.ListKeys(); !slices.Equal(got, []string{want}) {
				return fmt.Errorf("the informer holds %q, want %s", got, want)
			}
			return nil
		})
	}
	holds(before)
	Check(t, g.Stop())
	unbind(t, before, binding)
	Bind(t, after, "view", User(a.Name))
	g.StartAgain(t)
	holds(after)
}

func TestTheProjectListCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, fmt.Sprintf("clusters: [{name: c, kubeconfig: %s, projects: {enabled: false}}]", Enrolled(t)))
	a, namespace := g.NewAccount(t, "tenant"), NewNamespace(t)
	Bind(t, namespace, "view", User(a.Name))
	g.As(t, a).AwaitRight(namespace).Get(NamespacesPath).Is(t, 403)
	Equal(t, strings.HasPrefix(a.Kubectl(t, "auth", "can-i", "list", "namespaces").Stdout, "no"), true)
}

func TestADeniedNamespaceIsHiddenEvenFromWhoMayListThemAll(t *testing.T) {
	t.Parallel()
	a, hidden, shown := almighty(t), NewNamespace(t), NewNamespace(t)
	SharedGateway(t).Deny(t, a.Name, `namespaces: [`+hidden+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	c := SharedGateway(t).As(t, a)
	Eventually(t, func() error { return c.Get(NamespacesPath).Expect(200, `"`+shown+`"`) })
	Lacks(t, c.Get(NamespacesPath).Body, `"`+hidden+`"`)
	c.Get(NamespacesPath+"/"+hidden).Is(t, 403)
}
