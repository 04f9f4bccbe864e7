package cluster

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// workplace is a namespace with an administrator, and a user who has no right there.
type workplace struct {
	g               *Gateway
	namespace       string
	asker, approver Account
}

func newWorkplace(t *testing.T, g *Gateway, groups ...string) workplace {
	t.Helper()
	w := workplace{g, NewNamespace(t), g.NewAccount(t, "asker", groups...), g.NewAccount(t, "approver")}
	Bind(t, w.namespace, "admin", User(w.approver.Name))
	g.As(t, w.approver).AwaitRight(w.namespace)
	return w
}

func (w workplace) request(role string, flags ...string) []string {
	return append([]string{"grant", "request", "--role", role, "-n", w.namespace, "--for", "1h", "--reason", "a fault"}, flags...)
}

func (w workplace) ask(t *testing.T, role string, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(OK(t, w.asker.CLI(t, w.request(role, flags...)...)))
}

// askOnceKnown is for a role that has just been made.
func askOnceKnown(t *testing.T, asker Account, request ...string) (name string) {
	t.Helper()
	Eventually(t, func() error {
		asked := asker.CLI(t, request...)
		name = strings.TrimSpace(asked.Stdout)
		return Containing(asked.Stderr, "is pending")
	})
	return name
}

func (w workplace) approve(t *testing.T, name string, flags ...string) string {
	t.Helper()
	OK(t, w.approver.CLI(t, append([]string{"grant", "approve", name}, flags...)...))
	return name
}

func (w workplace) path(resource string) string {
	return "/api/v1/namespaces/" + w.namespace + "/" + resource
}

func (w workplace) bindings() string {
	return "/apis/rbac.authorization.k8s.io/v1/namespaces/" + w.namespace + "/rolebindings"
}

func groupOf(g v1.Grant) string { return "gatehouse:grant:" + string(g.UID) }

func awaitUnbound(t *testing.T, g v1.Grant) {
	t.Helper()
	Eventually(t, func() error {
		if _, err := SharedCluster(t).Admin.RbacV1().RoleBindings(g.Spec.Namespace).
			Get(t.Context(), groupOf(g), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("the binding is still there"))
		}
		return nil
	})
}

