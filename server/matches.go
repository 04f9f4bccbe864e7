package server

import (
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/console/activity"
)

// openMatches serves how often each rule has matched, with or without a console.
func (g *gateway) openMatches() feature {
	g.matches.Join(g.store.Replicas())
	return feature{
		paths: map[string]func(*call.Call) error{
			"GET " + routes.RuleMatches: func(c *call.Call) error { return answerJSON(c, g.matches.Report(c.Context())) },
		},
		answers: map[string]func([]byte) []byte{activity.MatchesTopic: g.matches.Answer},
	}
}

// countMatches counts a call that has ended for each rule that acted on it, or on trial would have.
func (g *gateway) countMatches(p *chainState) {
	var rules []activity.Rule
	for _, rule := range slices.Concat(p.waitedFor, p.call.Outcome().DenyRules()) {
		rules = append(rules, activity.Rule{Kind: activity.DenyRule, Name: rule.Name})
	}
	// What depends on a request's body is decided after the verdict, and shows only in the annotations.
	for note, names := range p.call.Notes() {
		kind := activity.AdmissionPolicy
		switch note {
		case auditnote.WouldDeny:
			kind = activity.DenyRule
		case admit.RefusedNote, admit.WouldRefuseNote, admit.MutatedNote:
		default:
			continue
		}
		for name := range strings.SplitSeq(names, ",") {
			rules = append(rules, activity.Rule{Kind: kind, Name: name})
		}
	}
	g.matches.Count(rules)
}

func (g *gateway) collectMatches(s scrape) {
	for _, match := range g.matches.Own() {
		s.counter("rule_matches_total", "Requests that a deny rule or an admission policy has acted on, or on trial would have.",
			match.Count, "kind", match.Kind, "rule", match.Name)
	}
}
