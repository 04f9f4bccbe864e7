package access

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// standIn returns whom a cluster is to see for a member of system:masters. Some refuse to impersonate system: names. Such
// a cluster says so by binding identity.MastersStandIn to cluster-admin, which gives the same rights under other names.
func (p *Policy) standIn(u *user.DefaultInfo) *user.DefaultInfo {
	if p.Target.IsOwnAPI() || p.Target.Service != "" || !identity.Privileged(u) {
		return u
	}
	for binding := range p.RBAC.Bindings("", []string{identity.MastersStandIn}, "") {
		if binding.RoleRef.Name != "cluster-admin" {
			continue
		}
		other := *u
		other.Groups = slices.Clone(u.Groups)
		for i, group := range u.Groups {
			if group == user.SystemPrivilegedGroup {
				other.Groups[i] = identity.MastersStandIn
			}
		}
		if u.Name == identity.Admin {
			other.Name = identity.AdminStandIn
		}
		return &other
	}
	return u
}
