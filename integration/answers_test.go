package integration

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
)

// attempt makes the request that a question is about, changing nothing, and reports
// whether it was let through.
func attempt(c *caller, q authorizationv1.ResourceAttributes) bool {
	c.t.Helper()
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
	res := must(c.client.Do(c.request(method, path+query, nil, "Content-Type: application/merge-patch+json")))(c.t)
	defer res.Body.Close()
	if res.StatusCode == 401 || res.StatusCode >= 500 {
		c.t.Fatalf("%s %s: %v", method, path, read(res, nil))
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
		if q.Name = pick(random, "x", "y"); q.Resource == "namespaces" {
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
	g, random := theGateway, rand.New(rand.NewPCG(16, 4))
	namespaces := []string{newNamespace(t), newNamespace(t), newNamespace(t)}
	outcomes := map[string]int{}
	for round := range 16 {
		team := unique("team")
		free, limited := g.newAccount(t, "free", team), g.addUser(t, unique("limited"), team)
		bind(t, namespaces[0], pick(random, "edit", "admin", "cluster-admin"), group(team))
		bind(t, namespaces[1], pick(random, "view", "edit"), group(team))
		allow(t, group(team), fmt.Sprintf(`{apiGroups: [""], resources: [%q], verbs: [%q]}`, pick(random, "*", "pods", "namespaces"), pick(random, "*", "list", "get")))
		var scopes []string
		for range random.IntN(3) {
			role := "role:" + pick(random, "view", "edit", "cluster-admin") + ":" + pick(random, "*", namespaces[0], namespaces[1])
			scopes = append(scopes, "user:check-access", pick(random, role, role, role+":!", "user:list-projects"))
		}
		for range random.IntN(3) {
			g.deny(t, limited, fmt.Sprintf(`mode: %s, namespaces: [%s], rules: [{apiGroups: [""], resources: [%q], resourceNames: [%s], verbs: [%q]}]`,
				pick(random, "Enforce", "Enforce", "Warn"), pick(random, "", namespaces[0], namespaces[1]),
				pick(random, "*", "secrets", "pods", "namespaces"), pick(random, "", "", "x"), pick(random, "*", "get", "delete", "list")))
		}
		a := g.scoped(t, limited, scopes...)
		config := a.config(t, "")
		config.QPS, config.ContentType = -1, []string{"application/json", "application/vnd.kubernetes.protobuf"}[round%2]
		reviews := must(kubernetes.NewForConfig(config))(t).AuthorizationV1().SelfSubjectAccessReviews()
		asLimited, asFree := g.as(t, a), g.as(t, free).awaitRight(namespaces[0]).awaitRight(namespaces[1])
		all := namespaceNames(new(decode[corev1.NamespaceList](t, asFree.get(namespacesPath).is(t, 200).body)))
		if seen := asLimited.get(namespacesPath); seen.code == 200 {
			// The cluster does not decide this list again. Other tests' namespaces come and go.
			for _, name := range namespaceNames(new(decode[corev1.NamespaceList](t, seen.body))) {
				if slices.Contains(namespaces, name) && !slices.Contains(all, name) {
					t.Errorf("round %d: only with limits is the namespace %s listed", round, name)
				}
			}
		}
		for range 80 {
			q := randomQuestion(random, namespaces)
			answer := must(reviews.Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &q},
			}, metav1.CreateOptions{}))(t).Status
			got, without := attempt(asLimited, q), attempt(asFree, q)
			if answer.Allowed != got || got && !without {
				t.Errorf("round %d, scopes %q, %+v: can-i says %+v; the outcome is %v, and without limits %v", round, scopes, q, answer, got, without)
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
	g, a, namespace := theGateway, almighty(t), newNamespace(t)
	rule := g.deny(t, a.name, readMaps)
	scoped := g.scoped(t, a.name, "role:view:"+namespace)
	listed := columns(ok(t, scoped.kubectl(t, "auth", "can-i", "--list", "-n", namespace)))
	contains(t, listed, "\npods [] [] [get list watch]")
	lacks(t, listed, "\nconfigmaps ", "*.*")
	for suffix, want := range map[string]bool{"": false, ":!": true} {
		listed := ok(t, g.scoped(t, a.name, "role:edit:"+namespace+suffix).kubectl(t, "auth", "can-i", "--list", "-n", namespace))
		equal(t, strings.Contains(listed, "\nsecrets "), want)
	}
	contains(t, columns(ok(t, g.newAccount(t, "tenant").kubectl(t, "auth", "can-i", "--list"))), "\nnamespaces [] [] [list watch]")
	lacks(t, ok(t, scoped.kubectl(t, "auth", "can-i", "--list", "-n", "default")), "\npods ")
	contains(t, scoped.kubectl(t, "auth", "can-i", "get", "configmaps", "-n", namespace).Stdout, "no - ", rule)
	contains(t, ok(t, scoped.own(t, "auth", "whoami")), a.name, "role:view:"+namespace)
	contains(t, ok(t, g.scoped(t, a.name, "user:info").kubectl(t, "auth", "whoami")), a.name)
}

func TestWhyAndWhoCanExplainAndAskingAboutOthersNeedsARight(t *testing.T) {
	t.Parallel()
	g, admin, team, namespace := theGateway, theGateway.admin(), unique("team"), newNamespace(t)
	a, other := g.newAccount(t, "asker", team), g.newAccount(t, "other")
	binding := bind(t, namespace, "view", group(team), user(other.name))
	g.as(t, a).awaitRight(namespace)
	contains(t, ok(t, a.cli(t, "why", "list", "deploy", "-n", namespace)), "Yes: ", "deployments.apps", binding, "Group/"+team, "ClusterRole/view", `"list"`)
	contains(t, ok(t, a.cli(t, "why", "create", "pods/exec", "-n", namespace)), "No: ", "missing", `resources: ["pods/exec"]`)
	contains(t, ok(t, g.scoped(t, a.name, "user:check-access").cli(t, "why", "get", "pods", "-n", namespace)), "No: ", "scopes")
	fails(t, a.cli(t, "why", "get", "pods", "-n", namespace, "--user", other.name), "forbidden")
	fails(t, a.cli(t, "why", "get", "pods", "--group", "system:masters"), "forbidden")
	fails(t, a.cli(t, "who-can", "get", "pods", "-n", namespace), "forbidden")
	fails(t, admin.cli(t, "why", "get", "pods", "--cluster", "nowhere"), "spec.cluster")

	rule := g.deny(t, other.name, readMaps)
	contains(t, ok(t, admin.cli(t, "why", "get", "cm", "-n", namespace, "--user", other.name)), "No: ", rule, binding)
	contains(t, ok(t, admin.cli(t, "why", "get", "cm", "-n", namespace, "--user", a.name)), "Yes: ")
	who := admin.cli(t, "who-can", "get", "configmaps", "-n", namespace)
	contains(t, columns(ok(t, who)), "Group/"+team+" RoleBinding/"+namespace+"/"+binding+" ClusterRole/view", "Group/system:masters")
	lacks(t, who.Stdout, other.name+" ")
	contains(t, who.Stderr, other.name, rule)
	lacks(t, ok(t, admin.cli(t, "who-can", "delete", "configmaps", "-n", namespace)), team+" ")
}

func TestASuggestedPolicyCoversWhatWasDoneAndNoMore(t *testing.T) {
	t.Parallel()
	g, team, namespace := theGateway, unique("team"), newNamespace(t)
	allow(t, group(team), `{apiGroups: [""], resources: [configmaps, nodes, pods], verbs: ["*"]}`)
	a := g.newAccount(t, "worker", team)
	c := g.as(t, a)
	work := func(name string) error {
		for _, got := range []reply{
			c.send("POST", configMaps(namespace), `{"metadata":{"name":"`+name+`"}}`), c.get(configMaps(namespace) + "/first"), c.get("/api/v1/nodes"),
		} {
			if got.code/100 != 2 {
				return fmt.Errorf("%v", got)
			}
		}
		return nil
	}
	check(t, work("first"))
	g.eventOf(t, c.get("/api/v1/namespaces/"+namespace+"/secrets").is(t, 403))
	log := writeFile(t, "audit.log", []byte(g.auditLog(t)))
	policy := ok(t, a.cli(t, "policy", "suggest", "--user", a.name, "--audit", log))
	lacks(t, policy, "secrets", "*")
	ok(t, g.admin().own(t, "patch", "user", a.name, "--type=merge", "-p", `{"spec":{"groups":[]}}`))
	c.get("/api/v1/nodes").is(t, 403)
	ok(t, clusterAdmin().kubectl(t, "apply", "-f", writeFile(t, "policy.yaml", []byte(policy))))
	eventually(t, func() error { return work(unique("again")) })
	for _, path := range []string{configMaps(namespace), configMaps(namespace) + "/other", configMaps("default") + "/first", "/api/v1/nodes/" + nodeName} {
		c.get(path).is(t, 403)
	}
	fails(t, a.cli(t, "policy", "suggest", "--user", unique("nobody"), "--audit", log), "none of the")
	fails(t, a.cli(t, "policy", "suggest", "--user", a.name, "--audit", a.kubeconfig), "no audit.k8s.io/v1 event")
}
