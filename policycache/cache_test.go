package policycache

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func (c *Cache) store(feed int) feedStore { return feedStore{c, &c.feeds[feed]} }

func randomObject(random *rand.Rand, feed int) (string, any) {
	word := func() string { return []string{"a", "b", "c"}[random.IntN(3)] }
	meta := metav1.ObjectMeta{Name: word()}
	rules := []rbacv1.PolicyRule{{Verbs: []string{word()}}}
	subjects := []rbacv1.Subject{{Kind: "User", Name: word()}, {Kind: []string{"User", "Group"}[random.IntN(2)], Name: word()}}
	ref := rbacv1.RoleRef{Kind: []string{"Role", "ClusterRole"}[random.IntN(2)], Name: word()}
	if feed%2 == 1 {
		meta.Namespace = word()
	}
	return meta.Namespace + "/" + meta.Name, []any{
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules},
		&rbacv1.Role{ObjectMeta: meta, Rules: rules},
		&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects},
		&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects},
	}[feed]
}

func answers(c *Cache) (all []string) {
	for _, name := range []string{"a", "b", "c"} {
		for _, namespace := range []string{"", "a", "b", "c"} {
			for _, who := range [][2]string{{name, ""}, {"", name}} {
				for b := range c.Bindings(who[0], who[1:], namespace) {
					rules, exists := b.Rules()
					all = append(all, fmt.Sprint(who, namespace, b.Namespace, b.Name, rules, exists))
				}
			}
		}
	}
	slices.Sort(all)
	return all
}

func TestAnyHistoryEqualsAFreshIndexAndLeavesNothingBehind(t *testing.T) {
	for seed := range uint64(50) {
		random, live := rand.New(rand.NewPCG(seed, 0)), New(time.Minute)
		state := [4]map[string]any{{}, {}, {}, {}}
		for range 200 {
			feed := random.IntN(4)
			key, object := randomObject(random, feed)
			switch random.IntN(6) {
			case 0:
				delete(state[feed], key)
				live.store(feed).Delete(object)
			case 1: // A deletion that only the next list shows.
				delete(state[feed], key)
				live.store(feed).Replace(slices.Collect(maps.Values(state[feed])), "")
			default:
				state[feed][key] = object
				live.store(feed).Update(object)
			}
		}
		fresh := New(time.Minute)
		for feed, objects := range state {
			fresh.store(feed).Replace(slices.Collect(maps.Values(objects)), "")
		}
		if got, want := answers(live), answers(fresh); len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("seed %d:\ngot  %q\nwant %q", seed, got, want)
		}
		for feed := range state {
			live.store(feed).Replace(nil, "")
		}
		left := len(live.roles) + len(live.bindings)
		count := func(any, any) bool { left++; return true }
		live.users.m.Range(count)
		live.groups.m.Range(count)
		if left > 0 {
			t.Fatalf("seed %d: %d entries are left of an empty policy", seed, left)
		}
	}
}

func TestASubjectThatStaysInABindingIsNeverRefusedWhileItChanges(t *testing.T) {
	c := New(time.Minute)
	update := func(i int) {
		c.store(2).Update(&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "b"},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: "stays"}, {Kind: "User", Name: fmt.Sprint(i)}},
		})
	}
	update(-1)
	var done atomic.Bool
	go func() {
		defer done.Store(true)
		for i := range 20000 {
			update(i)
		}
	}()
	for !done.Load() {
		if len(slices.Collect(c.Bindings("stays", nil, ""))) == 0 {
			t.Fatal("the subject lost its binding for a moment")
		}
	}
}

func TestTheCacheIsUsableOnlyAfterAllKindsAndWithinItsBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(time.Minute)
		want := func(after time.Duration, want error) {
			t.Helper()
			time.Sleep(after)
			if err := c.Err(); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
		var watches []watch.Interface
		for feed := range c.feeds {
			want(0, ErrNotSynced)
			c.store(feed).Replace(nil, "")
			watches = append(watches, c.feeds[feed].track(watch.NewFake()))
		}
		want(0, nil)
		want(time.Hour, nil)
		watches[1].Stop()
		want(59*time.Second, nil)
		c.feeds[1].track(watch.NewEmptyWatch()).Stop() // It fails at once, and proves nothing.
		want(3*time.Second, ErrStale)
		c.store(1).Replace(nil, "")
		want(0, nil)
	})
}
