package server

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/approvals"
	"github.com/gatehouse/gatehouse/server/internal/feature/passkeys"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

func (g *gateway) openPasskeys() *passkeys.Service {
	answers := g.monitor.counter("passkey_answers_total", "Answers of passkeys to challenges.", "result", "accepted", "refused")
	g.passkeys.ConsoleURL = g.consoleURL()
	sealer, _ := seal.New(g.store.keyFor("passkey challenges")) // It fails only for a key of another length.
	return &passkeys.Service{
		Index: &g.passkeys, Keys: stored.Kind[*v1.Passkey]{Store: g.storeOf(passkeys.Resource)},
		Store: g.store, Vault: g.store.vault, Sealer: sealer, Own: g.destinations.Own,
		Format: func() int { return g.store.Vitals().Format },
		Count:  func(accepted bool) { answers(map[bool]string{true: "accepted", false: "refused"}[accepted]) },
	}
}

func (g *gateway) openApprovals(keys *passkeys.Service) (feature, *approvals.Service) {
	steps := g.monitor.counter("approval_steps_total", "Steps of approvals on this replica, by the phase that they led to.", "phase",
		"Pending", "Approved", "Used", "Denied", "Outdated", "Expired")
	service := &approvals.Service{
		Approvals: stored.Kind[*v1.Approval]{Store: g.storeOf(approvals.Resource)}, Index: &g.approvals,
		Vault: g.store.vault, Directory: g.store, Gateway: forApprovals{g}, Clusters: &g.clusters, Passkeys: keys,
		Key: g.store.keyFor("approvals"), ConsoleURL: g.consoleURL(), Notices: g.notices,
		Audit: g.audit.Own, Count: func(phase v1.ApprovalPhase) { steps(string(phase)) },
	}
	return feature{resources: service.Resources(), lead: []func(context.Context){service.Reconcile}}, service
}

// forApprovals is the gateway as an approvals.Gateway.
type forApprovals struct{ *gateway }

func (g forApprovals) PolicyOf(cluster, service string) *access.Policy {
	if service != "" {
		return g.destinations.PolicyOfService(service)
	}
	policy, _ := g.destinations.PolicyOf(cluster)
	return policy
}

func (g forApprovals) ReadObject(ctx context.Context, target access.Target, path string) (*unstructured.Unstructured, error) {
	if !target.IsOwnAPI() {
		c := g.destinations.Current().Cluster(target.UpstreamCluster())
		if c == nil {
			return nil, call.Unavailable("%s has just been removed", target)
		}
		return c.ReadObject(ctx, path)
	}
	reader := component.Component{Name: approvals.Resource, Rules: []rbacv1.PolicyRule{component.Rule("get", "*", "*")}}
	text, err := g.own.Client(reader).Get().AbsPath(path).DoRaw(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
		return nil, nil
	}
	object := &unstructured.Unstructured{}
	if err != nil || object.UnmarshalJSON(text) != nil {
		return nil, call.Unavailable("the gateway could not read the request's object from its store; try again")
	}
	return object, nil
}

func (g forApprovals) DecideAgain(c *call.Call, approved identity.Approvals) error {
	if !g.stillServed(c) {
		return call.Unavailable("%s has been removed from the gateway's configuration, or changed there", c.Access.Target)
	}
	caller, err := g.authentication().Recheck(c.Context(), c)
	if err != nil {
		return err
	}
	circumstances := caller.Circumstances
	circumstances.Approved = &approved
	c.Access.Caller = caller.In(circumstances)
	return authorize(c)
}

func (g forApprovals) WithGrants(caller *identity.Caller, cluster string) *identity.Caller {
	return g.withGrants(caller, cluster)
}

func (g forApprovals) HoldTime() time.Duration {
	if g.stopping.Load() {
		return 0
	}
	// The rest is for the write itself.
	return min(g.destinations.Current().Config.Approvals.Hold.Duration(), g.config.RequestTimeout.Duration()/4*3)
}
