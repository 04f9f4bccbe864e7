package access

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Recording is what all the rules that select a session ask for, together.
type Recording struct {
	Recorded bool
	// Required refuses or ends a session that cannot be recorded.
	Required bool
	// Input records what is typed too.
	Input bool
	// OnCall is set under an on-call grant, whose sessions may use the room that is kept for emergencies.
	OnCall bool
}

// checkRecording says how a shell is recorded. It refuses the ways to a command that cannot be
// recorded to whoever must be, system:masters included.
func (p *Policy) checkRecording(ctx context.Context, v *Verdict) {
	action, cluster := &v.Request.Action, p.Target.UpstreamCluster()
	if v.Effects.Has(effect.RunsCommand) && action.Namespace != "" && action.Upgrade != "" {
		v.Must.Record = p.RecordingOf(ctx, v)
		return
	}
	bypasses := v.Effects.Has(effect.ReachesKubelet)
	if service := p.application; service != nil && service.Component != "" {
		// A URL that is reached with a component's certificate may be that cluster's kubelet or API server.
		cluster, bypasses = service.Cluster, slices.ContainsFunc(strings.Split(service.URL+action.URLPath, "/"), func(segment string) bool {
			return segment == "exec" || segment == "attach" || segment == "run"
		})
	}
	if !bypasses || action.Upgrade == "" && (action.method() == http.MethodGet || action.method() == http.MethodHead) {
		return
	}
	// A kubelet has pods of any namespace.
	if p.recordingIn(ctx, v, cluster, "").Required {
		v.Checks = append(v.Checks, Check{*action, authz.Refused(fmt.Sprintf(
			"user %q must be recorded in cluster %q, and this way to a container cannot be; use exec or attach",
			v.RunAs.Caller.Real().Name, cluster))})
	}
}

// RecordingOf returns how a shell would be recorded that the caller of a request opens in that request's namespace.
func (p *Policy) RecordingOf(ctx context.Context, v *Verdict) Recording {
	return p.recordingIn(ctx, v, p.Target.UpstreamCluster(), v.Request.Action.Namespace)
}

// recordingIn takes no namespace for any.
func (p *Policy) recordingIn(ctx context.Context, v *Verdict, cluster, namespace string) Recording {
	caller := v.RunAs.Caller
	// An open stream gains no rights from a later grant, so it owes no recording for one either.
	onCall := caller.MustBeRecorded() || !v.Request.Purpose.ofOpenStream() && p.rules.OnCall(ctx, caller, cluster)
	all := Recording{Recorded: onCall, Required: onCall, OnCall: onCall}
	for _, rule := range p.rules.Recording() {
		inPlace := p.rules.Clusters.Binds(rule.Clusters, time.Time{}, cluster) &&
			p.rules.selectorsBind(&rule.Selectors, cluster, namespace) &&
			(namespace == "" || rule.Namespaces == nil || slices.Contains(rule.Namespaces, namespace))
		if inPlace && (selects(&rule, caller.User) || selects(&rule, caller.Real())) {
			all = Recording{Recorded: true, Required: all.Required || *rule.Required, Input: all.Input || rule.Input, OnCall: onCall}
		}
	}
	return all
}

// selectorsBind takes no namespace for any.
func (r *Rules) selectorsBind(selectors *selector.Pair, cluster, namespace string) bool {
	if r.LabelsOf == nil {
		return true
	}
	labels := r.LabelsOf(cluster)
	return selectors.BindsCluster(labels) && (namespace == "" || selectors.BindsNamespace(labels, namespace))
}

func selects(rule *config.RecordingRule, u *user.DefaultInfo) bool {
	isIn := func(users, groups, held []string) bool {
		return slices.Contains(users, u.Name) ||
			slices.ContainsFunc(held, func(group string) bool { return slices.Contains(groups, group) })
	}
	return (rule.Users == nil && rule.Groups == nil || isIn(rule.Users, rule.Groups, identity.WithLookalikes(u.Groups))) &&
		!isIn(rule.ExceptUsers, rule.ExceptGroups, u.Groups)
}
