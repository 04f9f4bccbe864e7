package harness

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const ApprovalsPath = OwnPath + "approvals/"

// Impatient returns the caller that is told at once where a request waits for approvers.
func (c Caller) Impatient() *Caller {
	c.always = []string{"Prefer: wait=0"}
	return &c
}

// Next demands a refusal that tells a program what to do, and returns the approval that it names, if any.
func (r Reply) Next(t testing.TB, step string, parts ...string) string {
	t.Helper()
	details := Decode[metav1.Status](t, r.Is(t, 403, parts...).Body).Details
	if details == nil || len(details.Causes) != 1 || string(details.Causes[0].Type) != step {
		t.Fatalf("want the cause %s in %s", step, r.Body)
	}
	return details.Causes[0].Message
}

// Waits demands the refusal of a request that waits for approval, and returns that approval's name.
func (r Reply) Waits(t testing.TB, parts ...string) string {
	t.Helper()
	return r.Next(t, "ApprovalPending", parts...)
}

func (c *Caller) Approval(name string) v1.Approval {
	c.T.Helper()
	return Decode[v1.Approval](c.T, c.Get(ApprovalsPath+name).Is(c.T, 200).Body)
}

func (c *Caller) Approvals() []v1.Approval {
	c.T.Helper()
	return Decode[v1.ApprovalList](c.T, c.Get(OwnPath+"approvals").Is(c.T, 200).Body).Items
}

// AwaitPending returns the one pending approval that a caller sees.
func (c *Caller) AwaitPending() (pending v1.Approval) {
	c.T.Helper()
	Eventually(c.T, func() error {
		all := slices.DeleteFunc(c.Approvals(), func(a v1.Approval) bool { return a.Status.Phase != v1.ApprovalPending })
		if len(all) != 1 {
			return fmt.Errorf("%d approvals are pending", len(all))
		}
		pending = all[0]
		return nil
	})
	return pending
}

// Decide approves or denies an approval that the caller may see.
func (c *Caller) Decide(name, action string) Reply {
	c.T.Helper()
	return c.Send("POST", ApprovalsPath+name+"/decision", fmt.Sprintf(`{"spec":{"action":%q,"uid":%q}}`, action, c.Approval(name).UID))
}

// ApprovedBy is an entry of approvers, in YAML.
func ApprovedBy(count int, group string) string {
	return fmt.Sprintf("{count: %d, subjects: [{kind: Group, name: %s}]}", count, group)
}

// Write posts a manifest to a resource of the own API, as the administrator.
func (g *Gateway) Write(t testing.TB, resource, manifest string) Reply {
	t.Helper()
	return g.As(t, g.Admin()).Send("POST", OwnPath+resource, manifest, AsYAML)
}

func GrantPolicyManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gatehouse.auth/v1, kind: GrantPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// Agent returns the caller that is one of a caller's agents.
func (c Caller) Agent(name string) *Caller {
	c.T.Helper()
	c.Token = c.Send("POST", TokensPath, fmt.Sprintf(`{"spec":{"agent":%q}}`, name)).Token(c.T)
	return &c
}

// InBackground runs a request or a command that will be held.
func InBackground[T any](run func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- run() }()
	return done
}
