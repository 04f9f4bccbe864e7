package policy

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// administration returns what a rule lets its holder do as the gateway's administrator, or "".
// Names do not excuse a rule: the one named may be an administrator, or become one.
func administration(rule rbacv1.PolicyRule, clusterWide bool) string {
	const writes = "create update patch delete deletecollection"
	rights := []risk{
		{component.Rule("impersonate", "", "serviceaccounts"), "act as others"},
		{component.Rule("bind escalate", rbacv1.GroupName, "roles clusterroles"), "grant rights that it does not hold"},
	}
	if clusterWide {
		if allowsAnything(rule) {
			return "do anything"
		}
		rights = append(rights,
			risk{component.Rule("impersonate", "", "users groups"), "act as others"},
			risk{component.Rule("issue", v1.GroupName, "users"), "issue credentials for others"},
			risk{component.Rule("assign", v1.GroupName, "groups"), "put users into groups"},
			risk{component.Rule(writes, v1.GroupName, "users certificaterevocations"), "shut others out, or let them back in"})
		for _, kind := range manifest.Kinds(true) {
			rights = append(rights, risk{component.Rule(writes, kind.Group, kind.Resource), "write " + kind.Resource})
		}
	}
	for _, r := range rights {
		if r.in(rule) {
			return r.what
		}
	}
	return ""
}

// NewAdministrators says, a line for each, how the plan would make someone the gateway's administrator.
// It compares the whole policy before and after, so it also finds what a stored binding or an
// aggregated role makes of a changed role.
func (p *Plan) NewAdministrators(ctx context.Context) ([]string, error) {
	found := sets.New[string]()
	for _, c := range p.changes {
		if guardOf(c.new).Webhook.Mutating {
			found.Insert(c.place + ": its webhook could rewrite what administrators write to the gateway")
		}
		if guardOf(c.old).guardsAdministration() {
			found.Insert(c.place + ": the stored one may be what keeps someone from administering the gateway")
		}
	}
	// Reading the whole policy takes the right to list it, which a harmless apply must not need.
	if !slices.ContainsFunc(p.changes, func(c change) bool { return p.mayAdminister(ctx, c.new) }) {
		return sets.List(found), nil
	}
	before, err := p.readState(ctx, manifest.Kinds(false), "")
	if err != nil {
		return nil, err
	}
	held, after := before.rights(), before.after(p.changes)
	for _, binding := range after.bindings() {
		for right, rule := range after.rightsBy(binding) {
			_, heldBefore := held[right]
			isMaster := right.subject.Kind == rbacv1.GroupKind && right.subject.Name == user.SystemPrivilegedGroup
			if what := administration(rule, right.namespace == ""); what != "" && !heldBefore && !isMaster {
				found.Insert(fmt.Sprintf("%s, with %s, would let the %s %q %s",
					binding.Key(), binding.Role(), right.subject.Kind, right.subject.Name, what))
			}
		}
	}
	return sets.List(found), nil
}

// mayAdminister is false only for an object that is sure to give no administrator's right.
func (p *Plan) mayAdminister(ctx context.Context, o *manifest.Object) bool {
	if o == nil {
		return false
	}
	if o.IsBinding() {
		// If the files change its role, that change is looked at too.
		stored, err := p.get(ctx, o.Role())
		return err != nil || p.mayAdminister(ctx, stored)
	}
	return o.AggregationRule != nil ||
		slices.ContainsFunc(o.Rules, func(rule rbacv1.PolicyRule) bool { return administration(rule, true) != "" })
}

// guard is what the kinds that restrict have in common in their specs.
type guard struct {
	Clusters []string
	Rules    []rbacv1.PolicyRule
	Webhook  struct{ Mutating bool }
}

// guardOf is zero for nil, and for a role or a binding.
func guardOf(o *manifest.Object) (g guard) {
	if o != nil && manifest.KindOf(o.Kind).Restricts {
		_ = json.Unmarshal(o.Spec, &g) // It has been decoded as its own type before.
	}
	return g
}

func (g guard) guardsAdministration() bool {
	onOwnAPI := len(g.Clusters) == 0 || slices.Contains(g.Clusters, routes.OwnAPIName)
	return onOwnAPI && slices.ContainsFunc(g.Rules, func(rule rbacv1.PolicyRule) bool {
		if len(rule.Verbs) == 0 {
			rule.Verbs = []string{rbacv1.VerbAll} // An admission policy names operations instead.
		}
		return administration(rule, true) != "" || slices.Contains(rule.Resources, "*/*")
	})
}
