package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

// company is some users, whose random rights and requests follow from a seed.
type company struct {
	t                  *testing.T
	g                  *Gateway
	random             *rand.Rand
	id                 string
	namespaces, groups []string
	accounts           []Account
	callers            []*Caller
	requests           []pastRequest
	// objects is what has been applied, by its path.
	objects map[string]string
}

type pastRequest struct {
	who                             int
	verb, resource, namespace, name string
}

func oneOf[T any](c *company, among ...T) T { return among[c.random.IntN(len(among))] }

func (c *company) subject() string {
	return oneOf(c, "{kind: User, name: "+oneOf(c, c.accounts...).Name+"}", "{kind: Group, name: "+oneOf(c, c.groups...)+"}")
}

func (c *company) rule() string {
	return fmt.Sprintf(`{apiGroups: [""], resources: [%s], verbs: [%s]%s}`, oneOf(c, "secrets", "configmaps", "secrets, configmaps"),
		oneOf(c, "get", "get, list", "delete", "get, list, delete"), oneOf(c, "", "", ", resourceNames: [a]"))
}

// randomObject returns the path and the manifest of one of a few objects, so that some replace others.
func (c *company) randomObject(kinds ...string) (path, manifest string) {
	name, namespace := fmt.Sprint(c.id, "-", c.random.IntN(4)), oneOf(c, c.namespaces...)
	role, rbac := oneOf(c, c.id, fmt.Sprint(c.id, "-", c.random.IntN(4))), "/apis/rbac.authorization.k8s.io/v1/"
	switch kind := oneOf(c, kinds...); kind {
	case "ClusterRole":
		return rbac + "clusterroles/" + name, fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, "+
			"metadata: {name: %s, labels: {%s: '%t'}}, rules: [%s]}", name, c.id, c.random.IntN(2) == 0, c.rule())
	case "RoleBinding":
		// Its role follows from its name, since that cannot change.
		name = role + oneOf(c, "-x", "-y")
		return rbac + "namespaces/" + namespace + "/rolebindings/" + name,
			fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, "+
				"metadata: {name: %s, namespace: %s}, roleRef: {kind: ClusterRole, name: %s}, subjects: [%s]}", name, namespace, role,
				c.subject())
	case "FleetBinding":
		return OwnPath + "fleetbindings/" + name, fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: FleetBinding, metadata: {name: %s}, "+
			"spec: {subjects: [%s], clusterRole: %s, clusterSelector: {}, namespaces: [%s]}}", name, c.subject(), role, namespace)
	}
	return OwnPath + "denyrules/" + name, DenyManifest(name, fmt.Sprintf("subjects: [%s], %s", c.subject(), oneOf(c,
		"rules: ["+c.rule()+"]", "namespaces: ["+namespace+"], rules: ["+c.rule()+"]", "effect: Redact, "+ReadMaps,
		"rules: ["+c.rule()+"], unless: {networks: ["+oneOf(c, "127.0.0.0/8", "192.0.2.0/24")+"]}",
		"rules: ["+c.rule()+"], unless: {passkeyWithin: 5m}",
		fmt.Sprintf("rules: [%s], unless: {hours: [{from: '%02d:00', to: '%02d:00', timeZone: UTC}]}", c.rule(),
			(time.Now().UTC().Hour()+oneOf(c, 22, 2))%24, (time.Now().UTC().Hour()+4)%24))))
}

// apply takes no manifest for a deletion.
func (c *company) apply(path, manifest string) {
	admin := c.g.As(c.t, c.g.Admin())
	delete(c.objects, path)
	if manifest == "" {
		admin.Send("DELETE", path, "").Is(c.t, 200)
		return
	}
	c.objects[path] = manifest
	written := admin.Send("PATCH", path+"?fieldManager=test&force=true", manifest, AsApply)
	if written.Code/100 != 2 {
		c.t.Fatal(written.Body)
	}
}

