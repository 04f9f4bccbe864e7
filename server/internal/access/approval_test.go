package access

import (
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func unlessApproved(spec *v1.DenyRuleSpec) {
	leads := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: "Group", Name: "leads"}
	spec.Unless = &v1.Conditions{Approvers: []v1.Approvers{{Count: 1, Subjects: []rbacv1.Subject{leads}}}}
}

func outcome(v Verdict) string {
	switch {
	case !v.Allowed:
		return "refused"
	case v.Awaited(false).None() && v.Waits():
		return "waits if it creates"
	case v.Waits():
		return "waits"
	case v.View == Redacted:
		return "redacted"
	}
	return "passes"
}

const shop = " /api/v1/namespaces/shop/"

func TestWhatWaitsForApprovers(t *testing.T) {
	for _, c := range []struct{ verbs, what, groups, request, want string }{
		{"delete", "pods", "all", "prod DELETE" + shop + "pods/p", "waits"},
		{"delete", "pods", "all", "prod POST" + shop + "pods/p/eviction", "waits"},
		{"delete", "pods", "all", "prod GET" + shop + "pods/p", "passes"},
		{"delete", "pods", "reads", "prod DELETE" + shop + "pods/p", "refused"},
		{"delete", "pods", "system:masters", "prod DELETE" + shop + "pods/p", "passes"},
		{"create", "pods", "all", "prod PATCH" + shop + "pods/p apply", "waits if it creates"},
		{"create", "pods/exec", "all", "prod GET" + shop + "pods/p/exec upgrade", "waits"},
		{"*", "*", "all", "prod POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "passes"},
		{"*", "*", "all", "own POST /apis/gatehouse.auth/v1/approvals/a/decision", "passes"},
		{"*", "*", "all", "own DELETE /apis/gatehouse.auth/v1/accesstokens/t", "passes"},
		{"*", "*", "all", "own DELETE /apis/gatehouse.auth/v1/denyrules/d", "waits"},
		{"*", "*", "all", "own DELETE /apis/gatehouse.auth/v1/certificaterevocations/r", "waits"},
		// A cluster may have a resource of that name.
		{"*", "*", "all", "prod POST /apis/gatehouse.auth/v1/approvals/a/decision", "waits"},
	} {
		w := newWorld()
		w.deny(c.verbs, c.what, unlessApproved)
		if got := outcome(w.decide(t, ann(c.groups), c.request)); got != c.want {
			t.Errorf("%+v: it %s", c, got)
		}
	}
}

func TestNoApproverIsAskedUnderAnotherRefusalOrATrial(t *testing.T) {
	w := newWorld()
	w.deny("delete", "pods", unlessApproved, onTrial)
	w.deny("delete", "secrets", unlessApproved)
	w.deny("*", "secrets")
	for path, want := range map[string]string{"pods/p": "passes", "secrets/s": "refused"} {
		if got := outcome(w.decide(t, ann("all"), "prod DELETE"+shop+path)); got != want {
			t.Errorf("%s: it %s", path, got)
		}
	}
}

type touchedAt time.Time

func (t touchedAt) LastTouch(*identity.Credential) time.Time { return time.Time(t) }
func (touchedAt) HowToTouch(*identity.Caller) string         { return "Touch it" }

func TestATouchComesBeforeApproversAndLapses(t *testing.T) {
	for ago, want := range map[time.Duration]string{time.Minute: "waits", 11 * time.Minute: "refused"} {
		w := newWorld()
		w.rules.Deny.Passkeys = touchedAt(time.Now().Add(-ago))
		w.deny("delete", "pods", unlessApproved, func(spec *v1.DenyRuleSpec) {
			spec.Unless.PasskeyWithin = &metav1.Duration{Duration: 10 * time.Minute}
		})
		v := w.decide(t, ann("all"), "prod DELETE"+shop+"pods/p")
		if outcome(v) != want || !v.Allowed && !strings.Contains(v.Forbidden().Error(), "Touch it") {
			t.Errorf("%s after a touch it %s", ago, outcome(v))
		}
	}
}

func TestWhatAnAgentMayDo(t *testing.T) {
	for request, want := range map[string]string{
		"prod GET" + shop + "pods":                           "passes",
		"prod GET" + shop + "pods/p/log":                     "passes",
		"prod GET" + shop + "secrets":                        "redacted",
		"prod GET /api/v1/watch/secrets":                     "redacted",
		"prod DELETE" + shop + "pods/p":                      "waits",
		"prod GET" + shop + "pods/p/attach upgrade":          "waits",
		"prod GET" + shop + "pods/p/portforward upgrade":     "waits",
		"prod GET" + shop + "pods/p/log upgrade":             "passes",
		"prod GET /apis/vm.example/v1/vms/v/console upgrade": "waits",
		"prod GET" + shop + "services/s/proxy/":              "refused",
		"prod GET /api/v1/nodes/n/proxy/pods":                "refused",
		"prod GET /logs/audit.log":                           "refused",
		"prod POST" + shop + "serviceaccounts/s/token":       "refused",
		"own GET /apis/gatehouse.auth/v1/users":              "passes",
		"own POST /apis/gatehouse.auth/v1/accesstokens":      "refused",
		"own DELETE /apis/gatehouse.auth/v1/passkeys/k":      "refused",
		"own GET /apis/gatehouse.auth/v1/recordings/r":       "refused",
		"app GET /":         "refused",
		"kubelet GET /pods": "refused",
	} {
		for _, as := range []*Impersonation{nil, asBo("system:masters")} {
			agent := ann("all")
			agent.Credential.Agent = "helper"
			if got := outcome(newWorld().decide(t, agent, request, func(r *Request) { r.As = as })); got != want {
				t.Errorf("%s, as %v: it %s, and should be %s", request, as, got, want)
			}
		}
	}
}
