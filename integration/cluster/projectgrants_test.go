package cluster

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// projectWatch is an open watch of namespaces.
type projectWatch struct {
	t      *testing.T
	events *json.Decoder
}

func watchProjects(t *testing.T, c *Caller, route string) projectWatch {
	t.Helper()
	return projectWatch{t, json.NewDecoder(c.Open(route + NamespacesPath + "?watch=1").Body)}
}

func (w projectWatch) next() string {
	w.t.Helper()
	var event struct {
		Type   string
		Object corev1.Namespace
	}
	Check(w.t, w.events.Decode(&event))
	return event.Type + " " + event.Object.Name
}

// skipTo passes over the events of other tests' namespaces.
func (w projectWatch) skipTo(event string) {
	w.t.Helper()
	for w.next() != event {
		continue
	}
}

func TestAProjectWatchFollowsGrants(t *testing.T) {
	t.Parallel()
	g, home := SharedGateway(t), NewNamespace(t)
	w := newWorkplace(t, g)
	Bind(t, home, "view", User(w.asker.Name))
	c := g.As(t, w.asker)
	watch := watchProjects(t, c, "")
	Equal(t, watch.next(), "ADDED "+home)

	name := w.approve(t, w.ask(t, "view"))
	Equal(t, watch.next(), "ADDED "+w.namespace)
	OK(t, ClusterAdmin(t).Kubectl(t, "label", "namespace", w.namespace, "k=v"))
	Equal(t, watch.next(), "MODIFIED "+w.namespace)
	OK(t, w.asker.CLI(t, "grant", "revoke", name))
	Equal(t, watch.next(), "DELETED "+w.namespace)

	// One that runs out, and which meanwhile lifts a rule that hides the namespace.
	Bind(t, w.namespace, "view", User(w.asker.Name))
	Equal(t, watch.next(), "ADDED "+w.namespace)
	g.Deny(t, w.asker.Name,
		`liftedByGrant: true, namespaces: [`+w.namespace+`], rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	Equal(t, watch.next(), "DELETED "+w.namespace)
	w.approve(t, w.ask(t, "view", "--for", "3s"))
	Equal(t, watch.next(), "ADDED "+w.namespace)
	Equal(t, watch.next(), "DELETED "+w.namespace)
}

func TestAProjectWatchFollowsAClusterWideGrant(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	a := g.NewAccount(t, "asker")
	watch := watchProjects(t, g.As(t, a), "")
	name := strings.TrimSpace(OK(t, a.CLI(t, "grant", "request", "--role", "view", "--cluster-wide", "--for", "1h", "--reason", "a fault")))
	OK(t, g.Admin().CLI(t, "grant", "approve", name))
	watch.skipTo("ADDED " + namespace)
	OK(t, a.CLI(t, "grant", "revoke", name))
	watch.skipTo("DELETED " + namespace)
}

func TestAProjectWatchFollowsGroupsAndGrantsWhereTheClusterDecides(t *testing.T) {
	t.Parallel()
	g, team, shared := SharedGateway(t), Unique("team"), NewNamespace(t)
	w := newWorkplace(t, g, team)
	Bind(t, shared, "view", Group(team))
	watch := watchProjects(t, g.As(t, w.asker), "/clusters/open")
	Equal(t, watch.next(), "ADDED "+shared)
	name := w.approve(t, w.ask(t, "view", "--cluster", "open"))
	Equal(t, watch.next(), "ADDED "+w.namespace)
	OK(t, g.Admin().Own(t, "patch", "user", w.asker.Name, "--type=merge", "-p", `{"spec":{"groups":[]}}`))
	Equal(t, watch.next(), "DELETED "+shared)
	OK(t, w.asker.CLI(t, "grant", "revoke", name))
	Equal(t, watch.next(), "DELETED "+w.namespace)
}
