package integration

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func userManifest(name, groups string) string {
	return fmt.Sprintf("apiVersion: gatehouse.auth/v1\nkind: User\nmetadata: {name: %s}\nspec: {groups: [%s]}\n", name, groups)
}

// columns evens out a table's padding.
func columns(table string) string { return regexp.MustCompile(` +`).ReplaceAllString(table, " ") }

func TestKubectlWorksOnTheOwnAPI(t *testing.T) {
	t.Parallel()
	admin, name := theGateway.admin(), unique("applied")
	contains(t, ok(t, admin.ownFile(t, userManifest(name, "a"), "apply")), "created")
	contains(t, ok(t, admin.ownFile(t, userManifest(name, "a"), "apply")), "unchanged")

	watch := theLab.Cmd(t.Context(), lab.Command{Name: "kubectl", Args: []string{"--kubeconfig", admin.kubeconfig, "--context=gatehouse", "get", "user", name, "-w"}})
	lines := bufio.NewReader(must(watch.StdoutPipe())(t))
	check(t, watch.Start())
	t.Cleanup(func() { watch.Wait() })
	next := func(want string) {
		t.Helper()
		contains(t, columns(must(lines.ReadString('\n'))(t)), want)
	}
	next("NAME GROUPS STATUS AGE")
	next(name + " a Active")

	contains(t, ok(t, admin.ownFile(t, userManifest(name, "a, b"), "apply")), "configured")
	next(name + " a,b Active")
	editor := writeFile(t, "editor", []byte("#!/bin/sh\nsed 's/^  - b$/  - edited/' \"$1\" > \"$1.new\" && mv \"$1.new\" \"$1\"\n"))
	ok(t, theLab.Run(t.Context(), lab.Command{
		Name: "kubectl", Args: []string{"--context=gatehouse", "edit", "user", name},
		Env: []string{"KUBECONFIG=" + admin.kubeconfig, "KUBE_EDITOR=sh " + editor, "TMPDIR=" + os.TempDir()},
	}))
	next(name + " a,edited Active")

	server := unique("server-side")
	ok(t, admin.ownFile(t, userManifest(server, "a"), "apply", "--server-side", "--field-manager=one"))
	ok(t, admin.ownFile(t, userManifest(server, "b"), "apply", "--server-side", "--field-manager=two"))
	contains(t, ok(t, admin.own(t, "get", "user", server)), "a,b")
	ok(t, admin.ownFile(t, userManifest(server, "c"), "replace"))
	ok(t, admin.own(t, "delete", "user", server))
	fails(t, admin.own(t, "get", "user", server), "NotFound")
	fails(t, admin.ownFile(t, strings.Replace(userManifest(server, "a"), "groups", "grups", 1), "apply"), `unknown field "spec.grups"`)

	created := admin.ownFile(t, "apiVersion: gatehouse.auth/v1\nkind: AccessToken\nspec: {ttl: 90m, user: "+name+"}", "create", "-o", "jsonpath={.status.token}")
	token := ok(t, created)
	contains(t, columns(ok(t, admin.own(t, "get", "token", nameOf(token)))), "NAME USER EXPIRES LAST USED SCOPES DESCRIPTION AGE", name+" in 89m")
	exported := ok(t, admin.own(t, "get", "token", nameOf(token), "-o", "yaml"))
	ok(t, admin.ownFile(t, strings.Replace(exported, "spec:\n", "spec:\n  description: applied\n", 1), "apply"))
	equal(t, theGateway.record(t, token).Spec.Description, "applied")
	// Last, since a use gives the record a new resourceVersion.
	theGateway.withToken(t, token).get("/version").is(t, 200)

	for field, text := range map[string]string{
		"users.spec.groups": "read at every request", "accesstoken.spec.ttl": "24 hours", "clusterrole.rules.verbs": "a list of Verbs",
	} {
		contains(t, ok(t, admin.own(t, "explain", field)), text)
		contains(t, ok(t, admin.own(t, "explain", field, "--output=plaintext-openapiv2")), text)
	}
	contains(t, columns(ok(t, admin.own(t, "get", "clusterrolebinding", "gatehouse:self-service"))),
		"NAME ROLE SUBJECTS AGE", "ClusterRole/gatehouse:self-service Group/system:authenticated")
	contains(t, ok(t, admin.own(t, "version")), "+gatehouse")
	contains(t, ok(t, admin.own(t, "auth", "whoami")), "system:admin")
	fails(t, admin.own(t, "get", "pods"), `doesn't have a resource type "pods"`)
	fails(t, admin.kubectl(t, "get", "accesstokens"), `doesn't have a resource type`)
}

