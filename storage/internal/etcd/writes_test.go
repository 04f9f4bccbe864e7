package etcd

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/budget"
)

func TestABudgetOfWritesIsEachUsersOwnAndRefills(t *testing.T) {
	const allowed = 600_000 // A thousand bytes a second.
	g, start := newWriteGuard(1<<30), time.Now()
	alice, bob := budget.Owner{User: "alice"}, budget.Owner{User: "bob"}
	for _, step := range []struct {
		what        string
		who         spender
		bytes       int64
		at, wait    time.Duration
		storeIsHalf bool
	}{
		{what: "more than the whole budget", who: spender{Owner: alice}, bytes: 2 * allowed},
		{what: "past it", who: spender{Owner: alice}, bytes: 5000, wait: 5 * time.Second},
		{what: "taking access away", who: spender{Owner: alice, urgent: true}, bytes: 5000},
		{what: "another user", who: spender{Owner: bob}, bytes: 5000},
		{what: "later", who: spender{Owner: alice}, bytes: 5000, at: 5 * time.Second},
		{what: "crowded", who: spender{Owner: alice}, bytes: 5000, at: 10 * time.Second, wait: 15 * time.Second, storeIsHalf: true},
	} {
		if step.storeIsHalf {
			g.used.Store(1<<29 + 1)
		}
		if wait := g.take(step.who, step.bytes, allowed, start.Add(step.at)); wait.Round(time.Millisecond) != step.wait {
			t.Errorf("%s: wait %s, want %s", step.what, wait, step.wait)
		}
	}
}

func TestTheLastEighthOfTheQuotaIsOnlyForTakingAccessAway(t *testing.T) {
	g := newWriteGuard(8 << 20)
	g.used.Store(7<<20 + 1)
	if err := g.spend(t.Context(), 1, false, time.Now()); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("an ordinary write got %v", err)
	}
	if err := g.spend(t.Context(), 1, true, time.Now()); err != nil {
		t.Errorf("an urgent write got %v", err)
	}
}