// Field case 20.
func TestEverythingButSecretsUnlessOneAsks(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w, elsewhere, kind := newWorkplace(t, g), NewNamespace(t), strings.ReplaceAll(Unique("gadget"), "-", "")
	Allow(t, User(w.asker.Name), `{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}`)
	rule := g.Deny(t, w.asker.Name,
		`liftedByGrant: true, message: Ask for a grant., rules: [{apiGroups: [""], resources: [secrets, nodes], verbs: ["*"]}]`)
	firm := g.Deny(t, w.asker.Name, ReadMaps)
	Seed(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
		fmt.Sprintf(`{metadata: {name: %[1]ss.example.com}, spec: {group: example.com, scope: Namespaced,
		names: {plural: %[1]ss, kind: K%[1]s},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, kind))
	c := g.As(t, w.asker)
	Eventually(t, func() error { return c.Get("/apis/example.com/v1/" + kind + "s").Expect(200) })
	c.Get(w.path("secrets")).Is(t, 403, rule, "Ask for a grant.")

	long := w.ask(t, "edit")
	c.Get(w.path("secrets")).Is(t, 403, rule)
	w.approve(t, long)
	c.Get(w.path("secrets")).Is(t, 200)
	for path, by := range map[string]string{
		"/api/v1/secrets": rule, "/api/v1/namespaces/" + elsewhere + "/secrets": rule, "/api/v1/nodes": rule,
		"/clusters/front" + w.path("secrets"): rule, w.path("configmaps"): firm,
	} {
		c.Get(path).Is(t, 403, by)
	}
	Contains(t, OK(t, g.Admin().CLI(t, "why", "list", "secrets", "-n", w.namespace, "--user", w.asker.Name)),
		"Yes", groupOf(g.GrantNamed(t, long)))
	OK(t, w.asker.CLI(t, "grant", "revoke", long))
	c.Get(w.path("secrets")).Is(t, 403, rule)

	secrets, pods := LiveStreams{}, LiveStreams{}
	var short v1.Grant
	// On a slow machine a grant may be over before the watch is open.
	Eventually(t, func() error {
		short = g.GrantNamed(t, w.ask(t, "edit", "--for", "5s"))
		DecideGrant(g.As(t, w.approver), short, "approve").Is(t, 201)
		patient := g.As(t, w.asker)
		patient.Client.Timeout = 0
		res := Must(patient.Client.Do(patient.Request("GET", w.path("secrets?watch=1"), nil)))(t)
		t.Cleanup(func() { res.Body.Close() })
		secrets.Follow("watch", res.Body)
		if res.StatusCode != 200 {
			return errors.New(res.Status)
		}
		return nil
	})
	pods.Follow("watch", c.Stream(w.path("pods?watch=1")).Body)
	secrets.AllEnd(t)
	if end := g.GrantNamed(t, short.Name).Status.ExpiresAt; time.Now().Before(end.Time) {
		t.Errorf("the watch ended before %s", end)
	}
	c.Get(w.path("secrets")).Is(t, 403, rule)
	Equal(t, g.GrantNamed(t, short.Name).Status.Phase, v1.GrantExpired)
	awaitUnbound(t, short)
	pods.AllOpen(t)
	FindEvent(t, func() string { return g.AuditLog(t) }, `"verb":"expire"`,
		`"gatehouse.auth/grant":"`+short.Name, `"gatehouse.auth/grant-phase":"Expired"`)
}

func TestAGrantWorksThroughItsBindingAndItsGroupAndEndsItsStreams(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	AddPod(t, w.namespace, "echo first; exec sleep 100")
	c, bindings := g.As(t, w.asker), SharedCluster(t).Admin.RbacV1().RoleBindings(w.namespace)
	c.Get(w.path("pods")).Is(t, 403)
	granted := g.GrantNamed(t, w.approve(t, w.ask(t, "edit")))
	c.AwaitRight(w.namespace)
	if seen := clusterEventOf(t, c.Get(w.path("pods")).Is(t, 200)).ImpersonatedUser; !slices.Contains(seen.Groups, groupOf(granted)) {
		t.Errorf("the cluster saw %v", seen)
	}
	g.As(t, g.CertFor(t, w.asker.Name)).Get(w.path("pods")).Is(t, 200)
	g.As(t, g.TokenFor(t, w.asker.Name, "--scope", "role:view:*")).Get(w.path("secrets")).Is(t, 403, "scopes")
	g.WithCert(t, Must(PartnerCA(t).Client(w.asker.Name))(t)).Get(w.path("pods")).Is(t, 403)
	g.As(t, g.Admin()).Get(w.path("pods"), "Impersonate-User: "+w.asker.Name).Is(t, 403)
	g.As(t, g.Admin()).Get(w.path("pods"), "Impersonate-User: x", "Impersonate-Group: "+groupOf(granted)).Is(t, 400, "reserved")
	g.WithCert(t, Must(SharedCluster(t).CA.Client("x", groupOf(granted)))(t)).Get(w.path("pods")).Is(t, 401, "reserved")
	Contains(t, OK(t, w.asker.Kubectl(t, "get", "namespaces")), w.namespace)

	kept := Must(bindings.Get(t.Context(), groupOf(granted), metav1.GetOptions{}))(t)
	Equal(t, fmt.Sprint(kept.RoleRef.Name, kept.Subjects[0].Name, len(kept.Subjects)), fmt.Sprint("edit", groupOf(granted), 1))
	Check(t, bindings.Delete(t.Context(), kept.Name, metav1.DeleteOptions{}))
	Eventually(t, func() error {
		_, err := bindings.Get(t.Context(), kept.Name, metav1.GetOptions{})
		return err
	})
	// A second one is not the gateway's to remove, and stays as one that is left over would.
	Bind(t, w.namespace, "edit", Group(groupOf(granted)))
	witness := g.NewAccount(t, "witness")
	Bind(t, w.namespace, "view", User(witness.Name))
	g.As(t, witness).AwaitRight(w.namespace)

	open := OpenStreams(c, w.namespace)
	revoked := DecideGrant(g.As(t, w.approver), granted, "revoke").Is(t, 201)
	open.AllEnd(t)
	c.Get(w.path("pods")).Is(t, 403)
	awaitUnbound(t, granted)
	Equal(t, g.EventOf(t, revoked).Annotations["gatehouse.auth/grant-phase"], "Revoked")
	DecideGrant(g.As(t, w.approver), granted, "approve").Is(t, 409, "already revoked")
	Contains(t, OK(t, w.approver.CLI(t, "grant", "show", granted.Name)), "a fault", "pending", "active", "revoked", w.approver.Name)

	for _, cluster := range []string{"front", "open"} {
		c.Get("/clusters/"+cluster+w.path("secrets")).Is(t, 403)
		c.Send("POST", GrantsPath, fmt.Sprintf(`{"metadata":{"name":"%s-%s"},`+
			`"spec":{"cluster":%[2]q,"namespace":%[1]q,"role":"view","duration":"1m","reason":"r"}}`,
			w.namespace, cluster)).Is(t, 201)
		w.approve(t, w.namespace+"-"+cluster)
		Eventually(t, func() error { return c.Get("/clusters/" + cluster + w.path("pods")).Expect(200) })
		c.Get(w.path("pods")).Is(t, 403)
	}
}

func TestOnlyWhoCouldCreateTheBindingDecides(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	const binds = `{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}`
	weak := g.NewAccount(t, "weak")
	binder := g.NewAccount(t, "binder")
	editor := g.NewAccount(t, "editor")
	borrower := g.NewAccount(t, "borrower")
	Bind(t, w.namespace, "edit", User(editor.Name))
	Bind(t, w.namespace, "admin", User(w.asker.Name))
	Allow(t, User(weak.Name), binds)
	Allow(t, User(binder.Name),
		binds+`, {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}`)
	w.approve(t, strings.TrimSpace(OK(t, borrower.CLI(t, w.request("admin", "--lasting")...))), "--lasting")
	asked := g.GrantNamed(t, w.ask(t, "edit"))

	for why, c := range map[string]*Caller{
		"they asked for it":                g.As(t, w.asker),
		"asked for it":                     g.WithCert(t, Must(PartnerCA(t).Client(w.asker.Name))(t)),
		"neither all of the role's rights": g.As(t, weak),
		"no RBAC rule":                     g.As(t, editor),
		"could not create its binding":     g.As(t, borrower),
		"scopes":                           g.As(t, g.TokenFor(t, w.approver.Name, "--scope", "role:cluster-admin:"+w.namespace)),
	} {
		DecideGrant(c, asked, "approve").Is(t, 403, why)
		DecideGrant(c, asked, "deny").Is(t, 403, why)
	}
	DecideGrant(g.As(t, g.Admin()), asked, "approve", "Impersonate-User: "+w.approver.Name).Is(t, 403, "--as")
	DecideGrant(g.As(t, editor), asked, "revoke").Is(t, 403)
	barred := g.Deny(t, w.approver.Name, "rules: ["+binds+"], clusters: [default]")
	DecideGrant(g.As(t, w.approver), asked, "approve").Is(t, 403, barred)
	OK(t, g.Admin().Own(t, "delete", "denyrule", barred))

	Seed(t, w.bindings(), fmt.Sprintf("{metadata: {name: %q}, roleRef: {kind: ClusterRole, name: view}}", groupOf(asked)))
	policy := g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", w.namespace,
		RulesFor("rbac.authorization.k8s.io", "rolebindings", "CREATE"), Validating("false"))
	DecideGrant(g.As(t, w.approver), asked, "approve").Is(t, 403, "could not create its binding", policy)
	OK(t, g.Admin().Own(t, "delete", "admissionpolicy", policy))
	Contains(t, OK(t, w.approver.CLI(t, "grant", "show", asked.Name)), "pods/exec")
	Lacks(t, OK(t, editor.Own(t, "create", "--dry-run=server", "-o", "yaml", "-f", WriteFile(t, "grant.yaml", []byte(
		"{apiVersion: gatehouse.auth/v1, kind: Grant, spec: {namespace: default, role: edit, duration: 1h, reason: r}}")))), "pods/exec")

	actions := func(a Account) string {
		for next := ""; ; {
			page := Decode[v1.GrantList](t, g.As(t, a).Get(GrantsPath+"?limit=1&continue="+next).Is(t, 200).Body)
			if len(page.Items) > 0 && page.Items[0].Name == asked.Name {
				return fmt.Sprint(page.Items[0].Status.Actions)
			}
			if page.Continue == "" {
				return "hidden"
			}
			// A continuation names only a grant that its reader has seen.
			Contains(t, string(Must(base64.RawURLEncoding.DecodeString(page.Continue))(t)), page.Items[0].Name)
			next = page.Continue
		}
	}
	Equal(t, actions(w.asker)+actions(w.approver)+actions(editor), "[revoke][approve deny]hidden")
	Fails(t, editor.CLI(t, "grant", "show", asked.Name), "forbidden")
	Fails(t, w.asker.Own(t, "delete", "grant", asked.Name), "forbidden")
	Fails(t, g.Admin().Own(t, "delete", "grant", asked.Name), "still open")
	for _, method := range []string{"PUT", "PATCH"} {
		g.As(t, g.Admin()).Send(method, GrantsPath+"/"+asked.Name, `{"spec":{"role":"cluster-admin"}}`,
			"Content-Type: application/merge-patch+json").Is(t, 405)
	}
	other := asked
	other.UID = "another"
	DecideGrant(g.As(t, w.approver), other, "approve").Is(t, 409, "looked at")
	g.As(t, binder).Send("POST", GrantsPath+"/"+asked.Name+"/decision?dryRun=All",
		fmt.Sprintf(`{"spec":{"action":"approve","uid":%q}}`, asked.UID)).Is(t, 201)
	Equal(t, g.GrantNamed(t, asked.Name).Status.Phase, v1.GrantPending)
	DecideGrant(g.As(t, binder), asked, "approve").Is(t, 201)
	OK(t, g.Admin().CLI(t, "grant", "revoke", asked.Name))
	OK(t, g.Admin().Own(t, "delete", "grant", asked.Name))

	wide := strings.TrimSpace(OK(t, w.asker.CLI(t, "grant", "request", "--role", "view", "--cluster-wide", "--for", "1m", "--reason", "r")))
	Fails(t, w.approver.CLI(t, "grant", "approve", wide), "may not create its role binding")
	OK(t, g.Admin().CLI(t, "grant", "approve", wide))
	Eventually(t, func() error { return g.As(t, w.asker).Get("/api/v1/configmaps").Expect(200) })
	OK(t, w.asker.CLI(t, "grant", "revoke", wide))
}

func TestARequestersIDTokenIsTheirsUnderAnotherName(t *testing.T) {
	t.Parallel()
	issuer, namespace, admins := StartProvider(t), NewNamespace(t), Unique("admins")
	g := StartGateway(t, fmt.Sprintf(`
login: {provider: {issuer: %q, clientID: gatehouse, claimMappings: {username: {prefix: 'sso:'}}}}
grants: {onCall: [{groups: [duty], roles: [view]}]}
authentication:
  jwt:`, issuer.URL)+
		issuer.Entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}, groups: {claim: groups, prefix: ""}}`),
		"--upstream-kubeconfig", Enrolled(t))
	Bind(t, namespace, "admin", Group(admins))
	w := workplace{g: g, namespace: namespace, asker: g.NewAccount(t, "asker", "duty")}
	asked := g.GrantNamed(t, w.ask(t, "edit"))
	w.ask(t, "view", "--on-call")
	OK(t, g.Admin().CLI(t, "user", "link", w.asker.Name, "--subject", "same"))
	as := func(subject string) *Caller {
		return g.WithToken(t, issuer.IDToken(t, Login{Subject: subject, Claims: map[string]any{"groups": []string{admins}}})).
			AwaitRight(namespace)
	}
	DecideGrant(as("same"), asked, "approve").Is(t, 403, "they asked for it")
	DecideGrant(as("another"), asked, "approve").Is(t, 201)

	AddPod(t, namespace, "")
	for subject, recorded := range map[string]bool{"same": true, "another": false} {
		opened := as(subject).Raw("GET "+w.path("pods/p/exec?stdout=1&command=true"), Upgrade()...).Is(t, 101)
		Equal(t, strings.Contains(opened.Header.Get("Warning"), ToldOfOutput), recorded)
	}
}

func TestARequestThatCannotBeGrantedSaysWhy(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newWorkplace(t, g)
	c := g.As(t, w.asker)
	post := func(c *Caller, change string, headers ...string) Reply {
		return c.Send("POST", GrantsPath,
			fmt.Sprintf(`{"spec":{"namespace":%q,"role":"view","duration":"1h","reason":"r",%s}}`, w.namespace, change), headers...)
	}
	for change, want := range map[string]string{
		`"role":"nothing"`: "no such ClusterRole", `"roleKind":"Group"`: "spec.roleKind", `"cluster":"gatehouse"`: "spec.cluster",
		`"namespace":""`: "clusterWide", `"clusterWide":true`: "clusterWide",
		`"namespace":"A/b"`: "no namespace's name", `"duration":"-1h"`: "spec.duration",
		`"reason":" "`: "spec.reason", `"reason":"a\u001b[2Jb"`: "spec.reason", `"reason":"` + w.asker.Token + `"`: "gateway token",
	} {
		Lacks(t, post(c, change).Is(t, 422, want).Body, w.asker.Token)
	}
	post(c, `"duration":"9h"`).Is(t, 403, "grants.maxDuration is 8h")
	post(c, `"onCall":true`).Is(t, 403, "grants.onCall")
	post(c, `"user":"`+w.approver.Name+`"`).Is(t, 403, "only for themselves")
	post(g.As(t, g.Admin()), `"user":""`, "Impersonate-User: "+w.asker.Name).Is(t, 403, "without --as")
	post(g.WithCert(t, Must(PartnerCA(t).Client("stranger"))(t)), `"user":""`).Is(t, 403, "bound to a User")
	forged := Decode[v1.Grant](t, post(c, `"user":""},"status":{"phase":"Active","expiresAt":"2999-01-01T00:00:00Z"`).Is(t, 201).Body)
	Equal(t, forged.Status.Phase, v1.GrantPending)
	Fails(t, w.asker.CLI(t, "grant", "request", "--role", "view", "--for", "1h", "--reason", "r"), "--namespace or --cluster-wide")

	nowhere := Decode[v1.Grant](t, post(c, `"namespace":"no-such-namespace"`).Is(t, 201).Body)
	DecideGrant(g.As(t, g.Admin()), nowhere, "approve").Is(t, 409, "no-such-namespace", "not found")
	for range 8 {
		post(c, `"user":""`).Is(t, 201)
	}
	post(c, `"user":""`).Is(t, 403, "already has 10")
}

func TestATrialShowsThatADenyRuleWouldStopADecisionOnAGrant(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w, binder := newWorkplace(t, g), g.NewAccount(t, "binder")
	Allow(t, User(binder.Name), `{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterroles], verbs: [create, bind]}`)
	pending := g.GrantNamed(t, w.ask(t, "view"))
	decide := func(a Account) Reply {
		return g.As(t, a).Send("POST", GrantsPath+"/"+pending.Name+"/decision?dryRun=All", `{"spec":{"action":"deny"}}`)
	}
	for _, c := range []struct {
		account  Account
		resource string
		stops    bool
	}{
		// The approver holds the role's rights, and so needs no "bind".
		{binder, "clusterroles", true}, {w.approver, "clusterroles", false}, {w.approver, "rolebindings", true},
	} {
		rule := g.Deny(t, c.account.Name,
			`mode: Warn, rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [`+c.resource+`], verbs: ["*"]}]`)
		Equal(t, strings.Contains(decide(c.account).Is(t, 201).Header.Get("Warning"), rule), c.stops)
		g.As(t, g.Admin()).Send("PATCH", OwnPath+"denyrules/"+rule, `{"spec":{"mode":"Enforce"}}`, AsMerge).Is(t, 200)
		Equal(t, decide(c.account).Code == 403, c.stops)
	}
}
