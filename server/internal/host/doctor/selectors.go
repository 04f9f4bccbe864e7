package doctor

import (
	"fmt"
	"slices"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// relabelling warns of a namespaceSelector that reads some labels. effect is what a change of them can do to a namespace.
func relabelling(keys []string, effect string) string {
	return fmt.Sprintf("namespaceSelector: whoever may create or label a namespace can %s; "+
		"keep tenants from setting the labels %q, as with an admission policy", effect, keys)
}

func matchesNoCluster(field string) problem {
	return problem{field + ": no cluster has such labels so far", "check their spelling with `gatehouse cluster list`"}
}

// checkSelectors finds a clusterSelector that matches nothing, and a namespaceSelector that cannot tell namespaces apart.
func (c *RuleChecker) checkSelectors(r *rule, held []*access.Policy) (problems []problem) {
	if r.clusterSelector != nil && len(held) == 0 {
		problems = append(problems, matchesNoCluster(r.fieldPrefix+"clusterSelector"))
	}
	if at := slices.IndexFunc(held, lacksNamespaceLabels); r.namespaceSelector != nil && at >= 0 {
		problems = append(problems, problem{
			fmt.Sprintf("%snamespaceSelector: it holds in every namespace of cluster %q, whose namespaces the gateway does not mirror",
				r.fieldPrefix, held[at].Target.Cluster),
			"turn projects.enabled on for that cluster",
		})
	}
	return problems
}

func lacksNamespaceLabels(p *access.Policy) bool {
	return p.Labels != nil && p.Labels.OfNamespace == nil
}

func (c *RuleChecker) fleetBindingWarnings(b *v1.FleetBinding) (warnings []string) {
	if keys := selector.ChangeableKeys(b.Spec.NamespaceSelector); len(keys) > 0 {
		warnings = append(warnings, relabelling(keys, "have this binding's subjects get the role there"))
	}
	selectors := selector.Compile(b.Spec.ClusterSelector, nil)
	held := slices.DeleteFunc(slices.Clone(c.Policies), func(p *access.Policy) bool { return !selectors.OpensCluster(p.Labels) })
	problems := []problem{matchesNoCluster("spec.clusterSelector")}
	if len(held) > 0 {
		problems = slices.Collect(c.checkNamespaces(&rule{fieldPrefix: "spec.", namespaces: b.Spec.Namespaces}, held))
	}
	for _, p := range problems[:min(len(problems), maxProblems)] {
		warnings = append(warnings, p.detail+"; "+p.cure)
	}
	return warnings
}
