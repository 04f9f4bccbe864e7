package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const grantsPath = "/gatehouse/apis/gatehouse.auth/v1/grants"

// workplace is a namespace with an administrator, and a user who has no right there.
type workplace struct {
	g               *gateway
	namespace       string
	asker, approver account
}

func newWorkplace(t *testing.T, g *gateway, groups ...string) workplace {
	t.Helper()
	w := workplace{g, newNamespace(t), g.newAccount(t, "asker", groups...), g.newAccount(t, "approver")}
	bind(t, w.namespace, "admin", user(w.approver.name))
	g.as(t, w.approver).awaitRight(w.namespace)
	return w
}

func (w workplace) request(role string, flags ...string) []string {
	return append([]string{"grant", "request", "--role", role, "-n", w.namespace, "--for", "1h", "--reason", "a fault"}, flags...)
}

func (w workplace) ask(t *testing.T, role string, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(ok(t, w.asker.cli(t, w.request(role, flags...)...)))
}

// askOnceKnown is for a role that has just been made.
func askOnceKnown(t *testing.T, asker account, request ...string) (name string) {
	t.Helper()
	eventually(t, func() error {
		asked := asker.cli(t, request...)
		name = strings.TrimSpace(asked.Stdout)
		return containing(asked.Stderr, "is pending")
	})
	return name
}

func (w workplace) approve(t *testing.T, name string, flags ...string) string {
	t.Helper()
	ok(t, w.approver.cli(t, append([]string{"grant", "approve", name}, flags...)...))
	return name
}

func (w workplace) path(resource string) string {
	return "/api/v1/namespaces/" + w.namespace + "/" + resource
}

func (w workplace) bindings() string {
	return "/apis/rbac.authorization.k8s.io/v1/namespaces/" + w.namespace + "/rolebindings"
}

func (g *gateway) grantNamed(t testing.TB, name string) v1.Grant {
	t.Helper()
	return decode[v1.Grant](t, g.as(t, g.admin()).get(grantsPath+"/"+name).is(t, 200).body)
}

func groupOf(g v1.Grant) string { return "gatehouse:grant:" + string(g.UID) }

func decide(c *caller, g v1.Grant, action string, headers ...string) reply {
	return c.send("POST", grantsPath+"/"+g.Name+"/decision", fmt.Sprintf(`{"spec":{"action":%q,"uid":%q}}`, action, g.UID), headers...)
}

func awaitUnbound(t *testing.T, g v1.Grant) {
	t.Helper()
	eventually(t, func() error {
		if _, err := theCluster.Admin.RbacV1().RoleBindings(g.Spec.Namespace).Get(t.Context(), groupOf(g), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("the binding is still there"))
		}
		return nil
	})
}

