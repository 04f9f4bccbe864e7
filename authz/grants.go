package authz

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/escalation"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
)

// UserFor returns whom a request runs as: the caller's user, in the groups of the fleet bindings that cover
// it, and out of the group of each grant that does not reach that far. The cluster must see the same, or its
// own check against escalation would let a grant's rights be passed on.
func (a *Authorizer) UserFor(caller *identity.Caller, request *authorizer.AttributesRecord) *user.DefaultInfo {
	u := a.UserIn(caller, request.Namespace)
	for _, g := range grantsOf(caller) {
		if !a.grantCovers(g, request) && !a.grantSuppliesCreate(g, request) && !effect.Of(request).Has(effect.AsksWhoAmI) {
			narrower := *u
			narrower.Groups = slices.DeleteFunc(slices.Clone(u.Groups), func(group string) bool { return group == grant.Group(g) })
			u = &narrower
		}
	}
	return u
}

// grantCovers reports whether a request stays within what was approved for a grant. The role may have been
// widened since, or another role bound to the grant's group. It also covers the two further checks that the
// cluster's RBAC makes: "create" for an update, and the check against escalation.
func (a *Authorizer) grantCovers(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	if !approvedRulesAllow(g, request) || excludedLastingRights(g, request) != "" {
		return false
	}
	if request.Verb == "update" || request.Verb == "patch" {
		creation := *request
		creation.Verb = "create"
		if !approvedRulesAllow(g, &creation) && a.grantBindingAllows(g, &creation) {
			return false
		}
	}
	if request.APIGroup != rbacv1.GroupName || request.IsReadOnly() {
		return true
	}
	boundRules, err := a.Rules(&user.DefaultInfo{Groups: []string{grant.Group(g)}}, request.Namespace)
	beyond, compareErr := escalation.Uncovered(g.Status.Rules, boundRules)
	return err == nil && compareErr == nil && beyond == nil
}

// grantSuppliesCreate reports whether another right allows the request, and the grant supplies only the "create"
// that the cluster checks as well.
func (a *Authorizer) grantSuppliesCreate(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	creation := *request
	creation.Verb = "create"
	return (request.Verb == "update" || request.Verb == "patch" || IsShell(request.APIGroup, request.Subresource)) &&
		!a.grantBindingAllows(g, request) && a.grantCovers(g, &creation)
}

// grantsOf is empty under --as, where the target's rights alone count.
func grantsOf(caller *identity.Caller) []*v1.Grant {
	if caller.Impersonator != nil {
		return nil
	}
	return caller.Grants
}

func approvedRulesAllow(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	return (g.Spec.ClusterWide || request.Namespace == g.Spec.Namespace) && firstAllowing(g.Status.Rules, request) != nil
}

func (a *Authorizer) grantBindingAllows(g *v1.Grant, request *authorizer.AttributesRecord) bool {
	return rbac(a.Policy, &user.DefaultInfo{Groups: []string{grant.Group(g)}}, request).Allowed
}

// excludedLastingRights names the lasting right that a request would use, unless the grant has those.
func excludedLastingRights(g *v1.Grant, request *authorizer.AttributesRecord) string {
	if g.Spec.Lasting {
		return ""
	}
	return strings.Join(grant.LastingUse(request), ", ")
}

// grantLifts reports whether a deny rule yields to one of the caller's grants, which must allow the request by itself.
func (a *Authorizer) grantLifts(rule *indexedRule, caller *identity.Caller, request *authorizer.AttributesRecord) bool {
	return rule.Spec.LiftedByGrant && slices.ContainsFunc(grantsOf(caller), func(g *v1.Grant) bool {
		return !bindsApprover(rule, g) && a.grantCovers(g, request) && a.grantBindingAllows(g, request)
	})
}

// bindsApprover keeps two people under one rule from letting each other through. An approver whose groups
// are not known may be bound by any rule. Of several approvers, one whom the rule does not bind is enough.
func bindsApprover(rule *indexedRule, g *v1.Grant) bool {
	if len(g.Status.Votes) > 0 {
		return !slices.ContainsFunc(g.Status.Votes, func(vote v1.Vote) bool {
			return len(vote.Groups) > 0 && !rule.binds(&user.DefaultInfo{Name: vote.By, Groups: vote.Groups})
		})
	}
	approver := user.DefaultInfo{Name: grant.Approver(g), Groups: g.Status.ApproverGroups}
	return approver.Name != "" && (len(approver.Groups) == 0 || rule.binds(&approver))
}

// NotLifted names the deny rules marked liftedByGrant that go on binding a grant's holder in its place,
// because they bind its approver too.
func (a *Authorizer) NotLifted(g *v1.Grant, holder *user.DefaultInfo) (names []string) {
	a.eachRuleFor(&identity.Caller{User: holder}, func(rule *indexedRule) bool {
		inPlace := g.Spec.ClusterWide || a.holdsIn(rule, g.Spec.Namespace)
		if rule.Spec.LiftedByGrant && inPlace && bindsApprover(rule, g) && !slices.Contains(names, rule.Name) {
			names = append(names, rule.Name)
		}
		return true
	})
	return names
}

// whyNotLifted returns the end of a refusal's message, if only a grant's approver keeps it from lifting the
// deny rule that has refused.
func (a *Authorizer) whyNotLifted(rule *v1.DenyRule, caller *identity.Caller, request *authorizer.AttributesRecord) string {
	if rule == nil || !rule.Spec.LiftedByGrant {
		return ""
	}
	for _, g := range grantsOf(caller) {
		if a.grantCovers(g, request) && slices.Contains(a.NotLifted(g, caller.User), rule.Name) {
			return fmt.Sprintf("; the grant %q does not lift it, because the rule applies to its approver too", g.Name)
		}
	}
	return ""
}

// whyGrantFallsShort returns the end of a refusal's message, if a grant's role allows the request and the grant
// does not.
func (a *Authorizer) whyGrantFallsShort(caller *identity.Caller, request *authorizer.AttributesRecord) string {
	for _, g := range grantsOf(caller) {
		switch right := excludedLastingRights(g, request); {
		case !a.grantBindingAllows(g, request):
		case right != "":
			return fmt.Sprintf("; the grant %q leaves out %s, unless it is asked for with --lasting", g.Name, right)
		default:
			return fmt.Sprintf("; the role of the grant %q has been widened since it was asked for", g.Name)
		}
	}
	return ""
}
