package budget

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.nofailfile", "true")
	m.Run()
}

const testLimit = 6400

func testPool() *Pool { return newPool("the test's pool", testLimit, testLimit/4, 10) }

func stranger(n int) Owner { return OwnerOf(nil, netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})) }

// request lets go as soon as it is evicted, unless it is stubborn.
type request struct {
	Hold
	stubborn bool
	ended    atomic.Bool
}

func open(p *Pool, owner Owner) *request {
	r := &request{}
	p.Open(&r.Hold, owner, func(error) {
		r.ended.Store(true)
		if !r.stubborn {
			r.Close()
		}
	})
	return r
}

// fill opens requests of one size until one is refused.
func fill(p *Pool, owner Owner, size int64) (held []*request, refusal error) {
	for refusal == nil {
		r := open(p, owner)
		refusal = r.Take(context.Background(), size)
		if refusal == nil {
			r.protectFor(time.Second)
			held = append(held, r)
		} else {
			r.Close()
		}
	}
	return held, refusal
}

func ended(requests []*request) (count int) {
	for _, r := range requests {
		if r.ended.Load() {
			count++
		}
	}
	return count
}

func TestWhoeverHoldsMostGivesWayFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testPool()
		modest := open(p, Owner{User: "modest"})
		modest.Take(t.Context(), 300)
		greedy, refusal := fill(p, Owner{User: "greedy"}, 50)
		if !apierrors.IsTooManyRequests(refusal) || !strings.Contains(refusal.Error(), `user "greedy"`) || len(greedy) < 90 {
			t.Fatalf("after %d requests came %v", len(greedy), refusal)
		}
		if err := open(p, Owner{User: "ordinary"}).Take(t.Context(), 20); err != nil || ended(greedy) > 0 {
			t.Errorf("a small request got %v, and ended %d", err, ended(greedy))
		}
		second, _ := fill(p, Owner{User: "second"}, 50)
		synctest.Wait()
		if kept := len(greedy) - ended(greedy); len(second) < 40 || kept < 40 || ended(second) > 0 || modest.ended.Load() {
			t.Errorf("the first kept %d, and the second got %d and lost %d", kept, len(second), ended(second))
		}
		if err := open(p, Owner{User: "system:admin", Exempt: true}).Take(t.Context(), testLimit); err != nil {
			t.Errorf("the administrator got %v", err)
		}
	})
}

func TestStrangersGiveWayToUsersAndAlwaysHaveSomeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testPool()
		flood, _ := fill(p, stranger(1), 10)
		if len(flood) != testLimit/4/10 {
			t.Errorf("strangers got %d", len(flood))
		}
		users, _ := fill(p, Owner{User: "alice"}, 50)
		synctest.Wait()
		if len(users) != testLimit*13/16/50 || ended(flood) == 0 {
			t.Errorf("the user got %d, and %d strangers gave way", len(users), ended(flood))
		}
		other, _ := fill(p, stranger(2), 10)
		synctest.Wait()
		if len(other) < 40 || ended(users) > 0 {
			t.Errorf("another network got %d, and ended %d requests of a user", len(other), ended(users))
		}
		time.Sleep(2 * time.Second)
		if err := open(p, stranger(1)).Take(t.Context(), 10); err != nil {
			t.Errorf("those who dawdled did not give way to their own network: %v", err)
		}
	})
}

func TestRoomIsNotHandedOutBeforeTheEvictedHaveLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testPool()
		greedy := open(p, Owner{User: "greedy"})
		greedy.stubborn = true
		greedy.Take(t.Context(), 5000)
		if err := open(p, Owner{User: "alice"}).Take(t.Context(), 1000); !apierrors.IsTooManyRequests(err) || !greedy.ended.Load() {
			t.Errorf("got %v", err)
		}
		if err := open(p, Owner{User: "alice"}).Take(t.Context(), testLimit); !apierrors.IsRequestEntityTooLargeError(err) {
			t.Errorf("what can never fit got %v", err)
		}
	})
}

func TestAPoolNeverPassesItsLimitAndEndsEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, all := testPool(), []*request{}
		owner := rapid.Custom(func(t *rapid.T) Owner {
			if n := rapid.IntRange(0, 7).Draw(t, "owner"); n > 2 {
				return Owner{User: fmt.Sprint(n)}
			}
			return stranger(rapid.IntRange(0, 2).Draw(t, "network"))
		})
		for range 60 {
			all = append(all, open(p, owner.Draw(t, "opens")))
			r, amount := rapid.SampledFrom(all).Draw(t, "request"), rapid.Int64Range(0, 2000).Draw(t, "amount")
			switch rapid.IntRange(0, 5).Draw(t, "step") {
			case 0:
				r.Give(amount)
			case 1:
				r.TakeSpare(amount)
			case 2:
				r.Transfer(owner.Draw(t, "gets"))
			default:
				r.Take(context.Background(), amount)
			}
			if _, users, strangers := p.Usage(); users.Used+strangers.Used > testLimit {
				t.Fatalf("users have %d and strangers %d", users.Used, strangers.Used)
			}
		}
		for _, r := range all {
			r.Close()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.accounts) > 0 || p.users.used|p.users.leaving|p.strangers.used|p.strangers.leaving != 0 {
			t.Fatalf("left are %v, %+v and %+v", p.accounts, p.users, p.strangers)
		}
	})
}