func TestTheOwnAPIAnswersOddRequestsWithAStatus(t *testing.T) {
	t.Parallel()
	admin := theGateway.as(t, theGateway.admin())
	for _, path := range []string{"", "/", "/metrics", "/debug/pprof/", "/healthz", "/apis/none/v1", "/apis/gatehouse.auth/v1/none", "/openapi/v9"} {
		admin.get("/gatehouse"+path).is(t, 404)
	}
	admin.send("POST", "/gatehouse/readyz", "").is(t, 405)
	admin.send("POST", usersPath, strings.Repeat(" ", 3<<20+1)).is(t, 413)
	admin.get(usersPath, "Accept: application/vnd.kubernetes.protobuf, application/json").is(t, 200, `"UserList"`)
	admin.send("POST", usersPath+"/nobody/certificate", `{"spec":{"request":""}}`).is(t, 404)
	name := theGateway.addUser(t, unique("csr"))
	key := string(partnerCA.Pair.Key)
	refused := admin.send("POST", usersPath+"/"+name+"/certificate", fmt.Sprintf(`{"spec":{"request":%q}}`, key)).is(t, 422, "CERTIFICATE REQUEST")
	lacks(t, refused.body, strings.Split(key, "\n")[1])
	stale := admin.get("/gatehouse/openapi/v3/apis/gatehouse.auth/v1?hash=old").is(t, 301)
	admin.get(stale.header.Get("Location")).is(t, 200, "auth.gatehouse.v1.User")
}

func TestTheDefaultRoles(t *testing.T) {
	t.Parallel()
	g := theGateway
	administrator, auditor := g.newAccount(t, "administrator"), g.newAccount(t, "auditor")
	ok(t, g.admin().own(t, "create", "clusterrolebinding", administrator.name, "--clusterrole=gatehouse:admin", "--user", administrator.name))
	ok(t, g.admin().own(t, "create", "clusterrolebinding", auditor.name, "--clusterrole=gatehouse:auditor", "--user", auditor.name))
	eventually(t, func() error { return g.as(t, auditor).get(usersPath).expect(200) })

	name := unique("hired")
	ok(t, administrator.cli(t, "user", "add", name, "--group", "dev"))
	hired := administrator.issue(t, name, "token", "create", "--user", name, "-o", "kubeconfig")
	administrator.issue(t, name, "cert", "issue", "--user", name)
	// The gateway's own policy gives nothing in a cluster.
	g.as(t, administrator).get("/api/v1/namespaces/kube-system/secrets").is(t, 403)

	contains(t, ok(t, auditor.own(t, "get", "users,tokens,roles,rolebindings,clusterroles,clusterrolebindings", "-A")), name, nameOf(hired.token))
	fails(t, auditor.cli(t, "user", "disable", name), "forbidden")
	fails(t, auditor.cli(t, "token", "create", "--user", name), "forbidden")
	fails(t, auditor.cli(t, "token", "revoke", hired.token))
	g.as(t, hired).get("/version").is(t, 200)
}

func TestWritingUsersIsNotEnoughToChangeGroupsOrIssue(t *testing.T) {
	t.Parallel()
	g := theGateway
	clerk, name := g.newAccount(t, "clerk", "restricted"), unique("new")
	g.allowOwn(t, clerk, `{apiGroups: [gatehouse.auth], resources: [users, users/certificate, accesstokens], verbs: [get, create, update, patch]},
		{apiGroups: [gatehouse.auth], resources: [groups], resourceNames: [interns], verbs: [assign]}`)

	fails(t, clerk.cli(t, "user", "add", name, "--group", "ops"), `needs the verb "assign"`)
	fails(t, clerk.ownFile(t, userManifest(name, "ops"), "apply", "--server-side"), `needs the verb "assign"`)
	ok(t, clerk.cli(t, "user", "add", name, "--group", "interns"))
	fails(t, clerk.ownFile(t, userManifest(clerk.name, "restricted, ops"), "replace"), `needs the verb "assign"`)
	fails(t, clerk.ownFile(t, userManifest(clerk.name, ""), "replace"), `needs the verb "assign"`)
	ok(t, clerk.own(t, "label", "user", clerk.name, "team=a"))
	fails(t, clerk.cli(t, "token", "create", "--user", name), `needs the verb "issue"`)
	fails(t, clerk.cli(t, "cert", "issue", "--user", name), `needs the verb "issue"`)

	patcher := g.newAccount(t, "patcher")
	g.allowOwn(t, patcher, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [get, patch]}`)
	fails(t, patcher.ownFile(t, userManifest(unique("new"), ""), "apply", "--server-side"), "cannot create")
}

// Each write goes to the real API server and to the gateway, from the same user under
// the same policy. Both must give the expected code.
func TestRBACWritesAreJudgedAsKubernetesJudgesThem(t *testing.T) {
	t.Parallel()
	g, ns, p := theGateway, newNamespace(t), unique("judge")
	writer := g.newAccount(t, "writer")
	const api = "rbac.authorization.k8s.io"
	fill := strings.NewReplacer("NS", ns, "P-", p+"-", "WRITER", writer.name, "API", api).Replace
	policy := fill(`
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-writer}, rules: [
  {apiGroups: [API], resources: ["*"], verbs: [get, create, update, patch]},
  {apiGroups: [example.com], resources: [things], verbs: [get, list]},
  {apiGroups: [API], resources: [clusterroles], resourceNames: [P-bindable, P-absent-bindable], verbs: [bind]},
  {apiGroups: [API], resources: [clusterroles], resourceNames: [P-escalatable, P-new-escalatable], verbs: [escalate]}]}
