package cluster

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

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func userManifest(name, groups string) string {
	return fmt.Sprintf("apiVersion: gatehouse.auth/v1\nkind: User\nmetadata: {name: %s}\nspec: {groups: [%s]}\n", name, groups)
}

// columns evens out a table's padding.
func columns(table string) string { return regexp.MustCompile(` +`).ReplaceAllString(table, " ") }

func TestKubectlWorksOnTheOwnAPI(t *testing.T) {
	t.Parallel()
	admin, name := SharedGateway(t).Admin(), Unique("applied")
	Contains(t, OK(t, admin.OwnFile(t, userManifest(name, "a"), "apply")), "created")
	Contains(t, OK(t, admin.OwnFile(t, userManifest(name, "a"), "apply")), "unchanged")

	watch := Lab(t).Cmd(t.Context(), lab.Command{
		Name: "kubectl", Args: []string{"--kubeconfig", admin.Kubeconfig, "--context=gatehouse", "get", "user", name, "-w"},
	})
	lines := bufio.NewReader(Must(watch.StdoutPipe())(t))
	Check(t, watch.Start())
	t.Cleanup(func() { watch.Wait() })
	next := func(want string) {
		t.Helper()
		Contains(t, columns(Must(lines.ReadString('\n'))(t)), want)
	}
	next("NAME GROUPS STATUS AGE")
	next(name + " a Active")

	Contains(t, OK(t, admin.OwnFile(t, userManifest(name, "a, b"), "apply")), "configured")
	next(name + " a,b Active")
	editor := WriteFile(t, "editor", []byte("#!/bin/sh\nsed 's/^  - b$/  - edited/' \"$1\" > \"$1.new\" && mv \"$1.new\" \"$1\"\n"))
	OK(t, Lab(t).Run(t.Context(), lab.Command{
		Name: "kubectl", Args: []string{"--context=gatehouse", "edit", "user", name},
		Env: []string{"KUBECONFIG=" + admin.Kubeconfig, "KUBE_EDITOR=sh " + editor, "TMPDIR=" + os.TempDir()},
	}))
	next(name + " a,edited Active")

	server := Unique("server-side")
	OK(t, admin.OwnFile(t, userManifest(server, "a"), "apply", "--server-side", "--field-manager=one"))
	OK(t, admin.OwnFile(t, userManifest(server, "b"), "apply", "--server-side", "--field-manager=two"))
	Contains(t, OK(t, admin.Own(t, "get", "user", server)), "a,b")
	OK(t, admin.OwnFile(t, userManifest(server, "c"), "replace"))
	OK(t, admin.Own(t, "delete", "user", server))
	Fails(t, admin.Own(t, "get", "user", server), "NotFound")
	Fails(t, admin.OwnFile(t, strings.Replace(userManifest(server, "a"), "groups", "grups", 1), "apply"), `unknown field "spec.grups"`)

	created := admin.OwnFile(t, "apiVersion: gatehouse.auth/v1\nkind: AccessToken\nspec: {ttl: 90m, user: "+name+"}",
		"create", "-o", "jsonpath={.status.token}")
	token := OK(t, created)
	Contains(t, columns(OK(t, admin.Own(t, "get", "token", NameOf(token)))),
		"NAME USER EXPIRES LAST USED SCOPES DESCRIPTION AGE", name+" in 89m")
	exported := OK(t, admin.Own(t, "get", "token", NameOf(token), "-o", "yaml"))
	OK(t, admin.OwnFile(t, strings.Replace(exported, "spec:\n", "spec:\n  description: applied\n", 1), "apply"))
	Equal(t, SharedGateway(t).Record(t, token).Spec.Description, "applied")
	// Last, since a use gives the record a new resourceVersion.
	SharedGateway(t).WithToken(t, token).Get("/version").Is(t, 200)

	for field, text := range map[string]string{
		"users.spec.groups": "read at every request", "accesstoken.spec.ttl": "24 hours", "clusterrole.rules.verbs": "a list of Verbs",
	} {
		Contains(t, OK(t, admin.Own(t, "explain", field)), text)
		Contains(t, OK(t, admin.Own(t, "explain", field, "--output=plaintext-openapiv2")), text)
	}
	Contains(t, columns(OK(t, admin.Own(t, "get", "clusterrolebinding", "gatehouse:self-service"))),
		"NAME ROLE SUBJECTS AGE", "ClusterRole/gatehouse:self-service Group/system:authenticated")
	Contains(t, OK(t, admin.Own(t, "version")), "+gatehouse")
	Contains(t, OK(t, admin.Own(t, "auth", "whoami")), "system:admin")
	Fails(t, admin.Own(t, "get", "pods"), `doesn't have a resource type "pods"`)
	Fails(t, admin.Kubectl(t, "get", "accesstokens"), `doesn't have a resource type`)
}

