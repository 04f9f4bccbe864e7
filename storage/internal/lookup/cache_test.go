package lookup

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestAChangeDuringAFetchIsNotOverwrittenByIt(t *testing.T) {
	for name, forget := range map[string]func(*Cache[string]){
		"one key":  func(c *Cache[string]) { c.Forget("a") },
		"all keys": (*Cache[string]).ForgetAll,
	} {
		synctest.Test(t, func(t *testing.T) {
			release := make(chan struct{})
			var fetches atomic.Int32
			cache := NewCache(10, false, func(context.Context, string) (*string, error) {
				if fetches.Add(1) > 1 {
					return nil, nil
				}
				<-release
				return new("revoked since"), nil
			})
			go cache.Get(t.Context(), "a")
			go cache.Get(t.Context(), "a")
			synctest.Wait()
			if fetches.Load() != 1 {
				t.Errorf("%s: two callers caused %d fetches", name, fetches.Load())
			}
			forget(cache)
			during, _ := cache.Get(t.Context(), "a")
			close(release)
			synctest.Wait()
			if after, _ := cache.Get(t.Context(), "a"); during != nil || after != nil {
				t.Errorf("%s: got %v during and %v after the old fetch, want nothing", name, during, after)
			}
		})
	}
}

func TestWhatIsRemembered(t *testing.T) {
	for _, c := range []struct {
		name       string
		keepAbsent bool
		asked      []string
		fetches    int
	}{
		{"an object", false, []string{"a", "a"}, 1},
		{"no more than the size", false, []string{"a", "b", "c", "a"}, 4},
		{"absence, if asked", true, []string{"absent", "absent"}, 1},
		{"absence, otherwise not", false, []string{"a", "b", "absent", "absent", "a"}, 4},
		{"never a failure", true, []string{"fails", "fails"}, 2},
	} {
		fetches := 0
		cache := NewCache(2, c.keepAbsent, func(_ context.Context, name string) (*string, error) {
			fetches++
			switch name {
			case "absent":
				return nil, nil
			case "fails":
				return nil, errors.New("down")
			}
			return &name, nil
		})
		for _, name := range c.asked {
			cache.Get(t.Context(), name)
		}
		if fetches != c.fetches {
			t.Errorf("%s: %d fetches, want %d", c.name, fetches, c.fetches)
		}
	}
}
