package access

import (
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestRecordingRulesSelectByPlaceAndByEitherIdentity(t *testing.T) {
	w := newWorld()
	w.recording = []config.RecordingRule{
		{Clusters: []string{"prod"}, Groups: []string{"dev"}, ExceptUsers: []string{"robot"}, Required: new(true)},
		{Namespaces: []string{"vault"}, Input: true, Required: new(false)},
	}
	dev, robot, other := ann("dev").User, &user.DefaultInfo{Name: "robot", Groups: []string{"dev"}}, &user.DefaultInfo{Name: "bo"}
	required, onCall := Recording{Recorded: true, Required: true}, []*v1.Grant{{Spec: v1.GrantSpec{OnCall: true}}}
	for name, c := range map[string]struct {
		caller             identity.Caller
		cluster, namespace string
		want               Recording
	}{
		"selected":                 {identity.Caller{User: dev}, "prod", "a", required},
		"another cluster":          {identity.Caller{User: dev}, "test", "a", Recording{}},
		"another user":             {identity.Caller{User: other}, "prod", "a", Recording{}},
		"excepted":                 {identity.Caller{User: robot}, "prod", "a", Recording{}},
		"as one who is excepted":   {identity.Caller{User: robot, Impersonator: dev}, "prod", "a", required},
		"as one who is selected":   {identity.Caller{User: dev, Impersonator: robot}, "prod", "a", required},
		"two rules add up":         {identity.Caller{User: dev}, "prod", "vault", Recording{Recorded: true, Required: true, Input: true}},
		"a node has any namespace": {identity.Caller{User: other}, "test", "", Recording{Recorded: true, Input: true}},
		"on call, with no rule": {
			identity.Caller{User: other, Grants: onCall},
			"test",
			"a",
			Recording{Recorded: true, Required: true, OnCall: true},
		},
	} {
		v := &Verdict{Request: &Request{}, RunAs: RunAs{Caller: &c.caller}}
		if got := w.policies["prod"].recordingIn(t.Context(), v, c.cluster, c.namespace); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOtherWaysToACommandAreRefusedToWhoeverMustBeRecorded(t *testing.T) {
	for request, refused := range map[string]bool{
		"kubelet POST /run/a/p/c":                       true,
		"kubelet GET /exec/a/p/c upgrade":               true,
		"kubelet GET /metrics":                          false,
		"app POST /run":                                 false,
		"prod POST /api/v1/nodes/n/proxy/run":           true,
		"prod OPTIONS /api/v1/nodes/n/proxy/run":        true,
		"prod GET /api/v1/nodes/n/proxy/exec upgrade":   true,
		"prod GET /api/v1/nodes/n/proxy/metrics":        false,
		"prod POST /api/v1/proxy/nodes/n/run":           true,
		"builds POST /api/v1/nodes/n/proxy/run":         true,
		"prod POST /api/v1/namespaces/a/pods/p/proxy/x": false,
	} {
		for _, required := range []bool{true, false} {
			w := newWorld()
			w.recording = []config.RecordingRule{{Clusters: []string{"prod"}, Namespaces: []string{"vault"}, Required: &required}}
			if v := w.decide(t, ann("system:masters"), request); v.Allowed == (refused && required) {
				t.Errorf("%s, with required: %t: %s", request, required, summary(v))
			}
		}
	}
}

func TestAnOnCallGrantBindsNewShellsOnAnyRouteAndNoOpenOne(t *testing.T) {
	w := newWorld()
	w.onCall = true
	for _, destination := range []string{"prod", "builds"} {
		for purpose, want := range map[Purpose]Recording{Send: {Recorded: true, Required: true, OnCall: true}, Recheck: {}} {
			if v := w.decide(t, ann("all"), destination+" GET "+pod+"/exec upgrade", toDo(purpose)); !v.Allowed || v.Must.Record != want {
				t.Errorf("%s, purpose %d: %+v", destination, purpose, v.Must)
			}
		}
	}
}
