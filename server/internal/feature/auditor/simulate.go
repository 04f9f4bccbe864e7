package auditor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// maxDifferences is more than anyone reads. Further ones are counted.
const maxDifferences = 10_000

// simulation compares the present policy with a proposed one, and never with what a request got at its time.
type simulation struct {
	*replayer
	cluster           string
	present, proposed *access.Replay
	answers           answers[*comparison]
	forecast          historyapi.Forecast
	differences       map[sort]*historyapi.Difference
	unlisted, shutOut int64
}

// comparison is what a request gets now, and what it would. difference is nil if those are the same, or it is not listed.
type comparison struct {
	before, after historyapi.Outcome
	difference    *historyapi.Difference
}

// sort is what the requests of one difference have in common.
type sort struct {
	user, agent   string
	target        access.Target
	action        v1.Action
	before, after historyapi.Outcome
}

func (s *Service) simulate(c *call.Call, out *lines) error {
	ctx := c.Context()
	if err := s.requireHistory(); err != nil {
		return err
	}
	p, err := s.readProposal(c)
	if err != nil {
		return err
	}
	coverage, err := s.History.Coverage(ctx, history.Period{Since: p.Since})
	if err != nil {
		return err
	}
	sim := &simulation{cluster: p.Cluster, differences: map[sort]*historyapi.Difference{}, forecast: historyapi.Forecast{
		Since: coverage.Begins.UTC(), Unknown: map[string]int64{}, Differences: []historyapi.Difference{},
		Notes: append(p.notes, s.notesOn(coverage)...),
	}}
	if sim.replayer, err = s.newReplayer(ctx); err != nil {
		return err
	}
	sim.present, sim.proposed = access.NewSimulation(s.Own, p.change)
	// Before the replay, which gives back what is taken within a segment.
	sim.answers, err = newAnswers[*comparison](ctx, coverage.Events, sim.present, sim.proposed)
	if err := cmp.Or(err, budget.Take(ctx, int(min(coverage.Events, maxDifferences))<<10)); err != nil {
		return err
	}
	if err := sim.run(ctx, p.Since, coverage.Events, out, func(past *history.Past) error { return sim.compare(ctx, past) }); err != nil {
		return err
	}
	return out.send(historyapi.Message{Forecast: sim.result(p.change.Cluster)})
}

func (s *simulation) compare(ctx context.Context, past *history.Past) error {
	if s.cluster != "" && past.Target.Cluster != s.cluster {
		return nil
	}
	var count int64
	if past.Ended {
		count = 1
	}
	caller, live := s.callerOf(past), s.livePolicy(past.Target)
	if caller == nil {
		s.shutOut += count
		return nil
	} else if live == nil {
		s.forecast.Unknown[fmt.Sprintf("the gateway no longer has %s", past.Target)] += count
		return nil
	}
	present, presentErr := s.present.PolicyLike(ctx, live)
	proposed, proposedErr := s.proposed.PolicyLike(ctx, live)
	if err := cmp.Or(presentErr, proposedErr); call.IsPastLimit(err) {
		return err
	} else if err != nil {
		s.forecast.Unknown[fmt.Sprintf("the RBAC of %s cannot be read", past.Target)] += count
		return nil
	}
	s.forecast.Requests += count
	c := s.answers.of(live, past, caller, func() *comparison {
		before, _ := decide(ctx, s.present, present, caller, past, nil)
		after, verdict := decide(ctx, s.proposed, proposed, caller, past, nil)
		return &comparison{before, after, s.differenceOf(past, before, after, &verdict)}
	})
	switch d := c.difference; {
	case d != nil:
		d.Count += count
		if past.Time.After(d.Last) {
			d.Last, d.Name = past.Time.UTC(), past.Name
		}
	case c.before != c.after:
		s.unlisted += count
	case c.after == historyapi.Unknown:
		s.forecast.Unknown["the cluster's own authorizers decide them"] += count
	case c.after == historyapi.Refused && past.AllowedByGrant:
		s.forecast.Unknown["they were made under a grant that has ended"] += count
	}
	return nil
}

func (s *simulation) differenceOf(past *history.Past, before, after historyapi.Outcome, verdict *access.Verdict) *historyapi.Difference {
	key := sort{past.Caller.User.Name, past.Caller.Agent, past.Target, past.FullAction().Action, before, after}
	key.action.Name = ""
	if before != after && s.differences[key] == nil && len(s.differences) < maxDifferences {
		s.differences[key] = &historyapi.Difference{
			User: key.user, Agent: key.agent, Cluster: key.target.Cluster, Service: key.target.Service, Action: key.action,
			Before: before, After: after, Reason: verdict.Why(after),
		}
	}
	return s.differences[key]
}

func (s *simulation) result(rbacCluster string) *historyapi.Forecast {
	f := &s.forecast
	for _, d := range s.differences {
		d.Count = max(d.Count, 1) // A stream that is still open.
		f.Differences = append(f.Differences, *d)
	}
	slices.SortFunc(f.Differences, func(a, b historyapi.Difference) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(b.Count, a.Count), b.Last.Compare(a.Last))
	})
	if rbacCluster != "" {
		f.Notes = append(f.Notes, fmt.Sprintf("the roles and bindings were taken for those of %q", rbacCluster))
	}
	if s.unlisted > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("%d further requests would change too, and are not listed", s.unlisted))
	}
	if s.shutOut > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("%d requests of users who are now disabled or deleted were left out", s.shutOut))
	}
	return f
}
