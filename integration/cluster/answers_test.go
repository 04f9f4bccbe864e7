package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// attempt makes the request that a question is about, changing nothing, and reports
// whether it was let through.
func attempt(c *Caller, route string, q authorizationv1.ResourceAttributes, headers ...string) bool {
	c.T.Helper()
	path := "/api/v1/"
	if q.Group != "" {
		path = "/apis/" + q.Group + "/v1/"
	}
	if q.Namespace != "" && q.Resource != "namespaces" && q.Resource != "nodes" {
		path += "namespaces/" + q.Namespace + "/"
	}
	path += strings.TrimRight(q.Resource+"/"+q.Name+"/"+q.Subresource, "/")
	method := map[string]string{"create": "POST", "patch": "PATCH", "delete": "DELETE", "deletecollection": "DELETE"}[q.Verb]
	query := "?dryRun=All"
	if method == "" {
		method, query = "GET", map[string]string{"watch": "?watch=1", "list": "?limit=1"}[q.Verb]
	}
	res := Must(c.Client.Do(c.Request(method, route+path+query, nil, append(headers, AsMerge)...)))(c.T)
	defer res.Body.Close()
	if res.StatusCode == 401 || res.StatusCode >= 500 {
		c.T.Fatalf("%s %s: %v", method, path, ReadReply(res, nil))
	}
	return res.StatusCode != 403
}

func randomQuestion(random *rand.Rand, namespaces []string) authorizationv1.ResourceAttributes {
	q := authorizationv1.ResourceAttributes{
		Verb:      pick(random, "get", "list", "list", "watch", "create", "patch", "delete", "deletecollection"),
		Resource:  pick(random, "configmaps", "secrets", "pods", "namespaces", "nodes", "rolebindings"),
		Namespace: pick(random, namespaces...),
	}
	if q.Resource == "rolebindings" {
		q.Group = "rbac.authorization.k8s.io"
	}
	switch q.Verb {
	case "get", "patch", "delete":
		q.Name = pick(random, "x", "y")
		if q.Resource == "namespaces" {
			q.Name = pick(random, namespaces...)
		} else if q.Resource == "pods" && q.Verb == "get" {
			q.Subresource = pick(random, "", "log", "exec")
		}
	case "list", "watch":
		q.Namespace = pick(random, q.Namespace, q.Namespace, "")
	}
	return q
}

