package activity

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/replicas"
)

// MatchesTopic names the question with which replicas ask each other for their Matches.
const MatchesTopic = "rule-matches"

// The kinds of rules that are counted.
const (
	DenyRule        = "DenyRule"
	AdmissionPolicy = "AdmissionPolicy"
)

// maxAnswered keeps a replica's answer within one write to etcd, even if every name is as long as it may be.
const maxAnswered = 2500

// Rule identifies a deny rule or an admission policy.
type Rule struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Match is how many requests a rule has matched, and when last.
type Match struct {
	Rule
	Count uint64    `json:"count"`
	Last  time.Time `json:"last"`
}

// MatchReport has an item for each rule that has matched, the busiest first.
type MatchReport struct {
	Items []Match `json:"items"`
	Coverage
}

// Matches is one replica's counts. Its zero value is ready to track rules; Join must come before a report.
type Matches struct {
	started time.Time
	peers   peers[MatchReport]

	mu     sync.Mutex
	byRule map[Rule]Match
}

// Join starts the period that reports cover.
func (m *Matches) Join(group *replicas.Group) {
	m.started, m.peers.group, m.peers.topic = time.Now(), group, MatchesTopic
}

// Track says whether a rule exists. A rule keeps its count when it changes, and loses it when it is deleted.
func (m *Matches) Track(rule Rule, exists bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byRule == nil {
		m.byRule = map[Rule]Match{}
	}
	if exists {
		m.byRule[rule] = cmp.Or(m.byRule[rule], Match{Rule: rule})
	} else {
		delete(m.byRule, rule)
	}
}

// Count records one request, once for each of its rules. A stream may outlive a rule, which is then not counted.
func (m *Matches) Count(rules []Rule) {
	if len(rules) == 0 {
		return
	}
	slices.SortFunc(rules, compareRules)
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, rule := range slices.Compact(rules) {
		if match, tracked := m.byRule[rule]; tracked {
			m.byRule[rule] = Match{Rule: rule, Count: match.Count + 1, Last: now}
		}
	}
}

// Own returns this replica's counts, the busiest first.
func (m *Matches) Own() []Match {
	m.mu.Lock()
	own := slices.Collect(maps.Values(m.byRule))
	m.mu.Unlock()
	return sumByRule(slices.DeleteFunc(own, func(match Match) bool { return match.Count == 0 }))
}

// Answer gives another replica this one's counts.
func (m *Matches) Answer([]byte) []byte {
	report := MatchReport{Items: m.Own(), Coverage: Coverage{Since: m.started}}
	if len(report.Items) > maxAnswered {
		report.Items, report.Gaps = report.Items[:maxAnswered], []string{"a replica has left out the rules that have matched least"}
	}
	answer, _ := json.Marshal(report) // Strings, numbers and this era's times cannot fail.
	return answer
}

// Report sums the replicas' counts.
func (m *Matches) Report(ctx context.Context) MatchReport {
	answers, gaps := m.peers.ask(ctx)
	all, coverage := m.Own(), Coverage{Since: m.started, Replicas: len(answers) + 1, Gaps: gaps}
	for _, answer := range answers {
		all = append(all, answer.Items...)
		coverage.Since, coverage.Gaps = latest(coverage.Since, answer.Since), slices.Concat(coverage.Gaps, answer.Gaps)
	}
	return MatchReport{Items: sumByRule(all), Coverage: coverage}
}

func sumByRule(all []Match) []Match {
	sums := map[Rule]Match{}
	for _, match := range all {
		sum := sums[match.Rule]
		sums[match.Rule] = Match{Rule: match.Rule, Count: sum.Count + match.Count, Last: latest(sum.Last, match.Last)}
	}
	items := slices.AppendSeq([]Match{}, maps.Values(sums))
	slices.SortFunc(items, func(a, b Match) int { return cmp.Or(cmp.Compare(b.Count, a.Count), compareRules(a.Rule, b.Rule)) })
	return items
}

func compareRules(a, b Rule) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
