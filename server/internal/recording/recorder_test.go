package recording

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestRulesSelectByPlaceAndByEitherIdentity(t *testing.T) {
	rules := []config.RecordingRule{
		{Clusters: []string{"prod"}, Groups: []string{"dev"}, ExceptUsers: []string{"robot"}, Required: new(true)},
		{Namespaces: []string{"vault"}, Input: true, Required: new(false)},
	}
	dev, robot, other := &user.DefaultInfo{Name: "ann", Groups: []string{"dev"}}, &user.DefaultInfo{Name: "robot", Groups: []string{"dev"}}, &user.DefaultInfo{Name: "bo"}
	required := need{recorded: true, required: true}
	for name, c := range map[string]struct {
		caller identity.Caller
		at     place
		want   need
	}{
		"selected":                 {identity.Caller{User: dev}, place{"prod", "a"}, required},
		"another cluster":          {identity.Caller{User: dev}, place{"test", "a"}, need{}},
		"another user":             {identity.Caller{User: other}, place{"prod", "a"}, need{}},
		"excepted":                 {identity.Caller{User: robot}, place{"prod", "a"}, need{}},
		"as one who is excepted":   {identity.Caller{User: robot, Impersonator: dev}, place{"prod", "a"}, required},
		"as one who is selected":   {identity.Caller{User: dev, Impersonator: robot}, place{"prod", "a"}, required},
		"two rules add up":         {identity.Caller{User: dev}, place{"prod", "vault"}, need{recorded: true, required: true, input: true}},
		"a node has any namespace": {identity.Caller{User: other}, place{"test", ""}, need{recorded: true, input: true}},
		"on call, with no rule":    {*onCall(), place{"test", "a"}, need{recorded: true, required: true, onCall: true}},
	} {
		if got := needOf(rules, &c.caller, c.at); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func onCall() *identity.Caller {
	return &identity.Caller{User: &user.DefaultInfo{Name: "bo"}, Grants: []*v1.Grant{{Spec: v1.GrantSpec{OnCall: true}}}}
}

// stalledStore begins recordings, and then answers no write.
type stalledStore struct {
	terms   recorded.Terms
	writing chan struct{}
	deleted int
}

func (s *stalledStore) Begin(_ context.Context, _ *v1.Recording, _ []byte, terms recorded.Terms) (recorded.Writer, error) {
	s.terms = terms
	return s, nil
}
func (s *stalledStore) Delete(context.Context, string) error {
	s.deleted++
	return nil
}
func (*stalledStore) Flush(context.Context) error { return nil }
func (*stalledStore) Close(string) error          { return nil }
func (s *stalledStore) Write(ctx context.Context, _ []byte) error {
	close(s.writing)
	<-ctx.Done()
	return ctx.Err()
}

func newRecorder() (*Recorder, *stalledStore) {
	store, settings := &stalledStore{writing: make(chan struct{})}, &config.Config{Recording: config.Recording{MaxSessionMiB: new(1), MaxUserMiB: new(1), MaxTotalMiB: new(1)}}
	return New(Options{
		Store: store, Settings: func() *config.Config { return settings }, Log: slog.New(slog.DiscardHandler),
		OnCall: func(*call.Call, string) bool { return true },
		Session: func(*call.Call) (v1.Session, bool) {
			return v1.Session{Status: v1.SessionStatus{Action: v1.Action{Subresource: "exec"}}}, true
		},
	}), store
}

func execOnCall(t *testing.T, r *Recorder, command string) *call.Call {
	c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "GET", "/?command="+command, nil))
	c.Caller, c.Upgrade, c.Info = &identity.Caller{User: onCall().User}, call.WebSocket, &request.RequestInfo{Resource: "pods", Subresource: "exec", Namespace: "a"}
	if err := r.Run(c); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRefusedSessionsAreDeletedWithinABudgetOfBytes(t *testing.T) {
	for command, want := range map[string]int{"sh": discardBurst / leastDiscard, strings.Repeat("x", 2*leastDiscard): discardBurst/(2*leastDiscard) - 1} {
		synctest.Test(t, func(t *testing.T) {
			r, store := newRecorder()
			for range 200 {
				c := execOnCall(t, r, command)
				c.Writer().WriteHeader(http.StatusNotFound)
				c.Finish()
			}
			if store.deleted != want {
				t.Errorf("with a command of %d bytes, %d were deleted and not %d", len(command), store.deleted, want)
			}
		})
	}
}

func TestEndingACallWaitsForNoStoreAndPassesNothingUnrecorded(t *testing.T) {
	r, store := newRecorder()
	c := execOnCall(t, r, "sh")
	defer c.Finish()
	if err := c.Tap.Accept(http.Header{}); err != nil || store.terms.TotalBytes != 1<<20 {
		t.Fatalf("%v; one who is on call has %d bytes", err, store.terms.TotalBytes)
	}
	_, fromServer := c.Tap.Follow(strings.NewReader(""), io.NopCloser(strings.NewReader("\x82\x02\x01a")))
	go func() {
		<-store.writing
		c.End(errors.New("revoked"))
	}()
	if passed, err := io.ReadAll(fromServer); len(passed) > 0 || !errors.Is(err, context.Canceled) {
		t.Fatalf("%q, %v", passed, err)
	}
}

func TestOtherWaysToACommandAreToldFromWhatIsHarmless(t *testing.T) {
	settings := &config.Config{Services: []config.Service{
		{Name: "kubelet", URL: "https://node:10250", Component: "kubelet-client", Cluster: "prod"}, {Name: "jobs", URL: "https://jobs"},
	}}
	for name, c := range map[string]struct {
		service, method, path, kubectl string
		info                           request.RequestInfo
		want                           route
	}{
		"a kubelet's run":           {service: "kubelet", method: "POST", path: "/run/a/p/c", want: detour},
		"a kubelet's metrics":       {service: "kubelet", method: "GET", path: "/metrics"},
		"a run with no certificate": {service: "jobs", method: "POST", path: "/run"},
		"a node's proxy as a verb":  {method: "POST", info: request.RequestInfo{Resource: "nodes", Verb: "proxy"}, want: detour},
		"kubectl run that waits":    {method: "GET", kubectl: "kubectl run", info: request.RequestInfo{Resource: "pods", Namespace: "a", Verb: "watch"}, want: prelude},
		"kubectl run that does not": {method: "POST", kubectl: "kubectl run", info: request.RequestInfo{Resource: "pods", Namespace: "a", Verb: "create"}},
	} {
		in := &call.Call{Request: httptest.NewRequestWithContext(t.Context(), c.method, cmp.Or(c.path, "/"), nil), Cluster: "prod", Service: c.service, Info: &c.info}
		if in.Request.Header.Set("Kubectl-Command", c.kubectl); c.service != "" {
			in.Cluster, in.Describe = "gatehouse", func(*call.Call) error { return nil }
		}
		if got, at := routeOf(in, settings); got != c.want || got != elsewhere && at.cluster != "prod" {
			t.Errorf("%s: got %v in %+v, want %v", name, got, at, c.want)
		}
	}
}
