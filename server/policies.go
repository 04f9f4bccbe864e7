package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	admissionpolicies "github.com/gatehouse/gatehouse/server/internal/admission/policies"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/feature/approvals"
	"github.com/gatehouse/gatehouse/server/internal/feature/console/activity"
	"github.com/gatehouse/gatehouse/server/internal/feature/grants"
	"github.com/gatehouse/gatehouse/server/internal/feature/passkeys"
	"github.com/gatehouse/gatehouse/storage"
)

// policies is all that requests are judged by, kept in memory, and the open streams that a change
// in any of it may end. It is empty until the store and the clusters fill it.
type policies struct {
	streams       streams.Registry
	rules         access.Rules
	grants        grants.Index
	grantPolicies grants.Policies
	approvals     approvals.Index
	passkeys      passkeys.Index
	admission     *admissionpolicies.Set
	hooks         *admit.Chain
	matches       activity.Matches
	destinations  *destination.Registry
	clusters      clusterid.Directory
	// clustersHaveChanged holds a signal while a change of names or UIDs has not been recorded.
	clustersHaveChanged chan struct{}
}

// openedParts is what the policies need of the store and of the own API. Those are opened later,
// since each of them in turn asks the policies.
type openedParts interface {
	storedUser(ctx context.Context, name string) (*v1.User, error)
	lifecycleClient() rbacclient.RbacV1Interface
	continueSealer() seal.Sealer
}

// A mirror's start takes some 20 ms of CPU, so these keep a fleet that comes at once to about half a core.
const mirrorStartsPerSecond, mirrorStartsAtOnce = 25, 25

func newPolicies(in *inputs, opened openedParts) (*policies, error) {
	maxStaleness := in.config.Storage.MaxStaleness.Duration()
	p := &policies{clustersHaveChanged: make(chan struct{}, 1)}
	p.admission = admissionpolicies.New(&p.clusters, in.log)
	p.grants.Clusters = &p.clusters
	p.grants.OnCallEntries = func() []config.OnCall { return p.destinations.Current().Config.Grants.OnCall }
	// Not a method value, since opened is nil where the configuration is only checked.
	p.grants.User = func(ctx context.Context, name string) (*v1.User, error) { return opened.storedUser(ctx, name) }
	namespaces := lifecycle.New(maxStaleness, func() rbacclient.RbacV1Interface {
		return opened.lifecycleClient()
	}, p.namespaceChanged, in.log)
	hooks, hooksErr := in.arrangeHooks(namespaces.Hook(), p.admission.Hook())

	ownRBAC := policycache.New(maxStaleness)
	ownRBAC.Stands = namespaces.HasNamespace
	ownRBAC.OnChange = func(change policycache.Change) { p.streams.PolicyChanged(routes.OwnAPIName, change) }
	p.hooks, p.destinations = hooks, destination.NewRegistry(cluster.Options{
		MaxStaleness: maxStaleness, PingInterval: in.config.PingInterval.Duration(), MirrorBytes: in.config.Limits.MirrorMiB << 20,
		Starts: rate.NewLimiter(mirrorStartsPerSecond, mirrorStartsAtOnce), Sealer: func() seal.Sealer { return opened.continueSealer() },
		Rules: &p.rules, Hooks: hooks, Streams: &p.streams, UIDChanged: p.clustersChanged, Log: in.log,
	}, p.rules.ForOwnAPI(ownRBAC, namespaces), namespaces)
	p.clusters.Served, p.clusters.Object, p.admission.LabelsOf = p.destinations, p.destinations.Object, p.destinations.LabelsOf
	p.destinations.Own.Catalog.Set(catalog.OwnAPI())
	p.rules = access.Rules{
		Clusters:  &p.clusters,
		LabelsOf:  p.destinations.LabelsOf,
		Service:   p.destinations.PolicyOfService,
		Recording: func() []config.RecordingRule { return p.destinations.Current().Config.Recording.Rules },
		OnCall:    p.grants.OnCall,
	}
	p.rules.Deny.Passkeys = &p.passkeys
	first, err := p.destinations.Build(in.config)
	if err == nil {
		p.destinations.Activate(first)
	}
	return p, errors.Join(hooksErr, err)
}

// storeObserver takes the store's changes into the policies, and has the streams checked that they concern.
func (p *policies) storeObserver() storage.Observer {
	return storage.Observer{
		Revoked:         p.streams.CredentialChanged,
		UserChanged:     func(name string) { p.streams.SubjectsChanged(policycache.Subject{Name: name}) },
		DenyRule:        p.denyRuleChanged,
		AdmissionPolicy: p.admissionPolicyChanged,
		Grant:           p.grantChanged,
		GrantPolicy:     p.grantPolicies.Set,
		Approval:        p.approvals.Set,
		Passkey:         p.passkeyChanged,
		Cluster:         p.clusterChanged,
		FleetBinding:    p.fleetBindingChanged,
		ClusterName:     p.clusters.Set,
		Lost:            func() { p.streams.CheckAll(nil) },
	}
}

