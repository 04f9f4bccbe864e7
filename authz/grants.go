package authz

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/grant"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// UserFor returns whom a request runs as: the caller's user, out of the group of each grant that
// does not reach that far. The cluster must see the same, or its own check against escalation
// would let a grant's rights be passed on.
func (a *Authorizer) UserFor(caller *identity.Caller, request *authorizer.AttributesRecord) *user.DefaultInfo {
	u := caller.User
	for _, g := range grantsOf(caller) {
		// The role may have been widened since it was approved, or another bound to the group.
		if leftOut(g, request) != "" || !approved(g, request) && a.bound(g, request) {
			narrower := *u
			narrower.Groups = slices.DeleteFunc(slices.Clone(u.Groups), func(group string) bool { return group == grant.Group(g) })
			u = &narrower
		}
	}
	return u
}

// grantsOf is empty under --as, where the target's rights alone count.
func grantsOf(caller *identity.Caller) []*v1.Grant {
	if caller.Impersonator != nil {
		return nil
	}
	return caller.Grants
}

func approved(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	return (g.Spec.ClusterWide || request.Namespace == g.Spec.Namespace) && firstAllowing(g.Status.Rules, request) != nil
}

func (a *Authorizer) bound(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	return rbac(a.Policy, &user.DefaultInfo{Groups: []string{grant.Group(g)}}, request).Allowed
}

// leftOut names the lasting right that a request would use, unless the grant has those.
func leftOut(g *v1.Grant, request *authorizer.AttributesRecord) string {
	if g.Spec.Lasting {
		return ""
	}
	return strings.Join(grant.LastingUse(request), ", ")
}

// granted reports whether one of the caller's grants allows a request by itself.
func (a *Authorizer) granted(caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	return slices.ContainsFunc(grantsOf(caller), func(g *v1.Grant) bool {
		return approved(g, request) && leftOut(g, request) == "" && a.bound(g, request)
	})
}

// grantHint ends a refusal that a grant's role would have spared.
func (a *Authorizer) grantHint(caller *identity.Caller, request *authorizer.AttributesRecord) string {
	for _, g := range grantsOf(caller) {
		switch right := leftOut(g, request); {
		case !a.bound(g, request):
		case right != "":
			return fmt.Sprintf("; the grant %q leaves out %s, unless it is asked for with --lasting", g.Name, right)
		default:
			return fmt.Sprintf("; the role of the grant %q did not have this right when it was asked for", g.Name)
		}
	}
	return ""
}