func TestTheOwnAPIAnswersOddRequestsWithAStatus(t *testing.T) {
	t.Parallel()
	admin := SharedGateway(t).As(t, SharedGateway(t).Admin())
	for _, path := range []string{
		"", "/", "/metrics", "/debug/pprof/", "/healthz", "/apis/none/v1", "/apis/gatehouse.auth/v1/none", "/openapi/v9",
	} {
		admin.Get("/gatehouse"+path).Is(t, 404)
	}
	admin.Send("POST", "/gatehouse/readyz", "").Is(t, 405, "can only be read")
	admin.Send("POST", UsersPath, strings.Repeat(" ", 3<<20+1)).Is(t, 413)
	admin.Get(UsersPath, "Accept: application/vnd.kubernetes.protobuf, application/json").Is(t, 200, `"UserList"`)
	admin.Send("POST", UsersPath+"/nobody/certificate", `{"spec":{"request":""}}`).Is(t, 404)
	name := SharedGateway(t).AddUser(t, Unique("csr"))
	key := string(PartnerCA(t).Pair.Key)
	refused := admin.Send("POST", UsersPath+"/"+name+"/certificate", fmt.Sprintf(`{"spec":{"request":%q}}`, key)).
		Is(t, 422, "CERTIFICATE REQUEST")
	Lacks(t, refused.Body, strings.Split(key, "\n")[1])
	stale := admin.Get("/gatehouse/openapi/v3/apis/gatehouse.auth/v1?hash=old").Is(t, 301)
	admin.Get(stale.Header.Get("Location")).Is(t, 200, "auth.gatehouse.v1.User")
}

func TestTheDefaultRoles(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	administrator, auditor := g.NewAccount(t, "administrator"), g.NewAccount(t, "auditor")
	OK(t, g.Admin().Own(t, "create", "clusterrolebinding", administrator.Name,
		"--clusterrole=gatehouse:admin", "--user", administrator.Name))
	OK(t, g.Admin().Own(t, "create", "clusterrolebinding", auditor.Name, "--clusterrole=gatehouse:auditor", "--user", auditor.Name))
	Eventually(t, func() error { return g.As(t, auditor).Get(UsersPath).Expect(200) })

	name := Unique("hired")
	OK(t, administrator.CLI(t, "user", "add", name, "--group", "dev"))
	hired := administrator.Issue(t, name, "token", "create", "--user", name, "-o", "kubeconfig")
	administrator.Issue(t, name, "cert", "issue", "--user", name)
	// The gateway's own policy gives nothing in a cluster.
	g.As(t, administrator).Get("/api/v1/namespaces/kube-system/secrets").Is(t, 403)

	Contains(t, OK(t, auditor.Own(t, "get", "users,tokens,roles,rolebindings,clusterroles,clusterrolebindings", "-A")),
		name, NameOf(hired.Token))
	Fails(t, auditor.CLI(t, "user", "disable", name), "forbidden")
	Fails(t, auditor.CLI(t, "token", "create", "--user", name), "forbidden")
	Fails(t, auditor.CLI(t, "token", "revoke", hired.Token))
	g.As(t, hired).Get("/version").Is(t, 200)
}

func TestWritingUsersIsNotEnoughToChangeGroupsOrIssue(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	clerk, name := g.NewAccount(t, "clerk", "restricted"), Unique("new")
	g.AllowOwn(t, clerk,
		`{apiGroups: [gatehouse.auth], resources: [users, users/certificate, accesstokens], verbs: [get, create, update, patch]},
		{apiGroups: [gatehouse.auth], resources: [groups], resourceNames: [interns], verbs: [assign]}`)

	Fails(t, clerk.CLI(t, "user", "add", name, "--group", "ops"), `needs the verb "assign"`)
	Fails(t, clerk.OwnFile(t, userManifest(name, "ops"), "apply", "--server-side"), `needs the verb "assign"`)
	OK(t, clerk.CLI(t, "user", "add", name, "--group", "interns"))
	Fails(t, clerk.OwnFile(t, userManifest(clerk.Name, "restricted, ops"), "replace"), `needs the verb "assign"`)
	Fails(t, clerk.OwnFile(t, userManifest(clerk.Name, ""), "replace"), `needs the verb "assign"`)
	OK(t, clerk.Own(t, "label", "user", clerk.Name, "team=a"))
	Fails(t, clerk.CLI(t, "token", "create", "--user", name), `needs the verb "issue"`)
	Fails(t, clerk.CLI(t, "cert", "issue", "--user", name), `needs the verb "issue"`)

	patcher := g.NewAccount(t, "patcher")
	g.AllowOwn(t, patcher, `{apiGroups: [gatehouse.auth], resources: [users], verbs: [get, patch]}`)
	Fails(t, patcher.OwnFile(t, userManifest(Unique("new"), ""), "apply", "--server-side"), "cannot create")
}