func TestCanIEqualsTheOutcomeAndNoLimitWidensAccess(t *testing.T) {
	t.Parallel()
	g, random := SharedGateway(t), rand.New(rand.NewPCG(16, 4))
	namespaces := []string{NewNamespace(t), NewNamespace(t), NewNamespace(t)}
	outcomes := map[string]int{}
	for round := range 16 {
		team := Unique("team")
		free, limited := g.NewAccount(t, "free", team), g.AddUser(t, Unique("limited"), team)
		Bind(t, namespaces[0], pick(random, "edit", "admin", "cluster-admin"), Group(team))
		Bind(t, namespaces[1], pick(random, "view", "edit"), Group(team))
		Allow(t, Group(team), fmt.Sprintf(`{apiGroups: [""], resources: [%q], verbs: [%q]}`,
			pick(random, "*", "pods", "namespaces"), pick(random, "*", "list", "get")))
		var scopes []string
		for range random.IntN(3) {
			role := "role:" + pick(random, "view", "edit", "cluster-admin") + ":" + pick(random, "*", namespaces[0], namespaces[1])
			scopes = append(scopes, "user:check-access", pick(random, role, role, role+":!", "user:list-projects"))
		}
		for range random.IntN(3) {
			g.Deny(t, limited,
				fmt.Sprintf(`mode: %s, namespaces: [%s], rules: [{apiGroups: [""], resources: [%q], resourceNames: [%s], verbs: [%q]}]`,
					pick(random, "Enforce", "Enforce", "Warn"), pick(random, "", namespaces[0], namespaces[1]),
					pick(random, "*", "secrets", "pods", "namespaces"), pick(random, "", "", "x"),
					pick(random, "*", "get", "delete", "list")))
		}
		a := g.Scoped(t, limited, scopes...)
		config := a.Config(t, "")
		config.QPS, config.ContentType = -1, []string{"application/json", "application/vnd.kubernetes.protobuf"}[round%2]
		reviews := Must(kubernetes.NewForConfig(config))(t).AuthorizationV1().SelfSubjectAccessReviews()
		asLimited, asFree := g.As(t, a), g.As(t, free).AwaitRight(namespaces[0]).AwaitRight(namespaces[1])
		all := NamespaceNames(new(Decode[corev1.NamespaceList](t, asFree.Get(NamespacesPath).Is(t, 200).Body)))
		if seen := asLimited.Get(NamespacesPath); seen.Code == 200 {
			// The cluster does not decide this list again. Other tests' namespaces come and go.
			for _, name := range NamespaceNames(new(Decode[corev1.NamespaceList](t, seen.Body))) {
				if slices.Contains(namespaces, name) && !slices.Contains(all, name) {
					t.Errorf("round %d: only with limits is the namespace %s listed", round, name)
				}
			}
		}
		for range 80 {
			q := randomQuestion(random, namespaces)
			answer := Must(reviews.Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &q},
			}, metav1.CreateOptions{}))(t).Status
			got, without := attempt(asLimited, "", q), attempt(asFree, "", q)
			if answer.Allowed != got || got && !without {
				t.Errorf("round %d, scopes %q, %+v: can-i says %+v; the outcome is %v, and without limits %v",
					round, scopes, q, answer, got, without)
			}
			outcomes[fmt.Sprint(got, without)]++
		}
	}
	for _, kind := range []string{"true true", "false true", "false false"} {
		if outcomes[kind] < 100 {
			t.Errorf("too few questions end %q: %v", kind, outcomes)
		}
	}
}

func TestCanIListAndWhoamiShowTheLimits(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	rule := g.Deny(t, a.Name, ReadMaps)
	scoped := g.Scoped(t, a.Name, "role:view:"+namespace)
	listed := columns(OK(t, scoped.Kubectl(t, "auth", "can-i", "--list", "-n", namespace)))
	Contains(t, listed, "\npods [] [] [get list watch]")
	Lacks(t, listed, "\nconfigmaps ", "*.*")
	for suffix, want := range map[string]bool{"": false, ":!": true} {
		listed := OK(t, g.Scoped(t, a.Name, "role:edit:"+namespace+suffix).Kubectl(t, "auth", "can-i", "--list", "-n", namespace))
		Equal(t, strings.Contains(listed, "\nsecrets "), want)
	}
	Contains(t, columns(OK(t, g.NewAccount(t, "tenant").Kubectl(t, "auth", "can-i", "--list"))), "\nnamespaces [] [] [list watch]")
	Lacks(t, OK(t, scoped.Kubectl(t, "auth", "can-i", "--list", "-n", "default")), "\npods ")
	Contains(t, scoped.Kubectl(t, "auth", "can-i", "get", "configmaps", "-n", namespace).Stdout, "no - ", rule)
	Contains(t, OK(t, scoped.Own(t, "auth", "whoami")), a.Name, "role:view:"+namespace)
	Contains(t, OK(t, g.Scoped(t, a.Name, "user:info").Kubectl(t, "auth", "whoami")), a.Name)
}

