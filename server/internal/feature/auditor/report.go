package auditor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// report lists who has which role where, and whether they have used it.
type report struct {
	usage
	historyapi.Report
	query query
	// blind is why no binding can be called unused, if none can.
	blind string
	// people has every user that the gateway knows of, and members the same by their groups.
	people  map[string]person
	members map[string][]string
	// fleetUse has what holds for each fleet binding in all its clusters together.
	fleetUse map[string]verdict
}

type person struct {
	hasUser, disabled bool
	created           time.Time
}

// verdict says whether a binding is needed.
type verdict struct {
	use historyapi.Use
	why string
}

func (s *Service) report(c *call.Call, out *lines) error {
	ctx := c.Context()
	q, err := readQuery(c, "user", "cluster", "unused", "use", "since", "timeZone")
	if err != nil {
		return err
	}
	if _, err := s.PolicyOf(q.Get("cluster")); err != nil && q.Get("cluster") != "" {
		return call.BadRequest("the cluster %.100q %v", q.Get("cluster"), err)
	}
	r := &report{query: q, people: map[string]person{}, members: map[string][]string{}, fleetUse: map[string]verdict{}, usage: usage{
		replay: access.NewReplay(s.Own), last: map[use]*time.Time{}, used: map[bindingName]bool{},
		givers: map[userIn]bool{}, strangers: map[string][]string{},
	}}
	if r.replayer, err = s.newReplayer(ctx); err != nil {
		return err
	}
	// Before the replay, since a cluster that comes back during it would seem to have had no requests.
	policies := r.readablePolicies(ctx)
	if err := r.findUse(ctx, out); err != nil {
		return err
	}
	r.findPeople()
	if user := q.Get("user"); user != "" && !r.people[user].hasUser {
		r.Notes = append(r.Notes, fmt.Sprintf("the gateway has no User %q, so it may not know their groups", identity.Redact(user)))
	}
	for _, policy := range policies {
		r.judgeFleetBindings(policy)
	}
	for _, policy := range policies {
		if cluster := q.Get("cluster"); cluster == "" || cluster == policy.Target.Cluster {
			if err := r.list(ctx, r.bindingsOf(policy), out); err != nil {
				return err
			}
		}
	}
	if q.Get("cluster") == "" {
		if err := r.list(ctx, r.idleFleetBindings(), out); err != nil {
			return err
		}
	}
	return out.send(historyapi.Message{Report: &r.Report})
}

func (r *report) readablePolicies(ctx context.Context) (policies []*access.Policy) {
	for _, name := range append(r.Clusters(), r.Own.Target.Cluster) {
		policy, err := r.PolicyOf(name)
		if err == nil {
			policy, err = r.replay.PolicyLike(ctx, policy)
		}
		if err != nil {
			r.Unread = append(r.Unread, name)
		} else {
			policies = append(policies, policy)
		}
	}
	if r.Unread != nil {
		r.Notes = append(r.Notes, "the bindings of these clusters cannot be read now, and are missing: "+strings.Join(r.Unread, ", "))
	}
	return policies
}

func (r *report) findUse(ctx context.Context, out *lines) error {
	switch {
	case r.History == nil && r.query.isSet("unused"):
		return r.requireHistory()
	case r.History == nil:
		r.blind = "the history is off"
		return nil
	case r.query.Get("use") == "false":
		r.blind = "the history was not asked"
		return nil
	}
	coverage, err := r.History.Coverage(ctx, r.query.period)
	if err != nil {
		return err
	}
	r.Since, r.Notes = coverage.Begins.UTC(), append(r.Notes, r.notesOn(coverage)...)
	if coverage.LacksReplicas {
		r.blind = "other replicas have histories of their own"
	}
	// Before the replay, which gives back what is taken within a segment.
	r.answers, err = newAnswers[[]*time.Time](ctx, coverage.Events, r.replay)
	if err := cmp.Or(err, budget.Take(ctx, int(min(maxUses, coverage.Events))*bytesPerUse)); err != nil {
		return err
	}
	return r.run(ctx, r.query.period.Since, coverage.Events, out, func(past *history.Past) error { return r.see(ctx, past) })
}

func (r *report) findPeople() {
	add := func(name string, p person, groups []string) {
		r.people[name] = p
		for _, group := range groups {
			r.members[group] = append(r.members[group], name)
		}
	}
	for _, u := range r.users {
		add(identity.UserName(u.Name), person{true, u.Spec.Disabled, u.CreationTimestamp.Time}, identity.UserOf(u).Groups)
	}
	for name, groups := range r.strangers {
		if _, known := r.people[name]; !known && !identity.IsSystem(name) {
			add(name, person{}, groups)
		}
	}
}

func (r *report) list(ctx context.Context, bindings []binding, out *lines) error {
	slices.SortFunc(bindings, func(a, b binding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	user := r.query.Get("user")
	for _, b := range bindings {
		var judged verdict
		if b.fleet != nil {
			judged = r.fleetUse[b.fleet.Name]
		} else {
			judged = r.judge(b)
		}
		if r.query.isSet("unused") && judged.use != historyapi.Unused {
			continue
		}
		holders := r.holdersOf(b)
		if err := budget.Pace(ctx, len(holders)<<10); err != nil {
			return err
		}
		for _, h := range holders {
			if user != "" && h.user != user {
				continue
			}
			right := r.describe(b, h, judged)
			if user != "" && b.cluster != "" {
				right.Rules, _ = b.Rules()
			}
			if err := out.send(historyapi.Message{Access: &right}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *report) describe(b binding, h holder, judged verdict) historyapi.Right {
	right := historyapi.Right{
		User: h.user, Group: h.group, Disabled: r.people[h.user].disabled, Cluster: b.cluster, Namespace: b.Namespace,
		Role: b.RoleRef.Kind + "/" + b.RoleRef.Name, Binding: b.String(), Use: judged.use, Why: judged.why,
	}
	if last, used := r.last[use{h.user, nameOf(b.cluster, b.Binding)}]; used {
		right.Use, right.Why, right.LastUsed = historyapi.Used, "", last.UTC()
	} else if judged.use == historyapi.Used {
		right.Use = historyapi.UsedByOthers
	}
	if judged.use == historyapi.Unused {
		right.Remove = b.deletion()
	} else if h.group == "" && !b.ofGrant {
		right.Remove = b.removalOf(h.user)
	}
	return right
}
