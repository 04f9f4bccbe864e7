package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

type question = authorizationv1.ResourceAttributes

func canI(c *Caller, route string, spec authorizationv1.SelfSubjectAccessReviewSpec, headers ...string) bool {
	c.T.Helper()
	body := Must(json.Marshal(authorizationv1.SelfSubjectAccessReview{Spec: spec}))(c.T)
	got := c.Send("POST", route+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", string(body), headers...).Is(c.T, 201)
	return Decode[authorizationv1.SelfSubjectAccessReview](c.T, got.Body).Status.Allowed
}

// One cluster is reached in three ways: by its RBAC, in the mode Upstream, and through a component's service.
const (
	byRBAC      = "/clusters/rbac"
	byUpstream  = "/clusters/upstream"
	byComponent = "/services/component"
)

func TestCanIEqualsTheOutcomeOnEveryRouteWithGrantsImpersonationAndRecording(t *testing.T) {
	t.Parallel()
	team, recorded := Unique("team"), Unique("recorded")
	g := StartGateway(t, fmt.Sprintf(`
audit: {path: audit.log}
defaultCluster: rbac
recording: {rules: [{groups: [%s]}]}
services: [{name: component, cluster: rbac, component: worker}]
clusters:
- {name: upstream, kubeconfig: %[2]s, authorization: {modes: [Upstream]}}
- name: rbac
  kubeconfig: %[2]s
  components: [{name: worker, rules: [{apiGroups: [""], resources: [configmaps, pods, pods/exec, nodes/proxy], verbs: ["*"]}]}]
`, recorded, SharedCluster(t).AdminKubeconfig))
	edited, viewed, granted := NewNamespace(t), NewNamespace(t), NewNamespace(t)
	plain, target := g.NewAccount(t, "plain", team), g.NewAccount(t, "target")
	holder, watched := g.NewAccount(t, "holder", team), g.NewAccount(t, "watched", team, recorded)
	sudo := fmt.Sprintf(`{apiGroups: [""], resources: [users], resourceNames: [%s], verbs: [impersonate]}`, target.Name)
	Allow(t, Group(team), sudo+`, {apiGroups: [""], resources: [nodes/proxy], verbs: ["*"]}`)
	Bind(t, edited, "edit", Group(team))
	Bind(t, viewed, "view", Group(team))
	Bind(t, viewed, "edit", User(target.Name))
	for _, a := range []Account{plain, holder, watched} {
		g.AllowOwn(t, a, sudo+`, {apiGroups: [""], resources: [configmaps, secrets, pods, pods/exec, nodes/proxy], verbs: ["*"]}`)
	}
	g.AllowOwn(t, target, `{apiGroups: [""], resources: [pods], verbs: [get, list]}`)
	g.Deny(t, plain.Name, `rules: [{nonResourceURLs: [`+byComponent+`/*], verbs: [delete]}]`)
	g.Deny(t, holder.Name, "liftedByGrant: true, "+ReadMaps)
	for _, cluster := range []string{"rbac", "upstream"} {
		name := askOnceKnown(t, holder, "grant", "request", "--cluster", cluster,
			"--role", "edit", "-n", granted, "--for", "1h", "--reason", "r")
		OK(t, g.Admin().CLI(t, "grant", "approve", name))
		Eventually(t, func() error { return g.As(t, holder).Get("/clusters/" + cluster + ConfigMaps(granted)).Expect(200) })
	}
	g.As(t, target).AwaitRight(viewed)

	deleteMap := func(namespace string) question {
		return question{Verb: "delete", Resource: "configmaps", Namespace: namespace, Name: "x"}
	}
	kubelet := func(verb string) question {
		return question{Verb: verb, Resource: "nodes", Subresource: "proxy", Name: "x"}
	}
	listMaps := question{Verb: "list", Resource: "configmaps", Namespace: granted}
	random := rand.New(rand.NewPCG(14, 1))
	for _, c := range []struct {
		name    string
		account Account
		headers []string
		// telling shows that the case has its effect. On the three routes its answers are these.
		telling question
		answers [3]bool
	}{
		{"a service's path is denied", plain, nil, deleteMap(edited), [3]bool{true, true, false}},
		{"a grant", holder, nil, deleteMap(granted), [3]bool{true, true, true}},
		{"a grant lifts a rule", holder, nil, listMaps, [3]bool{true, true, false}},
		{"--as", holder, []string{"Impersonate-User: " + target.Name}, deleteMap(viewed), [3]bool{true, true, false}},
		{"no recording", plain, nil, kubelet("create"), [3]bool{true, true, true}},
		{"recording", watched, nil, kubelet("create"), [3]bool{false, false, false}},
	} {
		caller := g.As(t, c.account)
		for i, route := range []string{byRBAC, byUpstream, byComponent} {
			questions := []question{c.telling, kubelet("get"), kubelet("delete")}
			for range 40 {
				questions = append(questions, randomQuestion(random, []string{edited, viewed, granted}))
			}
			for n, q := range questions {
				answer := canI(caller, route, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &q}, c.headers...)
				if got := attempt(caller, route, q, c.headers...); answer != got || n == 0 && got != c.answers[i] {
					t.Errorf("%s, on %s, %+v: can-i says %t, and the outcome is %t", c.name, route, q, answer, got)
				}
			}
		}
	}

	watched = watched.In(t, "rbac")
	Contains(t, watched.Kubectl(t, "auth", "can-i", "create", "nodes", "--subresource", "proxy").Stdout, "no - ", "must be recorded")
	Contains(t, watched.Kubectl(t, "auth", "can-i", "--list").Stderr, "nodes/proxy can only be read")
	Contains(t, OK(t, watched.CLI(t, "why", "create", "nodes/proxy", "--cluster", "rbac")), "No: ", "must be recorded")
	event := g.EventOf(t, g.As(t, watched).Send("POST", "/api/v1/nodes/x/proxy/run", "").Is(t, 403, "must be recorded"))
	Equal(t, event.Annotations["authorization.k8s.io/decision"], "forbid")
	Contains(t, event.Annotations["authorization.k8s.io/reason"], "must be recorded")
}