---
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-bindable}, rules: [{apiGroups: [example.com], resources: ["*"], verbs: ["*"]}]}
---
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-strong}, rules: [{apiGroups: [example.com], resources: ["*"], verbs: ["*"]}]}
---
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-escalatable}}
---
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-aggregated}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {P-none: x}}]}}
---
{apiVersion: API/v1, kind: Role, metadata: {name: local, namespace: NS}, rules: [{apiGroups: [example.com], resources: [things], verbs: [delete]}]}
---
{apiVersion: API/v1, kind: RoleBinding, metadata: {name: local, namespace: NS}, roleRef: {kind: Role, name: local}, subjects: [{kind: User, name: WRITER}]}
---
{apiVersion: API/v1, kind: ClusterRoleBinding, metadata: {name: P-strong}, roleRef: {kind: ClusterRole, name: P-strong}}
---
{apiVersion: API/v1, kind: ClusterRoleBinding, metadata: {name: P-writer}, roleRef: {kind: ClusterRole, name: P-writer}, subjects: [{kind: User, name: WRITER}]}
`)
	file := writeFile(t, "policy.yaml", []byte("# policy"+policy))
	ok(t, clusterAdmin().kubectl(t, "create", "-f", file))
	ok(t, g.admin().own(t, "create", "-f", file))
	c := g.as(t, writer)
	bases := []string{"/clusters/default/apis/" + api + "/v1/", "/gatehouse/apis/" + api + "/v1/"}
	for _, base := range bases {
		eventually(t, func() error { return c.get(base + fill("clusterroles/P-writer")).expect(200) })
	}

	rule := func(verb string) string {
		return fmt.Sprintf(`"rules":[{"apiGroups":["example.com"],"resources":["things"],"verbs":[%q]}]`, verb)
	}
	ref := func(kind, name string) string { return fmt.Sprintf(`"roleRef":{"kind":%q,"name":%q}`, kind, name) }
	const roles, bindings = "namespaces/NS/roles", "namespaces/NS/rolebindings"
	for _, w := range []struct {
		what, method, resource, name, body string
		want                               int
	}{
		{"a role within one's rights", "POST", "clusterroles", "P-held", rule("get"), 201},
		{"a role beyond them", "POST", "clusterroles", "P-more", rule("delete"), 403},
		{"a wildcard over held verbs", "POST", "clusterroles", "P-star", rule("*"), 403},
		{"a URL that is not held", "POST", "clusterroles", "P-url", `"rules":[{"nonResourceURLs":["/x"],"verbs":["get"]}]`, 403},
		{"a right held in this namespace", "POST", roles, "here", rule("delete"), 201},
		{"that right in another namespace", "POST", "namespaces/default/roles", "P-there", rule("delete"), 403},
		{"widening by PUT", "PUT", "clusterroles", "P-held", rule("delete"), 403},
		{"widening by PATCH", "PATCH", "clusterroles", "P-held", rule("delete"), 403},
		{"creating beyond one's rights by PUT", "PUT", "clusterroles", "P-put", rule("delete"), 403},
		{"widening with escalate", "PATCH", "clusterroles", "P-escalatable", rule("delete"), 200},
		{"a named escalate on POST", "POST", "clusterroles", "P-new-escalatable", rule("delete"), 403},
		{"a named escalate on PUT", "PUT", "clusterroles", "P-new-escalatable", rule("delete"), 201},
		{"adding an aggregation rule", "PATCH", "clusterroles", "P-held", `"aggregationRule":{"clusterRoleSelectors":[{}]}`, 403},
		{"removing one", "PATCH", "clusterroles", "P-aggregated", `"aggregationRule":null`, 403},
		{"labelling a stronger role", "PATCH", "clusterroles", "P-strong", `"metadata":{"labels":{"a":"b"}}`, 403},
		{"a finalizer on a stronger role", "PATCH", "clusterroles", "P-strong", `"metadata":{"finalizers":["example.com/x"]}`, 200},
		{"binding a held role", "POST", "clusterrolebindings", "P-held", ref("ClusterRole", "P-held"), 201},
		{"binding a stronger role", "POST", bindings, "strong", ref("ClusterRole", "P-strong"), 403},
		{"binding it with bind", "POST", bindings, "bindable", ref("ClusterRole", "P-bindable"), 201},
		{"binding a held Role", "POST", bindings, "here", ref("Role", "here"), 201},
		{"binding an absent role", "POST", bindings, "absent", ref("ClusterRole", "P-absent"), 404},
		{"binding an absent role with bind", "POST", bindings, "absent", ref("ClusterRole", "P-absent-bindable"), 201},
		{"joining a stronger binding", "PATCH", "clusterrolebindings", "P-strong", `"subjects":[{"kind":"User","name":"WRITER"}]`, 403},
		{"changing roleRef", "PATCH", bindings, "bindable", ref("ClusterRole", "P-held"), 422},
		{"a rule without verbs", "POST", roles, "bad", `"rules":[{"apiGroups":[""],"resources":["pods"]}]`, 422},
		{"a rule without groups", "PATCH", "clusterroles", "P-escalatable", `"rules":[{"resources":["pods"],"verbs":["get"]}]`, 422},
		{"an unknown kind of subject", "PATCH", bindings, "here", `"subjects":[{"kind":"Robot","name":"r"}]`, 422},
		{"an account without a namespace", "PATCH", "clusterrolebindings", "P-held", `"subjects":[{"kind":"ServiceAccount","name":"r"}]`, 422},
	} {
		for _, base := range bases {
			path, body, contentType := base+w.resource+"/"+w.name, "{"+w.body+"}", "application/merge-patch+json"
			if w.method != "PATCH" {
				body, contentType = fmt.Sprintf(`{"metadata":{"name":%q},%s}`, w.name, w.body), "application/json"
			}
			if w.method == "POST" {
				path = base + w.resource
			}
			if err := c.send(w.method, fill(path), fill(body), "Content-Type: "+contentType).expect(w.want); err != nil {
				t.Errorf("%s, at %s: %v", w.what, base, err)
			}
		}
	}
}

func TestAggregatedRolesAreFilledAndEmptiedAgain(t *testing.T) {
	t.Parallel()
	g, p := theGateway, unique("aggregate")
	reader := g.newAccount(t, "reader")
	client := must(kubernetes.NewForConfig(g.admin().config(t, "gatehouse")))(t).RbacV1() // It speaks protobuf.
	create := func(name, label, gathers string, resources ...string) {
		t.Helper()
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: p + name, Labels: map[string]string{p: label}}}
		if gathers != "" {
			role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{p: gathers}}}}
		}
		for _, resource := range resources {
			role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{"gatehouse.auth"}, Resources: []string{resource}, Verbs: []string{"list"}})
		}
		must(client.ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{}))(t)
	}
	holds := func(name string, want ...string) {
		t.Helper()
		eventually(t, func() error {
			var got []string
			for _, rule := range must(client.ClusterRoles().Get(t.Context(), p+name, metav1.GetOptions{}))(t).Rules {
				got = append(got, rule.Resources...)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("%s holds %v, want %v", name, got, want)
			}
			return nil
		})
	}
	// top and middle gather from each other.
	create("top", "to-middle", "to-top", "overwritten")
	create("middle", "to-top", "to-middle")
	create("users", "to-middle", "", "users", "shared")
	create("other", "to-top", "", "shared")
	ok(t, g.admin().own(t, "create", "clusterrolebinding", p, "--clusterrole", p+"top", "--user", reader.name))
	holds("top", "shared", "users")
	eventually(t, func() error { return g.as(t, reader).get(usersPath).expect(200) })

	check(t, client.ClusterRoles().Delete(t.Context(), p+"users", metav1.DeleteOptions{}))
	holds("top", "shared")
	holds("middle", "shared")
	eventually(t, func() error { return g.as(t, reader).get(usersPath).expect(403) })
}
