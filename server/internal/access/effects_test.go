package access

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
)

func TestADenyRuleBindsEverySpellingOfItsEffect(t *testing.T) {
	const shop, kubelet = "/api/v1/namespaces/shop", "/api/v1/nodes/n/proxy"
	named := func(spec *v1.DenyRuleSpec) { spec.Rules[0].ResourceNames = []string{"web"} }
	for _, c := range []struct {
		deny, request string
		refused       bool
	}{
		{"get pods", "prod GET " + pod + "/status", true},
		{"get pods", "prod GET " + pod + "/log", false},
		{"get pods", "prod PATCH " + pod + "/status", false},
		{"get pods", "prod GET " + kubelet + "/pods", true},
		{"get pods", "prod GET " + kubelet + "/metrics", false},
		{"get pods", "builds GET " + kubelet + "/pods", true},
		{"get pods/status", "prod GET " + pod, false},
		{"get pods/log", "prod GET " + kubelet + "/containerLogs/shop/web/c", true},
		{"get pods/log", "prod GET " + kubelet + "/containerLogs/shop/other/c", false},
		{"create pods/exec", "prod GET " + kubelet + "/exec/shop/web/c", true},
		{"delete pods", "prod POST " + pod + "/eviction", true},
		{"delete pods", "prod POST " + shop + "/pods/other/eviction", false},
		{"update pods", "prod POST " + pod + "/eviction", false},
		{"update pods", "prod PATCH " + pod, true},
		{"patch pods", "prod PUT " + pod + "/ephemeralcontainers", true},
		{"patch pods", "prod POST " + shop + "/bindings", true},
		{"* pods", "prod POST " + pod + "/exec upgrade", false},
		{"get /metrics", "prod GET /metrics/", true},
		{"get grants", "own GET /apis/gatehouse.auth/v1/grants/web", true},
		{"update grants", "own POST /apis/gatehouse.auth/v1/grants/web/decision", true},
	} {
		// Each holds for a rule on all objects, and for one on "web".
		verbs, what, _ := strings.Cut(c.deny, " ")
		w := newWorld()
		w.deny(verbs, what, named)
		if v := w.decide(t, ann("all"), c.request); v.Allowed == c.refused {
			t.Errorf("%+v: got %s", c, summary(v))
		}
		w.deny(verbs, what)
		if v := w.decide(t, ann("all"), c.request); v.Allowed == (c.refused || strings.Contains(c.request, "other")) {
			t.Errorf("%+v, for all names: got %s", c, summary(v))
		}
	}
}

func TestAWriteShowsNothingThatADenyRuleKeepsFromReading(t *testing.T) {
	for _, c := range []struct{ groups, deny, request, want string }{
		{"edits", "", "prod PATCH " + secret, "whole"},
		{"edits", "get secrets", "prod PATCH " + secret, "withheld"},
		{"all", "get secrets", "prod DELETE " + secret, "withheld"},
		{"all", "list secrets", "prod DELETE " + secret, "whole"},
		{"all", "list secrets", "prod DELETE /api/v1/namespaces/shop/secrets", "withheld"},
		{"all", "get pods", "prod PUT " + pod + "/status", "withheld"},
		{"all", "get pods/status", "prod PUT " + pod + "/status", "whole"},
		{"all", "get *", "prod POST /api/v1/namespaces/shop/serviceaccounts/a/token", "whole"},
		{"edits", "get secrets", "builds PATCH " + secret, "withheld"},
		{"all", "get /services/builds/*", "builds PATCH " + secret, "withheld"},
		{"edits", "", "builds PATCH " + secret, "whole"},
		{"self", "get accesstokens/self", "own DELETE " + tokens + "/t", "withheld"},
		{"self", "", "own DELETE " + tokens + "/t", "whole"},
	} {
		for _, trial := range []bool{false, true} {
			w, want := newWorld(), c.want
			if verbs, what, found := strings.Cut(c.deny, " "); found && trial {
				w.deny(verbs, what, onTrial)
				want = strings.Replace(want, "withheld", "reported", 1)
			} else if found {
				w.deny(verbs, what)
			}
			v, got := w.decide(t, ann(c.groups), c.request), "whole"
			if v.WithholdsContent() {
				got = "withheld"
			} else if v.Must.Read != nil && len(v.Must.Read.Trials()) == 1 {
				got = "reported"
			}
			if !v.Allowed || got != want {
				t.Errorf("%+v, on trial %t: got %s, %s", c, trial, summary(v), got)
			}
		}
	}
}

func TestTheAnswerOfAResourceThatStoresNothingIsWhole(t *testing.T) {
	const request = "prod POST /apis/example.com/v1/credentialrequests"
	w := newWorld()
	w.deny("get", "*")
	if v := w.decide(t, ann("all"), request); !v.WithholdsContent() {
		t.Error("the reply is whole before discovery has been read")
	}
	w.policies["prod"].Catalog.Set([]catalog.Resource{{Group: "example.com", Name: "credentialrequests", Verbs: []string{"create"}}})
	if v := w.decide(t, ann("all"), request); !v.Allowed || v.WithholdsContent() {
		t.Errorf("got %s, or the reply is withheld", summary(v))
	}
}

func TestTheClusterConfirmsEachImpersonationByItsOwnToken(t *testing.T) {
	w, caller := newWorld(), ann("sudo")
	if v := w.decide(t, caller, "prod GET "+pod, as("reads")); !v.Allowed || len(w.reviews) > 0 {
		t.Errorf("the gateway's token: got %s after %q", summary(v), w.reviews)
	}
	caller.Credential.Kind = identity.ClusterToken
	if v := w.decide(t, caller, "prod GET "+pod, as("reads")); !v.RefusesImpersonation() || v.Allowed {
		t.Errorf("unconfirmed: got %s", summary(v))
	}
	w.clusterAllows = []string{"impersonate"}
	if v := w.decide(t, caller, "prod GET "+pod, as("reads")); !v.Allowed || !slices.Equal(w.reviews, w.clusterAllows) {
		t.Errorf("confirmed: got %s after %q", summary(v), w.reviews)
	}
	caller.User.Groups = nil
	if v := w.decide(t, caller, "prod GET "+pod, as("reads")); v.Allowed {
		t.Errorf("without the right: got %s", summary(v))
	}
}
