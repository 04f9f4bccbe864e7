package access

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func oneOf[T any](t *rapid.T, label string, among ...T) T {
	return rapid.SampledFrom(among).Draw(t, label)
}

// drawWorld takes a change for each of its deny rules.
func drawWorld(t *rapid.T, change ...func(*v1.DenyRuleSpec)) *world {
	w := newWorld(oneOf(t, "modes", nil, []authz.Mode{authz.Node}, []authz.Mode{authz.Upstream})...)
	w.clusterAllows = strings.Fields(oneOf(t, "the cluster allows", "get list create impersonate", "", "get", "create impersonate"))
	w.onCall = oneOf(t, "on call", false, false, false, true)
	w.recording = oneOf(t, "recording", nil, []config.RecordingRule{{Required: new(true)}}, []config.RecordingRule{{Required: new(false)}})
	for range rapid.IntRange(0, 2).Draw(t, "deny rules") {
		vary := func(spec *v1.DenyRuleSpec) {
			spec.Subjects[0].Name, spec.LiftedByGrant = oneOf(t, "subject", "ann", "bo"), oneOf(t, "lifted", false, true)
			spec.Clusters = strings.Fields(oneOf(t, "clusters", "", "prod", "gatehouse"))
			spec.Namespaces = strings.Fields(oneOf(t, "namespaces", "", "", "shop"))
		}
		w.deny(oneOf(t, "verbs", "*", "get", "create post", "impersonate delete"),
			oneOf(t, "denied", "*", "pods pods/exec", "secrets accesstokens", "accesstokens/self", "/services/*"), append(change, vary)...)
	}
	return w
}

func drawRequest(t *rapid.T, w *world) (*Policy, *Request) {
	caller := ann(oneOf(t, "groups", "all", "reads sudo", "edits", "self rbac", "sudo", "", "system:masters"))
	caller.Credential.Scopes = scope.ParseAll(
		strings.Fields(oneOf(t, "scopes", "", "", "", "role:reads:*", "role:all:shop:! user:list-projects")))
	caller.Credential.Clusters = strings.Fields(oneOf(t, "token's clusters", "", "", "", "prod"))
	destination := oneOf(t, "destination", "prod", "prod", "prod", "own", "builds", "app", "logs", "kubelet")
	if destination == "prod" && oneOf(t, "grant", false, true) {
		caller = withGrant(caller)
	}
	path := oneOf(t, "path", pod, pod+"/exec", pod+"/proxy/x", secret, tokens, "/api/v1/namespaces", "/api/v1/nodes/n/proxy/run", "/apis",
		"/apis/rbac.authorization.k8s.io/v1/clusterroles/x", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
	method := oneOf(t, "method", "GET %s", "GET %s", "GET %s upgrade", "POST %s", "PUT %s", "PATCH %s apply", "DELETE %s")
	policy, r := w.request(caller, destination+" "+strings.Replace(method, "%s", path, 1))
	if oneOf(t, "--as", false, false, true) {
		r.As = asBo(oneOf(t, "bo's groups", "all", "reads", ""))
	}
	return policy, r
}

func decideFor(t *rapid.T, policy *Policy, r Request, purpose Purpose) Verdict {
	r.Purpose = purpose
	v, err := policy.Decide(t.Context(), &r)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// outcome is whether a request gets through: the cluster decides what has been left to it.
func (w *world) outcome(v Verdict) bool {
	return v.Allowed &&
		!slices.ContainsFunc(v.Checks, func(c Check) bool { return c.Deferred() && !slices.Contains(w.clusterAllows, c.Action.Verb) })
}

func TestAQuestionIsAnsweredAsItsRequestEnds(t *testing.T) {
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		policy, r := drawRequest(t, w)
		// A question cannot say that it would upgrade.
		question := Request{Caller: r.Caller, As: r.As, Action: Action{Action: r.Action.Action}}
		r.Action.Upgrade = ""
		sent, asked := decideFor(t, policy, *r, Send), policy
		if policy.Target.IsURLService() {
			asked, question.Action = w.policies["own"].Route(*policy.byPath(&r.Action))
		}
		question.Target = asked.Target
		if answer := decideFor(t, asked, question, Answer); answer.Allowed != w.outcome(sent) ||
			answer.Allowed && answer.View != sent.View {
			t.Fatalf("the answer is %s, and the request ends as %s", summary(answer), summary(sent))
		}
		outcomes[w.outcome(sent)]++
	})
	if min(outcomes[true], outcomes[false]) < (outcomes[true]+outcomes[false])/5 {
		t.Errorf("the requests are too much alike: %v", outcomes)
	}
}

func TestWhileNothingChangesAStreamPassesItsRecheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		w.onCall = false
		policy, r := drawRequest(t, w)
		sent, again := decideFor(t, policy, *r, Send), decideFor(t, policy, *r, Recheck)
		if again.Allowed != w.outcome(sent) || again.Allowed && (again.View != sent.View || again.Must.Record != sent.Must.Record) {
			t.Fatalf("it began as %s, and is rechecked as %s", summary(sent), summary(again))
		}
		w.reviews = nil
		local := decideFor(t, policy, *r, RecheckLocally)
		if len(w.reviews) > 0 || again.Allowed && !local.Allowed || !local.LeftToCluster() && local.Allowed != again.Allowed {
			t.Fatalf("locally it is %s after asking about %q, and in full %s", summary(local), w.reviews, summary(again))
		}
		if !local.Allowed && (decideFor(t, policy, *r, Recheck).Allowed || len(w.reviews) > 0) {
			t.Fatalf("a local refusal asked the cluster about %q", w.reviews)
		}
	})
}

func TestATrialRefusesNothingAndShowsAllThatEnforcingWouldRefuse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var specs []*v1.DenyRuleSpec
		w := drawWorld(t, func(spec *v1.DenyRuleSpec) { specs = append(specs, spec) })
		policy, r := drawRequest(t, w)
		enforced := decideFor(t, policy, *r, Answer)
		for _, spec := range specs {
			onTrial(spec)
		}
		tried := decideFor(t, policy, *r, Answer)
		if tried.Deciding().Cause() == "deny-rule" || tried.Allowed && !enforced.Allowed && len(tried.Trials()) == 0 {
			t.Fatalf("enforced it is %s, and on trial %s with %d notices", summary(enforced), summary(tried), len(tried.Trials()))
		}
		if enforced.Allowed && enforced.Must.IfCreates != nil && tried.Must.IfCreates == nil {
			t.Fatal("the trial is silent about creating")
		}
	})
}

func TestWhoeverMayNotImpersonateGetsTheSameRefusalWhomeverTheyName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, func(spec *v1.DenyRuleSpec) {
			spec.Mode = oneOf(t, "mode", v1.ModeEnforce, v1.ModeWarn)
			spec.Rules[0].ResourceNames = strings.Fields(oneOf(t, "names", "", "web"))
		})
		w.clusterAllows = nil
		policy, r := drawRequest(t, w)
		r.Caller.User.Groups, r.Caller.Grants = nil, nil
		told := func(target string) string {
			r.As = asBo("")
			r.As.User.Name = target
			v := decideFor(t, policy, *r, Send)
			return fmt.Sprint(v.Err(), v.Trials())
		}
		if ofBo, ofNobody := told("bo"), told("nobody"); ofBo != ofNobody || !strings.Contains(ofBo, `User "ann" cannot`) {
			t.Fatalf("naming a user with rules: %s\nnaming one without: %s", ofBo, ofNobody)
		}
	})
}