func (c *company) outcome(r pastRequest) historyapi.Outcome {
	path, method := "/api/v1/namespaces/"+r.namespace+"/"+r.resource+"/"+r.name, "GET"
	if r.verb == "delete" {
		path, method = path+"?dryRun=All", "DELETE"
	}
	switch reply := c.callers[r.who].Send(method, strings.TrimSuffix(path, "/"), ""); {
	case reply.Code == 403:
		return historyapi.Refused
	case reply.Code != 200:
		c.t.Fatal(reply)
	case r.verb != "delete" && !strings.Contains(reply.Body, "dGVh") && !strings.Contains(reply.Body, `"tea"`):
		return historyapi.AllowedInPart
	}
	return historyapi.Allowed
}

// asSeen gives the outcomes that a client can tell apart: a lacking touch is a refusal, and a deletion shows no content anyway.
func asSeen(outcome historyapi.Outcome, verb string) historyapi.Outcome {
	switch {
	case outcome == historyapi.NeedsPasskey:
		return historyapi.Refused
	case outcome == historyapi.AllowedInPart && verb == "delete":
		return historyapi.Allowed
	}
	return outcome
}

func (c *company) outcomes() (all []historyapi.Outcome) {
	for _, r := range c.requests {
		all = append(all, c.outcome(r))
	}
	return all
}

// changes counts the requests whose outcome is now another, as a forecast groups them.
func (c *company) changes(before, after []historyapi.Outcome) map[string]int64 {
	counts := map[string]int64{}
	for i, r := range c.requests {
		if before[i] != after[i] {
			counts[fmt.Sprintln(c.accounts[r.who].Name, r.verb, r.resource, r.namespace, before[i], after[i])]++
		}
	}
	return counts
}

func (c *company) forecast(since time.Time, proposal historyapi.Proposal) map[string]int64 {
	proposal.Since = since
	messages := c.g.As(c.t, c.g.Admin()).Send("POST", HistoryPath+"/simulation", string(Must(json.Marshal(proposal))(c.t))).Messages(c.t)
	counts := map[string]int64{}
	for _, d := range messages[len(messages)-1].Forecast.Differences {
		if before, after := asSeen(d.Before, d.Verb), asSeen(d.After, d.Verb); before != after {
			counts[fmt.Sprintln(d.User, d.Verb, d.Resource, d.Namespace, before, after)] += d.Count
		}
	}
	return counts
}

// settle waits until the controllers and the mirror have caught up.
func (c *company) settle() {
	admin := c.g.As(c.t, c.g.Admin())
	Eventually(c.t, func() error {
		var want []rbacv1.PolicyRule
		for _, manifest := range c.objects {
			var role rbacv1.ClusterRole
			if yaml.Unmarshal([]byte(manifest), &role) == nil && role.Labels[c.id] == "true" {
				want = append(want, role.Rules...)
			}
		}
		texts := func(rules []rbacv1.PolicyRule) string {
			var all []string
			for _, rule := range rules {
				all = append(all, rule.String())
			}
			return fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(all))))
		}
		got := Decode[rbacv1.ClusterRole](c.t, admin.Get("/apis/rbac.authorization.k8s.io/v1/clusterroles/"+c.id).Body).Rules
		for _, b := range Decode[v1.FleetBindingList](c.t, admin.Get(OwnPath+"fleetbindings").Body).Items {
			if b.Status.ObservedGeneration != b.Generation || b.Status.ReadyClusters != 1 {
				return fmt.Errorf("%s is not ready: %+v", b.Name, b.Status)
			}
		}
		return Containing(texts(got), texts(want))
	})
	// Roles and bindings have a watch each, at the API server and in the mirror.
	witness, name := c.accounts[0], Unique("witness")
	Seed(c.t, "/apis/rbac.authorization.k8s.io/v1/clusterroles", "{metadata: {name: "+name+"}, "+
		`rules: [{apiGroups: [""], resources: [pods], resourceNames: [`+name+`], verbs: [get]}]}`)
	binding := Bind(c.t, c.namespaces[0], name, User(witness.Name))
	Eventually(c.t, func() error {
		return c.callers[0].Get("/api/v1/namespaces/" + c.namespaces[0] + "/pods/" + name).Expect(404)
	})
	admin.Send("DELETE", "/apis/rbac.authorization.k8s.io/v1/namespaces/"+c.namespaces[0]+"/rolebindings/"+binding, "").Is(c.t, 200)
}

