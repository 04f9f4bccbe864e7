package cluster

import (
	"fmt"
	"slices"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/admission/writes"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/projects"
)

// Member is a component of one cluster.
type Member struct {
	component.Component
	// Kubeconfig is set if it brings a credential of its own.
	Kubeconfig string
	// BuiltIn is false for one that only the configuration declares.
	BuiltIn bool
}

// part is one of the gateway's own components, and whether a cluster's settings use it.
type part struct {
	component.Component
	used bool
}

func parts(settings config.Cluster) []part {
	impersonates := settings.Handoff == config.Impersonate
	return []part{
		{forwarder(), impersonates},
		{policycache.Component(), true},
		{catalog.Component(), true},
		{projects.Component(), *settings.Projects.Enabled},
		{tokenReviewer(), *settings.TokenReview.Enabled},
		// With RBAC alone the mirror decides everything.
		{accessReviewer(), settings.LeavesChecksToCluster()},
		{writes.Component(), true},
		{lifecycle.Component(), settings.OwnsNamespaces},
		{grant.Component(), *settings.Grants.Enabled},
		{fleetbinding.RolesComponent(), *settings.Grants.Enabled},
		{frontProxyChecker(), !impersonates},
	}
}

// Members returns every component that calls a cluster under its settings.
func Members(settings config.Cluster) []Member {
	var members []Member
	for _, p := range parts(settings) {
		if p.used {
			members = append(members, Member{Component: p.Component, BuiltIn: true})
		}
	}
	for _, declared := range settings.Components {
		named := component.Component{Name: declared.Name, Rules: declared.Rules, Namespaces: declared.Namespaces}
		switch at := slices.IndexFunc(members, func(m Member) bool { return m.Name == declared.Name }); {
		case at >= 0:
			members[at].Kubeconfig = declared.Kubeconfig
			if len(declared.Rules) > 0 {
				members[at].Component = named
			}
		// One without rules only lends a service its certificate.
		case len(declared.Rules) > 0 && !IsBuiltIn(settings, declared.Name):
			members = append(members, Member{Component: named, Kubeconfig: declared.Kubeconfig})
		}
	}
	return members
}

func (c *connections) membersInUse() []Member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m Member) bool {
		return m.Name == lifecycle.Component().Name && !c.OwnsNamespaces.Load()
	})
}

// IsBuiltIn reports whether a name is that of one of the gateway's own components, in use or not.
func IsBuiltIn(settings config.Cluster, name string) bool {
	return slices.ContainsFunc(parts(settings), func(p part) bool { return p.Name == name })
}

// CheckMembers refuses other rules for the gateway's own components, save for the two that do
// their job with fewer.
func CheckMembers(settings config.Cluster) error {
	for i, declared := range settings.Components {
		if len(declared.Rules) > 0 && IsBuiltIn(settings, declared.Name) &&
			declared.Name != forwarderName && declared.Name != writes.Component().Name {
			return fmt.Errorf("%s.components[%d]: %q is one of the gateway's own, which needs exactly its rules; "+
				"give it only a kubeconfig, or choose another name",
				settings.Key, i, declared.Name)
		}
	}
	return nil
}
