// Package limit keeps one caller from using up what all share.
//
// It trusts the authenticated identity. An allowance is the real caller's, so --as and further
// credentials gain nothing, and is counted for each destination, so requests that hang on one
// cluster take nothing from another. A request over a limit is refused at once, and never queued.
package limit

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// maxBuckets bounds the rates that are remembered. A forgotten caller starts with a full burst.
const maxBuckets = 100_000

// holder is whoever has an allowance: a user, the anonymous callers of a network, or with
// neither all that share a rule.
type holder struct {
	rule    int
	route   string
	user    string
	network netip.Prefix
	// agents is set for their agents, which share an allowance of their own.
	agents bool
}

// slot counts a holder's streams, or their other requests.
type slot struct {
	holder
	stream bool
}

// Stage is the chain's limit stage.
type Stage struct {
	// rules ends with one that matches everyone.
	rules []config.CallerLimit

	mu      sync.Mutex
	buckets *simplelru.LRU[holder, *rate.Limiter]
	// open holds no zero, so it is no larger than the open requests are many.
	open map[slot]int
}

// New takes the configured rules.
func New(rules []config.CallerLimit) *Stage {
	s := &Stage{open: map[slot]int{}}
	for _, rule := range append(slices.Clone(rules), config.CallerLimit{}) {
		s.rules = append(s.rules, rule.WithDefaults())
	}
	s.buckets, _ = simplelru.NewLRU[holder, *rate.Limiter](maxBuckets, nil) // It fails only for a size of 0.
	return s
}

func matches(rule *config.CallerLimit, u *user.DefaultInfo) bool {
	return rule.MatchesEveryone() || slices.Contains(rule.Users, u.Name) ||
		slices.ContainsFunc(u.Groups, func(group string) bool { return slices.Contains(rule.Groups, group) })
}

// Run takes from the caller's allowance, and from the memory that all callers share, until the call finishes.
func (s *Stage) Run(c *call.Call) error {
	if c.Route.Public {
		c.OnProof(func(u *user.DefaultInfo) error {
			budget.AllowStoreWrites(c.Context(), s.storeWrites(s.ruleFor(u), true))
			return budget.Identify(c.Context(), budget.Owner{User: u.Name})
		})
	}
	if err := countMemory(c); err != nil || c.Route.Public || c.Caller().Credential.BreakGlass {
		return err
	}
	u := c.Caller().Real()
	at := s.ruleFor(u)
	// By the path, or an Upgrade header would move any request to the larger allowance.
	taken := slot{holder{rule: at, route: c.Route.Name, agents: c.Caller().Credential.Agent != ""}, c.Effects.Has(effect.Streams)}
	switch {
	case s.rules[at].Shared:
	case c.Caller().Credential.Kind == identity.Anonymous:
		taken.network = identity.NetworkOf(c.Client())
	default:
		taken.user = u.Name
	}
	if over := s.take(taken, 1, 1); over != "" {
		return s.refusal(c, at, over)
	}
	c.Defer(func() { s.release(taken, 1) })
	if c.Info.Namespace == "" && (c.Info.Verb == "list" || c.Info.Verb == "watch") {
		c.Allowance = func(requests int, streams bool) error { return s.takeMore(c, slot{taken.holder, streams}, requests) }
	}
	if s.rules[at].StoreWritesMiB != nil {
		budget.AllowStoreWrites(c.Context(), s.storeWrites(at, false))
	}
	return nil
}

func (s *Stage) ruleFor(u *user.DefaultInfo) (at int) {
	for !matches(&s.rules[at], u) {
		at++
	}
	return at
}

func (s *Stage) storeWrites(rule int, forLogin bool) budget.StoreWrites {
	return budget.StoreWrites{Bytes: int64(ptr.Deref(s.rules[rule].StoreWritesMiB, 0)) << 20, ForLogin: forLogin}
}

// takeMore counts the requests that the gateway makes for a call. Those that are no streams take no further place.
func (s *Stage) takeMore(c *call.Call, taken slot, requests int) error {
	places := 0
	if taken.stream {
		places = requests
	}
	if over := s.take(taken, requests, places); over != "" {
		return s.refusal(c, taken.rule, over)
	}
	c.Defer(func() { s.release(taken, places) })
	return nil
}

// take returns the limit that is reached, if any, and then takes nothing.
func (s *Stage) take(taken slot, requests, places int) string {
	rule := &s.rules[taken.rule]
	s.mu.Lock()
	defer s.mu.Unlock()
	switch open := s.open[taken] + places; {
	case taken.stream && open > *rule.Streams:
		return fmt.Sprintf("%d open streams", *rule.Streams)
	case !taken.stream && open > *rule.RequestsAtOnce:
		return fmt.Sprintf("%d requests at once", *rule.RequestsAtOnce)
	}
	bucket, known := s.buckets.Get(taken.holder)
	if !known {
		bucket = rate.NewLimiter(rate.Limit(*rule.RequestsPerSecond), *rule.Burst)
		s.buckets.Add(taken.holder, bucket)
	}
	if requests > *rule.Burst {
		return fmt.Sprintf("a burst of %d requests, and this one needs %d for their namespaces", *rule.Burst, requests)
	}
	if !bucket.AllowN(time.Now(), requests) {
		return fmt.Sprintf("%d requests a second", *rule.RequestsPerSecond)
	}
	if places > 0 {
		s.open[taken] += places
	}
	return ""
}

func (s *Stage) release(taken slot, places int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[taken] -= places
	if s.open[taken] == 0 {
		delete(s.open, taken)
	}
}

func (s *Stage) refusal(c *call.Call, at int, over string) error {
	source := "the default of limits.callers"
	if at < len(s.rules)-1 {
		source = fmt.Sprintf("limits.callers[%d]", at)
	}
	if s.rules[at].Shared {
		source += ", which is shared with others"
	}
	if c.Caller().Credential.Agent != "" {
		source += ", which counts the user's agents apart from the user"
	}
	// No rate is under one a second, so a second is always enough.
	return apierrors.NewTooManyRequests(fmt.Sprintf("User %q has reached the limit of %s: refused by Gatehouse for %s, by %s",
		c.Caller().Real().Name, over, c.Access.Target, source), 1)
}
