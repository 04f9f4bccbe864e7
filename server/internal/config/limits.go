package config

import (
	"fmt"
	"slices"
)

// LeastMemoryMiB is the smallest limits.memoryMiB. Under it, a large token could not be read.
const LeastMemoryMiB = 32

// CallerLimit is the allowance of some callers, at each destination.
type CallerLimit struct {
	Users  []string `json:"users"`
	Groups []string `json:"groups"`
	// Shared makes it one allowance for all of them, and not one each.
	Shared bool `json:"shared"`

	// These are pointers so that a 0, which could mean none or no limit, can be refused.
	RequestsPerSecond *int `json:"requestsPerSecond"`
	Burst             *int `json:"burst"`
	RequestsAtOnce    *int `json:"requestsAtOnce"`
	Streams           *int `json:"streams"`
	// StoreWritesMiB is for each ten minutes. Left out, it follows from the store's quota.
	StoreWritesMiB *int `json:"storeWritesMiB"`
}

// MatchesEveryone is true of a rule that names nobody.
func (l *CallerLimit) MatchesEveryone() bool { return l.Users == nil && l.Groups == nil }

// WithDefaults leaves no number unset.
func (l *CallerLimit) WithDefaults() CallerLimit {
	full := *l
	orElse(&full.RequestsPerSecond, new(10_000))
	orElse(&full.Burst, new(2**full.RequestsPerSecond))
	// Under the 600 that an API server serves at once by default.
	orElse(&full.RequestsAtOnce, new(500))
	// Every node's kube-proxy is one user.
	orElse(&full.Streams, new(50_000))
	return full
}

func (f *faults) callerLimits(rules []CallerLimit) {
	for i, rule := range rules {
		key := fmt.Sprintf("limits.callers[%d]", i)
		switch {
		case rule.MatchesEveryone() && i < len(rules)-1:
			f.add(key, "names no users or groups, so it matches everyone and must come last")
		case !rule.MatchesEveryone() && len(rule.Users)+len(rule.Groups) == 0:
			f.add(key, "its users and groups are empty; to match everyone, leave both out")
		}
		f.subjects(key, "match", slices.Concat(rule.Users, rule.Groups))
		number := func(name string, value *int) {
			if value != nil {
				f.between(key+"."+name, *value, 1, 100_000_000)
			}
		}
		number("requestsPerSecond", rule.RequestsPerSecond)
		number("burst", rule.Burst)
		number("requestsAtOnce", rule.RequestsAtOnce)
		number("streams", rule.Streams)
		number("storeWritesMiB", rule.StoreWritesMiB)
	}
}
