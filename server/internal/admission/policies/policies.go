// Package policies is the admission hook that applies AdmissionPolicy objects.
//
// It trusts whoever wrote them, who can have every object sent to a server of their
// choice. An expression that fails or costs too much refuses, and so does a webhook
// without a usable answer unless its policy says otherwise. An expression's refusal never
// quotes the stored object, which the caller may have no right to read; a webhook's words are
// its own, and are withheld from a caller whom a scope or a deny rule keeps from reading.
package policies

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// clusterField is how an expression reads the name of a write's cluster.
const clusterField = "request.cluster"

// Set is every policy, in the order of their names, read without a lock.
type Set struct {
	log      *slog.Logger
	compiler compiler
	clusters *clusterid.Directory
	// LabelsOf returns a cluster's by its name. It must be set before a policy has a selector.
	LabelsOf func(cluster string) *selector.Labels

	byName map[string]*policy
	sorted lazy.Index[[]*policy]
}

type policy struct {
	*v1.AdmissionPolicy
	subjects, except []policycache.Subject
	conditions       []condition
	readsCluster     bool
	webhook          *webhook
	clusters         *clusterid.Directory
	selectors        selector.Pair
	// labelsOf is nil unless the policy has a selector.
	labelsOf func(cluster string) *selector.Labels
}

// New returns an empty set.
func New(clusters *clusterid.Directory, log *slog.Logger) *Set {
	return &Set{log: log, compiler: newCompiler(), clusters: clusters, byName: map[string]*policy{}}
}

// Hook is the set as an entry of the chain.
func (s *Set) Hook() admit.Hook {
	return admit.Hook{Name: config.PolicyHook, Plugin: s, Selects: s.selects, Discreet: true}
}

// CheckExpression says what is wrong with an expression that is being written.
func (s *Set) CheckExpression(expression string) error {
	return s.compiler.compile(v1.Validation{Expression: expression}, true).fault
}

// Put adds or replaces a policy, or with nil removes it.
func (s *Set) Put(name string, stored *v1.AdmissionPolicy) {
	var next *policy
	if stored != nil {
		stored.Name = name
		next = s.prepare(stored)
	}
	s.sorted.Change(func() {
		if old := s.byName[name]; old != nil && old.webhook != nil {
			old.webhook.client.CloseIdleConnections()
		}
		delete(s.byName, name)
		if next != nil {
			s.byName[name] = next
		}
	})
}

func (s *Set) all() []*policy {
	return s.sorted.Get(func() []*policy {
		return slices.SortedFunc(maps.Values(s.byName), func(a, b *policy) int { return strings.Compare(a.Name, b.Name) })
	})
}

func (s *Set) prepare(stored *v1.AdmissionPolicy) *policy {
	spec := &stored.Spec
	p := &policy{
		AdmissionPolicy: stored,
		clusters:        s.clusters,
		subjects:        policycache.SubjectsOf("", spec.Subjects),
		except:          policycache.SubjectsOf("", spec.ExceptSubjects),
	}
	if spec.ClusterSelector != nil || spec.NamespaceSelector != nil {
		p.selectors, p.labelsOf = selector.Compile(spec.ClusterSelector, spec.NamespaceSelector), s.LabelsOf
	}
	for _, validation := range spec.Validations {
		compiled := s.compiler.compile(validation, false)
		if compiled.fault != nil {
			s.log.Error("a stored admission policy does not compile, so it refuses what it selects",
				"policy", stored.Name, "error", compiled.fault)
		}
		p.conditions = append(p.conditions, compiled)
		p.readsCluster = p.readsCluster || strings.Contains(validation.Expression, clusterField)
	}
	if spec.Webhook != nil {
		p.webhook = newWebhook(*spec.Webhook, s.log.With("policy", stored.Name))
	}
	return p
}

func (s *Set) selects(r admit.Request) (interest admit.Interest) {
	for _, p := range s.all() {
		interest = max(interest, p.selects(r))
	}
	return interest
}

// Enforcing names the policies that could refuse a write. If anyone is true, it ignores who makes the write.
func (s *Set) Enforcing(r admit.Request, anyone bool) (names []string) {
	for _, p := range s.all() {
		if p.selects(r) == admit.Enforce || anyone && !p.onTrial() && p.covers(r) {
			names = append(names, p.Name)
		}
	}
	return names
}

func (p *policy) selects(r admit.Request) admit.Interest {
	switch {
	case !p.covers(r), !p.appliesTo(r.Caller.User) && !p.appliesTo(r.Caller.Impersonator):
		return admit.None
	case p.onTrial():
		return admit.Trial
	}
	return admit.Enforce
}

func (p *policy) onTrial() bool { return p.Spec.Mode == v1.ModeWarn || p.Spec.Mode == v1.ModeAudit }

// covers reports whether the policy is about a write's operation, resource and place, whoever makes it.
func (p *policy) covers(r admit.Request) bool {
	spec := &p.Spec
	if !r.CoveredBy(spec.Rules) && !p.coversOnlyAlias(r) || !p.clusters.Binds(spec.Clusters, p.CreationTimestamp.Time, r.Cluster) {
		return false
	}
	// A new namespace's name is in the body.
	inNamespace := len(spec.Namespaces) == 0 || slices.Contains(spec.Namespaces, r.Namespace) || r.Namespace == "" && r.IsNamespace()
	return inNamespace && p.selectorsBind(r)
}