func TestCanIOnTheOwnAPIEqualsTheOutcomeAtAURLService(t *testing.T) {
	t.Parallel()
	application := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(application.Close)
	g := StartGateway(t, fmt.Sprintf(`
services:
- {name: paths, url: %[1]q}
- {name: resource, url: %[1]q, resourceAttributes: {apiGroup: example.com, resource: dashboards}}
`, application.URL))
	a := g.NewAccount(t, "visitor")
	g.AllowOwn(t, a, `{nonResourceURLs: [/services/*, /backup], verbs: [get, post]}, `+
		`{apiGroups: [example.com], resources: [dashboards], verbs: [get, delete]}`)
	g.Deny(t, a.Name, `rules: [{nonResourceURLs: [/services/paths/admin, /services/resource/admin], verbs: ["*"]}]`)
	c := g.As(t, a)
	for request, want := range map[string]bool{
		"GET /services/paths/x": true, "POST /services/paths/x": true, "DELETE /services/paths/x": false,
		"GET /services/paths/admin": false,
		"GET /services/resource/x":  true, "POST /services/resource/x": false, "DELETE /services/resource/x": true,
		"GET /services/resource/admin": false, "GET /gatehouse/backup": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		asked := &authorizationv1.NonResourceAttributes{Verb: strings.ToLower(method), Path: strings.TrimPrefix(path, "/gatehouse")}
		answer := canI(c, "/gatehouse", authorizationv1.SelfSubjectAccessReviewSpec{NonResourceAttributes: asked})
		if got := c.Send(method, path, "").Code; answer != want || got != map[bool]int{true: 200, false: 403}[want] {
			t.Errorf("%s: can-i says %t, and the outcome is %d", request, answer, got)
		}
	}
}
