package authz

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
)

// UserFor returns whom a request runs as: the caller's user, out of the group of each grant that
// does not reach that far. The cluster must see the same, or its own check against escalation
// would let a grant's rights be passed on.
func (a *Authorizer) UserFor(caller *identity.Caller, request *authorizer.AttributesRecord) *user.DefaultInfo {
	u := caller.User
	for _, g := range grantsOf(caller) {
		if !a.reachedBy(g, request) && !a.lendsCreation(g, request) && !effect.Of(request).Has(effect.AsksWhoAmI) {
			narrower := *u
			narrower.Groups = slices.DeleteFunc(slices.Clone(u.Groups), func(group string) bool { return group == grant.Group(g) })
			u = &narrower
		}
	}
	return u
}

// reachedBy holds a grant to what was approved, though its role may have been widened since, or
// another bound to its group. That goes for the two checks that the cluster's RBAC makes beside the
// request, too: of "create" for an update, and against escalation.
func (a *Authorizer) reachedBy(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	if !approved(g, request) || leftOut(g, request) != "" {
		return false
	}
	if request.Verb == "update" || request.Verb == "patch" {
		creation := *request
		creation.Verb = "create"
		if !approved(g, &creation) && a.bound(g, &creation) {
			return false
		}
	}
	if request.APIGroup != rbacv1.GroupName || request.IsReadOnly() {
		return true
	}
	bound, err := a.Rules(&user.DefaultInfo{Groups: []string{grant.Group(g)}}, request.Namespace)
	covered, _ := validation.Covers(g.Status.Rules, bound)
	return err == nil && covered
}

// lendsCreation is true if a request rests on another right, and needs only the "create" that the cluster
// checks beside it from the grant.
func (a *Authorizer) lendsCreation(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	creation := *request
	creation.Verb = "create"
	return (request.Verb == "update" || request.Verb == "patch" || IsShell(request.APIGroup, request.Subresource)) &&
		!a.bound(g, request) && a.reachedBy(g, &creation)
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
	return slices.ContainsFunc(grantsOf(caller), func(g *v1.Grant) bool { return a.reachedBy(g, request) && a.bound(g, request) })
}

// grantHint ends a refusal that a grant's role would have spared.
func (a *Authorizer) grantHint(caller *identity.Caller, request *authorizer.AttributesRecord) string {
	for _, g := range grantsOf(caller) {
		switch right := leftOut(g, request); {
		case !a.bound(g, request):
		case right != "":
			return fmt.Sprintf("; the grant %q leaves out %s, unless it is asked for with --lasting", g.Name, right)
		default:
			return fmt.Sprintf("; the role of the grant %q has been widened since it was asked for", g.Name)
		}
	}
	return ""
}
