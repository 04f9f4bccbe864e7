package streams

import (
	"context"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is one open shell on a cluster in the mode Upstream.
type rig struct {
	Registry
	rules  access.Rules
	policy *access.Policy
	shell  *call.Call

	authn.Directory // Only User is called.
	user            atomic.Pointer[v1.User]
	// reviewsStall and tokensStall make the cluster's two kinds of review last until their 10 s are over.
	reviewsStall, tokensStall, recorded atomic.Bool
	checks                              atomic.Int64
}

func (r *rig) Policy() *access.Policy                         { return r.policy }
func (*rig) Serve(*call.Call) error                           { return nil }
func (r *rig) User(context.Context, string) (*v1.User, error) { return r.user.Load(), nil }

func stall(ctx context.Context, stalls *atomic.Bool) error {
	if stalls.Load() {
		sleep.For(ctx, 10*time.Second)
		return call.Unavailable("the cluster did not answer")
	}
	return nil
}

// openShell is for the holder of an ID token, whom a provider confirms each minute while their User is linked to it.
func openShell(t *testing.T) *rig {
	r := &rig{}
	r.user.Store(&v1.User{Spec: v1.UserSpec{Identity: &v1.Identity{}}})
	r.rules.OnCall = func(context.Context, *identity.Caller, string) bool { return false }
	r.rules.Recording = func() []config.RecordingRule {
		return map[bool][]config.RecordingRule{true: {{Required: new(true)}}}[r.recorded.Load()]
	}
	settings := config.OfObject(&v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}})
	settings.Authorization.Modes = []authz.Mode{authz.Upstream}
	rbac, _ := policycache.FromObjects()
	r.policy = r.rules.ForCluster(settings, rbac, func(ctx context.Context, _ *identity.Caller, _ *access.Action) (bool, error) {
		return true, stall(ctx, &r.reviewsStall)
	})
	authenticator := &authn.Authenticator{Directory: r, Confirm: func(_ context.Context, u *v1.User) (*v1.User, time.Time, error) {
		return u, time.Now().Add(time.Minute), nil
	}}

	c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "GET", "/", nil))
	c.Route.Destination, c.Access.Target = r, r.policy.Target
	c.Access.Action = access.Action{
		Action: v1.Action{Verb: "get", Resource: "pods", Subresource: "exec", Namespace: "a"}, Upgrade: call.WebSocket,
	}
	c.Access.Caller = &identity.Caller{User: &user.DefaultInfo{Name: "ann"}, Credential: identity.Credential{
		Kind: identity.IDToken, Expires: time.Now().Add(time.Hour), RecheckAt: time.Now().Add(time.Minute),
	}}
	c.Verdict, _ = r.policy.Decide(t.Context(), &c.Access)
	err := r.Add(c, r.Mark(), &Checker{
		StillServed: func(*call.Call) bool { return true },
		Authenticate: func(ctx context.Context, c *call.Call) (*identity.Caller, error) {
			r.checks.Add(1)
			if err := stall(ctx, &r.tokensStall); err != nil {
				return nil, err
			}
			return authenticator.Recheck(ctx, c.Access.Caller, authn.Request{})
		},
	})
	if err != nil || !c.Verdict.Allowed {
		t.Fatal(err, c.Verdict.Err())
	}
	r.shell = c
	t.Cleanup(c.Finish)
	return r
}

func (r *rig) changeUser() { r.SubjectsChanged(policycache.Subject{Name: "ann"}) }

// endsWithin demands that the shell is open now, and that a change ends it for a cause.
func (r *rig) endsWithin(t *testing.T, limit time.Duration, cause string, change func()) {
	t.Helper()
	synctest.Wait()
	if err := context.Cause(r.shell.Context()); err != nil {
		t.Fatalf("it ended early: %v", err)
	}
	change()
	time.Sleep(limit)
	synctest.Wait()
	if err := context.Cause(r.shell.Context()); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("after %s: %v", limit, err)
	}
}

func TestALocalRefusalEndsAShellWithinASecondWhateverStalls(t *testing.T) {
	rule := &v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: "no-shells"}, Spec: v1.DenyRuleSpec{
		Subjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}, Rules: []rbacv1.PolicyRule{component.Rule("create", "", "pods/exec")},
	}}
	for name, before := range map[string]func(*rig){
		"reviews will stall":         func(r *rig) { r.reviewsStall.Store(true) },
		"a review has stalled":       func(r *rig) { r.reviewsStall.Store(true); r.changeUser() },
		"the credential will stall":  func(r *rig) { r.tokensStall.Store(true) },
		"the credential has stalled": func(r *rig) { r.tokensStall.Store(true); r.changeUser() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := openShell(t)
				before(r)
				r.endsWithin(t, time.Second, "no-shells", func() { r.SubjectsChanged(r.rules.Deny.Set(rule.Name, rule)...) })
			})
			synctest.Test(t, func(t *testing.T) {
				r := openShell(t)
				r.shell.OnRecheck(func(v *access.Verdict) error {
					return map[bool]error{true: call.Forbidden("not recorded")}[v.Must.Record.Required]
				})
				before(r)
				r.endsWithin(t, time.Second, "not recorded", func() {
					r.recorded.Store(true)
					r.CheckAll(nil)
				})
			})
		})
	}
}

func TestAShellThatCannotBeCheckedEnds(t *testing.T) {
	for _, stalls := range []func(*rig) *atomic.Bool{
		func(r *rig) *atomic.Bool { return &r.reviewsStall }, func(r *rig) *atomic.Bool { return &r.tokensStall },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := openShell(t)
			stalls(r).Store(true)
			r.endsWithin(t, 11*time.Second, "did not answer", r.changeUser)
		})
	}
}

func TestAShellWhoseUserIsUnlinkedOrDeletedIsNotCheckedAgainUntilItsTokenExpires(t *testing.T) {
	for _, now := range []*v1.User{{}, nil} {
		synctest.Test(t, func(t *testing.T) {
			r := openShell(t)
			r.user.Store(now)
			r.changeUser()
			time.Sleep(time.Second)
			before := r.checks.Load()
			time.Sleep(58 * time.Minute)
			if more := r.checks.Load() - before; before == 0 || more > 0 {
				t.Errorf("it was checked %d times at the change, and %d times after", before, more)
			}
			r.endsWithin(t, 2*time.Minute, "expired", func() {})
		})
	}
}

func TestAShellEndsWithItsHours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(30 * time.Second) // The clock began at midnight, and the provider's checks must not fall on the hours' end.
		r := openShell(t)
		r.SubjectsChanged(r.rules.Deny.Set("hours", &v1.DenyRule{Spec: v1.DenyRuleSpec{
			Subjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}, Rules: []rbacv1.PolicyRule{component.Rule("create", "", "pods/exec")},
			Unless: &v1.Conditions{Hours: []v1.Hours{{From: "22:00", To: "00:05", TimeZone: "UTC"}}},
		}})...)
		time.Sleep(4*time.Minute + 29*time.Second)
		r.endsWithin(t, 1100*time.Millisecond, "next begin on Sat 2000-01-01 at 22:00 UTC", func() {})
	})
}
