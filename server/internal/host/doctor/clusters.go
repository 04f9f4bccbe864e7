package doctor

import (
	"fmt"
	"slices"

	"github.com/gatehouse/gatehouse/server/internal/access"
)

// checkClusters finds where the clusters on which a rule holds are not those that it seems to name.
func (c *RuleChecker) checkClusters(r *rule, held []*access.Policy) (problems []problem) {
	add := func(detail, cure string) {
		problems = append(problems, problem{r.fieldPrefix + "clusters: " + detail, cure})
	}
	const rename = "name the cluster as it is called now"
	heldOn, served := clusterNames(held), clusterNames(c.reachableBy(r))
	for _, name := range r.clusters {
		followed := slices.DeleteFunc(slices.Clone(heldOn), func(other string) bool {
			return slices.Contains(r.clusters, other) || !c.Clusters.Binds([]string{name}, r.created, other)
		})
		switch {
		case !slices.Contains(served, name) && len(followed) == 0:
			add(fmt.Sprintf("the gateway serves no cluster %q", name), rename)
		case !slices.Contains(served, name):
			add(fmt.Sprintf("no cluster is called %q any more; it still holds on that cluster, as %q", name, followed), rename)
		case len(followed) > 0:
			add(fmt.Sprintf("it also holds on %q, since %q leads or has led there", followed, name),
				"list that name too, or else delete it and create it again")
		}
		for _, other := range c.Clusters.SameCluster(name) {
			if !slices.Contains(heldOn, other) {
				add(fmt.Sprintf("it holds on %q, but not on %q, which is the same cluster", name, other),
					"list that name too, unless this is meant")
			}
		}
	}
	return problems
}

func clusterNames(policies []*access.Policy) (names []string) {
	for _, p := range policies {
		names = append(names, p.Target.Cluster)
	}
	return names
}
