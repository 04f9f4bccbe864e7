package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/escalation"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// decisions is the subresource grants/decision. Everyone may post to it, since the right to decide
// is the grant policies' or the cluster's to give.
type decisions struct{ service *Service }

func (decisions) New() runtime.Object { return &v1.GrantDecision{} }
func (decisions) Destroy()            {}

func (d decisions) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	s := d.service
	caller, err := stored.Caller(ctx)
	decision, err := stored.As[*v1.GrantDecision](obj, err)
	if err != nil {
		return nil, err
	}
	spec := decision.Spec
	phase, known := map[v1.GrantAction]v1.GrantPhase{
		v1.GrantApprove: v1.GrantActive,
		v1.GrantDeny:    v1.GrantDenied,
		v1.GrantRevoke:  v1.GrantRevoked,
	}[spec.Action]
	if !known {
		return nil, call.BadRequest("spec.action is %.100q; it must be approve, deny or revoke", spec.Action)
	}
	g, err := s.grants().Get(ctx, name)
	if err == nil {
		err = s.may(ctx, caller, spec.Action, g, func(trials []*v1.DenyRule) { trial.Report(ctx, trials) })
	}
	if err == nil {
		err = checkPreconditions(spec, g)
	}
	if err == nil {
		err = admit(ctx, decision)
	}
	if err != nil {
		return nil, err
	}
	if spec.Action == v1.GrantApprove {
		g, err = s.approve(ctx, g, caller, spec, options.DryRun)
	} else {
		g, err = s.advance(ctx, g, v1.GrantStep{Phase: phase, By: caller.User.Name, Comment: spec.Comment}, options.DryRun)
	}
	if err != nil {
		return nil, err
	}
	s.describeQuorum(ctx, g)
	g.Status.Votes = quorum.WithoutGroups(g.Status.Votes)
	return g, nil
}

// approve also tells the approver of the deny rules that their approval does not lift.
func (s *Service) approve(
	ctx context.Context, g *v1.Grant, approver *identity.Caller, decision v1.GrantDecisionSpec, dryRun []string,
) (*v1.Grant, error) {
	requester, err := s.activeRequester(ctx, g)
	if err != nil {
		return nil, err
	}
	// The configuration and the policies may have changed since it was asked for.
	cluster, _ := s.clusterOf(g)
	if err := s.checkRequestable(cluster, &g.Spec, requester); err != nil {
		return nil, apierrors.NewForbidden(groupResource(), g.Name, err)
	}
	// An on-call grant is pending only while it is being activated.
	if g.Spec.OnCall {
		return nil, justChanged(g)
	}
	if t := s.termsFor(cluster, &g.Spec, requester); t != nil {
		g, err = s.vote(ctx, g, t, approver, decision, dryRun)
	} else {
		g.Status.Votes = nil // They are from a policy that has gone.
		step := v1.GrantStep{Phase: v1.GrantActive, By: approver.User.Name, Comment: decision.Comment}
		g, err = s.activate(ctx, cluster, g, approver, step, dryRun)
	}
	if err != nil || g.Status.Phase != v1.GrantActive {
		return g, err
	}
	for _, rule := range cluster.Policy.NotLifted(g, requester) {
		warning.AddWarning(ctx, "", fmt.Sprintf("the deny rule %q applies to you too, so your approval does not lift it for %q; "+
			"for that they must ask again, and someone outside the rule must approve", rule, requester.Name))
	}
	return g, nil
}

// checkPreconditions makes sure that a decision is about what its maker has looked at.
func checkPreconditions(decision v1.GrantDecisionSpec, g *v1.Grant) error {
	approves := decision.Action == v1.GrantApprove
	switch {
	case approves && decision.UID == "":
		return call.BadRequest("an approval needs spec.uid, that of the grant that was looked at")
	case decision.UID != "" && decision.UID != g.UID:
		return apierrors.NewConflict(groupResource(), g.Name, errors.New("it is another than the one that was looked at"))
	case approves && g.Spec.Lasting && !decision.Lasting:
		return apierrors.NewForbidden(groupResource(), g.Name, fmt.Errorf(
			"it asks for rights whose use can outlast it (%s); to give those too, approve it with --lasting",
			strings.Join(g.Status.LastingRights, ", ")))
	}
	return nil
}

