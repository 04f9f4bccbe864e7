package doctor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// RulesCheck begins the name of each finding about rules.
const RulesCheck = "rules"

const (
	// maxProblems bounds what is said of one rule, and so the work: finding no match costs most.
	maxProblems = 20
	// warningsTimeout bounds how long the check may hold up a write that takes access away.
	warningsTimeout = 2 * time.Second
	// With these the doctor answers although etcd does not.
	readTimeout, findingsTimeout = 5 * time.Second, 20 * time.Second
)

// Store reads whole kinds from the gateway's store.
type Store interface {
	Users(context.Context) ([]*v1.User, error)
	DenyRules(context.Context) ([]*v1.DenyRule, error)
	AdmissionPolicies(context.Context) ([]*v1.AdmissionPolicy, error)
	GrantPolicies(context.Context) ([]*v1.GrantPolicy, error)
}

// RuleChecker finds the parts of deny rules, admission policies and recording rules that match nothing.
// It gives the warnings of a write and the doctor's findings alike. What it cannot know, such as the
// resources of a cluster that is down, it takes to match.
type RuleChecker struct {
	Config *config.Config
	// Store is nil if there is none yet.
	Store Store
	// Policies are those of the own API, the clusters and the services.
	Policies       []*access.Policy
	LacksNamespace func(target access.Target, namespace string) bool
	// Clusters may be nil; rules then go by the clusters' names alone.
	Clusters *clusterid.Directory
	// NoPasskeys says why no passkey can work at this gateway, and is nil if they can.
	NoPasskeys error
	// Prepare, if set, is called by Findings once there proves to be a rule to check.
	Prepare func()
}

// problem is a part of a rule that matches nothing.
type problem struct{ detail, cure string }

// Warnings returns what is wrong with a rule, a policy or a fleet binding that is being written.
func (c *RuleChecker) Warnings(ctx context.Context, object runtime.Object) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, warningsTimeout)
	defer cancel()
	var r *rule
	switch object := object.(type) {
	case *v1.DenyRule:
		r = fromDenyRule(object)
	case *v1.AdmissionPolicy:
		r = fromAdmissionPolicy(object)
	case *v1.GrantPolicy:
		r = fromGrantPolicy(object)
	case *v1.FleetBinding:
		return c.fleetBindingWarnings(object)
	default:
		return nil
	}
	if keys := selector.ChangeableKeys(r.namespaceSelector); len(keys) > 0 {
		warnings = append(warnings, relabelling(keys, "take it out from under this rule"))
	}
	for _, p := range c.check(ctx, r, c.directory(ctx)) {
		warnings = append(warnings, p.detail+"; "+p.cure)
	}
	return warnings
}

// Findings checks every rule that is stored or configured.
func (c *RuleChecker) Findings(ctx context.Context) (findings []finding.Finding) {
	rules, err := c.allRules(ctx)
	if err != nil {
		return []finding.Finding{finding.Warn(RulesCheck, "they cannot be read: "+err.Error(), "fix etcd, and run the doctor again")}
	}
	if len(rules) == 0 {
		return nil
	}
	if c.Prepare != nil {
		c.Prepare()
	}
	ctx, cancel := context.WithTimeout(ctx, findingsTimeout)
	defer cancel()
	people, hooks := c.directory(ctx), c.Config.Admission.Hooks
	for _, r := range rules {
		check := RulesCheck + ", " + r.title
		if r.kind == admissionPolicy && hooks != nil && !slices.Contains(hooks, config.PolicyHook) {
			findings = append(findings, finding.Warn(check, "it has no effect", "add "+config.PolicyHook+" to admission.hooks"))
		}
		// Nobody is there to be warned when such a rule is written.
		if keys := selector.ChangeableKeys(r.namespaceSelector); r.kind == recordingRule && len(keys) > 0 {
			detail, cure, _ := strings.Cut(relabelling(keys, "take it out from under this rule"), "; ")
			findings = append(findings, finding.Warn(check, detail, cure))
		}
		for _, p := range c.check(ctx, r, people) {
			findings = append(findings, finding.Warn(check, p.detail, p.cure))
		}
	}
	if len(findings) == 0 {
		return []finding.Finding{finding.Pass(RulesCheck, "none is known to match nothing; %d checked", len(rules))}
	}
	return findings
}

func (c *RuleChecker) allRules(ctx context.Context) (rules []*rule, _ error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if c.Store != nil {
		denyRules, denyErr := c.Store.DenyRules(ctx)
		policies, policiesErr := c.Store.AdmissionPolicies(ctx)
		grantPolicies, grantsErr := c.Store.GrantPolicies(ctx)
		if err := errors.Join(denyErr, policiesErr, grantsErr); err != nil {
			return nil, err
		}
		for _, stored := range grantPolicies {
			rules = append(rules, fromGrantPolicy(stored))
		}
		for _, stored := range denyRules {
			rules = append(rules, fromDenyRule(stored))
		}
		for _, stored := range policies {
			rules = append(rules, fromAdmissionPolicy(stored))
		}
	}
	for i, configured := range c.Config.Recording.Rules {
		rules = append(rules, fromRecordingRule(i, configured))
	}
	return rules, nil
}

func (c *RuleChecker) directory(ctx context.Context) *directory {
	return &directory{config: c.Config, users: sync.OnceValues(func() ([]*v1.User, error) {
		if c.Store == nil {
			return nil, nil
		}
		return c.Store.Users(ctx)
	})}
}

func (c *RuleChecker) check(ctx context.Context, r *rule, people *directory) (problems []problem) {
	held := c.destinationsOf(r)
	problems = slices.Concat(c.checkClusters(r, held), c.checkSelectors(r, held), c.checkPeople(r, people))
	if len(held) == 0 {
		return problems
	}
	for _, part := range []iter.Seq[problem]{c.checkNamespaces(r, held), c.checkEntries(ctx, r, held), people.checkSubjects(r, held)} {
		for p := range part {
			if len(problems) >= maxProblems {
				return append(problems, problem{"more of it matches nothing", "fix these first"})
			}
			problems = append(problems, p)
		}
	}
	return problems
}

// destinationsOf returns the policies of the destinations where a rule holds.
func (c *RuleChecker) destinationsOf(r *rule) []*access.Policy {
	selectors := selector.Compile(r.clusterSelector, r.namespaceSelector)
	return slices.DeleteFunc(c.reachableBy(r), func(p *access.Policy) bool {
		return !c.Clusters.Binds(r.clusters, r.created, p.Target.Cluster) || !selectors.BindsCluster(p.Labels)
	})
}

// reachableBy returns the destinations where a rule of that kind can hold. Admission and recording take a
// request to a component's service as one to its cluster.
func (c *RuleChecker) reachableBy(r *rule) []*access.Policy {
	return slices.DeleteFunc(slices.Clone(c.Policies), func(p *access.Policy) bool {
		return r.kind != denyRule && p.Target.Service != "" || (r.kind == recordingRule || r.kind == grantPolicy) && p.Target.IsOwnAPI()
	})
}

func (c *RuleChecker) checkNamespaces(r *rule, held []*access.Policy) iter.Seq[problem] {
	return func(yield func(problem) bool) {
		for _, name := range r.namespaces {
			mayExist := slices.ContainsFunc(held, func(p *access.Policy) bool { return !c.LacksNamespace(p.Target, name) })
			if !mayExist && !yield(problem{
				fmt.Sprintf("%snamespaces: no cluster where it holds has the namespace %q so far", r.fieldPrefix, name),
				"check its spelling, or create it",
			}) {
				return
			}
		}
	}
}