// Field case 20.
func TestEverythingButSecretsUnlessOneAsks(t *testing.T) {
	t.Parallel()
	g := theGateway
	w, elsewhere, kind := newWorkplace(t, g), newNamespace(t), strings.ReplaceAll(unique("gadget"), "-", "")
	allow(t, user(w.asker.name), `{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}`)
	rule := g.deny(t, w.asker.name, `liftedByGrant: true, message: Ask for a grant., rules: [{apiGroups: [""], resources: [secrets, nodes], verbs: ["*"]}]`)
	firm := g.deny(t, w.asker.name, readMaps)
	seed(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{metadata: {name: %[1]ss.example.com}, spec: {group: example.com, scope: Namespaced,
		names: {plural: %[1]ss, kind: K%[1]s}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, kind))
	c := g.as(t, w.asker)
	eventually(t, func() error { return c.get("/apis/example.com/v1/" + kind + "s").expect(200) })
	c.get(w.path("secrets")).is(t, 403, rule, "Ask for a grant.")

	long := w.ask(t, "edit")
	c.get(w.path("secrets")).is(t, 403, rule)
	w.approve(t, long)
	c.get(w.path("secrets")).is(t, 200)
	for path, by := range map[string]string{
		"/api/v1/secrets": rule, "/api/v1/namespaces/" + elsewhere + "/secrets": rule, "/api/v1/nodes": rule,
		"/clusters/front" + w.path("secrets"): rule, w.path("configmaps"): firm,
	} {
		c.get(path).is(t, 403, by)
	}
	contains(t, ok(t, g.admin().cli(t, "why", "list", "secrets", "-n", w.namespace, "--user", w.asker.name)), "Yes", groupOf(g.grantNamed(t, long)))
	ok(t, w.asker.cli(t, "grant", "revoke", long))
	c.get(w.path("secrets")).is(t, 403, rule)

	secrets, pods := liveStreams{}, liveStreams{}
	var short v1.Grant
	// On a slow machine a grant may be over before the watch is open.
	eventually(t, func() error {
		short = g.grantNamed(t, w.ask(t, "edit", "--for", "5s"))
		decide(g.as(t, w.approver), short, "approve").is(t, 201)
		patient := g.as(t, w.asker)
		patient.client.Timeout = 0
		res := must(patient.client.Do(patient.request("GET", w.path("secrets?watch=1"), nil)))(t)
		t.Cleanup(func() { res.Body.Close() })
		if secrets.follow("watch", res.Body); res.StatusCode != 200 {
			return errors.New(res.Status)
		}
		return nil
	})
	pods.follow("watch", c.stream(w.path("pods?watch=1")).Body)
	secrets.allEnd(t)
	if end := g.grantNamed(t, short.Name).Status.ExpiresAt; time.Now().Before(end.Time) {
		t.Errorf("the watch ended before %s", end)
	}
	c.get(w.path("secrets")).is(t, 403, rule)
	equal(t, g.grantNamed(t, short.Name).Status.Phase, v1.GrantExpired)
	awaitUnbound(t, short)
	pods.allOpen(t)
	findEvent(t, func() string { return g.auditLog(t) }, `"verb":"expire"`, `"gatehouse.auth/grant":"`+short.Name, `"gatehouse.auth/grant-phase":"Expired"`)
}

func TestAGrantWorksThroughItsBindingAndItsGroupAndEndsItsStreams(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	addPod(t, w.namespace, "echo first; exec sleep 100")
	c, bindings := g.as(t, w.asker), theCluster.Admin.RbacV1().RoleBindings(w.namespace)
	c.get(w.path("pods")).is(t, 403)
	granted := g.grantNamed(t, w.approve(t, w.ask(t, "edit")))
	c.awaitRight(w.namespace)
	if seen := clusterEventOf(t, c.get(w.path("pods")).is(t, 200)).ImpersonatedUser; !slices.Contains(seen.Groups, groupOf(granted)) {
		t.Errorf("the cluster saw %v", seen)
	}
	g.as(t, g.certFor(t, w.asker.name)).get(w.path("pods")).is(t, 200)
	g.as(t, g.tokenFor(t, w.asker.name, "--scope", "role:view:*")).get(w.path("secrets")).is(t, 403, "scopes")
	g.withCert(t, must(partnerCA.Client(w.asker.name))(t)).get(w.path("pods")).is(t, 403)
	g.as(t, g.admin()).get(w.path("pods"), "Impersonate-User: "+w.asker.name).is(t, 403)
	g.as(t, g.admin()).get(w.path("pods"), "Impersonate-User: x", "Impersonate-Group: "+groupOf(granted)).is(t, 400, "reserved")
	g.withCert(t, must(theCluster.CA.Client("x", groupOf(granted)))(t)).get(w.path("pods")).is(t, 401, "reserved")
	contains(t, ok(t, w.asker.kubectl(t, "get", "namespaces")), w.namespace)

	kept := must(bindings.Get(t.Context(), groupOf(granted), metav1.GetOptions{}))(t)
	equal(t, fmt.Sprint(kept.RoleRef.Name, kept.Subjects[0].Name, len(kept.Subjects)), fmt.Sprint("edit", groupOf(granted), 1))
	check(t, bindings.Delete(t.Context(), kept.Name, metav1.DeleteOptions{}))
	eventually(t, func() error {
		_, err := bindings.Get(t.Context(), kept.Name, metav1.GetOptions{})
		return err
	})
	// A second one is not the gateway's to remove, and stays as one that is left over would.
	bind(t, w.namespace, "edit", group(groupOf(granted)))
	witness := g.newAccount(t, "witness")
	bind(t, w.namespace, "view", user(witness.name))
	g.as(t, witness).awaitRight(w.namespace)

	open := openStreams(c, w.namespace)
	revoked := decide(g.as(t, w.approver), granted, "revoke").is(t, 201)
	open.allEnd(t)
	c.get(w.path("pods")).is(t, 403)
	awaitUnbound(t, granted)
	equal(t, g.eventOf(t, revoked).Annotations["gatehouse.auth/grant-phase"], "Revoked")
	decide(g.as(t, w.approver), granted, "approve").is(t, 409, "already revoked")
	contains(t, ok(t, w.approver.cli(t, "grant", "show", granted.Name)), "a fault", "pending", "active", "revoked", w.approver.name)

	for _, cluster := range []string{"front", "open"} {
		c.get("/clusters/"+cluster+w.path("secrets")).is(t, 403)
		c.send("POST", grantsPath, fmt.Sprintf(`{"metadata":{"name":"%s-%s"},"spec":{"cluster":%[2]q,"namespace":%[1]q,"role":"view","duration":"1m","reason":"r"}}`,
			w.namespace, cluster)).is(t, 201)
		w.approve(t, w.namespace+"-"+cluster)
		eventually(t, func() error { return c.get("/clusters/" + cluster + w.path("pods")).expect(200) })
		c.get(w.path("pods")).is(t, 403)
	}
}

func TestOnlyWhoCouldCreateTheBindingDecides(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	const binds = `{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}`
	weak, binder, editor, borrower := g.newAccount(t, "weak"), g.newAccount(t, "binder"), g.newAccount(t, "editor"), g.newAccount(t, "borrower")
	bind(t, w.namespace, "edit", user(editor.name))
	bind(t, w.namespace, "admin", user(w.asker.name))
	allow(t, user(weak.name), binds)
	allow(t, user(binder.name), binds+`, {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}`)
	w.approve(t, strings.TrimSpace(ok(t, borrower.cli(t, w.request("admin", "--lasting")...))), "--lasting")
	asked := g.grantNamed(t, w.ask(t, "edit"))

	for why, c := range map[string]*caller{
		"they asked for it":                g.as(t, w.asker),
		"asked for it":                     g.withCert(t, must(partnerCA.Client(w.asker.name))(t)),
		"neither all of the role's rights": g.as(t, weak),
		"no RBAC rule":                     g.as(t, editor),
		"could not create its binding":     g.as(t, borrower),
		"scopes":                           g.as(t, g.tokenFor(t, w.approver.name, "--scope", "role:cluster-admin:"+w.namespace)),
	} {
		decide(c, asked, "approve").is(t, 403, why)
		decide(c, asked, "deny").is(t, 403, why)
	}
	decide(g.as(t, g.admin()), asked, "approve", "Impersonate-User: "+w.approver.name).is(t, 403, "--as")
	decide(g.as(t, editor), asked, "revoke").is(t, 403)
	barred := g.deny(t, w.approver.name, "rules: ["+binds+"], clusters: [default]")
	decide(g.as(t, w.approver), asked, "approve").is(t, 403, barred)
	ok(t, g.admin().own(t, "delete", "denyrule", barred))

	seed(t, w.bindings(), fmt.Sprintf("{metadata: {name: %q}, roleRef: {kind: ClusterRole, name: view}}", groupOf(asked)))
	policy := g.admissionPolicy(t, "namespaces: [%s], %s, %s", w.namespace, rulesFor("rbac.authorization.k8s.io", "rolebindings", "CREATE"), validating("false"))
	decide(g.as(t, w.approver), asked, "approve").is(t, 403, "could not create its binding", policy)
	ok(t, g.admin().own(t, "delete", "admissionpolicy", policy))
	contains(t, ok(t, w.approver.cli(t, "grant", "show", asked.Name)), "pods/exec")
	lacks(t, ok(t, editor.own(t, "create", "--dry-run=server", "-o", "yaml", "-f", writeFile(t, "grant.yaml", []byte(
		"{apiVersion: gatehouse.auth/v1, kind: Grant, spec: {namespace: default, role: edit, duration: 1h, reason: r}}")))), "pods/exec")

	actions := func(a account) string {
		for _, listed := range decode[v1.GrantList](t, g.as(t, a).get(grantsPath+"?limit=1").is(t, 200).body).Items {
			if listed.Name == asked.Name {
				return fmt.Sprint(listed.Status.Actions)
			}
		}
		return "hidden"
	}
	equal(t, actions(w.asker)+actions(w.approver)+actions(editor), "[revoke][approve deny]hidden")
	fails(t, editor.cli(t, "grant", "show", asked.Name), "forbidden")
	fails(t, w.asker.own(t, "delete", "grant", asked.Name), "forbidden")
	fails(t, g.admin().own(t, "delete", "grant", asked.Name), "still open")
	for _, method := range []string{"PUT", "PATCH"} {
		g.as(t, g.admin()).send(method, grantsPath+"/"+asked.Name, `{"spec":{"role":"cluster-admin"}}`, "Content-Type: application/merge-patch+json").is(t, 405)
	}
	other := asked
	other.UID = "another"
	decide(g.as(t, w.approver), other, "approve").is(t, 409, "looked at")
	g.as(t, binder).send("POST", grantsPath+"/"+asked.Name+"/decision?dryRun=All", fmt.Sprintf(`{"spec":{"action":"approve","uid":%q}}`, asked.UID)).is(t, 201)
	equal(t, g.grantNamed(t, asked.Name).Status.Phase, v1.GrantPending)
	decide(g.as(t, binder), asked, "approve").is(t, 201)
	ok(t, g.admin().cli(t, "grant", "revoke", asked.Name))
	ok(t, g.admin().own(t, "delete", "grant", asked.Name))

	wide := strings.TrimSpace(ok(t, w.asker.cli(t, "grant", "request", "--role", "view", "--cluster-wide", "--for", "1m", "--reason", "r")))
	fails(t, w.approver.cli(t, "grant", "approve", wide), "could create")
	ok(t, g.admin().cli(t, "grant", "approve", wide))
	eventually(t, func() error { return g.as(t, w.asker).get("/api/v1/configmaps").expect(200) })
	ok(t, w.asker.cli(t, "grant", "revoke", wide))
}

func TestARequestersIDTokenIsTheirsUnderAnotherName(t *testing.T) {
	t.Parallel()
	issuer, namespace, admins := startProvider(t), newNamespace(t), unique("admins")
	g := startGateway(t, fmt.Sprintf(`
login: {provider: {issuer: %q, clientID: gatehouse, claimMappings: {username: {prefix: 'sso:'}}}}
grants: {onCall: [{groups: [duty], roles: [view]}]}
authentication:
  jwt:`, issuer.url)+
		issuer.entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}, groups: {claim: groups, prefix: ""}}`), "--upstream-kubeconfig", enrolled)
	bind(t, namespace, "admin", group(admins))
	w := workplace{g: g, namespace: namespace, asker: g.newAccount(t, "asker", "duty")}
	asked := g.grantNamed(t, w.ask(t, "edit"))
	w.ask(t, "view", "--on-call")
	ok(t, g.admin().cli(t, "user", "link", w.asker.name, "--subject", "same"))
	as := func(subject string) *caller {
		return g.withToken(t, issuer.idToken(t, login{subject: subject, claims: map[string]any{"groups": []string{admins}}})).awaitRight(namespace)
	}
	decide(as("same"), asked, "approve").is(t, 403, "they asked for it")
	decide(as("another"), asked, "approve").is(t, 201)

	addPod(t, namespace, "")
	for subject, recorded := range map[string]bool{"same": true, "another": false} {
		opened := as(subject).raw("GET "+w.path("pods/p/exec?stdout=1&command=true"), upgrade()...).is(t, 101)
		equal(t, strings.Contains(opened.header.Get("Warning"), toldOfOutput), recorded)
	}
}

func TestARequestThatCannotBeGrantedSaysWhy(t *testing.T) {
	t.Parallel()
	g := theGateway
	w := newWorkplace(t, g)
	c := g.as(t, w.asker)
	post := func(c *caller, change string, headers ...string) reply {
		return c.send("POST", grantsPath, fmt.Sprintf(`{"spec":{"namespace":%q,"role":"view","duration":"1h","reason":"r",%s}}`, w.namespace, change), headers...)
	}
	for change, want := range map[string]string{
		`"role":"nothing"`: "no such ClusterRole", `"roleKind":"Group"`: "spec.roleKind", `"cluster":"gatehouse"`: "spec.cluster",
		`"namespace":""`: "clusterWide", `"clusterWide":true`: "clusterWide", `"namespace":"A/b"`: "no namespace's name", `"duration":"-1h"`: "spec.duration",
		`"reason":" "`: "spec.reason", `"reason":"a\u001b[2Jb"`: "spec.reason", `"reason":"` + w.asker.token + `"`: "gateway token",
	} {
		lacks(t, post(c, change).is(t, 422, want).body, w.asker.token)
	}
	post(c, `"duration":"9h"`).is(t, 403, "grants.maxDuration is 8h")
	post(c, `"onCall":true`).is(t, 403, "grants.onCall")
	post(c, `"user":"`+w.approver.name+`"`).is(t, 403, "only for themselves")
	post(g.as(t, g.admin()), `"user":""`, "Impersonate-User: "+w.asker.name).is(t, 403, "without --as")
	post(g.withCert(t, must(partnerCA.Client("stranger"))(t)), `"user":""`).is(t, 403, "bound to a User")
	forged := decode[v1.Grant](t, post(c, `"user":""},"status":{"phase":"Active","expiresAt":"2999-01-01T00:00:00Z"`).is(t, 201).body)
	equal(t, forged.Status.Phase, v1.GrantPending)
	fails(t, w.asker.cli(t, "grant", "request", "--role", "view", "--for", "1h", "--reason", "r"), "--namespace or --cluster-wide")

	nowhere := decode[v1.Grant](t, post(c, `"namespace":"no-such-namespace"`).is(t, 201).body)
	decide(g.as(t, g.admin()), nowhere, "approve").is(t, 409, "no-such-namespace", "not found")
	for range 8 {
		post(c, `"user":""`).is(t, 201)
	}
	post(c, `"user":""`).is(t, 403, "already has 10")
}
