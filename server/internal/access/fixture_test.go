package access

import (
	"context"
	"errors"
	"flag"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestMain(m *testing.M) {
	// These are defaults: -rapid.seed and -rapid.checks still choose others.
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

// world is a gateway with the cluster "prod" and four services. Its cluster and its own API have the same RBAC.
type world struct {
	rules     Rules
	recording []config.RecordingRule
	onCall    bool
	// policies has "prod", "own" and the services.
	policies map[string]*Policy

	// clusterAllows is the verbs that a SubjectAccessReview allows, and reviews the verbs that were asked about.
	clusterAllows, reviews []string
	clusterDown            bool
	namespacesErr          error
}

func (w *world) Err() error { return w.namespacesErr }

func (w *world) review(_ context.Context, _ *identity.Caller, action *Action) (bool, error) {
	w.reviews = append(w.reviews, action.Verb)
	if w.clusterDown {
		return false, errors.New("the cluster is down")
	}
	return slices.Contains(w.clusterAllows, action.Verb), nil
}

var roles = map[string][]rbacv1.PolicyRule{
	"all":   {component.Rule("*", "*", "*"), {Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}},
	"reads": {component.Rule("get list watch", "*", "*"), {Verbs: []string{"get"}, NonResourceURLs: []string{"*"}}},
	"edits": {component.Rule("*", "", "pods pods/exec"), component.Rule("update patch", "", "secrets")},
	"self":  {component.Rule("get list delete", v1.GroupName, "accesstokens/self users/self")},
	"sudo":  {component.Rule("impersonate", "", "users")},
	"rbac":  {component.Rule("get", rbacv1.GroupName, "*")},
}

var (
	builder = component.Component{
		Name:  "builder",
		Rules: slices.Concat(roles["edits"], roles["rbac"], []rbacv1.PolicyRule{component.Rule("*", "", "nodes/proxy")}),
	}
	services = []config.Service{
		{Name: "app", URL: "https://app"},
		{Name: "logs", URL: "https://logs", ResourceAttributes: &config.ResourceAttributes{Resource: "pods", Namespace: "shop"}},
		{Name: "kubelet", URL: "https://node:10250", Component: "kubelet-client", Cluster: "prod"},
	}
	editGrant = &v1.Grant{
		ObjectMeta: metav1.ObjectMeta{Name: "g", UID: "1"},
		Spec:       v1.GrantSpec{Namespace: "shop", Role: "edits"}, Status: v1.GrantStatus{Rules: roles["edits"]},
	}
)

// newWorld binds each role to the group of its name, and editGrant's role to that grant's group.
func newWorld(modes ...authz.Mode) *world {
	objects := []runtime.Object{&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "grant", Namespace: "shop"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "edits"},
		Subjects: []rbacv1.Subject{{Kind: "Group", Name: grant.Group(editGrant)}},
	}}
	for name, rules := range roles {
		meta := metav1.ObjectMeta{Name: name}
		objects = append(objects, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
			Subjects:   []rbacv1.Subject{{Kind: "Group", Name: name}},
		})
	}
	rbac, err := policycache.FromObjects(objects...)
	if err != nil {
		panic(err)
	}
	w := &world{}
	w.rules.Recording = func() []config.RecordingRule { return w.recording }
	w.rules.OnCall = func(context.Context, *identity.Caller, string) bool { return w.onCall }
	w.rules.Service = func(name string) *Policy { return w.policies[name] }
	settings := config.Cluster{Name: "prod", Projects: config.Projects{Enabled: new(true)}, Grants: config.Switch{Enabled: new(true)}}
	settings.Authorization.Modes = append([]authz.Mode{authz.RBAC}, modes...)
	prod, own := w.rules.ForCluster(settings, rbac, w.review), w.rules.ForOwnAPI(rbac, w)
	w.policies = map[string]*Policy{"prod": prod, "own": own, "builds": own.ForComponentService("builds", prod, builder)}
	for _, service := range services {
		w.policies[service.Name] = own.ForURLService(service)
	}
	return w
}

// deny adds a rule that binds the user "ann". what is resources of any group, or a path.
func (w *world) deny(verbs, what string, change ...func(*v1.DenyRuleSpec)) {
	rule := &v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: "no " + verbs + " " + what}, Spec: v1.DenyRuleSpec{
		Subjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}, Rules: []rbacv1.PolicyRule{component.Rule(verbs, "*", what)},
	}}
	if strings.HasPrefix(what, "/") {
		rule.Spec.Rules = []rbacv1.PolicyRule{{Verbs: strings.Fields(verbs), NonResourceURLs: []string{what}}}
	}
	for _, apply := range change {
		apply(&rule.Spec)
	}
	w.rules.Deny.Set(rule.Name, rule)
}

func onTrial(spec *v1.DenyRuleSpec) { spec.Mode = v1.ModeWarn }

// ann is a caller in some groups, which are separated by spaces.
func ann(groups string) *identity.Caller {
	return &identity.Caller{
		User: &user.DefaultInfo{Name: "ann", Groups: strings.Fields(groups)}, Credential: identity.Credential{Kind: identity.Token},
	}
}

func withGrant(caller *identity.Caller) *identity.Caller {
	caller.User.Groups, caller.Grants = append(caller.User.Groups, grant.Group(editGrant)), []*v1.Grant{editGrant}
	return caller
}

func asBo(groups string) *Impersonation {
	return &Impersonation{
		User:  &user.DefaultInfo{Name: "bo", Groups: strings.Fields(groups)},
		Needs: []Action{{Action: v1.Action{Verb: "impersonate", Resource: "users", Name: "bo"}}},
	}
}

// request reads "DESTINATION METHOD PATH", perhaps followed by "upgrade" or "apply", as the chain would.
func (w *world) request(caller *identity.Caller, text string) (*Policy, *Request) {
	words := append(strings.Fields(text), "")
	policy, method, path := w.policies[words[0]], words[1], words[2]
	r := &Request{Caller: caller, Target: policy.Target, Purpose: Send}
	if policy.Target.IsURLService() {
		r.Action = policy.ApplicationAction(method, path)
	} else {
		parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
		sent := httptest.NewRequestWithContext(context.Background(), method, path, nil)
		if words[3] == "apply" {
			sent.Header.Set("Content-Type", "application/apply-patch+yaml")
		}
		info, _ := parser.NewRequestInfo(sent)
		r.Action = KubernetesAction(sent, info)
	}
	if words[3] == "upgrade" {
		r.Action.Upgrade = "websocket"
	}
	return policy, r
}

func (w *world) decide(t testing.TB, caller *identity.Caller, text string, change ...func(*Request)) Verdict {
	t.Helper()
	policy, r := w.request(caller, text)
	for _, apply := range change {
		apply(r)
	}
	w.reviews = nil
	v, err := policy.Decide(t.Context(), r)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return v
}

// summary is "allow|refuse VERB CAUSE", of the deciding check.
func summary(v Verdict) string {
	return map[bool]string{true: "allow ", false: "refuse "}[v.Allowed] + v.Deciding().Action.Verb + " " + v.Deciding().Cause()
}