func TestWhyAndWhoCanExplainAndAskingAboutOthersNeedsARight(t *testing.T) {
	t.Parallel()
	g, admin, team, namespace := SharedGateway(t), SharedGateway(t).Admin(), Unique("team"), NewNamespace(t)
	a, other := g.NewAccount(t, "asker", team), g.NewAccount(t, "other")
	binding := Bind(t, namespace, "view", Group(team), User(other.Name))
	g.As(t, a).AwaitRight(namespace)
	Contains(t, OK(t, a.CLI(t, "why", "list", "deploy", "-n", namespace)), "Yes: ",
		"deployments.apps", binding, "Group/"+team, "ClusterRole/view", `"list"`)
	Contains(t, OK(t, a.CLI(t, "why", "create", "pods/exec", "-n", namespace)), "No: ", "missing", `resources: ["pods/exec"]`)
	Contains(t, OK(t, g.Scoped(t, a.Name, "user:check-access").CLI(t, "why", "get", "pods", "-n", namespace)), "No: ", "scopes")
	Fails(t, a.CLI(t, "why", "get", "pods", "-n", namespace, "--user", other.Name), "forbidden")
	Fails(t, a.CLI(t, "why", "get", "pods", "--group", "system:masters"), "forbidden")
	Fails(t, a.CLI(t, "who-can", "get", "pods", "-n", namespace), "forbidden")
	Fails(t, admin.CLI(t, "why", "get", "pods", "--cluster", "nowhere"), "spec.cluster")

	rule := g.Deny(t, other.Name, ReadMaps)
	Contains(t, OK(t, admin.CLI(t, "why", "get", "cm", "-n", namespace, "--user", other.Name)), "No: ", rule, binding)
	Contains(t, OK(t, admin.CLI(t, "why", "get", "cm", "-n", namespace, "--user", a.Name)), "Yes: ")
	who := admin.CLI(t, "who-can", "get", "configmaps", "-n", namespace)
	Contains(t, columns(OK(t, who)), "Group/"+team+" RoleBinding/"+namespace+"/"+binding+" ClusterRole/view", "Group/system:masters")
	Lacks(t, who.Stdout, other.Name+" ")
	Contains(t, who.Stderr, other.Name, rule)
	Lacks(t, OK(t, admin.CLI(t, "who-can", "delete", "configmaps", "-n", namespace)), team+" ")
}

func TestASuggestedPolicyCoversWhatWasDoneAndNoMore(t *testing.T) {
	t.Parallel()
	g, team, namespace := SharedGateway(t), Unique("team"), NewNamespace(t)
	Allow(t, Group(team), `{apiGroups: [""], resources: [configmaps, nodes, pods], verbs: ["*"]}`)
	a := g.NewAccount(t, "worker", team)
	c := g.As(t, a)
	work := func(name string) error {
		for _, got := range []Reply{
			c.Send("POST", ConfigMaps(namespace), `{"metadata":{"name":"`+name+`"}}`),
			c.Get(ConfigMaps(namespace) + "/first"), c.Get("/api/v1/nodes"),
		} {
			if got.Code/100 != 2 {
				return fmt.Errorf("%v", got)
			}
		}
		return nil
	}
	Check(t, work("first"))
	g.EventOf(t, c.Get("/api/v1/namespaces/"+namespace+"/secrets").Is(t, 403))
	log := WriteFile(t, "audit.log", []byte(g.AuditLog(t)))
	policy := OK(t, a.CLI(t, "policy", "suggest", "--user", a.Name, "--audit", log))
	Lacks(t, policy, "secrets", "*")
	OK(t, g.Admin().Own(t, "patch", "user", a.Name, "--type=merge", "-p", `{"spec":{"groups":[]}}`))
	c.Get("/api/v1/nodes").Is(t, 403)
	OK(t, ClusterAdmin(t).Kubectl(t, "apply", "-f", WriteFile(t, "policy.yaml", []byte(policy))))
	Eventually(t, func() error { return work(Unique("again")) })
	for _, path := range []string{
		ConfigMaps(namespace), ConfigMaps(namespace) + "/other", ConfigMaps("default") + "/first", "/api/v1/nodes/" + NodeName,
	} {
		c.Get(path).Is(t, 403)
	}
	Fails(t, a.CLI(t, "policy", "suggest", "--user", Unique("nobody"), "--audit", log), "none of the")
	Fails(t, a.CLI(t, "policy", "suggest", "--user", a.Name, "--audit", a.Kubeconfig), "no audit.k8s.io/v1 event")
}