// Each write goes to the real API server and to the gateway, from the same user under
// the same policy. Both must give the expected code.
func TestRBACWritesAreJudgedAsKubernetesJudgesThem(t *testing.T) {
	t.Parallel()
	g, ns, p := SharedGateway(t), NewNamespace(t), Unique("judge")
	writer := g.NewAccount(t, "writer")
	const api = "rbac.authorization.k8s.io"
	fill := strings.NewReplacer("NS", ns, "P-", p+"-", "WRITER", writer.Name, "API", api).Replace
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
{apiVersion: API/v1, kind: ClusterRole, metadata: {name: P-aggregated},
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {P-none: x}}]}}
---
{apiVersion: API/v1, kind: Role, metadata: {name: local, namespace: NS},
  rules: [{apiGroups: [example.com], resources: [things], verbs: [delete]}]}
---
{apiVersion: API/v1, kind: RoleBinding, metadata: {name: local, namespace: NS},
  roleRef: {kind: Role, name: local}, subjects: [{kind: User, name: WRITER}]}
---
{apiVersion: API/v1, kind: ClusterRoleBinding, metadata: {name: P-strong}, roleRef: {kind: ClusterRole, name: P-strong}}
---
{apiVersion: API/v1, kind: ClusterRoleBinding, metadata: {name: P-writer},
  roleRef: {kind: ClusterRole, name: P-writer}, subjects: [{kind: User, name: WRITER}]}
`)
	file := WriteFile(t, "policy.yaml", []byte("# policy"+policy))
	OK(t, ClusterAdmin(t).Kubectl(t, "create", "-f", file))
	OK(t, g.Admin().Own(t, "create", "-f", file))
	c := g.As(t, writer)
	bases := []string{"/clusters/default/apis/" + api + "/v1/", "/gatehouse/apis/" + api + "/v1/"}
	for _, base := range bases {
		Eventually(t, func() error { return c.Get(base + fill("clusterroles/P-writer")).Expect(200) })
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
		{
			"an account without a namespace", "PATCH", "clusterrolebindings",
			"P-held", `"subjects":[{"kind":"ServiceAccount","name":"r"}]`, 422,
		},
	} {
		for _, base := range bases {
			path, body, contentType := base+w.resource+"/"+w.name, "{"+w.body+"}", "application/merge-patch+json"
			if w.method != "PATCH" {
				body, contentType = fmt.Sprintf(`{"metadata":{"name":%q},%s}`, w.name, w.body), "application/json"
			}
			if w.method == "POST" {
				path = base + w.resource
			}
			if err := c.Send(w.method, fill(path), fill(body), "Content-Type: "+contentType).Expect(w.want); err != nil {
				t.Errorf("%s, at %s: %v", w.what, base, err)
			}
		}
	}
}

func TestAggregatedRolesAreFilledAndEmptiedAgain(t *testing.T) {
	t.Parallel()
	g, p := SharedGateway(t), Unique("aggregate")
	reader := g.NewAccount(t, "reader")
	client := Must(kubernetes.NewForConfig(g.Admin().Config(t, "gatehouse")))(t).RbacV1() // It speaks protobuf.
	create := func(name, label, gathers string, resources ...string) {
		t.Helper()
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: p + name, Labels: map[string]string{p: label}}}
		if gathers != "" {
			role.AggregationRule = &rbacv1.AggregationRule{
				ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{p: gathers}}},
			}
		}
		for _, resource := range resources {
			role.Rules = append(role.Rules, rbacv1.PolicyRule{
				APIGroups: []string{"gatehouse.auth"}, Resources: []string{resource}, Verbs: []string{"list"},
			})
		}
		Must(client.ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{}))(t)
	}
	holds := func(name string, want ...string) {
		t.Helper()
		Eventually(t, func() error {
			var got []string
			for _, rule := range Must(client.ClusterRoles().Get(t.Context(), p+name, metav1.GetOptions{}))(t).Rules {
				got = append(got, rule.Resources...)
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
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
	OK(t, g.Admin().Own(t, "create", "clusterrolebinding", p, "--clusterrole", p+"top", "--user", reader.Name))
	holds("top", "shared", "users")
	Eventually(t, func() error { return g.As(t, reader).Get(UsersPath).Expect(200) })

	Check(t, client.ClusterRoles().Delete(t.Context(), p+"users", metav1.DeleteOptions{}))
	holds("top", "shared")
	holds("middle", "shared")
	Eventually(t, func() error { return g.As(t, reader).Get(UsersPath).Expect(403) })
}
