package budget

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneUsersRequestsTakeTurnsAndKeepNoOtherUserWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Limits{MemoryBytes: 1 << 20, Descriptors: 100})
		var computing atomic.Int32
		compute := func(user string) {
			ctx := NewContext(t.Context(), &Claim{budget: b, owner: Owner{User: user}})
			done, _ := Turn(ctx)
			defer done()
			again, _ := Turn(ctx)
			again()
			computing.Add(1)
			time.Sleep(time.Minute)
		}
		for range 3 * turnsAtOnce {
			go compute("greedy")
		}
		go compute("alice")
		synctest.Wait()
		if got := computing.Load(); got != turnsAtOnce+1 {
			t.Errorf("%d compute at once", got)
		}
		time.Sleep(longestTurn)
		synctest.Wait()
		if got := computing.Load(); got != 2*turnsAtOnce+1 {
			t.Errorf("%d have begun after one turn's time", got)
		}
		time.Sleep(2 * time.Minute)
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.queues) > 0 {
			t.Errorf("left are %v", b.queues)
		}
	})
}

func TestHeavyRequestsShareHalfOfTheCoresUserByUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Limits{MemoryBytes: 1 << 30, Descriptors: 100, Cores: 2})
		began := make(chan string, 10)
		start := func(user string, work int) {
			go func() {
				ctx := NewContext(t.Context(), &Claim{budget: b, owner: Owner{User: user}})
				done, _ := Turn(ctx)
				defer done()
				if Take(ctx, work) == nil {
					began <- user
					time.Sleep(longestTurn / 10)
				}
			}()
			synctest.Wait()
		}
		for range 3 {
			start("greedy", heavyWork+1)
		}
		start("heavy", heavyWork+1)
		start("light", heavyWork)
		time.Sleep(longestTurn)
		if got := fmt.Sprintln(<-began, <-began, <-began, <-began, <-began); got != "greedy light heavy greedy greedy\n" {
			t.Errorf("the order was %s", got)
		}
	})
}