// shedRule words a rule of any kind that binds someone as they were and not as they would be, or is empty.
func (p *policies) shedRule(was, wouldBe *user.DefaultInfo) string {
	return cmp.Or(p.rules.Shed(was, wouldBe), p.admission.Shed(was, wouldBe))
}

// admissionPoliciesFor names the policies that could refuse an action. If anyone is true, it ignores who the caller is.
func (p *policies) admissionPoliciesFor(v *access.Verdict, anyone bool) (names []string) {
	write := admit.RequestFor(v, admit.OperationOf(v.Effects))
	if write.Operation == "" || !p.hooks.Has(config.PolicyHook) {
		return nil
	}
	for _, r := range append(admit.SideEffects(v), write) {
		if anyone || p.hooks.Selects(r) == admit.Enforce {
			names = append(names, p.admission.Enforcing(r, anyone)...)
		}
	}
	return sets.List(sets.New(names...))
}

func (p *policies) namespaceChanged(namespace string) {
	p.streams.CheckAll(func(c *call.Call) bool {
		return c.Access.Target.Cluster == routes.OwnAPIName && (c.Access.Action.Namespace == namespace || c.Access.As != nil)
	})
}

func (p *policies) denyRuleChanged(name string, rule *v1.DenyRule) {
	p.matches.Track(activity.Rule{Kind: activity.DenyRule, Name: name}, rule != nil)
	p.streams.SubjectsChanged(p.rules.Deny.Set(name, rule)...)
}

func (p *policies) admissionPolicyChanged(name string, policy *v1.AdmissionPolicy) {
	p.matches.Track(activity.Rule{Kind: activity.AdmissionPolicy, Name: name}, policy != nil)
	p.admission.Put(name, policy)
}

func (p *policies) grantChanged(name string, grant *v1.Grant) {
	affectedUser := p.grants.Set(name, grant)
	if grant != nil && grant.Status.Phase == v1.GrantActive {
		affectedUser = grant.Spec.User // Their project watches may gain a namespace.
	}
	if affectedUser != "" {
		p.streams.SubjectsChanged(policycache.Subject{Name: affectedUser})
	}
}

// passkeyChanged has the streams checked that rest on one of its touches.
func (p *policies) passkeyChanged(name string, key *v1.Passkey) {
	if affectedUser := p.passkeys.Set(name, key); affectedUser != "" {
		p.streams.SubjectsChanged(policycache.Subject{Name: affectedUser})
	}
}

// withGrants returns a caller with those that are active in a cluster, unless that takes none any more.
func (p *policies) withGrants(caller *identity.Caller, cluster string) *identity.Caller {
	if with := p.grants.Apply(caller, cluster); with != caller {
		if c := p.destinations.Current().Cluster(cluster); c != nil && c.Policy().TakesGrants() {
			return with
		}
	}
	return caller
}

// lacksNamespace is true only if a destination is known to have no such namespace. The own API's are the default cluster's.
func (p *policies) lacksNamespace(target access.Target, namespace string) bool {
	now, name := p.destinations.Current(), target.UpstreamCluster()
	if name == routes.OwnAPIName {
		name = now.Config.DefaultCluster
	}
	c := now.Cluster(name)
	return c != nil && c.LacksNamespace(namespace)
}

// watchStaleness ends the streams whose source has gone stale, of which no event tells.
func (p *policies) watchStaleness(ctx context.Context, storeErr func() error) {
	var blind sets.Set[string]
	wait.UntilWithContext(ctx, func(context.Context) {
		if storeErr() != nil {
			p.streams.CheckAll(nil)
		}
		if p.destinations.Lifecycle.Err() != nil {
			p.streams.CheckAll(func(c *call.Call) bool {
				return c.Access.Target.Cluster == routes.OwnAPIName && c.Access.Action.Namespace != ""
			})
		}
		blind = p.checkStaleClusters(blind)
	}, 500*time.Millisecond)
}

// checkStaleClusters returns the clusters whose namespaces cannot be read, and takes those of the last time.
func (p *policies) checkStaleClusters(wereBlind sets.Set[string]) (blind sets.Set[string]) {
	recheck, blind := sets.New[string](), sets.New[string]()
	for _, c := range p.destinations.Current().AllClusters() {
		name := c.Config.Name
		if c.NamespacesUnusable() {
			blind.Insert(name)
		}
		// A rule with a namespaceSelector holds in every namespace from then on.
		if errors.Is(c.Err(), policycache.ErrStale) || blind.Has(name) && !wereBlind.Has(name) {
			recheck.Insert(name)
		}
	}
	if len(recheck) > 0 {
		p.streams.CheckAll(func(c *call.Call) bool { return recheck.Has(c.Access.Target.UpstreamCluster()) })
	}
	if len(blind) == 0 {
		return blind
	}
	for _, s := range p.streams.List() {
		if name := s.Call.Access.Target.Cluster; s.Call.Verdict.View == access.Projects && blind.Has(name) {
			s.Call.Close(call.Unavailable("the gateway cannot read the namespaces of cluster %q", name))
		}
	}
	return blind
}