func newCompany(t *testing.T, g *Gateway, seed uint64) *company {
	c := &company{t: t, g: g, random: rand.New(rand.NewPCG(seed, 0)), id: Unique("company"), objects: map[string]string{}}
	c.namespaces, c.groups = []string{NewNamespace(t), NewNamespace(t)}, []string{Unique("red"), Unique("blue")}
	for i := range 4 {
		c.accounts = append(c.accounts, g.NewAccount(t, "member", c.groups[i%2]))
		c.callers = append(c.callers, g.As(t, c.accounts[i]))
	}
	for _, namespace := range c.namespaces {
		for _, name := range []string{"a", "b"} {
			Seed(t, ConfigMaps(namespace), "{metadata: {name: "+name+"}, data: {drink: tea}}")
			Seed(t, "/api/v1/namespaces/"+namespace+"/secrets", "{metadata: {name: "+name+"}, stringData: {drink: tea}}")
		}
	}
	Seed(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"{metadata: {name: "+c.id+"}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {"+c.id+": 'true'}}]}}")
	for range 8 {
		c.apply(c.randomObject("ClusterRole"))
		c.apply(c.randomObject("RoleBinding", "RoleBinding", "RoleBinding", "FleetBinding"))
	}
	for range 40 {
		r := pastRequest{c.random.IntN(4), oneOf(c, "get", "get", "list", "delete"), oneOf(c, "secrets", "configmaps"),
			oneOf(c, c.namespaces...), ""}
		if r.verb != "list" {
			r.name = oneOf(c, "a", "b")
		}
		c.requests = append(c.requests, r)
	}
	c.settle()
	return c
}

func TestAForecastEqualsWhatRequestsThenGetAndWhatIsUnusedCanGo(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, WithHistory, "--upstream-kubeconfig", Enrolled(t))
	c, differing := newCompany(t, g, 1), 0
	for round := range 14 {
		since := time.Now()
		before := c.outcomes()
		g.AwaitHistory(t)
		var unchanged, proposal historyapi.Proposal
		for _, manifest := range c.objects {
			unchanged.Objects = append(unchanged.Objects, Must(yaml.YAMLToJSON([]byte(manifest)))(t))
		}
		Equal(t, c.forecast(since, unchanged), map[string]int64{})

		changed := map[string]string{}
		for range 3 {
			path, manifest := c.randomObject("ClusterRole", "RoleBinding", "FleetBinding", "DenyRule")
			text := Must(yaml.YAMLToJSON([]byte(manifest)))(t)
			if _, twice := changed[path]; twice {
				continue
			} else if c.objects[path] != "" && c.random.IntN(2) == 0 && !strings.Contains(path, "clusterroles") {
				changed[path], proposal.Deleted = "", append(proposal.Deleted, text)
			} else {
				changed[path], proposal.Objects = manifest, append(proposal.Objects, text)
			}
		}
		forecast := c.forecast(since, proposal)
		for path, manifest := range changed {
			c.apply(path, manifest)
		}
		c.settle()
		if got := c.changes(before, c.outcomes()); !maps.Equal(got, forecast) {
			t.Fatalf("round %d: the forecast was %v, and requests got %v after %v", round, forecast, got, changed)
		}
		differing += min(len(forecast), 1)
	}
	if differing < 7 {
		t.Errorf("only %d of the changes made a difference", differing)
	}

	t.Log("Removing all that is unused breaks no request.")
	time.Sleep(time.Second) // Until every binding is older than the period.
	since, before := time.Now(), c.outcomes()
	g.AwaitHistory(t)
	report := OK(t, g.Admin().CLI(t, "access", "report", "--unused", "--since", since.Format(time.RFC3339Nano), "-o", "json"))
	removed := map[string]bool{}
	for _, right := range Decode[struct{ Items []historyapi.Right }](t, report).Items {
		if strings.Contains(right.Binding, c.id) && !removed[right.Binding] {
			removed[right.Binding] = true
			OK(t, g.Admin().Kubectl(t, right.Remove[1:]...))
		}
	}
	c.settle()
	Equal(t, c.outcomes(), before)
	if len(removed) < 3 || !slices.Contains(before, historyapi.Allowed) {
		t.Errorf("%d bindings were unused, and the requests got %v", len(removed), before)
	}
	for path := range c.objects {
		g.As(t, g.Admin()).Send("DELETE", path, "")
	}
}