// activate binds first, so that a grant works from the moment that it is said to. On call there is no approver.
func (s *Service) activate(
	ctx context.Context, cluster Cluster, g *v1.Grant, approver *identity.Caller, step v1.GrantStep, dryRun []string,
) (_ *v1.Grant, err error) {
	g = g.DeepCopy()
	// Before the dry run, so that the approver's right is not one in an earlier namespace of that name.
	if g.Status.NamespaceUID, err = namespaceOf(ctx, cluster, g); errors.Is(err, errNoNamespace) {
		err = bindingRejected(cluster, fmt.Errorf("the namespace %q is not found, or is being deleted", g.Spec.Namespace))
	}
	if err == nil && approver != nil {
		g.Status.ApproverGroups = approver.User.Groups
		err = dryRunBinding(ctx, cluster, approver, g)
	}
	if err == nil && len(dryRun) == 0 {
		err = bind(ctx, cluster, g)
	}
	if err != nil {
		return nil, err
	}
	return s.advance(ctx, g, step, dryRun)
}

func isOwn(caller *identity.Caller, g *v1.Grant) bool {
	self, hasUser := caller.Self()
	return hasUser && self == g.Status.UserUID
}

// actions leaves out what cannot be decided now.
func (s *Service) actions(ctx context.Context, caller *identity.Caller, g *v1.Grant) []v1.GrantAction {
	if !isOpen(g) {
		return nil
	}
	silent := func([]*v1.DenyRule) {}
	if g.Status.Phase == v1.GrantPending && s.may(ctx, caller, v1.GrantApprove, g, silent) == nil {
		if _, err := s.activeRequester(ctx, g); err != nil {
			return []v1.GrantAction{v1.GrantDeny}
		}
		return []v1.GrantAction{v1.GrantApprove, v1.GrantDeny}
	}
	if s.may(ctx, caller, v1.GrantRevoke, g, silent) == nil {
		return []v1.GrantAction{v1.GrantRevoke}
	}
	return nil
}

// may asks for the right first, so that a stranger learns nothing of a grant's phase. report gets
// the deny rules on trial that would refuse.
func (s *Service) may(ctx context.Context, caller *identity.Caller, action v1.GrantAction, g *v1.Grant, report func([]*v1.DenyRule)) error {
	phase := g.Status.Phase
	if isOverdue(g) {
		phase = v1.GrantExpired
	}
	trials, err := s.hasRight(ctx, caller, action, g)
	report(trials)
	ends := action == v1.GrantRevoke || action == v1.GrantDeny && mayStillBeDenied(g)
	if err == nil && phase != v1.GrantPending && (phase != v1.GrantActive || !ends) {
		return apierrors.NewConflict(groupResource(), g.Name, fmt.Errorf("it is already %s", strings.ToLower(string(phase))))
	}
	return err
}

// hasRight takes the caller as the own API knows them, and so in no grant's group. It returns the
// deny rules on trial that would take the right away.
func (s *Service) hasRight(ctx context.Context, caller *identity.Caller, action v1.GrantAction, g *v1.Grant) ([]*v1.DenyRule, error) {
	refuse := func(why error) error { return forbidden(caller, action, g, why) }
	if action != v1.GrantApprove {
		circumstances := caller.Circumstances
		circumstances.NeedsNoPerson = true
		caller = caller.In(circumstances)
	}
	switch {
	case caller.Impersonator != nil:
		return nil, refuse(errors.New("nobody decides under --as"))
	case caller.Credential.Agent != "":
		return nil, refuse(errors.New("an agent cannot decide"))
	case action != v1.GrantRevoke:
		if asked, err := s.User.includeRequester(ctx, g, caller.Principal()); err != nil {
			return nil, err
		} else if asked {
			return nil, refuse(errors.New("they asked for it; `gatehouse grant revoke` withdraws it"))
		}
	case isOwn(caller, g):
		return nil, nil
	default:
		if administers, trials := s.administers(ctx, caller, g); administers {
			return trials, nil
		}
	}
	if t, err := s.termsOf(ctx, g); err != nil && action != v1.GrantRevoke {
		return nil, err
	} else if t != nil {
		// Whoever could create the binding may still end the grant.
		if err := s.isApprover(ctx, caller, g, t); err == nil || action != v1.GrantRevoke {
			return nil, refuse(err)
		}
	}
	trials, err := s.couldBind(ctx, caller, g)
	// Last, since it reads the store.
	if err == nil && action != v1.GrantRevoke {
		err = s.checkNotIssuedByRequester(ctx, caller, g)
	}
	return trials, refuse(err)
}

