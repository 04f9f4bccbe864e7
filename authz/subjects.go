package authz

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

// binds reports whether a rule holds for a user, in the places that it covers.
func (r *indexedRule) binds(u *user.DefaultInfo) bool {
	named := slices.ContainsFunc(r.subjects, func(s policycache.Subject) bool { return s.Is(u.Name, u.Groups) })
	return named && !r.exempts(u) && !identity.Privileged(u)
}
