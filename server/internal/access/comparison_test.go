package access

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/admit/writes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/recording"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
	"github.com/gatehouse/gatehouse/server/internal/service"
)

func (w *world) Stands(string, string) bool { return true }

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	var review authorizationv1.SubjectAccessReview
	json.NewDecoder(r.Body).Decode(&review)
	verb := ""
	if a := review.Spec.ResourceAttributes; a != nil {
		verb = a.Verb
	} else {
		verb = review.Spec.NonResourceAttributes.Verb
	}
	review.Status.Allowed = slices.Contains(w.clusterAllows, verb)
	body, _ := json.Marshal(review)
	return &http.Response{StatusCode: 201, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

// oldCall returns a request as the chain would hold it for the Decide methods.
func (w *world) oldCall(t *rapid.T, r *Request) *call.Call {
	reviewer := kubernetes.NewForConfigOrDie(&rest.Config{Host: "http://cluster", QPS: -1, Transport: w, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	prod, own := cluster.ForComparison(w.policies["prod"].authorizer, reviewer), ownapi.NewPolicy(0, nil, w)
	own.Authorizer = w.policies["own"].authorizer
	c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), r.Action.Method, r.Action.URLPath, nil))
	c.Caller, c.Cluster, c.Destination = r.Caller, r.Target.Cluster, prod
	if r.Action.MayCreate {
		c.Request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	if r.Target.IsOwnAPI() {
		c.Destination = ownapi.ForComparison(own)
	}
	for _, settings := range append(slices.Clone(services), config.Service{Name: "builds"}) {
		if settings.Name == r.Target.Service {
			service.ForComparison(settings, own, prod, builder).Receive(c)
			c.Prefix = ""
			defer func() { c.Prefix = c.Route }()
		}
	}
	if err := sanitize.NewParser().Run(c); err != nil {
		t.Fatal(err)
	}
	c.Upgrade, c.Where = r.Action.Upgrade, r.Target.String()
	return c
}

func TestItDecidesAsTheDecideMethodsDo(t *testing.T) {
	seen := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		policy, r := drawRequest(t, w)
		purpose := oneOf(t, "purpose", Send, Answer)
		v, c := decideFor(t, policy, *r, purpose), w.oldCall(t, r)
		old, asked := authz.Decision{Allowed: true}, call.Question{}
		if r.As != nil {
			asked = call.Ask(c.Caller.User, r.As.Needs[0].Action)
			if old, _ = c.Destination.Decide(t.Context(), c.Caller, &asked); old.Allowed {
				c.Caller = &identity.Caller{User: r.As.User, Impersonator: c.Caller.User, Credential: c.Caller.Credential, Grants: c.Caller.Grants}
			}
		}
		if old.Allowed {
			asked = c.Question()
			asked.Final = purpose == Answer
			decision, _ := c.Destination.Decide(t.Context(), c.Caller, &asked)
			old = decision.WithNotices(old)
		}
		settings := &config.Config{Services: services, Recording: config.Recording{Rules: w.recording}}
		refused, recorded, required := recording.ForComparison(c, settings, w.onCall)
		seen[summary(v)]++
		switch {
		case v.Allowed != (old.Allowed && !refused):
			t.Fatalf("it is %s, and was: %s", summary(v), old.Reason())
		case v.Allowed:
			creation := writes.ForComparison(c)
			got := fmt.Sprint(v.Deciding().Reason(), v.View.Narrowed(), v.Must.Record.Recorded, v.Must.Record.Required, v.RunAs.User,
				v.Must.IfCreates == nil || v.Must.IfCreates.Allowed, v.Effects.Has(effect.Streams), v.Effects.Has(effect.Proxies))
			want := fmt.Sprint(old.Reason(), old.Narrowed, recorded, required, policy.authorizer.UserFor(c.Caller, new(c.Question().AttributesRecord)),
				creation.Allowed || r.Target.IsOwnAPI(), c.IsStream(), c.Proxied())
			if got != want && !r.Target.IsOwnAPI() || v.Deciding().Reason() != old.Reason() || v.View.Narrowed() != old.Narrowed {
				t.Fatalf("got  %s\nwant %s", got, want)
			}
		case old.Allowed, old.ByReview():
			// Recording now refuses in the verdict, and a local refusal comes before the cluster's.
		case v.Err().Error() != c.Forbidding(&asked.AttributesRecord, old).Error():
			t.Fatalf("got  %v\nwant %v", v.Err(), c.Forbidding(&asked.AttributesRecord, old))
		}
	})
	t.Log(seen)
}