// forbidden words why a caller cannot decide a grant. It passes on nil, and an outage.
func forbidden(caller *identity.Caller, action v1.GrantAction, g *v1.Grant, why error) error {
	if why == nil || apierrors.IsServiceUnavailable(why) {
		return why
	}
	return apierrors.NewForbidden(groupResource(), g.Name, fmt.Errorf("user %q cannot %s it: %w", caller.Real().Name, action, why))
}

// administers needs no cluster, so a grant can be revoked while its own is out of reach.
func (s *Service) administers(ctx context.Context, caller *identity.Caller, g *v1.Grant) (_ bool, trials []*v1.DenyRule) {
	deletion := v1.Action{Verb: "delete", APIGroup: v1.GroupName, Resource: Resource, Name: g.Name}
	verdict, _ := s.Own.Ask(ctx, access.Answer, caller, access.Action{Action: deletion})
	return verdict.View == access.Whole, verdict.Trials()
}

// couldBind applies an API server's rule for a new binding: the verb create, and then either the
// verb bind on the role, or all of its rules. Scopes and deny rules count, as they would. It
// returns the deny rules on trial that would refuse.
func (s *Service) couldBind(ctx context.Context, caller *identity.Caller, g *v1.Grant) ([]*v1.DenyRule, error) {
	spec := &g.Spec
	cluster, ok := s.clusterOf(g)
	if !ok {
		return nil, errors.New("the cluster that it was asked for is out of reach, is no longer served, or takes no grants any more")
	}
	create := v1.Action{Verb: "create", APIGroup: rbacv1.GroupName, Resource: "rolebindings", Namespace: spec.Namespace}
	if spec.ClusterWide {
		create.Resource = "clusterrolebindings"
	}
	creation, err := cluster.Policy.Ask(ctx, access.Answer, caller, access.Action{Action: create})
	if err != nil || !creation.Allowed {
		return nil, cmp.Or(err, fmt.Errorf("they could not create its binding in the cluster: %s", creation.Deciding().Reason()))
	}
	if creation.Waits() {
		return nil, fmt.Errorf("they could not create its binding in the cluster by themselves: %s", creation.WhyWaiting())
	}
	bind := v1.Action{
		Verb:      "bind",
		APIGroup:  rbacv1.GroupName,
		Resource:  strings.ToLower(spec.RoleKind) + "s",
		Namespace: spec.Namespace,
		Name:      spec.Role,
	}
	switch binding, err := cluster.Policy.Ask(ctx, access.Answer, caller, access.Action{Action: bind}); {
	case err != nil:
		return nil, err
	case !binding.Allowed || binding.Waits():
		return creation.Trials(), holdsRole(cluster, caller, g)
	case len(binding.Trials()) > 0 && holdsRole(cluster, caller, g) != nil:
		return slices.Concat(creation.Trials(), binding.Trials()), nil
	}
	return creation.Trials(), nil
}

// holdsRole fails unless a caller has all the rights of a grant's role, within their token's scopes.
func holdsRole(cluster Cluster, caller *identity.Caller, g *v1.Grant) error {
	spec := &g.Spec
	now, err := rulesOf(cluster, spec)
	if err != nil {
		return err
	}
	held, err := cluster.Policy.Rules(cluster.Policy.UserIn(caller, spec.Namespace), spec.Namespace)
	if err != nil {
		return call.Unavailable("cluster %q: %v", cluster.Name, err)
	}
	// The role may come to have again what it had when it was asked for.
	rules := slices.Concat(now, g.Status.Rules)
	tooComplex := errors.New(`they lack the verb "bind" on its role, whose rules are too many to compare with their own`)
	if missing, err := escalation.Uncovered(held, rules); err != nil {
		return tooComplex
	} else if missing != nil {
		return errors.New(`they could not create its binding in the cluster: ` +
			`they have neither all of the role's rights there, nor the verb "bind" on it`)
	}
	scopes, clusterRoles := caller.Credential.Scopes, map[string][]rbacv1.PolicyRule{}
	for _, s := range scopes {
		clusterRoles[s.Role], _ = cluster.Policy.RBAC.ClusterRole(s.Role)
	}
	if beyond, err := escalation.BeyondScopes(scopes, clusterRoles, spec.Namespace, rules); err != nil {
		return tooComplex
	} else if beyond != nil {
		return fmt.Errorf(`the token's scopes %q allow neither all of the role's rights there, nor the verb "bind" on it`, scopes.Texts())
	}
	return nil
}
