package authz

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

// binds reports whether a rule holds for a user, in the places that it covers.
func (r *indexedRule) binds(u *user.DefaultInfo) bool {
	groups := identity.WithLookalikes(u.Groups)
	named := slices.ContainsFunc(r.subjects, func(s policycache.Subject) bool { return s.Is(u.Name, groups) })
	return named && !r.exempts(u) && !identity.Privileged(u)
}

// Shed names an enforcing rule that binds someone as they were and not as they would be, or is empty.
func (d *DenyRules) Shed(was, wouldBe *user.DefaultInfo) string {
	index := d.index.Get(d.build).bySubject
	subjects := []policycache.Subject{{Name: was.Name}}
	for _, group := range identity.WithLookalikes(was.Groups) {
		subjects = append(subjects, policycache.Subject{Group: true, Name: group})
	}
	for _, subject := range subjects {
		for _, rule := range index[subject] {
			if enforces(rule.DenyRule) && rule.binds(was) && !rule.binds(wouldBe) {
				return rule.Name
			}
		}
	}
	return ""
}
