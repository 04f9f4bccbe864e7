package auditor

import (
	"context"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// maxUses bounds a report's memory. It is five thousand people with fifty bindings in use each.
const maxUses, bytesPerUse = 250_000, 200

// usage is which bindings the recorded requests rest on. A request uses every binding that allows it, so that of two
// which would each do, neither is ever reported as one that can go.
type usage struct {
	*replayer
	replay *access.Replay
	// answers has the entries of last that a request renews.
	answers answers[[]*time.Time]
	last    map[use]*time.Time
	used    map[bindingName]bool
	// givers have written RBAC in a cluster or anything to the own API, or with no cluster have decided a grant or an approval.
	// Within those requests, any right of theirs may have been checked.
	givers map[userIn]bool
	// strangers are the callers without a User, with the groups of their latest request.
	strangers map[string][]string
}

type bindingName struct{ cluster, namespace, name string }

type use struct {
	user string
	bindingName
}

type userIn struct{ user, cluster string }

func nameOf(cluster string, b *policycache.Binding) bindingName {
	return bindingName{cluster, b.Namespace, b.Name}
}

func (u *usage) see(ctx context.Context, past *history.Past) error {
	caller, live := u.callerOf(past), u.livePolicy(past.Target)
	if caller == nil || live == nil {
		return nil
	}
	if _, known := u.strangers[caller.User.Name]; !known && past.Caller.UserUID == "" {
		u.strangers[caller.User.Name] = caller.User.Groups
	}
	policy, err := u.replay.PolicyLike(ctx, live)
	if err != nil {
		return nil //nolint:nilerr // The report leaves that cluster out, and says so.
	}
	for _, last := range u.answers.of(live, past, caller, func() []*time.Time { return u.usesOf(ctx, policy, caller, past) }) {
		if past.Time.After(*last) {
			*last = past.Time
		}
	}
	if len(u.last)+len(u.strangers) > maxUses {
		return call.Unavailable("more than %d pairs of a user and a binding were in use, which is the most for a report; "+
			"ask for a shorter period", maxUses)
	}
	return nil
}

func (u *usage) usesOf(ctx context.Context, policy *access.Policy, caller *identity.Caller, past *history.Past) (uses []*time.Time) {
	cluster := past.Target.Cluster
	decide(ctx, u.replay, policy, caller, past, func(v *access.Verdict) {
		for user, binding := range policy.Supporting(v) {
			key := use{user, nameOf(cluster, binding)}
			if u.last[key] == nil {
				u.last[key], u.used[key.bindingName] = new(time.Time), true
			}
			uses = append(uses, u.last[key])
		}
		switch a := &past.Action; {
		case !v.Effects.Has(effect.Creates|effect.Updates|effect.Deletes) || v.Effects.Has(effect.Review):
		case past.Target.IsOwnAPI() && a.Subresource == "decision":
			u.givers[userIn{user: v.RunAs.Caller.User.Name}] = true
		case past.Target.IsOwnAPI(), a.APIGroup == rbacv1.GroupName:
			u.givers[userIn{v.RunAs.Caller.User.Name, cluster}] = true
		}
	})
	return uses
}

// hasUnseenRights reports whether a role has a right that is checked within another request, and so never shows as one.
func hasUnseenRights(rules []rbacv1.PolicyRule) bool {
	hasAny := func(listed []string, wanted ...string) bool {
		return slices.ContainsFunc(listed, func(value string) bool { return slices.Contains(wanted, value) })
	}
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		return hasAny(rule.Verbs, "bind", "escalate", "use", "approve", "sign", "attest", "issue", "assign") ||
			hasAny(rule.Verbs, "*") && hasAny(rule.Resources, "signers", "podsecuritypolicies", "securitycontextconstraints",
				"clusterlabels")
	})
}
