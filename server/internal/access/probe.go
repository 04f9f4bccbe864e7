package access

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// WouldDeny returns a test of whether a deny rule with these namespaces and rules would refuse an action
// here, to someone whom it binds. It asks the code that enforces, and puts no rule in force.
func (p *Policy) WouldDeny(namespaces []string, rules ...rbacv1.PolicyRule) func(v1.Action) bool {
	const name = "probe"
	probe, caller := *p.authorizer, &identity.Caller{User: &user.DefaultInfo{Name: name}}
	probe.DenyRules = &authz.DenyRules{}
	probe.DenyRules.Set(name, &v1.DenyRule{Spec: v1.DenyRuleSpec{
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}}, Namespaces: namespaces, Rules: rules,
	}})
	return func(action v1.Action) bool {
		_, refused := probe.Denies(caller, (&Action{Action: action}).Attributes())
		return refused
	}
}
