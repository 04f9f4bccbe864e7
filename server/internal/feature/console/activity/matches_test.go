package activity

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestARequestCountsOnceForEachRule(t *testing.T) {
	var m Matches
	deny, policy, gone := Rule{DenyRule, "a"}, Rule{AdmissionPolicy, "a"}, Rule{DenyRule, "gone"}
	for _, rule := range []Rule{deny, policy, gone, {DenyRule, "unmatched"}} {
		m.Track(rule, true)
	}
	m.Count([]Rule{deny, policy, deny, gone})
	m.Track(deny, true)
	m.Count([]Rule{deny})
	m.Count(nil)
	m.Track(gone, false)
	m.Count([]Rule{gone})
	own := m.Own()
	if len(own) != 2 || own[0].Rule != deny || own[0].Count != 2 || own[1].Rule != policy || own[1].Count != 1 {
		t.Errorf("got %v", own)
	}
}

func TestAnAnswerFitsOneWriteAndSaysWhatItLacks(t *testing.T) {
	var m Matches
	for i := range 2 * maxAnswered {
		rule := Rule{AdmissionPolicy, fmt.Sprint(i, strings.Repeat("x", 249))}
		m.Track(rule, true)
		m.Count([]Rule{rule})
	}
	var report MatchReport
	answer := m.Answer(nil)
	if err := json.Unmarshal(answer, &report); err != nil || len(answer) > 1<<20 || len(report.Items) != maxAnswered || report.Gaps == nil {
		t.Errorf("%d bytes have %d items and the gaps %q: %v", len(answer), len(report.Items), report.Gaps, err)
	}
}
