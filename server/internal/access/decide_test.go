package access

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

const (
	pod    = "/api/v1/namespaces/shop/pods/web"
	secret = "/api/v1/namespaces/shop/secrets/db"
	tokens = "/apis/gatehouse.auth/v1/accesstokens"
)

func as(groups string) func(*Request)     { return func(r *Request) { r.As = asBo(groups) } }
func toDo(purpose Purpose) func(*Request) { return func(r *Request) { r.Purpose = purpose } }

func TestEachKindOfDestinationDecidesInItsWay(t *testing.T) {
	for _, c := range []struct{ groups, deny, request, want string }{
		{"reads", "", "prod GET " + pod, "allow get rbac"},
		{"reads", "", "prod DELETE " + pod, "refuse delete no-rule"},
		{"reads", "", "prod GET " + pod + "/exec upgrade", "refuse create no-rule"},
		{"edits", "", "prod GET " + pod + "/exec upgrade", "allow create rbac"},
		{"reads", "", "prod GET " + pod + "/proxy/x", "allow get rbac"},
		{"reads", "", "prod GET " + pod + "/proxy/x upgrade", "refuse create no-rule"},
		{"", "", "prod GET /api/v1/namespaces", "allow list project-list"},
		{"", "list namespaces", "prod GET /api/v1/namespaces", "refuse list deny-rule"},

		{"self", "", "own GET " + tokens, "allow list rbac"},
		{"self", "get accesstokens", "own GET " + tokens, "refuse list deny-rule"},
		{"self", "", "own GET /apis/gatehouse.auth/v1/users", "refuse list no-rule"},
		{"self", "", "prod GET " + tokens, "refuse list no-rule"},
		{"system:masters", "", "own GET /backup", "refuse get destination"},

		{"reads", "", "app GET /x", "allow get rbac"},
		{"reads", "", "app POST /x", "refuse post no-rule"},
		{"reads", "", "app GET /x upgrade", "refuse post no-rule"},
		{"edits", "", "logs DELETE /x", "allow delete rbac"},
		{"reads", "", "logs GET /x upgrade", "refuse create no-rule"},
		{"reads", "get /services/logs/*", "logs OPTIONS /x", "refuse get deny-rule"},

		{"all", "", "builds GET " + pod, "allow get rbac"},
		{"system:masters", "", "builds GET " + secret, "refuse get destination"},
		{"all", "", "builds GET /apis", "allow get rbac"},
		{"all", "", "builds POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "allow create rbac"},
		{"reads", "", "builds GET " + pod + "/exec upgrade", "refuse create no-rule"},
		{"all", "get /services/builds/*", "builds GET " + pod, "refuse get deny-rule"},
		{"rbac", "", "builds GET /apis/rbac.authorization.k8s.io/v1/clusterroles/x", "refuse get destination"},
		{"reads", "", "builds GET /apis/rbac.authorization.k8s.io/v1/clusterroles/x", "allow get rbac"},
	} {
		w := newWorld()
		if verbs, what, found := strings.Cut(c.deny, " "); found {
			w.deny(verbs, what)
		}
		if got := summary(w.decide(t, ann(c.groups), c.request)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAServiceHonoursItsClustersDenyRulesAndNoTokenForClusters(t *testing.T) {
	w, limited := newWorld(), ann("all")
	limited.Credential.Clusters = []string{"prod"}
	for _, request := range []string{"app GET /x", "builds GET " + pod} {
		if got := summary(w.decide(t, limited, request)); got != "refuse get scope" {
			t.Errorf("%s: got %s", request, got)
		}
	}
	w.deny("get", "pods", func(spec *v1.DenyRuleSpec) { spec.Clusters = []string{"prod"} })
	if got := summary(w.decide(t, ann("all"), "builds GET "+pod)); got != "refuse get deny-rule" {
		t.Errorf("got %s", got)
	}
}

func TestWhatCannotBeDecidedIsAnErrorAndRefuses(t *testing.T) {
	w := newWorld(authz.Upstream)
	w.clusterDown, w.namespacesErr = true, errors.New("unread")
	prod, onCluster := w.request(ann(""), "prod GET "+pod+"/exec upgrade")
	own, onOwnAPI := w.request(ann(""), "own GET "+pod)
	unread := w.rules.ForCluster(config.OfObject(&v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}),
		policycache.New(time.Minute), nil)
	for name, c := range map[string]struct {
		policy  *Policy
		request *Request
	}{
		"a review fails":             {prod, onCluster},
		"namespaces are unknown":     {own, onOwnAPI},
		"the mirror is unread":       {unread, onCluster},
		"the request is for another": {prod, onOwnAPI},
	} {
		if v, err := c.policy.Decide(t.Context(), c.request); err == nil || v.Allowed || v.View != NoContent || v.Err() == nil {
			t.Errorf("%s: got %+v, %v", name, v, err)
		}
	}
}

func TestTheVerdictSaysWhatMayBeSeenAndAsWhomItRuns(t *testing.T) {
	w := newWorld()
	for request, want := range map[string]View{
		"prod GET /api/v1/namespaces": Projects, "own GET " + tokens: OwnObjects, "prod GET " + pod: Whole, "prod GET " + secret: NoContent,
	} {
		if got := w.decide(t, ann("self edits"), request).View; got != want {
			t.Errorf("%s: the view is %d, and not %d", request, got, want)
		}
	}
	holder := withGrant(ann("reads"))
	holder.Credential.RecheckAt = time.Unix(1e9, 0)
	for request, groups := range map[string]int{"prod DELETE " + pod: 2, "prod GET " + secret: 1} {
		if v := w.decide(t, holder, request); len(v.RunAs.User.Groups) != groups || !v.ValidUntil.Equal(holder.Credential.RecheckAt) {
			t.Errorf("%s: runs as %v until %s", request, v.RunAs.User, v.ValidUntil)
		}
	}
	if v := w.decide(t, ann("sudo"), "builds GET "+pod, as("edits")); v.RunAs.Component != "builder" ||
		v.RunAs.Caller.Real().Name != "ann" ||
		v.RunAs.User.Name != "bo" {
		t.Errorf("runs as %+v", v.RunAs)
	}
}

func TestARefusalNamesWhoWhatWhereAndWhy(t *testing.T) {
	w, anonymous := newWorld(), ann("all")
	anonymous.Credential.Kind = identity.Anonymous
	for _, c := range []struct {
		caller        *identity.Caller
		impersonation bool
		want          string
	}{
		{ann(""), true, `User "ann" cannot impersonate resource "users"`},
		{anonymous, true, "an anonymous caller cannot impersonate"},
		{withGrant(ann("sudo")), false, `User "bo" cannot get resource "pods" in API group "" in the namespace "shop": ` +
			`refused by Gatehouse for cluster "prod": no RBAC rule allows it`},
	} {
		v := w.decide(t, c.caller, "prod GET "+pod, as(""))
		if err := v.Err(); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), c.want) ||
			v.RefusesImpersonation() != c.impersonation {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestTheClusterIsAskedOnlyWhatItWillNotCheckItself(t *testing.T) {
	w := newWorld(authz.Upstream)
	w.clusterAllows = []string{"get", "create", "impersonate"}
	for _, c := range []struct {
		purpose             Purpose
		request, want, asks string
	}{
		{Send, "GET " + pod, "allow get left-to-cluster", ""},
		{Survey, "GET " + pod, "allow get left-to-cluster", ""},
		{Answer, "GET " + pod, "allow get cluster-review", "get"},
		{Recheck, "DELETE " + pod, "refuse delete cluster-review", "delete"},
		{RecheckLocally, "GET " + pod + "/exec upgrade", "allow create left-to-cluster", ""},
		{Send, "GET " + pod + "/exec upgrade", "allow create cluster-review", "create"},
		{Recheck, "GET " + pod + "/exec upgrade", "allow create cluster-review", "get create"},
		{Send, "GET /api/v1/namespaces", "allow list project-list", "list"},
	} {
		if got := summary(w.decide(t, ann(""), "prod "+c.request, toDo(c.purpose))); got != c.want ||
			strings.Join(w.reviews, " ") != c.asks {
			t.Errorf("%+v: got %s after asking about %q", c, got, w.reviews)
		}
	}
	if v := w.decide(t, ann(""), "prod GET "+pod, as("")); !v.Allowed || !slices.Equal(w.reviews, []string{"impersonate"}) {
		t.Errorf("under --as: %s after asking about %q", summary(v), w.reviews)
	}
}

func TestALocalRefusalWaitsForNoCluster(t *testing.T) {
	w := newWorld(authz.Upstream)
	w.clusterDown, w.recording = true, []config.RecordingRule{{Required: new(true)}}
	w.deny("create", "pods/exec")
	for _, purpose := range []Purpose{Answer, Send, Survey, Recheck, RecheckLocally} {
		for _, request := range []string{"prod GET " + pod + "/exec upgrade", "prod POST /api/v1/nodes/n/proxy/run"} {
			if v := w.decide(t, ann(""), request, toDo(purpose)); v.Allowed {
				t.Errorf("%s: %s", request, summary(v))
			}
		}
		if v := w.decide(t, ann(""), "prod GET "+pod+"/exec upgrade", toDo(purpose), as("")); v.Allowed {
			t.Errorf("under --as: %s", summary(v))
		}
	}
}

func TestWhoeverMayNotImpersonateAUserLearnsNothingOfTheirRules(t *testing.T) {
	w := newWorld(authz.Upstream)
	w.deny("get", "pods", func(spec *v1.DenyRuleSpec) { spec.Subjects[0].Name = "bo" })
	if got := summary(w.decide(t, ann(""), "prod GET "+pod, as(""))); got != "refuse impersonate cluster-review" {
		t.Errorf("got %s", got)
	}
	w.clusterAllows = []string{"impersonate"}
	if got := summary(w.decide(t, ann(""), "prod GET "+pod, as(""))); got != "refuse get deny-rule" {
		t.Errorf("got %s", got)
	}
	w.clusterDown = true
	if got := summary(w.decide(t, ann(""), "prod GET "+pod, as(""), toDo(Recheck))); got != "refuse get deny-rule" {
		t.Errorf("an open stream: got %s", got)
	}
}

func TestAWriteThatMayCreateCarriesTheVerdictOnThat(t *testing.T) {
	w := newWorld()
	if v := w.decide(t, ann("all"), "prod PUT "+secret); !v.Allowed || v.Must.IfCreates != nil {
		t.Errorf("with no rule: %+v", v.Must)
	}
	if v := w.decide(t, ann("all"), "builds PUT "+secret); !v.Allowed || v.Must.IfCreates.Err() == nil {
		t.Errorf("a component that may only update: %+v", v.Must)
	}
	w.deny("create", "secrets")
	for request, mayCreate := range map[string]bool{"PUT " + secret: true, "PATCH " + secret + " apply": true, "PATCH " + secret: false} {
		v := w.decide(t, ann("all"), "prod "+request)
		if !v.Allowed || (v.Must.IfCreates != nil) != mayCreate || mayCreate && summary(*v.Must.IfCreates) != "refuse create deny-rule" {
			t.Errorf("%s: %s, and %+v", request, summary(v), v.Must)
		}
	}
	w.deny("create", "secrets", onTrial)
	if v := w.decide(t, ann("all"), "prod PUT "+secret); len(v.Trials()) != 0 ||
		!v.Must.IfCreates.Allowed || len(v.Must.IfCreates.Trials()) != 1 {
		t.Errorf("on trial: %+v", v.Must.IfCreates)
	}
}

func TestAQuestionAboutAPathOfAComponentsServiceHasThatPathsVerb(t *testing.T) {
	w := newWorld()
	w.deny("post", "/services/builds/*")
	for verb, want := range map[string]string{"get": "allow get rbac", "post": "refuse post deny-rule"} {
		v, err := w.policies["builds"].Ask(t.Context(), Answer, ann("all"), Action{Action: v1.Action{Verb: verb, Path: "/apis"}})
		if err != nil || summary(v) != want {
			t.Errorf("%s: got %s, %v", verb, summary(v), err)
		}
	}
}