// selectorsBind takes a namespace as lying in itself, by its labels before the write or after it.
func (p *policy) selectorsBind(r admit.Request) bool {
	if p.labelsOf == nil {
		return true
	}
	labels := p.labelsOf(r.Cluster)
	switch {
	case !p.selectors.BindsCluster(labels):
		return false
	case !p.selectors.SelectsNamespaces():
		return true
	case r.IsNamespace():
		return r.NamespaceLabels == nil || slices.ContainsFunc(r.NamespaceLabels, p.selectors.MatchesNamespace)
	}
	return r.Namespace != "" && p.selectors.BindsNamespace(labels, r.Namespace)
}

// coversOnlyAlias reports whether the policy was written for the other API group that serves a write's object.
func (p *policy) coversOnlyAlias(r admit.Request) bool {
	alias, found := r.Alias()
	return found && alias.CoveredBy(p.Spec.Rules) && !r.CoveredBy(p.Spec.Rules)
}

func (p *policy) appliesTo(u *user.DefaultInfo) bool {
	if u == nil {
		return false
	}
	isIn := func(subjects []policycache.Subject, groups []string) bool {
		return slices.ContainsFunc(subjects, func(s policycache.Subject) bool { return s.Is(u.Name, groups) })
	}
	return (len(p.subjects) == 0 || isIn(p.subjects, identity.WithLookalikes(u.Groups))) && !isIn(p.except, u.Groups)
}

func (p *policy) mutates() bool { return p.webhook != nil && p.webhook.Mutating }

// Handles leaves the choice to the policies' rules.
func (*Set) Handles(admission.Operation) bool { return true }

// Admit asks the mutating webhooks.
func (s *Set) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return s.apply(ctx, a, o, true)
}

// Validate applies the other policies.
func (s *Set) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return s.apply(ctx, a, o, false)
}

// verdict is a policy's answer. Its zero value allows.
type verdict struct {
	// refusal ends the sentence "the policy refuses it".
	refusal string
	// failure says why a webhook gave no answer.
	failure string
}

func (s *Set) apply(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, mutating bool) error {
	r, err := admit.RequestOf(ctx, a)
	if err != nil {
		return err
	}
	var in *input
	for _, p := range s.all() {
		interest := p.selects(r)
		if interest == admit.None || p.mutates() != mutating {
			continue
		}
		// Each mutating webhook sees what the one before it made.
		if in == nil || mutating {
			if in, err = newInput(r, a); err != nil {
				return err
			}
		}
		shown := in
		if p.coversOnlyAlias(r) {
			shown = in.inOtherEventsGroup()
		}
		var v verdict
		if p.webhook != nil {
			v = p.ask(ctx, shown, a, o, interest)
		} else {
			v = p.evaluateUnderEachName(ctx, shown, budget.WorkOf(ctx, interest == admit.Trial))
		}
		if err := p.applyMode(ctx, r, a, v); err != nil {
			return err
		}
	}
	return nil
}

// evaluateUnderEachName keeps a test of request.cluster binding through a rename. The write must also pass under a
// former name if an expression spells that out, or spells out today's name and may mean another cluster by it.
func (p *policy) evaluateUnderEachName(ctx context.Context, in *input, work *budget.Work) verdict {
	if v := evaluate(ctx, p.conditions, in, work); v.refusal != "" || !p.readsCluster {
		return v
	}
	former, taken := p.clusters.FormerNames(in.cluster, p.CreationTimestamp.Time)
	for _, name := range former {
		if !p.spellsOut(clusterField, name) && (!taken || !p.spellsOut(clusterField, in.cluster)) {
			continue
		}
		renamed := *in
		renamed.cluster = name
		if v := evaluate(ctx, p.conditions, &renamed, work); v.refusal != "" {
			v.refusal += fmt.Sprintf(" (under the cluster's former name %q; to drop that, delete the policy and create it again)", name)
			return v
		}
	}
	return verdict{}
}

func (p *policy) applyMode(ctx context.Context, r admit.Request, a admission.Attributes, v verdict) error {
	why := v.refusal + v.failure
	switch {
	case why == "":
		return nil
	case v.failure != "" && p.webhook.FailurePolicy == v1.FailurePolicyIgnore:
		auditnote.Add(ctx, admit.UnjudgedNote, fmt.Sprintf("%s: %s", p.Name, why))
		return nil
	case p.selects(r) == admit.Trial:
		auditnote.Add(ctx, admit.WouldRefuseNote, p.Name)
		if p.Spec.Mode == v1.ModeWarn {
			warning.AddWarning(ctx, "", fmt.Sprintf("the admission policy %q would refuse this: %s", p.Name, why))
		}
		return nil
	}
	auditnote.Add(ctx, admit.RefusedNote, p.Name)
	if v.failure != "" {
		return call.Unavailable("the request of user %q to %s was not carried out: "+
			"the admission policy %q must judge it, and %s; the gateway's log says more",
			r.Caller.User.Name, r.Where(), p.Name, why)
	}
	return admit.Refuse(r, a, fmt.Sprintf("the admission policy %q refuses it: %s", p.Name, why))
}
