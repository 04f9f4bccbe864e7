package auditor

import (
	"context"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// replayer makes each past request into the one that its user would send today: with the same token's limits, address and time,
// and with the groups and grants that they have now.
type replayer struct {
	*Service
	users map[types.UID]*v1.User
	// callers lasts for one segment. It has nil for someone who is shut out.
	callers map[callerIn]*identity.Caller
	// live has nil for a destination that is gone.
	live map[access.Target]*access.Policy
}

type callerIn struct {
	*access.PastCaller
	cluster string
}

func (s *Service) newReplayer(ctx context.Context) (*replayer, error) {
	users, err := s.Users(ctx)
	if err != nil {
		return nil, call.Unavailable("the users could not be read from the store; try again")
	}
	r := &replayer{
		Service: s, users: map[types.UID]*v1.User{}, callers: map[callerIn]*identity.Caller{}, live: map[access.Target]*access.Policy{},
	}
	for _, u := range users {
		r.users[u.UID] = u
	}
	return r, budget.Take(ctx, len(users)<<11)
}

// run visits the requests since a time, and tells the client how far it has come.
func (r *replayer) run(ctx context.Context, since time.Time, total int64, out *lines, visit func(*history.Past) error) error {
	return r.History.Replay(ctx, history.Period{Since: since}, visit, func(done int64) error {
		clear(r.callers)
		return out.send(historyapi.Message{Progress: &historyapi.Progress{Done: done, Total: max(done, total)}})
	})
}

func (r *replayer) livePolicy(target access.Target) *access.Policy {
	policy, known := r.live[target]
	if !known {
		if target.Service != "" {
			policy = r.Rules.Service(target.Service)
		} else {
			policy, _ = r.PolicyOf(target.Cluster)
		}
		r.live[target] = policy
	}
	return policy
}

func (r *replayer) callerOf(past *history.Past) *identity.Caller {
	key := callerIn{PastCaller: past.Caller}
	if past.Target.Service == "" {
		key.cluster = past.Target.Cluster
	}
	caller, known := r.callers[key]
	if !known {
		caller = r.asOfToday(key)
		r.callers[key] = caller
	}
	if caller != nil {
		caller.Circumstances.At = past.Time
	}
	return caller
}

func (r *replayer) asOfToday(key callerIn) *identity.Caller {
	caller := key.Caller()
	if key.UserUID == "" {
		return caller
	}
	stored := r.users[key.UserUID]
	if stored == nil || stored.Spec.Disabled {
		return nil
	}
	u := *caller.User
	u.Groups = slices.Clone(identity.UserOf(stored).Groups)
	if key.Agent != "" {
		u = identity.AsAgent(u, key.Agent)
	}
	caller.User = &u
	return r.WithGrants(caller, key.cluster)
}

// decide gives each verdict that a request took to see, which may be nil. The first that does not allow all decides.
func decide(
	ctx context.Context, replay *access.Replay, policy *access.Policy, caller *identity.Caller, past *history.Past,
	see func(*access.Verdict),
) (historyapi.Outcome, access.Verdict) {
	request := &access.Request{Caller: caller, As: past.Caller.As, Action: past.FullAction()}
	outcome, verdict, _ := replay.Decide(ctx, policy, request)
	if see != nil && verdict.Allowed {
		see(&verdict)
	}
	if !past.Created || !verdict.Allowed {
		return outcome, verdict
	}
	// A cluster asks for this as well.
	request = new(*request)
	request.Action.Verb, request.Action.Method, request.Action.MayCreate = "create", http.MethodPost, false
	creating, ofCreating, _ := replay.Decide(ctx, policy, request)
	if see != nil && ofCreating.Allowed {
		see(&ofCreating)
	}
	if outcome == historyapi.Allowed || creating == historyapi.Refused {
		return creating, ofCreating
	}
	return outcome, verdict
}

// maxAnswers bounds a memory of answers, which then begins anew.
const maxAnswers, bytesPerAnswer = 100_000, 160

// answers remembers what requests have come to, for those that no rule can tell from them.
type answers[T any] struct {
	*access.Distinctions
	known map[alike]T
}

type alike struct {
	caller                 *access.PastCaller
	kind                   *history.Kind
	namespace, name, hours string
}

func newAnswers[T any](ctx context.Context, events int64, replays ...*access.Replay) (answers[T], error) {
	return answers[T]{access.NewDistinctions(replays...), map[alike]T{}},
		budget.Take(ctx, int(min(events, maxAnswers))*bytesPerAnswer+int(min(events<<10, history.ReplayBytes)))
}

func (a answers[T]) of(live *access.Policy, past *history.Past, caller *identity.Caller, work func() T) T {
	key := alike{past.Caller, past.Kind, past.Namespace, "", a.OfTime(past.Time)}
	// A grant has rules of its own.
	if len(caller.Grants) > 0 || a.NameMatters(live, &past.Action, past.Name) {
		key.name = past.Name
	}
	answer, known := a.known[key]
	if !known {
		if len(a.known) == maxAnswers {
			clear(a.known)
		}
		answer = work()
		a.known[key] = answer
	}
	return answer
}

// notesOn words what an answer about a period cannot know.
func (s *Service) notesOn(coverage history.Coverage) []string {
	if s.OmitsRequests {
		return append(coverage.Gaps, "whatever audit.policyFile leaves out is not in the history")
	}
	return coverage.Gaps
}
